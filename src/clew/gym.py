"""clew's worlds as Gymnasium environments, and controllers as policies. Import it to register them."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
lazy from PIL import Image

from clew.array_types import BoolArray
from clew.core.controller import Controller, ControllerLike, resolve_controller
from clew.core.gym_names import decode_action, encode_observation, flatten_observation, is_numeric_action
from clew.core.rule_table import NO_RULE
from clew.core.spaces import Ending, Spaces
from clew.display.colors import get_color
from clew.envs.grid.layout import SIDES
from clew.envs.grid.states import GridStates
from clew.errors import InputError
from clew.io.gym.spaces import make_observation_key
from clew.io.load import BUNDLED_MAZES, WorldLike, load_world
from clew.jit.random import Rng
from clew.simulation.proxies import SimulatorProxy
from clew.simulation.simulator import Simulator
lazy from clew.envs.grid.canvas import Canvas, render_text


class WorldEnv(gymnasium.Env[int, int]):
    """One task of a world with a known model. Observations and actions are indexes into `world.spaces`.

    Args:
        task: The index of the task.
        options: World options.
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, world: WorldLike, task: int = 0, render_mode: str | None = None, **options: Any
    ) -> None:
        self.world = load_world(world, **options)
        self.world.validate_solvable()
        self.task = self.world.get_task(task)
        self.max_steps = self.task.objective.max_steps
        self.render_mode = render_mode
        spaces = self.world.spaces
        self.observation_space = gymnasium.spaces.Discrete(len(spaces.observations))  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(len(spaces.actions))  # type: ignore[assignment]
        self._proxy = SimulatorProxy(Simulator.from_problem(self.task.problem, Rng.create()))
        self._action_mask = spaces.action_mask
        self._step_count = 0
        self._observation = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A world holds closures, which the standard pickler cannot serialize."""
        return _restore_env, (type(self), cloudpickle.dumps(vars(self)))

    @property
    def _observation_name(self) -> str:
        return self.world.spaces.observations[self._observation]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        simulator = self._proxy.simulator
        rng_states = self.np_random.integers(2**64, size=2, dtype=np.uint64)
        simulator.rng.state, simulator.start_rng.state = rng_states
        self._step_count = 0
        self._observation = self._proxy.reset()
        return self._observation, self._build_info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """A masked action changes nothing, and earns the reward of a step after a missing rule."""
        if not self.action_space.contains(action):
            raise InputError(f"There is no action {action!r} in {self.action_space}.")
        ending: int = Ending.CONTINUES
        if self._action_mask[self._observation, int(action)]:
            steps_left = self.max_steps - self._step_count
            self._observation, reward, ending, _ = self._proxy.step(int(action), steps_left)
        else:
            reward = self.task.problem.abort_reward
        self._step_count += 1
        info = self._build_info()
        if self.task.spaces.has_goal:
            info["is_success"] = ending == Ending.GOAL
        return self._observation, reward, ending != Ending.CONTINUES, self._step_count >= self.max_steps, info

    def action_masks(self) -> BoolArray:
        """Return whether each action is available at this step, as sb3-contrib expects."""
        return np.array(self._action_mask[self._observation])

    def _build_info(self) -> dict[str, Any]:
        action_mask = self._action_mask[self._observation].astype(np.int8)
        return {"name": self._observation_name, "action_mask": action_mask}

    def render(self) -> Any:
        if not self.render_mode:
            return None
        text = f"state {self.world.get_state_name(self._proxy.state)}, sees {self._observation_name}"
        if self.render_mode != "rgb_array":
            return text
        if self.world.grid_states is None:
            return np.array(render_text(text))
        return np.array(Image.open(io.BytesIO(self._render_grid(self.world.grid_states))))

    def _render_grid(self, grid_states: GridStates) -> bytes:
        """Return a PNG image of the map, with the agent's cell and heading."""
        state = self._proxy.state
        cell = grid_states.get_cell(state)
        canvas = Canvas(grid_states.grid)
        canvas.draw_markers(self.world.get_start_cells(self.task), self.task.goals)
        canvas.draw_ring(cell, "white", get_color(0), radius=0.38)
        if grid_states.heading is not None:
            canvas.draw_heading(cell, SIDES[grid_states.heading[state]], "white", length=0.3)
        return canvas.render_background()[0]


def _restore_env(env_class: type[WorldEnv], pickled_attributes: bytes) -> WorldEnv:
    env = env_class.__new__(env_class)
    vars(env).update(cloudpickle.loads(pickled_attributes))
    return env


class Policy:
    """A controller as a function from the observations of `env` to its actions.

    Call `reset` at the start of each episode.
    """

    def __init__(self, controller: ControllerLike, env: gymnasium.Env[Any, Any]) -> None:
        self.controller = resolve_controller(controller)
        self.node = 0
        self._env = env
        self._world_spaces = _find_world_spaces(self.controller, env)
        self._table = self._world_spaces and self.controller.to_table(self._world_spaces)
        self._get_key: Callable[[Any], Any] = encode_observation
        with suppress(InputError):  # A space of floats has no keys, but a tree can read it.
            self._get_key = make_observation_key(env.observation_space, type(env.unwrapped).__name__)

    def reset(self) -> None:
        self.node = 0

    def __call__(self, observation: Any) -> Any:
        """Return the next action. Raise LookupError if the controller has no rule for `observation`."""
        key = self._validate_observation(observation)
        if self._world_spaces and self._table:
            action = self._table.action.item(self.node, key)
            if action == NO_RULE:
                raise self._make_missing_rule_error(self._world_spaces.observations[key])
            self.node = self._table.target.item(self.node, key)
            return action
        name = str(key) if isinstance(key, int) else encode_observation(observation)
        rule = self.controller.rule(
            self.node, flatten_observation(observation) if self.controller.trees else name
        )
        if rule is None:
            raise self._make_missing_rule_error(name)
        self.node = rule.node
        return decode_action(rule.action, self._env.action_space.dtype)

    def _validate_observation(self, observation: Any) -> Any:
        """Return the key of `observation`, or raise InputError if it does not fit the observation space."""
        space = self._env.observation_space
        try:
            key = self._get_key(observation)
            if isinstance(space, gymnasium.spaces.Discrete):
                if not space.start <= int(key) < space.start + space.n:
                    raise ValueError("it is out of range")
            elif space.shape and np.shape(observation) != space.shape:
                raise ValueError(f"expected the shape {space.shape}")
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"The observation {observation!r:.100} does not fit {space!s:.100}: {error}."
            ) from error
        return key

    def _make_missing_rule_error(self, name: str) -> LookupError:
        return LookupError(f"Node {self.node} of the controller has no rule for {name}.")


def _find_world_spaces(controller: Controller, env: gymnasium.Env[Any, Any]) -> Spaces | None:
    """Return the spaces of a `WorldEnv` if `controller` uses their names.

    Return None if it uses Gymnasium's own values, and raise InputError if it uses neither.
    """
    has_numeric_actions = all(map(is_numeric_action, controller.actions))
    if isinstance(env.unwrapped, WorldEnv):
        spaces = env.unwrapped.world.spaces
        if not has_numeric_actions or set(controller.actions) <= set(spaces.actions):
            return spaces
    if not has_numeric_actions:
        raise InputError(
            f"The controller is for another world: it takes the action {controller.actions[0]!r}."
        )
    return None


gymnasium.register("clew/World-v0", "clew.gym:WorldEnv")
for _name in BUNDLED_MAZES:
    gymnasium.register(
        f"clew/{_name.title().replace('-', '')}-v0", "clew.gym:WorldEnv", kwargs={"world": _name}
    )
