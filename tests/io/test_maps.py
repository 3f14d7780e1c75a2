"""ROS occupancy maps, and MovingAI maps and scenarios."""

import contextlib
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import clew

ROS_YAML = """image: map.png
resolution: 0.5
origin: [10, 20, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.25
"""
MOVINGAI_MAP = "type octile\nheight 2\nwidth 3\nmap\n.T.\n.GS\n"
SCENARIO = "version 1\n0\tmaps/x/a.map\t3\t2\t0\t0\t2\t0\t4\n0\tmaps/x/a.map\t3\t2\t0\t1\t1\t1\t1\n"


def load_ros_map(pixels, text=ROS_YAML, dtype=np.uint8, **options):
    Image.fromarray(np.array(pixels, dtype)).save("map.png")
    Path("map.yaml").write_bytes(text.encode())
    return clew.load_world("map.yaml", **options)


def load_free_cells(*arguments, **options):
    return load_ros_map(*arguments, **options).grid_states.grid.free.astype(int).tolist()


def test_thresholds_apply_and_gray_205_is_unknown():
    assert load_free_cells([[254, 205, 204, 192, 191, 0]]) == [[1, 0, 1, 1, 0, 0]]


def test_negate_and_scale_and_raw_modes_apply():
    assert load_free_cells([[0, 63, 64, 254]], ROS_YAML.replace("negate: 0", "negate: true")) == [
        [1, 1, 0, 0]
    ]
    assert load_free_cells([[[254, 255], [205, 255], [254, 254]]], ROS_YAML + "mode: scale") == [[1, 1, 0]]
    assert load_free_cells([[0, 1, 100, 255]], ROS_YAML + "mode: Raw") == [[1, 0, 0, 0]]


def test_color_is_read_as_luma_and_translucent_pixel_is_unknown():
    assert load_free_cells([[[255, 255, 0], [255, 0, 255]]]) == [[1, 0]]
    assert load_free_cells([[[254, 254, 254, 255], [254, 254, 254, 254], [180, 180, 180, 255]]]) == [
        [1, 0, 0]
    ]
    assert load_free_cells([[65535, 20000]], dtype=np.uint16) == [[1, 0]]


def test_cell_is_free_only_if_all_pixels_are_and_grid_starts_at_bottom_left():
    pixels = np.full((5, 6), 254)
    pixels[0] = 0
    pixels[4, 1] = 0
    assert load_free_cells(pixels, cell=1) == [[1, 1, 1], [0, 1, 1]]
    assert load_free_cells(pixels, cell=0.75) == [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1]]


def test_radius_inflates_image_border():
    assert np.argwhere(load_free_cells(np.full((5, 5), 254), radius=1.2)).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("yaw", "start", "goal", "waypoints"),
    [
        (0, "10.1,20.1", "10.9,20.9", "10.25,20.25 10.75,20.25 10.75,20.75"),
        (math.pi / 2, "9.9,20.1", "9.1,20.9", "9.75,20.25 9.75,20.75 9.25,20.75"),
    ],
)
def test_waypoints_are_exported_in_meters(yaw, start, goal, waypoints):
    load_ros_map([[0, 254], [254, 254]], ROS_YAML.replace("20, 0]", f"20, {yaw}]"), origin_yaw="apply")
    solution = clew.solve("map.yaml", "gdq", start=start, goal=goal, origin_yaw="apply")
    assert clew.export(solution.path, "waypoints").split() == ["x,y", *waypoints.split()]


def test_start_in_wall_reports_nearest_free_cell_in_meters():
    with pytest.raises(clew.InputError, match=r"metres.*nearest free cell is 10.75,20.25"):
        load_ros_map([[0, 254]], start="10.1,20.1")


