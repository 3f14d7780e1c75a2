"""The task of a model file that gives a discount and no step limit."""

from typing import Final

from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.envs.options import WorldOptions
from clew.envs.world import Task

_MAX_INFINITE_HORIZON_DISCOUNT: Final = 0.999_999  # A higher discount requires a step limit.


def build_discounted_task(model: POMDP, discount: float, options: WorldOptions) -> Task:
    """Return the task of `model`. It has an `error` if it needs a step limit that `options` lacks."""
    task_options = options.drop_belief_options()
    if options.max_steps is not None or discount <= _MAX_INFINITE_HORIZON_DISCOUNT:
        return Task(Problem(model, Objective(options.max_steps, discount)), task_options)
    placeholder = Problem(model, Objective(1, discount))  # With it, the world can still be inspected.
    error = f"its discount is {discount:.10g}, so episodes need a limit. Pass --max-steps."
    return Task(placeholder, task_options, error=error, is_scorable=False)
