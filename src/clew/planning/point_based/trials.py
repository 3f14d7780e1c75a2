"""The state that FSVI and HSVI share.

A trial follows one path of beliefs from the initial belief, and then backs them up from last to first.
"""

from typing import Final, NamedTuple

from clew.jit.compiler import jit_kernel, jit_struct
from clew.planning.point_based.alpha_vector_bound import AlphaVectorBound
from clew.planning.point_based.beliefs import BeliefStack, BeliefUpdater

NO_SUCCESSOR: Final = -1
_MIN_STATE_WEIGHT: Final = 1e-9  # States with no more weight are dropped from the beliefs on a path.


@jit_struct
class TrialState(NamedTuple):
    lower_bound: AlphaVectorBound
    updater: BeliefUpdater
    path: BeliefStack

    def get_cost(self) -> float:
        """Return the estimated cost of the belief updates and lower-bound operations so far."""
        return self.updater.counters.cost + self.lower_bound.counters.cost

    def try_extend_path(self, successor_index: int) -> bool:
        """Append one of `updater.successors` to `path`. Return False for NO_SUCCESSOR or a full path."""
        if successor_index == NO_SUCCESSOR:
            return False
        successor = self.updater.successors.headers[successor_index]
        if not self.path.has_capacity(successor.end - successor.start):
            return False
        self.path.push(self.updater.successors, successor_index, _MIN_STATE_WEIGHT)
        return True


@jit_kernel
def add_start_node(trials: TrialState) -> float:
    """Finish the lower bound's controller with a node for the initial belief, and return its value."""
    trials.updater.expand_start()
    value = trials.lower_bound.evaluate_mean(trials.updater.successors)
    trials.lower_bound.add_node(trials.updater.successors, 0)
    return value
