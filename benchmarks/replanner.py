"""An optimistic replanner, as a baseline for `pilot`.

It follows a shortest plan of the rules, and blocks an edge after `failure_limit` consecutive failures.
If no plan remains, it unblocks every edge.
"""

import numpy as np

from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.asp.binding import build_symbolic_model
from clew.asp.plans import NO_INDEX
from clew.core.spaces import Ending
from clew.planning.mdp import compute_optimal_return


class Replanner:
    """States are those of `rules`, a `SymbolicModel`. Blocked edges persist from one task to the next."""

    def __init__(self, rules, failure_limit):
        self.failure_limit = failure_limit
        self.is_blocked = np.zeros(rules.next_state_with_goals.shape, bool)
        self.failure_counts = np.zeros(rules.next_state_with_goals.shape, int)

    def start_task(self, rules):
        self.rules = rules
        self.update_policy()

    def update_policy(self):
        next_state = self.rules.next_state_with_goals
        state_count, action_count = next_state.shape
        # An edge that is blocked or absent becomes a self-loop.
        is_unusable = self.is_blocked | (next_state == NO_INDEX)
        targets = np.where(is_unusable, np.arange(state_count)[:, None], next_state)
        graph = PredecessorIndex.from_successors(np.arange(state_count + 1) * action_count, targets.ravel())
        distances = compute_shortest_distances(graph, np.where(self.rules.goals, 0, np.inf))
        self.policy = np.where(np.isfinite(distances), distances[targets].argmin(axis=1), NO_INDEX).tolist()

    def act(self, state):
        if self.policy[state] == NO_INDEX:
            self.is_blocked[:] = False
            self.update_policy()
        return self.policy[state]

    def observe(self, state, action, next_state):
        edge = state, action
        self.failure_counts[edge] = self.failure_counts[edge] + 1 if next_state == state else 0
        if self.failure_counts[edge] >= self.failure_limit:
            self.is_blocked[edge] = True
            self.failure_counts[edge] = 0
            self.update_policy()


def sample_outcome_index(model, state, action, rng):
    outcome_index = int(model.outcomes.indptr[state * model.actions + action])
    remainder = rng.random() - model.outcomes.probability[outcome_index]
    while remainder > 0:
        outcome_index += 1
        remainder -= model.outcomes.probability[outcome_index]
    return outcome_index


def compute_regret(world, failure_limit, seed, episode_count):
    """Return the regret of `episode_count` episodes on each task of `world`, which must be fully observed."""
    rng = np.random.default_rng(seed)
    agent = Replanner(build_symbolic_model(world, 0), failure_limit)
    regret = 0.0
    for task_index, task in enumerate(world.tasks):
        model = task.model
        rules = build_symbolic_model(world, task_index)
        to_rule_state = {observation: index for index, observation in enumerate(rules.observation.tolist())}
        agent.start_task(rules)
        regret += episode_count * compute_optimal_return(task.problem)
        for _ in range(episode_count):
            state = int(model.initial.state[0])
            for _ in range(task.objective.max_steps):
                action = agent.act(to_rule_state[state])
                outcome_index = sample_outcome_index(model, state, action, rng)
                regret -= model.outcomes.reward[outcome_index]
                if model.outcomes.ending[outcome_index] != Ending.CONTINUES:
                    break
                next_state = int(model.outcomes.next_state[outcome_index])
                agent.observe(to_rule_state[state], action, to_rule_state[next_state])
                state = next_state
    return regret
