"""What travels between clients and live workers.

Workers are upgraded before the API, so the kinds of request and of refusal must keep their names.
"""

from collections.abc import Sequence
from hashlib import sha256
from secrets import randbits, token_hex
from typing import Any, NamedTuple

from cutscore_schemas.design.constraints import in_ms
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.errors import (
    EndedError,
    NotFoundError,
    NotYetError,
    SessionFaultError,
    UnavailableError,
)

READ = "look"  # the kind of request that asks where a session stands
AS_OF = "as_of_ms"  # in the fields of a room's pause: the service time from which it counts

SessionView = dict[str, Any]  # the fields of `cutscore_schemas.http.api.Progress`

# Narrowest first.
REFUSALS: dict[str, type[CutscoreError]] = {
    "PreparingError": NotYetError,
    "UnavailableError": UnavailableError,
    "NotFoundError": NotFoundError,
    "EndedError": EndedError,
    "ConflictError": ConflictError,
    "StoreFaultError": SessionFaultError,
    "CutscoreError": CutscoreError,
}


class Request(NamedTuple):
    kind: str  # start, answer, answers, READ, ping, sweep, or a name in the table of commands
    session: str = ""
    fields: dict[str, Any] | None = None  # those of the command that the client supplies
    design: str | None = None  # to start with; otherwise, the digest that the session must have
    asked_ms: int | None = None  # the service time since when an examinee has been waiting for it

    @property
    def positions(self) -> list[int]:
        """The positions that it answers."""
        fields = self.fields or {}
        answers = fields.get("answers", [fields])
        return [answer["position"] for answer in answers if "position" in answer]


class Reply(NamedTuple):
    view: SessionView | None
    refusal: str = ""  # a key of REFUSALS
    message: str = ""

    @property
    def should_retry(self) -> bool:
        return REFUSALS.get(self.refusal) is NotYetError

    def result(self) -> SessionView:
        """Return the view, or raise the refusal as the error that it was in the worker."""
        if self.view is None:
            raise REFUSALS.get(self.refusal, SessionFaultError)(self.message)
        return self.view


def refusal(error: CutscoreError) -> Reply:
    return Reply(None, next(n for n, k in REFUSALS.items() if isinstance(error, k)), str(error))


def start(
    design: str,
    *,
    session: str | None = None,
    seed: int | None = None,
    extra_minutes: float = 0,
    room: str | None = None,
    **settings: Any,
) -> Request:
    """Ask for a new session. `settings` are other fields of `NewSession`.

    Unless they are given, the id and the seed come from the operating system.
    """
    fields = {**settings, "seed": randbits(63) if seed is None else seed}
    if room is not None:
        fields["room"] = room
    if extra_minutes:
        fields["extra_ms"] = in_ms(extra_minutes)
    return Request("start", session or token_hex(16), fields, design)


def answer(session: str, position: int, item: str, score: int | None) -> Request:
    return Request("answer", session, {"position": position, "item": item, "score": score})


def answers(session: str, given: Sequence[dict[str, Any]], design: str | None = None) -> Request:
    """Give several answers of one turn, all or none. Each has the fields of `Answer`."""
    return Request("answers", session, {"answers": given}, design)


def read(session: str, design: str | None = None) -> Request:
    """Ask where a session stands now."""
    return Request(READ, session, design=design)


def proctor(
    kind: str,
    by: str,
    key: str,
    note: str | None = None,
    minutes: float = 0,
    session: str = "",
    **settings: Any,
) -> Request:
    """Make a proctor's request. Those from one proctor with one `key` take effect once.

    `settings` are other fields of its command. One that is None is left out.
    """
    request_id = sha256(f"{by}\0{key}".encode()).hexdigest()[:32]
    fields: dict[str, Any] = {"by": by, "note": note, "request": request_id}
    fields |= {name: value for name, value in settings.items() if value is not None}
    if minutes:
        fields["extra_ms"] = in_ms(minutes)
    return Request(kind, session, fields)
