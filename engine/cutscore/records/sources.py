"""The one way to read sessions, whether a store or an export holds them.

A source audits each session that it hands out, against the keys and receipts that it was opened
with. So whatever reads sessions makes no check of its own, and no two readers can disagree.
"""

import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgpack

from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.logs import Designs, read_events
from cutscore.audit.seals import Trust
from cutscore.design.design import Design
from cutscore.records.transcripts import Audited, Keep, Transcript
from cutscore.state import Ending, continuation_id, replay
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import INTERRUPTIONS
from cutscore_schemas.stored.log import StoredLog
from cutscore_schemas.validation import expect

# Why `Sittings` leaves a session out.
STILL_OPEN = "still open"
FAILED_AUDIT = "failed audit"
CONTINUED = "continued in another session"
REPEATED = "already counted from another export"


def name_or_digest(design: str | Design) -> str:
    """Take an argument that chooses sessions by design. A loaded design stands for that version."""
    if isinstance(design, Design):
        from cutscore.preparation.designs import prepared  # slow to import, and seldom needed

        return prepared(design).digest
    expect(str, design, "give the design, its name or its digest")
    return design


class SessionFilter(NamedTuple):
    """Which sessions to read: those with these ids, or else those that meet every condition."""

    design: str | None = None  # a name or a digest
    since_ms: int | None = None  # started at or after
    before_ms: int | None = None
    ids: Collection[str] | None = None

    @property
    def has_span(self) -> bool:
        return self.since_ms is not None or self.before_ms is not None

    def holds(self, log: StoredLog, designs: Designs) -> bool:
        """Whether a log is wanted. One whose start cannot be read is, so that it is reported."""
        if self.ids is not None:
            return log.session in self.ids
        if self == EVERY_SESSION:
            return True
        try:
            started, _ = read_events(log._replace(records=log.records[:1]))
            return (
                (self.since_ms is None or started.time_ms >= self.since_ms)
                and (self.before_ms is None or started.time_ms < self.before_ms)
                and (
                    self.design in (None, started.design)
                    or self.design == designs(started.design).name
                )
            )
        except CutscoreError:
            return True


EVERY_SESSION = SessionFilter()


class SessionSource(ABC):
    """A store or an export. A subclass gives `read`, and all else is built on that."""

    trust: Trust
    designs: Designs
    options: Sequence[str] = ()  # that name this source in a command

    @abstractmethod
    def read(self, wanted: SessionFilter, keep: Keep) -> Iterator[Audited]:
        """Yield each wanted session as audited, and any finding on the source as a whole."""

    @property
    @abstractmethod
    def description(self) -> str:
        """How a report names this source."""

    def audit(self, ids: Sequence[str] = ()) -> Iterator[Finding]:
        """Yield the findings on these sessions, or else on all and on each that has a receipt."""
        unmet: dict[str | None, None] = dict.fromkeys(ids or self.trust.receipts)
        for audited in self.read(SessionFilter(ids=ids or None), Keep.FINDING):
            unmet.pop(audited.finding.session, None)
            if audited.finding.is_of_unread_export:
                unmet.clear()  # it may well hold them
            yield audited.finding
        detail = "there is no log of it" if ids else "there is a receipt for it, but no log"
        yield from (Finding(session, Verdict.MISSING, detail) for session in unmet)

    def session(self, session: str) -> Audited:
        """Return one session with its log, or raise if the source knows nothing of it."""
        if found := self.find(session):
            return found
        raise self.not_found(session)

    def sitting(self, session: str) -> list[Audited]:
        """Return a session and each that continued it, in order, up to any that fails audit."""
        sessions = [last := self.session(session)]
        # Asking only where there can be a continuation saves a pass over an export.
        while last.log and _can_be_continued((last.state or replay(last.events())).outcome):
            if (following := self.find(continuation_id(last.log.session))) is None:
                break
            sessions.append(last := following)
            if not last.finding.verdict.is_sound:
                break
        return sessions

    def not_found(self, session: str) -> CutscoreError:
        """Return the error for a session that is not here."""
        return CutscoreError(f"no session {session!r:.80}")

    def design_names(self) -> Iterator[str]:
        """Yield the names and digests to suggest, if `read` found no session of a design."""
        return iter(())

    def find(self, session: str) -> Audited | None:
        """Return one session with its log, if the source knows anything of it."""
        still_open = None  # it has no seal, so in an export only the manifest vouches for it
        for audited in self.read(SessionFilter(ids=[session]), Keep.LOG):
            finding = audited.finding
            is_damaged_export = finding.session is None and not finding.verdict.is_sound
            if finding.session == session:
                if finding.verdict is not Verdict.OPEN:
                    return audited
                still_open = audited
            elif finding.is_of_unread_export or (still_open and is_damaged_export):
                return Audited(finding._replace(session=session))
        return still_open


