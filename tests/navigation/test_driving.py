import itertools
import json
import math

import numpy as np
import pytest
from robots import get_move, make_walled_pixels, simulate_trip, write_ros_map, write_text_map

import clew
from clew.envs.grid.layout import MOVES

# The direct route takes 4 steps, and the detour 8.
RING_MAP = "S...G/.###./....."


@pytest.mark.parametrize("has_bumper", [True, False])
def test_one_collision_causes_detour_on_this_trip_and_later_trips(has_bumper):
    pilot = clew.Pilot(write_text_map(RING_MAP))
    trips = [simulate_trip(pilot, (0, 0), obstacles={(2, 0)}, has_bumper=has_bumper) for _ in range(3)]
    assert [(len(trip.cells) - 1, trip.collision_count) for trip in trips] == [(10, 1), (8, 0), (8, 0)]
    assert pilot.findings() == ["2,0 is blocked"]
    assert json.loads(json.dumps(pilot.findings(data=True)))[0]["places"] == [[2, 0]]
    assert (pilot.act((4, 0)), pilot.status) == (None, "arrived")


def test_only_route_is_retried_with_backoff_until_it_clears():
    pilot = clew.Pilot(write_text_map("S...G/#####/....."))
    assert 3 < simulate_trip(pilot, (0, 0), obstacles={(2, 0)}, max_ticks=500).collision_count < 10
    assert (pilot.status, pilot.route((1, 0))) == ("no route", [])
    assert simulate_trip(pilot, (1, 0)).cells == [(1, 0), (2, 0), (3, 0), (4, 0)]
    pilot.head_for((0, 2))
    assert simulate_trip(pilot, (0, 0)) == ([(0, 0)], 0)
    assert pilot.status == "no route"


def test_cell_that_sensor_shows_blocked_is_never_retried():
    pilot = clew.Pilot(write_text_map("S.G"))
    for _ in range(300):
        pilot.see(blocked=[(1, 0)])
        assert (pilot.act((0, 0)), pilot.status) == (None, "no route")
    pilot.see(free=[(1, 0)])
    assert pilot.act((0, 0)) == "east"


def test_robot_waits_at_cell_whose_blockage_cleared_before():
    pilot = clew.Pilot(write_text_map("/".join(["S.G", *[".#."] * 10, "..."])))
    pilot.see(blocked=[(1, 0)])
    for _ in range(3):
        pilot.act((0, 0))
    pilot.see(free=[(1, 0)])
    simulate_trip(pilot, (0, 0))
    statuses = []
    for _ in range(12):
        pilot.see(blocked=[(1, 0)])
        pilot.act((0, 0))
        statuses.append(pilot.status)
    assert [status for status, _ in itertools.groupby(statuses)] == ["waiting", "moving"]
    assert pilot.findings(data=True)[0]["wait"] == pytest.approx(3, abs=1)


@pytest.mark.parametrize(("keep_out", "expected_action"), [((), "east"), ((1, 0, 1, 0), "south")])
def test_observed_shortcut_is_taken_unless_in_keep_out_zone(keep_out, expected_action):
    pilot = clew.Pilot(write_text_map("S#G/.#./..."), keep_out=keep_out)
    assert pilot.act((0, 0)) == "south"
    pilot.see(free=[(1, 0)])
    assert pilot.act((0, 0)) == "south"
    pilot.see(free=[(1, 0)])
    assert pilot.act((0, 0)) == expected_action


def test_cell_with_high_measured_cost_is_avoided_on_next_trip():
    pilot = clew.Pilot(write_text_map(RING_MAP))
    trips = [
        simulate_trip(pilot, (0, 0), get_cost=lambda cell: 30 if cell == (2, 0) else 2) for _ in range(2)
    ]
    assert [len(trip.cells) for trip in trips] == [5, 9]


def test_repeated_collision_blocks_edge_when_target_cell_is_free():
    pilot = clew.Pilot(write_text_map("SG/.."))
    collision_counts = [0] * 4
    for trip in range(4):
        cell = (0, 0)
        has_arrived = False
        while not has_arrived:
            action = pilot.act(cell)
            bumped = (cell, action) == ((0, 0), "east")
            if bumped:
                collision_counts[trip] += 1
            else:
                dx, dy = get_move(action)
                cell = cell[0] + dx, cell[1] + dy
            has_arrived = pilot.observe(cell, bumped=bumped)
    assert collision_counts[-1] == 0
    assert "the way east from 0,0 is blocked" in pilot.findings()


