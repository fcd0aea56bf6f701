"""Errors in what was given or stored. Raising one changes nothing.

An error that advises a setting holds it as a `Setting`, and not as text, so that each interface can
word it as its user would write it: a key of a file, an option of a command or a keyword in Python.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

MAX_FAULTS_SHOWN = 20  # so that a message fits on a screen


@dataclass(frozen=True)
class Setting:
    """A key, and the value that is advised for it. `...` is a number that only the user knows."""

    key: str
    value: str | float | tuple[str, ...] | EllipsisType

    def as_key(self) -> str:
        """Word the setting as a design or study file would hold it."""
        value = self.value
        if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
            return f"{self.key} = '{value}'"  # a condition is easier to read with no escapes
        return f"{self.key} = {'…' if value is ... else json.dumps(value, ensure_ascii=False)}"


# Text and settings, in the order in which they are read.
Message: TypeAlias = str | Setting | tuple["Message", ...]


class CutscoreError(ValueError):
    """Bad input. The message names the cause and the place."""

    def __init__(self, *message: Message) -> None:
        super().__init__(*message)
        # Each interface sets its own on the way out, so that of the user's comes last.
        self.word_setting: Callable[[Setting], str] = Setting.as_key
        self.faults: Sequence[Message] = [message]  # its lines, and those that were not shown

    @property
    def message(self) -> Message:
        """The message with its settings still as data, to be made part of a longer one."""
        return self.args

    def __str__(self) -> str:
        def text(part: Message) -> str:
            if isinstance(part, tuple):
                return "".join(map(text, part))
            return self.word_setting(part) if isinstance(part, Setting) else str(part)

        return text(self.message)


class ConflictError(CutscoreError):
    """A well-formed command that contradicts what the session has already recorded."""


class NewerReleaseError(CutscoreError):
    """Stored data in a format, or with a part, that only a later release knows."""


class UnusableDesignError(CutscoreError):
    """A stored design or bank that is as it was written, but that no release could run."""


def refuse(faults: Sequence[Message]) -> None:
    """Raise one error with a line for each of `faults`, if there are any.

    Only the first are shown, so list what a setting settles before the faults of single cells.
    """
    if faults:
        hidden = len(faults) - MAX_FAULTS_SHOWN
        more = [f"… and {hidden:,} more"] if hidden > 0 else []
        error = CutscoreError(joined("\n", [*faults[:MAX_FAULTS_SHOWN], *more]))
        error.faults = faults
        raise error


@contextmanager
def gathered(faults: list[Message]) -> Iterator[None]:
    """Add a refusal to `faults` and go on, so that one `refuse` can tell all that is wrong."""
    try:
        yield
    except CutscoreError as error:
        faults += error.faults


def joined(separator: str, messages: Iterable[Message]) -> Message:
    """Join messages as `str.join` joins texts."""
    return tuple(part for message in messages for part in (separator, message))[1:]


def some_of(names: Sequence[str], most: int = 12) -> str:
    """List the first few names, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


class Confirmation(str):
    """A note which only confirms that a file was read in the usual way."""


def surprises(notes: Iterable[str]) -> list[str]:
    """Pick the notes that need a look, for a command whose result must not be buried."""
    return [note for note in notes if not isinstance(note, Confirmation)]
