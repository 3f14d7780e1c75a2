"""Q-learning on FrozenLake 8x8 against a NumPy loop and MushroomRL, in steps per CPU second.

Each `prepare_*` function does the untimed setup, and returns a function that trains and returns its steps.
"""

import time

import gymnasium
import numpy as np
lazy from mushroom_rl.algorithms.value import QLearning
lazy from mushroom_rl.core import Core
lazy from mushroom_rl.environments import FiniteMDP
lazy from mushroom_rl.policy import EpsGreedy
lazy from mushroom_rl.utils.parameters import Parameter

import clew

ENV_ID = "FrozenLake8x8-v1"
STATE_COUNT = 64
ACTION_COUNT = 4
ALPHA = 0.1
EPSILON = 0.1
GAMMA = 0.99


def prepare_clew(step_count):
    """clew gets 1,000 times `step_count`, so that it runs for long enough to be timed."""
    world = clew.load_world(f"gym:{ENV_ID}")
    parameters = {"alpha": ALPHA, "epsilon": EPSILON, "gamma": GAMMA}
    clew.learn(world, "q-learning", budget=1)  # Compile before timing.
    return lambda: clew.learn(world, "q-learning", budget=1000 * step_count, parameters=parameters).steps


def prepare_numpy(step_count):
    env = gymnasium.make(ENV_ID)
    rng = np.random.default_rng(0)
    q_values = np.zeros((STATE_COUNT, ACTION_COUNT))

    def train():
        state, _ = env.reset(seed=0)
        for _ in range(step_count):
            if rng.random() < EPSILON:
                action = rng.integers(ACTION_COUNT)
            else:
                action = rng.choice(np.flatnonzero(q_values[state] == q_values[state].max()))
            next_state, reward, terminated, truncated, _ = env.step(action)
            target = reward if terminated else reward + GAMMA * q_values[next_state].max()
            q_values[state, action] += ALPHA * (target - q_values[state, action])
            state = env.reset()[0] if terminated or truncated else next_state
        return step_count

    return train


def prepare_mushroom_rl(step_count):
    transitions, rewards = np.zeros((2, STATE_COUNT, ACTION_COUNT, STATE_COUNT))
    for state, outcomes_by_action in gymnasium.make(ENV_ID).unwrapped.P.items():
        for action, outcomes in outcomes_by_action.items():
            if len(outcomes) == 1:  # A terminal state, which MushroomRL marks by having no transitions.
                continue
            for probability, next_state, reward, _ in outcomes:
                transitions[state, action, next_state] += probability
                rewards[state, action, next_state] = reward
    mdp = FiniteMDP(transitions, rewards, np.eye(STATE_COUNT)[0], gamma=GAMMA, horizon=200)
    core = Core(QLearning(mdp.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA)), mdp)

    def train():
        core.learn(n_steps=step_count, n_steps_per_fit=1, quiet=True)
        return step_count

    return train


def measure_learning_rates(step_count=50_000):
    implementations = {"clew": prepare_clew, "NumPy": prepare_numpy, "MushroomRL": prepare_mushroom_rl}
    rates = {}
    for name, prepare in implementations.items():
        try:
            train = prepare(step_count)
        except ImportError as error:
            print(f"skipping {name}: {error}")
            continue
        start_time = time.process_time()
        rates[name] = train() / (time.process_time() - start_time)
        print(f"{name:14}{rates[name]:14,.0f}{rates['clew'] / rates[name]:8,.0f}×")
