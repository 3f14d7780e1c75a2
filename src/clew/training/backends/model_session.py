"""An agent in a simulator of a known model. The episode loop is compiled if the agent is."""

from functools import partial
from typing import Any

import numpy as np

from clew.agents.base import BatchLearner, Learner
from clew.agents.options import OptionExecutor
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable, validate_rule_table
from clew.core.spaces import Spaces
from clew.envs.world import Task
from clew.jit.structs import is_jit_struct
from clew.simulation.checked_agent import CheckedAgent
from clew.simulation.episode import ActionMaskWrapper, EpisodeRunner, EpisodeSource
from clew.simulation.proxies import SimulatorProxy
from clew.simulation.runners import SliceRunner, run_compiled_slice, run_python_slice
from clew.simulation.simulator import Simulator
from clew.training.option_cache import OptionCache, can_cache_options
from clew.training.request import TrainingRequest


class ModelSession:
    """An `AgentSession` whose agent continues from the preceding task, if there was one."""

    def __init__(self, learner: Learner, problem: Problem, request: TrainingRequest) -> None:
        self.brief = request.build_brief(learner)
        self.visited = np.zeros(problem.model.states, bool) if request.track_visits else None
        self._spaces = problem.spaces
        self._rng = request.environment_rng
        self.agent: Any
        if request.previous_agent is None:
            self.agent = learner.build(self.brief)
        else:
            self.agent = learner.next_task(request.previous_agent, self.brief)
        if request.initial_controller and isinstance(self.agent, BatchLearner):
            self.agent.set_initial_controller(request.initial_controller.to_table(problem.spaces))

    def create_runner(self, actor: Any, task: Task) -> SliceRunner:
        problem = task.problem
        simulator = Simulator.from_problem(problem, self._rng, self.visited)
        source: EpisodeSource
        if not is_jit_struct(actor):
            source = EpisodeRunner(CheckedAgent(actor, problem.spaces), SimulatorProxy(simulator))
            return partial(run_python_slice, source)
        if problem.spaces.available is not None:
            source = EpisodeRunner(ActionMaskWrapper(actor, problem.spaces.available), simulator)
        elif isinstance(actor, OptionExecutor) and actor.cacheable and can_cache_options(problem):
            source = OptionCache.create(actor.agent, simulator, problem)
        else:
            source = EpisodeRunner(actor, simulator)
        return partial(run_compiled_slice, source)

    def extract_controller(self) -> tuple[RuleTable, Spaces]:
        return validate_rule_table(self.agent.controller(), self._spaces), self._spaces
