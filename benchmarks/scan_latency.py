"""The CPU time of `Pilot.see_scan` plus `act`, on the Willow Garage map at full resolution.

The true building has a blocked corridor and 150 boxes that the map lacks. The lidar has 360 beams of 8 m.
"""

import time

import numpy as np
from baselines import DATA_DIRECTORY

import clew
from clew.envs.grid.layout import MOVES

START = (4.75, 20.35)
GOAL = (51.75, 44.95)
RANGE_MAX = 8.0
ANGLE_INCREMENT = np.radians(1)
MAX_TICK_COUNT = 10_000


def measure_ranges(is_free, cell, cell_size):
    """Return the exact ranges from the center of `cell`, with the first beam facing east."""
    distances = np.arange(0, RANGE_MAX, cell_size / 4)
    offsets = np.exp(-1j * ANGLE_INCREMENT * np.arange(360))[:, None] * distances / cell_size
    is_hit = ~is_free[
        cell[1] + np.rint(offsets.imag).astype(int), cell[0] + np.rint(offsets.real).astype(int)
    ]
    return np.where(is_hit.any(axis=1), distances[is_hit.argmax(axis=1)], np.inf)


def measure_tick_latency(noise, radius):
    """`noise` is the standard deviation of a range (m) and of the yaw (rad), and half that of a position."""
    path = next((DATA_DIRECTORY / "ros" / "willow_garage").glob("*.yaml"))
    grid = clew.load_world(path, block="38,47,39,54", start=START, goal=GOAL).grid_states.grid
    frame = grid.frame
    rng = np.random.default_rng(0)
    is_free = np.pad(grid.free, (0, 100))  # Beams that leave the map on any side index this padding.
    for y, x in rng.choice(np.argwhere(is_free), 150):
        is_free[y : y + 3, x : x + 3] = False

    pilot = clew.Pilot(path, radius=radius)
    cell = frame.to_cell(*START)
    pose = (*START, 0)
    seconds = []
    collision_count = 0
    for goal in (GOAL, START):
        pilot.head_for(goal)
        for _ in range(MAX_TICK_COUNT):
            ranges = rng.normal(measure_ranges(is_free, cell, frame.cell_size), noise)
            start_time = time.thread_time()
            pilot.see_scan(pose, ranges, angle_min=0, angle_increment=ANGLE_INCREMENT, range_max=RANGE_MAX)
            action = pilot.act(pose)
            seconds.append(time.thread_time() - start_time)
            x, y = np.add(cell, MOVES.get(action, (0, 0)))
            collision_count += not is_free[y, x]
            cell = (x, y) if is_free[y, x] else cell
            pose = rng.normal((*frame.to_meters(*cell), 0), (2 * noise, 2 * noise, noise))
            if pilot.observe(pose, bumped=not is_free[y, x]):
                break
        assert pilot.status == "arrived", pilot.reason
    median, percentile_99, maximum = 1e3 * np.percentile(seconds[1:], [50, 99, 100])
    print(
        f"noise {noise} m, radius {radius} m: {len(seconds)} ticks, {collision_count} collisions;",
        f"median {median:.2f} ms, 99% {percentile_99:.2f} ms, worst {maximum:.1f} ms;",
        f"first tick {1e3 * seconds[0]:.0f} ms",
        flush=True,
    )


if __name__ == "__main__":
    measure_tick_latency(noise=0, radius=0)
    measure_tick_latency(noise=0.01, radius=0)
    measure_tick_latency(noise=0.01, radius=0.15)
