"""Controller synthesis by answer set programming, for a deterministic problem with one initial state.

clingo decides whether a controller with a given number of nodes can follow an optimal path. It takes over
where the backtracking search in `deterministic.py` runs out of steps, and can prove that a size is minimal.
"""

from collections.abc import Callable
from typing import Final

import clingo
import numpy as np

from clew.core.minimization import minimize_controller
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Ending
from clew.planning.deterministic import OptimalPaths, PathController, SearchStatus

_MAX_GROUND_RULE_COUNT: Final = 500_000  # Grounding cannot be interrupted, so a larger program is not tried.
_POLL_SECONDS: Final = 0.02
_DISTANCE_DECIMALS: Final = 6  # Distances that agree to this many decimals are equal.
_ENCODING: Final = """
% at(S, O, N): the controller is in node N, in state S, with observation O.
% step(S, O, A, T, P): action A is on an optimal path, and leads to state T with observation P.
node(0..node_count-1).
needs_rule(N, O) :- at(_, O, N).
1 { action(N, O, A) : step(_, O, A, _, _) } 1 :- needs_rule(N, O).
1 { target(N, O, M) : node(M) } 1 :- needs_rule(N, O).
at(T, P, M) :- at(S, O, N), action(N, O, A), target(N, O, M), step(S, O, A, T, P), T != goal.
:- at(S, O, N), action(N, O, A), not step(S, O, A, _, _).

% Symmetry breaking: nodes are numbered in order of first use.
used(N, D) :- at(S, _, N), depth(S, D).
used(N, D+1) :- used(N, D), depth(_, D+1).
:- used(N, D), N > 0, not used(N-1, D).
#show action/3. #show target/3.
"""


def minimize_path_controller(
    problem: Problem,
    paths: OptimalPaths,
    controller: PathController,
    max_conflict_count: int,
    should_stop: Callable[[], bool],
) -> PathController:
    """Shrink `controller` until it is proved minimal, or until `synthesize_controller` is undecided."""
    table = controller.table
    while table.node_count > 1:
        if should_stop():
            return PathController(table, is_minimal=False)
        status, smaller_table = synthesize_controller(
            problem, paths, table.node_count - 1, max_conflict_count, should_stop
        )
        if status != SearchStatus.FOUND:
            return PathController(table, is_minimal=status == SearchStatus.INFEASIBLE)
        table = minimize_controller(smaller_table, smaller_table.action != NO_RULE)
    return PathController(table, is_minimal=True)


def synthesize_controller(
    problem: Problem,
    paths: OptimalPaths,
    node_count: int,
    max_conflict_count: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[SearchStatus, RuleTable]:
    """Search for a controller with at most `node_count` nodes that follows one of `paths`.

    Args:
        max_conflict_count: clingo's solve limit, after which the status is UNDECIDED.
        should_stop: It is polled while clingo solves. If it returns True, the status is UNDECIDED.

    Returns:
        The status, and the controller if that is FOUND.
    """
    table = RuleTable.empty(node_count, len(problem.spaces.allowed))
    facts = _build_facts(problem, paths)
    if len(facts) * node_count**2 > _MAX_GROUND_RULE_COUNT:
        return SearchStatus.UNDECIDED, table

    def read_answer_set(answer_set: clingo.Model) -> None:
        for atom in answer_set.symbols(shown=True):
            node, observation, value = (term.number for term in atom.arguments)
            array = table.action if atom.name == "action" else table.target
            array[node, observation] = value

    control = clingo.Control(
        ["--const", f"node_count={node_count}", "--warn=none", f"--solve-limit={max_conflict_count}"]
    )
    control.add(_ENCODING + "".join(facts))
    control.ground([("base", [])])
    with control.solve(on_model=read_answer_set, async_=True) as handle:
        while not handle.wait(_POLL_SECONDS):
            if should_stop():
                handle.cancel()
        result = handle.get()
    if result.satisfiable:
        return SearchStatus.FOUND, table
    return SearchStatus.INFEASIBLE if result.unsatisfiable else SearchStatus.UNDECIDED, table


def _build_facts(problem: Problem, paths: OptimalPaths) -> list[str]:
    """Encode the optimal steps that are reachable from the initial state, and the depths of their states.

    A state's depth is its rank by decreasing distance to the goal.
    """
    model = problem.model
    outcomes = model.outcomes
    start = (int(model.initial.state[0]), int(model.initial.observation[0]))
    facts = [f"at({start[0]},{start[1]},0)."]
    stack = [start]
    visited = {start}
    while stack and len(facts) <= _MAX_GROUND_RULE_COUNT:
        state, observation = stack.pop()
        for action in np.flatnonzero(paths.is_optimal[state]):
            outcome = state * model.actions + action
            next_state = int(outcomes.next_state[outcome])
            next_observation = int(outcomes.observation[outcome])
            reaches_goal = outcomes.ending[outcome] == Ending.GOAL
            target_term = "goal" if reaches_goal else next_state
            facts.append(f"step({state},{observation},{action},{target_term},{next_observation}).")
            successor = (next_state, next_observation)
            if not reaches_goal and successor not in visited:
                visited.add(successor)
                stack.append(successor)
    states = [state for state, _ in visited]
    _, depths = np.unique(-paths.distances[states].round(_DISTANCE_DECIMALS), return_inverse=True)
    return facts + [f"depth({state},{depth})." for state, depth in zip(states, depths, strict=True)]
