"""The names under which stored controllers may refer to a world's actions and observations."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False)
class FormerNames:
    """The names that version 0.2 stored for a PRISM or DRN model.

    Attributes:
        actions: The current name for each former name.
        list_observations: Returns (former name, current name) for each observation. It is called only if a
            controller has a name that the world lacks.
    """

    actions: Mapping[str, str]
    list_observations: Callable[[], Iterable[tuple[str, str]]] = tuple

    @cached_property
    def _observations(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for former_name, name in self.list_observations():
            names[former_name].append(name)
        return dict(names)

    def rename_rules(self, rules: Mapping[str, tuple[str, int]]) -> dict[str, tuple[str, int]]:
        """Return a node's `rules` with current names. A rule that already has one takes precedence."""
        renamed = {name: rule for key, rule in rules.items() for name in self._observations.get(key, ())}
        renamed |= {key: rule for key, rule in rules.items() if key not in self._observations}
        return {name: (self.actions.get(action, action), node) for name, (action, node) in renamed.items()}
