"""What the HTTP API takes and gives. Replies may gain fields, so readers ignore unknown ones."""

from datetime import datetime
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    FailFast,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from cutscore_schemas.design.constraints import MINUTE_MS
from cutscore_schemas.session.commands import YEAR_MS, Duration, Note, Room, TimeFactor
from cutscore_schemas.session.events import Event, Reason, Response, ResultAmended
from cutscore_schemas.stored.amendments import Amendment
from cutscore_schemas.stored.seal import Receipt
from cutscore_schemas.validation import Count, Name, Number, Theta

MAX_WHOLE_NUMBER = 1_000_000  # far above any position or score
MAX_MINUTES = YEAR_MS // MINUTE_MS

ItemIds = Annotated[tuple[Name, ...], FailFast()]  # listing every fault would hold up answers
ExtraMinutes = Annotated[Number, Field(ge=0, le=MAX_MINUTES)]
Amendments = Annotated[
    list[Amendment], Field(exclude_if=not_, description="Oldest first. Absent if there are none.")
]


def _request(**example: Any) -> ConfigDict:
    """Refuse unknown fields, and give `/docs` an example that suits its example design."""
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [example]})


class NewSession(BaseModel):
    model_config = _request(design="example", reference="candidate-17")

    design: Name = Field(description="A published name, or a design's hash.")
    reference: Name | None = Field(None, description="An opaque reference for the examinee.")
    start: Theta | None = Field(None, description="Replaces the design's starting θ.")
    excluded: ItemIds = Field((), description="Items not to give, as for a retake.")
    exclude_seen: StrictBool = Field(
        False, description="Also exclude what the sessions of this `reference` were given."
    )
    time_factor: TimeFactor = Field(1.0, description="Multiplies the design's time limit.")
    extra_minutes: ExtraMinutes = Field(0, description="Added to the time limit after that.")
    room: Room | None = Field(None, description="Where it is sat, so that a proctor can stop it.")

    @model_validator(mode="after")
    def _knows_whose_items_to_exclude(self) -> Self:
        if self.exclude_seen and self.reference is None:
            raise ValueError("exclude_seen needs the examinee's reference")
        return self


class Answer(BaseModel):
    model_config = _request(position=1, item="M1", score=1)

    position: Annotated[Count, Field(le=MAX_WHOLE_NUMBER)]
    item: Name
    score: Annotated[int, Field(strict=True, ge=0, le=MAX_WHOLE_NUMBER)] | None = Field(
        description="Null for a skipped item, which scores 0."
    )
    duration_ms: Duration | None = Field(
        None, description="Your own measure of how long it took. It is only recorded."
    )
    response: Response | None = Field(
        None, description="The option chosen, such as B, so that a wrong key can be corrected."
    )


Answers = Annotated[list[Answer], Field(min_length=1, fail_fast=True)]


class ProctorNote(BaseModel):
    """What a proctor says with a pause or a resumption."""

    model_config = _request(note="fire alarm")

    note: Note | None = Field(None, description="Kept in the session's log.")


class Extension(ProctorNote):
    model_config = _request(minutes=5, note="fire alarm")

    minutes: Number = Field(
        ge=-MAX_MINUTES, le=MAX_MINUTES, description="Negative to take back what a proctor added."
    )

    @field_validator("minutes")
    @classmethod
    def _changes_the_time(cls, minutes: float) -> float:
        if abs(minutes) < 0.001:
            raise ValueError("give at least 0.001 to add, or a negative number to take back")
        return minutes


class Continuation(ProctorNote):
    model_config = _request(minutes=5, note="power cut")

    minutes: ExtraMinutes = Field(0, description="Added to the time that the session had left.")
    room: Room | None = Field(None, description="Where it goes on, if not in the same room.")


class DesignIntervention(ProctorNote):
    model_config = _request(design="example", note="fire alarm")

    design: Name | None = Field(None, description="A name, for all its versions, or a hash.")
    room: Room | None = Field(None, description="With `design`, only its sessions in this room.")

    @model_validator(mode="after")
    def _says_whom_it_is_for(self) -> Self:
        if self.design is None and self.room is None:
            raise ValueError("give a design, a room or both")
        return self


class DesignExtension(DesignIntervention, Extension):
    model_config = _request(design="example", minutes=5, note="fire alarm")


# The body of a proctor's command, by the `minutes` of its row in the table of commands.
PROCTOR_BODIES: dict[str | None, type[ProctorNote]] = {
    None: ProctorNote,
    "optional": Continuation,
    "required": Extension,
}
DESIGN_BODIES: dict[str | None, type[DesignIntervention]] = {
    None: DesignIntervention,
    "required": DesignExtension,
}


