"""Select the states of a learned model that its graph shows, and write the text of their labels."""

from collections import defaultdict
from typing import Final, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from clew.array_types import IntArray
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending
from clew.envs.world import World
from clew.model_learning.learned_problem import UNKNOWN_STATE

MAX_STATE_COUNT: Final = 160
_MIN_DRAWN_PROBABILITY: Final = 0.15
_MIN_IMPLICIT_PROBABILITY: Final = 0.95  # An edge's label gives its probability only if it is lower.
_REWARD_DECIMALS: Final = 6  # Rewards that agree to this precision are treated as equal.


class TransitionLabels(NamedTuple):
    """Keys are vertex indexes, which are positions in the array of drawn states."""

    by_edge: dict[tuple[int, int], list[str]]
    by_vertex: dict[int, list[str]]  # For outcomes that end the episode, and rewarding self-loops.


def select_subgraph(model: POMDP) -> tuple[IntArray, csr_array]:
    """Return the states to draw, in breadth-first order from the starts, and their adjacency matrix."""
    outcomes = model.outcomes
    state_count = model.states
    transitions = csr_array(
        (outcomes.probability, (outcomes.get_row_indexes(), outcomes.next_state)),
        shape=(state_count * model.actions, state_count),
    ).tocoo()
    is_drawn = (transitions.data >= _MIN_DRAWN_PROBABILITY) & (transitions.col != UNKNOWN_STATE)
    # UNKNOWN is never drawn, so it serves as the root of the search, with an edge to each start.
    sources = np.append(
        transitions.row[is_drawn] // model.actions, np.full_like(model.initial.state, UNKNOWN_STATE)
    )
    targets = np.append(transitions.col[is_drawn], model.initial.state)
    adjacency = csr_array((np.ones(len(sources)), (sources, targets)), shape=(state_count, state_count))
    states = breadth_first_order(adjacency, UNKNOWN_STATE, return_predecessors=False)[1 : MAX_STATE_COUNT + 1]
    return states, adjacency[states][:, states]


def label_transitions(world: World, states: IntArray) -> TransitionLabels:
    model = world.tasks[-1].model
    vertex_by_state = {state: vertex for vertex, state in enumerate(states.tolist())}
    modal_reward = _find_modal_reward(model)
    labels = TransitionLabels(by_edge=defaultdict(list), by_vertex=defaultdict(list))
    for state, vertex in vertex_by_state.items():
        for action, action_name in enumerate(model.spaces.actions):
            for (next_state, ending, reward), probability in _marginalize_observations(
                model, state, action
            ).items():
                if probability < _MIN_DRAWN_PROBABILITY:
                    continue
                label = world.action_labels.get(action_name, action_name)
                if probability < _MIN_IMPLICIT_PROBABILITY:
                    label += f" {probability:.0%}"
                if ending != Ending.CONTINUES:
                    ending_name = "goal" if ending == Ending.GOAL else "ends"
                    labels.by_vertex[vertex].append(f"{label}: {ending_name} {reward:+.3g}")
                elif next_state == state:
                    if reward > modal_reward:
                        labels.by_vertex[vertex].append(f"{label}: {reward:+.3g}")
                elif next_state in vertex_by_state:
                    if reward != modal_reward:
                        label += f" ({reward:+.3g})"
                    labels.by_edge[vertex, vertex_by_state[next_state]].append(label)
    return labels


def _find_modal_reward(model: POMDP) -> float:
    known_rewards = model.outcomes.reward[model.outcomes.next_state != UNKNOWN_STATE]
    rewards, counts = np.unique(known_rewards.round(_REWARD_DECIMALS), return_counts=True)
    return float(rewards[counts.argmax()]) if len(rewards) else 0.0


def _marginalize_observations(model: POMDP, state: int, action: int) -> dict[tuple[int, int, float], float]:
    """Return the probability of each (next_state, ending, reward)."""
    outcomes = model.outcomes
    row = state * model.actions + action
    probabilities: dict[tuple[int, int, float], float] = defaultdict(float)
    for index in range(outcomes.indptr[row], outcomes.indptr[row + 1]):
        reward = round(outcomes.reward[index], _REWARD_DECIMALS)
        probabilities[outcomes.next_state[index], outcomes.ending[index], reward] += outcomes.probability[
            index
        ]
    return probabilities


def find_modal_observations(model: POMDP, states: IntArray) -> tuple[IntArray, list[bool]]:
    """Return the most likely observation of each of `states`, and whether it also emits others."""
    outcomes = model.outcomes
    initial = model.initial
    emission_weights = csr_array(
        (
            np.append(outcomes.probability, initial.probability),
            (
                np.append(outcomes.next_state, initial.state),
                np.append(outcomes.observation, initial.observation),
            ),
        )
    )[states]
    return emission_weights.argmax(axis=1), (np.diff(emission_weights.indptr) > 1).tolist()
