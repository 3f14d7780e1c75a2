"""Small worlds and plain reference computations that several test files use."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import clew
from clew.agents.base import Learner
from clew.cli.main import main
from clew.core.spaces import Ending
from clew.jit.random import spawn_rngs
from clew.training.train import build_brief

FAULTS_DIRECTORY = Path(__file__).with_name("faults")
DOORS_MAZE = (
    "+---+---+---+/| S 1   2   |/+   +-3-+   +/| K |     D |/+   +---+   +/|       | G |/+---+---+---+"
)
TIGER_POMDP = """discount: 0.95
values: reward
states: L R
actions: listen left right
observations: hear-L hear-R
T: * uniform
T: listen identity
O: * uniform
O: listen
0.85 0.15
0.15 0.85
R: listen : * : * : * -1
R: left : L : * : * -100
R: left : R : * : * 10
R: right : L : * : * 10
R: right : R : * : * -100
"""


def load_maze(text, **options):
    """Write `text`, whose rows may be separated by slashes, to maze.txt, and load it."""
    Path("maze.txt").write_text(text.replace("/", "\n"))
    return clew.load_world("maze.txt", **options)


def generate_maze_text(seed, width=5, height=4, wall_probability=0.25):
    """Return a random block maze that is solvable."""
    rng = np.random.default_rng(seed)
    while True:
        cells = np.where(rng.random(width * height) < wall_probability, "#", ".")
        cells[rng.choice(width * height, 2, replace=False)] = ["S", "G"]
        text = "\n".join("".join(row) for row in cells.reshape(height, width))
        if not load_maze(text).tasks[0].error:
            return text


def create_brief(world, seed=0):
    """Return the brief for the first task, with the default side information."""
    return build_brief(world, 0, Learner(), spawn_rngs(seed, 1)[0])


def get_outcome_indexes(model, state, action):
    row = state * model.actions + action
    return range(model.outcomes.indptr[row], model.outcomes.indptr[row + 1])


def get_next_state_distribution(world, state_name, action_name, task_index=0):
    """Return {next state's name: probability}."""
    model = world.tasks[task_index].model
    state = next(state for state in range(model.states) if world.get_state_name(state) == state_name)
    distribution = defaultdict(float)
    for index in get_outcome_indexes(model, state, world.spaces.actions.index(action_name)):
        distribution[world.get_state_name(model.outcomes.next_state[index])] += model.outcomes.probability[
            index
        ]
    return dict(distribution)


def score_by_recursion(controller, task):
    """Return (success, value), by enumerating every outcome of every step."""
    model = task.model
    outcomes = model.outcomes
    spaces = model.spaces
    step_limit = task.objective.step_limit
    discount = task.objective.discount
    # A missing rule earns this on each remaining step.
    min_reward = min(outcomes.reward.min(), 0) if outcomes.ending.any() else outcomes.reward.min()

    def score_from(state, observation, node, step):
        if step == step_limit:
            return np.zeros(2)
        rule = controller.rule(node, spaces.observations[observation])
        action = None if rule is None else spaces.actions.index(rule.action)
        if action is None or not spaces.action_mask[observation, action]:
            return np.array([0, sum(min_reward * discount**delay for delay in range(step_limit - step))])
        expected_score = np.zeros(2)
        for index in get_outcome_indexes(model, state, action):
            score = np.array([outcomes.ending[index] == Ending.GOAL, outcomes.reward[index]], float)
            if outcomes.ending[index] == Ending.CONTINUES:
                next_score = score_from(
                    outcomes.next_state[index], outcomes.observation[index], rule.node, step + 1
                )
                score += next_score * [1, discount]
            expected_score += outcomes.probability[index] * score
        return expected_score

    return sum(
        probability * score_from(state, observation, node=0, step=0)
        for probability, state, observation in zip(*model.initial, strict=True)
    )


def run_cli(*arguments):
    """Run the `clew` command in this process, and return Click's result."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def read_tsv(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))
