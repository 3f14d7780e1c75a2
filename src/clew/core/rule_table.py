"""A finite-state controller as integer arrays: the form that learners produce and kernels read."""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clew.array_types import BoolArray
from clew.core.spaces import Spaces
from clew.errors import InputError
from clew.settings import NonNegativeInt, PositiveInt, convert_value

NO_RULE: Final = -1  # The action of a missing rule.
MAX_RULE_COUNT: Final = 200_000_000


class RuleTable(NamedTuple):
    """A controller over the observation and action indexes of one `Spaces`. It starts in node 0.

    Attributes:
        action: (node_count, observation_count). The action to take, or NO_RULE.
        target: (node_count, observation_count). The next node.
    """

    action: NDArray[np.int32]
    target: NDArray[np.int32]

    @classmethod
    def of(cls, action: ArrayLike, target: ArrayLike) -> RuleTable:
        """Create a table from int32 copies of two arrays of shape (node_count, observation_count)."""
        table = cls(_convert_to_int32("actions", action), _convert_to_int32("next nodes", target))
        if table.action.ndim != 2 or table.action.shape != table.target.shape:
            raise InputError(
                "A rule table needs two arrays of one shape, nodes × observations; "
                f"got {table.action.shape} and {table.target.shape}."
            )
        return table

    @classmethod
    def reactive(cls, actions: ArrayLike) -> RuleTable:
        """Create a memoryless controller: a single node that takes `actions[observation]`."""
        action = np.atleast_2d(_convert_to_int32("actions", actions))
        return cls.of(action, np.zeros_like(action))

    @classmethod
    def empty(cls, node_count: int, observation_count: int) -> RuleTable:
        """Create a table in which every action is NO_RULE and every target is node 0."""
        node_count = convert_value("node_count", node_count, PositiveInt)
        observation_count = convert_value("observation_count", observation_count, NonNegativeInt)
        if node_count * observation_count > MAX_RULE_COUNT:
            raise InputError(
                f"{node_count:,} nodes × {observation_count:,} observations "
                f"is over the limit of {MAX_RULE_COUNT:,} rules."
            )
        shape = (node_count, observation_count)
        return cls(np.full(shape, NO_RULE, np.int32), np.zeros(shape, np.int32))

    @property
    def node_count(self) -> int:
        return len(self.action)

    def resize(self, observation_count: int) -> RuleTable:
        """Return a copy that is truncated to `observation_count` columns, or padded with missing rules."""
        resized = RuleTable.empty(self.node_count, observation_count)
        copied_count = min(observation_count, self.action.shape[1])
        resized.action[:, :copied_count] = self.action[:, :copied_count]
        resized.target[:, :copied_count] = self.target[:, :copied_count]
        return resized

    def restrict_actions(self, action_mask: BoolArray) -> RuleTable:
        """Return a copy without the rules for which `action_mask[observation, action]` is false."""
        return self.select_rules(action_mask[np.arange(len(action_mask)), self.action])

    def select_rules(self, keep_mask: BoolArray) -> RuleTable:
        """Return a copy without the rules for which `keep_mask[node, observation]` is false."""
        return RuleTable(np.where(keep_mask, self.action, np.int32(NO_RULE)), self.target * keep_mask)


def validate_rule_table(table: object, spaces: Spaces) -> RuleTable:
    """Check that a learner's `table` fits `spaces`, and return a copy that kernels can safely index with."""
    if not isinstance(table, RuleTable):
        raise InputError(
            f"A learner's `controller` must return a clew.RuleTable, not {type(table).__name__}."
        )
    validated = RuleTable.of(table.action, table.target)
    observation_count = len(spaces.allowed)
    if not validated.node_count or validated.action.shape[1] != observation_count:
        raise InputError(f"The learner's controller must be nodes × {observation_count} observations.")
    is_invalid_action = (validated.action < NO_RULE) | (validated.action >= len(spaces.actions))
    is_invalid_target = (validated.target < 0) | (validated.target >= validated.node_count)
    if is_invalid_action.any() or is_invalid_target.any():
        raise InputError("The learner's controller names an action or a node that does not exist.")
    return validated


def _convert_to_int32(description: str, values: ArrayLike) -> NDArray[np.int32]:
    """Return a C-contiguous copy of `values`. Raise InputError if the conversion would change any."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"A rule table's {description} must be in rows of equal length.") from error
    is_in_range = array.dtype.kind in "biuf" and (np.abs(array) < 2**31).all()
    if not is_in_range or (array.dtype.kind == "f" and (array % 1).any()):
        raise InputError(f"A rule table's {description} must be integers less than 2³¹.")
    return np.array(array, np.int32, order="C")