class Sittings:
    """One transcript for each sitting that has ended: that of its last session.

    A continuation holds its whole sitting, and can come anywhere in any source. So transcripts wait
    on disk until all are read. Neither their order nor repeats change which of them count.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        # `next` is the id that a continuation would have.
        self._run("CREATE TABLE ended (id TEXT, next TEXT, started INT, amended INT, transcript)")
        # Programs that name their own sessions can use an id twice, so the start counts too.
        self._run("CREATE UNIQUE INDEX by_start ON ended (started, id)")
        # Open sessions, and those that failed audit.
        self._run("CREATE TABLE others (id TEXT PRIMARY KEY, why TEXT) WITHOUT ROWID")
        # What continuations go on from. An archive may still have a decision that was set aside.
        self._run("CREATE TABLE earlier (started INT, id TEXT)")
        self.left_out = Counter[str]()
        self.count = 0

    def add(self, audited: Audited) -> None:
        finding, transcript = audited.finding, audited.transcript
        if transcript and transcript.ending:
            self._add_ended(transcript)
        elif finding.session is not None:
            why = STILL_OPEN if finding.verdict.is_sound else FAILED_AUDIT
            self._run(
                "INSERT INTO others VALUES (?, ?) "
                "ON CONFLICT (id) DO UPDATE SET why = excluded.why WHERE why IS NOT ?",
                (finding.session, why, FAILED_AUDIT),
            )
        if transcript:
            for earlier in transcript.earlier_sessions:
                self._run("INSERT INTO earlier VALUES (?, ?)", (_start_of(transcript), earlier))

    def finish(self) -> None:
        """Drop each session that was continued, and count what is left and what is left out."""
        never_ended = "id NOT IN (SELECT id FROM ended)"
        others = self._run(f"SELECT why, count(*) FROM others WHERE {never_ended} GROUP BY why")
        self.left_out.update(dict(others.fetchall()))
        continued = self._run(
            "DELETE FROM ended WHERE next IN (SELECT id FROM others) "
            "OR (started, id) IN (SELECT started, id FROM earlier)"
        )
        self.left_out[CONTINUED] = continued.rowcount
        self.left_out = +self.left_out
        (self.count,) = self._run("SELECT count(*) FROM ended").fetchone()

    def as_read(self) -> Iterator[Transcript]:
        return self._ordered_by("rowid")

    def by_start(self) -> Iterator[Transcript]:
        return self._ordered_by("started, id")

    def _ordered_by(self, columns: str) -> Iterator[Transcript]:
        for (packed,) in self._run(f"SELECT transcript FROM ended ORDER BY {columns}"):
            yield Transcript.unpacked(*msgpack.unpackb(packed))

    def _add_ended(self, transcript: Transcript) -> None:
        session = transcript.session
        following = continuation_id(session) if _can_be_continued(transcript.ending) else None
        started_ms = _start_of(transcript)
        row = session, following, started_ms, transcript.amendments, msgpack.packb(transcript)
        if not self._run("INSERT OR IGNORE INTO ended VALUES (?, ?, ?, ?, ?)", row).rowcount:
            self.left_out[REPEATED] += 1
            self._run(  # an archive still has a session as it was before it was amended
                "UPDATE ended SET next = ?, amended = ?, transcript = ? "
                "WHERE started = ? AND id = ? AND amended < ?",
                (following, *row[3:], started_ms, session, transcript.amendments),
            )


@contextmanager
def sittings_on_disk() -> Iterator[Sittings]:
    """Hold sittings in a temporary file, so that memory does not grow with their number."""
    database = sqlite3.connect("")  # a file with no name, which goes when it is closed
    try:
        yield Sittings(database)
    except sqlite3.OperationalError as error:
        raise CutscoreError(f"no room for a temporary file ({error}); set TMPDIR") from None
    finally:
        database.close()


def _start_of(transcript: Transcript) -> int:
    return min(transcript.started_ms, 2**63 - 1)  # the most that SQLite holds


def _can_be_continued(ending: Ending | None) -> bool:
    return ending is not None and ending.label is None and ending.reason in INTERRUPTIONS
