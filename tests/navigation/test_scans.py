import math

import numpy as np
import pytest
from robots import LidarRobot, make_walled_pixels, write_ros_map, write_text_map
from scipy import ndimage

import clew
from clew.envs.grid.transform import FREE, OCCUPIED

WEST_STATION = (0.625, 1.525)
EAST_STATION = (4.375, 1.525)
BOX = np.s_[24:34, 45:55]  # Between the stations.
PARTITION = np.s_[15:, 50]


def make_room_pixels():
    """Return a room of 5 m × 3 m, with a pillar and a thin diagonal wall."""
    pixels = make_walled_pixels(100, 60)
    pixels[48:50, 20:22] = OCCUPIED
    pixels[np.arange(45, 59), np.arange(70, 84)] = OCCUPIED
    return pixels


def drive_round_trip(robot):
    assert robot.drive_to(EAST_STATION)
    assert robot.drive_to(WEST_STATION)


def list_finding_kinds(robot):
    return [finding["kind"] for finding in robot.pilot.findings(data=True)]


@pytest.mark.parametrize("uses_points", [False, True])
@pytest.mark.parametrize("noise", [0.01, 0.025])
def test_noise_on_correct_map_changes_nothing(noise, uses_points):
    robot = LidarRobot(make_room_pixels(), WEST_STATION, noise, uses_points=uses_points)
    drive_round_trip(robot)
    assert (robot.pilot.findings(), robot.find_changed_pixels().sum(), robot.collision_count) == ([], 0, 0)


@pytest.mark.parametrize("uses_points", [False, True])
@pytest.mark.parametrize("scan_count", [1, 20])
def test_scans_from_wrong_pose_are_doubted_and_change_nothing(scan_count, uses_points):
    robot = LidarRobot(make_room_pixels(), (1.525, 1.025), uses_points=uses_points, goal=EAST_STATION)
    wrong_position = robot.position + np.array([0.8, 0.6])
    robot.report_scan(wrong_position)
    assert (robot.pilot.act(wrong_position), robot.pilot.status) == (None, "waiting")
    assert "does not match the map" in robot.pilot.reason
    for _ in range(scan_count - 1):
        robot.report_scan(wrong_position)
        robot.pilot.act(wrong_position)
    assert (robot.pilot.findings(), robot.find_changed_pixels().sum()) == ([], 0)


@pytest.mark.parametrize(("is_visible", "max_collision_count"), [(True, 0), (False, 4)])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_unmapped_box_is_avoided_and_reported_as_one_obstacle(noise, is_visible, max_collision_count):
    robot = LidarRobot(make_room_pixels(), WEST_STATION, noise)
    robot.is_solid[BOX] = True
    robot.is_opaque[BOX] = is_visible
    drive_round_trip(robot)
    assert robot.collision_count <= max_collision_count
    assert list_finding_kinds(robot) == ["blocked"]
    is_changed = robot.find_changed_pixels()
    assert is_changed[BOX].sum() >= 3
    assert not (is_changed & ~ndimage.binary_dilation(robot.is_solid, iterations=3)).any()


def test_glass_across_whole_room_makes_robot_stuck():
    robot = LidarRobot(make_room_pixels(), WEST_STATION)
    robot.is_solid[:, 50] = True
    assert not robot.drive_to(EAST_STATION, max_ticks=1200)
    assert (robot.pilot.status, list_finding_kinds(robot)) == ("stuck", ["blocked"])
    assert robot.collision_count <= 20


@pytest.mark.parametrize("uses_points", [False, True])
def test_box_that_leaves_is_reported_as_intermittent_and_omitted_from_map(uses_points):
    robot = LidarRobot(make_room_pixels(), WEST_STATION, 0.01, uses_points=uses_points)
    robot.is_solid[BOX] = robot.is_opaque[BOX] = True
    assert robot.drive_to(EAST_STATION)
    robot.is_solid[BOX] = robot.is_opaque[BOX] = False
    assert robot.drive_to(WEST_STATION)
    assert (list_finding_kinds(robot), robot.find_changed_pixels().sum()) == (["busy"], 0)


@pytest.mark.parametrize("is_glass", [False, True])
def test_mapped_wall_that_scans_see_through_is_cleared_unless_robot_hits_it(is_glass):
    pixels = make_room_pixels()
    pixels[PARTITION] = OCCUPIED
    robot = LidarRobot(pixels, WEST_STATION, 0.01)
    robot.is_opaque[15:-1, 50] = False
    robot.is_solid[15:-1, 50] = is_glass
    drive_round_trip(robot)
    is_changed = robot.find_changed_pixels()
    assert is_changed.sum() == is_changed[PARTITION].sum()
    if is_glass:
        assert (robot.collision_count, is_changed.sum(), list_finding_kinds(robot)) == (1, 0, [])
    else:
        assert (robot.collision_count, list_finding_kinds(robot)) == (0, ["open"])
        assert is_changed.sum() >= 38


