"""A controller's rules, with their shares, as the JSON data that `replay_data.js` reads."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Final

from clew.core.controller import Controller
from clew.core.features import format_record
from clew.core.gym_names import parse_observation_name
from clew.core.table_nodes import WILDCARD
from clew.core.tree import Branch, list_subtrees
from clew.explanation.analysis import Analysis
from clew.explanation.rule_usage import ExplainedRule, RuleKey
from clew.explanation.tree_paths import TreePath, find_path
from clew.reporting.explanation_text import describe_belief
from clew.reporting.names import RuleNames, shorten_observations
from clew.reporting.replay_map import Frame
from clew.reporting.tree_rows import SIMPLIFICATION_NOTE, TreeRows

# A larger table keeps only the rules that fire in the episodes, and the most used ones up to this size.
_MAX_EMBEDDED_CHARACTERS: Final = 600_000
_RULE_OVERHEAD_CHARACTERS: Final = 25
_MAX_TREE_LINES: Final = 20_000  # Summed over nodes.
_MAX_OBSERVATION_LENGTH: Final = 300  # A longer observation is reduced to the features that the trees test.


def serialize_rules(
    controller: Controller, analysis: Analysis | None, frames: Sequence[Frame], names: RuleNames
) -> dict[str, Any]:
    """Return the replay's keys for the controller. `frames` are those of all its episodes."""
    usage = {rule.key: rule for rule in analysis.rules} if analysis else {}
    if controller.trees:
        data = _serialize_trees(controller, analysis, names)
    else:
        data = _serialize_tables(controller, usage, frames, names)
    data["node_names"] = controller.node_names
    if analysis:
        data["method"] = analysis.method
        data["node_shares"] = [_round_share(node.share) for node in analysis.nodes]
        data["beliefs"] = [describe_belief(node) for node in analysis.nodes]
    return data


def _serialize_tables(
    controller: Controller, usage: dict[RuleKey, ExplainedRule], frames: Sequence[Frame], names: RuleNames
) -> dict[str, Any]:
    """Each rule is [action, next node], and then [share, note, short name] if it is known to fire."""
    tables = controller.tables
    all_keys = (RuleKey(node, name) for node, rules in enumerate(tables) for name in rules)
    keys = dict.fromkeys(_limit_size(all_keys))
    is_whole = len(keys) == controller.rule_count
    if not is_whole:
        keys = dict.fromkeys(_limit_size(iter(usage)))
        for frame in frames:
            name = frame["observation"] if frame["observation"] in tables[frame["node"]] else WILDCARD
            if name in tables[frame["node"]]:
                keys[RuleKey(frame["node"], name)] = None
    short_names = shorten_observations(str(key.selector) for key in usage if key in keys)
    nodes: list[dict[str, Any]] = [{} for _ in tables]
    for key in keys:
        action, next_node = tables[key.node][str(key.selector)]
        entry: list[Any] = [names.format_action(action), next_node]
        if rule := usage.get(key):
            entry += [_round_share(rule.share), "" if rule.has_choice else "no choice"]
            if (short_name := short_names.by_name[rule.condition]) != rule.condition:
                entry.append(short_name)
        nodes[key.node][str(key.selector)] = entry
    return {"nodes": nodes, "whole": is_whole, "legend": short_names.legend}


def _limit_size(keys: Iterator[RuleKey]) -> Iterator[RuleKey]:
    character_count = 0
    for key in keys:
        character_count += len(key.selector) + _RULE_OVERHEAD_CHARACTERS
        if character_count > _MAX_EMBEDDED_CHARACTERS:
            return
        yield key


def _serialize_trees(controller: Controller, analysis: Analysis | None, names: RuleNames) -> dict[str, Any]:
    """Each line has its `depth`, `test` and `path`, a `share` if it is reached, and a `rule` at a leaf."""
    is_exact = analysis is not None and analysis.method == "exact"
    tree_rows = TreeRows(controller, analysis.rules if analysis else [], is_exact, names)
    trees = []
    is_whole = True
    max_line_count = _MAX_TREE_LINES // len(controller.trees) + 1
    for node in range(len(controller.trees)):
        entries = []
        rows = tree_rows.iter_rows(node)
        for row in itertools.islice(rows, max_line_count):
            entry: dict[str, Any] = {"depth": row.depth, "test": row.test, "path": _encode_path(row.path)}
            if row.share is not None:
                entry["share"] = _round_share(row.share)
            if row.action is not None:
                entry |= {"rule": [names.format_action(row.action), row.next_node], "note": row.note}
            entries.append(entry)
        is_whole &= next(rows, None) is None
        trees.append(entries)
    return {
        "trees": trees,
        "whole": is_whole,
        "legend": [SIMPLIFICATION_NOTE] if tree_rows.is_simplified else [],
    }


def annotate_tree_frames(
    controller: Controller, frames: Sequence[Frame], actions: Sequence[str], names: RuleNames
) -> None:
    """Add to each frame before one of `actions` the `path` that fires, and the `action`."""
    branches = (subtree for subtree in list_subtrees(controller.trees) if isinstance(subtree, Branch))
    tested_features = {name for branch in branches for name in branch.condition.features}
    for frame, action in itertools.zip_longest(frames, actions):
        record = parse_observation_name(frame["observation"])
        if len(frame["observation"]) > _MAX_OBSERVATION_LENGTH:
            tested = {name: value for name, value in record.items() if name in tested_features}
            frame["observation"] = f"{format_record(tested)},…"
        if action is not None:
            frame["path"] = _encode_path(find_path(controller.trees[frame["node"]], record))
            frame["action"] = names.format_action(action)


def _encode_path(path: TreePath) -> str:
    return "".join("1" if result else "0" for result in path)


def _round_share(share: float | None) -> float:
    """Round as `format_share` does, since rounding a second time in the browser could change a digit."""
    share = share or 0.0
    if 0.001 <= share <= 0.999:
        return round(round(100 * share, 1) / 100, 3)
    return float(f"{share:.2g}") if share < 0.0009 else round(share, 9)
