"""Dynamics that are known only through recorded episodes."""

from collections.abc import Buffer, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.core.dynamics import Dynamics
from clew.core.episodes import Episodes
from clew.core.objective import Objective
from clew.core.spaces import Spaces


@dataclass(frozen=True, eq=False)
class OfflineDataset(Dynamics):
    """A log. It has no model and cannot be stepped.

    Attributes:
        episode_names: The name of each episode.
        has_observation: (row_count,). False for an episode's last row if the log lacks its observation.
            `episodes` then repeats the one before.
        action_probability: (row_count,). The probability with which the logging policy took the row's action,
            if the log has it.
        is_horizon_given: Whether the user set the step limit. Otherwise it is the longest episode's length.
        sha256: That of its file, as a controller stores it.
    """

    episodes: Episodes
    objective: Objective
    episode_names: Sequence[str]
    has_observation: BoolArray
    action_probability: FloatArray | None
    is_horizon_given: bool
    sha256: str | None = None

    missing_model_reason = "this is only a log"

    @cached_property
    def spaces(self) -> Spaces:  # type: ignore[override]
        return self.episodes.spaces

    @property
    def has_known_horizon(self) -> bool:
        """False if the user gave no step limit, and every episode but the last terminated before any."""
        episodes = self.episodes
        is_terminal = episodes.is_terminal[np.roll(episodes.is_start, -1)]
        longest_count = (episodes.timestep == episodes.timestep.max()).sum()
        has_fixed_length = longest_count == len(is_terminal)
        return self.is_horizon_given or bool(has_fixed_length) or not is_terminal[:-1].all()

    def iter_digest_parts(self) -> Iterator[Buffer]:
        episodes = self.episodes
        observations = list(self.spaces.observations)
        yield f"{self.objective.step_limit} {self.objective.discount} {observations}".encode()
        for column in (episodes.action, episodes.observation, episodes.reward, episodes.ending):
            yield column.tobytes()
