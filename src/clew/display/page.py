"""Render the HTML templates: standalone pages, and cards for notebooks. All values are escaped."""

import base64
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final

lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from plotly.offline import get_plotlyjs

from clew.display.colors import PALETTE

_TEMPLATE_DIRECTORY: Final = Path(__file__).with_name("templates")


def render_template(template: str, **context: Any) -> str:
    """Render `templates/{template}.html.jinja` with the variables in `context`."""
    return _get_environment().get_template(f"{template}.html.jinja").render(context)


def render_card(
    facts: dict[str, Any],
    tables: Iterable[tuple[Sequence[str], Sequence[Sequence[Any]]]] = (),
    pictures: Iterable[bytes] = (),
) -> str:
    """Return an HTML fragment for `_repr_html_`.

    Args:
        facts: Values by name, shown on one line. Those that are None are omitted.
        tables: A (header, rows) pair for each table.
        pictures: PNG images.
    """
    formatted_facts = {
        name.replace("_", " "): f"{value:,.6g}" if isinstance(value, float) else value
        for name, value in facts.items()
        if value is not None
    }
    return render_template("card", facts=formatted_facts, tables=tables, pictures=pictures)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("clew.display"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png_data_url"] = _to_png_data_url
    environment.globals.update(
        palette=PALETTE, read_asset=_read_asset, read_plotly_script=_read_plotly_script
    )
    return environment


def _read_asset(name: str) -> str:
    """Return a script or a style sheet verbatim, which is much faster than including it as a template."""
    return (_TEMPLATE_DIRECTORY / name).read_text("utf-8")


def _to_png_data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _read_plotly_script() -> str:
    """Return the source of plotly.js, which a page embeds to work offline. Plotly is imported only here."""
    return str(get_plotlyjs())
