"""The `clew` command. Slow imports are deferred until a command runs, so that `--help` is instant."""

import json
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

import clew
from clew.cli.group import CommandGroup, ExitStatus
from clew.cli.options import (
    add_experiment_options,
    add_world_options,
    budget_option,
    drop_unset,
    episodes_option,
    force_option,
    json_option,
    output_directory_option,
    set_option,
)
from clew.cli.output import print_result, reserve_stdout
from clew.envs.options import parse_assignments
from clew.errors import PoorControllerWarning
from clew.interrupts import get_partial_result
from clew.registry import LEARNERS
lazy from clew.cli.progress import ProgressBars
lazy from clew.cli.show_evaluation import show_evaluation, show_sweep
lazy from clew.cli.show_experiments import show_comparison, show_reproduction
lazy from clew.cli.show_explanation import show_explanation
lazy from clew.cli.show_inspection import show_inspection
lazy from clew.cli.show_learners import show_learner_list, show_learner_parameters
lazy from clew.cli.show_solution import show_solution


@click.group(
    cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="clew")
def main() -> None:
    """Learn small, readable controllers for agents that cannot see where they are.

    WORLD is a text maze, a ROS .yaml, a MovingAI .map or .scen, a .POMDP, .pomdpx, .drn or .prism
    model, models.py:Class, a .csv or .parquet log, gym:ID, or a bundled name: small, key-door,
    reuse or doors.
    """


@main.command()
@click.argument("world")
@click.option("--seconds", metavar="S", help="Time for counting subagents. Default: 5.")
@click.option("--picture", metavar="FILE.png", help="Draw the world in this file.")
@click.option("--rules-out", metavar="FILE.lp", help="Write the map's rules in this file.")
@click.option("--pomdp-out", metavar="FILE.POMDP", help="Write the world in this file, for other solvers.")
@click.option(
    "--stretch", metavar="L", help="Count the plans up to L × the shortest. Default: 1, on small maps."
)
@force_option
@json_option
@add_world_options
def inspect(as_json: bool, **arguments: Any) -> None:
    """Draw a world, and say how hard it is."""
    _print_result(clew.inspect(**drop_unset(arguments)), as_json, show_inspection)


@main.command()
@click.argument("world", nargs=-1, required=True)
@click.option("--learner", metavar="NAME", help=f"{', '.join(LEARNERS)}, module:Class, or by default auto.")
@episodes_option
@budget_option
@click.option("--seconds", metavar="S", help="Stop after this much learning.")
@click.option("--nodes", metavar="N", help="The maximum number of nodes, for plan and scout.")
@click.option(
    "--max-rules", metavar="N", help="The maximum number of rules, for plan, and for scout on a log."
)
@click.option(
    "--from", "start_from", metavar="CONTROLLER", help="Start from this controller, and return nothing worse."
)
@click.option(
    "--worst", is_flag=True, default=None, help="With several worlds, plan for the worst, not the mean."
)
@click.option("--seed", metavar="N", help="Default: 0.")
@set_option
@click.option("--subagents", is_flag=True, help="Also show drga's or hq's own view: subagents and subgoals.")
@click.option(
    "--drop-unused/--keep-unused",
    default=False,
    help="Drop or keep the rules that never fire in this world. Default: keep them.",
)
@click.option("--model-out", metavar="FILE", help="Write the model that scout learned: .POMDP, .png or .svg.")
@output_directory_option
@force_option
@json_option
@add_world_options
def solve(as_json: bool, subagents: bool, parameters: tuple[str, ...], **arguments: Any) -> None:
    """Learn a controller for one world or several, score it and draw its route."""
    show = partial(show_solution, with_subagents=subagents)
    try:
        with ProgressBars() as bars:
            solution = clew.solve(
                parameters=parse_assignments(parameters),
                watch=bars.add_bar("learning", "steps"),
                scoring_callback=bars.add_bar("scoring"),
                **drop_unset(arguments),
            )
    except BaseException as error:
        if isinstance(partial_solution := get_partial_result(error), clew.Solution):
            with suppress(OSError):  # After SIGHUP there may be no terminal.
                _print_result(partial_solution, as_json, show)
        raise
    _print_result(solution, as_json, show)


@main.command()
@click.argument("controller")
@click.argument("world", nargs=-1, required=True)
@click.option("--picture", metavar="FILE.png", help="Plot a sweep in this file.")
@force_option
@json_option
@add_world_options
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a controller on one world or several. To sweep an option, list values: --misread 0,0.01,0.05."""
    with ProgressBars() as bars:
        evaluation = clew.evaluate(watch=bars.add_bar("scoring"), **drop_unset(arguments))
    _print_result(evaluation, as_json, show_sweep if isinstance(evaluation, clew.Sweep) else show_evaluation)


@main.command()
@click.argument("controller")
@click.argument("world", nargs=-1)
@click.option(
    "--all", "show_all", is_flag=True, help="List every rule and node in full. Default: the most used."
)
@json_option
@add_world_options
def explain(as_json: bool, show_all: bool, **arguments: Any) -> None:
    """List a controller's rules by use, what its nodes mean, and what other actions would cost."""
    _print_result(
        clew.explain(**drop_unset(arguments)), as_json, partial(show_explanation, show_all=show_all)
    )


