"""The result of `learn` and `solve`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clew.api.results import PerTask, serialize_fields, to_json_value
from clew.core.controller import Controller
from clew.core.table_nodes import Rule
from clew.display.page import render_card
from clew.envs.world import World
from clew.simulation.metrics import History
from clew.training.diagnostics import Assessment
lazy from clew.explanation.analysis import Analysis
lazy from clew.reporting.result_facts import format_result_summary

type _OptionalAnalysis = Analysis | None  # A field's annotation would resolve the lazy import.


@dataclass(frozen=True, kw_only=True)
class TaskSolution(Assessment):
    """The result of one task. Its JSON keys are its `extras`, and the fields that its repr shows."""

    told: list[str]  # The learner's side information.
    steps: int
    steps_to_first_goal: int | None
    episodes: int
    training_success: float | None  # The success rate in the last period of training, with exploration.
    regret: float | None = None
    seconds: float
    controller: Controller = field(repr=False)
    # Returns, for each node, the rules that are reachable in this world.
    get_reachable_rules: Callable[[], list[dict[str, Rule]]] = field(repr=False)
    history: History = field(repr=False)
    extras: dict[str, Any] = field(repr=False)  # The algorithm's own outputs. They are attributes too.
    # Returns the learned model as a world. If its argument is false, an expensive model may be skipped.
    build_learned_world: Callable[[bool], World | None] = field(default=lambda is_required: None, repr=False)

    # Only `solve` sets the following fields.
    pictures: dict[str, bytes] = field(default_factory=dict, repr=False)  # PNG data, by kind.
    replay: dict[str, Any] | None = field(default=None, repr=False)
    analysis: _OptionalAnalysis = field(
        default=None, repr=False
    )  # The shares and endings that the page shows.
    path: Path | None = field(default=None, repr=False)  # The controller's file.
    page: Path | None = None
    picture: Path | None = None
    run_picture: Path | None = None
    model_picture: Path | None = None

    @property
    def model(self) -> World | None:
        """The model that scout learned, as a world."""
        return self.build_learned_world(True)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("extras", ()):
            raise AttributeError(name)
        return self.extras[name]


@dataclass(frozen=True)
class Solution(PerTask[TaskSolution]):
    learner: str
    seed: int
    world: World = field(repr=False)
    tasks: Sequence[TaskSolution]
    stopped: bool = False  # Whether `watch`, a signal or an exception ended the run early.
    reason: str | None = None  # Why `auto` chose the learner.

    def to_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner,
            "reason": self.reason,
            "seed": self.seed,
            "stopped": self.stopped,
            "total_steps": sum(task.steps for task in self.tasks),
        } | super().to_dict()

    def __str__(self) -> str:
        summaries = [
            format_result_summary(task, solution, solution.extras)
            for task, solution in zip(self.world.tasks, self.tasks, strict=False)
        ]
        if len(self.world.tasks) > 1:
            summaries = [f"\nTask {number}\n{summary}" for number, summary in enumerate(summaries, 1)]
        title = (
            f"{self.world.title}: {self.learner}, seed {self.seed}{', stopped early' if self.stopped else ''}"
        )
        return "\n".join([title, *summaries])

    def _repr_html_(self) -> str:
        task = self.tasks[-1]
        facts = {"learner": self.learner} | serialize_fields(task) | {"upper_bound": task.upper_bound}
        return render_card(facts, pictures=task.pictures.values()) + task.controller._repr_html_()

    def _serialize_task(self, task: TaskSolution) -> dict[str, Any]:
        return serialize_fields(task) | dict(to_json_value(task.extras | {"controller": task.path}))
