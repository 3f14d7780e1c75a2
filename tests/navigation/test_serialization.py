import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from robots import make_walled_pixels, simulate_trip, write_ros_map, write_rules, write_text_map

import clew
from clew.envs.grid.transform import FREE, OCCUPIED, UNKNOWN

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
RING_MAP = "S...G/.###./....."


def make_two_door_pixels():
    pixels = make_walled_pixels(60, 30)
    pixels[:, 30] = OCCUPIED
    pixels[4:10, 30] = FREE
    pixels[20:26, 30] = FREE
    return pixels


def save_pilot_with_upper_door_blocked():
    pilot = clew.Pilot(write_ros_map(make_two_door_pixels()), goal=(5, 2.3))
    for _ in range(3):
        pilot.see(blocked=[(x, 2.05 + row / 10) for row in range(6) for x in (2.95, 3.05, 3.15, 3.25)])
    pilot.save("saved.json")
    return pilot


@pytest.mark.parametrize("cell_size", [0.05, 0.1, 0.2])
def test_obstacles_keep_world_coordinates_on_extended_map_with_other_cell_size(cell_size):
    save_pilot_with_upper_door_blocked()
    extended_pixels = np.pad(make_two_door_pixels(), ((6, 10), (20, 2)))
    extended_map = write_ros_map(extended_pixels, "extended", origin=(-2, -1, 0))
    pilot = clew.Pilot.load("saved.json", extended_map, goal=(5, 2.3), cell=cell_size)
    blocked_points = np.concatenate([finding["places"] for finding in pilot.findings(data=True)])
    assert abs(blocked_points - (3.1, 2.3)).max() < 0.3
    assert min(y for _, y, _ in pilot.route((1, 2.3))) < 1


def test_load_rejects_other_building_frame_or_units():
    save_pilot_with_upper_door_blocked()
    other_pixels = make_walled_pixels(60, 30)
    other_pixels[::4] = OCCUPIED
    for path in (
        write_ros_map(other_pixels, "other"),
        write_ros_map(make_two_door_pixels(), "moved", origin=(100, 0, 0)),
        write_text_map("S.G"),
    ):
        with pytest.raises(clew.InputError, match=r"saved\.json: it was saved"):
            clew.Pilot.load("saved.json", path)


def test_changed_map_and_rules_override_saved_state():
    pilot = clew.Pilot(write_text_map("S.G/.#./..."))
    simulate_trip(pilot, (0, 0))
    for _ in range(2):
        pilot.see(free=[(1, 1)])
    pilot.save("saved.json")
    assert clew.Pilot.load("saved.json", "map.txt").findings() == ["1,1 is open, though the map says not"]
    pilot = clew.Pilot.load("saved.json", write_text_map("S#G/.#./...", "walled.txt"))
    assert len(simulate_trip(pilot, (0, 0)).cells) == 7
    clew.inspect("map.txt", rules_out="rules.lp")
    Path("rules.lp").write_text(Path("rules.lp").read_text() + "avoid(1, 0).")
    assert clew.Pilot.load("saved.json", "map.txt", rules="rules.lp").act((0, 0)) == "south"


def test_save_does_not_overwrite_other_file():
    pilot = save_pilot_with_upper_door_blocked()
    with pytest.raises(clew.InputError, match=r"map\.yaml"):
        pilot.save("map.yaml")


