"""Read a `.POMDP` file as a world, by joining its transition, emission and reward tables sparsely."""

import itertools
import logging
from pathlib import Path
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray, IntArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Spaces
from clew.core.transitions import InitialDistribution, TransitionTable, validate_outcome_count
from clew.envs.arrays import START_OBSERVATION, join_transitions_with_emissions
from clew.envs.options import WorldOptions
from clew.envs.world import PomdpFileTables, Source, World
from clew.files import hash_files, read_text
from clew.io.discounted_task import build_discounted_task
from clew.io.pomdp.parser import PomdpFile

logger = logging.getLogger(__name__)

_CHUNK_SIZE: Final = 2_000_000  # The approximate number of outcomes built at a time, which bounds memory.


def read_pomdp(path: Path, options: WorldOptions) -> World:
    """Read the `.POMDP` or `.MDP` file at `path`. `options` may set the discount and a step limit."""
    options.validate_applicable("max_steps discount property risk rules rules_seconds", "a .POMDP file")
    logger.info("Reading %s", path)
    file = PomdpFile(read_text(path), str(path))
    tables = file.build_tables()
    model = _build_model(file, tables)

    discount = file.preamble.discount if options.discount is None else options.discount
    task = build_discounted_task(model, discount, options)
    source = Source(str(path.resolve()), hash_files({"world": path}))
    return World(str(path), model.spaces, (task,), options, source=source, file_tables=tables)


def _build_model(file: PomdpFile, tables: PomdpFileTables) -> POMDP:
    preamble = file.preamble
    outcomes = _build_transition_table(file, tables)
    start_states = np.flatnonzero(tables.start).astype(np.uint32)
    if preamble.is_fully_observed:
        observation_names = preamble.states.names
        start_observations = start_states
    else:
        # The format emits no observation before the first action, so an extra one is appended.
        observation_names = [*preamble.observations.names, START_OBSERVATION]
        start_observations = np.full_like(start_states, len(observation_names) - 1)
    allowed = np.ones((len(observation_names), preamble.actions.size), bool)
    spaces = Spaces(tuple(preamble.actions.names), observation_names, allowed, has_goal=False)
    initial = InitialDistribution(tables.start[start_states], start_states, start_observations)
    return POMDP(spaces, outcomes, initial)


def _build_transition_table(file: PomdpFile, tables: PomdpFileTables) -> TransitionTable:
    """Build the joint table over next states and observations, one chunk of rows at a time."""
    action_count = file.preamble.actions.size
    emissions = tables.emissions
    emission_counts = np.diff(emissions.indptr)
    chunks = _split_rows(tables.transitions.indptr, _CHUNK_SIZE // emission_counts.max() + 1)

    outcome_count = 0
    for chunk in chunks:
        _, _, emission_rows = _slice_transitions(tables.transitions, chunk, action_count)
        outcome_count += int(emission_counts[emission_rows].sum())
    validate_outcome_count(file.source_name, outcome_count)
    table = TransitionTable(
        indptr=np.zeros(len(tables.transitions.indptr), np.uint32),
        probability=np.zeros(outcome_count),
        next_state=np.zeros(outcome_count, np.uint32),
        observation=np.zeros(outcome_count, np.uint32),
        reward=np.zeros(outcome_count),
        ending=np.zeros(outcome_count, np.uint8),
    )

    for chunk in chunks:
        transitions, state_actions, emission_rows = _slice_transitions(
            tables.transitions, chunk, action_count
        )
        transition_entries, emission_entries, chunk_indptr = join_transitions_with_emissions(
            file.source_name, transitions, emissions, emission_rows
        )
        table.indptr[chunk.start : chunk.stop + 1] = chunk_indptr + table.indptr[chunk.start]
        span = slice(table.indptr[chunk.start], table.indptr[chunk.stop])
        next_states = transitions.indices[transition_entries]
        observations = emissions.indices[emission_entries]
        table.probability[span] = transitions.data[transition_entries] * emissions.data[emission_entries]
        table.next_state[span] = next_states
        table.observation[span] = observations
        table.reward[span] = _look_up_rewards(
            file, state_actions[transition_entries], next_states, observations
        )
    return table


def _split_rows(indptr: IntArray, entries_per_chunk: int) -> list[slice]:
    """Split the rows of a CSR matrix into consecutive chunks of about `entries_per_chunk` entries."""
    first_rows = np.searchsorted(indptr, np.arange(0, indptr[-1], entries_per_chunk))
    bounds = np.unique(np.append(first_rows, len(indptr) - 1)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def _slice_transitions(
    transitions: csr_array, chunk: slice, action_count: int
) -> tuple[csr_array, IntArray, IntArray]:
    """Return the rows in `chunk`, and for each of their entries its own row and its emission row."""
    chunk_transitions = transitions[chunk]
    state_actions = np.arange(chunk.start, chunk.stop).repeat(np.diff(chunk_transitions.indptr))
    emission_rows = chunk_transitions.indices.astype(np.int64) * action_count + state_actions % action_count
    return chunk_transitions, state_actions, emission_rows


def _look_up_rewards(
    file: PomdpFile, state_actions: IntArray, next_states: IntArray, observations: IntArray
) -> FloatArray:
    """Return the reward of each outcome. The three arrays have one element for each outcome."""
    preamble = file.preamble
    states, actions = np.divmod(state_actions, preamble.actions.size)
    if preamble.is_fully_observed:
        observations = np.zeros_like(observations)
    values = file.rewards.look_up([actions, states, next_states, observations])
    return 0.0 - values if preamble.has_costs else values  # Unary minus would turn 0.0 into -0.0.
