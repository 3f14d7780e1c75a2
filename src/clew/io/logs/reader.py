"""Read a log as a world whose dynamics are an offline dataset of episodes."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.dataset import OfflineDataset
from clew.core.episodes import EPISODE_START, Episodes
from clew.core.objective import Objective
from clew.core.spaces import Ending, Spaces
from clew.core.success import SUCCESS_RULES
from clew.envs.options import WorldOptions
from clew.envs.world import Source, Task, World
from clew.errors import InputError
from clew.files import hash_files
from clew.io.log_detection import LOG_OPTIONS, DataFrame, list_parquet_files
from clew.io.logs.observations import (
    MISSING,
    LoggedObservations,
    encode_names,
    index_names,
    parse_observations,
)
from clew.io.logs.roles import POSSIBLE_TIME
from clew.io.logs.sources import load_raw_table
from clew.io.logs.table import LogTable

logger = logging.getLogger(__name__)

_MAX_ACTION_COUNT: Final = 4096
# Episodes may have terminated if their last rewards differ from the others by this many standard errors.
_LAST_REWARD_THRESHOLD: Final = 5


class _StepOrder(NamedTuple):
    """The arrangement of steps into episodes. A step is an index into the log's nonblank rows."""

    steps: IntArray  # All steps, by episode in order of first appearance, and then by time.
    # The other fields have an element for each step.
    previous: IntArray  # The preceding step of its episode, where `timestep` is positive.
    timestep: IntArray  # The number of preceding steps in its episode.
    is_last: BoolArray


def read_log(source: Path | DataFrame, options: WorldOptions) -> World:
    """Read a log from a CSV or Parquet file, a directory of Parquet files, or a DataFrame."""
    options.validate_applicable(" ".join(LOG_OPTIONS), "a log")
    table = LogTable(load_raw_table(source, options), options)
    logger.info("Reading %d steps from %s", len(table.row_numbers), table.name)
    dataset, success_description = _parse_dataset(table, options)
    world_source = _describe_source(source)
    task = Task(replace(dataset, sha256=world_source.sha256), options, success_rule=success_description)
    return World(table.name, dataset.spaces, (task,), options, source=world_source)


def _describe_source(source: Path | DataFrame) -> Source:
    if not isinstance(source, Path):
        return Source()
    if source.is_dir():
        hashes = hash_files({str(path): path for path in list_parquet_files(source)}).values()
        return Source(str(source.resolve()), {"world": hashlib.sha256("".join(hashes).encode()).hexdigest()})
    return Source(str(source.resolve()), hash_files({"world": source}))


def _parse_dataset(table: LogTable, options: WorldOptions) -> tuple[OfflineDataset, str | None]:
    """Return the dataset, and the description of the rule that defines success, if any does."""
    episode_names, episode_indexes = _parse_names(table, "episode")
    action_names, actions = _parse_names(table, "action")
    if len(action_names) > _MAX_ACTION_COUNT:
        raise InputError(
            f"{table.name}: it has {len(action_names):,} different actions; "
            f"the limit is {_MAX_ACTION_COUNT:,}."
        )
    rewards = table.parse_numbers(table.columns["reward"])
    observations = parse_observations(table)
    order = _order_steps(table, episode_indexes, has_next_observations=(observations.following >= 0).any())
    terminated, truncated = _parse_ending_flags(table, order, rewards, options.episode_end)
    _validate_continuity(table, order, observations, terminated | truncated)
    is_success, success_description = _parse_success(table, rewards, options.success)
    endings = np.where(truncated, Ending.TIMED_OUT, Ending.CONTINUES)
    endings[terminated] = np.where(is_success[terminated], Ending.GOAL, Ending.TERMINATED)

    next_observations = observations.following.copy()
    has_previous = order.timestep > 0
    next_observations[order.previous[has_previous]] = observations.current[has_previous]
    has_next = next_observations != MISSING

    # Each episode gets a leading row that holds only its first observation.
    start_positions = np.flatnonzero(~has_previous[order.steps])
    first_steps = order.steps[start_positions]

    def arrange_rows(values: NDArray[Any], start_values: Any) -> NDArray[Any]:
        return np.insert(values[order.steps], start_positions, start_values)

    spaces = Spaces(
        actions=action_names,
        observations=observations.names,
        allowed=np.ones((len(observations.names), len(action_names)), bool),
        has_goal=success_description is not None,
        is_open_ended=True,
        features=observations.features,
    )
    episodes = Episodes(
        spaces,
        action=arrange_rows(actions, 0),
        observation=arrange_rows(
            np.where(has_next, next_observations, observations.current), observations.current[first_steps]
        ),
        reward=arrange_rows(rewards, 0),
        ending=arrange_rows(endings, EPISODE_START),
    )
    probabilities = _parse_action_probabilities(table)
    dataset = OfflineDataset(
        episodes,
        Objective(options.max_steps or int(order.timestep.max()) + 1, options.discount or 1.0),
        episode_names=[episode_names[index] for index in episode_indexes[first_steps]],
        has_observation=arrange_rows(has_next, True),
        action_probability=None if probabilities is None else arrange_rows(probabilities, 1),
        is_horizon_given=options.max_steps is not None,
    )
    return dataset, success_description


