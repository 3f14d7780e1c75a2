"""The input and the output of training on one task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from clew.algorithm_config import Extras
from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.envs.world import Task
from clew.jit.random import Rng
from clew.planning.base import SolveOptions
from clew.simulation.metrics import DEFAULT_PERIOD_COUNT, History
lazy from clew.agents.base import Brief, Learner

# An alias is evaluated on demand, whereas a dataclass annotation would resolve the lazy import.
type BriefFactory = Callable[[Learner], Brief]
type CheckpointCallback = Callable[[TrainingOutput], None]


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    agent_rng: Rng
    environment_rng: Rng
    build_brief: BriefFactory
    side_information: tuple[str, ...] = ()  # What the brief reveals, as results report it in `told`.
    # This task's part of the budget. None is no limit.
    max_episodes: int | None = None
    max_total_steps: int | None = None
    max_seconds: float | None = None
    # Called with the fraction of this task that is done, and its steps so far. Returns false to stop.
    progress_callback: Callable[[float, int], bool] = lambda fraction, step_count: True
    # Called from time to time with the output so far, by a backend whose environment can crash the process.
    checkpoint_callback: CheckpointCallback | None = None
    initial_controller: Controller | None = None
    previous_agent: Any = None  # The agent that was trained on the preceding task.
    period_count: int = DEFAULT_PERIOD_COUNT
    track_visits: bool = False

    @property
    def has_experience_limit(self) -> bool:
        return self.max_episodes is not None or self.max_total_steps is not None

    def to_solve_options(self, spaces: Spaces) -> SolveOptions:
        """Return the options of an algorithm that takes no step."""
        return SolveOptions(
            rng=self.agent_rng,
            seconds=self.max_seconds,
            progress_callback=lambda fraction: self.progress_callback(fraction, 0),
            initial_controller=self.initial_controller.to_table(spaces) if self.initial_controller else None,
            initial_trees=self.initial_controller.trees if self.initial_controller else (),
        )


class PlayedPhase(NamedTuple):
    """One version of a task that changes during training."""

    task: Task
    episode_count: int


@dataclass(frozen=True, kw_only=True)
class TrainingOutput:
    table: RuleTable
    spaces: Spaces  # Those of `table`, including any observations that this run discovered.
    phases: list[PlayedPhase]
    seconds: float  # Learning or planning only, without compilation and scoring.
    is_stopped: bool  # Whether the progress callback, Ctrl-C or `error` ended it early.
    side_information: tuple[str, ...]
    advice: str  # What to try if the controller is poor.
    get_extras: Callable[[], Extras]  # Call it before the next task, in which the agent changes.
    trees: Controller | None = None  # The controller as decision trees, of which `table` is the expansion.
    error: BaseException | None = None  # The exception that ended training, other than Ctrl-C.

    # Only a learner that acts sets the following fields.
    agent: Any = None
    step_count: int = 0
    build_history: Callable[[], History] = History.create_empty
    # The same without the charge for abandoned episodes, so it never steps the environment.
    build_raw_history: Callable[[], History] = History.create_empty
    visited: BoolArray | None = None  # The states in which it acted, if `track_visits` was requested.

    @property
    def task(self) -> Task:
        """The task as it was when training ended."""
        return self.phases[-1].task
