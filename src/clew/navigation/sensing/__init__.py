"""The sensor model: turns noisy range measurements into evidence about which cells are occupied.

- `scan`: a scan in grid coordinates, from points or from a ROS `LaserScan`.
- `scan_matcher`: corrects a scan's pose against the map, and estimates the error that remains.
- `ray_casting`: the compiled loops of the inverse sensor model.
- `evidence_grid`: accumulates hits and misses, and detects a scan that does not match the map.
- `registration`: chooses the pose from which a scan is taken, and whether to trust it.
"""
