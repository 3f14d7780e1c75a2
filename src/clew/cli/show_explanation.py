"""The output of `clew explain`."""

from clew.api.explain import Explanation
from clew.cli.console import show_block


def show_explanation(explanation: Explanation, show_all: bool) -> None:
    for block in explanation.iter_blocks(show_all):
        show_block(block)
