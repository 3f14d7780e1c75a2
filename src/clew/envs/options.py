"""The options that select and modify a world, and the parsing of their command-line forms."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import msgspec
from msgspec import Meta

from clew.errors import InputError
from clew.settings import Fraction, PositiveFloat, Real, Settings, StepLimit
lazy from clew.envs.property_file import read_property_option

type Point = tuple[Real, Real]
type Direction = Literal["north", "east", "south", "west"]
type Sensor = Literal["walls", "neighbours", "position"]
type OriginYaw = Literal["apply", "ignore"]
type _Rectangle = tuple[Real, Real, Real, Real]
type _OneWayZone = tuple[Real, Real, Real, Real, Direction]
type _RowRange = Annotated[str, Meta(pattern=r"^[0-9]{0,9}:[0-9]{0,9}\Z")]

MAPPING_OPTIONS: Final = ("door", "env", "const", "columns")  # The options that are merged key by key.


class WorldOptions(Settings, frozen=True):
    """Each field is a keyword argument and a command-line option. None selects the world's default."""

    sensor: Annotated[Sensor | None, "What the agent observes."] = None
    moves: Annotated[
        Literal[4, 8] | Literal["turns"] | None, "Four directions, eight, or forward and turns."
    ] = None
    heading: Annotated[Direction | Literal["any"] | None, "The initial heading, with --moves turns."] = None
    misread: Annotated[Fraction | None, "The probability that each bit of the wall sensor flips."] = None
    crash: Annotated[bool | None, "Whether a move into a wall ends the episode in failure."] = None
    start: Annotated[
        Point | Literal["any"] | None, "Column and row from the top left, or meters on a ROS map."
    ] = None
    goal: Annotated[tuple[Point, ...], "The goal. Repeat it for tasks in sequence."] = ()
    slip: Annotated[Fraction | None, "The probability that a random action replaces the chosen one."] = None
    door: Annotated[dict[int, Fraction], "The probability P that `open` works on door N."] = {}  # noqa: RUF012
    block: Annotated[tuple[_Rectangle, ...], "Add a rectangular obstacle to the true world."] = ()
    keep_out: Annotated[tuple[_Rectangle | str, ...], "A zone never to enter, or Nav2's keep-out mask."] = ()
    one_way: Annotated[tuple[_OneWayZone, ...], "A zone that is never driven against this direction."] = ()
    speed: Annotated[str | None, "Nav2's speed mask. A step costs the time that it takes."] = None
    corners: Annotated[bool | None, "Whether a diagonal may cut a corner."] = None
    diagonal_cost: Annotated[Annotated[float, Meta(gt=0, le=100)] | None, "The cost of a diagonal."] = None
    max_steps: Annotated[StepLimit | None, "The step limit of an episode."] = None
    discount: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, "The discount factor."] = None
    cell: Annotated[PositiveFloat | None, "The cell size for a ROS map. Default: its resolution."] = None
    radius: Annotated[Annotated[float, Meta(ge=0, le=1e6)] | None, "The robot's radius, on a ROS map."] = None
    origin_yaw: Annotated[
        OriginYaw | None, "Whether to rotate a ROS map and its masks by the yaw of their origins."
    ] = None
    rows: Annotated[_RowRange | None, "The tasks of a .scen file, from A up to but not including B."] = None
    env: Annotated[dict[str, Any], "An argument for gymnasium.make."] = {}  # noqa: RUF012
    stepped: Annotated[bool | None, "Step a Gymnasium environment even if its table could be used."] = None
    success: Annotated[
        Literal["positive", "always", "never"] | None,
        "When an episode that terminates is a success, in Gymnasium or a log.",
    ] = None
    columns: Annotated[dict[str, str], "The name of the log's column that has this role."] = {}  # noqa: RUF012
    features: Annotated[tuple[str, ...] | None, "The columns of a log that form its observation."] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, "The decimal separator of a log, where 1,000 is ambiguous."
    ] = None
    episode_end: Annotated[
        Literal["terminated", "truncated"] | None, "How a log's episode ends if its last row does not say."
    ] = None
    property: Annotated[
        str | None,
        "The property to optimize: its text in Storm's syntax, a file, or its name or number in one.",
    ] = None
    const: Annotated[dict[str, Any], "A constant of a PRISM model, or an argument of a code model."] = {}  # noqa: RUF012
    risk: Annotated[Fraction | None, "The highest acceptable probability of failure."] = None
    believe: Annotated[str | None, "The map that guided learners receive. Default: the world's own."] = None
    rules: Annotated[str | None, "Rules in ASP for guided learners, instead of a map."] = None
    rules_seconds: Annotated[
        PositiveFloat | None, "The timeout for grounding. Default: 20, or 120 for a map."
    ] = None

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate options given as Python values or as text, such as `goal=(7, 4)` or `goal="7,4"`."""
        normalized = {
            name: _NORMALIZERS[name](value) if name in _NORMALIZERS else value
            for name, value in values.items()
            if value is not None
        }
        return cls.parse(normalized, "world option")

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set, as JSON values."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    def fill_defaults(self, defaults: WorldOptions) -> WorldOptions:
        """Return these options, with each unset option or mapping key taken from `defaults`."""
        overrides = {name: getattr(self, name) for name in self.to_dict()}
        for name in MAPPING_OPTIONS:
            overrides[name] = getattr(defaults, name) | getattr(self, name)
        return msgspec.structs.replace(defaults, **overrides)

    def drop_options(self, names: Iterable[str]) -> WorldOptions:
        """Return a copy in which the options `names` are unset."""
        unset = WorldOptions()
        return msgspec.structs.replace(self, **{name: getattr(unset, name) for name in names})

    def drop_belief_options(self) -> WorldOptions:
        """Unset the options that affect only a learner's prior knowledge, and not the true world."""
        return self.drop_options(["believe", "rules", "rules_seconds"])

    def count_directions(self) -> int:
        """Return the number of compass directions in which the agent can move."""
        return 8 if self.moves == 8 else 4

    def validate_applicable(self, applicable: str, kind: str) -> None:
        """Raise InputError for any option that is set but would be ignored.

        Args:
            applicable: The names of the options that apply, separated by spaces.
            kind: What the error message calls the world, such as "a DRN model".
        """
        for name in self.to_dict():
            if name not in applicable.split():
                raise InputError(f"{format_flag(name)} does not apply to {kind}.")


