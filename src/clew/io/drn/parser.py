"""Parse a DRN file: a header, and then each state with its choices and their outcomes."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Final

from clew.core.transitions import validate_outcome_count
from clew.errors import InputError

type _NumberedLines = Iterator[tuple[int, str]]
type _Header = defaultdict[str, list[str]]  # The nonblank lines under each `@key`.

_MODEL_TYPES: Final = ("POMDP", "MDP", "DTMC")
_HEADER_KEYS: Final = (
    "type",
    "value_type",
    "parameters",
    "placeholders",
    "reward_models",
    "nr_states",
    "nr_choices",
)
_MAX_MAGNITUDE: Final = 1e100
# `state INDEX {OBSERVATION} [REWARDS] LABELS`. The last group may also hold the observation or the rewards.
_STATE_LINE: Final = re.compile(r"state\s+(\d+)\s*(?:\{\s*(\d+)\s*\})?\s*(?:\[(.*?)\])?(.*)")
_ACTION_LINE: Final = re.compile(r"action\s+([^[]*[^[\s])\s*(?:\[(.*)\])?")  # `action NAME [REWARDS]`
# A quoted label, a bare label, rewards, an observation, or an unmatched delimiter.
_STATE_FIELD: Final = re.compile(r'"([^"]+)"|([^][{}\s"]+)|\[([^]]+)\]|\{\s*(\d+)\s*\}|(\S)')
_FIRST_REWARDS: Final = re.compile(r'\n[ \t]*(?:state|action)\s(?:[^\n"/[]++|"[^\n"]*"|/(?!/))*+\[([^]\n]*)')


@dataclass(eq=False)
class DrnModel:
    """The contents of a DRN file, in the file's order. A choice is one action of one state.

    The reward arrays hold one value for each of `reward_names`, for each state or choice in turn.
    """

    source_name: str
    is_partially_observable: bool
    reward_names: list[str]
    states_by_label: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # In an MDP or a DTMC, a state's observation is its own index.
    state_observations: array[int] = field(default_factory=lambda: array("q"))
    state_rewards: array[float] = field(default_factory=lambda: array("d"))
    choice_states: array[int] = field(default_factory=lambda: array("q"))
    choice_actions: list[str] = field(default_factory=list)
    choice_rewards: array[float] = field(default_factory=lambda: array("d"))
    # The outcomes in CSR form, with a row for each choice.
    indptr: array[int] = field(default_factory=lambda: array("q"))
    next_states: array[int] = field(default_factory=lambda: array("q"))
    probabilities: array[float] = field(default_factory=lambda: array("d"))

    @property
    def state_count(self) -> int:
        return len(self.state_observations)

    @property
    def choice_count(self) -> int:
        return len(self.choice_actions)


class _NumberCache(dict[str, float]):
    """Maps the text of a number to its value. A model has few distinct numbers, so each is parsed once."""

    def __init__(self, placeholders: Mapping[str, str]) -> None:
        super().__init__()
        self._placeholders = placeholders

    def __missing__(self, text: str) -> float:
        literal = text.partition("//")[0].strip()
        literal = self._placeholders.get(literal, literal).strip(" ()")
        value = float(Fraction(literal)) if re.fullmatch(r"-?\d+/\d+", literal) else float(literal)
        if not math.isfinite(value) or abs(value) > _MAX_MAGNITUDE:
            raise ValueError(f"{literal} is not a finite number")
        self[text] = value
        return value


def parse_drn(text: str, source_name: str) -> DrnModel:
    """Parse the `text` of a POMDP, an MDP or a DTMC. `source_name` is the file's name in error messages."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    header = _parse_header(lines, source_name)
    model_type = _parse_model_type(header, source_name)
    reward_names = _parse_reward_names(text, header, source_name)
    placeholders = dict(re.findall(r"(\$\S+)\s*:\s*(.*)", "\n".join(header["placeholders"])))

    model = DrnModel(source_name, is_partially_observable=model_type == "POMDP", reward_names=reward_names)
    _parse_body(lines, model, _NumberCache(placeholders))
    _validate_counts(model, header)
    return model


def _parse_header(lines: _NumberedLines, source_name: str) -> _Header:
    """Consume `lines` up to and including `@model`."""
    header: _Header = defaultdict(list)
    key = ""
    for line_number, line in lines:
        if line == "@model":
            return header
        value = line
        if line.startswith("@"):
            key, _, value = map(str.strip, line[1:].partition(":"))
        if value.startswith("//"):
            continue
        if key not in _HEADER_KEYS and (key or value):
            unexpected = f"@{key}" if key else value
            raise InputError(
                f"{source_name}, line {line_number}: {unexpected[:40]!r} is not part of a DRN header."
            )
        if value:
            header[key].append(value)
    raise InputError(f"{source_name}: `@model` is missing, so this is not a complete DRN file.")


