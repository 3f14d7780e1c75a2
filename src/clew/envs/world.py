"""A world: a sequence of tasks that share their actions and observations."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Final, NamedTuple

from clew.array_types import FloatArray
from clew.core.dynamics import Dynamics
from clew.core.features import FeatureTable, format_record
from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Spaces
from clew.display.page import render_card
from clew.envs.grid.layout import MOVES, Cell, Grid
from clew.envs.grid.states import GridStates
from clew.envs.labeling import Labeling
from clew.envs.options import WorldOptions
from clew.errors import InputError
lazy from clew.envs.grid.world_picture import draw_world

_MAX_MARKED_STARTS: Final = 100
_ALWAYS_STORED_OPTIONS: Final = ("sensor", "moves", "goal")


class Task(NamedTuple):
    """Dynamics with an objective, and the metadata that commands need to validate and present them."""

    dynamics: Dynamics
    options: WorldOptions  # The options that load this task alone.
    goals: tuple[Cell, ...] = ()  # On a grid.

    # Validation.
    error: str | None = None  # Why the task cannot be solved: it has no start, no goal or no path.
    has_start: bool = True
    is_scorable: bool = True  # False if it lacks a start, a goal or a step limit.
    excluded_starts: Sequence[int] = ()  # The states that `--start any` skips, as no goal is reachable.

    # The meaning of success.
    success_rule: str | None = None  # A description, if the world marks no goal.
    labeling: Labeling | None = None  # The labels and rewards that a property can name.

    # Composite tasks.
    changes: tuple[tuple[int, Any], ...] = ()  # (episode count, the task from then on), in ascending order.
    members: Sequence[World] = ()  # The worlds of a family.

    @contextmanager
    def open(self) -> Iterator[Task]:
        """Yield this task with the resources of one run, such as an environment instance."""
        with self.dynamics.open() as dynamics:
            yield self._replace(dynamics=dynamics)

    @property
    def spaces(self) -> Spaces:
        return self.dynamics.spaces

    @property
    def objective(self) -> Objective:
        return self.dynamics.objective

    @property
    def has_model(self) -> bool:
        return isinstance(self.dynamics, Problem)

    @property
    def problem(self) -> Problem:
        """The model and the objective. It raises InputError if the model is unknown."""
        if not isinstance(self.dynamics, Problem):
            raise InputError(f"This needs the world's model, but {self.dynamics.missing_model_reason}.")
        return self.dynamics

    @property
    def model(self) -> POMDP:
        return self.problem.model

    @property
    def phases(self) -> list[tuple[int, Task]]:
        """(first episode, task), for this task and then for each of its `changes`."""
        return [(0, self), *self.changes]


class Source(NamedTuple):
    """The files and options from which a world was loaded."""

    path: str | None = None  # The argument with which `load_world` loads it again.
    inputs: Mapping[str, str] = {}  # The SHA-256 of each input file, by its role.
    defaults: WorldOptions = WorldOptions()  # The options that the world itself supplied.
    inherited: WorldOptions = WorldOptions()  # The options that a controller's file supplied.

    @property
    def sha256(self) -> str | None:
        """A hash of the files that define the true world, as opposed to the agent's prior knowledge."""
        hashes = [self.inputs[role] for role in ("world", "image") if role in self.inputs]
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes else None


class PriorKnowledge(NamedTuple):
    """The side information of guided learners: the user's `rules` if there are any, and otherwise `map`."""

    map: Grid | None = None
    rules: str | None = None


class PomdpFileTables(NamedTuple):
    """The original tables of a `.POMDP` file, with which it can be written back exactly."""

    state_names: Sequence[str]
    start: FloatArray
    transitions: Any  # Sparse, indexed [state * action_count + action, next_state].
    emissions: Any  # Sparse, indexed [next_state * action_count + action, observation].
    is_fully_observed: bool


class ObservationDisplay(NamedTuple):
    """How to display the integer observations of a Gymnasium environment."""

    names: Mapping[str, str]
    rows: Sequence[str] = ()  # If the observations are the cells of a grid, one character for each.