class Intervened(BaseModel):
    """What came of a command to all the open sessions of a room or a design."""

    sessions: int = Field(description="How many took it, now or when it was first sent.")
    refused: int = Field(description="How many are open, but could not.")
    causes: dict[str, str] = Field(description="Why, for the first of those, by session.")
    paused: int = Field(0, description="How many that took it are now paused, and not on a break.")


class AreaResult(BaseModel):
    area: str
    items: int
    result: Literal["below", "near", "above"] | None = Field(description="Null on too few items.")


class Outcome(BaseModel):
    category: int | None = Field(description="0 is the lowest; null if none was earned.")
    label: str | None
    reason: Reason
    theta: float | None
    se: float | None
    score: int | float | None = Field(None, description="On the design's scale, or else θ.")
    areas: list[AreaResult] = []


class Progress(BaseModel):
    """The item to show next or, at the end, the outcome and its signed receipt."""

    session: str
    position: int | None
    item: str | None = Field(description="The first of `items`.")
    items: list[str] = Field([], description="The turn's unanswered items, in order.")
    positions: list[int] = Field([], description="The position of each of `items`.")
    remaining_ms: int | None = Field(None, description="Null if the design has no time limit.")
    paused: bool = Field(False, description="By a proctor or for a break: no answer is taken.")
    break_minutes: float | None = Field(None, description="The break that is on offer now.")
    break_remaining_ms: int | None = Field(None, description="Of the break that is being taken.")
    outcome: Outcome | None
    receipt: Receipt | None = None
    amendments: Amendments = []
    too_late: bool = Field(False, description="The answer came after the end, and does not count.")
    continued_as: str | None = Field(None, description="On a GET, the session that goes on.")


class SessionEvents(BaseModel):
    events: list[Event]
    amendments: list[ResultAmended] = Field([], exclude_if=not_, description="Since the ending.")


class SessionSummary(BaseModel):
    session: str
    design: str | None = Field(None, description="Null, like the rest, if the log is damaged.")
    reference: str | None = None
    room: str | None = None
    started: datetime | None = None
    ended: datetime | None = None
    category: int | None = None
    label: str | None = None
    reason: Reason | None = None
    score: int | float | None = Field(None, description="On the design's scale, or else θ.")
    amendments: Amendments = []
    verdict: str | None = Field(
        None,
        description="Of its audit; null if it is open and sound. One that fails has no result.",
    )


class ArchivedSession(BaseModel):
    session: str
    started: datetime
    archive: str = Field(description="The name of the file that holds it.")
    sha256: str = Field(description="Of that file.")


class SessionPage(BaseModel):
    sessions: list[SessionSummary]
    archived: list[ArchivedSession] = Field(
        [], description="On the first page: all that were archived of the `session` or `reference`."
    )
    next: str | None = Field(description="The `after` of the next page; null on the last.")


class Result(SessionSummary):
    """An ending or an amendment, with the session's result of record as it is now."""

    kind: Literal["ending", "amendment"]
    archived: ArchivedSession | None = Field(None, description="If so, the archive has its result.")


class ResultPage(BaseModel):
    results: list[Result]
    next: str = Field(description="The `after` that gives what follows, now or later.")


class PublishedDesign(BaseModel):
    name: str
    design: str = Field(description="The hash of the design and its bank.")


class PublishedVersion(PublishedDesign):
    changes: list[str] = Field([], description="How it differs from the version that was in use.")


class PublishedDesigns(BaseModel):
    designs: list[PublishedDesign]


class Withdrawal(BaseModel):
    model_config = _request(design="example", items=["M6"])

    design: Name
    items: ItemIds
    only_this_name: bool = Field(False, description="Spare other designs with the same bank.")


class Withdrawn(BaseModel):
    design: Name
    items: tuple[str, ...]
    also_from: list[str] = Field([], description="The other designs with the same bank.")


class StudyProgress(BaseModel):
    study: str
    finished: bool
    done: int = Field(description="Shards. A study that matches cells counts each round anew.")
    total: int
    workers: int = Field(description="How many are listening.")
    error: str | None = Field(description="Why the study has failed, if it has.")


class StudyResults(BaseModel):
    """The rows of the files that `cutscore simulate` writes."""

    summary: list[dict[str, Any]]
    conditional: list[dict[str, Any]]
    pass_rates: list[dict[str, Any]]
    standards: list[dict[str, Any]]
    exposure: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    content: list[dict[str, Any]]
    rules: list[dict[str, Any]]
    caps: list[dict[str, Any]]
    shortages: list[dict[str, Any]]
    supply: list[dict[str, Any]]
    differences: list[dict[str, Any]]


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