def _parse_names(table: LogTable, role: str) -> tuple[tuple[str, ...], IntArray]:
    """Return the distinct names in a column, and each step's index into them."""
    column = table.columns[role]
    index_by_name = index_names(table.list_names(column))
    indexes = encode_names(table, column, index_by_name)
    table.validate_cells(column, indexes == MISSING, "a name")
    return tuple(index_by_name), indexes


def _parse_action_probabilities(table: LogTable) -> FloatArray | None:
    column = table.columns.get("action_probability")
    if column is None:
        return None
    probabilities = table.parse_numbers(column)
    table.validate_cells(column, (probabilities <= 0) | (probabilities > 1), "above 0 and at most 1")
    return probabilities


def _order_steps(
    table: LogTable, episode_indexes: IntArray, has_next_observations: bool | np.bool_
) -> _StepOrder:
    """Group the steps by episode. The log may interleave episodes, as parallel environments do."""
    first_steps = np.unique(episode_indexes, return_index=True)[1][episode_indexes]
    time_column = table.columns.get("time")
    times = table.parse_times(time_column) if time_column else np.arange(len(first_steps))
    steps = np.lexsort((times, first_steps))
    positions = np.argsort(steps)
    is_first = np.append(True, np.diff(first_steps[steps]) != 0)
    timesteps = np.arange(len(steps)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    order = _StepOrder(
        steps, np.roll(steps, 1)[positions], timesteps[positions], np.roll(is_first, -1)[positions]
    )

    has_previous = order.timestep > 0
    if time_column:
        table.validate_steps(
            has_previous & (times == times[order.previous]),
            lambda step: (
                f"episode {table.columns['episode'].get_text(step)} has the {time_column.name} "
                f"{time_column.get_text(step)} twice: see row {table.row_numbers[order.previous[step]]}."
            ),
        )
    elif (column := table.columns.get(POSSIBLE_TIME)) and not has_next_observations:
        with suppress(InputError):  # A column that holds no times says nothing about the order.
            times = table.parse_times(column)
        table.validate_steps(
            has_previous & (times < times[order.previous]),
            lambda step: (
                f"{column.name} decreases within episode {table.columns['episode'].get_text(step)}, so the "
                f"order of its steps is ambiguous. Pass --column time={column.name} to sort them by it, "
                "or --column time= to keep the order of the rows."
            ),
        )
    return order


def _parse_ending_flags(
    table: LogTable, order: _StepOrder, rewards: FloatArray, episode_end: str | None
) -> tuple[BoolArray, BoolArray]:
    """Return whether each step terminates its episode, and whether it truncates it."""
    terminated = table.parse_booleans("terminated")
    truncated = table.parse_booleans("truncated")
    is_unmarked = order.is_last & ~terminated & ~truncated
    if episode_end == "terminated":
        terminated |= is_unmarked
    elif episode_end == "truncated":
        truncated |= is_unmarked
    elif "terminated" not in table.columns:
        _validate_stops_are_uninformative(table, order, rewards, is_unmarked)

    if "truncated" not in table.columns:
        # One flag, such as Gym's `done`, also marks the step limit. The return ends there in either case,
        # but a model would learn from those steps that an episode can terminate at any time.
        length_counts = np.bincount(order.timestep[order.is_last])
        if length_counts[-1] > max(2 * length_counts[:-1].max(initial=0), 1) and length_counts.size > 1:
            is_at_limit = order.timestep == order.timestep.max()
            if not _are_rewards_unusual(rewards, is_at_limit):
                truncated |= is_at_limit & terminated
                terminated &= ~is_at_limit | table.parse_booleans("success", missing_value=False)
    return terminated, truncated


def _are_rewards_unusual(rewards: FloatArray, is_selected: BoolArray) -> bool:
    """Test whether the selected rewards differ from all rewards in their mean, or in their variance."""
    deviations = rewards - rewards.mean()
    return is_selected.any() and any(  # type: ignore[return-value]
        abs(values[is_selected].mean() - values.mean())
        > _LAST_REWARD_THRESHOLD * values.std() / np.sqrt(is_selected.sum()) + 1e-9 * np.abs(rewards).max()
        for values in (deviations, np.abs(deviations))
    )


def _validate_stops_are_uninformative(
    table: LogTable, order: _StepOrder, rewards: FloatArray, is_unmarked: BoolArray
) -> None:
    """Raise InputError if the short episodes of a log with no `terminated` column seem to have terminated."""
    is_early_stop = is_unmarked & (order.timestep < order.timestep.max())
    if _are_rewards_unusual(rewards, is_early_stop):
        raise InputError(
            f"{table.name}: it has no terminated column, and its episodes stop after unusual rewards, "
            "which is ambiguous. Pass --episode-end terminated if nothing can follow an episode's last row, "
            "or --episode-end truncated if only the recording stopped."
        )


def _parse_success(table: LogTable, rewards: FloatArray, rule: str | None) -> tuple[BoolArray, str | None]:
    """Return whether each step is a success if it terminates, and a description of the rule, if any."""
    if rule is None and "success" in table.columns:
        return table.parse_booleans("success", missing_value=False), SUCCESS_RULES["logged"]
    is_success = rewards > 0 if rule == "positive" else np.full(len(rewards), rule == "always")
    return is_success, SUCCESS_RULES.get(rule or "never")


def _validate_continuity(
    table: LogTable, order: _StepOrder, observations: LoggedObservations, has_ended: BoolArray
) -> None:
    """Validate that each step follows from the previous step of its episode."""
    episode_column = table.columns["episode"]
    has_previous = order.timestep > 0
    expected = observations.following[order.previous]

    def describe_step_after_end(step: int) -> str:
        return (
            f"episode {episode_column.get_text(step)} continues, "
            f"but it ended in row {table.row_numbers[order.previous[step]]}."
        )

    def describe_observation_mismatch(step: int) -> str:
        return (
            f"episode {episode_column.get_text(step)} is broken: "
            f"the observation is {observations.names[observations.current[step]]!r:.60}, but row "
            f"{table.row_numbers[order.previous[step]]} led to {observations.names[expected[step]]!r:.60}. "
            "Is a step missing, or out of order? --column time=NAME sorts the steps."
        )

    table.validate_steps(has_previous & has_ended[order.previous], describe_step_after_end)
    has_mismatch = (expected != MISSING) & (expected != observations.current)
    table.validate_steps(has_previous & has_mismatch, describe_observation_mismatch)
