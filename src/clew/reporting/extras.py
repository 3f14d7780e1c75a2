"""Convert an algorithm's extra outputs to result fields. A plain value passes through unchanged."""

from typing import Any, Final, NamedTuple

from clew.algorithm_config import Extras
from clew.envs.world import Task, World
from clew.reporting.findings import FormattedFinding, describe_findings
from clew.reporting.subagent_executions import trace_subagent_executions
lazy from clew.asp.plans import PlanGraph

# Every result has these keys, which are null unless its algorithm provides them.
DEFAULT_EXTRAS: Final = dict.fromkeys(
    [
        "upper_bound",
        "gap",
        "minimal",
        "sizes",
        "rule_sizes",
        "optimized",
        "findings",
        "subagents",
        "planned_on",
        "held_out",
    ]
)


class FormattedExtras(NamedTuple):
    fields: dict[str, Any]  # For the result object and its JSON.
    plans: PlanGraph | None  # For `draw_run`.
    findings: list[FormattedFinding]  # For `draw_run`.


def format_extras(extras: Extras, world: World, task: Task) -> FormattedExtras:
    """Convert the `extras` from training on `task`, and separate those that only pictures use."""
    fields = DEFAULT_EXTRAS | extras
    findings = []
    if "findings" in extras:
        findings = describe_findings(extras["findings"], world.spaces.actions, world.prior_knowledge.map)
        fields["findings"] = [finding.text for finding in findings]
    if "subagents" in extras:
        subagents = extras["subagents"]
        fields["subagents"] = trace_subagent_executions(subagents, world, task) if task.has_model else None
    if callable(extras.get("model")):  # A factory for the learned model, which is not a result field.
        del fields["model"]
    plans = fields.pop("plans", None)
    return FormattedExtras(fields, plans, findings)