@pytest.mark.parametrize(
    "text",
    [
        ROS_YAML.replace("0.5", "5e-1"),
        "\ufeff" + ROS_YAML.replace("\n", "\r\n"),
        ROS_YAML.replace("map.png", "/home/robot/map.png"),
        ROS_YAML.replace(": ", ":\t") + "extra: 1",
    ],
)
def test_yaml_formatting_does_not_change_map(text):
    assert load_ros_map([[254, 0]], text).grid_states.grid.format_cell(0, 0) == "10.25,20.25"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROS_YAML.replace("20, 0]", "20, -nan]"), "yaw of `origin` is nan.*quaternion.*--origin-yaw ignore"),
        (ROS_YAML.replace("20, 0]", "20, .inf]"), "yaw of `origin` is inf"),
        (ROS_YAML.replace("20, 0]", "-nan, 0]"), "Bad origin"),
        (ROS_YAML.replace("resolution: 0.5\n", ""), "`resolution` is missing"),
        (ROS_YAML.replace("map.png", "gone.png"), "gone.png: cannot read"),
        (ROS_YAML.replace("map.png", "map.yaml"), "not a PGM"),
        (ROS_YAML + "x: !!python/object/apply:os.getcwd []", "line 7"),
    ],
)
def test_invalid_yaml_raises_error_with_cause(text, message):
    with pytest.raises(clew.InputError, match=message):
        load_ros_map([[254]], text)


def test_map_with_no_free_cell_fails_to_load_but_can_be_inspected():
    with pytest.raises(clew.InputError, match="no free cell"):
        load_ros_map([[100]])
    summary = clew.inspect("map.yaml")
    assert summary.states == 0
    assert "no free cell" in summary.problem


def test_oversized_map_is_rejected_from_header():
    Path("map.pgm").write_text("P5 40000 40000 255 ")
    Path("a.map").write_text(MOVINGAI_MAP.replace("2", "40000").replace("3", "40000"))
    with pytest.raises(clew.InputError, match="limit"):
        load_ros_map([[254]], ROS_YAML.replace("png", "pgm"))
    with pytest.raises(clew.InputError, match="limit"):
        clew.load_world("a.map")


def test_scenario_finds_adjacent_map_and_forbids_corner_cutting():
    Path("a.map").write_text(MOVINGAI_MAP.replace("\n", "\r\n"))
    Path("a.scen").write_text(SCENARIO)
    assert [task.shortest_cost for task in clew.inspect("a.scen").tasks] == [4, 1]
    assert clew.inspect("a.scen", rows="1:").shortest_cost == 1
    solution = clew.solve("a.scen", "gdq", rows=":1")
    assert clew.export(solution.path, "waypoints").split() == ["x,y", "0,0", "0,1", "1,1", "2,1", "2,0"]


def test_inapplicable_option_is_rejected():
    with pytest.raises(clew.InputError, match="--cell does not apply"):
        clew.load_world("small", cell=0.2)


@given(
    st.sampled_from(["a.map", "a.scen", "map.yaml", "map.png"]),
    st.integers(0, 200),
    st.binary(max_size=2) | st.sampled_from([b"9", b"-", b"\n"]),
)
def test_corrupted_map_loads_or_raises_input_error(name, offset, replacement):
    Path("a.map").write_text(MOVINGAI_MAP)
    Path("a.scen").write_text(SCENARIO)
    load_ros_map([[254, 0]])
    data = Path(name).read_bytes()
    index = offset % len(data)
    Path(name).write_bytes(data[:index] + replacement + data[index + 1 :])
    with contextlib.suppress(clew.InputError):
        assert clew.inspect(name.replace("png", "yaml")).states >= 0


def test_public_scenarios_match_published_path_lengths(data_directory):
    for path in (data_directory / "movingai").glob("*.scen"):
        lengths = [float(line.split()[-1]) for line in path.read_text().splitlines()[1:]]
        summary = clew.inspect(path, rows=f"{len(lengths) - 12}:")
        assert [task.shortest_cost for task in summary.tasks] == pytest.approx(lengths[-12:], abs=1e-4)


def test_willow_garage_has_known_path_length(data_directory):
    path = next((data_directory / "ros" / "willow_garage").glob("*.yaml"))
    world = clew.load_world(path, cell=0.2, start="4.7,20.3", goal="51.7,44.9")
    assert clew.inspect(world).shortest_path == clew.learn(world, "gdq").mean_steps == 438
