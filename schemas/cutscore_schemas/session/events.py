"""The facts that a session's log records.

A field at its default is left out of the stored form, so a default can never change.
"""

from typing import Annotated, Literal, TypeGuard

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from cutscore_schemas.design.bank import Model

Reason = Literal[
    "rule", "max-items", "pool-exhausted", "time-limit", "closed", "precision", "min-information"
]
Role = Literal["adaptive", "opening", "pretest"]
Constraint = Literal[
    "opening", "pretest", "content", "exposure", "stopping", "withdrawal", "module"
]

# Of a blueprint's programme. Each goes into the shadow test or, if it is in, comes out.
Columns = tuple[Annotated[int, Field(ge=0, lt=2**31)], ...]

# What an examinee chose or typed, such as "B".
MAX_RESPONSE_CHARACTERS = 200
Response = Annotated[str, Field(min_length=1, max_length=MAX_RESPONSE_CHARACTERS)]

# From when until when, in service time: the time less the service's total downtime.
Span = tuple[int, int]

# An item's id, model, a, thresholds, c and u, under the D of its design's bank.
Parameters = tuple[str, Model, float, tuple[float, ...], float, float]

# What becomes of someone who, under an amendment, would have needed more items.
NeedsMore = Literal["decide", "continue"]

INTERRUPTIONS = ("time-limit", "closed")  # the endings that a continuation can set aside

OWN_SCOPE = "session"  # of a pause that was meant for this session alone
ROOM_SCOPE, DESIGN_SCOPE = "room", "design"
ANY_SCOPE = "any"  # of one from 0.2.0, which did not say. As it did then, any resumption ends it


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    type: str
    time_ms: int


class SessionStarted(_Event):
    type: Literal["SessionStarted"] = "SessionStarted"
    session: str
    design: str  # digest
    bank: str  # digest
    revision: int  # of the algorithms that decide this session
    seed: int
    examinee: int = 0
    reference: str | None = None
    start: float | None = None
    excluded: tuple[str, ...] = ()
    admission: str | None = None  # Base64; byte k over 255 is item k's chance of being eligible
    seen: tuple[str, ...] = ()  # in this examinee's earlier sessions, and so excluded too
    time_factor: float = 1.0
    extra_ms: int = 0
    downtime_ms: int = 0  # the service's running total, from which `ClockCorrected` counts on
    room: str | None = Field(None, exclude_if=lambda room: room is None)


class ItemsWithdrawn(_Event):
    """The session learned that these items may no longer be issued."""

    type: Literal["ItemsWithdrawn"] = "ItemsWithdrawn"
    items: tuple[str, ...]
    kept: tuple[str, ...] = ()  # withdrawn too, but it may need them to reach a decision


class WitnessRepaired(_Event):
    """A solver changed the shadow test, to meet the blueprint without the barred items."""

    type: Literal["WitnessRepaired"] = "WitnessRepaired"
    swaps: Columns = ()


class ItemAdministered(_Event):
    type: Literal["ItemAdministered"] = "ItemAdministered"
    position: int
    item: str
    criterion: float | None = None  # the value that won
    at: float | None = None  # the θ where it was evaluated, if there is one
    alt_z: float | None = None  # present when Weissman's test moved the aim off the estimate
    role: Role = "adaptive"
    gave_way: tuple[Constraint, ...] = ()  # constraints that no remaining item could meet
    more: int = 0  # how many more items follow in this turn
    set: str | None = None  # the passage or case study that it belongs to
    panel: Annotated[int, Field(ge=1, lt=2**31)] | None = None  # from 1, in a design with stages
    module: str | None = None
    swaps: Columns = ()  # how the shadow test changed to fit this turn in; on its first item


class ResponseRecorded(_Event):
    type: Literal["ResponseRecorded"] = "ResponseRecorded"
    position: int
    item: str
    score: int
    skipped: bool = False
    duration_ms: int | None = None  # as the platform measured it; the clock takes no notice
    response: Response | None = Field(None, exclude_if=lambda response: response is None)


class EstimateUpdated(_Event):
    type: Literal["EstimateUpdated"] = "EstimateUpdated"
    theta: float
    se: float
    at_bound: bool = False  # θ is at an end of the range
    statistics: tuple[float, ...] = ()  # the stopping statistic for each cutscore
    lower: float | None = None  # its bounds; absent when no value could stop the test
    upper: float | None = None


