"""Find the rules that can never apply in a world, because it has no such observation."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from typing import Final, NamedTuple

from clew.core.conditions import Membership
from clew.core.controller import Controller
from clew.core.features import FeatureTable, format_record, format_value
from clew.core.name_forms import NULL_NAMES, compile_forms, infer_name_forms
from clew.core.tree import Branch, Tree, list_subtrees
from clew.core.tree_nodes import get_world_features
from clew.envs.options import WorldOptions
from clew.envs.world import World
from clew.errors import format_list
from clew.simulation.rollout import ControllerAgent, make_rule_lookup
from clew.training.backends.factory import create_backend
lazy from clew.training.backends.env import EnvBackend

_MAX_DESCRIBED_COUNT: Final = 5  # Only this many rules get a nearest name, since each takes a search.
_SHORTLIST_LENGTH: Final = 30  # The number of names that are compared in full.
_SAMPLED_EPISODE_COUNT: Final = 20
# With another value of one of these options, the same map has other observations.
_LAYOUT_OPTIONS: Final = ("goal", "block", "keep_out", "radius", "cell", "moves", "sensor", "door")


class UnmatchedRule(NamedTuple):
    observation: str  # For a tree, a feature, or a feature and a category, as in `load=high`.
    nodes: list[int]
    nearest: str | None  # The world's most similar name.


def find_unmatched_rules(controller: Controller, worlds: Sequence[World]) -> list[UnmatchedRule]:
    """Return the rules of `controller` for observations that none of `worlds` has.

    A controller may be meant for several mazes, and a log or a simulator shows only some observations. So in
    such a world, unless the controller was made for it, only a name of the wrong form counts.
    """
    if controller.trees:
        return _find_unmatched_tests(controller, worlds)
    controller = controller.update_names(worlds[0].spaces)
    names = controller.observations
    for world in worlds:
        names = [name for name in names if name not in world.spaces.observation_index]
    if not names:
        return []
    world_names = [name for world in worlds for name in world.spaces.observations]
    if not world_names:
        # `Controller.validate_spaces` has seen one of the names occur, so a wrong form is a second form.
        if len(infer_name_forms(names)) == 1:
            return []
        world_names = _sample_observation_names(controller, worlds[0])
    if not all(_lists_every_observation(world, controller) for world in worlds):
        forms = infer_name_forms(world_names, worlds[0].get_stored_options(worlds[0].tasks[0]).get("sensor"))
        pattern = compile_forms(forms or ["%s"])
        names = [name for name in names if not pattern.fullmatch(name) and name not in NULL_NAMES]
    return _list_rules(names, controller.tables, world_names)


def describe_unmatched_rules(rules: Sequence[UnmatchedRule]) -> str | None:
    sentences = [
        f"The rule for {rule.observation!r} in node {format_list(rule.nodes)} never applies, "
        "since this world has no such observation."
        + ("" if rule.nearest is None else f" The nearest is {rule.nearest!r}.")
        for rule in rules[:_MAX_DESCRIBED_COUNT]
    ]
    if len(rules) > len(sentences):
        sentences.append(f"`unmatched_rules` in the JSON result lists {len(rules) - len(sentences):,} more.")
    return " ".join(sentences) or None


def _lists_every_observation(world: World, controller: Controller) -> bool:
    """Return whether the spaces of `world` have every observation that `controller` was made for."""
    if not (world.grid_states or world.spaces.is_open_ended) and world.spaces.observations:
        return True
    stored = WorldOptions.from_values(controller.options)
    current = WorldOptions.from_values(world.get_stored_options(world.tasks[-1]))
    is_same_file = controller.world_sha256 is not None and controller.world_sha256 == world.source.sha256
    return is_same_file and all(getattr(stored, name) == getattr(current, name) for name in _LAYOUT_OPTIONS)


def _sample_observation_names(controller: Controller, world: World) -> list[str]:
    """Return the observations in some episodes of `controller`, in a world that lists none."""
    with world.tasks[-1].open() as task:
        backend = create_backend(task)
        assert isinstance(backend, EnvBackend), "Only an environment's observations are discovered."
        environment = backend.create_environment(seed=0)
        look_up_rule = make_rule_lookup(controller, environment.observation_names, task.spaces.actions)
        for _ in range(_SAMPLED_EPISODE_COUNT):
            ControllerAgent(look_up_rule, environment).play(task.objective.max_steps)
        return list(environment.observation_names)


def _find_unmatched_tests(controller: Controller, worlds: Sequence[World]) -> list[UnmatchedRule]:
    """Return the features and categories that the trees test, but that no model of `worlds` emits."""
    if not all(world.has_model for world in worlds):
        return []
    tables = [get_world_features(world.spaces, controller.features) for world in worlds]
    world_names = [name for table in tables for name in _list_feature_names(table)]
    names_by_node = list(map(_collect_tested_names, controller.trees))
    return _list_rules(
        sorted(set[str]().union(*names_by_node) - set(world_names)), names_by_node, world_names
    )


def _list_feature_names(table: FeatureTable) -> Iterable[str]:
    for feature in table.features:
        yield format_value(feature.name)
        yield from (format_record({feature.name: category}) for category in feature.categories)


def _collect_tested_names(tree: Tree) -> set[str]:
    names: set[str] = set()
    for branch in list_subtrees([tree]):
        if isinstance(branch, Branch):
            condition = branch.condition
            names.update(map(format_value, condition.features))
            # A count may span features that do not all take its value.
            if isinstance(condition, Membership):
                categories = (value for value in condition.values if isinstance(value, str))
                names.update(format_record({condition.feature: category}) for category in categories)
    return names


def _list_rules(
    names: Sequence[str], names_by_node: Sequence[Collection[str]], world_names: Sequence[str]
) -> list[UnmatchedRule]:
    return [
        UnmatchedRule(
            observation=name,
            nodes=[node for node, node_names in enumerate(names_by_node) if name in node_names],
            nearest=_find_nearest_name(name, world_names) if index < _MAX_DESCRIBED_COUNT else None,
        )
        for index, name in enumerate(names)
    ]


def _find_nearest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Shortlist the `candidates` by their pairs of adjacent characters, and then compare those in full."""
    pairs = set(itertools.pairwise(f"\0{name}\0"))
    shortlist = heapq.nsmallest(
        _SHORTLIST_LENGTH, candidates, key=lambda other: len(pairs ^ set(itertools.pairwise(f"\0{other}\0")))
    )
    return max(shortlist, key=lambda other: SequenceMatcher(None, name, other).ratio(), default=None)
