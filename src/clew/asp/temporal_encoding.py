"""Solve timed rules, in the style of section 4.1 of the Guided Dyna-Q paper.

This is a breadth-first search of the state space. For each layer, the rules are grounded with horizon 1 and
a choice of one state from the layer and one action. Each answer set is then one transition, so the cost does
not depend on the number of plans.
"""

from collections.abc import Sequence
from functools import cache
from typing import Final

from clingo import Function, Number, Symbol

from clew.asp.fluents import (
    GRID_STATE_SIGNATURES,
    NEVER,
    OBSERVATION,
    OCCURS,
    POSITION,
    TemporalProgram,
    analyze_temporal_rules,
)
from clew.asp.names import format_name, parse_name
from clew.asp.program import Program, get_signature
from clew.asp.protocol import SolverReply, SolverRequest
from clew.asp.syntax import Signature, Statement, collect_head_signatures, format_signature
from clew.errors import InputError, format_list

type State = frozenset[Symbol]  # The fluents that hold, with their time arguments set to 0.

# The shown atoms that mark a hard constraint's violation at each step.
_VIOLATION_AT_STEP_0: Final = Function("clew_violation")
_VIOLATION_AT_STEP_1: Final = Function("never", [Number(1)])
_CHOICE: Final = ("clew_choice", 2)  # clew_choice(index in the layer, action index)


def solve_temporal_rules(statements: Sequence[Statement], request: SolverRequest) -> SolverReply:
    """Return the transitions between all the states that are reachable from the initial ones."""
    actions = request.actions
    rules = analyze_temporal_rules(statements, actions, request.source)
    state_names, violating_starts = _find_initial_states(rules, request)
    state_indexes = {state: index for index, state in enumerate(state_names)}
    program = Program(rules.general_statements, request.source)
    reply = SolverReply(actions=list(actions))

    layer = list(state_names)
    while layer:
        next_layer = []
        encoding = _encode_transition(rules, actions, layer)
        for atoms in program.iter_answer_sets(encoding, key=_read_choice, horizon=1):
            layer_index, action = _read_choice(atoms)
            state = layer[layer_index]
            atom_set = set(atoms)
            # An initial state that already violates a hard constraint may still be left.
            is_violating_action = _VIOLATION_AT_STEP_0 in atom_set and state not in violating_starts
            if is_violating_action or _VIOLATION_AT_STEP_1 in atom_set:
                reply.violations.append((state_indexes[state], action))
                continue

            next_state, next_name = _read_state(atoms, rules)
            if not next_state or not next_name:
                continue  # The action has no stated effect, and the rules have no inertia.
            if actions[action] == "open" and next_state - state and next_name == state_names[state]:
                raise _make_unnamed_door_error(state ^ next_state, request.source)
            if next_state not in state_indexes:
                state_indexes[next_state] = len(state_indexes)
                state_names[next_state] = next_name
                next_layer.append(next_state)
            reply.edges += state_indexes[state], action, state_indexes[next_state]
        layer = next_layer

    reply.states = list(state_names.values())
    return reply


def _make_unnamed_door_error(changed_fluents: State, source: str) -> InputError:
    signatures = sorted({format_signature(get_signature(fluent)) for fluent in changed_fluents})
    return InputError(
        f"{source}: `open` changes {format_list(signatures)}, which matches nothing in the world. "
        "Derive door(N, I) while door N is open beside the agent."
    )


def _find_initial_states(
    rules: TemporalProgram, request: SolverRequest
) -> tuple[dict[State, str], set[State]]:
    """Return the name of each initial state, and the initial states that violate a hard constraint."""
    encoding = [_encode_no_action(rules, step=0), _encode_show_directives(rules, step=0)]
    if request.start_cells and POSITION not in collect_head_signatures(rules.initial_rules):
        encoding.insert(0, _encode_choice([f"pos({x},{y},0)" for x, y in request.start_cells]))

    program = Program(rules.initial_rules + rules.general_statements, request.source)
    answer_sets = program.iter_answer_sets(
        "\n".join(encoding), key=lambda atoms: _read_state(atoms, rules)[0], horizon=0
    )
    state_names = {}
    violating_states = set()
    for atoms in answer_sets:
        state, name = _read_state(atoms, rules)
        if name:
            state_names[state] = name
        if _VIOLATION_AT_STEP_0 in atoms:
            violating_states.add(state)
    if not state_names:
        raise InputError(
            f"{request.source}: the rules allow no initial state with a name in the world. "
            "They need pos(X, Y, I) or observation(Name, I), and no constraint may exclude the start."
        )
    return state_names, violating_states


