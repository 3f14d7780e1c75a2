"""The time that clew adds to a Python environment's own, for the same sequence of calls."""

import time

import gymnasium

import clew
from clew.registry import configure_learner
from clew.training.train import TrainingBudget, train


class CallRecorder(gymnasium.Wrapper):
    """Records each call as (action, seed). The action of a reset is None."""

    def __init__(self, env):
        super().__init__(env)
        self.calls = []

    def reset(self, *, seed=None, options=None):
        self.calls.append((None, seed))
        return self.env.reset(seed=seed)

    def step(self, action):
        self.calls.append((action, None))
        return self.env.step(action)


def measure_training(env, learner, step_count):
    world = clew.load_world(env, stepped=True)
    return next(
        train(world, configure_learner(learner, {}), TrainingBudget(budget=step_count), seed=0)
    ).seconds


def measure_replay(env, calls):
    start_time = time.perf_counter()
    for action, seed in calls:
        if action is None:
            env.reset(seed=seed)
        else:
            env.step(action)
    return time.perf_counter() - start_time


def measure_overhead(env_id, learner, step_count):
    """Print the environment's time for each step, and clew's overhead. Each time is the minimum of three."""
    recorder = CallRecorder(gymnasium.make(env_id))
    measure_training(recorder, learner, step_count)
    training_times = []
    replay_times = []
    for _ in range(3):
        training_times.append(measure_training(gymnasium.make(env_id), learner, step_count))
        replay_times.append(measure_replay(gymnasium.make(env_id), recorder.calls))
    step_microseconds = min(replay_times) / step_count * 1e6
    overhead = min(training_times) / min(replay_times) - 1
    print(f"{learner:12}{env_id:32}{step_microseconds:6.1f} µs a step, plus {overhead:4.0%}")


def measure_overheads(step_count=50_000):
    for learner in ("q-learning", "drga"):
        measure_overhead("FrozenLake8x8-v1", learner, step_count)
        measure_overhead("CliffWalking-v1", learner, step_count)
    measure_overhead("minigrid:MiniGrid-Empty-5x5-v0", "q-learning", step_count // 10)
