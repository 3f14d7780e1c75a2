"""A custom learner in plain Python, compared with DRGA over 30 seeds at the same budget."""

import math
import random

import clew


class RandomSearch(clew.Learner, frozen=True):
    """Samples a random controller in each episode. After a success, it mutates the best one so far."""

    nodes: int = 2
    mutation_rate: float = 0.15  # The probability that each rule of the best controller is resampled.

    def build(self, brief):
        return RandomSearchAgent(self, brief)


class RandomSearchAgent:
    """`rules` maps (node, observation) to (action, next node). A missing rule is sampled on demand."""

    def __init__(self, config, brief):
        self.config = config
        self.brief = brief
        self.rng = random.Random(brief.seed)
        self.best_rules = {}
        self.best_return = -math.inf

    def begin_episode(self, progress):
        self.rules = {
            key: rule
            for key, rule in self.best_rules.items()
            if self.rng.random() > self.config.mutation_rate
        }
        self.node = 0
        self.episode_return = 0.0
        self.recent_actions = []

    def act(self, observation):
        key = self.node, observation
        if key not in self.rules:
            allowed_actions = self.brief.spaces.allowed[observation].nonzero()[0]
            self.rules[key] = self.rng.choice(allowed_actions), self.rng.randrange(self.config.nodes)
        action, self.node = self.rules[key]
        self.recent_actions = [*self.recent_actions[-3:], action]
        return clew.ABANDON if self.is_oscillating() else action

    def is_oscillating(self):
        """Return whether the last four actions alternate between two different ones."""
        actions = self.recent_actions
        return actions[:2] == actions[2:] and actions[0] != actions[1]

    def observe(self, observation, action, reward, next_observation, ending):
        self.episode_return += reward
        if ending == clew.GOAL and self.episode_return >= self.best_return:
            self.best_rules = self.rules
            self.best_return = self.episode_return

    def controller(self):
        table = clew.RuleTable.empty(self.config.nodes, self.brief.observations)
        for key, (action, next_node) in self.best_rules.items():
            table.action[key] = action
            table.target[key] = next_node
        return table


if __name__ == "__main__":
    comparison = clew.compare("small", [RandomSearch(), "drga"], seeds=30, budget=30_000)
    for name, summary in comparison["learners"].items():
        print(f"{name}: {summary['success']['mean']:.0%} of controllers succeed")
    print(clew.report(comparison.folder).page)
