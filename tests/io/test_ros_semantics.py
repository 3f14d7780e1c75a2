"""The yaw of a ROS map's origin, speed masks, and the gray level for unknown space."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clew

FREE_ROW = [[254, 254, 254, 254]]
ALONG_X = {"start": (0.5, 0.5), "goal": (3.5, 0.5)}
ALONG_Y = {"start": (-0.5, 0.5), "goal": (-0.5, 3.5)}
SCALE_FIELDS = {"mode": "scale", "free_thresh": 0, "occupied_thresh": 1}


def write_map(name, pixels, yaw=0, **fields):
    Image.fromarray(np.array(pixels, np.uint8)).save(f"{name}.pgm")
    defaults = {"resolution": 1, "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}
    document = {"image": f"{name}.pgm", "origin": f"[0, 0, {yaw}]"} | defaults | fields
    Path(f"{name}.yaml").write_text("".join(f"{key}: {value}\n" for key, value in document.items()))
    return f"{name}.yaml"


def remove_stored_origin_yaw(path):
    """Convert a controller's file to the form that clew 0.2 stores."""
    document = json.loads(Path(path).read_text())
    del document["options"]["origin_yaw"]
    Path(path).write_text(json.dumps(document))


@pytest.mark.parametrize("yaw", [math.pi / 2, -0.001, math.pi])
def test_nonzero_yaw_raises_error_with_both_readings(yaw):
    with pytest.raises(clew.InputError, match=r"map\.yaml.*--origin-yaw ignore.*Nav2.*--origin-yaw apply"):
        clew.load_world(write_map("map", FREE_ROW, yaw))


@pytest.mark.parametrize("yaw", ["-0.000000", 1e-17, math.tau])
def test_yaw_equivalent_to_zero_needs_no_option(yaw):
    assert clew.learn(write_map("map", FREE_ROW, yaw), **ALONG_X).mean_steps == 3


@pytest.mark.parametrize(
    ("origin_yaw", "yaw", "task", "last_pose"),
    [
        ("apply", math.pi / 2, ALONG_Y, [-0.5, 3.5, math.pi / 2]),
        ("ignore", math.pi / 2, ALONG_X, [3.5, 0.5, 0]),
        ("ignore", "-nan", ALONG_X, [3.5, 0.5, 0]),
    ],
)
def test_origin_yaw_selects_frame_and_is_stored(origin_yaw, yaw, task, last_pose):
    solution = clew.solve(write_map("map", FREE_ROW, yaw), origin_yaw=origin_yaw, **task)
    pose = clew.export(solution.path, "poses").split()[-1].split(",")
    assert list(map(float, pose)) == pytest.approx(last_pose, abs=1e-3)


@pytest.mark.parametrize("option", ["keep_out", "speed"])
def test_yaw_of_mask_needs_option(option):
    mask_path = write_map("mask", [[51, 51]], math.pi / 2, **SCALE_FIELDS)
    with pytest.raises(clew.InputError, match=r"mask\.yaml.*--origin-yaw"):
        clew.load_world(write_map("map", FREE_ROW), **{option: mask_path})


def test_origin_yaw_applies_to_masks():
    mask_path = write_map("mask", [[51, 51]], math.pi / 2, **SCALE_FIELDS)
    solution = clew.learn(write_map("map", FREE_ROW), speed=mask_path, origin_yaw="ignore", **ALONG_X)
    assert solution.value == pytest.approx(100 - (5 + 1 + 1))


def test_controller_without_stored_origin_yaw_applies_yaw_of_its_own_map():
    solution = clew.solve(write_map("map", FREE_ROW, math.pi / 2), origin_yaw="apply", **ALONG_Y)
    remove_stored_origin_yaw(solution.path)
    assert clew.evaluate(solution.path, "map.yaml").mean_steps == 3
    assert clew.export(solution.path, "waypoints").split()[-1] == "-0.5,3.5"


def test_yaw_added_after_solving_needs_option():
    solution = clew.solve(write_map("map", FREE_ROW), **ALONG_X)
    with pytest.raises(clew.InputError, match="two readings"):
        clew.evaluate(solution.path, write_map("map", FREE_ROW, 0.01))


@pytest.mark.parametrize(
    ("pixels", "cost"),
    [
        ([[255, 255, 51, 0, 51, 0, 51, 0], [255, 255, 51, 51, 51, 51, 51, 51]], 5 + 5 + 5),
        ([[255, 255, 0, 0, 0, 0, 0, 0], [255, 255, 0, 0, 0, 51, 0, 128]], 1 + 5 + 2),
        ([[0] * 8] * 2, 3),
    ],
)
def test_pixel_without_speed_limit_keeps_limit_of_its_cell(pixels, cost):
    mask_path = write_map("speed", pixels, resolution=0.5, **SCALE_FIELDS)
    solution = clew.learn(write_map("map", FREE_ROW), speed=mask_path, **ALONG_X)
    assert solution.value == pytest.approx(100 - cost)


@pytest.mark.parametrize(
    ("pixels", "fields", "expected"),
    [
        ([0, 0, 205, 255, 100], {"negate": 1}, [254, 254, 0, 0, 205]),
        ([254, 254, 205, 0], {"free_thresh": 0.05, "occupied_thresh": 0.1}, [254, 254, 0, 0]),
        ([254, 254, 205, 0], {"free_thresh": 0.25}, [254, 254, 205, 0]),
    ],
)
def test_saved_map_keeps_gray_205_as_obstacle_where_it_is_occupied(pixels, fields, expected):
    clew.Pilot(write_map("map", [pixels], **fields)).save_map("saved.yaml")
    assert np.array(Image.open("saved.pgm")).tolist() == [expected]


@pytest.mark.parametrize(("mask_x", "expected_state_count"), [(2.0, 7), (1.9, 6), (2.1, 6)])
def test_keep_out_pixel_closes_every_cell_that_it_overlaps(mask_x, expected_state_count):
    mask_path = write_map("mask", [[0]], origin=f"[{mask_x}, 0, 0]")
    map_path = write_map("map", [[254] * 4] * 2)
    assert clew.inspect(map_path, keep_out=mask_path).states == expected_state_count
