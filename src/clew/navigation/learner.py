"""The `pilot` learner. If states are aliased, it delegates to scout, with the map as a prior."""

from typing import Annotated, Any, ClassVar

import numpy as np

from clew.agents.base import Brief, Learner
from clew.agents.findings import EdgeFinding
from clew.agents.scout.learner import Scout, ScoutAgent
from clew.agents.scout.prior import MapPrior
from clew.algorithm_config import Extras
from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.jit.records import to_record
from clew.navigation.agent import PilotAgent, PilotAgentConfig, PlanningSchedule
from clew.navigation.dstar_lite import DStarLite
from clew.navigation.edge_model import EdgeModel, EdgeModelConfig, describe_edge


class PilotLearner(Learner, frozen=True):
    """Plans with its rules, corrects them where experience contradicts them, and replans."""

    probe: Annotated[bool, "If no route remains, try the actions for which the rules predict no effect."] = (
        True
    )

    side_information: ClassVar[tuple[str, ...]] = ("allowed", "rules")
    advice: ClassVar[str] = (
        "Try more --episodes or a higher --max-steps, and check that the rules permit a route to the goal."
    )

    def build(self, brief: Brief) -> PilotAgent | ScoutAgent:
        rules = brief.knowledge()
        observations = rules.observation[rules.observation != NO_INDEX]
        has_aliased_states = len(np.unique(observations)) < len(observations)
        if has_aliased_states:
            return ScoutAgent(brief, Scout(), MapPrior(rules, brief))

        config = PilotAgentConfig()
        to_state = _number_rule_states(brief)
        state_count = max(brief.observations, int(to_state.max(initial=0)) + 1)
        states = np.arange(state_count)[:, None]
        successor = states.repeat(brief.actions, axis=1)
        next_state = rules.next_state_with_goals
        successor[to_state] = np.where(next_state == NO_INDEX, to_state[:, None], to_state[next_state])
        is_forbidden = np.zeros(successor.shape, bool) if self.probe else successor == states
        is_forbidden[: len(rules.hard_constraints)] |= rules.hard_constraints
        is_forbidden[: brief.observations] |= ~brief.spaces.action_mask
        planner = DStarLite.create(successor)
        if rules.inflation_costs is not None:
            planner.entry_cost[to_state] = config.inflation_cost * rules.inflation_costs
        return PilotAgent(
            model=EdgeModel.create(successor, is_forbidden, np.zeros(successor.shape), EdgeModelConfig()),
            planner=planner,
            is_goal=np.isin(states[:, 0], to_state[rules.goals]),
            policy=np.zeros(state_count, np.int64),
            slip_value=np.zeros(state_count),
            sweep_order=np.zeros(state_count, np.int64),
            predicted_successor=successor.copy(),
            unexplained_successor=np.full(successor.shape, NO_INDEX),
            observation_count=brief.observations,
            max_steps=brief.max_steps,
            goal_reward=float(brief.goal_reward),
            schedule=PlanningSchedule.create(),
            config=to_record(config),
        )

    def next_task(self, agent: Any, brief: Brief) -> PilotAgent | ScoutAgent:
        """Timed rules number their states from each task's start, so only observations identify a state."""
        new_agent = self.build(brief)
        if isinstance(new_agent, ScoutAgent):
            return new_agent.transfer_from(agent) if isinstance(agent, ScoutAgent) else new_agent
        if isinstance(agent, ScoutAgent):
            return new_agent
        old_model = agent.model
        model = new_agent.model
        count = agent.observation_count
        attempted = np.nonzero(old_model.edges["attempt_count"])
        model.edges[attempted] = old_model.edges[attempted]
        observed = tuple(np.compress(old_model.successor[attempted] < count, attempted, axis=1))
        model.successor[observed] = old_model.successor[observed]
        new_agent.predicted_successor[observed] = agent.predicted_successor[observed]
        new_agent.planner.entry_cost[:count][agent.planner.entry_cost[:count] == np.inf] = np.inf
        model = model._replace(action_statistics=old_model.action_statistics, counters=old_model.counters)
        return new_agent._replace(model=model)

    def resize_agent(self, agent: Any, brief: Brief) -> PilotAgent | ScoutAgent:
        return self.next_task(agent, brief)

    def extras(self, agent: Any, brief: Brief) -> Extras:
        return {"findings": _list_findings(agent, brief)} if isinstance(agent, PilotAgent) else {}


def _number_rule_states(brief: Brief) -> IntArray:
    """Return the agent's state for each state of the rules: its observation, or else a number after them."""
    observations = brief.knowledge().observation
    is_unobserved = observations == NO_INDEX
    return np.where(is_unobserved, brief.observations + is_unobserved.cumsum() - 1, observations)


def _list_findings(agent: PilotAgent, brief: Brief) -> list[EdgeFinding]:
    """List the predicted edges that are blocked or unreliable, and the unpredicted ones that work."""
    model = agent.model
    names = dict(zip(_number_rule_states(brief).tolist(), brief.knowledge().state_names, strict=True))
    names |= enumerate(brief.spaces.observations)
    visited_states = set(model.successor[model.edges["success_count"] > 0].tolist())
    findings = []
    for state, action in np.argwhere(model.edges["attempt_count"]).tolist():
        edge = state, action
        target = model.successor[edge]
        if target == state:
            continue
        finding, is_faulty = describe_edge(model, edge, model.get_slip_probability(), names.__getitem__)
        is_unmapped = bool(target != agent.predicted_successor[edge])
        if not finding.is_blocked if is_unmapped else is_faulty:
            is_visited = target in visited_states
            findings.append(finding._replace(is_unmapped=is_unmapped, is_target_visited=is_visited))
    return findings
