"""An agent in a Gymnasium environment, which has to be stepped from Python."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np

from clew.agents.base import BatchLearner, Brief, Learner
from clew.array_types import BoolArray
from clew.core.controller import Controller
from clew.core.env_spec import EnvSpec
from clew.core.environment import Actor
from clew.core.rule_table import NO_RULE, RuleTable, validate_rule_table
from clew.core.spaces import Spaces
from clew.core.table_nodes import WILDCARD
from clew.envs.world import Task
from clew.jit.structs import is_jit_struct
from clew.simulation.checked_agent import CheckedAgent
from clew.simulation.env_adapter import MAX_DISCOVERED_OBSERVATIONS, EnvAdapter, find_next_legal_action
from clew.simulation.episode import EpisodeRunner
from clew.simulation.proxies import AgentProxy
from clew.simulation.runners import SliceRunner, run_python_slice
from clew.training.request import TrainingRequest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CapacityConfig:
    """The size of a compiled agent's tables, in observations. Higher values trade memory for fewer copies."""

    initial_capacity: int = 16
    growth_factor: float = 1.5


_CONFIG: Final = CapacityConfig()


class EnvSession:
    """An `AgentSession` that resizes a compiled agent whenever discovered observations exceed its tables."""

    def __init__(self, learner: Learner, spec: EnvSpec, request: TrainingRequest) -> None:
        self.brief = request.build_brief(learner)
        self.visited: BoolArray | None = None
        self._learner = learner
        self._spec = spec
        initial_spaces = _build_initial_spaces(spec, request.initial_controller)
        seed = int(request.environment_rng.state) % 2**32
        self.environment = EnvAdapter(spec, seed, initial_spaces.observations)
        self.environment.mask_callback = self._publish_action_mask

        self.agent: Any = learner.build(self._resize_brief(_CONFIG.initial_capacity))
        if spec.discovers_observations and not is_jit_struct(self.agent):
            # The state of an agent written in Python is opaque, so it cannot be resized later.
            self.agent = learner.build(self._resize_brief(MAX_DISCOVERED_OBSERVATIONS))
        if request.initial_controller and isinstance(self.agent, BatchLearner):
            self.agent.set_initial_controller(request.initial_controller.to_table(initial_spaces))

    def create_runner(self, actor: Any, task: Task) -> SliceRunner:
        wrapper: Actor
        if is_jit_struct(actor):
            wrapper = AgentProxy(actor, self.brief.observations, self._grow_agent)
        else:
            wrapper = CheckedAgent(actor, self.brief.spaces)
        return partial(run_python_slice, EpisodeRunner(wrapper, self.environment))

    def extract_controller(self) -> tuple[RuleTable, Spaces]:
        """Each masked action is replaced by the legal action that the adapter took for it in training."""
        spaces = self.environment.get_spaces()
        table = self.agent.controller()
        if self._spec.discovers_observations and isinstance(table, RuleTable):
            table = RuleTable.of(*table).resize(len(spaces.allowed))  # Drop the unused capacity.
        table = validate_rule_table(table, spaces)
        for observation, mask in self.environment.observation_masks.items():
            table.action[:, observation] = [
                action if action == NO_RULE else find_next_legal_action(action, mask)
                for action in table.action[:, observation]
            ]
        return table, spaces

    def _resize_brief(self, capacity: int) -> Brief:
        if self._spec.discovers_observations:
            self.brief = replace(self.brief, spaces=self.environment.get_spaces(capacity))
        return self.brief

    def _grow_agent(self) -> tuple[Any, int]:
        capacity = math.ceil(self.brief.observations * _CONFIG.growth_factor)
        logger.debug("Resizing the agent to %d observations", capacity)
        self.agent = self._learner.resize_agent(self.agent, self._resize_brief(capacity))
        return self.agent, self.brief.observations

    def _publish_action_mask(self, observation: int, mask: BoolArray) -> None:
        """A batch learner reads `allowed` during training, so it need not spend steps on masked actions."""
        if isinstance(self.agent, BatchLearner):
            self.brief.spaces.allowed[observation] = mask


def _build_initial_spaces(spec: EnvSpec, initial_controller: Controller | None) -> Spaces:
    """Give the first indexes to the observations of `initial_controller`, and the next to its wildcard."""
    if not (initial_controller and spec.discovers_observations):
        return spec.spaces
    names = [*initial_controller.observations, WILDCARD]
    allowed = np.ones((len(names), len(spec.spaces.actions)), bool)
    return Spaces(spec.spaces.actions, names, allowed, spec.spaces.has_goal)