@dataclass(frozen=True, eq=False)
class World:
    name: str
    spaces: Spaces
    tasks: Sequence[Task]
    options: WorldOptions = field(default_factory=WorldOptions)
    grid_states: GridStates | None = None  # The cell of each state, if the world is a grid.
    source: Source = Source()  # noqa: RUF009
    prior_knowledge: PriorKnowledge = PriorKnowledge()  # noqa: RUF009
    file_tables: PomdpFileTables | None = None
    action_labels: Mapping[str, str] = field(default_factory=dict)  # Display names of numeric actions.
    observation_display: ObservationDisplay | None = None
    state_variables: FeatureTable | None = None  # The model's own variables, with a row for each state.
    description: str = ""  # The author's own summary, such as a code model's docstring.
    definitions: Sequence[str] = ()  # The declarations that give features and labels their meaning.
    has_string_actions: bool = False  # Whether actions look like integers, but are taken as strings.

    @property
    def title(self) -> str:
        """The name, without a file's directory and suffix."""
        return PurePath(self.name).stem if "world" in self.source.inputs else self.name

    @property
    def has_model(self) -> bool:
        return self.tasks[-1].has_model

    @cached_property
    def max_episode_steps(self) -> int:
        return max(task.objective.max_steps for task in self.tasks)

    @property
    def sensed_sides(self) -> str:
        """The initial of the side that each bit of a wall observation reports."""
        return "LFR" if self.options.moves == "turns" else "NESW"

    @property
    def start_heading(self) -> Cell | None:
        """The initial heading as (dx, dy), or None if the agent has no single initial heading."""
        if self.options.moves != "turns" or self.options.heading == "any":
            return None
        return MOVES[self.options.heading or "north"]

    @cached_property
    def digest(self) -> str:
        """A hash of the dynamics and the rules. It also identifies a world that has no file."""
        digest = hashlib.sha256(f"{self.spaces.actions} {self.prior_knowledge.rules}".encode())
        digest.update(self.spaces.allowed.tobytes())
        digest.update(self.spaces.action_mask.tobytes())
        for task in self.tasks:
            for first_episode, phase in task.phases:
                digest.update(f"{first_episode} ".encode())
                for part in phase.dynamics.iter_digest_parts():
                    digest.update(part)
        return digest.hexdigest()

    def get_task(self, index: object) -> Task:
        """Return `tasks[index]`, or raise InputError if `index` is not valid."""
        if not (isinstance(index, int) and -len(self.tasks) <= index < len(self.tasks)):
            raise InputError(f"{self.name} has no task {index!r}. They run from 0 to {len(self.tasks) - 1}.")
        return self.tasks[index]

    def get_start_cells(self, task: Task) -> list[Cell]:
        """Return the distinct start cells that a picture of `task` marks."""
        if not (self.grid_states and task.has_start):
            return []
        states = task.model.initial.state[:_MAX_MARKED_STARTS]
        return list(dict.fromkeys(map(self.grid_states.get_cell, states)))

    def get_state_name(self, state: int) -> str:
        if self.state_variables is not None and state < len(self.state_variables):
            return format_record(self.state_variables.get_record(state))
        if self.file_tables:
            return self.file_tables.state_names[state]
        return str(state) if self.grid_states is None else self.grid_states.get_name(state)

    def get_stored_options(self, task: Task) -> dict[str, Any]:
        """Return the options for a controller's file: the user's choices, the sensor, moves and goal."""
        defaults = self.source.defaults.to_dict()
        return {
            name: value
            for name, value in task.options.to_dict().items()
            if name in _ALWAYS_STORED_OPTIONS or defaults.get(name) != value
        }

    def validate_solvable(self) -> None:
        """Raise InputError for the first task that has an `error`."""
        for number, task in enumerate(self.tasks, 1):
            if task.error:
                location = f"{self.name}, task {number}" if len(self.tasks) > 1 else self.name
                raise InputError(f"{location}: {task.error}")

    def _repr_html_(self) -> str:
        facts = {"world": self.name, "actions": ", ".join(self.spaces.actions), "tasks": len(self.tasks)}
        pictures = []
        if self.grid_states:
            task = self.tasks[-1]
            starts = self.get_start_cells(task)
            pictures.append(
                draw_world(self.grid_states, starts, task.goals, {}, self.title, self.start_heading)
            )
        return render_card(facts, pictures=pictures)
