"""Take the arguments of public functions in the forms that people give them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from cutscore.wording import parse_timestamp
from cutscore_schemas.errors import CutscoreError, Setting

T = TypeVar("T")

FileName: TypeAlias = str | PathLike[str]
OneOrMany: TypeAlias = T | Iterable[T] | None


def listed(given: object) -> list[Any]:
    """Return one value, several or None as a list. Text and dicts count as one value."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return list(given)
    return [] if given is None else [given]


def file_path(given: object, argument: str) -> Path:
    """Return a file's name as a path, and refuse anything else by the argument's name."""
    if not isinstance(given, str | PathLike):
        kind = type(given).__name__  # and not its value, which may be a key
        raise CutscoreError(f"{argument}: expected a file's name, as a str or a Path, got {kind}")
    if "\n" in str(given):
        raise CutscoreError(f"{argument}: expected a file's name, and not its contents")
    return Path(given)


def file_or_table(given: Any, argument: str) -> Any:
    """Do as `file_path` does, but leave a data frame or None as it is."""
    return given if given is None or hasattr(given, "columns") else file_path(given, argument)


@contextmanager
def file_errors() -> Iterator[None]:
    """Raise a failure to open a file as a CutscoreError that names it."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        is_absent = isinstance(error, FileNotFoundError)
        remedy = f"; check the name (the working folder is {Path.cwd()})" if is_absent else ""
        raise CutscoreError(f"{error.filename}: {error.strerror}{remedy}") from None


@contextmanager
def advice_as_keywords() -> Iterator[None]:
    """Word the settings that an error advises as keyword arguments."""
    try:
        yield
    except CutscoreError as error:
        error.word_setting = _as_keyword
        raise


def _as_keyword(setting: Setting) -> str:
    name, _, role = setting.key.removeprefix("bank.").partition(".")
    if (value := setting.value) is ...:
        return f"{name}=…"
    given = list(value) if isinstance(value, tuple) else value
    return f"{name}={ ({role: given} if role else given)!r}"


def milliseconds(given: str | date | None, argument: str) -> int | None:
    """Read an argument that is a time."""
    if given is None:
        return None
    try:
        return parse_timestamp(given.isoformat() if isinstance(given, date) else given)
    except (ValueError, TypeError):
        raise CutscoreError(
            f"{argument}: expected a time such as '2026-06-01' or '2026-06-01T14:30+02:00', "
            f"got {given!r:.60}"
        ) from None
