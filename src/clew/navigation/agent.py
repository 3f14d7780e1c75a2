"""The pilot learner's agent, for worlds in which the observation identifies the state.

It follows a shortest route in its edge model, and updates the model after each step. A blocked edge triggers
a repair of the plan. A new edge or goal triggers a full plan, as does a schedule between episodes. With no
route to a goal, a route may end at an unusable edge instead, which the agent then tries.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.asp.plans import NO_INDEX
from clew.core.rule_table import RuleTable
from clew.core.spaces import ABANDON, Ending
from clew.jit.compiler import jit_kernel, jit_struct, to_signed
from clew.jit.records import Record
from clew.navigation.dstar_lite import BLOCKED_COST, TIE_TOLERANCE, DStarLite
from clew.navigation.edge_model import EdgeModel


@dataclass(frozen=True)
class PilotAgentConfig:
    # Full plans are 1 + episode // this many episodes apart. Higher values use new cost estimates sooner, and
    # spend more time planning.
    replan_interval_divisor: int = 16
    # The additional cost of a state that touches a wall. Higher values give more clearance and longer routes.
    inflation_cost: float = 0.05
    # The search needs positive costs.
    min_edge_cost: float = 1e-3
    # Sweeps of value iteration that account for slips. More improve the policy, and slow each full plan.
    slip_sweep_count: int = 6
    # With no route left, one more attempt at an action costs this fraction of the episode's step limit.
    # Higher values travel further to reach an action that has been tried less.
    retry_cost_fraction: float = 0.5
    # A blocked edge's retries count as one such attempt for each this many failures, after as many that are
    # free. Higher values retry it for longer before actions that have no known edge.
    unproven_retry_count: int = 4
    proven_retry_count: int = 12


class PlanningSchedule(Record):
    next_plan_episode: float
    is_policy_current: bool  # Whether no cost has changed since the last full plan.
    is_exploring: bool  # Whether routes may end at unusable edges. It is set when first there is no route.


@jit_struct
class PilotAgent(NamedTuple):
    """Its states are the observations, followed by the rules' states that have no observation."""

    model: EdgeModel
    planner: DStarLite  # The entry cost is ∞ for a state that has ended an episode outside the goal.
    is_goal: BoolArray  # (state_count,)
    policy: IntArray  # (state_count,). From the last full plan: an action, or NO_INDEX.
    slip_value: FloatArray  # (state_count,). Scratch space.
    sweep_order: IntArray  # (state_count,). Scratch space.
    predicted_successor: IntArray  # (state_count, action_count). The rules' target for each edge.
    # (state_count, action_count). The last result that was neither the target nor a slip, or NO_INDEX.
    unexplained_successor: IntArray
    observation_count: int
    max_steps: int  # The step limit of an episode.
    goal_reward: float  # The part of the final step's reward that is paid for reaching the goal.
    schedule: PlanningSchedule
    config: PilotAgentConfig

    def begin_episode(self, progress: float) -> None:
        pass

    def end_episode(self) -> None:
        self.model.counters.episode += 1

    def act(self, observation: int) -> int:
        state = to_signed(observation)
        planner = self.planner
        schedule = self.schedule
        while True:
            if self.model.counters.episode >= schedule.next_plan_episode:
                self.plan_all_states(True)
            if schedule.is_policy_current and self.policy[state] != NO_INDEX:
                return to_signed(self.policy[state])
            planner.compute_shortest_path(state)
            if planner.rhs[state] < np.inf or schedule.is_exploring:
                break
            schedule.is_exploring = True
            schedule.next_plan_episode = 0
        action = planner.select_action(state, NO_INDEX)
        best_cost = np.inf if action == NO_INDEX else planner.compute_action_cost(state, action)
        for other in range(planner.successor.shape[1]):
            cost = self.compute_exploration_cost(state, other)
            if cost < best_cost:
                action = other
                best_cost = cost
        return ABANDON if action == NO_INDEX else action  # Only hard constraints can leave it no action.

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        state = to_signed(observation)
        next_state = to_signed(next_observation)
        schedule = self.schedule
        has_reached_goal = ending == Ending.GOAL
        # Without a goal reward, the last step's cost cannot be separated from the reward for the goal.
        if self.goal_reward or not has_reached_goal:
            self.model.record_cost(state, action, max(self.goal_reward * has_reached_goal - reward, 0.0))
        has_new_edge = self.record_transition(state, action, next_state)
        has_new_failure = ending == Ending.TERMINATED and self.planner.entry_cost[next_state] < np.inf
        if has_new_failure:
            self.planner.entry_cost[next_state] = np.inf
        if has_new_edge or has_new_failure or has_reached_goal != self.is_goal[next_state]:
            self.is_goal[next_state] = has_reached_goal
            schedule.next_plan_episode = 0
        elif not self.is_usable(state, action):
            self.update_costs(state, True)
            self.planner.update_vertex(state)
            schedule.is_policy_current = False
            schedule.next_plan_episode = min(schedule.next_plan_episode, self.model.counters.episode + 1)

    def controller(self) -> RuleTable:
        self.schedule.is_exploring = False
        _plan_all_states(self, can_probe=False)
        self.schedule.next_plan_episode = 0
        # In a state with no known route, the least attempted action is better than having no rule.
        is_forbidden = self.model.is_forbidden
        attempt_counts = np.where(is_forbidden, np.inf, self.model.edges["attempt_count"])
        fallback = np.where(is_forbidden.all(axis=1), NO_INDEX, attempt_counts.argmin(axis=1))
        policy = np.where(self.policy == NO_INDEX, fallback, self.policy)
        return RuleTable.reactive(policy[: self.observation_count])

    def is_usable(self, state: int, action: int) -> bool:
        return self.model.is_permitted(state, action) and not self.model.is_blocked(state, action)

    def record_transition(self, state: int, action: int, next_state: int) -> bool:
        """Update the model with one step, and return whether that made an edge usable."""
        model = self.model
        edge = model.edges[state, action]
        target = model.successor[state, action]
        has_new_edge = not self.is_usable(state, action)
        is_slip = model.record_slip_evidence(state, action, next_state)
        if next_state != target and next_state != state and not is_slip:
            is_unconfirmed = edge.success_count == 0 or edge.blocked_episode_count > 0
            is_repeated = self.unexplained_successor[state, action] == next_state
            if target == state or (is_unconfirmed and is_repeated):
                target = next_state
                has_new_edge = True
                model.successor[state, action] = target
                edge.success_count = 0
                edge.failure_count = 0
                edge.failure_streak = 0
            self.unexplained_successor[state, action] = next_state
        if target == state:
            edge.attempt_count += 1
        elif next_state == target:
            model.record_success(state, action)
            return has_new_edge
        else:
            model.record_failure(state, action, False)
        return False

    def compute_exploration_cost(self, state: int, action: int) -> float:
        """Return the cost of ending a route with an attempt at an unusable edge, or ∞ for any other edge."""
        config = self.config
        edge = self.model.edges[state, action]
        target = self.model.successor[state, action]
        is_excluded = self.model.is_forbidden[state, action] or self.planner.entry_cost[target] == np.inf
        if is_excluded or not self.schedule.is_exploring or self.is_usable(state, action):
            return np.inf
        penalty = 1.0 + edge.attempt_count
        if target != state:
            retry_count = config.proven_retry_count if edge.success_count else config.unproven_retry_count
            penalty = max((edge.failure_streak + edge.blocked_failure_count) / retry_count - 1, 0.0)
        return float(BLOCKED_COST + config.retry_cost_fraction * self.max_steps * penalty)

    def update_costs(self, state: int, can_probe: bool) -> None:
        """Set the planner's costs in `state`. If `can_probe`, an edge whose backoff has expired is usable."""
        model = self.model
        schedule = self.schedule
        terminal_cost = 0.0 if self.is_goal[state] else np.inf
        for action in range(model.successor.shape[1]):
            edge = model.edges[state, action]
            pooled = model.action_statistics[action]
            cost = np.inf
            if self.is_usable(state, action) and (can_probe or edge.blocked_episode_count == 0):
                cost = edge.mean_cost if edge.cost_count else pooled.mean_cost if pooled.cost_count else 1.0
                cost = max(cost * model.estimate_attempt_count(state, action), self.config.min_edge_cost)
            elif model.is_blocked(state, action):
                probe_episode = model.get_probe_episode(state, action)
                schedule.next_plan_episode = min(schedule.next_plan_episode, probe_episode)
            self.planner.edge_cost[state, action] = cost
            terminal_cost = min(terminal_cost, self.compute_exploration_cost(state, action))
        self.planner.terminal_cost[state] = terminal_cost

    def plan_all_states(self, can_probe: bool) -> None:
        """Recompute all costs, and set `policy` in each state that has a route to a goal."""
        planner = self.planner
        episode = self.model.counters.episode
        self.schedule.next_plan_episode = episode + 1 + episode // self.config.replan_interval_divisor
        self.schedule.is_policy_current = True
        for state in range(len(self.policy)):
            self.update_costs(state, can_probe)
        planner.plan_all_states()
        for state in range(len(self.policy)):
            has_route = 0 < planner.g[state] < BLOCKED_COST
            self.policy[state] = planner.select_action(state, NO_INDEX) if has_route else NO_INDEX
        if self.model.get_slip_probability() > 0:
            self.refine_policy_for_slips()

    def refine_policy_for_slips(self) -> None:
        """Run Gauss-Seidel value iteration, in which a slip replaces the action by a uniformly random one.

        It sweeps outward from the goals, and considers only the actions that reduce the cost to a goal.
        """
        planner = self.planner
        value = self.slip_value
        state_count, action_count = planner.successor.shape
        slip_probability = self.model.get_slip_probability()
        for state in range(state_count):  # After a full plan the planner's queue is empty, so it can sort.
            value[state] = planner.g[state] / (1 - slip_probability)
            if self.policy[state] != NO_INDEX:
                planner.queue.push(planner.g[state], state)
        order = self.sweep_order[: planner.queue.counters.length]
        for index in range(len(order)):
            order[index] = planner.queue.pop()
        for _ in range(self.config.slip_sweep_count):
            for state in order:
                best_cost = np.inf
                slip_cost = 0.0
                for action in range(action_count):
                    target = planner.successor[state, action]
                    step_cost = planner.edge_cost[state, action] + planner.entry_cost[target]
                    can_move = step_cost + value[target] < BLOCKED_COST
                    slip_cost += value[target if can_move else state] / action_count
                    cost = step_cost + (1 - slip_probability) * value[target]
                    if planner.g[target] < planner.g[state] and cost < best_cost - TIE_TOLERANCE:
                        best_cost = cost
                        self.policy[state] = action
                value[state] = best_cost + slip_probability * slip_cost


_plan_all_states: Final = jit_kernel(PilotAgent.plan_all_states)
