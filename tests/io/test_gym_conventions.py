"""The forms of rewards, observations, actions and masks in Gymnasium environments, and their errors."""

import gymnasium
import numpy as np
import pytest
from corridor_envs import Corridor, make_corridor, make_masked_corridor
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import clew
from clew.gym import Policy

ALWAYS_FORWARD = clew.Controller([{"*": ("1", 0)}])


def replace_step_value(index, convert):
    """Return a corridor whose `step` passes its value at `index` through `convert`."""

    def convert_step(self, *values):
        return (*values[:index], convert(values[index]), *values[index + 1 :])

    return make_corridor(convert_step=convert_step)


def observe_as(space, convert):
    return make_corridor(observation_space=space, get_observation=lambda self: convert(self.position))


def overwrite_action(self, action):
    is_forward = action[0] == 1
    action[:] = 0
    return is_forward


def mask_in_info(action_space, mask, legal_action):
    return make_masked_corridor(
        action_space, legal_action.__eq__, get_info=lambda self: {"action_mask": mask}
    )


def mask_in_method(action_space, mask, legal_action):
    return make_masked_corridor(action_space, legal_action.__eq__, action_masks=lambda self: mask)


VALID_ENVS = {
    "array reward": replace_step_value(1, lambda reward: np.array([reward])),
    "float32 reward": replace_step_value(1, np.float32),
    "array terminated": replace_step_value(2, lambda flag: np.array([flag])),
    "None info": make_corridor(get_info=lambda self: None),
    "None mask": make_corridor(get_info=lambda self: {"action_mask": None}),
    "array in Discrete": observe_as(Discrete(4), lambda position: np.array([position])),
    "list in int8 Box": observe_as(Box(0, 3, (1,), np.int8), lambda position: [position]),
    "int32 actions": make_corridor(
        action_space=MultiDiscrete([2, 2], dtype=np.int32), is_forward=lambda self, action: action[0] == 1
    ),
    "action modified in place": make_corridor(
        action_space=MultiDiscrete([2, 2]), is_forward=overwrite_action
    ),
    "list mask": mask_in_info(Discrete(3, start=-1), [False, False, True], 1),
    "tuple mask": mask_in_info(MultiDiscrete([2, 2]), (np.int8([0, 1]), np.int8([1, 0])), [1, 0]),
    "ragged list mask": mask_in_info(MultiDiscrete([2, 3]), [[0, 1], [0, 1, 0]], [1, 1]),
    "joint mask": mask_in_info(MultiDiscrete([2, 3]), np.arange(6) == 5, [1, 2]),
    "nested mask": mask_in_info(
        MultiDiscrete([[2, 2], [2, 3]]), (([0, 1], [1, 0]), ([0, 1], [0, 0, 1])), [[1, 0], [1, 2]]
    ),
    "mask method": mask_in_method(Discrete(3), np.array([False, True, False]), 1),
    "wrapped mask method": gymnasium.wrappers.TimeLimit(mask_in_method(Discrete(2), [0, 1], 1), 9),
    "concatenated mask method": mask_in_method(MultiDiscrete([2, 2]), np.array([0, 1, 1, 0], bool), [1, 0]),
    "mask in observation": make_masked_corridor(
        Discrete(2),
        lambda action: action == 1,
        observation_space=Dict(observation=Discrete(4), action_mask=MultiBinary(2)),
        get_observation=lambda self: {"observation": self.position, "action_mask": np.int8([0, 1])},
    ),
}


@pytest.mark.parametrize("name", VALID_ENVS)
def test_environment_convention_gives_optimal_return(name):
    env = VALID_ENVS[name]
    solution = clew.learn(env, "q-learning", episodes=200)
    assert solution.value == 8
    policy = Policy(solution.controller, env)
    observation, _ = env.reset()
    for _ in range(3):
        observation, _, terminated, _, _ = env.step(policy(observation))
    assert terminated


