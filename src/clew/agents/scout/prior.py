"""A prior map, which may be wrong, as a first controller, simulated episodes and a guide for charting."""

from collections import deque
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import Brief
from clew.agents.scout.replay_buffer import LabeledRows
from clew.asp.plans import NO_INDEX, UNREACHABLE, SymbolicModel
from clew.core.episodes import EPISODE_START
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending
from clew.model_learning.inverse_actions import compute_displacements, infer_inverses_from_table
from clew.planning.base import SolveOptions
from clew.planning.deterministic import (
    DEFAULT_SEARCH_STEPS,
    build_unit_cost_problem,
    find_smallest_path_controller,
)
from clew.planning.plan import plan_on_model

_STEP_REWARD: Final = -1.0


@dataclass(frozen=True)
class PriorConfig:
    # The planner's effort on a map with several starts. More gives a better first controller, and is slower.
    planning_effort: float = 0.2
    # Simulated steps for each move in the map. With more, real steps take longer to correct its errors.
    samples_per_move: int = 8
    # More covers larger maps, and makes fitting slower.
    max_simulated_rows: int = 100_000


_DEFAULT_CONFIG: Final = PriorConfig()


class MapPrior:
    def __init__(self, model: SymbolicModel, brief: Brief, config: PriorConfig = _DEFAULT_CONFIG) -> None:
        self._model = model
        self._brief = brief
        self._config = config
        self._solvable_starts = model.starts[model.goal_distances[model.starts] < UNREACHABLE]
        # These are for charting, and are filled in only if the map is a grid with one start.
        self.inverse_actions: list[int] | None = None
        self.observations: dict[int, int] = {}  # By position.
        self.goal_positions: set[int] = set()
        if len(model.starts) == 1:
            self.inverse_actions = infer_inverses_from_table(model.next_state_with_goals)
        if self.inverse_actions:
            self._assign_positions(compute_displacements(self.inverse_actions))

    def plan_controller(self, seconds: float) -> RuleTable | None:
        """Plan on the map for at most `seconds`. Return None if it has no path, or lacks an observation."""
        model = self._model
        brief = self._brief
        starts = self._solvable_starts
        if not len(starts) or (model.observation == NO_INDEX).any():
            return None
        states = np.arange(len(model.goals))
        next_states = np.where(model.next_state == NO_INDEX, states[:, None], model.next_state)
        endings = np.where(model.goals, Ending.GOAL, Ending.CONTINUES)
        step_limit = max(brief.max_steps, int(model.goal_distances[starts].max()))
        problem = build_unit_cost_problem(
            brief.spaces, next_states, model.observation, endings, starts, step_limit
        )
        if len(starts) == 1:
            return find_smallest_path_controller(problem, brief.rng, DEFAULT_SEARCH_STEPS).table
        options = SolveOptions(brief.rng, seconds if seconds < np.inf else None)
        return plan_on_model(problem, options, self._config.planning_effort).select_controller()

    def simulate_episodes(self) -> LabeledRows:
        """Walk on the map, taking each state's actions in round-robin order. The map must have a path."""
        model = self._model
        rng = np.random.default_rng(self._brief.seed)
        is_possible = model.next_state != NO_INDEX
        row_count = min(
            self._config.samples_per_move * int(is_possible.sum()), self._config.max_simulated_rows
        )
        action_cursors = rng.integers(2**20, size=len(model.goals))
        rows: list[tuple[int, int, float, int, int]] = []
        state = NO_INDEX
        while len(rows) < row_count:
            if state == NO_INDEX or not is_possible[state].any():
                state = int(rng.choice(self._solvable_starts))
                rows.append((0, model.observation[state], 0.0, EPISODE_START, state))
                continue
            actions = np.flatnonzero(is_possible[state])
            action = actions[action_cursors[state] % len(actions)]
            action_cursors[state] += 1
            state = model.next_state[state, action]
            if model.goals[state]:
                reward = self._brief.goal_reward + _STEP_REWARD
                rows.append((action, model.observation[state], reward, Ending.GOAL, state))
                state = NO_INDEX
            else:
                rows.append((action, model.observation[state], _STEP_REWARD, Ending.CONTINUES, state))
        return LabeledRows._make(map(np.array, zip(*rows, strict=True)))

    def _assign_positions(self, displacements: list[int]) -> None:
        """Give each state the position at which breadth-first search from the start first reaches it."""
        model = self._model
        start = int(model.starts[0])
        queue = deque([(start, 0)])
        visited = {start}
        while queue:
            state, position = queue.popleft()
            if model.observation[state] != NO_INDEX:
                self.observations.setdefault(position, int(model.observation[state]))
            if model.goals[state]:
                self.goal_positions.add(position)
            for action, successor in enumerate(model.next_state_with_goals[state].tolist()):
                if successor != NO_INDEX and successor not in visited:
                    visited.add(successor)
                    queue.append((successor, position + displacements[action]))
