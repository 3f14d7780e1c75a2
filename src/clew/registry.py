"""Learners, solvers and estimators by name. Each is imported only when it is used."""

import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clew.algorithm_config import AlgorithmConfig
from clew.errors import InputError, make_unknown_name_error

LEARNERS = {
    "drga": "clew.agents.hierarchical.drga:Drga",
    "hq": "clew.agents.hierarchical.hq:Hq",
    "q-learning": "clew.agents.tabular.q_learning:QLearning",
    "dyna-q": "clew.agents.tabular.dyna_q:DynaQ",
    "sarsa-lambda": "clew.agents.tabular.sarsa:SarsaLambda",
    "gdq": "clew.agents.guided.gdq:GuidedDynaQ",
    "darling": "clew.agents.guided.darling:Darling",
    "scout": "clew.agents.scout.learner:Scout",
    "plan": "clew.planning.plan:Plan",
    "pilot": "clew.navigation.learner:PilotLearner",
    "random": "clew.agents.random_walk:RandomWalk",
}
# Each assigns a hidden state to every step. `model_learning/estimator.py` defines the two interfaces.
ESTIMATORS = {
    # Functions, whose models compete as initial models for split-merge search.
    "counts": "clew.model_learning.histories:generate_memoryless_models",
    "histories": "clew.model_learning.histories:generate_history_models",
    # Classes, which `ModelSelector` fits in this order. The first is its default, for any sequence.
    "latent": "clew.model_learning.split_merge_estimator:SplitMergeEstimator",
    "odometry": "clew.model_learning.grid_slam_estimator:GridSlamEstimator",
}


def add_working_directory_to_path() -> None:
    """Let the installed command import a user's module from the working directory, as `python` does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def load_learner_class(name: str) -> type[AlgorithmConfig]:
    """Import the learner or solver with a built-in `name`, or a user's as `module:Class`."""
    if name not in LEARNERS and ":" not in name:
        raise make_unknown_name_error("learner", name, LEARNERS)
    if name not in LEARNERS:
        add_working_directory_to_path()
    try:
        learner_class = pkgutil.resolve_name(LEARNERS.get(name, name))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot load the learner {name!r}: {error}. For mine.py, write mine:Class."
        ) from error
    if not (isinstance(learner_class, type) and issubclass(learner_class, AlgorithmConfig)):
        raise InputError(f"The learner {name!r} must be a subclass of clew.Learner.")
    return learner_class


def configure_learner(name: str, parameters: Mapping[str, Any]) -> AlgorithmConfig:
    """Create the learner `name` with `parameters`, whose keys are `KEY` or `LEARNER.KEY`."""
    values = {key.removeprefix(f"{name}."): value for key, value in parameters.items()}
    return load_learner_class(name).parse(values, f"{name} parameter")


def get_learner_name(learner: AlgorithmConfig) -> str:
    """Return the name by which `load_learner_class` finds the class of `learner`."""
    path = f"{type(learner).__module__}:{type(learner).__qualname__}"
    return next((name for name, builtin in LEARNERS.items() if builtin == path), path)


def find_learners_with_parameter(parameter: str) -> list[str]:
    """Return the built-in learners that declare `parameter`. This imports all of them."""
    return [name for name in LEARNERS if parameter in load_learner_class(name).__struct_fields__]


def load_estimators() -> list[Any]:
    """Import the functions and classes in ESTIMATORS, in order."""
    return [pkgutil.resolve_name(path) for path in ESTIMATORS.values()]
