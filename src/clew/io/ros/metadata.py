"""Read and validate the YAML file of a ROS map."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple

from msgspec import Meta
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from clew.envs.options import OriginYaw
from clew.errors import InputError
from clew.files import read_text
from clew.settings import Fraction, PositiveFloat, Real, convert_value

_FIELD_TYPES: Final[dict[str, Any]] = {
    "image": Annotated[str, Meta(min_length=1)],
    "resolution": PositiveFloat,
    "origin": tuple[Real, Real, float],
    "free_thresh": Fraction,
    "occupied_thresh": Fraction,
    "negate": int,
    "mode": Literal["trinary", "scale", "raw"],
}
_YAW_TOLERANCE: Final = 1e-9  # In radians. A smaller yaw is rounding error.
_FIELD_DEFAULTS: Final = {"negate": False, "mode": "trinary"}
_YAML_BOOLEANS: Final = {"y": 1, "yes": 1, "true": 1, "on": 1, "n": 0, "no": 0, "false": 0, "off": 0}


class MapMetadata(NamedTuple):
    """The fields of a map's YAML file."""

    image_path: Path
    resolution: float  # Meters per pixel.
    origin: tuple[float, float, float]  # The x, y and yaw of the bottom left corner.
    free_thresh: float
    occupied_thresh: float
    negate: int  # If nonzero, light pixels are occupied and dark pixels are free.
    mode: Literal["trinary", "scale", "raw"]

    @property
    def has_yaw(self) -> bool:
        """Whether applying and ignoring the origin's yaw give different maps."""
        yaw = self.origin[2]
        return not math.isfinite(yaw) or abs(math.remainder(yaw, math.tau)) > _YAW_TOLERANCE


def resolve_origin_yaw(metadata: MapMetadata, origin_yaw: OriginYaw | None, path: Path) -> MapMetadata:
    """Return `metadata` with the yaw that `origin_yaw` selects. `path` is used in error messages."""
    x, y, yaw = metadata.origin
    if origin_yaw == "ignore":
        return metadata._replace(origin=(x, y, 0.0))
    if not math.isfinite(yaw):
        raise InputError(
            f"{path}: the yaw of `origin` is {yaw}, which is not a finite number. A map saver writes nan if "
            "the map's orientation is not a valid quaternion. Replace it with 0, or pass --origin-yaw ignore."
        )
    if origin_yaw is None and metadata.has_yaw:
        raise InputError(
            f"{path}: `origin` has a yaw of {yaw:g} radians ({math.degrees(yaw):.4g}°), which has two "
            "readings. Pass --origin-yaw ignore to align the image with the x and y axes, as Nav2's costmap "
            "and AMCL do, or --origin-yaw apply to rotate it about its origin, as RViz does."
        )
    return metadata


def read_map_metadata(path: Path) -> MapMetadata:
    """Read the YAML file at `path`, and locate the image that it names. The yaw may be any float."""
    document = _FIELD_DEFAULTS | _read_yaml_mapping(path)
    fields = {name: _parse_field(document, name, path) for name in _FIELD_TYPES}
    image_path = _locate_image(path.parent, fields.pop("image"))
    return MapMetadata(image_path, **fields)


def _read_yaml_mapping(path: Path) -> dict[str, Any]:
    try:
        document = YAML(typ="safe", pure=True).load(read_text(path).expandtabs(4))
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        line_index = getattr(getattr(error, "problem_mark", None), "line", None)
        location = str(path) if line_index is None else f"{path}, line {line_index + 1}"
        cause = getattr(error, "problem", None) or error
        raise InputError(f"{location}: this is not valid YAML: {cause}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a ROS map's fields, such as `image` and `resolution`.")
    return document


def _parse_field(document: dict[str, Any], name: str, path: Path) -> Any:
    if name not in document:
        raise InputError(f"{path}: the field `{name}` is missing.")
    value = document[name]
    is_nested_list = isinstance(value, list) and any(isinstance(item, list | dict) for item in value)
    if is_nested_list or isinstance(value, dict):
        raise InputError(f"{path}: the field `{name}` is nested too deeply.")
    if name in ("mode", "negate"):
        text = str(value).lower()
        value = _YAML_BOOLEANS.get(text, text)
    return convert_value(f"{name} in {path}", value, _FIELD_TYPES[name])


def _locate_image(directory: Path, image_name: str) -> Path:
    named_path = directory / image_name
    if os.path.lexists(named_path):
        return named_path
    # Map savers write an absolute path on the machine that they ran on, so look beside the YAML file.
    return directory / Path(image_name.replace("\\", "/")).name