def test_mapped_wall_is_not_cleared_by_misses_that_hits_interrupt():
    pixels = make_walled_pixels()
    pixels[:, 20] = OCCUPIED
    pilot = clew.Pilot(write_ros_map(pixels))
    for _ in range(10):
        for _ in range(4):
            pilot.see(free=[(2.05, 1.05)])
        assert pilot.findings() == []
        pilot.see(blocked=[(2.05, 1.05)])


@pytest.mark.parametrize(
    ("reading", "expected_x"),
    [
        (1.0, 2.05),
        (-math.inf, 1.35),
        (math.inf, None),
        (math.nan, None),
        (0.2, None),
        (2.5, None),
        (2.0, None),
    ],
)
def test_special_readings_follow_rep_117(reading, expected_x):
    pilot = clew.Pilot(write_ros_map(make_walled_pixels()))
    for _ in range(3):
        pilot.see_scan(
            (1.05, 1.05, 1), [reading], angle_min=-1, angle_increment=0.1, range_min=0.3, range_max=2
        )
    expected = [[(expected_x, 1.05)]] if expected_x else []
    assert [finding["places"] for finding in pilot.findings(data=True)] == expected


@pytest.mark.parametrize(("reading", "expected_kind"), [(math.inf, "busy"), (math.nan, "blocked")])
def test_beam_with_no_return_clears_obstacle_but_invalid_beam_does_not(reading, expected_kind):
    pilot = clew.Pilot(write_ros_map(make_walled_pixels()))
    for ranges in [[1.0]] * 3 + [[reading]] * 3:
        pilot.see_scan((1.05, 1.05, 0), ranges, angle_min=0, angle_increment=0.1, range_max=2)
    assert [finding["kind"] for finding in pilot.findings(data=True)] == [expected_kind]


@pytest.mark.parametrize("cell_size", [0.05, 0.1, 0.25])
@pytest.mark.parametrize("map_yaw", [0, 0.7])
def test_scan_is_placed_in_map_frame(map_yaw, cell_size):
    path = write_ros_map(np.full((40, 40), FREE), origin=(1, -2, map_yaw))
    pilot = clew.Pilot(path, cell=cell_size, origin_yaw="apply")
    for _ in range(3):
        pilot.see_scan((1.6, 0.1, 0.5), [math.nan, 0.8], angle_min=0.3, angle_increment=-0.4, range_max=2)
    ((point,),) = (finding["places"] for finding in pilot.findings(data=True))
    assert math.dist(point, (1.6 + 0.8 * math.cos(0.4), 0.1 + 0.8 * math.sin(0.4))) <= cell_size / 2**0.5


def test_scan_on_text_map_is_in_cells_with_north_up():
    pilot = clew.Pilot(write_text_map("G../.../S.."))
    pilot.see_scan((0, 2, math.pi / 2), [1], angle_min=0, angle_increment=1, range_max=3)
    assert (pilot.act((0, 2)), pilot.findings()) == ("east", ["0,1 is blocked"])


@pytest.mark.parametrize("container", [list, np.array])
def test_point_that_is_not_finite_is_skipped(container):
    pilot = clew.Pilot(write_text_map("S.G/..."))
    pilot.see(blocked=container([(math.inf, 0), (1, 0), (1, math.nan)]), free=container([(-math.inf, 1)]))
    assert pilot.findings() == ["1,0 is blocked"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pose": (1, 1)}, "pose"),
        ({"pose": (1, 1, math.nan)}, "pose"),
        ({"ranges": [[1, 2]]}, "ranges"),
        ({"ranges": ["near"]}, "ranges"),
        ({"angle_min": None}, "angle_min"),
        ({"angle_increment": 0}, "angle_increment"),
        ({"angle_increment": 1}, "radians"),
        ({"range_min": 3}, "range_min"),
    ],
)
def test_invalid_scan_raises_error_that_names_parameter(arguments, message):
    defaults = {"pose": (1, 1, 0), "ranges": [1] * 20, "angle_min": 0, "angle_increment": 0.1, "range_max": 2}
    with pytest.raises(clew.InputError, match=message):
        clew.Pilot(write_text_map("S.G")).see_scan(**defaults | arguments)
