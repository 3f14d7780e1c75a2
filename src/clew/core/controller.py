"""The finite-state controller that every learner returns, with named observations and actions."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

import msgspec

from clew.core import controller_file
from clew.core.features import Feature, FeatureRecord, validate_record
from clew.core.gym_names import parse_observation_name
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.core.table_nodes import WILDCARD, Rule, index_tables, is_integer, validate_rules
from clew.core.text_format import format_controller_text, format_rules
from clew.core.tree import (
    AvailabilityTree,
    Branch,
    Leaf,
    Tree,
    count_rules,
    find_leaf,
    list_subtrees,
    share_subtrees,
)
from clew.core.tree_nodes import expand_trees, get_world_features, validate_trees
from clew.display.page import render_card
from clew.errors import InputError, format_list
from clew.files import PathLike, read_text, write_output
from clew.settings import NonNegativeInt, convert_value
lazy from clew.core.text_parser import LineError, is_controller_text, parse_controller_text

# The names are fields of `Controller` and keys in its file.
_METADATA_TYPES: Final[dict[str, Any]] = {
    "world": str | None,
    "options": dict[str, Any],
    "world_sha256": str | None,
    "world_actions": tuple[str, ...] | None,
    "has_string_actions": bool | None,
    "told": tuple[str, ...] | None,
    "warning": str | None,
    "node_names": tuple[str, ...] | None,
    "split_seed": NonNegativeInt | None,
}
_MAX_HTML_ROW_COUNT: Final = 40
_MAX_HTML_NODE_COUNT: Final = 12


@dataclass(frozen=True)
class Controller:
    """A deterministic finite-state controller (a Mealy machine), which starts in node 0.

    Attributes:
        nodes: For each node, its rules by observation name. Or, for each node, a decision tree.
        world: The name or path of the world that it was made for.
        options: The options of that world.
        world_sha256: The hash of that world's files.
        world_actions: The action names of that world, in index order.
        told: The side information that its learner was given besides experience.
        warning: The reason why it performs poorly, if it does.
        node_names: A distinct name for each node, if a person gave them.
        features: The features of an observation, if the nodes are trees.
        availability: The actions that the world enables on each observation, if the nodes are trees and it
            restricts them. A rule whose action is not enabled takes the first action that is.
        split_seed: The seed that chose the held-out episodes, if it was made from a log.
        has_string_actions: True if that world's actions look like integers, but it takes them as strings.
    """

    nodes: Sequence[Any]
    world: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    world_sha256: str | None = None
    world_actions: Sequence[str] | None = None
    told: Sequence[str] | None = None
    warning: str | None = None
    node_names: Sequence[str] | None = None
    features: Sequence[Feature] = ()
    availability: AvailabilityTree | None = None
    split_seed: int | None = None
    has_string_actions: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.nodes, Sequence) or not self.nodes:
            raise InputError("A controller needs a list of at least one node.")
        nodes: Sequence[Any]
        if self.trees:
            object.__setattr__(
                self, "features", convert_value("features", self.features, tuple[Feature, ...])
            )
            validate_trees(self.trees, self.features, self.availability)
            nodes = share_subtrees(self.trees)
        else:
            nodes = [validate_rules(rules, node, len(self.nodes)) for node, rules in enumerate(self.nodes)]
        object.__setattr__(self, "nodes", tuple(nodes))
        for name, expected_type in _METADATA_TYPES.items():
            value = convert_value(f"{name} of a controller", getattr(self, name), expected_type)
            object.__setattr__(self, name, value)
        names = self.node_names
        if names is not None and not len(names) == len(set(names)) == len(nodes):
            raise InputError(f"node_names must have {len(nodes)} distinct names; got {format_list(names)}.")

    @property
    def trees(self) -> Sequence[Tree]:
        """The decision tree of each node, in which equal subtrees are one object. Empty for tables."""
        return self.nodes if isinstance(self.nodes[0], Branch | Leaf) else ()

    @property
    def tables(self) -> Sequence[Mapping[str, Rule]]:
        """The rules of each node by observation name. Empty for trees."""
        return () if self.trees else self.nodes

    @property
    def rule_count(self) -> int:
        """The number of table rows, or of leaves. A subtree that several nodes share counts once."""
        return count_rules(self.trees) + sum(map(len, self.tables))

    def copy_validated(self) -> Controller:
        """Return a copy that has been validated again, since users can edit `nodes` in place."""
        return replace(self)

    def rule(self, node: int, observation: str | FeatureRecord) -> Rule | None:
        """Look up the rule of `node` for the named `observation`, or else its wildcard rule, or else None.

        A tree has a rule for every observation, and also takes one as a dict of features.
        """
        if not (is_integer(node) and 0 <= node < len(self.nodes)):
            raise InputError(f"The controller has no node {node!r}.")
        if self.trees and isinstance(observation, str | Mapping):
            record = parse_observation_name(observation) if isinstance(observation, str) else observation
            return self._find_tree_rule(node, validate_record(self.features, record))
        if not isinstance(observation, str):
            raise InputError(
                f"A rule is looked up by its observation's name, such as '0011', not {observation!r}."
            )
        rules = self.tables[node]
        return rules.get(observation) or rules.get(WILDCARD)

    def _find_tree_rule(self, node: int, record: FeatureRecord) -> Rule:
        leaf = find_leaf(self.trees[node], record)
        enabled = (leaf.action,) if self.availability is None else find_leaf(self.availability, record)
        return Rule(
            leaf.action if leaf.action in enabled else enabled[0], node if leaf.node is None else leaf.node
        )

    @property
    def observations(self) -> list[str]:
        """The observation names that occur in the rules, sorted, without the wildcard."""
        return sorted({observation for rules in self.tables for observation in rules} - {WILDCARD})

    @property
    def actions(self) -> list[str]:
        """The action names that occur in the rules or in `availability`, sorted."""
        names = {rule.action for rules in self.tables for rule in rules.values()}
        names.update(leaf.action for leaf in list_subtrees(self.trees) if isinstance(leaf, Leaf))
        if self.availability is not None:
            names.update(*(leaf for leaf in list_subtrees([self.availability]) if isinstance(leaf, tuple)))
        return sorted(names)

    def update_names(self, spaces: Spaces) -> Controller:
        """Return this controller with current names in place of any of `spaces.former_names`."""
        if self.trees or spaces.former_names is None:
            return self
        has_current_actions = set(self.actions) <= set(spaces.actions)
        if has_current_actions and all(name in spaces.observation_index for name in self.observations):
            return self
        return replace(self, nodes=list(map(spaces.former_names.rename_rules, self.tables)))

    def validate_spaces(self, spaces: Spaces) -> None:
        """Raise InputError if `spaces` lacks the controller's actions, features or observations."""
        self.update_names(spaces)._validate_names(spaces)
        if self.trees:
            get_world_features(spaces, self.features)

    def _validate_names(self, spaces: Spaces) -> None:
        unknown_actions = [action for action in self.actions if action not in spaces.actions]
        if unknown_actions:
            raise InputError(
                f"The controller is for another world: it takes the action {unknown_actions[0]!r}, "
                f"but this world's actions are {format_list(spaces.actions, 12)}."
            )
        world_observations = spaces.observation_index.keys()
        observations = self.observations
        if world_observations and observations and world_observations.isdisjoint(observations):
            controller_examples = format_list(map(repr, observations), 3)
            world_examples = format_list(map(repr, spaces.observations[:3]))
            raise InputError(
                f"The controller is for another world or sensor: it reads {controller_examples}, "
                f"but this world has observations such as {world_examples}."
            )

    def to_table(self, spaces: Spaces) -> RuleTable:
        """Convert names to their indexes in `spaces`. Rules whose action is unavailable are dropped."""
        controller = self.update_names(spaces)
        controller._validate_names(spaces)
        if self.trees:
            features = get_world_features(spaces, self.features)
            table = expand_trees(self.trees, self.availability, features, spaces.actions)
        else:
            table = index_tables(controller.tables, spaces)
        return table if spaces.available is None else table.restrict_actions(spaces.available)

    def to_json(self) -> str:
        """Return the text of the controller file."""
        validated = self.copy_validated()
        metadata = {name: getattr(validated, name) for name in _METADATA_TYPES}
        if validated.trees:
            return controller_file.format_tree_json(
                validated.trees, validated.features, validated.availability, metadata
            )
        return controller_file.format_table_json(validated.tables, metadata)

    def to_text(self) -> str:
        """Return the whole controller as text that can be edited, and that `load` reads."""
        validated = self.copy_validated()
        return format_controller_text(validated, {name: getattr(validated, name) for name in _METADATA_TYPES})

    def __str__(self) -> str:
        return format_rules(self.copy_validated())

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the controller file. With `force`, overwrite an existing file."""
        write_output(Path(path), self.to_json(), force)

    @classmethod
    def from_json(cls, text: str) -> Controller:
        """Parse the output of `to_json`, or raise ValueError."""
        document = controller_file.parse_controller_json(text)
        metadata = {name: document[name] for name in _METADATA_TYPES.keys() & document.keys()}
        if document["version"] == controller_file.TREE_VERSION:
            return cls(**controller_file.parse_trees(document), **metadata)
        return cls(msgspec.convert(document, _NodesSchema).nodes, **metadata)

    @classmethod
    def load(cls, path: PathLike) -> Controller:
        """Read and validate the controller file at `path`, which is JSON or the output of `to_text`."""
        if Path(path).is_dir():
            example_path = Path(path) / "controller.json"
            raise InputError(f"{path} is a directory. Pass the file, such as {example_path}.")
        if not Path(path).exists():
            raise InputError(f"{path}: there is no such controller file.")
        text = read_text(Path(path))
        try:
            if is_controller_text(text):
                return cls(**parse_controller_text(text, _METADATA_TYPES))
            return cls.from_json(text)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: this is not valid JSON: {error.msg}.") from error
        except LineError as error:
            raise InputError(f"{path}, {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: {error}") from error

    def _repr_html_(self) -> str:
        if self.trees:
            facts = {"nodes": len(self.nodes), "rules": self.rule_count, "warning": self.warning}
            return f"{render_card(facts)}<pre>{html.escape(str(self))}</pre>"
        nodes = self.copy_validated().tables[:_MAX_HTML_NODE_COUNT]
        observations = sorted({name for rules in nodes for name in rules})
        header = ["sees", *(f"node {node}" for node in range(len(nodes)))]
        rows = [
            [name, *(rules[name].text(node) if name in rules else "" for node, rules in enumerate(nodes))]
            for name in observations[:_MAX_HTML_ROW_COUNT]
        ]
        summary = {
            "nodes": len(self.nodes),
            "rows not shown": len(observations) - len(rows) or None,
            "warning": self.warning,
        }
        return render_card(summary, [(header, rows)])


type ControllerLike = Controller | PathLike


def resolve_controller(controller: ControllerLike) -> Controller:
    """Return a validated `Controller`, given an instance or the path of a controller file."""
    if isinstance(controller, Controller):
        return controller.copy_validated()
    if not isinstance(controller, str | os.PathLike):
        raise InputError(f"Expected a clew.Controller or its file, not {type(controller).__name__}.")
    return Controller.load(controller)


class _NodesSchema(msgspec.Struct):
    nodes: list[dict[str, Rule]]
