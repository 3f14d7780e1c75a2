"""Record episodes of a controller, as the JSON data that `replay.js` steps through.

Results directories store this data, so its keys must keep their spelling.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Final

from clew.core.controller import Controller
from clew.core.spaces import Ending
from clew.envs.world import Task, World
from clew.explanation.analysis import Analysis
from clew.explanation.behavior import Episode
from clew.explanation.sampled_behavior import SamplingConfig, sample_behavior
from clew.explanation.variables import format_state
from clew.reporting.names import RuleNames
from clew.reporting.replay_map import Frame, locate_frames
from clew.reporting.replay_rules import annotate_tree_frames, serialize_rules
from clew.training.backends.factory import create_backend

MAX_FRAMES: Final = 20_000
_MAX_NAME_CHARACTERS: Final = 2_000_000  # The total length of the names in one episode's frames.
_FURTHER_EPISODE_RATIO: Final = 10  # Each episode after the first gets limits that are this much lower.
_ENDING_DESCRIPTIONS: Final[dict[int, str]] = {
    Ending.GOAL: "reached the goal",
    Ending.TERMINATED: "failed",
    Ending.TIMED_OUT: "out of steps",
    Ending.ABANDONED: "no rule applies",
}


def build_replay(
    controller: Controller, world: World, task: Task, success: float | None, max_frames: int = MAX_FRAMES
) -> dict[str, Any] | None:
    """Return the replay of a typical episode, or None if `task` cannot be stepped.

    A family is replayed in its first world.

    Args:
        success: The controller's success probability, which the page displays.
        max_frames: The number of steps after which the replay stops.
    """
    if not create_backend(task).is_steppable:
        return None
    member_name = None
    if task.members:
        world = task.members[0]
        task = world.tasks[0]
        member_name = world.name
    with task.open() as opened_task:
        behavior = sample_behavior(controller, opened_task, SamplingConfig())
    recorder = ReplayBuilder(controller, world, task, behavior.observation_names)
    replay = recorder.build_replay({"A typical episode": behavior.select_typical_episode()}, None, max_frames)
    return {"member": member_name, "success": success} | replay


class ReplayBuilder:
    def __init__(
        self, controller: Controller, world: World, task: Task, observation_names: Sequence[str]
    ) -> None:
        self._controller = controller
        self._world = world
        self._task = task
        self._observation_names = observation_names
        self._names = RuleNames(world.action_labels, controller.node_names)

    def build_replay(
        self, episodes: Mapping[str, Episode], analysis: Analysis | None, max_frames: int = MAX_FRAMES
    ) -> dict[str, Any]:
        """Return the controller, the map, and `episodes` by title. The first has top-level keys."""
        world = self._world
        entries = []
        framed_episodes = []
        for index, (title, episode) in enumerate(episodes.items()):
            ratio = _FURTHER_EPISODE_RATIO if index else 1
            frames = self._build_frames(episode, max_frames // ratio, _MAX_NAME_CHARACTERS // ratio)
            framed_episodes.append((frames, episode.steps[: len(frames) - 1]))
            is_truncated = len(frames) <= len(episode.steps)
            description = self._describe_ending(episode)
            if is_truncated:
                description = f"the replay stops here; after {len(episode.steps):,} steps: {description}"
            has_failed = episode.ending != Ending.GOAL and self._task.spaces.has_goal and not is_truncated
            entries.append({"title": title, "ending": description, "failed": has_failed, "frames": frames})

        map_keys = locate_frames(world, self._task, framed_episodes)
        all_frames = [frame for frames, _ in framed_episodes for frame in frames]
        if self._controller.trees:
            for frames, steps in framed_episodes:
                actions = [self._task.spaces.actions[step.action] for step in steps]
                annotate_tree_frames(self._controller, frames, actions, self._names)
        return {
            **serialize_rules(self._controller, analysis, all_frames, self._names),
            "observations": world.observation_display.names if world.observation_display else {},
            "has_features": bool(self._controller.trees) or self._task.spaces.features is not None,
            "discount": self._task.objective.discount,
            **entries[0],
            "episodes": entries[1:],
            **map_keys,
        }

    def _build_frames(self, episode: Episode, max_step_count: int, max_characters: int) -> list[Frame]:
        """Return the frames around the first steps of `episode`, as many as the two limits allow."""
        situations = itertools.chain(
            ((step.state, step.observation, step.node) for step in episode.steps),
            [(episode.state, episode.observation, episode.node)],
        )
        total_rewards = itertools.accumulate((step.reward for step in episode.steps), initial=0.0)
        has_hidden_state = self._task.has_model and not self._world.observation_display
        frames: list[Frame] = []
        character_count = 0
        for (state, observation, node), total_reward in zip(situations, total_rewards, strict=True):
            name = self._observation_names[observation]
            frame = {"state": state, "observation": name, "node": node, "earned": round(total_reward, 6)}
            if has_hidden_state:
                frame["hidden"] = format_state(self._world, state)
            frames.append(frame)
            character_count += len(name) + len(str(frame.get("hidden", "")))
            if len(frames) > max_step_count or character_count > max_characters:
                break
        return frames

    def _describe_ending(self, episode: Episode) -> str:
        step_limit = self._task.objective.step_limit
        if episode.ending == Ending.TIMED_OUT and (step_limit is None or len(episode.steps) < step_limit):
            return "it goes on beyond these steps"
        if episode.ending != Ending.ABANDONED and not self._task.spaces.has_goal:
            return "the episode ended"
        return _ENDING_DESCRIPTIONS[episode.ending]
