"""What the API and the console show of recorded sessions.

An audit loads the engine and would hold up answers, so the API's background process calls these
functions through `with_source`. The API's own process imports no more than their names.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from markupsafe import Markup

from cutscore.appeals.summary import in_brief
from cutscore.audit.findings import Verdict
from cutscore.design.design import Design
from cutscore.outcome import (
    design_of_record,
    score_of_record,
    shown_score,
    standards_text,
)
from cutscore.state import Ending, State, continuation_id, replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session.events import Event, gives_result
from cutscore_schemas.stored.amendments import Amendment, history
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.store.feed import Kind
from cutscore_workers.store.removals import Archived
from cutscore_workers.store.store import Store

if TYPE_CHECKING:
    from cutscore_workers.sources import StoreSource

T = TypeVar("T")

CONTINUED = "continued"


class SessionRow(NamedTuple):
    """A session in a list. It has a result only if its log has passed audit."""

    session: str
    reference: str | None = None
    design: str = ""  # its name
    design_hash: str | None = None
    started_ms: int | None = None
    ended_ms: int | None = None
    answers: int | None = None
    status: str = "cannot be read"
    room: str | None = None
    # The rest is only for those who may see results.
    verdict: Verdict | None = None
    ending: Ending | None = None
    reported: float | None = None  # the score
    score: str = ""  # as it is shown
    passing: str = ""  # the passing scores, if there is a score to hold against them
    result: str = ""  # in a few words
    amendments: Sequence[Amendment] = ()

    @property
    def is_sound(self) -> bool:
        return self.verdict is None or self.verdict.is_sound

    @property
    def outcome(self) -> str:
        if not self.is_sound:
            return "not confirmed"
        if self.ending is None:
            return self.status
        result = self.result + f", {CONTINUED}" * (self.status == CONTINUED)
        if not self.amendments:
            return result
        was = self.amendments[0].was
        changed = f" from {was or 'no result'}" * (was != self.ending.label)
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
            row = _with_result(_row(source.store, session, design, state), design, state)
            amendments = history(session, state.earlier_amendments, state.amendments, log.seal)
            row = row._replace(amendments=amendments)
        else:
            (row,) = plain_rows(source.store, [session])  # so that one can tell whose it is
        rows[session] = row._replace(verdict=finding.verdict)
    return [rows.get(session) or SessionRow(session) for session in ids]


def feed_page(
    source: "StoreSource", after: str, limit: int
) -> tuple[list[tuple[Kind, SessionRow | Archived]], str]:
    """Return what follows a cursor in the feed, and the next cursor. It is empty only at the end.

    An entry comes with its session's audited row, or else with the archive that holds it.
    """
    store = source.store
    while True:
        entries, after = store.feed.read(after, limit)
        ids = list(dict.fromkeys(entry.session for entry in entries if entry.session))
        rows = [row for row in audited_rows(source, ids) if row.verdict]
        # Archives second, in case a log is being moved meanwhile. What is in neither was erased.
        held: list[SessionRow | Archived] = [*store.retired.archived(ids), *rows]
        found = {each.session: each for each in held}
        page = [(entry.kind, found[entry.session]) for entry in entries if entry.session in found]
        if page or not entries:
            return page, after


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
        if (state := replay(decode(log.records))).started:
            return _row(store, log.session, store.designs.get(state.started.design), state)
    return SessionRow(log.session)


def _row(store: Store, session: str, design: Design, state: State) -> SessionRow:
    started = state.started
    assert started
    return SessionRow(
        session,
        started.reference,
        design.name,
        started.design,
        started.time_ms,
        state.clock.time_ms if state.outcome else None,
        len(state.answers[0]),
        _status(store, session, design, state),
        started.room,
    )


def _status(store: Store, session: str, design: Design, state: State) -> str:
    if not (ending := state.outcome):
        return "still open" if state.clock.is_running else "paused"
    if gives_result(ending.label, ending.reason, design.cutscores):
        return "ended"
    return (
        CONTINUED
        if any(store.catalog.exist([continuation_id(session)]))
        else "ended with no result"
    )


def _with_result(row: SessionRow, design: Design, state: State) -> SessionRow:
    score = shown_score(design, state)
    return row._replace(
        ending=state.outcome,
        reported=score_of_record(design, state),
        score=score,
        passing=score and ", ".join(standards_text(design).values()),
        result=in_brief(design, state),
    )
