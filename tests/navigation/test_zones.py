import numpy as np
import pytest
from robots import make_walled_pixels, write_ros_map, write_text_map
from support import run_cli

import clew
from clew.envs.grid.transform import FREE, OCCUPIED

START_AND_GOAL = {"start": (0.55, 1.05), "goal": (3.45, 1.05)}


def parse_csv(text):
    return np.loadtxt(text.splitlines()[1:], delimiter=",")


def compute_waypoints(world, learner):
    return parse_csv(clew.export(clew.learn(world, learner).controller, "waypoints"))


@pytest.mark.parametrize("learner", ["plan", "pilot", "q-learning", "dyna-q", "gdq", "darling"])
@pytest.mark.parametrize("zone", [{"keep_out": "2,0,2,0"}, {"one_way": "1,0,3,0,west"}])
def test_controller_respects_zone(learner, zone):
    world = write_text_map("S...G/.###./.....")
    controller = clew.learn(world, learner, sensor="position", **zone).controller
    assert clew.evaluate(controller, world).mean_steps == 8
    assert controller.rule(0, "1,0")[0] != "east"


def test_keep_out_mask_uses_its_own_frame_and_is_inherited_by_export():
    mask_pixels = np.full((4, 4), FREE)
    mask_pixels[1:, 1] = OCCUPIED
    mask_path = write_ros_map(mask_pixels, "mask", origin=(1.5, 0, 0), resolution=0.5)
    options = ["--start", "0.55,1.05", "--goal", "3.45,1.05", "--keep-out", mask_path, "--out", "out"]
    assert run_cli("solve", write_ros_map(make_walled_pixels()), *options).exit_code == 0
    x, y, yaw = parse_csv(clew.export("out/controller.json", "poses")).T
    assert y.max() == 1.55
    assert np.allclose(np.arctan2(np.diff(y), np.diff(x)), yaw[:-1])


def test_speed_mask_scales_step_cost_by_travel_time():
    mask_pixels = np.full((20, 40), 255)
    mask_pixels[:, 10:20] = 64  # A mask value of 75, which is a quarter of full speed.
    mask_path = write_ros_map(
        mask_pixels, "speed", extra_yaml="mode: scale\nfree_thresh: 0\noccupied_thresh: 1"
    )
    solution = clew.learn(write_ros_map(make_walled_pixels()), speed=mask_path, **START_AND_GOAL)
    assert solution.value == pytest.approx(100 - 19 - 4 * 10)


def test_blocked_rectangle_is_inflated_by_robot_radius():
    map_path = write_ros_map(make_walled_pixels(40, 30))
    world = clew.load_world(map_path, radius=0.4, block=(1.9, 0, 2.09, 1.29), **START_AND_GOAL)
    x, y = compute_waypoints(world, "pilot").T
    clearances = np.hypot(np.maximum(abs(x - 2) - 0.1, 0), np.maximum(y - 1.3, 0))
    assert clearances.min() >= 0.4


@pytest.mark.parametrize("learner", ["plan", "pilot"])
def test_shortest_route_keeps_clearance_from_walls(learner):
    world = clew.load_world(write_ros_map(make_walled_pixels()), start=(0.15, 0.15), goal=(3.85, 1.85))
    waypoints = compute_waypoints(world, learner)
    assert len(waypoints) == 37 + 17 + 1
    assert all(0.5 < y < 1.5 for x, y in waypoints if 0.7 < x < 3.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_out": "9,9,9,9"}, "outside the map"),
        ({"keep_out": "0,0,0,0"}, "keep-out zone"),
        ({"one_way": "0,0,1,0,up"}, "one_way|one-way"),
        ({"speed": "mask.yaml"}, "needs a ROS map"),
    ],
)
def test_invalid_zone_is_rejected(options, message):
    with pytest.raises(clew.InputError, match=message):
        clew.load_world(write_text_map("S.G"), **options)
