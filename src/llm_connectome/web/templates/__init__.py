"""The explorer's templates. They escape all that they are given, and spell out control characters."""

from typing import Any

import jinja2
from markupsafe import Markup

from llm_connectome.console import printable


def _safe(value: Any) -> Any:
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def cell(value: Any) -> str:
    if isinstance(value, float):
        return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}").replace("-", "−")
    return "" if value is None else f"{value:,}" if type(value) is int and value >= 100_000 else str(value)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_safe,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.filters |= {"cell": cell, "token": lambda text: text.replace("\n", "⏎"), "percent": "{:.0%}".format}


def render(template: str, **values: Any) -> Markup:
    return Markup(_ENVIRONMENT.get_template(template).render(values))
