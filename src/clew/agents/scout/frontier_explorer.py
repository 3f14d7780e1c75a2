"""The agent that builds an `OdometricMap`, by frontier-based exploration (Yamauchi, 1997)."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from clew.agents.base import Brief, RemainingBudget
from clew.agents.scout.odometric_map import START_STATE, OdometricMap
from clew.agents.scout.prior import MapPrior
from clew.agents.scout.replay_buffer import ReplayBuffer
from clew.core.spaces import ABANDON, Ending
from clew.model_learning.inverse_actions import InverseActionEliminator, NotMappableError

type ActionScript = Iterator[int]
"""Yields the actions of one episode. After each, the explorer's attributes describe the result."""


@dataclass(frozen=True)
class FrontierConfig:
    # A probe repeats one action up to this many times. More crosses longer aliased corridors.
    max_probe_steps: int = 19
    # When revisiting, a state is grouped by its observation with this probability, and otherwise pooled.
    # Groups are sampled uniformly, so higher favors rare observations more.
    group_by_observation_probability: float = 0.9


_DEFAULT_CONFIG: Final = FrontierConfig()


class FrontierExplorer:
    """Takes each episode's actions from `script`, and abandons the episode when that ends."""

    def __init__(
        self,
        brief: Brief,
        budget: RemainingBudget,
        buffer: ReplayBuffer,
        config: FrontierConfig = _DEFAULT_CONFIG,
    ) -> None:
        self.script: ActionScript = iter(())
        self.eliminator = InverseActionEliminator(brief.spaces.allowed)
        self.total_step_count = 0
        self.last_ending: int = Ending.CONTINUES
        self.has_failed = False  # Whether the world has violated an assumption of charting.
        self._brief = brief
        self._budget = budget
        self._buffer = buffer
        self._config = config
        self._rng = random.Random(brief.seed)
        self._map: OdometricMap | None = None
        self._state = START_STATE
        self._observation = 0
        self._timestep = 0
        self._step_reward: float | None = None

    def create_map(self, displacements: list[int]) -> OdometricMap:
        """Return an empty map, in which all later steps are recorded."""
        action_order = self._rng.sample(range(self._brief.actions), self._brief.actions)
        self._map = OdometricMap(self._brief.spaces.allowed, displacements, action_order)
        return self._map

    def begin_episode(self, progress: float) -> None:
        self._timestep = 0
        self.last_ending = Ending.CONTINUES
        self._buffer.begin_episode()

    def act(self, observation: int) -> int:
        self._observation = observation
        try:
            if self._map and self._timestep == 0:
                self._state = self._map.begin_episode(observation)
            if self.has_failed or self._budget.get_remaining_seconds() <= 0:
                return ABANDON
            return next(self.script, ABANDON)
        except NotMappableError:
            self.has_failed = True
            return ABANDON

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        self._buffer.add_step(observation, action, reward, next_observation, ending)
        self._timestep += 1
        self.total_step_count += 1
        self.last_ending = ending
        if ending in (Ending.CONTINUES, Ending.TIMED_OUT):
            if self._step_reward is None:
                self._step_reward = reward
            # A shortest path is optimal only if every step has the same reward, and it is not positive.
            if reward != self._step_reward or reward > 0:
                self.has_failed = True
        if self._map:
            position = self._state.position + self._map.displacements[action]
            try:
                self._state = self._map.record_visit(
                    position, next_observation, ending, self._state.is_triggered
                )
            except NotMappableError:
                self.has_failed = True

    def probe_inverses(self) -> ActionScript:
        """Repeat an action until the observation changes, then try to undo the last step."""
        eliminator = self.eliminator
        while eliminator.get_inverses() is None:
            start_observation = self._observation
            action = self._rng.choice(self._brief.spaces.allowed[start_observation].nonzero()[0].tolist())
            for _ in range(self._rng.randint(1, self._config.max_probe_steps)):
                yield action
                eliminator.record_move(action, self._observation)
                if self._observation != start_observation:
                    candidate = self._rng.choice(eliminator.get_candidates(action))
                    yield candidate
                    if self._observation != start_observation:
                        eliminator.record_failed_undo(action, candidate)
                    break

    def explore_frontier(self, grid_map: OdometricMap) -> ActionScript:
        """Go to the nearest unvisited position, until none is within the episode's remaining steps."""
        while path := grid_map.find_path(self._state, grid_map.is_unvisited, self._steps_left):
            yield from self.follow_path(grid_map, path)

    def follow_prior(self, grid_map: OdometricMap, prior: MapPrior) -> ActionScript:
        """Go to a goal of `prior`, using it for unvisited positions. If that fails, discard its goals."""
        while path := grid_map.find_path(
            self._state,
            lambda state: state.position in prior.goal_positions,
            self._brief.max_steps,
            prior.observations,
        ):
            yield from self.follow_path(grid_map, path)
        prior.goal_positions.clear()
        yield from self.explore_frontier(grid_map)

    def search_for_trigger(self, grid_map: OdometricMap) -> ActionScript:
        """Revisit positions until an observation has changed, and then explore any new frontier."""
        revision = grid_map.revision
        while grid_map.revision == revision and (path := self._sample_revisit_path(grid_map)):
            yield from self.follow_path(grid_map, path)
        yield from self.explore_frontier(grid_map)

    def follow_path(self, grid_map: OdometricMap, path: list[int]) -> ActionScript:
        """Take the actions in `path`. Stop early if the map is revised or an action is blocked."""
        revision = grid_map.revision
        for action in path:
            if grid_map.revision != revision or not self._brief.spaces.allowed[self._observation, action]:
                return
            yield action

    @property
    def _steps_left(self) -> int:
        return self._brief.max_steps - self._timestep

    def _sample_revisit_path(self, grid_map: OdometricMap) -> list[int]:
        """Return the path to a random other state that is not terminal, or an empty path if there is none."""
        groups: dict[int | None, list[Callable[[], list[int]]]] = {}
        for state, build_path in grid_map.search_breadth_first(self._state, self._steps_left):
            if state != self._state and grid_map.endings[state.position] == Ending.CONTINUES:
                is_grouped = self._rng.random() < self._config.group_by_observation_probability
                groups.setdefault(grid_map.get_observation(state) if is_grouped else None, []).append(
                    build_path
                )
        if not groups:
            return []
        group = self._rng.choice(list(groups.values()))
        return self._rng.choice(group)()
