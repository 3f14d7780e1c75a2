"""The output of `clew learners`."""

from clew.cli.console import console
from clew.registry import LEARNERS, load_learner_class
from clew.reporting.terminal import build_plain_table


def show_learner_list() -> None:
    rows = [[name, load_learner_class(name).__doc__] for name in LEARNERS]
    console.print(build_plain_table(["learner", ""], rows))


def show_learner_parameters(name: str) -> None:
    settings = load_learner_class(name).describe()
    rows = [[setting.name, setting.default, setting.description] for setting in settings]
    console.print(build_plain_table(["parameter", "default", "meaning"], rows, max_rows=len(rows)))
