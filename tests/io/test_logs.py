"""Logs: reading, recording, and planning from them."""

import itertools
import json
from pathlib import Path

import pytest
from memory_envs import RecallEnv
from support import load_maze, run_cli

import clew
from clew.evaluation.log_split import LogSplit
from clew.io.logs.roles import RECORDED_COLUMNS

HEADER = "episode,observation,action,reward,next_observation,terminated,truncated\n"
TWO_STEP_LOG = HEADER + "0,a,go,-0.5,b,False,False\n0,b,go,2,c,True,False\n"


def test_recorded_controller_follows_shortest_path_unless_noise_is_set():
    controller = clew.learn("small").controller
    assert clew.record("small", steps=280, out="own.csv", controller=controller).episodes == 10
    assert clew.record("small", steps=280, out="noisy.csv", controller=controller, noise=0.5).episodes < 10


def test_controller_with_memory_is_learned_from_log():
    clew.record(RecallEnv(), steps=2000, out="log.csv")
    result = json.loads(
        run_cli("solve", "log.csv", "--out", "out", "--model-out", "model.POMDP", "--json").stdout
    )
    assert (result["estimated"], result["exact"], result["steps"]) == (True, False, 0)
    assert result["intervals"]["value"][0] <= 1 <= result["intervals"]["value"][1] < 1.1
    assert clew.evaluate("out/controller.json", RecallEnv()).value == 1
    assert clew.evaluate("out/controller.json", "log.csv").value == pytest.approx(1, abs=0.01)
    # The written model has discount 0.99, and an extra opening step.
    assert clew.learn("model.POMDP").value == pytest.approx(0.99**5, abs=0.01)
    assert Path("out/model.png").read_bytes().startswith(b"\x89PNG")


def test_confidence_interval_covers_true_value():
    world = load_maze("S../.#./..G", slip=0.3, sensor="position", max_steps=30)
    covered_count = 0
    for seed in range(12):
        clew.record(world, steps=4000, out="log.csv", seed=seed, force=True)
        solution = clew.learn("log.csv", seed=seed)
        low, high = solution.intervals["value"]
        covered_count += low <= clew.evaluate(solution.controller, world).value <= high
        assert high - low < (solution.value - solution.baseline) / 2
    assert covered_count >= 11


def test_plan_avoids_action_with_little_evidence():
    frequent_rows = [f"{episode},s,walk,{0.8 + episode % 2 / 5},end,True,False\n" for episode in range(200)]
    rare_rows = [f"lucky{episode},s,leap,1,end,True,False\n" for episode in range(2)]
    penalty_rows = [
        f"{kind}{episode},t,leap,-20,{end},{end == 'end'},False\n"
        for episode in range(20)
        for kind, end in (("x", "end"), ("y", "t"))
    ]
    Path("log.csv").write_text("".join([HEADER, *frequent_rows, *rare_rows, *penalty_rows]))
    assert clew.learn("log.csv").controller.rule(0, "s").action == "walk"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "q-learning"}, "cannot be acted in"),
        ({"learner": "plan"}, "only a log"),
        ({"budget": 5}, "no step"),
    ],
)
def test_options_that_need_model_or_simulator_are_rejected(options, message):
    Path("log.csv").write_text(TWO_STEP_LOG)
    with pytest.raises(clew.InputError, match=message):
        clew.learn("log.csv", **options)


def test_log_with_turns_keeps_observation_names():
    clew.record("small", moves="turns", steps=600, out="log.csv")
    world = clew.load_world("small", moves="turns")
    assert set(clew.load_world("log.csv").spaces.observations) <= set(world.spaces.observations)


@pytest.mark.parametrize("steps", [300, 2000])
def test_short_log_with_few_goal_episodes_gives_optimal_controller(steps):
    Path("corridor.txt").write_text("S......G\n")
    assert clew.record("corridor.txt", sensor="position", steps=steps, out="log.csv").episodes < 64
    solution = clew.learn("log.csv")
    assert clew.evaluate(solution.controller, "corridor.txt", sensor="position").mean_steps == 7
    assert solution.intervals["value"][1] <= 99


def make_dataset(episodes):
    rows = [
        f"{episode_index},{observation},go,-1,{next_observation},{next_observation == 'end'},False,"
        f"{next_observation == 'end'}"
        for episode_index, observations in enumerate(episodes)
        for observation, next_observation in itertools.pairwise(observations)
    ]
    Path("log.csv").write_text("\n".join([",".join([*RECORDED_COLUMNS, "success"]), *rows]))
    return clew.load_world("log.csv").tasks[0].dynamics


@pytest.mark.parametrize("other_episode_count", [1, 9, 99])
def test_only_goal_episode_is_never_held_out(other_episode_count):
    dataset = make_dataset([[*"ab" * 20, "end"]] + ["ab" * 5] * other_episode_count)
    for seed in range(12):
        assert LogSplit(dataset, seed).training_steps.is_terminal.sum() == 1
    with pytest.raises(clew.InputError, match="one episode"):
        LogSplit(make_dataset([[*"ab" * 20, "end"]]), 0)


def test_recording_keeps_finished_episodes_if_environment_raises():
    class FailingEnv(RecallEnv):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.step_count == 2003:
                raise RuntimeError("disconnected")
            return super().step(action)

    with pytest.raises(Exception, match="disconnected"):
        clew.record(FailingEnv(), steps=5000, out="log.csv")
    assert not Path("log.csv").exists()
    (partial_path,) = Path().glob("partial-*/log.csv")
    assert len(partial_path.read_text().splitlines()) == 1 + 2000
