"""The output of `clew solve`."""

import math
from typing import Final

from clew.api.solution import Solution, TaskSolution
from clew.cli.console import console, format_number, show_block, show_facts, show_task_heading
from clew.cli.show_evaluation import (
    build_score_facts,
    format_value_and_success,
    show_family_worlds,
    show_score,
)
from clew.core.controller import Controller
from clew.envs.world import World
from clew.explanation.rule_usage import ExplainedRule, iter_rules
from clew.reporting.explanation_text import describe_forced_action
from clew.reporting.extras import DEFAULT_EXTRAS
from clew.reporting.names import RuleNames
from clew.reporting.result_facts import list_size_rows, select_headline
from clew.reporting.rule_printing import RulePrinter
from clew.reporting.terminal import build_executions_table, build_plain_table, build_plain_text

_MAX_TASKS_WITH_RULES: Final = 4  # Only the last so many tasks show their rules.
_MIN_PRINTED_GAP: Final = 5e-5  # A smaller gap is printed as 0.


def show_solution(solution: Solution, with_subagents: bool) -> None:
    for task_number, task in enumerate(solution.tasks, 1):
        show_task_heading(task_number, len(solution.world.tasks))
        if task.recommended is False:
            console.print(build_plain_text(task.warning), "", sep="\n", style="bold yellow")
        if len(solution.tasks) - task_number < _MAX_TASKS_WITH_RULES:
            _show_rules(task, solution.world)
        if with_subagents and task.subagents:
            show_block(build_executions_table(task.subagents))
        if task.findings:
            show_block(build_plain_table(["it learned that"], [[finding] for finding in task.findings]))
        unit, size = ("rules", task.rule_count) if task.rule_sizes else ("nodes", task.nodes)
        title = "best value found" if task.rule_sizes else "best value, with any number of rules"
        if rows := list_size_rows(
            solution.world.tasks[task_number - 1], task.rule_sizes or task.sizes or {}, size
        ):
            show_block(build_plain_table([unit, title, ""], rows))
        show_family_worlds(task)
        if task.recommended is False:
            show_facts(_build_task_facts(solution, task))  # Its warning came first.
        else:
            show_score(task, _build_task_facts(solution, task))


def _show_rules(task: TaskSolution, world: World) -> None:
    """Print the rules that fire, most used first."""
    controller = task.controller
    printer = RulePrinter(
        controller, RuleNames(world.action_labels, controller.node_names), world.sensed_sides
    )
    analysis = task.analysis
    if analysis and analysis.method == "exact":
        view = printer.build_overview(analysis.rules, is_exact=True)
    else:
        view = printer.build_overview(_list_reachable_rules(task), is_exact=False)
    for table in view.tables:
        show_block(table)
    forced_actions = analysis.forced_actions if analysis else []
    legend = view.legend + [
        f"The world leaves no choice but {describe_forced_action(forced, printer.names)}."
        for forced in forced_actions
    ]
    if view.omitted_count:
        legend = [
            *legend,
            f"{view.omitted_count:,} more rules fire. To list all: clew explain {task.path} --all",
        ]
    if legend:
        console.print(*map(build_plain_text, legend), "", sep="\n", style="dim", soft_wrap=True)


def _list_reachable_rules(task: TaskSolution) -> list[ExplainedRule]:
    """Return the rules that the replay's episodes use, and then the others that can fire."""
    used_rules = task.analysis.rules if task.analysis else []
    if task.controller.trees:
        return used_rules or list(iter_rules(task.controller))
    used_keys = {rule.key for rule in used_rules}
    reachable = Controller(task.get_reachable_rules())
    return used_rules + [rule for rule in iter_rules(reachable) if rule.key not in used_keys]


def _build_task_facts(solution: Solution, task: TaskSolution) -> dict[str, object]:
    headline = select_headline(task, task.extras)
    facts = build_score_facts(headline, task.controller.options.get("risk"))
    if task.worlds and task.worst and headline is not task:
        facts["worlds"] = f"{len(task.worlds):,}; those figures are for the worst, {task.worst.world}"
        facts["mean"] = format_value_and_success(task.value, task.success)
    if task.minimal:
        facts["nodes"] = f"{task.nodes} (minimal)"
    for name in ("planned_on", "held_out"):
        if subset := task.extras.get(name):
            score_text = format_value_and_success(subset["value"], subset["success"])
            facts[name.replace("_", " ")] = f"{subset['worlds']:,} worlds: {score_text}"
    facts["upper bound"] = _format_upper_bound(task, headline.value)
    for name, value in task.extras.items():
        if name not in DEFAULT_EXTRAS:
            facts[name.replace("_", " ")] = value

    run_name = f"{solution.learner}, seed {solution.seed}"
    facts["learner"] = f"{run_name}, stopped early" if solution.stopped else run_name
    facts["told"] = ", ".join(task.told) or "nothing but experience"
    facts["chosen because"] = solution.reason
    has_acted = "model" not in task.told and not task.estimated
    facts |= _build_training_facts(task) if has_acted else {"planning": f"{task.seconds:.2f} s"}
    return facts | {
        "controller": task.path,
        "replay": task.page,
        "picture": task.picture,
        "picture of the run": task.run_picture,
        "learned model": task.model_picture,
    }


def _format_upper_bound(task: TaskSolution, value: float) -> str | None:
    if task.upper_bound is None or not math.isfinite(task.upper_bound):
        return None
    gap_text = f"gap {format_number(task.gap)}"
    if value and task.gap >= _MIN_PRINTED_GAP:
        gap_text += f", {task.gap / abs(value):.2%} of the value"
    return f"{format_number(task.upper_bound)} ({gap_text})"


def _build_training_facts(task: TaskSolution) -> dict[str, object]:
    facts: dict[str, object] = {
        "training": f"{task.steps:,} steps in {task.episodes:,} episodes, {task.seconds:.2f} s"
    }
    if task.regret is not None:
        facts["regret"] = f"{task.regret:z,.0f}" + (" (below 0 by luck)" if round(task.regret) < 0 else "")
    if task.success is not None:
        step_count = task.steps_to_first_goal
        facts["first goal"] = f"after {step_count:,} steps" if step_count else "never"
    if task.training_success is not None:
        facts["last episodes"] = f"{task.training_success:.1%} reached the goal, exploration included"
    return facts
