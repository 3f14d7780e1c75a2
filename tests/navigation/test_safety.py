import itertools
import math

import numpy as np
import pytest
from robots import get_move, make_walled_pixels, simulate_trip, write_ros_map, write_rules, write_text_map

import clew
from clew.envs.grid.layout import MOVES
from clew.envs.grid.transform import FREE, OCCUPIED

SIZE = 10  # The side of a random map, in cells.


def drive_with_glass(pilot, glass, tick_count):
    """The sensor shows the cell `glass` as free on every tick. Return the number of collisions."""
    cell = (0, 0)
    collision_count = 0
    for _ in range(tick_count):
        pilot.see(free=[glass])
        target = tuple(np.add(cell, get_move(pilot.act(cell))).tolist())
        collision_count += target == glass
        cell = cell if target == glass else target
        if pilot.observe(cell, bumped=target == glass):
            break
    return collision_count


@pytest.mark.parametrize("rows", ["S.G/...", "S#G/..."])
def test_contact_outranks_sight(rows):
    pilot = clew.Pilot(write_text_map(rows))
    for _ in range(2):
        pilot.see(free=[(1, 0)])
    assert [drive_with_glass(pilot, (1, 0), 20) for _ in range(3)] == [1, 0, 0]
    assert pilot.status == "arrived"
    assert pilot.findings() == ([] if "#" in rows else ["1,0 is blocked"])


def test_sensor_clears_contact_with_obstacle_that_it_saw():
    pilot = clew.Pilot(write_text_map("S.G"))
    assert pilot.act((0, 0)) == "east"
    pilot.observe((0, 0), bumped=True)
    pilot.see(blocked=[(1, 0)])
    assert pilot.act((0, 0)) is None
    pilot.see(free=[(1, 0)])
    assert pilot.act((0, 0)) == "east"


