"""The configuration of a run, and its description in a results directory."""

import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from clew.algorithm_config import AlgorithmConfig
from clew.envs.world import World
from clew.files import read_bytes
from clew.registry import LEARNERS, get_learner_name
from clew.training.train import TrainingBudget, list_side_information


@dataclass(frozen=True, eq=False)
class RunConfig:
    """One learner, with its parameters, in one world. It is run once for each seed."""

    world_name: str
    learner_name: str  # Includes the values of any parameters that a grid varies.
    world: World
    learner: AlgorithmConfig
    training_budget: TrainingBudget
    period_count: int  # The number of points on a learning curve.

    @property
    def key(self) -> tuple[str, str]:
        return self.world_name, self.learner_name

    @property
    def is_builtin(self) -> bool:
        return get_learner_name(self.learner) in LEARNERS

    def describe(self) -> dict[str, Any]:
        """Return, for the manifest, everything that a run depends on except its seed and clew's version."""
        description = {
            "world": self.world_name,
            "learner": self.learner_name,
            "class": get_learner_name(self.learner),
            "parameters": msgspec.to_builtins(msgspec.structs.asdict(self.learner)),
            "episodes": self.training_budget.episodes,
            "budget": self.training_budget.budget,
            "told": list_side_information(self.world, self.learner),
            "periods": self.period_count,
            "tasks": len(self.world.tasks),
            "options": self.world.options.drop_belief_options().to_dict(),
            "inputs_sha256": dict(self.world.source.inputs),
            "tables_sha256": self.world.digest,
        }
        if not self.is_builtin:
            description["source_sha256"] = _hash_source_file(type(self.learner))
        return description


def _hash_source_file(cls: type) -> str | None:
    try:
        path = Path(inspect.getfile(cls))
    except OSError, TypeError:  # The class was defined in a notebook or a REPL.
        return None
    return hashlib.sha256(read_bytes(path)).hexdigest() if path.is_file() else None