def _parse_model_type(header: _Header, source_name: str) -> str:
    model_type = " ".join(header["type"]).upper()
    if model_type not in _MODEL_TYPES:
        raise InputError(
            f"{source_name}: its @type is {model_type[:40] or 'missing'}. "
            f"clew reads {', '.join(_MODEL_TYPES)}."
        )
    if header["parameters"] or re.search("interval|parametric", "".join(header["value_type"]).lower()):
        raise InputError(
            f"{source_name}: it has parameters or intervals. Give each one value, and export again."
        )
    return model_type


def _parse_reward_names(text: str, header: _Header, source_name: str) -> list[str]:
    """Return the name of each reward model. That of an unnamed one is empty."""
    names = " ".join(header["reward_models"]).split()
    if len(set(names)) < len(names):
        raise InputError(f"{source_name}: @reward_models has the same name twice.")
    first_rewards = _FIRST_REWARDS.search(text)
    if not first_rewards or first_rewards[1].count(",") != len(names):
        return names
    if not names:
        return [""]
    # Storm writes a space after each name, so an extra space marks the position of the unnamed model.
    line = re.search(r"@reward_models\s*?\n([^\r\n]*)", text)
    fields = line[1].split(" ")[: len(names) + 1] if line else []
    return fields if sorted(fields) == sorted(["", *names]) else names


def _parse_body(lines: _NumberedLines, model: DrnModel, numbers: _NumberCache) -> None:
    """Append the states, choices and outcomes in `lines` to `model`."""
    next_states = model.next_states
    probabilities = model.probabilities
    choice_by_line: dict[str, tuple[str, list[float]]] = {}  # A model has few distinct action lines.
    is_in_choice = False
    for line_number, line in lines:
        try:
            if is_in_choice and line[:1].isdigit():
                next_state, _, probability = line.partition(":")
                next_states.append(int(next_state))
                probabilities.append(numbers[probability])
                continue
            content = line.partition("//")[0].rstrip() if "//" in line else line
            if not content:
                continue
            choice = choice_by_line.get(content)
            if not choice and model.state_observations and (match := _ACTION_LINE.fullmatch(content)):
                choice = match[1], _parse_rewards(match[2], len(model.reward_names), numbers)
                choice_by_line[content] = choice
            if choice:
                _add_choice(model, *choice)
                is_in_choice = True
            elif match := _STATE_LINE.fullmatch(content):
                _add_state(model, match, numbers)
                is_in_choice = False
            else:
                raise ValueError("expected a state, one of its actions, or an outcome of that")
        except (ValueError, OverflowError, ZeroDivisionError) as error:
            raise InputError(
                f"{model.source_name}, line {line_number}: cannot read {line[:60]!r}: {error}."
            ) from None
    model.indptr.append(len(next_states))


def _add_state(model: DrnModel, match: re.Match[str], numbers: _NumberCache) -> None:
    index, observation, rewards, remainder = match.groups()
    state = len(model.state_observations)
    if int(index) != state:
        raise ValueError(f"expected state {state}")
    for quoted_label, bare_label, field_rewards, field_observation, delimiter in _STATE_FIELD.findall(
        remainder
    ):
        if quoted_label or bare_label:
            model.states_by_label[quoted_label or bare_label].append(state)
        elif field_rewards and rewards is None:
            rewards = field_rewards
        elif field_observation and observation is None:
            observation = field_observation
        else:
            raise ValueError(
                f"unexpected {delimiter!r}" if delimiter else "expected one {...} and one [...] at most"
            )
    if model.is_partially_observable and observation is None:
        raise ValueError("a POMDP's state needs an observation, such as {0}")
    model.state_observations.append(int(observation) if model.is_partially_observable else state)
    model.state_rewards.extend(_parse_rewards(rewards, len(model.reward_names), numbers))


def _add_choice(model: DrnModel, action: str, rewards: list[float]) -> None:
    model.choice_states.append(len(model.state_observations) - 1)
    model.choice_actions.append(action)
    model.indptr.append(len(model.next_states))
    model.choice_rewards.extend(rewards)


def _parse_rewards(text: str | None, reward_count: int, numbers: _NumberCache) -> list[float]:
    if text is None:
        return [0.0] * reward_count
    values = [numbers[item] for item in text.split(",")]
    if len(values) != reward_count:
        raise ValueError(f"expected {reward_count} rewards, as @reward_models has")
    return values


def _validate_counts(model: DrnModel, header: _Header) -> None:
    validate_outcome_count(model.source_name, len(model.next_states))
    for key, count in (("nr_states", model.state_count), ("nr_choices", model.choice_count)):
        if header[key] not in ([], [str(count)]) or not count:
            raise InputError(
                f"{model.source_name}: @{key} is {' '.join(header[key])[:40]}, "
                f"but it lists {count:,}. Is the file truncated?"
            )
