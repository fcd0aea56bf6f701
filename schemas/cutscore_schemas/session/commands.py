"""What can be asked of a session. Whatever the engine may not look up comes in with them."""

import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from cutscore_schemas.session.events import (
    OWN_SCOPE,
    Columns,
    NeedsMore,
    Parameters,
    Response,
    SessionContinued,
    SessionPaused,
    SessionResumed,
    Span,
    TimeExtended,
)
from cutscore_schemas.validation import Count, Name, Number, Seed, Theta

LAST_MS = 2**63 - 1
YEAR_MS = 366 * 86_400_000
MAX_TIME_FACTOR = 10
MAX_ROOM_CHARACTERS = 100
JOINERS = {"\u200c", "\u200d"}  # invisible, but part of the spelling of some languages


def room_name(text: str) -> str:
    """Spell a room's name in one way, or a stop could miss a room that looks the same."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _legible(text: str) -> str:
    room = room_name(text)
    is_hidden = any(unicodedata.category(c) in ("Cc", "Cf", "Cs") for c in {*room} - JOINERS)
    if is_hidden or not 0 < len(room) <= MAX_ROOM_CHARACTERS:
        raise ValueError(f"a room's name needs 1 to {MAX_ROOM_CHARACTERS} visible characters")
    return room


def _not_zero(amount: float) -> float:
    if not amount:
        raise ValueError("give the time to add, or a negative time to take back")
    return amount


Milliseconds = Annotated[int, Field(strict=True, ge=0, le=LAST_MS)]
Duration = Annotated[Milliseconds, Field(le=YEAR_MS)]
Downtime = Annotated[int, Field(strict=True, ge=-LAST_MS, le=LAST_MS)]
TimeFactor = Annotated[Number, Field(ge=1, le=MAX_TIME_FACTOR)]
Note = Annotated[str, Field(max_length=1000)]
Room = Annotated[str, Field(min_length=1, max_length=MAX_ROOM_CHARACTERS), AfterValidator(_legible)]


class _Command(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time_ms: Milliseconds = 0  # since the Unix epoch


class StartSession(_Command):
    type: Literal["StartSession"] = "StartSession"
    session: Name
    seed: Seed
    revision: int | None = None  # given only when a recorded start is decided again
    examinee: Seed = 0  # tells apart the simulated examinees of one seed
    reference: Name | None = None  # the platform's opaque reference for the examinee
    start: Theta | None = None  # replaces the design's starting θ
    excluded: tuple[Name, ...] = ()  # for a retake or an accommodation
    seen: tuple[Name, ...] = ()  # in the examinee's earlier sessions, to exclude as well
    withdrawn: tuple[Name, ...] = ()  # all that the design has lost so far
    admission: str | None = None  # each item's chance, under item eligibility
    repair: Columns | None = None  # a solver's swaps, when `decide` has asked for them
    time_factor: TimeFactor = 1.0
    extra_ms: Duration = 0
    downtime_ms: Downtime = 0
    room: Room | None = None


class RecordResponse(_Command):
    type: Literal["RecordResponse"] = "RecordResponse"
    position: Count
    item: Name
    score: Annotated[int, Field(strict=True)] | None  # None: skipped, which scores 0
    duration_ms: Duration | None = None
    response: Response | None = None
    withdrawn: tuple[Name, ...] = ()
    kept: tuple[Name, ...] | None = None  # given only when a recorded answer is decided again
    repair: Columns | None = None


class CloseSession(_Command):
    type: Literal["CloseSession"] = "CloseSession"


class ExpireSession(_Command):
    """End the session if it is past its deadline, and otherwise do nothing."""

    type: Literal["ExpireSession"] = "ExpireSession"


class CorrectClock(_Command):
    """Give back the service's downtime since the session last heard of it, and its own waits."""

    type: Literal["CorrectClock"] = "CorrectClock"
    downtime_ms: Downtime  # the service's running total
    waits: tuple[Span, ...] = ()  # they may overlap, and repeat what has been given back
    interrupted: bool = False  # the service may have failed the examinee since their last answer


class StartBreak(_Command):
    type: Literal["StartBreak"] = "StartBreak"


class EndBreak(_Command):
    type: Literal["EndBreak"] = "EndBreak"


class ProctorCommand(_Command):
    by: Name
    note: Note | None = None
    request: Name | None = None  # a command with the id of an earlier one is a repeat of it


class PauseSession(ProctorCommand):
    type: Literal["PauseSession"] = "PauseSession"
    scope: Name = OWN_SCOPE


class ResumeSession(ProctorCommand):
    type: Literal["ResumeSession"] = "ResumeSession"
    scope: Name = OWN_SCOPE


class ExtendTime(ProctorCommand):
    type: Literal["ExtendTime"] = "ExtendTime"
    extra_ms: Annotated[int, Field(strict=True, ge=-YEAR_MS, le=YEAR_MS), AfterValidator(_not_zero)]
    scope: Name = OWN_SCOPE


class ContinueSession(ProctorCommand):
    """Reopen a copy of a log that has no category. See `cutscore.session.continuation`."""

    type: Literal["ContinueSession"] = "ContinueSession"
    previous: Name
    head: str
    extra_ms: Duration = 0
    downtime_ms: Downtime = 0
    void_ms: Duration = 0
    room: Room | None = None
    # As for an answer, if no item was left waiting for one.
    withdrawn: tuple[Name, ...] = ()
    kept: tuple[Name, ...] | None = None
    repair: Columns | None = None


class AmendResult(ProctorCommand):
    """Decide an ended session again. See `cutscore.session.amendment`."""

    type: Literal["AmendResult"] = "AmendResult"
    dropped: tuple[Name, ...] = ()
    scores: tuple[tuple[Name, int], ...] = ()
    parameters: tuple[Parameters, ...] = ()
    cutscores: tuple[Theta, ...] = ()
    set_aside: bool = False
    void_from: int = 0
    needs_more: NeedsMore | None = None


# The event that records each of a proctor's commands. It shares the command's fields.
PROCTOR_EVENTS: dict[
    str, type[SessionPaused | SessionResumed | TimeExtended | SessionContinued]
] = {
    "PauseSession": SessionPaused,
    "ResumeSession": SessionResumed,
    "ExtendTime": TimeExtended,
    "ContinueSession": SessionContinued,
}

ClockCommand = StartBreak | EndBreak | PauseSession | ResumeSession | ExtendTime

Command = Annotated[
    StartSession
    | RecordResponse
    | CloseSession
    | ExpireSession
    | CorrectClock
    | ClockCommand
    | ContinueSession
    | AmendResult,
    Field(discriminator="type"),
]