def test_boolean_and_integer_forms_of_observation_each_get_a_rule():
    env = make_corridor(
        observation_space=MultiBinary(1),
        get_observation=lambda self: np.zeros(1, bool if self.step_count else np.int8),
    )
    assert clew.learn(env, "q-learning", episodes=50).controller.observations == ["[0]", "[false]"]


def raise_error(self, *arguments, **keywords):
    raise RuntimeError("lost connection")


INVALID_ENVS = {
    "reward None": replace_step_value(1, lambda reward: None),
    "reward array.*one number": replace_step_value(1, lambda reward: np.array([reward, 0])),
    "reward nan": replace_step_value(1, lambda reward: np.nan),
    "`terminated`.*one boolean": replace_step_value(2, lambda flag: np.array([flag, flag])),
    "info 'none'": replace_step_value(4, lambda info: "none"),
    r"observation 0\.5.*Discrete.*float64": observe_as(Discrete(4), lambda position: position + 0.5),
    "MultiDiscrete.*float64": observe_as(MultiDiscrete([4]), lambda position: np.array([position / 2])),
    "Tuple.*float64": observe_as(Tuple([Discrete(4)]), lambda position: (position / 2,)),
    "Dict.*float64": observe_as(Dict(x=Discrete(4)), lambda position: {"x": position / 2}),
    "observation None": observe_as(Discrete(4), lambda position: None),
    "do not fit in int8": observe_as(Box(0, 9, (1,), np.int8), lambda position: np.array([256 * position])),
    r"expected the keys \['x'\]": observe_as(Dict(x=Discrete(4)), lambda position: {"x": 0, "y": position}),
    "outside its space": observe_as(Discrete(2), int),
    "a tuple with one mask": mask_in_info(MultiDiscrete([2, 2]), np.int8([0, 1, 1, 0]), [1, 0]),
    "only 0 and 1": mask_in_info(Discrete(2), np.array([-np.inf, 0]), 1),
    "allow at least one": mask_in_info(Discrete(2), [0, 0], 1),
    "`step` raised RuntimeError: lost connection": make_corridor(step=raise_error),
    "`reset` raised RuntimeError: lost connection": make_corridor(reset=raise_error),
    "`action_masks` raised RuntimeError": make_corridor(action_masks=raise_error),
    "vector environment": gymnasium.vector.SyncVectorEnv([Corridor, Corridor]),
    "is a class": Corridor,
    "`observation_space`": make_corridor(observation_space=None),
}


@pytest.mark.parametrize("message", INVALID_ENVS)
def test_invalid_environment_raises_error_with_cause(message):
    with pytest.raises(clew.InputError, match=message):
        clew.evaluate(
            clew.Controller([{"*": ("[1,0]" if "one mask" in message else "1", 0)}]), INVALID_ENVS[message]
        )


def test_error_in_close_is_reported_unless_an_earlier_error_is():
    gymnasium.register("BadClose-v0", lambda: make_corridor(close=raise_error))
    gymnasium.register("BadStepAndClose-v0", lambda: make_corridor(close=raise_error, step=raise_error))
    with pytest.raises(clew.InputError, match="`close` raised RuntimeError: lost connection"):
        clew.evaluate(ALWAYS_FORWARD, "gym:BadClose-v0")
    with pytest.raises(clew.InputError, match=r"^The environment's `step` raised"):
        clew.evaluate(ALWAYS_FORWARD, "gym:BadStepAndClose-v0")


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (Discrete(4), 1.5),
        (Discrete(4), "1"),
        (Discrete(4), -1),
        (Discrete(4), (1, {})),
        (MultiDiscrete([4, 4]), [1]),
        (Tuple([Discrete(4), Discrete(4)]), (1,)),
        (Dict(x=Discrete(4)), {"y": 1}),
    ],
)
def test_policy_rejects_observation_of_wrong_form(space, observation):
    with pytest.raises(clew.InputError, match="does not fit"):
        Policy(ALWAYS_FORWARD, observe_as(space, int))(observation)
