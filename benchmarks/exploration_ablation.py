"""An ablation of DARLING's and Guided Dyna-Q's regret on `doors`, by the actions that ε explores."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

import clew
from clew.agents.guided.darling import Darling
from clew.agents.guided.gdq import GuidedDynaQ
from clew.experiments.statistics import estimate_mean
from clew.jit.compiler import jit_struct
from clew.jit.random import draw_index, draw_uniform
from clew.training.train import TrainingBudget, train

EPSILON = 0.1


@jit_struct
class EpsilonGreedyWrapper(NamedTuple):
    """With probability EPSILON, replaces a greedy agent's action by a uniform one in `exploration_mask`."""

    agent: Any
    rng: Any
    exploration_mask: Any  # Shape (observation_count, action_count).

    def begin_episode(self, progress):
        self.agent.begin_episode(progress)

    def act(self, observation):
        action = self.agent.act(observation)
        if draw_uniform(self.rng) < EPSILON:
            action_count = self.exploration_mask.shape[1]
            action = draw_index(self.rng, action_count)
            while not self.exploration_mask[observation, action]:
                action = draw_index(self.rng, action_count)
        return action

    def observe(self, observation, action, reward, next_observation, ending):
        self.agent.observe(observation, action, reward, next_observation, ending)

    def end_episode(self):
        pass

    def controller(self):
        return self.agent.controller()


def build_full_mask(brief):
    return np.ones((brief.observations, brief.actions), bool)


def build_plan_mask(brief):
    """Return the mask of the actions that begin a shortest plan."""
    rules = brief.knowledge()
    mask = build_full_mask(brief)
    mask[rules.observation] = rules.plan_lengths == rules.plan_lengths.min(axis=1, keepdims=True)
    return mask


def add_exploration(greedy_learner, build_mask):
    """Return a learner like `greedy_learner` that explores the actions in `build_mask(brief)`."""

    class EpsilonGreedyLearner(clew.Learner, frozen=True):
        side_information: ClassVar = ("rules",)

        def build(self, brief):
            return EpsilonGreedyWrapper(greedy_learner.build(brief), brief.rng, build_mask(brief))

        def next_task(self, wrapper, brief):
            agent = greedy_learner.next_task(wrapper.agent, brief)
            return EpsilonGreedyWrapper(agent, brief.rng, build_mask(brief))

    return EpsilonGreedyLearner()


def main(seed_count=100):
    world = clew.load_world("doors")
    budget = TrainingBudget(episodes=1000)
    for name, learner_class in (("darling", Darling), ("gdq", GuidedDynaQ)):
        greedy_learner = learner_class(epsilon=0)
        for label, learner in (
            ("default", learner_class()),
            ("ε over the plans' actions", add_exploration(greedy_learner, build_plan_mask)),
            ("ε over all actions", add_exploration(greedy_learner, build_full_mask)),
            ("no ε", greedy_learner),
        ):
            runs = [train(world, learner, budget, seed) for seed in range(seed_count)]
            regrets = np.array([sum(result.compute_regret() for result in run) for run in runs])
            print(f"{name}, {label}: regret {estimate_mean(regrets).format(',.0f')}", flush=True)


if __name__ == "__main__":
    main()
