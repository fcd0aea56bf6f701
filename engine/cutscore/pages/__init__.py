"""Self-contained HTML pages and their charts: no script, and nothing fetched."""

from functools import cache
from math import isfinite
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_page(package: str, template: str, /, **context: Any) -> str:
    """Fill a template from `package`'s `templates` folder. Every value is escaped."""
    return _environment(package).get_template(template).render(context)


def number(value: float | None, digits: int = 2) -> str:
    """For reading: fixed decimals, a true minus sign, and a dash where there is no value."""
    if value is None or not isfinite(value):
        return "–"
    return f"{value:z,.{digits}f}".replace("-", "−")


def percent(share: float | None, digits: int = 1) -> str:
    return f"{number(100 * share, digits)}%" if share is not None and isfinite(share) else "–"


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(number=number, percent=percent)
    return environment