@pytest.mark.parametrize(
    ("point", "expected_action"),
    [((2, 1.85), "south"), ((0.15, 1), "east"), ((2, 0.05), "north"), ((2, -50), None), ((1e200, 1), None)],
)
def test_recovery_moves_toward_nearest_free_cell(point, expected_action):
    pilot = clew.Pilot(write_ros_map(make_walled_pixels()), radius=0.3, goal=(3, 1))
    assert pilot.act(point) == expected_action


def test_observed_obstacle_is_inflated_by_robot_radius():
    pilot = clew.Pilot(write_ros_map(make_walled_pixels(40, 30)), radius=0.4, goal=(3.45, 1.55))
    obstacle = (2.05, 1.55)
    pilot.see(blocked=[obstacle], free=[(x / 10 + 0.05, 0.15) for x in range(1, 39)])
    corners = np.array(pilot.route((0.55, 1.55)))[:, :2]
    route_points = np.concatenate([np.linspace(*segment, 50) for segment in itertools.pairwise(corners)])
    assert np.hypot(*(route_points - obstacle).T).min() >= 0.45
    assert not any("open" in text for text in pilot.findings())


def test_recovery_backs_away_from_obstacle_within_robot_radius():
    pilot = clew.Pilot(write_ros_map(make_walled_pixels(40, 30)), radius=0.4, goal=(3.45, 1.55))
    obstacle = (2.05, 1.55)
    point = np.array([1.85, 1.55])
    for _ in range(60):
        pilot.see(blocked=[obstacle])
        dx, dy = MOVES[pilot.act(point)]
        point += (dx / 10, -dy / 10)
        assert math.dist(point, obstacle) > 0.2
        if pilot.observe(point):
            break
    assert pilot.status == "arrived"


def test_stall_is_detected_with_noisy_pose_and_no_bumper():
    pilot = clew.Pilot(write_text_map("/".join(["S" + "." * 28 + "G", *["." * 30] * 7])))
    rng = np.random.default_rng(0)
    cell = np.zeros(2, int)
    pose = (0, 0)
    collision_count = 0
    for _ in range(300):
        x, y = target = cell + get_move(pilot.act(pose))
        if (x == 20 and y < 5) or not (0 <= x < 30 and 0 <= y < 8):
            collision_count += 1
        else:
            cell = target
        pose = np.rint(cell + rng.normal(0, 0.4, 2))
        if pilot.observe(pose):
            break
    assert pilot.status == "arrived"
    assert collision_count < 15


def test_route_lists_corners_with_headings():
    assert clew.Pilot(write_text_map("S../##./G..")).route((0, 0)) == [
        (0, 0, 0),
        (2, 0, pytest.approx(-math.pi / 2)),
        (2, 2, pytest.approx(math.pi)),
        (0, 2, pytest.approx(math.pi)),
    ]


@pytest.mark.parametrize("goal_count", [3, 11])
def test_tour_visits_goals_in_cheapest_order(goal_count):
    pilot = clew.Pilot(write_text_map("." * 20))
    goals = [(0, 0), *((x, 0) for x in range(20 - goal_count + 1, 20))]
    cell = (5, 0)
    assert pilot.tour(cell, goals[::-1]) == goals
    for goal in goals:
        cell = simulate_trip(pilot, cell).cells[-1]
        assert cell == goal


def test_blocked_edge_is_avoided_in_world_without_grid():
    state_names = ["hall", "stairs", "landing", "office"]
    transitions = np.array([np.eye(4)[[3, 1, 2, 3]], np.eye(4)[[1, 2, 3, 3]]])
    world = clew.from_arrays(
        transitions,
        -np.ones((2, 4, 4)),
        start=0,
        goals=[3],
        actions=["lift", "walk"],
        observations=state_names,
        max_steps=20,
    )
    pilot = clew.Pilot(world)
    assert pilot.route("hall") == ["hall", "office"]
    assert pilot.act("hall") == "lift"
    pilot.observe("hall", bumped=True)
    pilot.save("saved.json")
    assert clew.Pilot.load("saved.json", world).route("hall") == state_names
    assert pilot.findings() == ["lift in hall led to office in 0 of 1 tries"]
    assert (pilot.act("roof"), pilot.status) == (None, "no route")


