"""Export a controller as source code: a Python module, a C header or a Graphviz graph."""

import re
import textwrap
from collections.abc import Callable
from typing import Final

from jinja2 import Environment, PackageLoader, StrictUndefined

from clew.core.controller import Controller
from clew.io.export import c_table, c_tree, dot, python_table, python_tree
from clew.io.export.literals import quote_c_string, quote_dot_string, quote_python_string
from clew.io.export.schema import TemplateContext

_WARNING_LINE_WIDTH: Final = 100
# For each template, the function that computes its variables from a controller and the C prefix.
_CONTEXT_BUILDERS: Final[dict[str, Callable[[Controller, str], TemplateContext]]] = {
    "python_table": lambda controller, _: python_table.build_context(controller),
    "python_tree": lambda controller, _: python_tree.build_context(controller),
    "c_table": lambda controller, _: c_table.build_context(controller),
    "c_tree": c_tree.build_context,
    "dot_table": lambda controller, _: dot.build_table_context(controller),
    "dot_tree": lambda controller, _: dot.build_tree_context(controller),
}
LANGUAGES: Final = ("python", "c", "dot")


def generate_source(controller: Controller, language: str, prefix: str = "clew") -> str:
    """Return the source code for a controller.

    The controller's names reach the source only as escaped literals and comments, or sanitized identifiers.

    Args:
        controller: The controller to export. Its warning, if it has one, becomes a leading comment.
        language: One of `LANGUAGES`.
        prefix: The identifier with which the names in a C header begin.
    """
    environment = Environment(
        loader=PackageLoader("clew.io.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        python_string=quote_python_string, c_string=quote_c_string, dot_string=quote_dot_string
    )
    sanitized_warning = re.sub(r"[^\w .,;:%()\[\]+-]", " ", controller.warning or "", flags=re.ASCII)
    template_name = f"{language}_{'tree' if controller.trees else 'table'}"
    return environment.get_template(f"{template_name}.jinja").render(
        nodes=controller.nodes,
        prefix=prefix,
        PREFIX=prefix.upper(),
        warning_lines=textwrap.wrap(sanitized_warning, _WARNING_LINE_WIDTH),
        **_CONTEXT_BUILDERS[template_name](controller, prefix),
    )
