"""`plan` against recorded values, and against an agent that observes its position.

Usage: plan.py [PART ...]
"""

import csv
import sys
from pathlib import Path

from baselines import DATA_DIRECTORY

import clew


def read_reference_rows(relative_path):
    with (DATA_DIRECTORY / relative_path).open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def plan_and_print(path, reference, **options):
    """Plan for the world at `path`, and print the result before the text `reference`."""
    solution = clew.learn(path, "plan", **options)
    figures = [f"{solution.value:.4f} ≤ {solution.upper_bound:.4f}"]
    if solution.mean_steps:
        figures += [f"success {solution.success:.4f}", f"{solution.mean_steps:.3f} steps"]
    minimal_note = " (minimal)" if solution.minimal else ""
    figures.append(f"{solution.nodes} nodes{minimal_note} in {solution.seconds:.1f} s")
    print(f"{Path(path).name}: {', '.join(figures)}; {reference}", flush=True)


def compare_with_sarsop():
    for row in read_reference_rows("pomdp/SARSOP.tsv"):
        reference = f"SARSOP {row['lower_10_s']}, {row['lower_100_s']}, {row['upper']}"
        plan_and_print(DATA_DIRECTORY / "pomdp" / row["file"], reference)


def compare_with_saynt():
    for row in read_reference_rows("drn/VALUES.tsv"):
        solution = clew.learn(DATA_DIRECTORY / "drn" / row["file"], property=row["property"], seconds=30)
        print(
            f"{row['file']}: {solution.property_value:.5g}, {solution.nodes} nodes,",
            f"{solution.rule_count} rules;",
            f"SAYNT {row['small']} and {row['large']}",
            flush=True,
        )


def compare_with_paynt():
    for row in read_reference_rows("pomdp/VALUES.tsv"):
        if row["paynt_value"]:
            path = DATA_DIRECTORY / "pomdp" / row["file"]
            plan_and_print(path, f"PAYNT {row['paynt_value']}", nodes=row["paynt_nodes"])


def solve_classic_mazes():
    for row in read_reference_rows("classic/VALUES.tsv"):
        if published_steps := row["best_published_with_neighbours_sensor"]:
            path = DATA_DIRECTORY / "classic" / row["file"]
            plan_and_print(path, f"published {published_steps}", start="any", moves=8, sensor="neighbours")


def solve_micromouse_mazes():
    for row in read_reference_rows("micromouse/VALUES.tsv"):
        if row["shortest_path"].isdigit():
            plan_and_print(DATA_DIRECTORY / "micromouse" / row["file"], f"shortest {row['shortest_path']}")


def compare_with_position_sensor():
    contest_mazes = ("alljapan-045-2024-exp-fin", "apec2019", "japan2024hef")
    unknown_start = {"start": "any", "slip": 0.05}
    depot_path = DATA_DIRECTORY / "ros/nav2_depot/depot.yaml"
    hospital_path = DATA_DIRECTORY / "ros/stdr_hospital/hospital_section.yaml"
    for path, sensor, options in (
        *((DATA_DIRECTORY / f"micromouse/{name}.txt", "walls", {"slip": 0.05}) for name in contest_mazes),
        *((name, "walls", {"slip": 0.1}) for name in ("reuse", "key-door")),
        (depot_path, "walls", unknown_start | {"cell": 1, "goal": (10.5, 7.5)}),
        (hospital_path, "neighbours", unknown_start | {"cell": 0.5, "goal": (10.25, 14.75)}),
    ):
        fully_observed_steps = clew.learn(path, sensor="position", **options).mean_steps
        plan_and_print(path, f"with its position {fully_observed_steps:.1f}", sensor=sensor, **options)


def compare_trees_with_tables():
    for name, limits in (("drone-4-1", (16, 80)), ("network-2-8-20", (6, 40)), ("refuel-06", (16,))):
        world = clew.load_world(DATA_DIRECTORY / f"prism/{name}.prism")
        for parameters in ({"trees": False}, {}, *({"max_rules": limit} for limit in limits)):
            solution = clew.learn(world, parameters=parameters)
            print(
                f"{name} {parameters}: {solution.property_value:.4g}, {solution.rule_count} rules,",
                f"{solution.nodes} nodes, {solution.seconds:.1f} s",
                flush=True,
            )


PARTS = {
    "trees": compare_trees_with_tables,
    "sarsop": compare_with_sarsop,
    "saynt": compare_with_saynt,
    "paynt": compare_with_paynt,
    "classic": solve_classic_mazes,
    "micromouse": solve_micromouse_mazes,
    "noisy": compare_with_position_sensor,
}

if __name__ == "__main__":
    if not DATA_DIRECTORY.exists():
        sys.exit("skipping: ../shared/data is not on this machine")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
