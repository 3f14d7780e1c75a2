"""The sentences of an explanation, which the terminal and the replay page share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from clew.core.objective import ReachAvoid
from clew.display.numbers import format_count, format_quantity, format_share
from clew.envs.property_syntax import Property
from clew.envs.world import Task
from clew.explanation.analysis import Analysis, ExplainedNode
from clew.explanation.endings import ExplainedEnding
from clew.explanation.rewards import ExplainedReward, WorstSteps
from clew.explanation.rule_usage import ExplainedRule, Substitution
from clew.reporting.names import RuleNames

REWARD_HEADER: Final = ("reward", "share of steps", "action", "only when")


def get_property(task: Task) -> Property | None:
    return Property.parse(task.options.property) if task.options.property else None


def describe_objective(task: Task) -> str:
    """Say in one or two sentences what the controller is to optimize."""
    objective = task.objective
    if isinstance(objective, ReachAvoid) and (specification := get_property(task)):
        verb = "Minimize" if objective.is_minimized else "Maximize"
        goal = specification.goal_formula
        if objective.has_rewards:
            reward = f'"{specification.reward}"' if isinstance(specification.reward, str) else "reward"
            text = f"{verb} the expected total {reward} until {goal} holds."
        else:
            constraint = (
                ""
                if specification.safe_formula == "true"
                else f", with {specification.safe_formula} true until then"
            )
            text = f"{verb} the probability of reaching {goal}{constraint}."
    else:
        duration = (
            "with no step limit"
            if objective.step_limit is None
            else f"in at most {objective.step_limit:,} steps"
        )
        discount = f", discounted by {objective.discount:g} at each step" if objective.discount < 1 else ""
        text = f"Maximize the expected total reward{discount}, {duration}."
    if objective.max_risk is not None:
        text += f" Fail with a probability of at most {objective.max_risk:g}."
    return text


def describe_method(analysis: Analysis) -> str:
    """Say how the shares were obtained."""
    if analysis.episode_count is None:
        text = "Shares are exact."
    else:
        text = f"Shares are estimated from {format_count(analysis.episode_count, 'episode')}."
    if analysis.share_discount not in (None, 1):
        text += f" They are discounted: each step counts {analysis.share_discount:g} times the one before it."
    return text


def describe_belief(node: ExplainedNode) -> list[str]:
    return [
        f"{belief.condition}: {format_share(belief.probability)} "
        f"({format_share(belief.probability_elsewhere)} in other nodes)"
        for belief in filter(None, [node.previous_action, *node.belief])
    ]


def describe_action_changes(rule: ExplainedRule, names: RuleNames) -> str:
    """Say where a tree's rule does not take its stored action. The text is empty if it always does."""
    texts = [
        f"{names.format_action(substitution.action)} instead {_format_occasion(substitution, 'its uses')}"
        for substitution in rule.substitutions
    ]
    texts += [
        f"the world forces {names.format_action(override.action)} {_format_occasion(override, 'its uses')}"
        for override in rule.overrides
    ]
    if rule.has_choice is False:
        texts.append("no choice")
    if rule.effective_action not in (None, rule.action):
        texts.append(f"stored as {names.format_action(rule.action)}")
    return "; ".join(texts)


def describe_forced_action(forced: Substitution, names: RuleNames) -> str:
    return f"{names.format_action(forced.action)} {_format_occasion(forced, 'steps')}"


def _format_occasion(substitution: Substitution, whole: str) -> str:
    """The conditions are necessary, but may not be sufficient."""
    conditions = f" (only when {' and '.join(substitution.conditions)})" if substitution.conditions else ""
    return f"in {format_share(substitution.share)} of {whole}{conditions}"


def format_ending_title(ending: ExplainedEnding, endings: Sequence[ExplainedEnding]) -> str:
    """Return a heading such as "It fails: fuel == 0", with what tells `ending` from the other `endings`."""
    other_labels = {label for other in endings if other is not ending for label in other.labels}
    own_labels = [label for label in ending.labels if label not in other_labels and label[0] != "!"]
    observed_conditions = [text for text in ending.state_conditions if text in ending.observation_conditions]
    conditions = observed_conditions or ending.state_conditions or ending.observation_conditions
    cause = " & ".join(own_labels) or " and ".join(conditions) or " & ".join(ending.labels)
    return f"It {ending.description}" + (f": {cause}" if cause and ending.ending != "goal" else "")


def describe_worst_steps(worst: WorstSteps, names: RuleNames) -> tuple[str, dict[str, str]]:
    """Return a heading, and details by title."""
    reward, share, actions, conditions = format_reward_row(worst, names)
    scope = "all steps" if worst.step_count is None else f"the first {worst.step_count:,} steps"
    frequency = f"{share} of {scope}, not discounted"
    if 0 < worst.share <= 0.5:
        frequency = f"about once in {float(f'{1 / worst.share:.2g}'):,.10g} steps ({frequency})"
    facts = {"how often": frequency, "action": actions}
    return f"Its worst steps earn {reward}" + (f", only when {conditions}" if conditions else ""), facts


def describe_ending_causes(ending: ExplainedEnding, names: RuleNames) -> dict[str, str]:
    """Return what holds at `ending`, by title."""
    causes = {
        "labels": " & ".join(ending.labels),
        "state": " and ".join(ending.state_conditions),
        "it sees": " and ".join(ending.observation_conditions) or _format_likeliest(ending.last_observations),
    }
    if ending.ending != "goal":
        causes["last action"] = _format_likeliest(ending.last_actions, names.format_action)
        causes["most often at"] = _format_likeliest(ending.last_states)
    return {title: text for title, text in causes.items() if text}


def format_reward_row(reward: ExplainedReward, names: RuleNames) -> list[str]:
    """Return the cells under `REWARD_HEADER`."""
    conditions = dict.fromkeys([*reward.state_conditions, *reward.observation_conditions])
    return [
        " to ".join(map(format_quantity, sorted({reward.reward, reward.best_reward}))),
        format_share(reward.share),
        _format_likeliest(reward.actions, names.format_action),
        " and ".join(conditions),
    ]


def _format_likeliest(probabilities: Mapping[str, float], format_key: Callable[[str], str] = str) -> str:
    texts = (
        format_key(key) + ("" if probability > 1 - 1e-9 else f" ({format_share(probability)})")
        for key, probability in probabilities.items()
    )
    return "; ".join(texts)