def format_flag(name: str) -> str:
    """Return the command-line option for the field `name` of `WorldOptions`."""
    return "--column" if name == "columns" else "--" + name.replace("_", "-")


def parse_assignments(assignments: Any) -> Any:
    """Convert a `KEY=VALUE` string, or a list of them, to a dict. Any other value is returned unchanged."""
    if isinstance(assignments, str):
        assignments = [assignments]
    if not isinstance(assignments, list | tuple):
        return assignments
    mapping = {}
    for assignment in assignments:
        key, separator, value = str(assignment).partition("=")
        if not separator:
            raise InputError(f"Expected KEY=VALUE, but got {key!r}.")
        mapping[key.strip()] = value.strip()
    return mapping


def is_mask_path(zone: Any) -> bool:
    """Whether a `--keep-out` value is the path of a Nav2 mask, and not a rectangle."""
    return str(zone).lower().endswith((".yaml", ".yml"))


def _split_names(value: Any) -> Any:
    """Split text such as `a,b` into names. The names in a list are kept as they are, with any commas."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _parse_moves(value: Any) -> Any:
    return int(value) if value in ("4", "8") else value


def _split_coordinates(value: Any) -> Any:
    """Split text such as `7,4` or `(7, 4)` into its fields."""
    if isinstance(value, str) and value != "any":
        return [field.strip() for field in value.strip("() ").split(",")]
    return value


def _split_coordinate_list(value: Any) -> list[Any]:
    """Accept one point or rectangle, or a list of them."""
    is_list = isinstance(value, list | tuple) and all(hasattr(item, "__len__") for item in value)
    return [_split_coordinates(item) for item in (value if is_list else [value])]


def _parse_keep_out_zones(value: Any) -> list[Any]:
    """Accept one rectangle or mask path, or a list of them."""
    is_list = isinstance(value, list | tuple) and not any(isinstance(item, Number) for item in value)
    zones = value if is_list else [value]
    return [_to_absolute_path(zone) if is_mask_path(zone) else _split_coordinates(zone) for zone in zones]


def _to_absolute_path(path: Any) -> str:
    """A controller's file stores the options, and may be loaded from another working directory."""
    return str(Path(str(path)).absolute())


def _parse_constants(value: Any) -> Any:
    """Like `parse_assignments`, but also accept Storm's comma-separated form, as in `N=6,K=2`."""
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return parse_assignments(value.split(",")) if isinstance(value, str) else value


# Each converts an option's accepted forms to the structure of its field, which msgspec then validates.
_NORMALIZERS: Final[dict[str, Callable[[Any], Any]]] = {
    "moves": _parse_moves,
    "start": _split_coordinates,
    "goal": _split_coordinate_list,
    "block": _split_coordinate_list,
    "keep_out": _parse_keep_out_zones,
    "one_way": _split_coordinate_list,
    "speed": _to_absolute_path,
    "door": parse_assignments,
    "env": parse_assignments,
    "columns": parse_assignments,
    "features": _split_names,
    "const": _parse_constants,
    "property": read_property_option,
    "believe": str,
    "rules": str,
}
