"""A client of the HTTP API that repeats a request until it knows what became of it."""

import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import (
    Intervened,
    Progress,
    PublishedDesign,
    PublishedDesigns,
    PublishedVersion,
    ResultPage,
    SessionEvents,
    SessionPage,
    SessionSummary,
    StudyProgress,
    StudyResults,
    Withdrawn,
)
from cutscore_schemas.session.command_table import COMMANDS
from cutscore_schemas.session.events import Event
from cutscore_schemas.validation import ModelT, expect, whole_number

if TYPE_CHECKING:
    from cutscore.design.design import Design

TRY_AGAIN = (429, 502, 503, 504)
FOLLOW_SECONDS = 0.5
DESIGN_SECONDS = 600  # for a command to reach all the open sessions of a design


class ApiError(CutscoreError):
    """A request that the service refused, or did not answer in time.

    Attributes:
        status: The HTTP status. None if no answer came, so it may have been carried out.
    """

    def __init__(self, status: int | None, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Client:
    """A connection to the HTTP API, for use in a `with` block.

    It repeats a request after a timeout or an overload, which is safe, and raises `ApiError` on
    a refusal. A method that acts on one session returns the reply, with the fields as attributes.

    Args:
        url: Where the service is, such as "http://127.0.0.1:8000".
        token: From `cutscore token create`, with the scope that the requests need.
        patience_seconds: For how long to repeat a request.
        transport: An httpx transport, as for a proxy or your own certificates.
    """

    def __init__(
        self,
        url: str,
        token: str,
        patience_seconds: float = 60,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise CutscoreError("the URL must begin with http:// or https://")
        # A token read from a file ends in a newline, and httpx would quote it in its refusal.
        headers = {"Authorization": f"Bearer {token.strip()}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=30, transport=transport)
        self._patience_seconds = patience_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the connections. `close_session` ends a session."""
        self._http.close()

    def start(
        self,
        design: str,
        reference: str | None = None,
        *,
        key: str | None = None,
        start: float | None = None,
        excluded: Iterable[str] = (),
        exclude_seen: bool = False,
        time_factor: float = 1.0,
        extra_minutes: float = 0,
        room: str | None = None,
    ) -> Progress:
        """Start a session, with the fields of `POST /v1/sessions`.

        Give each sitting its own idempotency `key`, and calling again after a crash returns the
        same session.
        """
        body = {
            "design": design,
            "reference": reference,
            "start": start,
            "excluded": excluded if isinstance(excluded, str) else list(excluded),
            "exclude_seen": exclude_seen,
            "time_factor": time_factor,
            "extra_minutes": extra_minutes,
        } | _given(room=room)
        return self._send(Progress, "POST", "/v1/sessions", json=body, headers=_once(key))

    def answer(
        self,
        at: Progress,
        score: int | None,
        item: str | None = None,
        *,
        duration_ms: int | None = None,
        response: str | None = None,
    ) -> Progress:
        """Send the score on `at.item`, or on another of `at.items`, where `at` is the last reply.

        A score of None means that the item was skipped. `response` is the option chosen.
        """
        body = _answer(at, item, score, duration_ms, response)
        return self._send(Progress, "POST", f"{_path(at.session)}/responses", json=body)

    def answer_turn(
        self,
        at: Progress,
        scores: Mapping[str, int | None],
        *,
        durations_ms: Mapping[str, int] = {},
        responses: Mapping[str, str] = {},
    ) -> Progress:
        """Score several of `at.items` at once, all or none. `scores` is a dict by item id."""
        expect(Mapping, scores, "give the scores by item id, as in dict(zip(at.items, scores))")
        body = [
            _answer(at, item, score, durations_ms.get(item), responses.get(item))
            for item, score in scores.items()
        ]
        return self._send(Progress, "POST", f"{_path(at.session)}/responses", json=body)

    def resume(self, session: str) -> Progress:
        """Read where a session stands now. `resume_session` ends a proctor's pause."""
        return self._send(Progress, "GET", _path(session))

    def start_break(self, session: str) -> Progress:
        """Take the break that is on offer. It ends by itself, or by `end_break`."""
        return self._command("break", session)

    def end_break(self, session: str) -> Progress:
        """Come back from a break early."""
        return self._command("end break", session)

    def pause_session(
        self, session: str, note: str | None = None, *, key: str | None = None
    ) -> Progress:
        """Stop a session's clock. Calls with one idempotency `key` take effect once."""
        return self._command("pause", session, key, note=note)

    def resume_session(
        self, session: str, note: str | None = None, *, key: str | None = None
    ) -> Progress:
        """Start a paused session's clock again. To read where it stands, use `resume`."""
        return self._command("resume", session, key, note=note)

    def extend_session(
        self, session: str, minutes: float, note: str | None = None, *, key: str | None = None
    ) -> Progress:
        """Add to a session's time, or take back with negative `minutes`, once for each `key`."""
        return self._command("extend", session, key, minutes=minutes, note=note)

    def continue_session(
        self, session: str, minutes: float = 0, note: str | None = None, *, room: str | None = None
    ) -> Progress:
        """Go on from a session that ended with no category. The reply is of the new session."""
        return self._command("continue", session, minutes=minutes, note=note, room=room)

    def pause_design(
        self,
        design: str | None = None,
        note: str | None = None,
        *,
        room: str | None = None,
        key: str | None = None,
    ) -> Intervened:
        """Pause all the open sessions of a design (a name or hash), of a `room`, or of both."""
        return self._command_to_all("pause", key, design=design, room=room, note=note)

    def resume_design(
        self,
        design: str | None = None,
        note: str | None = None,
        *,
        room: str | None = None,
        key: str | None = None,
    ) -> Intervened:
        """End the pause of a design or a `room`. A session that was paused singly stays so."""
        return self._command_to_all("resume", key, design=design, room=room, note=note)

    def extend_design(
        self,
        design: str | None = None,
        minutes: float | None = None,
        note: str | None = None,
        *,
        room: str | None = None,
        key: str | None = None,
    ) -> Intervened:
        """Add `minutes` to all the open sessions of a design, of a `room`, or of both."""
        body = {"design": design, "room": room, "minutes": minutes, "note": note}
        return self._command_to_all("extend", key, **body)

    def close_session(self, session: str) -> Progress:
        """End a session with no category. One that has ended keeps its outcome."""
        return self._command("close", session)

    def events(self, session: str) -> list[Event]:
        """Return a session's whole log."""
        return self._send(SessionEvents, "GET", f"{_path(session)}/events").events

    def sessions(self, **filters: str | int) -> Iterator[SessionSummary]:
        """Yield all the sessions that meet the filters of `GET /v1/sessions`."""
        while True:
            page = self._send(SessionPage, "GET", "/v1/sessions", params=filters)
            yield from page.sessions
            if page.next is None:
                return
            filters["after"] = page.next

    def results(self, after: str | None = None, limit: int = 100) -> ResultPage:
        """Return the next endings and amendments as `results`, which is empty if there are none.

        Keep the reply's `next`, and pass it as `after` to get what follows, now or later.
        """
        asked = _given(limit=limit, after=after or None)
        return self._send(ResultPage, "GET", "/v1/results", params=asked)

    def publish(
        self,
        design: "Design | Mapping[str, Any]",
        *,
        accept_shift: bool = False,
        restore: bool = False,
    ) -> PublishedVersion:
        """Publish a design, or a dict with a `name` and the items. The reply lists `changes`."""
        if not isinstance(design, Mapping):  # whoever has a design has imported the engine
            from cutscore.files.settings.design_writer import design_settings

            design = design_settings(design, Path())
        consents = {"accept_shift": accept_shift, "restore": restore}
        return self._send(PublishedVersion, "POST", "/v1/designs", json=design, params=consents)

    def designs(self) -> list[PublishedDesign]:
        """List each published `name`, with the hash of its current version as `design`."""
        return self._send(PublishedDesigns, "GET", "/v1/designs").designs

    def withdraw(
        self, design: str, items: Sequence[str], *, only_this_name: bool = False
    ) -> tuple[str, ...]:
        """Withdraw items from a design and any with its bank, and list all withdrawn from it."""
        asked = {"design": design, "items": items, "only_this_name": only_this_name}
        return self._send(Withdrawn, "POST", "/v1/withdrawals", json=asked).items

    def simulate(self, study: Mapping[str, Any]) -> StudyResults:
        """Run a study on the server's workers, and wait for its results."""
        progress = self._send(StudyProgress, "POST", "/v1/studies", json=study)
        path = f"/v1/studies/{progress.study}"
        while not (progress.finished or progress.error):
            time.sleep(FOLLOW_SECONDS)
            progress = self._send(StudyProgress, "GET", path)
        return self._send(StudyResults, "GET", f"{path}/results")

    def _command(self, name: str, session: str, key: str | None = None, **body: Any) -> Progress:
        row = COMMANDS[name]
        options = {"json": _given(**body), "headers": _once(key)} if row.proctoring else {}
        return self._send(Progress, "POST", f"{_path(session)}/{row.path}", **options)

    def _command_to_all(self, name: str, key: str | None, **body: Any) -> Intervened:
        options = {"json": _given(**body), "headers": _once(key), "timeout": DESIGN_SECONDS}
        return self._send(Intervened, "POST", f"/v1/designs/{COMMANDS[name].path}", **options)

    def _send(self, model: type[ModelT], method: str, path: str, **options: Any) -> ModelT:
        deadline, pause = time.monotonic() + self._patience_seconds, 0.05
        while True:
            try:
                reply = self._http.request(method, path, **options)
            except (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError) as error:
                cause, asked = str(error), ""
            else:
                if reply.is_success:
                    return model.model_validate_json(reply.content)
                cause, asked = _detail(reply), reply.headers.get("Retry-After", "")
                if reply.status_code not in TRY_AGAIN:
                    raise ApiError(reply.status_code, cause)
            # At random, so that clients refused together do not come back together.
            wait = (int(asked) if asked.isdecimal() else 0) + random.uniform(0, pause)
            if time.monotonic() + wait > deadline:
                raise ApiError(None, f"gave up on {method} {path}: {cause}")
            time.sleep(wait)
            pause = min(2 * pause, 2)


def _answer(
    at: Progress, item: str | None, score: int | None, duration_ms: int | None, response: str | None
) -> dict[str, Any]:
    expect(Progress, at, "pass the last reply, or what `resume` gives")
    if at.item is None:
        raise ApiError(409, "the session has ended; it takes no answer")
    if item is not None and item not in at.items:
        raise ApiError(409, f"the session awaits {', '.join(at.items)}, not {item!r:.80}")
    answer = {
        "position": at.position if item is None else at.positions[at.items.index(item)],
        "item": item or at.item,
        "score": None if score is None else whole_number(score),
    }
    if duration_ms is not None:  # a long turn must fit in the limit on a body
        answer["duration_ms"] = whole_number(duration_ms, "duration_ms")
    return answer if response is None else answer | {"response": response}


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _once(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or token_hex(16)}


def _path(session: str) -> str:
    expect(str, session, "pass the session's id, which is a reply's `session`")
    return f"/v1/sessions/{quote(session, safe='')}"


def _detail(reply: httpx.Response) -> str:
    is_problem = reply.headers.get("Content-Type") == "application/problem+json"
    return str(reply.json()["detail"]) if is_problem else reply.reason_phrase
