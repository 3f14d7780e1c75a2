"""Estimate a controller's behavior from episodes, for a task whose model is unknown or too large."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.controller import Controller
from clew.core.objective import Objective
from clew.core.rule_table import NO_RULE
from clew.core.spaces import ABANDON, Ending
from clew.envs.world import Task
from clew.explanation.behavior import Decisions, Episode, Exits, Rewards, get_share_discount
from clew.simulation.rollout import RuleLookup, TrajectoryRecorder, make_rule_lookup
from clew.training.backends.factory import create_backend


@dataclass(frozen=True)
class SamplingConfig:
    """Higher values give better estimates and a more typical episode, and take longer."""

    # Sampling stops at `episode_count`, or once it has both `min_episode_count` and `step_count`.
    episode_count: int = 21
    min_episode_count: int = 5
    step_count: int = 2000
    # While an expected ending has not occurred, `episode_count` and `step_count` are multiplied by this.
    search_factor: int = 10
    # Sampling stops after an episode that is longer than this.
    long_episode_steps: int = 20_000
    max_episode_steps: int = 200_000


class SampledBehavior:
    """A `Behavior` that gives each of `episodes` the same weight."""

    def __init__(
        self, episodes: list[Episode], observation_names: Sequence[str], objective: Objective
    ) -> None:
        self.episodes = episodes
        self.observation_names = observation_names
        self.share_discount = get_share_discount(objective)
        self._discount = objective.discount

        steps = [step for episode in episodes for step in episode.steps]
        step_indexes = np.concatenate([np.arange(len(episode.steps)) for episode in episodes])
        weights = self.share_discount**step_indexes / len(episodes)
        rows = [(step.state, step.observation, step.node, step.action) for step in steps]
        states, observations, nodes, actions = np.array(rows, np.int64).reshape(-1, 4).T
        self.decisions = Decisions(states, observations, nodes, actions, weights)
        self.rewards = Rewards(states, actions, np.array([step.reward for step in steps], float), weights)

        exit_rows = [
            (episode.ending, episode.state, episode.observation, _get_last_action(episode))
            for episode in episodes
        ]
        probabilities = np.full(len(episodes), 1 / len(episodes))
        self.exits = Exits._make([*np.array(exit_rows, np.int64).T, probabilities])

    def compute_undiscounted_weights(self) -> tuple[FloatArray, int | None]:
        step_count = max(len(episode.steps) for episode in self.episodes)
        return np.ones(len(self.rewards.weight)), None if self.share_discount == 1 else step_count

    def select_episode(self, exit_indexes: IntArray) -> Episode:
        """Return the episode with the median length. Those of equal length are ordered by return."""
        candidates = sorted(
            (self.episodes[index] for index in map(int, exit_indexes)),
            key=lambda episode: (len(episode.steps), self._compute_return(episode)),
        )
        return candidates[len(candidates) // 2]

    def select_typical_episode(self) -> Episode:
        """Return the episode with the median length among those with the most common ending."""
        modal_ending, _ = Counter(episode.ending for episode in self.episodes).most_common(1)[0]
        return self.select_episode(np.flatnonzero(self.exits.ending == modal_ending))

    def select_worst_episode(self) -> Episode:
        return min(self.episodes, key=self._compute_return)

    def _compute_return(self, episode: Episode) -> float:
        return episode.compute_return(self._discount)


def sample_behavior(
    controller: Controller, task: Task, config: SamplingConfig, expected_endings: Collection[int] = ()
) -> SampledBehavior:
    """Play `controller` in `task`, which must be open, and for longer if `expected_endings` do not occur."""
    environment = create_backend(task).create_environment(seed=0)
    look_up_rule = make_rule_lookup(controller, environment.observation_names, task.spaces.actions)
    if task.has_model:
        look_up_rule = cache(_restrict_lookup(look_up_rule, task.spaces.available))
    is_deterministic = task.has_model and task.model.is_deterministic and len(task.model.initial.state) == 1
    missing_endings = set(expected_endings)
    episodes: list[Episode] = []
    step_count = 0
    while True:
        recorder = TrajectoryRecorder(look_up_rule, environment)
        result = recorder.play(min(task.objective.max_steps, config.max_episode_steps))
        node = recorder.node if result.ending == Ending.ABANDONED else recorder.next_node
        episodes.append(Episode(recorder.steps, recorder.state, recorder.observation, node, result.ending))
        step_count += result.step_count
        missing_endings.discard(result.ending)
        factor = config.search_factor if missing_endings else 1
        has_enough_steps = (
            len(episodes) >= config.min_episode_count and step_count >= factor * config.step_count
        )
        is_sufficient = has_enough_steps or len(episodes) >= factor * config.episode_count
        if is_deterministic or is_sufficient or result.step_count > config.long_episode_steps:
            return SampledBehavior(episodes, environment.observation_names, task.objective)


def _restrict_lookup(look_up_rule: RuleLookup, available: BoolArray | None) -> RuleLookup:
    """Treat a rule whose action is unavailable as missing, which a model's simulator does not do."""

    def look_up_available_rule(node: int, observation: int) -> tuple[int, int]:
        action, next_node = look_up_rule(node, observation)
        is_usable = action != ABANDON and (available is None or available[observation, action])
        return (action, next_node) if is_usable else (ABANDON, node)

    return look_up_available_rule


def _get_last_action(episode: Episode) -> int:
    return episode.steps[-1].action if episode.steps else NO_RULE
