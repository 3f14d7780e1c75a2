"""The JSON format of a controller file: a header, optional metadata, and the rules.

Version 1 holds tables, as the list `nodes`. Version 2 holds decision trees, as the list `subtrees`, in which
a branch refers to earlier entries by index, and `roots`, which has the index of each node's tree.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Final, NoReturn

import msgspec

from clew.core.conditions import Condition
from clew.core.features import Feature
from clew.core.tree import AvailabilityTree, Branch, Leaf, Tree, list_subtrees
from clew.errors import InputError

FORMAT_NAME: Final = "clew-controller"
TABLE_VERSION: Final = 1
TREE_VERSION: Final = 2


class _Entry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, tag_field="type"):
    """The settings that the entries of `subtrees` share."""


class _BranchEntry(_Entry, tag="branch"):
    condition: Condition
    if_true: int
    if_false: int


class _RuleEntry(_Entry, tag="rule"):
    action: str
    node: int | None = None


class _AvailableEntry(_Entry, tag="available"):
    actions: tuple[str, ...]


class _TreeSchema(msgspec.Struct):
    features: tuple[Feature, ...]
    subtrees: list[_BranchEntry | _RuleEntry | _AvailableEntry]
    roots: list[int]
    availability: int | None = None


def format_table_json(nodes: Sequence[Any], metadata: Mapping[str, Any]) -> str:
    """Return the text of a file of tables, with one node on each line."""
    return _format_document(TABLE_VERSION, metadata, {"nodes": nodes})


def format_tree_json(
    trees: Sequence[Tree],
    features: Sequence[Feature],
    availability: AvailabilityTree | None,
    metadata: Mapping[str, Any],
) -> str:
    """Return the text of a file of trees, with one feature or subtree on each line."""
    all_trees: list[Any] = [*trees] if availability is None else [*trees, availability]
    subtrees = list_subtrees(all_trees)
    index_by_id = {id(subtree): index for index, subtree in enumerate(subtrees)}
    entries: list[_Entry] = []
    for subtree in subtrees:
        match subtree:
            case Branch(condition, if_true, if_false):
                entries.append(_BranchEntry(condition, index_by_id[id(if_true)], index_by_id[id(if_false)]))
            case Leaf(action, node):
                entries.append(_RuleEntry(action, node))
            case actions:
                entries.append(_AvailableEntry(actions))
    indexes = {
        "roots": [index_by_id[id(tree)] for tree in trees],
        "availability": None if availability is None else index_by_id[id(availability)],
    }
    lists = msgspec.to_builtins({"features": features, "subtrees": entries})
    return _format_document(TREE_VERSION, {**metadata, **indexes}, lists)


def parse_controller_json(text: str) -> dict[str, Any]:
    """Parse `text` as strict JSON, and validate its header. The caller validates the other keys."""
    document = json.loads(text, object_pairs_hook=_build_object, parse_constant=_reject_constant)
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f'This is not a controller file: it lacks "format": "{FORMAT_NAME}".')
    version = document.get("version")
    if version not in (TABLE_VERSION, TREE_VERSION):
        raise InputError(
            f"This clew reads versions {TABLE_VERSION} and {TREE_VERSION} of the controller file, "
            f"not {version!r}."
        )
    return document


def parse_trees(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `nodes`, `features` and `availability` of a `Controller`, given a version 2 document."""
    schema = msgspec.convert(document, _TreeSchema)
    subtrees: list[Any] = []

    def get_subtree(index: int) -> Any:
        if not 0 <= index < len(subtrees):
            raise InputError(f"Subtree {index} is used before it is defined.")
        return subtrees[index]

    for entry in schema.subtrees:
        match entry:
            case _BranchEntry(condition, if_true, if_false):
                subtrees.append(Branch(condition, get_subtree(if_true), get_subtree(if_false)))
            case _RuleEntry(action, node):
                subtrees.append(Leaf(action, node))
            case _AvailableEntry(actions):
                subtrees.append(actions)
    return {
        "nodes": [get_subtree(root) for root in schema.roots],
        "features": schema.features,
        "availability": None if schema.availability is None else get_subtree(schema.availability),
    }


def _format_document(version: int, header: Mapping[str, Any], lists: Mapping[str, Sequence[Any]]) -> str:
    """Put each `header` value that is not empty on one line, and each item of `lists` on its own."""
    header = {"format": FORMAT_NAME, "version": version, **header}
    members = [f' "{key}": {json.dumps(value)}' for key, value in header.items() if value not in (None, {})]
    for key, items in lists.items():
        lines = ",\n".join(f"  {json.dumps(item)}" for item in items)
        members.append(f' "{key}": [\n{lines}\n ]')
    return "{\n" + ",\n".join(members) + "\n}\n"


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Like `dict(pairs)`, but reject a duplicate key whose values differ."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) != value:
            raise InputError(f"{key!r} is given twice, with different values.")
    return result


def _reject_constant(name: str) -> NoReturn:
    """Reject NaN and Infinity, which Python's parser accepts by default."""
    raise InputError(f"{name} is not a valid JSON number.")