@main.command()
@click.argument("controller")
@click.option("--to", required=True, metavar="text|python|c|dot|pg|drn|waypoints|poses", help="The format.")
@click.option("--out", metavar="FILE", help="Default: standard output.")
@click.option("--prefix", metavar="NAME", help="The prefix of identifiers in a C header. Default: clew.")
@click.option("--world", metavar="WORLD", help="For pg, drn, waypoints and poses. Default: its own.")
@force_option
@json_option
@add_world_options
def export(as_json: bool, **arguments: Any) -> None:
    """Write a controller as text, Python, C, Graphviz, a policy graph, a DRN chain, waypoints or poses."""
    reserve_stdout()
    with warnings.catch_warnings(record=True, action="always", category=PoorControllerWarning) as caught:
        text = clew.export(**drop_unset(arguments))
    _print_text(text, arguments["out"], as_json)
    for warning in caught or ():
        click.echo("Warning: " + "".join(filter(str.isprintable, str(warning.message))), err=True)


@main.command()
@click.argument("world")
@click.option("--steps", required=True, metavar="N", help="The number of steps to record.")
@click.option("--out", required=True, metavar="FILE", help="The log: .csv or .parquet.")
@click.option("--controller", metavar="FILE", help="It chooses the actions. Default: they are random.")
@click.option("--noise", metavar="P", help="The probability of a random action instead of the controller's.")
@click.option("--seed", metavar="N", help="Default: 0.")
@force_option
@json_option
@add_world_options
def record(as_json: bool, **arguments: Any) -> None:
    """Play in a world, and write the steps as a log."""

    def show(recording: clew.Recording) -> None:
        click.echo(f"Wrote {recording.path}: {recording.steps:,} steps in {recording.episodes:,} episodes")

    _print_result(clew.record(**drop_unset(arguments)), as_json, show)


@main.command()
@click.argument("kind", metavar="maze|office")
@click.option("--width", metavar="N", help="Default: 16.")
@click.option("--height", metavar="N", help="Default: 16.")
@click.option("--seed", metavar="N", help="Default: 0.")
@click.option(
    "--loops", metavar="FRACTION", help="The fraction of spare walls that are opened. Default: 0.1."
)
@click.option("--room", metavar="N", help="The approximate width of an office's rooms. Default: 8.")
@click.option("--doors", metavar="N", help="The number of doors in an office. Default: 20.")
@click.option("--count", metavar="N", help="Write a family of N files, with consecutive seeds.")
@click.option("--out", metavar="FILE|DIR", help="Default: standard output.")
@force_option
@json_option
def generate(as_json: bool, **arguments: Any) -> None:
    """Make a seeded maze or office."""
    result = clew.generate(**drop_unset(arguments))
    if isinstance(result, str):
        _print_text(result, arguments["out"], as_json)
    elif as_json:
        print_result(json.dumps({"paths": [str(path) for path in result]}))
    else:
        click.echo(f"Wrote {len(result):,} files in {arguments['out']}")


@main.command()
@click.argument("world", metavar="WORLD|EXPERIMENT.toml")
@click.option("--learners", metavar="A,B", help="The learners to compare. Default: auto.")
@episodes_option
@budget_option
@set_option
@add_experiment_options
@add_world_options
def compare(as_json: bool, parameters: tuple[str, ...], **arguments: Any) -> None:
    """Compare learners over many seeds. The same command with the same --out resumes."""
    comparison = _run_experiment(
        clew.compare, parameters=parse_assignments(parameters), **drop_unset(arguments)
    )
    _print_result(comparison, as_json, show_comparison)
    if not comparison.outcomes:
        sys.exit(ExitStatus.ALL_RUNS_FAILED)


@main.command()
@click.argument("paper", metavar="drga|gdq")
@add_experiment_options
def reproduce(as_json: bool, **arguments: Any) -> None:
    """Run a paper's experiments, and judge its claims."""
    _print_result(_run_experiment(clew.reproduce, **drop_unset(arguments)), as_json, show_reproduction)


@main.command()
@click.argument("directory", metavar="DIR")
@json_option
def report(directory: str, as_json: bool) -> None:
    """Write a page, figures and tables from stored results."""
    _print_result(clew.report(directory), as_json, lambda result: click.echo(f"Wrote {result.page}"))


@main.command()
@click.argument("name", required=False)
def learners(name: str | None) -> None:
    """List the learners, or one learner's parameters."""
    if name is None:
        show_learner_list()
    else:
        show_learner_parameters(name)


def _print_result(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        print_result(json.dumps(result.to_dict(), allow_nan=False))
    else:
        show(result)


def _print_text(text: str, output_path: str | None, as_json: bool) -> None:
    """Print the content of a file, unless it was written to `output_path`."""
    if as_json:
        print_result(json.dumps({"path": output_path, "text": text}))
    elif output_path:
        print_result(f"Wrote {output_path}")
    else:
        print_result(text.encode(), newline=False)  # A file is UTF-8, whatever the terminal's encoding.


def _run_experiment(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call `compare` or `reproduce` with a progress bar."""
    with ProgressBars() as bars:
        return function(watch=bars.add_bar("running", "runs"), **arguments)
