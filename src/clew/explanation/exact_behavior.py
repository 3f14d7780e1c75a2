"""Compute a controller's behavior exactly, from the chain that it induces on a model."""

from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.objective import DEFAULT_STEP_LIMIT
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Ending
from clew.evaluation.induced_chain import ROOT, InducedChain
from clew.explanation.behavior import Decisions, Episode, Exits, Rewards, get_share_discount
from clew.explanation.flows import VertexKeys, build_flows, count_flows
from clew.explanation.occupancy import (
    StepMasses,
    propagate_masses,
    solve_discounted_visits,
    solve_transient_visits,
    sum_visits,
)
from clew.simulation.rollout import RecordedStep

# Weights the decisions if episodes can last forever without failing, and the objective has no discount.
_ENDLESS_DISCOUNT: Final = 1 - 1 / DEFAULT_STEP_LIMIT
_UNDISCOUNTED_STEP_COUNT: Final = 200  # With no step limit, a frequency is that in so many first steps.
_CANDIDATE_EPISODE_COUNT: Final = 5
_MAX_RANDOM_PATH_LENGTH: Final = 5000  # A longer path is completed by a shortest one.
_MIN_WEIGHT: Final = 1e-200  # Stands in for a visit count that is below the solver's tolerance.


class ExactLimits(NamedTuple):
    """Bounds on memory and on time."""

    max_flow_count: int
    max_edge_updates: int  # For one pass over the steps of a finite horizon.


