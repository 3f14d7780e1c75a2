"""The `pilot` learner and `clew.Pilot` against their baselines, on maps that are wrong."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import replanner
from baselines import DATA_DIRECTORY, SHARED_DIRECTORY

import clew
from clew.envs.grid.layout import MOVES
from clew.registry import configure_learner
from clew.training.train import TrainingBudget, train

TD_PARAMETER_GRID = [
    {"alpha": alpha, "epsilon": epsilon, "final_epsilon": final_epsilon}
    for alpha in (0.1, 0.5, 0.9)
    for epsilon, final_epsilon in ((0.1, 0.1), (0.1, 0), (0.02, 0), (0, 0))
]
# (learner, parameters) for each setting of the papers' learners that is tried.
BASELINE_SETTINGS = [
    *(
        ("dyna-q", parameters | {"model": model})
        for parameters, model in itertools.product(TD_PARAMETER_GRID, ("last", "counts"))
    ),
    *(
        (learner, parameters | {"stretch": stretch})
        for learner, parameters, stretch in itertools.product(("gdq", "darling"), TD_PARAMETER_GRID, (1, 1.5))
    ),
]
REPLANNER_FAILURE_LIMITS = (1, 2, 3, 5, 8, 13, 21, 34)
TUNING_SEEDS = range(1000, 1008)  # Disjoint from the seeds that are reported.
MICROMOUSE_MAZES = (
    "alljapan-001-1980",
    "alljapan-045-2024-exp-fin",
    "apec2019",
    "br2025-robochallenge-day1",
    "uk2011follower",
)


def compare_regrets(label, world, seed_count, episode_count, tuning_seeds):
    """Print the regret of pilot, of the tuned replanner, and of the best of BASELINE_SETTINGS."""

    def compute_learner_regrets(name, parameters, seeds):
        learner = configure_learner(name, parameters)
        runs = (train(world, learner, TrainingBudget(episodes=episode_count), seed) for seed in seeds)
        return np.array([sum(result.compute_regret() for result in run) for run in runs])

    def compute_replanner_regrets(failure_limit, seeds):
        return np.array(
            [replanner.compute_regret(world, failure_limit, seed, episode_count) for seed in seeds]
        )

    best_setting = min(
        BASELINE_SETTINGS, key=lambda setting: compute_learner_regrets(*setting, tuning_seeds).mean()
    )
    best_limit = min(
        REPLANNER_FAILURE_LIMITS, key=lambda limit: compute_replanner_regrets(limit, TUNING_SEEDS).mean()
    )
    seeds = range(seed_count)
    regrets_by_name = {
        "pilot": compute_learner_regrets("pilot", {}, seeds),
        f"replanner, failure limit {best_limit}": compute_replanner_regrets(best_limit, seeds),
        str(best_setting): compute_learner_regrets(*best_setting, seeds),
    }
    for name, regrets in regrets_by_name.items():
        standard_error = regrets.std(ddof=1) / seed_count**0.5
        print(f"{label}, {name}: {regrets.mean():,.0f} ± {2 * standard_error:,.0f}", flush=True)


def find_solvable_world(generate_world):
    """Return the first solvable result of `generate_world(rng)`, over the seeds 0, 1, 2 and so on."""
    worlds = (generate_world(np.random.default_rng(seed)) for seed in itertools.count())
    return next(world for world in worlds if not any(task.error for task in world.tasks))


def build_changed_office(seed):
    """Return an office with ten goals, and two stuck doors and eight partitions that its map lacks."""
    believed_path = f"believed{seed}.txt"
    believed_text = clew.generate("office", width=40, height=40, seed=seed, loops=0.7, out=believed_path)

    def generate_true_world(rng):
        rows = [list(row) for row in believed_text.splitlines()]
        for _ in range(8):
            x, y = rng.integers(1, 34, 2)
            for row in rows[2 * y + 1 : 2 * y + 13 : 2]:  # The west sides of six cells in a column.
                if row[4 * x] == " ":
                    row[4 * x] = "|"
        Path("true.txt").write_text("\n".join(map("".join, rows)))
        stuck_doors = dict.fromkeys(rng.choice(10, 2, replace=False).tolist(), 0)
        goals = rng.integers(1, 39, (10, 2)).tolist()
        return clew.load_world("true.txt", believe=believed_path, door=stuck_doors, goal=goals, slip=0.05)

    return find_solvable_world(generate_true_world)


def build_changed_maze(path):
    """Return the maze at `path` with three walls that the believed map lacks. One is on the best route."""
    believed_world = clew.load_world(path)
    grid = believed_world.grid_states.grid
    controller = clew.learn(believed_world, "plan", seconds=0.2).controller
    route = [tuple(map(int, line.split(","))) for line in clew.export(controller, "waypoints").split()[1:]]

    def generate_true_world(rng):
        rows = [list(row) for row in path.read_text().splitlines()]
        route_index = rng.integers(1, len(route) - 2)
        random_cells = rng.integers(1, min(grid.free.shape) - 2, (2, 2)).tolist()
        edges = [route[route_index : route_index + 2], *(((x, y), (x + 1, y)) for x, y in random_cells)]
        for (x, y), (next_x, next_y) in edges:
            if grid.walls is None:  # A block maze.
                rows[y][x] = "#" if rows[y][x] == "." else rows[y][x]
            elif x == next_x:
                rows[y + next_y + 1][4 * x + 1 : 4 * x + 4] = "---"
            else:
                rows[2 * y + 1][2 * (x + next_x) + 2] = "|"
        Path("true.txt").write_text("\n".join(map("".join, rows)))
        return clew.load_world("true.txt", believe=path)

    return find_solvable_world(generate_true_world)


def compare_on_doors(seed_count):
    for door_probabilities in ({3: 0}, {3: 0.05, 0: 0}, {}):
        world = clew.load_world("doors", door=door_probabilities)
        label = f"doors {door_probabilities}"
        compare_regrets(label, world, seed_count, episode_count=1000, tuning_seeds=TUNING_SEEDS)


def compare_on_offices(seed_count):
    for seed in (1, 2):
        world = build_changed_office(seed)
        compare_regrets(f"office {seed}", world, seed_count, episode_count=100, tuning_seeds=TUNING_SEEDS[:1])


def compare_with_wall_sensor(seed_count):
    """Print the median steps to the first goal of pilot, which has a wrong map, and scout, which has none."""

    def compute_median_steps(world, name):
        learner = configure_learner(name, {})
        results = (
            next(train(world, learner, TrainingBudget(budget=3000), seed)) for seed in range(seed_count)
        )
        return np.median([result.history.steps_to_first_goal or np.inf for result in results])

    ratios = []
    for path in (
        SHARED_DIRECTORY / "mazes" / "reuse.txt",
        *(DATA_DIRECTORY / "micromouse" / f"{name}.txt" for name in MICROMOUSE_MAZES),
    ):
        world = build_changed_maze(path)
        pilot_steps = compute_median_steps(world, "pilot")
        scout_steps = compute_median_steps(world, "scout")
        ratios.append(scout_steps / pilot_steps)
        print(
            f"{path.stem}: {pilot_steps:g} against {scout_steps:g};",
            f"the shortest path is {clew.inspect(world).shortest_path}",
            flush=True,
        )
    print(f"geometric mean: {np.exp(np.mean(np.log(ratios))):.1f}×")


def simulate_lidar(is_free, frame, x, y):
    """Cast 360 rays of 80 cells from the cell (x, y). Return the blocked and the free points, in meters."""
    ray_offsets = np.exp(1j * np.radians(np.arange(360)))[:, None] * np.arange(1, 81)
    columns = x + np.rint(ray_offsets.real).astype(int)
    rows = y + np.rint(ray_offsets.imag).astype(int)
    is_obstacle = ~is_free[rows, columns]
    hit_counts = is_obstacle.cumsum(axis=1)

    def list_points(mask):
        cells = np.unique(columns[mask] + 1j * rows[mask])
        xs, ys = frame.to_points(cells.real, cells.imag)
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    return list_points(is_obstacle & (hit_counts == 1)), list_points(hit_counts == 0)


def measure_tick_latency():
    """Time `see` plus `act` in the Willow Garage map, with a blocked corridor and 150 unmapped boxes."""
    path = next((DATA_DIRECTORY / "ros" / "willow_garage").glob("*.yaml"))
    start = (4.7, 20.3)
    goal = (51.7, 44.9)
    grid = clew.load_world(path, block="38,47,39,54", start=start, goal=goal).grid_states.grid
    frame = grid.frame
    is_free = np.pad(grid.free, (0, 100))  # Rays that leave the map on any side index this padding.
    for y, x in np.random.default_rng(0).choice(np.argwhere(is_free), 150):
        is_free[y : y + 3, x : x + 3] = False

    pilot = clew.Pilot(path, start=start, goal=goal)
    x, y = frame.to_cell(*start)
    seconds_by_container = {list: [], np.array: []}
    for container, destination in itertools.product([np.array, list], [goal, start]):
        pilot.head_for(frame.to_meters(*frame.to_cell(*destination)))
        for _ in range(10_000):
            blocked_points, free_points = map(container, simulate_lidar(is_free, frame, x, y))
            start_time = time.perf_counter()
            pilot.see(blocked_points, free_points)
            action = pilot.act(frame.to_meters(x, y))
            seconds_by_container[container].append(time.perf_counter() - start_time)
            x, y = np.add((x, y), MOVES.get(action, (0, 0)))
            assert is_free[y, x]
            if pilot.observe(frame.to_meters(x, y), bumped=False):
                break
        assert pilot.status == "arrived"
    for container, seconds in seconds_by_container.items():
        milliseconds = np.percentile(seconds, [50, 99, 100]).round(5) * 1e3
        print(
            f"willow, scans as {container.__name__}: {len(seconds)} steps;",
            f"median, 99% and worst {milliseconds} ms",
        )


def compare_on_deliveries():
    """Compare `clew.Pilot` with replanning A*, in buildings whose maps are out of date."""
    subprocess.run([sys.executable, "deliveries.py"], cwd=SHARED_DIRECTORY / "suites", check=True)


GROUPS = {
    "doors": compare_on_doors,
    "offices": compare_on_offices,
    "walls": compare_with_wall_sensor,
    "willow": lambda seed_count: measure_tick_latency(),
    "deliveries": lambda seed_count: compare_on_deliveries(),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("seed_count", nargs="?", type=int, default=40, help="for doors, offices and walls")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        GROUPS[arguments.group](arguments.seed_count)


if __name__ == "__main__":
    main()
