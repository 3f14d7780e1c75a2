"""Build tabular models of Gymnasium's toy text environments. Each function takes an unwrapped environment.

Their table `P[state][action]` is a list of (probability, next_state, reward, terminated).
"""

from dataclasses import replace
from typing import Any, Final

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from clew.core.pomdp import POMDP
from clew.core.spaces import Ending, Spaces
from clew.core.success import SuccessCriterion
from clew.core.transitions import InitialDistribution, TransitionTable

GOAL_DESCRIPTIONS: Final = {
    FrozenLakeEnv: "the episode terminates on the goal tile",
    CliffWalkingEnv: "the episode terminates in the goal cell",
    TaxiEnv: "the episode terminates with the passenger at the destination",
}
TOY_TEXT_CLASSES: Final = (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)


def has_exact_table(env: Any) -> bool:
    """Return whether the `step` and `reset` of `env` are known to do nothing but sample from its tables."""
    has_standard_methods = any(
        type(env).step is env_class.step and type(env).reset is env_class.reset
        for env_class in TOY_TEXT_CLASSES
    )
    if not has_standard_methods or getattr(env, "fickle_passenger", False):
        return False
    # An instance can override the methods of its class.
    return "step" not in vars(env) and "reset" not in vars(env)


def is_goal_state(env: Any, state: int) -> bool:
    """Return whether an episode that terminates in `state` is a success, whatever its rewards."""
    if isinstance(env, FrozenLakeEnv):
        return bool(np.ravel(env.desc)[state] == b"G")
    if isinstance(env, TaxiEnv):
        _, _, passenger_location, destination = env.decode(state)
        return bool(passenger_location == destination)
    return bool(state == env.nS - 1)


def build_tabular_model(env: Any, spaces: Spaces, success_rule: str | None) -> POMDP:
    """Build the fully observed model of an environment. Taxi's action mask makes actions unavailable.

    Args:
        env: An environment for which `has_exact_table` is true.
        spaces: Its actions and observations.
        success_rule: The user's rule for the `SuccessCriterion`. With None, `is_goal_state` applies.
    """
    if isinstance(env, TaxiEnv):
        masks = [env.action_mask(state) for state in range(len(spaces.observations))]
        spaces = replace(spaces, available=np.array(masks, bool))
    action_mask = spaces.action_mask
    min_reward = min(
        reward for state, action in np.argwhere(action_mask) for _, _, reward, _ in env.P[state][action]
    )
    # A masked action is never taken, so its own reward must not set the cost of a missing rule.
    rows = [
        _sort_possible_outcomes(env.P[state][action]) if is_legal else [(1.0, state, min_reward, False)]
        for (state, action), is_legal in np.ndenumerate(action_mask)
    ]
    all_outcomes = [outcome for row in rows for outcome in row]
    probabilities, next_states, rewards, terminated = map(np.array, zip(*all_outcomes, strict=True))
    next_states = next_states.astype(np.uint32)
    if success_rule:
        is_success = [SuccessCriterion(success_rule).is_success(reward, None) for reward in rewards]
    else:
        is_success = [is_goal_state(env, state) for state in next_states.tolist()]
    terminal_endings = np.where(is_success, Ending.GOAL, Ending.TERMINATED)
    outcomes = TransitionTable(
        indptr=np.cumsum([0, *map(len, rows)], dtype=np.uint32),
        probability=probabilities.astype(float),
        next_state=next_states,
        observation=next_states,
        reward=rewards.astype(float),
        ending=np.where(terminated, terminal_endings, Ending.CONTINUES).astype(np.uint8),
    )
    start_states = np.flatnonzero(env.initial_state_distrib).astype(np.uint32)
    start_probabilities = np.array(env.initial_state_distrib[start_states], float)
    return POMDP(spaces, outcomes, InitialDistribution(start_probabilities, start_states, start_states))


def _sort_possible_outcomes(outcomes: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Return the outcomes that have a positive probability, with the most probable first."""
    return sorted((outcome for outcome in outcomes if outcome[0] > 0), key=lambda outcome: -outcome[0])
