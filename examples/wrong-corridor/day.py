"""A day of deliveries with a noisy lidar, on a ROS map whose corridor is really blocked.

It ends with a corrected map for Nav2. Lengths and positions are in meters.
"""

from pathlib import Path

import numpy as np
from PIL import Image

import clew

MAP_PATH = Path(__file__).with_name("map.yaml")
MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0), None: (0, 0)}
CELL_SIZE = 0.2
ROBOT_RADIUS = 0.15
STATIONS = [(0.1, 4.9), (8.1, 4.9), (0.1, 1.1), (8.1, 1.1)]
ANGLE_INCREMENT = np.radians(1)
RANGE_MAX = 3.5


class SimulatedSensors:
    """A lidar and a localizer, in the true building: the map, plus crates across the upper corridor."""

    ORIGIN = (-2.0, -1.0)
    RESOLUTION = 0.05

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.is_occupied = np.array(Image.open(MAP_PATH.with_suffix(".png")))[::-1].T < 250  # By x, then y.
        self.is_occupied[117:123, 108:128] = True  # x from 3.85 to 4.15, and y from 4.4 to 5.4.

    def measure_pose(self, position):
        """Return (x, y, yaw), with errors of 2 cm and half a degree. The lidar always faces east."""
        return self.rng.normal((*position, 0), (0.02, 0.02, 0.009))

    def measure_ranges(self, position):
        """Return 360 ranges with an error of 1 cm. One beam in 100 has no return."""
        angles = ANGLE_INCREMENT * np.arange(360)
        distances = np.arange(0, RANGE_MAX, 0.01)
        points = position + np.column_stack([np.cos(angles), np.sin(angles)])[:, None] * distances[:, None]
        pixels = ((points - self.ORIGIN) / self.RESOLUTION).astype(int)
        is_hit = self.is_occupied.take(np.ravel_multi_index(pixels.T, self.is_occupied.shape, mode="clip")).T
        has_return = is_hit.any(axis=1) & (self.rng.random(360) > 0.01)
        return np.where(has_return, self.rng.normal(distances[is_hit.argmax(axis=1)], 0.01), np.inf)


def main():
    pilot = clew.Pilot(MAP_PATH, cell=CELL_SIZE, radius=ROBOT_RADIUS)
    sensors = SimulatedSensors()
    position = np.array(STATIONS[0])
    pose = sensors.measure_pose(position)
    for station in [STATIONS[index] for index in (1, 0, 1, 2, 3)]:
        pilot.head_for(station)
        distance = 0.0
        has_arrived = False
        while not has_arrived:
            ranges = sensors.measure_ranges(position)
            pilot.see_scan(pose, ranges, angle_min=0, angle_increment=ANGLE_INCREMENT, range_max=RANGE_MAX)
            step = CELL_SIZE * np.array(MOVES[pilot.act(pose)])
            if pilot.status == "stuck":
                raise SystemExit(f"The robot has stopped, as {pilot.reason}.")
            position += step
            distance += np.hypot(*step)
            pose = sensors.measure_pose(position)
            has_arrived = pilot.observe(pose, bumped=False)
        print(f"Delivered to {station} in {distance:.1f} m.")
    print(*pilot.findings(), sep="\n")
    pilot.save_map("corrected.yaml")
    for path in (MAP_PATH, "corrected.yaml"):
        route = clew.Pilot(path, cell=CELL_SIZE, radius=ROBOT_RADIUS, goal=STATIONS[1]).route(STATIONS[0])
        print(f"{Path(path).name}:", *(f"({x:g}, {y:g}, {yaw:.2f})" for x, y, yaw in route))


if __name__ == "__main__":
    main()
