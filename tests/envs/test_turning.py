"""Grids with `--moves turns`, `--misread` and `--crash`, as for a micromouse."""

import random

import gymnasium
import numpy as np
import pytest
from PIL import Image
from support import DOORS_MAZE, generate_maze_text, get_next_state_distribution, load_maze, run_cli

import clew
import clew.gym
from clew.registry import LEARNERS

ALWAYS_FORWARD = clew.Controller([{"*": ("forward", 0)}])
LOW_EFFORT = {"parameters": {"effort": 0.05}}


def get_initial_observation(world):
    return world.spaces.observations[world.tasks[0].model.initial.observation[0]]


def test_turn_transitions_and_egocentric_observations():
    world = load_maze("S.G/.##", moves="turns")
    assert world.spaces.actions == ("forward", "left", "right")
    assert [get_next_state_distribution(world, "0,0,east", action) for action in world.spaces.actions] == [
        {"1,0,east": 1},
        {"0,0,north": 1},
        {"0,0,south": 1},
    ]
    headings = ("north", "east", "south", "west")
    observations = [
        get_initial_observation(load_maze("S.G/.##", moves="turns", heading=heading)) for heading in headings
    ]
    assert observations == ["110", "100", "001", "011"]
    assert (
        get_initial_observation(load_maze("SG/.#", moves="turns", heading="east", sensor="neighbours"))
        == "G#.#####"
    )
    assert (
        clew.inspect(load_maze("S.G/.##", moves="turns", heading="any")).shortest_path == (3 + 2 + 3 + 4) / 4
    )


def test_misread_flips_each_bit_independently():
    world = load_maze("S.G", misread=0.1)
    initial = world.tasks[0].model.initial
    probabilities = {
        world.spaces.observations[observation]: probability
        for observation, probability in zip(initial.observation, initial.probability, strict=True)
    }
    assert [probabilities[name] for name in ("1011", "1010", "0100")] == pytest.approx(
        [0.9**4, 0.9**3 * 0.1, 0.1**4]
    )
    forward_if_clear = clew.Controller(
        [{f"{left}0{right}": ("forward", 0) for left in "01" for right in "01"}]
    )
    score = clew.evaluate(forward_if_clear, "maze.txt", moves="turns", heading="east", misread=0.1)
    assert score.success == pytest.approx(0.81)


@pytest.mark.parametrize("discount", [1, 0.9])
def test_crash_has_same_value_as_missing_rule(discount):
    world = load_maze("S../##G", moves="turns", heading="east", crash=True, max_steps=20, discount=discount)
    crash_score = clew.evaluate(ALWAYS_FORWARD, world)
    assert crash_score.endings["failure"] == 1
    assert crash_score.value == pytest.approx(clew.evaluate(clew.Controller([{}]), world).value)
    env = gymnasium.make("clew/World-v0", world=world)
    env.reset()
    _, rewards, terminations, _, _ = zip(*(env.step(0) for _ in range(3)), strict=True)
    assert terminations == (False, False, True)
    discounted_return = sum(reward * discount**step for step, reward in enumerate(rewards))
    assert discounted_return == pytest.approx(crash_score.value)


def sample_controller_nodes(rng):
    """Return two nodes of random rules that never drive into an observed wall."""

    def sample_rule(observation):
        actions = ["left", "right"] if observation[1] == "1" else ["forward"] * 4 + ["left"]
        return rng.choice(actions), rng.randrange(2)

    observations = [f"{code:03b}" for code in range(8)]
    return [{observation: sample_rule(observation) for observation in observations} for _ in range(2)]


