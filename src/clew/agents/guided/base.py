"""The use of plans that Guided Dyna-Q and DARLING have in common."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from clew.agents.base import Brief
from clew.array_types import FloatArray, IntArray
from clew.asp.plans import NO_INDEX, PlanGraph
from clew.core.rule_table import RuleTable
from clew.errors import InputError

type Stretch = Annotated[
    float, Meta(ge=1, le=10), "L: the maximum length of a plan, as a multiple of the shortest."
]


def require_plans(brief: Brief, stretch: float) -> PlanGraph:
    """Return the plans of at most `stretch` times the shortest length. Raise InputError if there are none."""
    symbolic_model = brief.knowledge()
    plans = symbolic_model.build_plan_graph(stretch)
    if len(plans.starts):
        return plans
    if symbolic_model.goals.any():
        raise InputError(f"{symbolic_model.source}: no plan leads from the start to the goal.")
    raise InputError(f"{symbolic_model.source}: no plan exists, because no state of the rules is a goal.")


def build_greedy_controller(
    q_values: FloatArray, observation_states: IntArray, plan_lengths: IntArray
) -> RuleTable:
    """Return the greedy memoryless controller. Ties go to the action that begins the shortest plan.

    Args:
        q_values: (observation_count, action_count).
        observation_states: (observation_count,). The symbolic state of each observation, or NONE.
        plan_lengths: (state_count, action_count). The length of the shortest plan that begins with each pair.
    """
    has_state = observation_states != NO_INDEX
    tie_break_costs = np.where(has_state[:, None], plan_lengths[observation_states], 0)
    is_greedy = q_values == q_values.max(axis=1, keepdims=True)
    return RuleTable.reactive(np.where(is_greedy, tie_break_costs, np.inf).argmin(axis=1))
