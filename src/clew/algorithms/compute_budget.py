"""A deterministic limit on computation.

Algorithms charge an estimate of each operation's cost instead of reading a clock, so a seed gives the same
result on any machine and under any load. One unit is about a nanosecond on a 3 GHz core.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass


class BudgetExhaustedError(Exception):
    """Aborts the computation whose charge exceeded the limit, or that was cancelled."""


@dataclass(eq=False)
class ComputeBudget:
    limit: float = math.inf
    is_cancelled: Callable[[], bool] = lambda: False
    spent: float = 0.0
    on_charge: Callable[[], None] = lambda: None  # Called after each change to `spent`. It must not block.

    def charge(self, cost: float) -> None:
        """Add `cost` to `spent`, then raise BudgetExhaustedError if it is over the limit or cancelled."""
        self.spent += float(cost)
        self.on_charge()
        if self.spent > self.limit or self.is_cancelled():
            raise BudgetExhaustedError