class ExactBehavior:
    """The `Behavior` of `table` in `problem`.

    With no step limit, an episode that can never terminate has the ending TIMED_OUT, at the step from which
    that is certain.

    Attributes:
        step_masses: The result of `propagate_masses`, or None if the objective has no step limit.
        decision_flows: The flows that end in a decision.
        decision_indexes: The index in `decisions` of each of `decision_flows`.
    """

    def __init__(
        self, table: RuleTable, problem: Problem, chain: InducedChain, step_masses: list[StepMasses] | None
    ) -> None:
        self.table = table
        self.problem = problem
        self.chain = chain
        self.step_masses = step_masses
        self.flows = flows = build_flows(chain, table, problem.model)
        self.vertex_keys = VertexKeys(problem.model.actions, table.node_count)
        self.observation_names = problem.spaces.observations
        self.share_discount = get_share_discount(problem.objective)
        self._vertex_states, self._vertex_actions, _ = self.vertex_keys.decode(chain.keys)
        self._vertex_actions[ROOT] = NO_RULE

        is_terminal = np.isin(flows.ending, (Ending.GOAL, Ending.TERMINATED))
        if step_masses is None:
            self._visits = solve_transient_visits(chain)
            decision_visits, step_visits = self._weigh_unlimited_steps()
            is_trapped = (flows.ending == Ending.CONTINUES) & ~chain.can_terminate[flows.target]
            is_live = chain.can_terminate[flows.source] | (flows.source == ROOT)
            timeout_visits = self._visits[flows.source] * (is_trapped & is_live)
            abandonment_visits = self._visits
            is_decision = ~is_terminal
        else:
            last_masses = self._sum_masses(step_masses[problem.objective.horizon :])
            self._visits = step_visits = self._sum_masses(step_masses)
            decision_visits = abandonment_visits = self._sum_masses(step_masses[: problem.objective.horizon])
            timeout_visits = last_masses[flows.source] * ~is_terminal
            is_decision = ~is_terminal & (decision_visits[flows.source] > 0)

        self.decision_flows = np.flatnonzero(is_decision)
        self.decisions, self.decision_indexes = self._merge_decisions(decision_visits)
        is_step = flows.source != ROOT
        sources = flows.source[is_step]
        self.rewards = Rewards(
            self._vertex_states[sources],
            self._vertex_actions[sources],
            flows.reward[is_step],
            step_visits[sources] * flows.probability[is_step],
        )
        ending_visits = self._visits[flows.source] * is_terminal
        ending_visits += abandonment_visits[flows.source] * (flows.ending == Ending.ABANDONED)
        self.exits, self._exit_flows = self._list_exits(ending_visits, timeout_visits)

    @classmethod
    def compute(cls, table: RuleTable, problem: Problem, limits: ExactLimits) -> ExactBehavior | None:
        """Return None if the computation would exceed `limits`."""
        chain = InducedChain(table, problem)
        if count_flows(chain, table, problem.model) > limits.max_flow_count:
            return None
        if problem.objective.step_limit is None:
            return cls(table, problem, chain, None)
        step_masses = propagate_masses(chain, problem.objective.step_limit, limits.max_edge_updates)
        return None if step_masses is None else cls(table, problem, chain, step_masses)

    def _sum_masses(self, steps: list[StepMasses]) -> FloatArray:
        visits = np.zeros(self.chain.vertex_count)
        for vertices, masses in steps:
            visits[vertices] += masses
        return visits

    def _weigh_unlimited_steps(self) -> tuple[FloatArray, FloatArray]:
        """Return each vertex's weight for the decisions after it, and for its own step."""
        chain = self.chain
        is_decided_when_trapped = chain.can_terminate[ROOT] and self.problem.spaces.has_goal
        if self.share_discount == 1 and (is_decided_when_trapped or chain.can_terminate.all()):
            return self._visits * chain.can_terminate, self._visits
        if self.share_discount == 1:
            self.share_discount = _ENDLESS_DISCOUNT
        visits = solve_discounted_visits(chain, self.share_discount)
        return visits, visits / self.share_discount

    def _merge_decisions(self, visits: FloatArray) -> tuple[Decisions, IntArray]:
        """Return one decision for each distinct (state, observation, node), and each flow's decision."""
        flows = self.flows
        selected = self.decision_flows
        shape = (self.problem.model.states, len(self.problem.spaces.allowed), self.table.node_count)
        columns = (flows.state[selected], flows.observation[selected], flows.node[selected])
        keys, indexes = np.unique(np.ravel_multi_index(columns, shape), return_inverse=True)
        states, observations, nodes = np.unravel_index(keys, shape)
        weights = np.bincount(
            indexes, visits[flows.source[selected]] * flows.probability[selected], len(keys)
        )
        actions = self.table.action[nodes, observations].astype(np.int64)
        return Decisions(states, observations, nodes, actions, np.asarray(weights, float)), indexes

    def _list_exits(self, ending_visits: FloatArray, timeout_visits: FloatArray) -> tuple[Exits, IntArray]:
        """The arguments have, for each flow, the visits to its source after which it ends the episode."""
        flows = self.flows
        ending_flows = np.flatnonzero(ending_visits)
        timeout_flows = np.flatnonzero(timeout_visits)
        exit_flows = np.append(ending_flows, timeout_flows)
        visits = np.append(ending_visits[ending_flows], timeout_visits[timeout_flows])
        exits = Exits(
            ending=np.append(flows.ending[ending_flows], np.full(len(timeout_flows), Ending.TIMED_OUT)),
            state=flows.state[exit_flows],
            observation=flows.observation[exit_flows],
            action=self._vertex_actions[flows.source[exit_flows]],
            probability=visits * flows.probability[exit_flows],
        )
        return exits, exit_flows

    def compute_undiscounted_weights(self) -> tuple[FloatArray, int | None]:
        if self.share_discount == 1:
            return self.rewards.weight, None
        flows = self.flows
        weights = sum_visits(self.chain, _UNDISCOUNTED_STEP_COUNT)[flows.source] * flows.probability
        return weights[flows.source != ROOT], _UNDISCOUNTED_STEP_COUNT

    def select_episode(self, exit_indexes: IntArray) -> Episode:
        """Sample a few episodes that end with one of `exit_indexes`, and return that of median length."""
        rng = np.random.default_rng(0)
        weights = self.exits.probability[exit_indexes]
        episodes = [
            self._sample_episode(exit_indexes[_sample_weighted(weights, rng)], rng)
            for _ in range(_CANDIDATE_EPISODE_COUNT)
        ]
        return sorted(episodes, key=lambda episode: len(episode.steps))[len(episodes) // 2]

    def _sample_episode(self, exit_index: int, rng: np.random.Generator) -> Episode:
        """Run the time-reversed chain from the exit to the root, so a rare ending is as cheap as any other.

        A vertex is entered through a flow with probability proportional to the flow's expected count.
        """
        flows = self.flows
        ending = int(self.exits.ending[exit_index])
        path = [self._exit_flows[exit_index]]
        vertex = flows.source[path[-1]]
        step = self._sample_last_step(vertex, ending, rng)
        while vertex != ROOT:
            step -= 1
            incoming = self._get_incoming_flows(vertex)
            sources = flows.source[incoming]
            if self.step_masses is not None:
                visits = _look_up_masses(self.step_masses[step], sources)
            elif len(path) < _MAX_RANDOM_PATH_LENGTH:
                visits = np.maximum(self._visits[sources], _MIN_WEIGHT)
            else:
                visits = (sources == sources.min()).astype(float)  # Vertices are in breadth-first order.
            path.append(incoming[_sample_weighted(visits * flows.probability[incoming], rng)])
            vertex = flows.source[path[-1]]
        return self._build_episode(np.array(path[::-1]), ending)

    def _sample_last_step(self, vertex: int, ending: int, rng: np.random.Generator) -> int:
        """Return the step at which an episode with `ending` visits its last `vertex`, or 0 with no limit."""
        if self.step_masses is None:
            return 0
        horizon = self.problem.objective.horizon
        if ending == Ending.TIMED_OUT:
            return horizon
        steps = self.step_masses[:horizon] if ending == Ending.ABANDONED else self.step_masses
        masses = np.concatenate([_look_up_masses(step, np.array([vertex])) for step in steps])
        return _sample_weighted(masses, rng)

    @cached_property
    def _flows_by_target(self) -> tuple[IntArray, IntArray]:
        order = np.argsort(self.flows.target, kind="stable")
        return order, np.searchsorted(self.flows.target[order], np.arange(self.chain.vertex_count + 1))

    def _get_incoming_flows(self, vertex: int) -> IntArray:
        order, indptr = self._flows_by_target
        return order[indptr[vertex] : indptr[vertex + 1]]

    def _build_episode(self, path: IntArray, ending: int) -> Episode:
        flows = self.flows
        states = flows.state[path].tolist()
        observations = flows.observation[path].tolist()
        nodes = flows.node[path].tolist()
        actions = flows.action[path].tolist()
        rewards = flows.reward[path].tolist()
        step_count = len(path) - 1
        steps = [
            RecordedStep(
                state=states[index],
                observation=observations[index],
                node=nodes[index],
                action=actions[index],
                next_node=nodes[index + 1],
                reward=rewards[index + 1],
                next_state=states[index + 1],
                next_observation=observations[index + 1],
                ending=ending if index == step_count - 1 else Ending.CONTINUES,
            )
            for index in range(step_count)
        ]
        return Episode(steps, states[-1], observations[-1], nodes[-1], ending)


def _look_up_masses(step: StepMasses, vertices: IntArray) -> FloatArray:
    positions = np.minimum(np.searchsorted(step.vertices, vertices), len(step.vertices) - 1)
    return np.where(step.vertices[positions] == vertices, step.masses[positions], 0.0)


def _sample_weighted(weights: FloatArray, rng: np.random.Generator) -> int:
    cumulative = weights.cumsum()
    return int(np.searchsorted(cumulative, (1 - rng.random()) * cumulative[-1]))
