"""Map files and a simulated robot, for the tests of `clew.Pilot`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

import clew
from clew.envs.grid.layout import MOVES
from clew.envs.grid.transform import FREE

_DEFAULT_THRESHOLDS = "free_thresh: 0.196\noccupied_thresh: 0.65"


class Trip(NamedTuple):
    cells: list  # The cells visited, without consecutive repeats.
    collision_count: int


def write_text_map(rows, path="map.txt"):
    """`rows` are separated by slashes."""
    Path(path).write_text(rows.replace("/", "\n"))
    return path


def write_ros_map(pixels, name="map", origin=(0, 0, 0), resolution=0.1, extra_yaml=_DEFAULT_THRESHOLDS):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(f"{name}.pgm")
    Path(f"{name}.yaml").write_text(
        f"image: {name}.pgm\nresolution: {resolution}\norigin: {list(origin)}\n{extra_yaml}"
    )
    return f"{name}.yaml"


def write_rules(map_path, extra_rules, **options):
    """Write the rules of a map, followed by `extra_rules`."""
    path = Path("rules.lp")
    path.unlink(missing_ok=True)
    clew.inspect(map_path, rules_out=path, **options)
    path.write_text(path.read_text() + extra_rules)
    return str(path)


def make_walled_pixels(width=40, height=20):
    """Return the image of an empty area with a wall around it."""
    return np.pad(np.full((height - 2, width - 2), FREE), 1)


def get_move(action):
    return (0, 0) if action is None else MOVES[action]


def simulate_trip(pilot, start, obstacles=(), max_ticks=300, get_cost=lambda cell: 1, has_bumper=True):
    """Drive from `start` until the robot arrives, or for `max_ticks`. The map lacks the cells `obstacles`."""
    cell = start
    cells = [start]
    collision_count = 0
    for _ in range(max_ticks):
        dx, dy = get_move(pilot.act(cell))
        target = cell[0] + dx, cell[1] + dy
        bumped = target != cell and target in obstacles
        if bumped:
            collision_count += 1
        elif target != cell:
            cell = target
            cells.append(cell)
        if pilot.observe(cell, get_cost(cell), bumped if has_bumper else None):
            break
    return Trip(cells, collision_count)


class LidarRobot:
    """A disc with a 360-beam lidar and a bumper, on a map of 5 cm pixels whose origin is (0, 0).

    `is_solid` stops the robot, and `is_opaque` stops its beams. Both start as the map's obstacles.
    """

    RESOLUTION = 0.05
    RADIUS = 0.2
    RANGE_MAX = 3.0
    ANGLES = np.radians(np.arange(360))

    def __init__(self, pixels, position, noise=0.0, seed=0, uses_points=False, **options):
        """`noise` is the range's standard deviation, and scales the pose's. `uses_points` selects `see`."""
        self.pixels = pixels
        self.is_solid = pixels != FREE
        self.is_opaque = self.is_solid.copy()
        self.position = np.array(position)
        self.noise = noise
        self.rng = np.random.default_rng(seed)
        self.uses_points = uses_points
        self.collision_count = 0
        self.pilot = clew.Pilot(
            write_ros_map(pixels, resolution=self.RESOLUTION), radius=self.RADIUS, **options
        )

    def look_up(self, image, points):
        indexes = np.floor(points / self.RESOLUTION).astype(int)
        return image[::-1][
            indexes[..., 1].clip(0, len(image) - 1), indexes[..., 0].clip(0, image.shape[1] - 1)
        ]

    def report_scan(self, reported_position):
        yaw = self.rng.uniform(-np.pi, np.pi)
        distances = np.arange(0, self.RANGE_MAX, self.RESOLUTION / 3)
        directions = np.column_stack([np.cos(yaw + self.ANGLES), np.sin(yaw + self.ANGLES)])
        is_hit = self.look_up(self.is_opaque, self.position + directions[:, None] * distances[:, None])
        has_return = is_hit.any(axis=1) & (self.uses_points | (self.rng.random(360) >= self.noise))
        ranges = np.where(
            has_return, distances[is_hit.argmax(axis=1)] + self.rng.normal(0, self.noise, 360), np.inf
        )
        yaw += self.rng.normal(0, self.noise)
        if not self.uses_points:
            self.pilot.see_scan(
                (*reported_position, yaw),
                ranges,
                angle_min=0,
                angle_increment=self.ANGLES[1],
                range_max=self.RANGE_MAX,
            )
            return
        directions = np.column_stack([np.cos(yaw + self.ANGLES), np.sin(yaw + self.ANGLES)])
        free_points = (directions[:, None] * distances[::3, None])[distances[::3] < ranges[:, None]]
        hits = directions[has_return] * ranges[has_return, None]
        self.pilot.see(blocked=reported_position + hits, free=reported_position + free_points)

    def drive_to(self, goal, max_ticks=600):
        """Return whether it arrived."""
        self.pilot.head_for(goal)
        clearances = ndimage.distance_transform_edt(~self.is_solid) * self.RESOLUTION
        reported = self.position + self.rng.normal(0, 2 * self.noise, 2)
        for _ in range(max_ticks):
            self.report_scan(reported)
            target = (
                self.position + np.multiply(get_move(self.pilot.act(reported)), (1, -1)) * self.RESOLUTION
            )
            bumped = self.look_up(clearances, target) < min(
                0.75 * self.RADIUS, self.look_up(clearances, self.position)
            )
            self.collision_count += bumped
            self.position = self.position if bumped else target
            reported = self.position + self.rng.normal(0, 2 * self.noise, 2)
            if self.pilot.observe(reported, bumped=bumped):
                return True
        return False

    def find_changed_pixels(self):
        """Return a mask of the pixels in which the corrected map differs from the map."""
        self.pilot.save_map("corrected.yaml", force=True)
        return np.array(Image.open("corrected.pgm")) != self.pixels
