"""Sentences that say what a log cannot tell about a controller, and what to record."""

from typing import Final

from clew.core.dataset import OfflineDataset

_MIN_STEPS_PER_NAME: Final = 20
_MIN_SPARSE_NAME_COUNT: Final = 32

UNCONFOUNDED_ASSUMPTION: Final = (
    "The estimate assumes that the logged actions depend only on what the log shows. If they also depend on "
    "something else, an action gets the credit for the situations in which it was chosen."
)
_CONFOUNDING_ADVICE: Final = "Record all that the logging policy sees, or let it take some actions at random."
CONFOUNDED: Final = (
    "The logged actions seem to depend on something that the log does not show. An action then gets the "
    "credit for the situations in which it was chosen, so the estimate may be far too high. "
    f"{_CONFOUNDING_ADVICE}"
)
UNKNOWN_SPLIT: Final = (
    "The controller was made from this log, and does not record which episodes were held out, so the "
    "estimate may be too high. Solve the log again."
)


def describe_rare_action(action: str) -> str:
    return (
        f"The controller takes {action!r} in situations where the log has rarely or never tried it. "
        "Record steps with more varied actions, or run this controller for a trial and record that."
    )


def describe_violation(context: str) -> str:
    return (
        f"The model fails its check: given its state, what happens next still depends on {context}. "
        "So its estimate may be far off. Record more steps, or a column that tells similar situations apart."
    )


def describe_contradiction(low: float, high: float) -> str:
    return (
        f"The logged episodes that happen to follow the controller earn {low:.4g} to {high:.4g}, "
        "which contradicts the model. Run this controller for a trial and record that."
    )


def describe_possible_confounding(value: float) -> str:
    return (
        "The logged actions may depend on something that the log does not show. If they do, the controller "
        f"earns about {value:.4g}. {_CONFOUNDING_ADVICE}"
    )


def describe_unknown_step_limit(step_limit: int, unlimited_value: float) -> str:
    return (
        f"No episode was truncated, so the step limit is taken to be the longest, {step_limit:,}. "
        f"With a long limit the controller earns {unlimited_value:.4g}. Pass --max-steps."
    )


def describe_short_log(held_out_step_count: int) -> str:
    return f"The estimate rests on {held_out_step_count:,} held-out steps. Record more episodes to narrow it."


def list_observation_caveats(dataset: OfflineDataset) -> list[str]:
    name_count = len(dataset.spaces.allowed)
    max_name_count = max(len(dataset.episodes.action) / _MIN_STEPS_PER_NAME, _MIN_SPARSE_NAME_COUNT)
    if dataset.spaces.features is not None or name_count <= max_name_count:
        return []
    return [
        f"The observations are {name_count:,} unrelated names, each of which is rare. "
        "If they are measurements, list their columns with --features."
    ]
