"""Inspect the wrappers and the class of a Gymnasium environment."""

from typing import Any

import gymnasium


def list_wrappers(env: Any) -> list[Any]:
    """Return the wrappers of `env`, outermost first."""
    return [env, *list_wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def has_base_class(env: Any, qualified_name: str) -> bool:
    """Like `isinstance`, for a class whose module may not be installed or imported."""
    return any(f"{base.__module__}.{base.__name__}" == qualified_name for base in type(env).__mro__)
