"""ROS occupancy maps and costmap filter masks. Each is a YAML file and the image that it names."""

from clew.io.ros.metadata import read_map_metadata
from clew.io.ros.reader import read_ros_map, read_ros_mask
from clew.io.ros.writer import write_ros_map

__all__ = ["read_map_metadata", "read_ros_map", "read_ros_mask", "write_ros_map"]
