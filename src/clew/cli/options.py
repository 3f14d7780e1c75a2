"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, Final

import click

from clew.cli.output import reserve_stdout
from clew.envs.options import WorldOptions, format_flag

_BOOLEAN_OPTIONS: Final = ("corners", "crash", "stepped")  # Each is given bare, or with yes or no.
_METAVARS: Final = {
    "sensor": "walls|neighbours|position",
    "moves": "4|8|turns",
    "heading": "north|east|south|west|any",
    "misread": "P",
    "start": "X,Y|any",
    "goal": "X,Y",
    "slip": "P",
    "door": "N=P",
    "block": "X1,Y1,X2,Y2",
    "keep_out": "X1,Y1,X2,Y2|MASK.yaml",
    "one_way": "X1,Y1,X2,Y2,DIRECTION",
    "speed": "MASK.yaml",
    "diagonal_cost": "C",
    "max_steps": "N",
    "discount": "G",
    "cell": "METRES",
    "radius": "METRES",
    "origin_yaw": "apply|ignore",
    "rows": "A:B",
    "env": "KEY=VALUE",
    "success": "positive|always|never",
    "columns": "ROLE=NAME",
    "features": "NAME,NAME",
    "decimal": "point|comma",
    "episode_end": "terminated|truncated",
    "property": "TEXT|FILE",
    "const": "NAME=VALUE",
    "risk": "P",
    "believe": "MAP",
    "rules": "FILE.lp",
    "rules_seconds": "S",
}


def _reserve_stdout_for_json(context: click.Context, parameter: click.Parameter, as_json: bool) -> bool:
    if as_json:
        reserve_stdout()
    return as_json


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_reserve_stdout_for_json,
    help="Print one JSON object and nothing else.",
)
force_option = click.option("--force", is_flag=True, help="Replace an earlier result.")
output_directory_option = click.option(
    "--out", metavar="DIR", help="Default: a new directory in clew-results."
)
set_option = click.option(
    "--set", "parameters", multiple=True, metavar="KEY=VALUE", help="Set a learner's parameter."
)
episodes_option = click.option(
    "--episodes", metavar="N", help="Episodes for each task. Default: the learner's schedule."
)
budget_option = click.option("--budget", metavar="STEPS", help="Actions in all. Alone, it is spent in full.")


def add_experiment_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options of the commands that execute many runs."""
    options = (
        click.option("--seeds", metavar="N", help="Runs of each learner. Default: the experiment's, or 10."),
        click.option("--seed", metavar="FIRST", help="The first seed. Default: 0."),
        click.option("--jobs", metavar="N", help="Parallel runs. Default: one for each core."),
        click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler."),
        output_directory_option,
        force_option,
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def add_world_options[F: Callable[..., Any]](command: F) -> F:
    """Add an option for each field of `WorldOptions`. Values stay text, which the library validates."""
    for setting in reversed(list(WorldOptions.describe())):
        attributes: dict[str, Any]
        if setting.name in _BOOLEAN_OPTIONS:
            attributes = {"type": bool, "is_flag": False, "flag_value": True, "metavar": "[yes|no]"}
        else:
            is_repeatable = setting.default is not None
            attributes = {"multiple": is_repeatable, "metavar": _METAVARS[setting.name]}
        flag = format_flag(setting.name)
        command = click.option(flag, setting.name, help=setting.description, **attributes)(command)
    return command


def drop_unset(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that the user gave, so that the library's defaults apply to the others."""
    return {name: value for name, value in arguments.items() if value is not None and value != ()}
