"""Write a world whose model is known as a `.POMDP` file, so that other solvers can check it.

A world that was read from such a file is written from the file's own tables, and reads back exactly.
Any other world is converted. It gains an `opening` state, because the format has no observation before the
first action, and an absorbing `end` state, because the format has no episodes.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending
from clew.envs.world import PomdpFileTables, World
from clew.errors import InputError

DEFAULT_DISCOUNT: Final = 0.99  # For a converted world that is undiscounted.
_RESERVED_WORDS: Final = frozenset(
    [
        "discount",
        "values",
        "states",
        "actions",
        "observations",
        "T",
        "O",
        "R",
        "uniform",
        "identity",
        "reward",
        "cost",
        "start",
        "include",
        "exclude",
        "reset",
    ]
)
_CONVERSION_NOTE: Final = """\
# The first action only places the agent and shows it its first observation, so values here are those
# of the original world times the discount. `end` is absorbing. There is no step limit.
"""


def format_pomdp(world: World) -> str:
    """Return the last task of `world` as `.POMDP` text. Numbers have enough digits to read back exactly."""
    task = world.tasks[-1]
    if not task.model.enabled.all():
        raise InputError(
            f"{world.name} has actions that are not always available, which a .POMDP file cannot express."
        )
    if world.file_tables is None:
        return "".join(_format_converted_model(task.model, task.objective.discount))
    return "".join(_format_file_tables(task.model, task.objective.discount, world.file_tables))


def _format_file_tables(model: POMDP, discount: float, tables: PomdpFileTables) -> Iterator[str]:
    """Yield the lines for a model that was read from a `.POMDP` file."""
    state_names = tables.state_names
    action_names = model.spaces.actions
    observation_names = model.spaces.observations
    yield f"discount: {discount!r}\n"
    yield "values: reward\n"
    yield f"states: {_format_declaration(state_names)}\n"
    yield f"actions: {_format_declaration(action_names)}\n"
    if not tables.is_fully_observed:
        yield f"observations: {_format_declaration(observation_names[:-1])}\n"  # The last is `(start)`.
    yield f"start: {' '.join(map(repr, tables.start.tolist()))}\n"

    def format_row(state_action: int) -> str:
        state, action = divmod(state_action, len(action_names))
        return f"{action_names[action]} : {state_names[state]}"

    for state_action, next_state, probability in _iterate_entries(tables.transitions):
        yield f"T: {format_row(state_action)} : {state_names[next_state]} {probability!r}\n"
    if not tables.is_fully_observed:
        for state_action, observation, probability in _iterate_entries(tables.emissions):
            yield f"O: {format_row(state_action)} : {observation_names[observation]} {probability!r}\n"

    outcomes = model.outcomes
    wildcards = "*" if tables.is_fully_observed else "* : *"
    for state_action in range(model.states * model.actions):
        span = slice(*outcomes.indptr[state_action : state_action + 2])
        rewards = outcomes.reward[span].tolist()
        prefix = f"R: {format_row(state_action)}"
        if len(set(rewards)) == 1:
            if rewards[0] != 0:
                yield f"{prefix} : {wildcards} {rewards[0]!r}\n"
            continue
        for next_state, observation, reward in zip(
            outcomes.next_state[span], outcomes.observation[span], rewards, strict=True
        ):
            observation_field = "" if tables.is_fully_observed else f" : {observation_names[observation]}"
            yield f"{prefix} : {state_names[next_state]}{observation_field} {reward!r}\n"


def _format_converted_model(model: POMDP, discount: float) -> Iterator[str]:
    """Yield the lines for a model from any other source."""
    state_names = [*(f"s{state}" for state in range(model.states)), "end"]
    action_names = _make_identifiers(model.spaces.actions, "a")
    observation_names = [*_make_identifiers([f"o{name}" for name in model.spaces.observations], "o"), "ended"]
    file_discount = discount if discount < 1 else DEFAULT_DISCOUNT
    yield _CONVERSION_NOTE
    yield f"discount: {file_discount!r}\n"
    yield "values: reward\n"
    yield f"states: {' '.join(state_names)} opening\n"
    yield f"actions: {' '.join(action_names)}\n"
    yield f"observations: {' '.join(observation_names)}\n"
    yield f"start: {'0.0 ' * len(state_names)}1.0\n"
    yield "T: * : end : end 1.0\n"
    yield "O: * : opening : ended 1.0\n"
    yield from _format_converted_transitions(model, state_names, action_names)
    yield from _format_converted_emissions(model, state_names, observation_names)
    for state_action, reward in enumerate(model.outcomes.mean_rewards().tolist()):
        state, action = divmod(state_action, len(action_names))
        yield f"R: {action_names[action]} : {state_names[state]} : * : * {reward!r}\n"


def _format_converted_transitions(
    model: POMDP, state_names: Sequence[str], action_names: Sequence[str]
) -> Iterator[str]:
    initial = model.initial
    start_row = csr_array((initial.probability, (np.zeros_like(initial.state), initial.state)))
    for _, state, probability in _iterate_entries(start_row):
        yield f"T: * : opening : {state_names[state]} {probability!r}\n"

    outcomes = model.outcomes
    end_state = model.states
    next_states = np.where(outcomes.ending == Ending.CONTINUES, outcomes.next_state, end_state)
    transitions = csr_array((outcomes.probability, (outcomes.get_row_indexes(), next_states)))
    for state_action, next_state, probability in _iterate_entries(transitions):
        state, action = divmod(state_action, len(action_names))
        indexes = f"{action_names[action]} : {state_names[state]} : {state_names[next_state]}"
        yield f"T: {indexes} {min(probability, 1.0)!r}\n"  # Rounding can take a sum above 1.


def _format_converted_emissions(
    model: POMDP, state_names: Sequence[str], observation_names: Sequence[str]
) -> Iterator[str]:
    """Yield each state's observation distribution, pooled over all the outcomes that enter the state."""
    outcomes = model.outcomes
    initial = model.initial
    continues = outcomes.ending == Ending.CONTINUES
    weights = np.append(outcomes.probability[continues], initial.probability)
    states = np.append(outcomes.next_state[continues], initial.state)
    observations = np.append(outcomes.observation[continues], initial.observation)
    emissions = csr_array((weights, (states, observations)), shape=(len(state_names), len(observation_names)))
    totals: FloatArray = emissions.sum(axis=1)
    for state, observation, weight in _iterate_entries(emissions):
        probability = weight / float(totals[state])
        yield f"O: * : {state_names[state]} : {observation_names[observation]} {probability!r}\n"
    for unentered_state in np.flatnonzero(totals == 0).tolist():
        yield f"O: * : {state_names[unentered_state]} : ended 1.0\n"


def _iterate_entries(matrix: csr_array) -> Iterator[tuple[int, int, float]]:
    """Return an iterator over the (row, column, value) of each stored entry."""
    entries = matrix.tocoo()
    return zip(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True)


def _format_declaration(names: Sequence[str]) -> str:
    """Return the count if `names` are just their own indexes, and otherwise the names."""
    is_numbered = list(names) == list(map(str, range(len(names))))
    return str(len(names)) if is_numbered else " ".join(names)


def _make_identifiers(names: Sequence[str], fallback_prefix: str) -> list[str]:
    """Convert `names` to identifiers of the grammar, or number them all if that fails for any."""
    identifiers = [re.sub(r"\W", "_", name.replace("#", "W"), flags=re.ASCII) for name in names]
    are_distinct = len(set(identifiers)) == len(identifiers)
    if are_distinct and all(name[:1].isalpha() and name not in _RESERVED_WORDS for name in identifiers):
        return identifiers
    return [f"{fallback_prefix}{index}" for index in range(len(names))]
