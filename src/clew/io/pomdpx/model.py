"""A factored POMDP: a dynamic Bayesian network whose tables are lists of entries with wildcards.

Nothing is expanded, so the model's size is that of its file, whatever the number of states.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final, NamedTuple

from clew.array_types import FloatArray

# An entry's pattern has a value's index for each variable, or one of these.
ANY_VALUE: Final = -1  # `*`: the same numbers apply to every value.
EACH_VALUE: Final = -2  # `-`: the numbers have an axis for this variable.


class Keyword(StrEnum):
    IDENTITY = "identity"
    UNIFORM = "uniform"


@dataclass(frozen=True, eq=False)
class Variable:
    """A finite variable. A state variable has one instance for each of the two time slices.

    Attributes:
        value_names: The names in `<ValueEnum>`. It is empty for `<NumValues>`, whose values are integers.
        prefix: The letter with which the file writes an integer value, as in `s0`.
    """

    name: str
    size: int
    value_names: tuple[str, ...]
    prefix: str

    def get_value_name(self, value: int) -> str:
        return self.value_names[value] if self.value_names else f"{self.prefix}{value}"


class StateVariable(NamedTuple):
    previous: Variable
    current: Variable
    is_observed: bool


class Entry(NamedTuple):
    """An assignment to the part of a table that matches `pattern`.

    Attributes:
        pattern: One item for each parent, and then one for the factor's variable, if it has one.
        numbers: Flat, in row-major order over the EACH_VALUE items.
    """

    pattern: tuple[int, ...]
    numbers: FloatArray | Keyword


class Factor(NamedTuple):
    """P(variable | parents), or a reward function. Later entries override earlier ones, and the default is 0.

    Attributes:
        location: The element that defines it, for error messages.
        variable: None for a reward function.
    """

    location: str
    variable: Variable | None
    parents: tuple[Variable, ...]
    entries: tuple[Entry, ...]


class FactoredPomdp(NamedTuple):
    """In `initial_factors` and `step_factors`, each factor follows those of its parents.

    Attributes:
        initial_factors: One for each state variable's `previous` instance.
        step_factors: One for each state variable's `current` instance, and each observation variable.
        reward_factors: The reward of a step is their sum.
    """

    description: str
    discount: float
    states: tuple[StateVariable, ...]
    actions: tuple[Variable, ...]
    observations: tuple[Variable, ...]
    initial_factors: tuple[Factor, ...]
    step_factors: tuple[Factor, ...]
    reward_factors: tuple[Factor, ...]
