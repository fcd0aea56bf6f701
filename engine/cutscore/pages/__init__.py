"""Self-contained HTML pages and their charts: no script, and nothing fetched."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, Self

import jinja2
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup
from platformdirs import user_cache_path

from cutscore.files.disk import sha256_of
from cutscore.wording import (
    counted,
    exact,
    margin,
    number,
    percent,
    percent_beside,
    telling_digits,
    timestamp,
    with_margin,
)

LONGEST_WORD = 24  # characters; anything longer is a key, a path or a hash
_LONG_WORD = re.compile(rf"\S{{{LONGEST_WORD + 1},}}")
_PIECE = re.compile(r"[^._/,;:]{16}(?=[^._/,;:]{8})|[^._/,;:]+[._/,;:]?|.")


def render_page(package: str, template: str, /, **context: Any) -> str:
    """Fill a template from `package`'s `templates` folder. Every value is escaped."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_TemplateCache(),
    )
    environment.filters.update(exact=exact, number=number, percent=percent)
    environment.filters.update(margin=margin, with_margin=with_margin)
    environment.filters.update(css_string=css_string, wrappable=wrappable)
    environment.globals.update(made_by=made_by, counted=counted, timestamp=timestamp)
    environment.globals.update(percent_beside=percent_beside, telling_digits=telling_digits)
    return environment


class Input(NamedTuple):
    """Something that a page was made from, so that a printed copy can be tied to its files."""

    role: str  # such as "Bank"
    name: str
    digest: str = ""
    kind: str = "digest"  # as logs record it; that of a file is a "SHA-256"

    @classmethod
    def of_file(cls, role: str, path: Path) -> Self:
        """Name a file without its folder, with the digest that `sha256sum` gives."""
        return cls(role, path.name, sha256_of(path), "SHA-256")


def made_by() -> str:
    from importlib.metadata import version  # slow to import

    return f"cutscore {version('cutscore')} on {datetime.now(UTC):%Y-%m-%d} (UTC)"


def wrappable(value: object) -> Markup:
    """Let a very long word wrap, after its punctuation where it has any.

    CSS can only allow a break anywhere, and then a table's narrow columns break short words too.
    """
    if isinstance(value, Markup):
        return value
    text = _LONG_WORD.sub(lambda word: "\0".join(_PIECE.findall(word[0])), str(value))
    return Markup("<wbr/>").join(text.split("\0"))


def css_string(text: str) -> Markup:
    """Quote text for a style sheet, where HTML's escapes do not apply."""
    escaped = re.sub(r"[^A-Za-z0-9]", lambda character: f"\\{ord(character[0]):06x}", text)
    return Markup(f'"{escaped}"')


class _TemplateCache(jinja2.FileSystemBytecodeCache):
    """Keeps compiled templates in the user's cache folder, since compiling a page is slow.

    A cache that cannot be used costs only time. Jinja watches a template's source alone, so the
    folder is named after this file, which has the settings that templates are compiled with.
    """

    def __init__(self) -> None:
        digest = sha256(jinja2.__version__.encode() + Path(__file__).read_bytes()).hexdigest()
        super().__init__(str(user_cache_path("cutscore") / f"templates-{digest[:16]}"))

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)