def simulate_episode(rows, nodes, rng, *, misread, slip, max_steps):
    """Return whether an episode with crashes reaches the goal. This uses none of clew's code."""

    def get_free_neighbor(x, y, heading):
        dx, dy = [(0, -1), (1, 0), (0, 1), (-1, 0)][heading % 4]
        is_inside = 0 <= x + dx < len(rows[0]) and 0 <= y + dy < len(rows)
        return (x + dx, y + dy) if is_inside and rows[y + dy][x + dx] != "#" else None

    y, x = divmod("".join(rows).index("S"), len(rows[0]))
    heading = rng.randrange(4)
    node = 0
    for _ in range(max_steps):
        observation = ""
        for offset in (-1, 0, 1):
            is_wall = get_free_neighbor(x, y, heading + offset) is None
            is_misread = rng.random() < misread
            observation += "1" if is_wall != is_misread else "0"
        action, node = nodes[node][observation]
        if rng.random() < slip:
            action = rng.choice(["forward", "left", "right"])
        if action != "forward":
            heading += 1 if action == "right" else -1
        elif next_cell := get_free_neighbor(x, y, heading):
            x, y = next_cell
        else:
            return False
        if rows[y][x] == "G":
            return True
    return False


@pytest.mark.parametrize("seed", range(4))
def test_exact_success_matches_independent_simulation(seed):
    rows = generate_maze_text(seed, 3, 3, 0.2).split()
    rng = random.Random(seed)
    nodes = sample_controller_nodes(rng)
    options = {"misread": 0.1, "slip": 0.1, "max_steps": 30}
    world = load_maze("/".join(rows), moves="turns", heading="any", crash=True, **options)
    exact_success = clew.evaluate(clew.Controller(nodes), world).success
    sampled_success = np.mean([simulate_episode(rows, nodes, rng, **options) for _ in range(5000)])
    assert sampled_success == pytest.approx(exact_success, abs=0.025)


def test_optimal_return_with_crashes_matches_closed_form():
    world = load_maze("SG", sensor="position", crash=True, slip=0.4, max_steps=3)
    # East succeeds with probability 0.7. Any other move crashes, which is charged for all three steps.
    assert clew.inspect(world).optimal_return == pytest.approx(0.7 * 99 - 0.3 * 3)
    assert clew.learn(world).value == pytest.approx(0.7 * 99 - 0.3 * 3)


def test_planner_follows_shortest_path_despite_misreads_and_crashes():
    world = load_maze("S..#/##../G.#./#...", moves="turns", misread=0.05, crash=True)
    solution = clew.learn(world, **LOW_EFFORT)
    assert (solution.success, solution.mean_steps) == pytest.approx((1, clew.inspect(world).shortest_path))


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("noise", [{"misread": 0.02, "sensor": "walls"}, {"slip": 0.05}])
def test_every_learner_supports_turns_with_crashes(learner, noise):
    load_maze(DOORS_MAZE)
    limits = LOW_EFFORT if learner == "plan" else {"budget": 3000}
    solution = clew.solve("maze.txt", learner, moves="turns", crash=True, **noise, **limits)
    assert clew.evaluate(solution.path, "maze.txt").value == pytest.approx(solution.value)
    assert solution.value <= clew.inspect(solution.world).optimal_return + 1e-9
    assert solution.picture.exists()


def test_rendered_frame_depends_on_heading():
    load_maze("S.G")
    frames = []
    for heading in ("north", "east"):
        env = gymnasium.make(
            "clew/World-v0", world="maze.txt", moves="turns", heading=heading, render_mode="rgb_array"
        )
        env.reset()
        frames.append(env.render())
    assert not np.array_equal(*frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heading": "east"}, "needs --moves turns"),
        ({"misread": 0.1, "sensor": "position"}, "needs --sensor walls"),
        ({"moves": "6"}, "moves"),
    ],
)
def test_incompatible_options_are_rejected(options, message):
    with pytest.raises(clew.InputError, match=message):
        load_maze("S.G", **options)


def test_evaluate_sweeps_one_noise_option():
    load_maze("S.G")
    ALWAYS_FORWARD.save("c.json")
    sweep = clew.evaluate(
        "c.json", "maze.txt", moves="turns", heading="east", crash=True, slip=[0, 1], max_steps=2
    )
    assert [row["success"] for row in sweep["sweep"]] == pytest.approx([1, 1 / 9])
    command = "evaluate c.json maze.txt --moves turns --heading east --misread 0,0.01,0.05 --picture a.png"
    assert run_cli(*command.split()).output.count("100.00%") == 3
    assert Image.open("a.png").width > 500
    with pytest.raises(clew.InputError, match="slip and misread"):
        clew.evaluate("c.json", "maze.txt", slip="0,1", misread="0,1")