@pytest.mark.parametrize("rules", [None, "doors.lp"])
def test_stuck_door_is_blocked_after_streak_of_failures(rules):
    clew.inspect("doors", rules_out="doors.lp")
    pilot = clew.Pilot("doors", rules=rules)
    true_world = clew.load_world("doors", slip=0, door={0: 1, 2: 1, 3: 0, 4: 1})
    model = true_world.tasks[0].model
    state_names = true_world.spaces.observations
    actions = true_world.spaces.actions
    state = model.initial.state[0]
    for _ in range(60):
        state_action = state * len(actions) + actions.index(pilot.act(state_names[state]))
        state = model.outcomes.next_state[model.outcomes.indptr[state_action]]
        if pilot.observe(state_names[state]):
            break
    assert (pilot.status, pilot.findings()) == ("arrived", ["door 3 opened in 0 of 7 tries"])


def test_invalid_input_raises_error_that_names_cause():
    pilot = clew.Pilot(write_text_map(RING_MAP))
    for call, message in [
        (lambda: pilot.act((math.nan, 0)), "finite"),
        (lambda: pilot.act(3), "X, Y"),
        (lambda: pilot.see(blocked=(1, 2)), "X, Y"),
        (lambda: pilot.see(blocked=["10"]), "X, Y"),
        (lambda: pilot.act("kitchen"), "not a place"),
        (lambda: pilot.head_for((2, 1)), "is a wall"),
        (lambda: pilot.observe((0, 0)), "before"),
        (lambda: clew.Pilot(write_text_map("...")).act((0, 0)), "no goal"),
    ]:
        with pytest.raises(clew.InputError, match=message):
            call()


def is_in_rectangle(cell, rectangle):
    left, top, right, bottom = rectangle
    return left <= cell[0] <= right and top <= cell[1] <= bottom


def list_cells(mask):
    return [(x, y) for y, x in np.argwhere(mask).tolist()]


@pytest.mark.parametrize("seed", range(30))
def test_moves_are_safe_under_random_maps_zones_pose_errors_and_reloads(seed):
    rng = np.random.default_rng(seed)
    is_free = rng.random((12, 12)) > 0.2
    left, top = rng.integers(2, 9, 2)
    keep_out = (left, top, left + 1, top + 1)
    has_unmapped_obstacle = rng.random((12, 12)) < 0.08
    left, top = rng.integers(0, 10, 2)
    eastbound_zone = (left, top, left + 2, top + 2)
    options = {
        "moves": 8 if seed % 2 else 4,
        "corners": False,
        "keep_out": keep_out,
        "one_way": (*eastbound_zone, "east"),
    }
    has_sensor = seed % 3 == 0
    cell = (0, 0)
    has_moved = False
    for trip in range(4):
        is_free[tuple(rng.integers(0, 12, 2))] = False
        is_free[cell[::-1]] = True
        path = write_text_map("/".join("".join(np.where(row, ".", "#")) for row in is_free))
        permitted_cells = {other for other in list_cells(is_free) if not is_in_rectangle(other, keep_out)}
        obstacles = list_cells(has_unmapped_obstacle & is_free)
        options["goal"] = sorted(permitted_cells)[rng.integers(len(permitted_cells))]
        pilot = clew.Pilot.load("saved.json", path, **options) if trip else clew.Pilot(path, **options)
        pose = cell
        for _ in range(80):
            if has_sensor:
                pilot.see(blocked=[obstacle for obstacle in obstacles if math.dist(obstacle, pose) < 2])
            action = pilot.act(pose)
            dx, dy = get_move(action)
            if action and pose in permitted_cells:
                x, y = pose
                assert {(x + dx, y + dy), (x + dx, y), (x, y + dy)} <= permitted_cells
                assert dx >= 0 or not is_in_rectangle(pose, eastbound_zone)
            has_moved |= action is not None
            target = cell[0] + dx, cell[1] + dy
            bumped = target != cell and (target not in permitted_cells or target in obstacles)
            if not bumped:
                cell = target
            pose_error = rng.integers(-1, 2, 2)
            pose = tuple((cell + pose_error).tolist()) if rng.random() < 0.2 else cell
            if pilot.observe(pose, bumped=bumped):
                break
        pilot.save("saved.json")
    assert has_moved or pilot.status == "no route"
