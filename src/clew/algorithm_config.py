"""The base class of learners and solvers."""

from typing import Any, ClassVar

from clew.settings import Settings

type Extras = dict[str, Any]
"""An algorithm's outputs other than its controller. Each item becomes a key of the result."""


class AlgorithmConfig(Settings, frozen=True):
    """An algorithm's parameters, which users set with `--set`."""

    side_information: ClassVar[tuple[str, ...]]  # The inputs that it needs besides experience.
    advice: ClassVar[str]  # Appended to the warning about a poor controller.
