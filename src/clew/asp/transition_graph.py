"""Turn the solver's reply into a transition table over the world's actions, with constraints applied."""

import logging
from functools import lru_cache
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.asp.protocol import SolverReply, SolverRequest, run_solver_process
from clew.errors import InputError, format_list

logger = logging.getLogger(__name__)

_MAX_LISTED_ACTIONS: Final = 12

type NamedPair = tuple[str, int]  # A state's name and an action's index.


class TransitionGraph(NamedTuple):
    state_names: list[str]
    next_state: IntArray  # (state_count, action_count): NONE where the rules do not allow the action.
    prohibited_pairs: list[NamedPair]  # The pairs that violate a hard constraint.
    prohibited_states: list[str]  # The names of the states that a hard constraint forbids entering.
    source: str  # The name of the rules in error messages.


@lru_cache(maxsize=4)
def build_transition_graph(request: SolverRequest, timeout_seconds: float) -> TransitionGraph:
    """Solve the rules in `request`. Raise InputError if they are invalid or do not match its actions."""
    logger.info("Solving %s with clingo.", request.source)
    reply = run_solver_process(request, timeout_seconds)
    logger.debug("The rules have %d states and %d transitions.", len(reply.states), len(reply.edges) // 3)

    _validate_action_names(reply, request)
    action_indexes = {name: index for index, name in enumerate(request.actions)}
    next_state = _build_transition_table(reply, request, action_indexes)
    prohibited_pairs = _list_prohibited_pairs(reply, next_state, action_indexes)
    for constraints in (reply.forbidden, reply.never):
        _remove_constrained_edges(next_state, reply.states, constraints, action_indexes, request.source)
    prohibited_states = [names[0] for names in reply.never if len(names) == 1]
    return TransitionGraph(reply.states, next_state, prohibited_pairs, prohibited_states, request.source)


def _validate_action_names(reply: SolverReply, request: SolverRequest) -> None:
    constrained_actions = [names[1] for names in reply.forbidden + reply.never if len(names) == 2]
    for name in reply.actions + constrained_actions:
        if name not in request.actions:
            raise InputError(
                f"{request.source}: the action {name!r} matches nothing in the world, "
                f"whose actions are {format_list(request.actions, _MAX_LISTED_ACTIONS)}."
            )


def _build_transition_table(
    reply: SolverReply, request: SolverRequest, action_indexes: dict[str, int]
) -> IntArray:
    states, reply_actions, targets = np.array(reply.edges, np.int64).reshape(-1, 3).T
    actions = np.array([action_indexes[name] for name in reply.actions], np.int64)[reply_actions]
    next_state = np.full((len(reply.states), len(action_indexes)), NO_INDEX)
    next_state[states, actions] = targets

    overwritten_edges = np.flatnonzero(next_state[states, actions] != targets)
    if len(overwritten_edges):
        edge = overwritten_edges[0]
        raise InputError(
            f"{request.source}: in state {reply.states[states[edge]]!r}, the action "
            f"{request.actions[actions[edge]]!r} has more than one result. Rules must give each action one."
        )
    return next_state


def _list_prohibited_pairs(
    reply: SolverReply, next_state: IntArray, action_indexes: dict[str, int]
) -> list[NamedPair]:
    """Return the pairs that enter a `never` state, violate a timed constraint, or are `never` pairs."""
    prohibited_names = {names[0] for names in reply.never if len(names) == 1}
    prohibited_states = [state for state, name in enumerate(reply.states) if name in prohibited_names]
    entering_pairs = np.argwhere(np.isin(next_state, prohibited_states)).tolist()
    pairs = [(reply.states[state], action) for state, action in [*entering_pairs, *reply.violations]]
    return pairs + [(names[0], action_indexes[names[1]]) for names in reply.never if len(names) == 2]


def _remove_constrained_edges(
    next_state: IntArray,
    state_names: list[str],
    constraints: list[list[str]],
    action_indexes: dict[str, int],
    source: str,
) -> None:
    """Set to NONE the edge of each [state, action] in `constraints`, and the edges into each [state]."""
    if not constraints:
        return
    state_indexes = {name: state for state, name in enumerate(state_names)}
    matching_constraints = [names for names in constraints if names[0] in state_indexes]
    if not matching_constraints:
        raise InputError(
            f"{source}: the constraint on {constraints[0][0]!r} matches no state. "
            f"The states of the rules are {format_list(map(repr, state_names), 3) or 'none'}."
        )
    excluded_states = []
    for names in matching_constraints:
        state = state_indexes[names[0]]
        if len(names) == 2:
            next_state[state, action_indexes[names[1]]] = NO_INDEX
        else:
            excluded_states.append(state)
    next_state[np.isin(next_state, excluded_states)] = NO_INDEX
