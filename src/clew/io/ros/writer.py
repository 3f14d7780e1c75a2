"""Write a ROS occupancy map, as a YAML file and a PGM image."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from ruamel.yaml import YAML

from clew.envs.grid.transform import MapTransform
from clew.errors import InputError
from clew.files import replace_files, validate_no_overwrite


def write_ros_map(path: Path, pixels: NDArray[np.uint8], transform: MapTransform, force: bool) -> None:
    """Write a trinary map.

    Args:
        path: The YAML file. The image has the same path with the suffix `.pgm`.
        pixels: The gray levels FREE, OCCUPIED and UNKNOWN, of shape (height, width).
        transform: The image's origin and resolution.
        force: Whether to overwrite existing files.
    """
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: a map's name must end in .yaml.")
    image_path = path.with_suffix(".pgm")
    validate_no_overwrite([path, image_path], force)
    image_buffer = io.BytesIO()
    Image.fromarray(pixels).save(image_buffer, "PPM")
    fields = {
        "image": image_path.name,
        "mode": "trinary",
        "resolution": transform.cell_size,
        "origin": list(transform.origin),
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.196,
    }
    yaml_buffer = io.StringIO()
    YAML(typ="safe", pure=True).dump(fields, yaml_buffer)
    replace_files({image_path: image_buffer.getvalue(), path: yaml_buffer.getvalue()})
