"""`clew.plans`: enumerate the plans that a world's rules allow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clew.agents.guided.base import Stretch
from clew.asp.binding import build_symbolic_model
from clew.asp.plans import PlanGraph
from clew.io.load import WorldLike, load_world
from clew.settings import convert_value


@dataclass(frozen=True)
class Plans:
    """A set of plans, which can be counted without being listed. Each plan is a list of action names."""

    graph: PlanGraph
    actions: tuple[str, ...]

    def count(self) -> int:
        return self.graph.count()

    def __iter__(self) -> Iterator[list[str]]:
        return ([self.actions[action] for action in plan] for plan in self.graph)


def plans(world: WorldLike, *, stretch: float = 1.0, task: int = 0, **options: Any) -> Plans:
    """Return the plans for the task with index `task` that are at most `stretch` × the shortest length."""
    loaded_world = load_world(world, **options)
    loaded_world.get_task(task)  # This validates the index.
    symbolic_model = build_symbolic_model(loaded_world, task)
    graph = symbolic_model.build_plan_graph(convert_value("stretch", stretch, Stretch))
    return Plans(graph, loaded_world.spaces.actions)
