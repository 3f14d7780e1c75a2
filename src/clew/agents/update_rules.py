"""The temporal-difference update rules that learners share."""

from clew.core.spaces import Ending
from clew.jit.compiler import jit_inline


@jit_inline
def is_terminal(ending: int) -> bool:
    """Whether a step with this `Ending` has no future reward. Updates still bootstrap after a timeout."""
    return (ending == Ending.GOAL) | (ending == Ending.TERMINATED)


@jit_inline
def interpolate(value: float, target: float, rate: float) -> float:
    """Move `value` a fraction `rate` toward `target`. This is equation 5 of the DRGA paper."""
    return (1 - rate) * value + rate * target


@jit_inline
def compute_lambda_return(
    reward: float, discount: float, trace_decay: float, next_max_q: float, next_return: float
) -> float:
    """Compute the target of offline Q(λ): equations 2 and 4 of the DRGA paper.

    Args:
        reward: The reward of this step.
        discount: The discount factor between this step and the next.
        trace_decay: λ.
        next_max_q: The maximum Q-value in the next step's state, or 0 at the end of the episode.
        next_return: The λ-return of the next step, or 0 at the end of the episode.
    """
    return reward + discount * trace_decay * next_return + discount * (1 - trace_decay) * next_max_q