def _encode_transition(rules: TemporalProgram, actions: tuple[str, ...], layer: list[State]) -> str:
    """Return rules that choose one state of `layer` and one action for step 0, and show step 1."""
    encoded_actions = {
        index: action
        for index, action in enumerate(actions)
        if action in rules.action_predicates or OCCURS in rules.timed_signatures
    }
    lines = [
        _encode_choice([f"clew_state(0..{len(layer) - 1})"]),
        _encode_choice([f"clew_action({index})" for index in encoded_actions]),
        "#show clew_choice(S, A) : clew_state(S), clew_action(A).",
        ":- occurs(A, 0), occurs(B, 0), A < B.",
    ]

    common_fluents = frozenset.intersection(*layer)
    lines += [f"{fluent}." for fluent in common_fluents]
    for index, state in enumerate(layer):
        lines += [f"{fluent} :- clew_state({index})." for fluent in state - common_fluents]

    for index, action in encoded_actions.items():
        action_atoms = [f"occurs({parse_name(action)}, 0)"]
        if action in rules.action_predicates:
            action_atoms.append(f"{action}(0)")
        for atom in action_atoms:
            lines += [f"{atom} :- clew_action({index}).", f":- {atom}, not clew_action({index})."]

    lines += [_encode_no_action(rules, step=1), _encode_show_directives(rules, step=1)]
    return "\n".join(lines)


def _encode_choice(atoms: Sequence[str]) -> str:
    """Return a rule that chooses exactly one of `atoms`."""
    return f"1 {{ {'; '.join(atoms)} }} 1."


def _encode_no_action(rules: TemporalProgram, step: int) -> str:
    lines = [f":- {action}({step})." for action in rules.action_predicates]
    return "\n".join([*lines, f":- occurs(_, {step})."])


def _encode_show_directives(rules: TemporalProgram, step: int) -> str:
    """Return directives that show only the state at `step`, its name, and any violation."""
    lines = ["#show.", f"#show {_VIOLATION_AT_STEP_0} : never(0)."]
    for name, arity in sorted(rules.fluents | _get_naming_signatures(rules) | {NEVER}):
        arguments = [*(f"V{index}" for index in range(arity - 1)), str(step)]
        atom = f"{name}({','.join(arguments)})"
        lines.append(f"#show {atom} : {atom}.")
    return "\n".join(lines)


def _get_naming_signatures(rules: TemporalProgram) -> set[Signature]:
    """Return the atoms that make up a state's name."""
    if OBSERVATION in rules.timed_signatures:
        return {OBSERVATION}
    return GRID_STATE_SIGNATURES & rules.timed_signatures


def _read_choice(atoms: Sequence[Symbol]) -> tuple[int, int]:
    """Return the index in the layer and the action that an answer set chose."""
    layer_index, action = next(atom.arguments for atom in atoms if _normalize_atom(atom)[0] == _CHOICE)
    return layer_index.number, action.number


def _read_state(atoms: Sequence[Symbol], rules: TemporalProgram) -> tuple[State, str]:
    """Return the state in an answer set, and its name, which is empty without a position or observation."""
    naming_signatures = _get_naming_signatures(rules)
    fluents = set()
    locations: list[list[Symbol]] = []  # The arguments of `pos` or `observation`, without the step.
    qualifiers: list[Symbol] = []  # `key` and `door(N)`.
    for signature, atom in map(_normalize_atom, atoms):
        if signature in rules.fluents:
            fluents.add(atom)
        if signature not in naming_signatures:
            continue
        if signature in (POSITION, OBSERVATION):
            locations.append(atom.arguments[:-1])
        else:
            qualifiers.append(Function(atom.name, atom.arguments[:-1]))
    if not locations:
        return frozenset(fluents), ""
    location_terms = [term for location in sorted(locations) for term in location]
    return frozenset(fluents), format_name(*location_terms, *sorted(qualifiers))


@cache
def _normalize_atom(atom: Symbol) -> tuple[Signature, Symbol]:
    """Return the signature of `atom`, and `atom` at step 0. Calls into clingo are slow, so this is cached."""
    return get_signature(atom), Function(atom.name, [*atom.arguments[:-1], Number(0)], atom.positive)
