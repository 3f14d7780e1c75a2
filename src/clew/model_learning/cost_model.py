"""The estimated cost of each operation in model learning, and in scout's use of the model.

Costs are in `ComputeBudget` units, about a nanosecond each. The coefficients are fitted to measured times.
They determine where a search stops, so changing one changes the results for a given seed.
"""

import math

from clew.jit.compiler import jit_inline
from clew.model_learning.hmm import Hmm


def estimate_counting_cost(hmm: Hmm) -> int:
    """Return the cost of one pass over the sequence that counts the tables of `hmm`."""
    return 60 * hmm.sequence.row_count + 350 * hmm.transition_count + 400_000


def estimate_filtering_cost(
    trellis_add_count: int, expansion_count: int = 0, transition_count: int = 0
) -> int:
    """Return the cost of forward filtering.

    Args:
        trellis_add_count: The calls of `Trellis.add`.
        expansion_count: The belief entries whose transitions were scanned.
        transition_count: The transitions in those scans.
    """
    return int(15 * trellis_add_count + 15 * expansion_count + 5 * transition_count)


def estimate_em_step_cost(hmm: Hmm, filtering_cost: int) -> int:
    return estimate_counting_cost(hmm) + filtering_cost


def estimate_splitting_cost(hmm: Hmm, history_length: int) -> float:
    return (1 + history_length / 3) * estimate_counting_cost(hmm)


def estimate_memory_bit_cost(hmm: Hmm) -> int:
    return 3 * estimate_counting_cost(hmm) + 20_000 * min(hmm.state_count, 400)


@jit_inline
def estimate_merge_trial_cost(comparison_count: int, scored_link_count: int) -> int:
    """Return the cost of comparing pairs of state-actions and of scoring links, in trial merges."""
    return 24 * comparison_count + 36 * scored_link_count


def estimate_merging_cost(hmm: Hmm, trial_cost: int) -> int:
    return 2 * estimate_counting_cost(hmm) + trial_cost


def estimate_value_iteration_cost(sweep_count: int, outcome_count: int) -> int:
    """Return the cost of building and solving an MDP. Building it costs as much as 8 sweeps."""
    return (sweep_count + 8) * 7 * outcome_count


def estimate_planning_setup_effort(outcome_count: int, max_steps: int) -> float:
    """Return what the planner spends before it searches, in units of its `effort` parameter."""
    return 5e-8 * outcome_count * math.sqrt(max_steps)
