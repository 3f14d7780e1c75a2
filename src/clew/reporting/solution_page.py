"""The data of `replay.html` for one task: the result, the ways of ending, and an episode for each."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Final

from clew.core.controller import Controller
from clew.core.rule_table import RuleTable
from clew.display.numbers import format_ending_probability, format_share
from clew.envs.world import Task, World
from clew.errors import format_list
from clew.explanation.analysis import Analysis
from clew.explanation.behavior import Episode
from clew.explanation.endings import ENDING_NAMES, ExplainedEnding
from clew.explanation.exact_behavior import ExactLimits
from clew.explanation.sampled_behavior import SamplingConfig
from clew.explanation.study import ControllerStudy, Effort
from clew.reporting.explanation_text import (
    REWARD_HEADER,
    describe_ending_causes,
    describe_forced_action,
    describe_method,
    describe_worst_steps,
    format_ending_title,
    format_reward_row,
)
from clew.reporting.names import MAX_LISTED_NAMES, RuleNames, describe_features, format_descriptions
from clew.reporting.replay import ReplayBuilder
from clew.reporting.result_facts import find_smaller_controller, list_result_facts, list_size_rows
from clew.reporting.rule_overview import describe_row_count, list_all_rules, summarize_rules
from clew.training.backends.factory import create_backend
from clew.training.diagnostics import Assessment

# Every `solve` pays for this, so it is limited to a fraction of a second.
_EFFORT: Final = Effort(ExactLimits(max_flow_count=500_000, max_edge_updates=30_000_000), SamplingConfig())
_MAX_STORED_RULE_COUNT: Final = 5000
_MAX_DEFINITION_COUNT: Final = 200
_MAX_NEGLIGIBLE_GAP: Final = 1e-6
_SIDE_INFORMATION_TEXTS: Final = {
    "model": "the world's model, with every probability and reward",
    "allowed": "experience, and a list of the actions that are allowed",
    "rules": "experience, and rules about the world",
    "map": "a map of the world",
}


def build_solution_replay(
    controller: Controller,
    world: World,
    task: Task,
    assessment: Assessment,
    extras: Mapping[str, Any],
    table: RuleTable | None = None,
) -> tuple[dict[str, Any], Analysis] | None:
    """Return a replay with the key `document`, and its analysis. Return None if `task` cannot be stepped."""
    if not create_backend(task).is_steppable:
        return None
    study = ControllerStudy(controller, world, task, assessment, _EFFORT, table)
    analysis = study.analysis
    names = RuleNames(world.action_labels, controller.node_names)
    typical = study.sampled.select_typical_episode()
    episodes = {"A typical episode": typical}
    endings = [
        {
            "probability": format_ending_probability(ending.probability),
            "title": format_ending_title(ending, analysis.endings),
            "is_endless": ending.ending == "timeout" and not study.task.spaces.has_goal,
            "causes": describe_ending_causes(ending, names),
            "episode": _add_episode(episodes, study, ending, typical),
        }
        for ending in analysis.endings
    ]
    worst_index = None
    if analysis.rewards:
        worst = study.sampled.select_worst_episode()
        if worst.compute_return(task.objective.discount) < typical.compute_return(task.objective.discount):
            worst_index = len(episodes)
            episodes[f"The worst of {len(study.sampled.episodes)} episodes"] = worst

    builder = ReplayBuilder(controller, study.world, study.task, study.sampled.observation_names)
    result = list_result_facts(task, assessment, extras)
    result["size"] += describe_row_count(study)
    if "bound" in result and extras["gap"] > _MAX_NEGLIGIBLE_GAP:
        result["bound"] += "; the bound may be unattainable"
    document = {
        "result": result,
        "smaller_controller": find_smaller_controller(task, assessment, extras),
        "sizes": list_size_rows(task, extras.get("rule_sizes") or {}, assessment.rule_count),
        "interface": _list_interface_facts(study, names),
        "provenance": _list_provenance_facts(controller, world),
        "description": study.world.description,
        "definitions": _format_definitions(study.world.definitions[:_MAX_DEFINITION_COUNT]),
        "stored_rules": _format_stored_trees(controller),
        "all_rules": list_all_rules(study, names),
        "rule_summary": summarize_rules(study, names),
        "share_method": describe_method(analysis),
        "worst_steps": _serialize_worst_steps(analysis, names),
        "endings": endings,
        "reward_header": REWARD_HEADER,
        "rewards": [format_reward_row(reward, names) for reward in analysis.rewards],
        "worst_episode": worst_index,
    }
    notes = [describe_method(analysis)]
    if controller.availability is not None:
        notes.append(
            "If a rule's action is not enabled, the first enabled one in the list of actions takes its place."
        )
    replay = builder.build_replay(episodes, analysis) | {
        "member": study.world.name if task.members else None,
        "success": study.assessment.success,
        "document": document,
        "forced_actions": [describe_forced_action(forced, names) for forced in analysis.forced_actions],
        "rule_notes": notes,
    }
    return replay, analysis


def _add_episode(
    episodes: dict[str, Episode], study: ControllerStudy, ending: ExplainedEnding, typical: Episode
) -> int | None:
    """Return the index in `episodes` of one with `ending`, which is added unless `typical` is one."""
    kinds = [other.ending for other in study.analysis.endings]
    # With no step limit, a sampled episode can be cut off although it would end later.
    is_cut_off = ending.ending == "timeout" and study.task.objective.step_limit is None and len(kinds) > 1
    if ENDING_NAMES[typical.ending] == ending.ending and kinds.count(ending.ending) == 1 and not is_cut_off:
        return 0
    if not len(ending.exits):
        return None
    title = format_ending_title(ending, study.analysis.endings)
    if title in episodes:
        title += f" ({len(episodes)})"
    episodes[title] = (study.exact or study.sampled).select_episode(ending.exits)
    return len(episodes) - 1


def _list_interface_facts(study: ControllerStudy, names: RuleNames) -> dict[str, str]:
    """List what the controller sees, what is hidden from it, and what it can do."""
    spaces = study.task.spaces
    features = describe_features(spaces.features) if spaces.features is not None else {}
    variables = study.world.state_variables
    state_variables = describe_features(variables) if variables is not None else {}
    hidden = {name: values for name, values in state_variables.items() if name not in features}
    facts = {
        "it sees": format_descriptions(features),
        "hidden state": format_descriptions(hidden),
        "actions": format_list(map(names.format_action, spaces.actions), MAX_LISTED_NAMES),
    }
    return {title: text for title, text in facts.items() if text}


def _format_definitions(definitions: Sequence[str]) -> list[str]:
    """Return a line for each definition, except that the constants share the last one."""
    constants = [line for line in definitions if line.startswith("const ")]
    return [line for line in definitions if line not in constants] + (
        [" ".join(constants)] if constants else []
    )


def _serialize_worst_steps(analysis: Analysis, names: RuleNames) -> dict[str, Any] | None:
    if analysis.worst_steps is None:
        return None
    title, facts = describe_worst_steps(analysis.worst_steps, names)
    return {"share": format_share(analysis.worst_steps.share), "title": title, "facts": facts}


def _format_stored_trees(controller: Controller) -> str | None:
    """Return the trees in the text format, unless they are very large. A table is displayed as stored."""
    return str(controller) if controller.trees and controller.rule_count <= _MAX_STORED_RULE_COUNT else None


def _list_provenance_facts(controller: Controller, world: World) -> dict[str, str]:
    options = (
        f"{name} {json.dumps(value)}" for name, value in controller.options.items() if name != "property"
    )
    inputs = (_SIDE_INFORMATION_TEXTS.get(name, name) for name in controller.told or ())
    facts = {
        "world SHA-256": controller.world_sha256 or world.source.inputs.get("code"),
        "options": ", ".join(options).replace('"', ""),
        "computed from": "; ".join(inputs) or "experience of the world, with no prior knowledge",
    }
    return {title: text for title, text in facts.items() if text}
