"""Collect the docstrings of a code model's methods, as a legend for its states and observations."""

import inspect
from typing import Final

_MAX_DOCSTRING_LENGTH: Final = 300


def list_method_docstrings(model_class: type) -> list[str]:
    """Return `name: docstring` for each method of `model_class` with a short docstring, in source order.

    The methods of base classes are included. Special methods are not, since many are generated.
    """
    members = {name: member for base in reversed(model_class.__mro__) for name, member in vars(base).items()}
    lines = []
    for name, member in members.items():
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if inspect.isfunction(function) and not name.startswith("__"):
            docstring = " ".join((function.__doc__ or "").split())
            if 0 < len(docstring) <= _MAX_DOCSTRING_LENGTH:
                lines.append(f"{name}: {docstring}")
    return lines
