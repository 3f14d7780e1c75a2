"""The only place that selects behavior by the kind of a task's dynamics."""

from clew.core.dataset import OfflineDataset
from clew.core.env_spec import EnvSpec
from clew.core.problem import Problem
from clew.envs.world import Task
from clew.training.backends.base import Backend
lazy from clew.training.backends.dataset import DatasetBackend
lazy from clew.training.backends.env import EnvBackend
lazy from clew.training.backends.model import ModelBackend


def create_backend(task: Task, seed: int = 0) -> Backend:
    """Return the backend for one run on `task`, which must be open to be trained on or evaluated in.

    `seed` selects the episodes on which controllers are scored, if scores are not exact.
    """
    match task.dynamics:
        case Problem():
            return ModelBackend(task, task.dynamics, seed)
        case EnvSpec():
            return EnvBackend(task, task.dynamics, seed)
        case OfflineDataset():
            return DatasetBackend(task, task.dynamics, seed)
    raise TypeError(f"There is no backend for {type(task.dynamics).__name__}.")
