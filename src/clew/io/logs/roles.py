"""Decide which column of a log has each role."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from clew.envs.options import WorldOptions
from clew.errors import InputError, format_list, make_unknown_name_error
from clew.io.logs.escaping import VERSION_COLUMN

RECORDED_COLUMNS: Final = (
    "episode",
    "observation",
    "action",
    "reward",
    "next_observation",
    "terminated",
    "truncated",
)
# The column names that select each role without `--column`, in order of precedence.
_DEFAULT_NAMES: Final = {
    "episode": ("episode",),
    "observation": ("observation", "obs", "state"),
    "action": ("action",),
    "reward": ("reward",),
    "next_observation": ("next_observation", "next_obs", "next_state"),
    "terminated": ("terminated", "done"),
    "truncated": ("truncated",),
    "success": ("success",),
    "action_probability": ("action_probability", "propensity"),
    "time": (),
}
# A column with one of these names may be the order of the steps, or may be a duration.
_TIME_LIKE_NAMES: Final = ("time", "timestamp", "timestep", "step", "t", "date", "day")
# The keys of `ColumnRoles.by_role` that `--column` cannot set.
POSSIBLE_TIME: Final = "possible time"
VERSION: Final = "version"


class ColumnRoles(NamedTuple):
    """Indexes of columns."""

    by_role: dict[str, int]
    by_feature: dict[str, int]


def normalize_column_name(name: str) -> str:
    """Ignore case, spaces, quotes, and the `#` that `numpy.savetxt` puts before a header."""
    return name.strip(' \t"#').lower().replace(" ", "_")


def list_expected_names(options: WorldOptions) -> set[str]:
    """Return the normalized names by which to recognize a header."""
    given_names = [*options.columns.values(), *(options.features or ())]
    return {*map(normalize_column_name, given_names), *sum(_DEFAULT_NAMES.values(), ())} - {""}


def assign_roles(column_names: Sequence[str], options: WorldOptions, location: str) -> ColumnRoles:
    """Match `column_names` to roles and features. Raise one InputError that names every missing column."""
    for role in options.columns:
        if role not in _DEFAULT_NAMES:
            raise make_unknown_name_error("role for --column", role, _DEFAULT_NAMES)
    normalized_names = list(map(normalize_column_name, column_names))

    def find_column(name: str) -> int | None:
        indexes = [index for index, other in enumerate(column_names) if other == name] or [
            index for index, other in enumerate(normalized_names) if other == normalize_column_name(name)
        ]
        if len(indexes) > 1:
            raise InputError(f"{location}: the column {name!r} is duplicated.")
        return indexes[0] if indexes else None

    features = {name: find_column(name) for name in options.features or ()}
    roles = {role: find_column(name) for role, name in options.columns.items() if name}
    missing = [f"{options.columns[role]!r} (for {role})" for role, index in roles.items() if index is None]
    missing += [f"{name!r} (a feature)" for name, index in features.items() if index is None]

    unused_roles = {"observation", "next_observation"} if features else set()
    if conflicts := unused_roles & roles.keys():
        raise InputError(f"Pass --features or --column {min(conflicts)}=NAME, not both.")
    claimed = {*roles.values(), *features.values()}
    default_names = _DEFAULT_NAMES | {VERSION: (VERSION_COLUMN,)}
    if "time" not in options.columns:
        default_names[POSSIBLE_TIME] = _TIME_LIKE_NAMES
    for role, names in default_names.items():
        if role == "next_observation":
            # A hidden `state` may be logged beside `observation`, so the two names must correspond.
            index = roles.get("observation")
            names = names[:1] if index is None else (names[0], f"next_{normalized_names[index]}")
        if role not in options.columns and role not in unused_roles:
            indexes = (index for index in map(find_column, names) if index is not None)
            roles[role] = next((index for index in indexes if index not in claimed), None)

    required_roles = [role for role in RECORDED_COLUMNS[:4] if role not in unused_roles]
    missing += [
        repr(role) for role in required_roles if roles.get(role) is None and not options.columns.get(role)
    ]
    if missing:
        subject = "the column {} is" if len(missing) == 1 else "the columns {} are"
        raise InputError(
            f"{location}: {subject.format(', '.join(missing))} missing. "
            f"The log has {format_list(map(repr, column_names), 20)}. "
            "Give a column its role with --column ROLE=NAME, and list the observed columns with --features."
        )
    for role in ("action", "reward", "terminated", "truncated", "success"):
        if roles.get(role) is not None and roles[role] in features.values():
            raise InputError(
                f"{location}: the {role} column cannot be a feature: it is not known before acting."
            )
    return ColumnRoles(_drop_unmatched(roles), _drop_unmatched(features))


def _drop_unmatched(indexes: dict[str, int | None]) -> dict[str, int]:
    return {name: index for name, index in indexes.items() if index is not None}