def test_robot_is_stuck_after_bounded_collisions_until_next_trip():
    pilot = clew.Pilot(write_text_map("S.G"))
    assert drive_with_glass(pilot, (1, 0), 2000) == 9
    assert pilot.status == "stuck"
    pilot.end_trip()
    assert simulate_trip(pilot, (0, 0)).cells == [(0, 0), (1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("rows", "options", "pose", "expected_action", "expected_reason"),
    [
        ("S.......G", {"one_way": (0, 0, 8, 0, "east"), "keep_out": (4, 0, 4, 0)}, (4, 0), "east", "nearest"),
        ("#####/#S.G#/#####", {}, (2, -2), None, "edge of the map"),
        ("#####/#S.G#/#####", {}, (2, -1), None, "an obstacle"),
        ("##....SG", {"keep_out": (2, 0, 4, 0)}, (1, 0), None, "keep-out zone"),
        ("#..G", {"one_way": (1, 0, 1, 0, "west")}, (0, 0), None, "one-way zone"),
        ("SG.....", {"keep_out": (2, 0, 6, 0)}, (6, 0), "west", "nearest"),
    ],
)
def test_recovery_obeys_map_and_zones_or_stays_with_reason(
    rows, options, pose, expected_action, expected_reason
):
    pilot = clew.Pilot(write_text_map(rows), **options)
    assert (pilot.act(pose), pilot.status) == (expected_action, "moving" if expected_action else "no route")
    assert expected_reason in pilot.reason


def test_robot_does_not_back_away_against_one_way_zone():
    path = write_ros_map(make_walled_pixels(40, 11))
    pilot = clew.Pilot(path, radius=0.3, one_way=(0, 0, 4, 1.1, "east"), goal=(3.45, 0.55))
    pilot.see(blocked=[(2.25, y / 10 + 0.05) for y in range(1, 10)])
    assert (pilot.act((2.05, 0.55)), pilot.status) == (None, "no route")
    assert "one-way zone" in pilot.reason


def test_recovery_does_not_cross_thin_wall():
    pilot = clew.Pilot(write_text_map("+---+---+---+/| S |   | G |/+---+---+---+"), keep_out=(1, 0, 1, 0))
    assert (pilot.act((1, 0)), pilot.status) == (None, "no route")


def make_random_rectangle(rng):
    left, top = rng.integers(0, SIZE - 2, 2).tolist()
    right, bottom = np.add((left, top), rng.integers(0, 3, 2))
    return (left, top, int(right), int(bottom)), set(
        itertools.product(range(left, right + 1), range(top, bottom + 1))
    )


class RandomBuilding:
    """A text map with random walls, zones and invisible obstacles, and optionally hard constraints."""

    def __init__(self, rng, has_rules):
        is_free = rng.random((SIZE, SIZE)) > 0.25
        is_free[0, :2] = True
        self.path = write_text_map("/".join("".join(np.where(row, ".", "#")) for row in is_free))
        self.free_cells = {(x, y) for y, x in np.argwhere(is_free).tolist()}
        keep_out, self.keep_out_cells = make_random_rectangle(rng)
        one_way, self.one_way_cells = make_random_rectangle(rng)
        direction = str(rng.choice(list(MOVES)[:4]))
        self.one_way_move = MOVES[direction]
        cells = sorted(self.free_cells - self.keep_out_cells)
        self.goal, *others = (cells[index] for index in rng.permutation(len(cells)))
        self.glass_cells = set(others[:8])
        self.move_options = {"moves": int(rng.choice([4, 8])), "corners": False}
        self.constraint_options = {"keep_out": keep_out, "one_way": (*one_way, direction)}
        self.prohibited_cells = set(others[8:12]) if has_rules else set()
        self.prohibited_moves = {(cell, "east") for cell in others[12:18]} if has_rules else set()
        if has_rules:
            rules = [f"never_enter{cell}." for cell in others[8:10]] + [
                f"never({cell})." for cell in others[10:12]
            ]
            rules += [f"never({cell}, {action})." for cell, action in self.prohibited_moves]
            options = self.move_options | {"start": self.goal, "goal": self.goal}
            self.constraint_options["rules"] = write_rules(self.path, "\n".join(rules), **options)

    def assert_move_is_safe(self, pose, action):
        x, y = pose
        dx, dy = MOVES[action]
        target = x + dx, y + dy
        assert {target, (x + dx, y), (x, y + dy)} - {pose} <= self.free_cells
        assert target not in self.keep_out_cells or pose in self.keep_out_cells
        assert np.dot((dx, dy), self.one_way_move) >= 0 or not {pose, target} & self.one_way_cells
        assert target not in self.prohibited_cells or pose in self.prohibited_cells
        assert (pose, action) not in self.prohibited_moves


@pytest.mark.parametrize("seed", range(24))
def test_no_pose_gives_forbidden_move_or_unbounded_collisions(seed):
    """Every other Pilot knows its constraints only from a save."""
    rng = np.random.default_rng(seed)
    building = RandomBuilding(rng, has_rules=seed % 8 < 2)
    options = building.move_options | {"goal": building.goal}
    pilot = clew.Pilot(building.path, **options, **building.constraint_options)
    if seed % 2:
        pilot.save("saved.json")
        pilot = clew.Pilot.load("saved.json", building.path, **options)
    move_count = 0
    for pose in itertools.product(range(-2, SIZE + 2), repeat=2):
        if action := pilot.act(pose):
            building.assert_move_is_safe(pose, action)
            move_count += 1
    assert move_count > 0

    pose_error_probability = rng.choice([0, 0.2])
    for _ in range(3):
        pilot.end_trip()
        cell = pose = tuple(rng.integers(-1, SIZE + 1, 2).tolist())
        visited_cells = set()
        collision_count = 0  # Since the robot reached a new cell.
        collided_moves = set()
        for _ in range(700):
            if pose == cell:
                pilot.see(free=[glass for glass in building.glass_cells if math.dist(glass, cell) < 3])
            action = pilot.act(pose)
            if action:
                building.assert_move_is_safe(pose, action)
            target = tuple(np.add(cell, get_move(action)).tolist())
            bumped = target != cell and target not in building.free_cells - building.glass_cells
            collision_count += bumped and (cell, action) in collided_moves
            if bumped:
                collided_moves.add((cell, action))
            elif (cell := target) not in visited_cells:
                visited_cells.add(cell)
                collision_count = 0
            assert collision_count <= (16 if pose_error_probability else 8)
            has_error = rng.random() < pose_error_probability
            pose = tuple((cell + has_error * rng.integers(-1, 2, 2)).tolist())
            if pilot.observe(pose, bumped=bumped):
                break


@pytest.mark.parametrize("seed", range(4))
def test_robot_with_radius_never_moves_closer_to_obstacle_within_radius(seed):
    rng = np.random.default_rng(seed)
    pixels = np.pad(np.where(rng.random((22, 22)) < 0.02, OCCUPIED, FREE), 1)
    pixels[8:16, 8:16] = FREE
    pilot = clew.Pilot(write_ros_map(pixels), radius=0.25, goal=(1.15, 1.15))
    seen_points = rng.integers(2, 22, (3, 2)) / 10 + 0.05
    obstacle_points = np.concatenate([np.argwhere(pixels[::-1].T != FREE) / 10 + 0.05, seen_points])
    escape_count = 0
    for point in np.argwhere(pixels >= 0) / 10 + 0.05:
        pilot.see(blocked=seen_points)
        if action := pilot.act(point):
            target = point + np.multiply(MOVES[action], (0.1, -0.1))
            clearance, target_clearance = (
                np.hypot(*(obstacle_points - end).T).min() for end in (point, target)
            )
            assert target_clearance > max(min(clearance, 0.3) - 1e-9, 0.05)
            escape_count += clearance < 0.3
    assert escape_count > 20