@pytest.mark.parametrize(
    "corruption",
    [
        {"version": 9},
        {"occupancy": {}},
        {"sites": [10**8]},
        {"sites": ["a"] * 24},
        {"trip": -1},
        {"confirmed_cells": [10**8]},
        {"hard_constraints": [["1,1", "up"]]},
        {"zones": {}},
    ],
)
def test_load_of_corrupt_file_raises_error_that_names_it(corruption):
    save_pilot_with_upper_door_blocked()
    path = Path("saved.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | corruption))
    with pytest.raises(clew.InputError, match=r"saved\.json"):
        clew.Pilot.load("saved.json", "map.yaml")


def test_corrected_map_has_permanent_changes_and_keeps_unknown_space():
    pixels = make_two_door_pixels()
    pixels[12:15, 5:8] = UNKNOWN
    pilot = clew.Pilot(write_ros_map(pixels, origin=(-1, 2, 0)), radius=0.2, keep_out=(3, 3, 4, 4))
    permanent_obstacle = (0.55, 2.55)
    transient_obstacle = (1.05, 4.05)
    wall_gap = (2.05, 3.45)
    for _ in range(5):
        pilot.see(blocked=[permanent_obstacle, transient_obstacle], free=[wall_gap])
    for _ in range(3):
        pilot.see(free=[transient_obstacle])
    pilot.save_map("new.yaml")
    expected = pixels.astype(np.uint8)
    expected[24, 15] = OCCUPIED
    expected[15, 30] = FREE
    assert Path("new.pgm").read_bytes() == b"P5\n60 30\n255\n" + expected.tobytes()
    assert clew.load_world("new.yaml").grid_states.grid.is_aligned_with(pilot.world.grid_states.grid)
    with pytest.raises(clew.InputError, match=r"new\.yaml"):
        pilot.save_map("new.yaml")


def test_pilot_loaded_from_version_1_can_be_saved_and_loaded_again():
    fixtures = RELEASED_DIRECTORY / "dc795fe"
    clew.Pilot.load(fixtures / "pilot.json", fixtures / "map.txt").save("saved.json")
    pilot = clew.Pilot.load("saved.json", fixtures / "map.txt")
    assert (pilot.findings(), pilot.act((0, 0))) == (["1,0 is blocked"], "south")


def test_version_2_save_with_scans_on_rotated_map_keeps_its_meaning():
    """Release 0.2.0 wrote this after it saw a crate and a gap in the wall, and collided once."""
    fixtures = RELEASED_DIRECTORY / "23774ba"
    expected = [("blocked", [(-2.25, 0.75)]), ("blocked", [(-0.75, 3.25)]), ("open", [(-1.75, 2.25)])]
    for path in (fixtures / "rotated_pilot.json", "saved.json"):
        pilot = clew.Pilot.load(path, fixtures / "rotated.yaml")
        assert (
            sorted((finding["kind"], finding["places"]) for finding in pilot.findings(data=True)) == expected
        )
        pilot.save("saved.json")
    assert json.loads(Path("saved.json").read_text())["version"] == 3


@pytest.mark.parametrize(("origin_yaw", "goal"), [("apply", (-1.05, 3.05)), ("ignore", (3.05, 1.05))])
def test_origin_yaw_is_required_once_and_then_saved(origin_yaw, goal):
    path = write_ros_map(make_walled_pixels(), origin=(0, 0, math.pi / 2))
    with pytest.raises(clew.InputError, match="origin-yaw"):
        clew.Pilot(path)
    clew.Pilot(path, origin_yaw=origin_yaw).save("saved.json")
    pilot = clew.Pilot.load("saved.json", path, goal=goal)
    assert (pilot.act(goal), pilot.status) == (None, "arrived")


@pytest.mark.parametrize(
    "constraint",
    [
        {"keep_out": (2, 0, 2, 0)},
        {"one_way": (1, 0, 3, 0, "west")},
        "never_enter(2, 0).",
        "never((1, 0), east).",
    ],
)
def test_zones_and_hard_constraints_survive_repeated_saves(constraint):
    path = write_text_map(RING_MAP)
    options = {"rules": write_rules(path, constraint)} if isinstance(constraint, str) else constraint
    clew.Pilot(path, **options).save("saved.json")
    clew.Pilot.load("saved.json", path).save("saved.json")
    assert len(simulate_trip(clew.Pilot.load("saved.json", path), (0, 0)).cells) == 9
    assert len(simulate_trip(clew.Pilot.load("saved.json", path, saved_constraints=False), (0, 0)).cells) == 5


@pytest.mark.parametrize(("cell_size", "radius"), [(0.1, 0), (0.05, 0.1), (0.15, 0), (0.1, 0.3)])
def test_saved_masks_apply_without_their_files_at_other_cell_size_and_radius(cell_size, radius):
    keep_out_pixels = np.full((30, 60), FREE)
    keep_out_pixels[10:, 28:32] = OCCUPIED  # x from 2.8 to 3.2, and y up to 2.
    speed_pixels = np.full((30, 60), 255)
    speed_pixels[12:, 10:12] = 3  # 1% of full speed, for x from 1 to 1.2 and y up to 1.8.
    path = write_ros_map(make_walled_pixels(60, 30))
    speed_path = write_ros_map(
        speed_pixels, "speed", extra_yaml="mode: scale\nfree_thresh: 0\noccupied_thresh: 1"
    )
    clew.Pilot(path, keep_out=write_ros_map(keep_out_pixels, "zone"), speed=speed_path).save("saved.json")
    Path("zone.yaml").unlink()
    Path(speed_path).unlink()
    pilot = clew.Pilot.load("saved.json", path, cell=cell_size, radius=radius, goal=(5, 0.6))
    corners = np.array(pilot.route((0.5, 0.6)))[:, :2]
    x, y = np.concatenate([np.linspace(*segment, 50) for segment in itertools.pairwise(corners)]).T
    assert np.hypot(np.maximum(abs(x - 3) - 0.2, 0), np.maximum(y - 2, 0)).min() > radius
    assert y[abs(x - 1.1) < 0.1].min() > 1.8
    with pytest.raises(clew.InputError, match="keep-out"):
        pilot.head_for((3, 1))


@pytest.mark.parametrize("other_map", ["S#..G/.#.#./...#.", "S.G", "S...G../.###.../......."])
def test_new_pilot_overwrites_save_of_another_building_only_with_force(other_map):
    for _ in range(2):
        clew.Pilot(write_text_map(RING_MAP)).save("saved.json")
    content = Path("saved.json").read_bytes()
    other_pilot = clew.Pilot(write_text_map(other_map, "other.txt"))
    with pytest.raises(clew.InputError, match=r"another building.*force=True"):
        other_pilot.save("saved.json")
    assert Path("saved.json").read_bytes() == content
    other_pilot.save("saved.json", force=True)
    assert Path("saved.json").read_bytes() != content


def test_loaded_pilot_keeps_contact_that_sensor_contradicts():
    pilot = clew.Pilot(write_text_map("S.G/..."))
    simulate_trip(pilot, (0, 0), obstacles={(1, 0)})
    pilot.save("saved.json")
    pilot = clew.Pilot.load("saved.json", "map.txt")
    for _ in range(5):
        pilot.see(free=[(1, 0)])
    assert (pilot.act((0, 0)), pilot.findings()) == ("south", ["1,0 is blocked"])