class Classified(_Event):
    type: Literal["Classified"] = "Classified"
    category: int
    label: str
    reason: Reason
    rule: str


class SessionEnded(_Event):
    """The end of a session that earns no category."""

    type: Literal["SessionEnded"] = "SessionEnded"
    reason: Reason


class ClockCorrected(_Event):
    """Time that does not count: an outage, a jump of the clock, or a wait for the service."""

    type: Literal["ClockCorrected"] = "ClockCorrected"
    ms: int  # of the time since the last event; negative if the clock jumped back
    downtime_ms: int  # the service's running total of outages and jumps
    waits: tuple[Span, ...] = ()  # in which this examinee was kept waiting or turned away
    earlier_ms: int = 0  # of those, what had been counted as used by the last event
    interrupted: bool = False  # until the next answer, a time-out earns no category


class BreakStarted(_Event):
    """The examinee took a break that the design offers. It ends by itself after `ms`."""

    type: Literal["BreakStarted"] = "BreakStarted"
    after_items: int
    ms: int


class BreakEnded(_Event):
    """The examinee came back early."""

    type: Literal["BreakEnded"] = "BreakEnded"


class ProctorEvent(_Event):
    by: str
    note: str | None = None
    request: str | None = None  # an id, by which a repeat is known


class SessionPaused(ProctorEvent):
    type: Literal["SessionPaused"] = "SessionPaused"
    scope: str = ANY_SCOPE  # what was paused, such as "design". The clock waits for each scope


class SessionResumed(ProctorEvent):
    type: Literal["SessionResumed"] = "SessionResumed"
    scope: str = OWN_SCOPE  # of the pause that it ends


class TimeExtended(ProctorEvent):
    type: Literal["TimeExtended"] = "TimeExtended"
    extra_ms: int  # negative if it takes back what was added by mistake
    scope: str = Field(OWN_SCOPE, exclude_if=lambda scope: scope == OWN_SCOPE)


class SessionContinued(ProctorEvent):
    """The events before this one are a copy of an earlier log, whose ending this sets aside."""

    type: Literal["SessionContinued"] = "SessionContinued"
    previous: str  # that session's id
    head: str  # the hash of its last record, in hex
    extra_ms: int = 0
    overrun_ms: int = 0  # how long past its limit the ending was recorded, which does not count
    downtime_ms: int = 0  # the service's running total, as at a start
    void_from: int = 0  # the position that the test goes back to, if an amendment said so
    void_ms: int = 0  # the time used since then, which does not count either
    room: str | None = Field(None, exclude_if=lambda room: room is None)  # if it has moved


class ResultAmended(ProctorEvent):
    """Another result of record for an ended session, with all that it takes to work that out."""

    type: Literal["ResultAmended"] = "ResultAmended"
    # Every adjustment that now stands, those of earlier amendments included.
    dropped: tuple[str, ...] = ()
    scores: tuple[tuple[str, int], ...] = ()  # by item
    parameters: tuple[Parameters, ...] = ()
    cutscores: tuple[float, ...] = ()
    set_aside: bool = False
    void_from: int = 0
    needs_more: NeedsMore | None = None  # if the answers run out before the rule stops
    answers: int  # how many of them the result rests on, since the rule may now stop sooner
    was: str | None = None  # the label that it replaces
    category: int | None = None
    label: str | None = None
    reason: Reason
    theta: float | None = None
    se: float | None = None


Intervention = (
    BreakStarted | BreakEnded | SessionPaused | SessionResumed | TimeExtended | SessionContinued
)

Event = Annotated[
    SessionStarted
    | ItemsWithdrawn
    | WitnessRepaired
    | ItemAdministered
    | ResponseRecorded
    | EstimateUpdated
    | Classified
    | SessionEnded
    | ClockCorrected
    | Intervention
    | ResultAmended,
    Field(discriminator="type"),
]

# An event from its fields, checked. It is quicker than calling the event's class.
build_event = TypeAdapter(Event).validator.validate_python


def gives_result(label: str | None, reason: Reason, cutscores: tuple[float, ...]) -> bool:
    """Whether an ending has a category, or is the full end of a test that only measures."""
    return label is not None or not (cutscores or reason in INTERRUPTIONS)


def is_ending(event: Event) -> TypeGuard[Classified | SessionEnded]:
    """Whether this event ends its session."""
    return event.type in ("Classified", "SessionEnded")
