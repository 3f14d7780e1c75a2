"""`plan` against QMDP with an exact belief filter, on generated worlds."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import clew
from clew.core.spaces import Ending
from clew.planning.mdp import build_stationary_mdp, compute_optimal_values
from clew.planning.value_iteration import compute_q_values

GOAL_REWARD = 100


def generate_world(seed, path):
    """Write a solvable maze, office or key-door grid to `path`. Return its world and a label."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["maze", "office", "key"])
    side = int(rng.integers(5, 25))
    options = {
        "slip": rng.choice([0, 0.001, 0.05, 0.1, 0.25]),
        "discount": rng.choice([1, 1, 0.999, 0.99, 0.95]),
        "sensor": rng.choice(["walls", "walls", "neighbours"]),
        "start": rng.choice([None, None, "any"]),
        "moves": rng.choice([4, 4, 4, 8]),
    }
    if kind == "office":
        options["door"] = {door: float(rng.choice([0.3, 0.8, 1])) for door in range(2)}
    label = f"{kind} {side} " + " ".join(f"{name}={value}" for name, value in options.items() if value)
    while True:
        if kind == "key":
            path.write_text(generate_key_door_grid(side, rng))
        else:
            shape = {"width": side, "height": side, "loops": rng.choice([0, 0.1, 0.4]), "room": 2 + side // 6}
            clew.generate(kind, seed=seed, doors=4, out=path, force=True, **shape)
        world = clew.load_world(path, **options)
        if not world.tasks[0].error:
            return world, label


def generate_key_door_grid(side, rng):
    """Return random blocks, with a wall and a door that separate the start and the key from the goal."""
    wall_column = side // 2
    cells = np.where(rng.random((side, side)) < 0.22, "#", ".")
    cells[:, wall_column] = "#"
    rows = rng.integers(side, size=4)
    start_column, key_column, goal_offset = rng.integers(wall_column, size=3)
    cells[rows, [start_column, key_column, wall_column, -1 - goal_offset]] = list("SKDG")
    return "\n".join(map("".join, cells))


def build_transition_matrices(model):
    """Return, for each action, the sparse matrix [next_state, state] of its nonterminal transitions."""
    outcomes = model.outcomes
    outcome_state, outcome_action = np.divmod(outcomes.get_row_indexes(), model.actions)
    nonterminal_probability = outcomes.probability * (outcomes.ending == Ending.CONTINUES)
    matrices = []
    for action in range(model.actions):
        probability = nonterminal_probability * (outcome_action == action)
        matrix = csr_array((probability, (outcomes.next_state, outcome_state)), (model.states, model.states))
        matrix.eliminate_zeros()
        matrices.append(matrix)
    return matrices


def simulate_qmdp(problem, rng, episode_count):
    """Return each episode's return, and whether it reached the goal. Ties between actions break at random.

    The episodes run in parallel, with one column of `beliefs` each. A state must determine its observation.
    """
    model = problem.model
    outcomes = model.outcomes
    q_values = compute_q_values(build_stationary_mdp(problem), compute_optimal_values(problem)).clip(-1e6)
    transition_matrices = build_transition_matrices(model)
    observation_by_state = np.zeros(model.states, int)
    observation_by_state[outcomes.next_state] = outcomes.observation
    # Each row's probabilities sum to 1, so row r covers the interval (r, r + 1].
    cumulative_probability = outcomes.probability.cumsum()

    states = rng.choice(model.initial.state, episode_count, p=model.initial.probability).astype(int)
    initial_belief = np.bincount(model.initial.state, model.initial.probability, model.states)
    beliefs = initial_belief[:, None].repeat(episode_count, axis=1)
    returns = np.zeros(episode_count)
    is_success = np.zeros(episode_count, bool)
    active_episodes = np.arange(episode_count)
    for step in range(problem.objective.step_limit):
        beliefs *= observation_by_state[:, None] == observation_by_state[states]
        beliefs /= beliefs.sum(axis=0)
        tie_breakers = 1e-9 * rng.random((len(active_episodes), model.actions))
        actions = (beliefs.T @ q_values + tie_breakers).argmax(axis=1)

        rows = states * model.actions + actions
        outcome_indexes = np.searchsorted(cumulative_probability, rows + rng.random(len(active_episodes)))
        outcome_indexes = outcome_indexes.clip(outcomes.indptr[rows], outcomes.indptr[rows + 1] - 1)
        returns[active_episodes] += problem.objective.discount**step * outcomes.reward[outcome_indexes]
        is_success[active_episodes] = outcomes.ending[outcome_indexes] == Ending.GOAL

        for action, matrix in enumerate(transition_matrices):
            beliefs[:, actions == action] = matrix @ beliefs[:, actions == action]
        is_active = outcomes.ending[outcome_indexes] == Ending.CONTINUES
        active_episodes = active_episodes[is_active]
        states = outcomes.next_state[outcome_indexes][is_active].astype(int)
        beliefs = beliefs[:, is_active]
        if not len(active_episodes):
            break
    return returns, is_success


def compare_on_world(seed, effort, episode_count):
    """Print one world's results, and return those that `main` summarizes."""
    with tempfile.TemporaryDirectory() as directory:
        world, label = generate_world(seed, Path(directory) / "world.txt")
    start_time = time.monotonic()
    solution = clew.learn(world, parameters={"effort": effort})
    seconds = time.monotonic() - start_time

    returns, is_success = simulate_qmdp(world.tasks[0].problem, np.random.default_rng(seed), episode_count)
    qmdp_cost = GOAL_REWARD - returns.mean()
    standard_error = returns.std() / episode_count**0.5
    relative_gain = (solution.value - returns.mean()) / qmdp_cost
    print(
        f"{relative_gain:+.2%} ± {standard_error / qmdp_cost:.2%} seed {seed}, {label}:",
        f"{solution.value:.2f} ≤ {solution.upper_bound:.2f},",
        f"{solution.success:.2%} against {is_success.mean():.0%}, {solution.nodes} nodes, {seconds:.1f} s",
        flush=True,
    )
    return {
        "gain as a fraction of QMDP's cost": relative_gain,
        "success": solution.success,
        "nodes": solution.nodes,
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world_count", nargs="?", type=int, default=200)
    parser.add_argument("effort", nargs="?", type=float, default=1)
    parser.add_argument("seeds", nargs="*", type=int, help="run only these, with ten times the episodes")
    arguments = parser.parse_args()
    episode_count = 4000 if arguments.seeds else 400
    seeds = arguments.seeds or range(arguments.world_count)
    results = [compare_on_world(seed, arguments.effort, episode_count) for seed in seeds]
    print("percentiles 0, 5, 25, 50, 75, 95 and 100")
    for name in results[0]:
        print(name, np.percentile([result[name] for result in results], [0, 5, 25, 50, 75, 95, 100]).round(4))


if __name__ == "__main__":
    main()
