"""A map of a deterministic grid, built by dead reckoning.

A position is the sum of the displacements of the actions since the start (see `compute_displacements`), so
actions need no known meaning. If a position has two different observations, the map looks for a trigger: a
single position whose visit explains the change, as a key does. If there is none, mapping fails.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Final, NamedTuple

from clew.array_types import BoolArray
from clew.core.spaces import Ending
from clew.model_learning.inverse_actions import NotMappableError

_MAX_CHANGED_POSITIONS: Final = 16  # More changes are taken as evidence of a stochastic world.
_NO_ASSUMPTIONS: Final[Mapping[int, int]] = {}


class MapState(NamedTuple):
    position: int
    is_triggered: bool  # Whether the episode has visited the trigger.


START_STATE: Final = MapState(position=0, is_triggered=False)


class OdometricMap:
    def __init__(self, allowed: BoolArray, displacements: list[int], action_order: list[int]) -> None:
        """Create an empty map.

        Args:
            allowed: (observation_count, action_count). False for blocked moves.
            displacements: What each action adds to a position.
            action_order: Breaks ties between shortest paths, in favor of the actions that come first.
        """
        self.displacements = displacements
        self.endings: dict[int, int] = {}  # For each visited position.
        self.trigger: int | None = None  # The current hypothesis.
        self.revision = 0  # The number of observations that have contradicted the map.
        self._allowed = allowed
        self._action_order = action_order
        self._allowed_actions: dict[int, list[int]] = {}  # A cache, by observation.
        self._observations: dict[MapState, int] = {}
        self._episodes: list[list[tuple[int, int]]] = []  # Each episode's (position, observation) pairs.

    def begin_episode(self, observation: int) -> MapState:
        self._episodes.append([])
        return self.record_visit(START_STATE.position, observation, Ending.CONTINUES, was_triggered=False)

    def record_visit(self, position: int, observation: int, ending: int, was_triggered: bool) -> MapState:
        """Add a step to the current episode, and return the state after it.

        Raises:
            NotMappableError: No trigger makes the step consistent with the earlier ones.
        """
        episode = self._episodes[-1]
        episode.append((position, observation))
        ending = ending if ending in (Ending.GOAL, Ending.TERMINATED) else Ending.CONTINUES
        if self.endings.setdefault(position, ending) != ending:
            raise NotMappableError
        state = self._enter_position(position, was_triggered)
        if self.get_observation(state) in (None, observation):
            self._observations[state] = observation
            return state
        self.revision += 1
        self._infer_trigger()
        return MapState(position, any(visited == self.trigger for visited, _ in episode))

    def get_observation(self, state: MapState) -> int | None:
        """Return the observation in `state`. By default, the trigger does not change it."""
        observation = self._observations.get(state)
        if observation is None:
            return self._observations.get(MapState(state.position, not state.is_triggered))
        return observation

    def is_unvisited(self, state: MapState) -> bool:
        return state.position not in self.endings

    def is_goal(self, state: MapState) -> bool:
        return self.endings.get(state.position) == Ending.GOAL

    def iter_successors(
        self, state: MapState, assumed_observations: Mapping[int, int] = _NO_ASSUMPTIONS
    ) -> Iterator[tuple[int, MapState]]:
        """Yield each allowed action and its next state.

        A terminal position has none. Nor has an unvisited one, unless it is in `assumed_observations`.
        """
        if state.position not in self.endings:
            observation = assumed_observations.get(state.position)
        elif self.endings[state.position] == Ending.CONTINUES:
            observation = self.get_observation(state)
        else:
            return
        if observation is None:
            return
        if observation not in self._allowed_actions:
            self._allowed_actions[observation] = [
                action for action in self._action_order if self._allowed[observation, action]
            ]
        for action in self._allowed_actions[observation]:
            yield (
                action,
                self._enter_position(state.position + self.displacements[action], state.is_triggered),
            )

    def search_breadth_first(
        self, origin: MapState, max_steps: int, assumed_observations: Mapping[int, int] = _NO_ASSUMPTIONS
    ) -> Iterator[tuple[MapState, Callable[[], list[int]]]]:
        """Yield the states within `max_steps`, nearest first, each with a function that returns its path.

        The graph is implicit and changes with every step, and most callers stop at a nearby state. So this
        search is lazy, unlike `compute_shortest_distances`.
        """
        predecessors: dict[MapState, tuple[MapState, int]] = {origin: (origin, 0)}

        def build_path(state: MapState) -> list[int]:
            actions = []
            while state != origin:
                state, action = predecessors[state]
                actions.append(action)
            return actions[::-1]

        queue = deque([(origin, 0)])
        while queue:
            state, distance = queue.popleft()
            yield state, partial(build_path, state)
            if distance >= max_steps:
                continue
            for action, successor in self.iter_successors(state, assumed_observations):
                if successor not in predecessors:
                    predecessors[successor] = (state, action)
                    queue.append((successor, distance + 1))

    def find_path(
        self,
        origin: MapState,
        is_target: Callable[[MapState], bool],
        max_steps: int,
        assumed_observations: Mapping[int, int] = _NO_ASSUMPTIONS,
    ) -> list[int] | None:
        """Return the actions to the nearest target, or None if there is none within `max_steps`."""
        for state, build_path in self.search_breadth_first(origin, max_steps, assumed_observations):
            if is_target(state):
                return build_path()
        return None

    def _enter_position(self, position: int, was_triggered: bool) -> MapState:
        return MapState(position, was_triggered or position == self.trigger)

    def _infer_trigger(self) -> None:
        """Choose the nearest consistent trigger, and rebuild the map. A later contradiction rules it out."""
        candidates = self._find_trigger_candidates()
        positions = (state.position for state, _ in self.search_breadth_first(START_STATE, len(self.endings)))
        self.trigger = next((position for position in positions if position in candidates), min(candidates))
        self._observations = {}
        for episode in self._episodes:
            state = START_STATE
            for position, observation in episode:
                state = self._enter_position(position, state.is_triggered)
                self._observations[state] = observation

    def _find_trigger_candidates(self) -> set[int]:
        """Return the positions whose earlier visit determines the observation at every changed position."""
        observations_at: defaultdict[int, set[int]] = defaultdict(set)
        for episode in self._episodes:
            for position, observation in episode:
                observations_at[position].add(observation)
        changed = {position for position, observations in observations_at.items() if len(observations) > 1}
        if (
            len(changed) > _MAX_CHANGED_POSITIONS
            or START_STATE.position in changed
            or any(len(observations_at[position]) > 2 for position in changed)
        ):
            raise NotMappableError

        # For each (position, observation), the positions visited before every occurrence, and before any.
        always_before: dict[tuple[int, int], set[int]] = {}
        ever_before: dict[tuple[int, int], set[int]] = {}
        for episode in self._episodes:
            visited: set[int] = set()
            for position, observation in episode:
                visited.add(position)
                if position in changed:
                    key = (position, observation)
                    always_before[key] = always_before.get(key, visited) & visited
                    ever_before[key] = ever_before.get(key, set()) | visited

        candidates = set(observations_at)
        for position in changed:
            first, second = ((position, observation) for observation in observations_at[position])
            candidates &= (always_before[first] - ever_before[second]) | (
                always_before[second] - ever_before[first]
            )
        if not candidates:
            raise NotMappableError
        return candidates
