"""Run a controller in an environment, and record its trajectory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from clew.core.controller import Controller
from clew.core.environment import EpisodeResult, InspectableEnvironment
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import ABANDON
from clew.simulation.episode import play_episode

type RuleLookup = Callable[[int, int], tuple[int, int]]
"""Maps (node, observation) to (action or ABANDON, next node)."""

type _ChainState = tuple[int, int, int]
"""(state, observation, node), which determines the rest of a nominal route."""


def make_rule_lookup(
    controller: Controller, observation_names: Sequence[str], action_names: Sequence[str]
) -> RuleLookup:
    """Return the rules of `controller` by index. `observation_names` may grow while the lookup is in use."""
    action_indexes = {name: index for index, name in enumerate(action_names)}

    def look_up_rule(node: int, observation: int) -> tuple[int, int]:
        rule = controller.rule(node, observation_names[observation])
        return (action_indexes[rule.action], rule.node) if rule else (ABANDON, node)

    return look_up_rule


class ControllerAgent:
    """An `Actor` that follows fixed rules. A rule whose action `environment` masks counts as missing."""

    def __init__(self, look_up_rule: RuleLookup, environment: InspectableEnvironment) -> None:
        self.environment = environment
        self.node = 0
        self.next_node = 0
        self.reached_rules: set[tuple[int, int]] = set()  # (node, observation), over all episodes.
        self._look_up_rule = look_up_rule

    def play(self, step_limit: int, discount: float = 1.0) -> EpisodeResult:
        return play_episode(self, self.environment, 1.0, step_limit, discount)

    def begin_episode(self, progress: float) -> None:
        self.next_node = 0

    def act(self, observation: int) -> int:
        self.node = self.next_node
        self.reached_rules.add((self.node, observation))
        action, self.next_node = self._look_up_rule(self.node, observation)
        action_mask = self.environment.action_mask
        return action if action_mask is None or action_mask[action] else ABANDON

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        pass

    def end_episode(self) -> None:
        pass


class RecordedStep(NamedTuple):
    state: int  # It equals `observation` if the environment's state is unknown.
    observation: int
    node: int  # The node that reads `observation`.
    action: int
    next_node: int
    reward: float
    next_state: int
    next_observation: int
    ending: int


class TrajectoryRecorder(ControllerAgent):
    """Records each step. `state` and `observation` are the latest, even if no step was taken from them."""

    def __init__(self, look_up_rule: RuleLookup, environment: InspectableEnvironment) -> None:
        super().__init__(look_up_rule, environment)
        self.steps: list[RecordedStep] = []
        self.state = 0
        self.observation = 0

    def act(self, observation: int) -> int:
        self.state = self.environment.get_state(observation)
        self.observation = observation
        return super().act(observation)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        next_state = self.environment.get_state(next_observation)
        self.steps.append(
            RecordedStep(
                state=self.state,
                observation=observation,
                node=self.node,
                action=action,
                next_node=self.next_node,
                reward=reward,
                next_state=next_state,
                next_observation=next_observation,
                ending=ending,
            )
        )
        self.state = next_state
        self.observation = next_observation


class _NominalEnvironment:
    """A model in which every action has its first outcome, which is the one with no slip or sensor error."""

    action_mask = None

    def __init__(self, model: POMDP, start_index: int) -> None:
        self.observation_names = model.spaces.observations
        self.state = 0
        self._model = model
        self._start_index = start_index

    def get_state(self, observation: int) -> int:
        return self.state

    def reset(self) -> int:
        self.state = int(self._model.initial.state[self._start_index])
        return int(self._model.initial.observation[self._start_index])

    def step(self, action: int, steps_left: int) -> tuple[int, float, int, int]:
        outcomes = self._model.outcomes
        index = outcomes.indptr.item(self.state * self._model.actions + action)
        self.state = outcomes.next_state.item(index)
        return outcomes.observation.item(index), outcomes.reward.item(index), outcomes.ending.item(index), 1


def trace_nominal_route(table: RuleTable, problem: Problem) -> list[RecordedStep]:
    """Return the steps from the first start if every action has its first outcome. They end at any loop."""
    return _trace_route(table, problem, start_index=0, visited=set())


def trace_nominal_routes(table: RuleTable, problem: Problem, max_routes: int) -> list[list[RecordedStep]]:
    """Return a nominal route from each start, or from at most `max_routes` evenly spaced starts.

    A route ends where it joins an earlier one.
    """
    start_indexes = problem.model.initial.first_entry_indexes
    stride = len(start_indexes) // max_routes + 1
    visited: set[_ChainState] = set()
    return [_trace_route(table, problem, start_index, visited) for start_index in start_indexes[::stride]]


def _trace_route(
    table: RuleTable, problem: Problem, start_index: int, visited: set[_ChainState]
) -> list[RecordedStep]:
    """Follow `table` until the episode ends or reaches an element of `visited`, which is updated."""
    environment = _NominalEnvironment(problem.model, start_index)

    def look_up_unvisited_rule(node: int, observation: int) -> tuple[int, int]:
        chain_state = (environment.state, observation, node)
        if chain_state in visited:
            return ABANDON, node
        visited.add(chain_state)
        return table.action.item(node, observation), table.target.item(node, observation)

    recorder = TrajectoryRecorder(look_up_unvisited_rule, environment)
    recorder.play(problem.objective.max_steps)
    return recorder.steps
