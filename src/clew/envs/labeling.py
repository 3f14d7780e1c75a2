"""The labels and reward models that a property can refer to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray
from clew.core.problem import Problem
from clew.core.spaces import Ending, EndingArray
from clew.envs.property_syntax import Property, evaluate_formula
from clew.errors import InputError, format_list, make_unknown_name_error

# The labels of a model that defines none, each with the endings on which it holds.
_ENDINGS_BY_LABEL: Final = {
    "goal": (Ending.GOAL,),
    "failure": (Ending.TERMINATED,),
    "safe": (Ending.CONTINUES, Ending.GOAL),
}
_MAX_LISTED_NAME_COUNT: Final = 30  # In an error message.


class Labeling(NamedTuple):
    """A label depends on a state, or on the ending of the outcome that led there.

    Attributes:
        states_by_label: The states in which each state label holds.
        rewards: For each reward model, a function that returns its value for each outcome. An unnamed
            model's name is empty.
        endings: Each outcome's ending before any property is applied, if the model has the labels `goal`,
            `failure` and `safe`.
        specification: The property that is applied to the model, if any.
    """

    states_by_label: Mapping[str, Sequence[int]]
    rewards: Mapping[str, Callable[[], FloatArray]] = {}
    endings: EndingArray | None = None
    specification: Property | None = None

    @property
    def endings_by_label(self) -> dict[str, tuple[Ending, ...]]:
        """The endings on which each of the other labels holds. An initial state counts as CONTINUES."""
        if self.endings is None:
            return {}
        return {name: value for name, value in _ENDINGS_BY_LABEL.items() if name not in self.states_by_label}

    def evaluate_property(
        self, specification: Property, states: NDArray[Any], endings: EndingArray | None = None
    ) -> tuple[BoolArray, BoolArray]:
        """Return which of `states` satisfy the goal formula, and which satisfy it or are unsafe.

        Args:
            endings: The ending with which each of `states` is entered. Default: CONTINUES.
        """
        if endings is None:
            endings = np.full(len(states), Ending.CONTINUES, np.uint8)
        evaluate_atom = partial(self._evaluate_atom, states, endings)
        is_goal = evaluate_formula(specification.goal_formula, evaluate_atom)
        return is_goal, is_goal | ~evaluate_formula(specification.safe_formula, evaluate_atom)

    def _evaluate_atom(self, states: NDArray[Any], endings: EndingArray, atom: str) -> BoolArray:
        if atom in ("true", "false"):
            return np.full(len(states), atom == "true")
        name = atom.strip('"')
        if name in self.states_by_label:
            return np.isin(states, np.array(self.states_by_label[name], states.dtype))
        if name in self.endings_by_label:
            return np.isin(endings, self.endings_by_label[name])
        labels = [*self.endings_by_label, *self.states_by_label]
        if name == atom:
            choices = format_list(labels, _MAX_LISTED_NAME_COUNT)
            raise InputError(
                f"{atom!r} is no label. Only a PRISM model has variables. The labels: {choices}."
            )
        raise make_unknown_name_error("label", name, labels)

    def get_reward_name(self, reward: str | int | None) -> str:
        """Resolve a reward model's name, or its number from 1. None selects the only or the unnamed one."""
        names = list(self.rewards)
        if reward is None:
            if len(names) != 1 and "" not in names:
                raise InputError(
                    f"The property must name a reward. Choose from: {format_reward_names(names)}."
                )
            return names[0] if len(names) == 1 else ""
        if isinstance(reward, int):
            if not 1 <= reward <= len(names):
                raise InputError(f"There is no reward {reward}. The rewards: {format_reward_names(names)}.")
            return names[reward - 1]
        if reward not in names:
            raise make_unknown_name_error("reward", reward, filter(None, names))
        return reward

    def evaluate_reward(self, reward: str | int | None) -> FloatArray:
        """Return each outcome's value of the reward model that `get_reward_name` selects."""
        return self.rewards[self.get_reward_name(reward)]()


def build_default_labeling(problem: Problem, state_names: Iterable[str] = ()) -> Labeling:
    """Derive labels and rewards for a model that defines none. Each of `state_names` labels its state."""
    outcomes = problem.model.outcomes
    rewards: dict[str, Callable[[], FloatArray]] = {
        "steps": lambda: np.ones(len(outcomes.reward)),
        "cost": lambda: problem.objective.goal_reward * (outcomes.ending == Ending.GOAL) - outcomes.reward,
        "reward": outcomes.reward.copy,
    }
    return Labeling({name: (state,) for state, name in enumerate(state_names)}, rewards, outcomes.ending)


def format_reward_names(names: Iterable[str]) -> str:
    return format_list((name or "(unnamed)" for name in names), _MAX_LISTED_NAME_COUNT) or "none"
