"""What the API and the console show of recorded sessions.

An audit loads the engine and would hold up answers, so the API's background process calls these
functions through `with_source`. The API's own process imports no more than their names.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from markupsafe import Markup

from cutscore.appeals.summary import in_brief
from cutscore.audit.findings import Verdict
from cutscore.design.design import Design
from cutscore.outcome import design_of_record, score_of_record, shown_score, standards_text
from cutscore.state import State, continuation_id, replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.http.api import ArchivedSession, Result, ResultPage, SessionSummary
from cutscore_schemas.session.events import Event, gives_result
from cutscore_schemas.stored.amendments import all_records, history
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.store.removals import Archived
from cutscore_workers.store.store import Store

if TYPE_CHECKING:
    from cutscore_workers.sources import StoreSource

T = TypeVar("T")

CONTINUED = "continued"
LATEST_MS = 253_402_300_799_000  # the end of the year 9999


class SessionRow(SessionSummary):
    """A session as the API lists it, with what the console shows besides.

    It has a result only if its log has passed audit.
    """

    design_name: str = ""
    answers: int | None = None
    status: str = "cannot be read"
    # The rest is only for those who may see results.
    audit: Verdict | None = None
    shown_score: str = ""
    passing: str = ""  # the passing scores, if there is a score to hold against them
    result: str = ""  # in a few words

    @property
    def is_sound(self) -> bool:
        return self.audit is None or self.audit.is_sound

    @property
    def outcome(self) -> str:
        if not self.is_sound:
            return "not confirmed"
        if self.reason is None:
            return self.status
        result = self.result + f", {CONTINUED}" * (self.status == CONTINUED)
        if not self.amendments:
            return result
        was = self.amendments[0].was
        changed = f" from {was or 'no result'}" * (was != self.label)
        return f"{result}, amended{changed}"


def with_source(
    store: Store, key: Path | None, public_keys: Path | None, read: Callable[..., T], *given: object
) -> T:
    """Return `read(source, *given)`, for a source that is opened as `cutscore audit` opens one."""
    from cutscore_workers.sources import Credentials, open_store_source

    credentials = Credentials(key, [public_keys] if public_keys else [])
    with open_store_source(None, store.url, credentials) as source:
        return read(source, *given)


def audited_rows(source: "StoreSource", ids: list[str]) -> list[SessionRow]:
    """Return a row for each id, with its verdict and result. An unknown id has no verdict."""
    rows = {}
    for finding, _, state, log in source.sessions(ids):
        session = str(finding.session)
        if log and state and state.started:
            design = design_of_record(source.designs(state.started.design), state)
            row = _row(source.store, session, design, state)
            _add_result(row, design, state, log)
        else:
            # So that one can tell whose it is, even if its seal or an amendment cannot be read.
            (log,) = source.store.events.read([session])
            row = _plain_row(source.store, log._replace(seal=None))
        row.audit = finding.verdict
        row.verdict = None if row.audit is Verdict.OPEN else str(row.audit)
        rows[session] = row
    return [rows.get(session) or SessionRow(session=session) for session in ids]


def archived_rows(archived: list[Archived]) -> list[ArchivedSession]:
    return [
        ArchivedSession(session=session, started=_time(ms), archive=file, sha256=digest.hex())
        for session, ms, file, digest, _ in archived
    ]


def feed_page(source: "StoreSource", after: str, limit: int) -> ResultPage:
    """Return what follows a cursor in the feed, and the next cursor. It is empty only at the end.

    An entry comes with its session's audited row, or else with the archive that holds it.
    """
    store = source.store
    while True:
        entries, after = store.feed.read(after, limit)
        ids = list(dict.fromkeys(entry.session for entry in entries if entry.session))
        rows = {row.session: dict(row) for row in audited_rows(source, ids) if row.audit}
        # Archives second, in case a log is being moved meanwhile. What is in neither was erased.
        for each in archived_rows(store.retired.archived(ids)):
            rows.setdefault(each.session, {"session": each.session, "archived": each})
        results = [Result(**rows[e.session], kind=e.kind) for e in entries if e.session in rows]
        if results or not entries:
            return ResultPage(results=results, next=after)


def plain_rows(store: Store, ids: list[str]) -> list[SessionRow]:
    """Return a row for each id, for those who may see no result. That needs no audit."""
    return [_plain_row(store, log) for log in store.events.read(ids)]


def recorded_events(source: "StoreSource", session: str) -> tuple[list[Event], list[Event]]:
    """Return a session's events and its amendments, unless its log is altered or cannot be read."""
    audited = source.session(session)
    if audited.log is None:
        raise ConflictError(str(audited.finding))
    events, length = audited.events(), len(audited.log.records)
    return events[:length], events[length:]


def session_page(source: "StoreSource", session: str, header: str, for_candidate: bool) -> str:
    """Render a session's explanation or its candidate's page, under the console's own `header`."""
    from cutscore.appeals.explanation import explain_session
    from cutscore.reports.explanation import candidate_page, explanation_page

    render = candidate_page if for_candidate else explanation_page
    return render(*explain_session(source, session), Markup(header))


def _plain_row(store: Store, log: StoredLog) -> SessionRow:
    with suppress(CutscoreError):
        if (state := replay(decode(all_records(log)))).started:
            return _row(store, log.session, store.designs.get(state.started.design), state)
    return SessionRow(session=log.session)


def _row(store: Store, session: str, design: Design, state: State) -> SessionRow:
    started = state.started
    assert started
    return SessionRow(
        session=session,
        reference=started.reference,
        room=started.room,
        design=started.design,
        design_name=design.name,
        started=_time(started.time_ms),
        ended=_time(state.clock.time_ms) if state.outcome else None,
        answers=len(state.answers[0]),
        status=_status(store, session, design, state),
    )


def _status(store: Store, session: str, design: Design, state: State) -> str:
    if not (ending := state.outcome):
        return "still open" if state.clock.is_running else "paused"
    if gives_result(ending.label, ending.reason, design.cutscores):
        return "ended"
    is_continued = any(store.catalog.exist([continuation_id(session)]))
    return CONTINUED if is_continued else "ended with no result"


def _add_result(row: SessionRow, design: Design, state: State, log: StoredLog) -> None:
    if ending := state.outcome:
        row.category, row.label, row.reason = ending.category, ending.label, ending.reason
    row.score, row.shown_score = score_of_record(design, state), shown_score(design, state)
    row.passing = row.shown_score and ", ".join(standards_text(design).values())
    row.result = in_brief(design, state)
    row.amendments = history(row.session, state.earlier_amendments, state.amendments, log.seal)


def _time(time_ms: int) -> datetime:
    """Convert a time. One that no calendar reaches is altered, and must not stop a whole list."""
    return datetime.fromtimestamp(min(max(time_ms, 0), LATEST_MS) / 1000, UTC)
