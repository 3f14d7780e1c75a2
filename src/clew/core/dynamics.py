"""The interface that a known model, a steppable environment and a recorded dataset share."""

from abc import ABC, abstractmethod
from collections.abc import Buffer, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Self

from clew.core.objective import Objective
from clew.core.spaces import Spaces


class Dynamics(ABC):
    """The data that defines how a task behaves. Each subclass has a backend in `clew.training.backends`."""

    spaces: Spaces
    objective: Objective
    # The module that a worker process must import to run these dynamics.
    module_name: str = "clew"
    # Completes the error "This needs the world's model, but ...", in subclasses that have no model.
    missing_model_reason: ClassVar[str] = "it is not known"

    def open(self) -> AbstractContextManager[Self]:
        """Acquire the resources of one run, and yield the dynamics to use during that run."""
        return nullcontext(self)

    @abstractmethod
    def iter_digest_parts(self) -> Iterator[Buffer]:
        """Yield bytes that identify these dynamics, and that are the same in every process."""
