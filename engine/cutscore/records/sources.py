"""The one way to read sessions, whether a store or an export holds them.

A source audits each session that it hands out, against the keys and receipts that it was opened
with. So whatever reads sessions makes no check of its own, and no two readers can disagree.
"""

import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import msgpack
import msgspec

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
            started, _ = read_events(log.session, log.records[:1])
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
        # `next` is the id that a continuation would have. Programs that name their own sessions
        # can use an id twice, so the start counts too.
        self._run("CREATE TABLE ended (id, next, started, amended, packed, UNIQUE (started, id))")
        self._run("CREATE TABLE others (id, is_open)")  # or else it failed audit
        # What continuations go on from. An archive may still have a decision that was set aside.
        self._run("CREATE TABLE earlier (started, id)")
        self.left_out = Counter[str]()
        self.count = 0

    def add(self, audited: Audited) -> None:
        session, transcript = audited.finding.session, audited.transcript
        started = transcript and min(transcript.started_ms, 2**63 - 1)  # the most that SQLite holds
        if transcript and transcript.ending:
            self.count += 1
            following = _can_be_continued(transcript.ending) and continuation_id(transcript.session)
            self._run(  # an archive still has a session as it was before it was amended
                "INSERT INTO ended VALUES (?, ?, ?, ?, ?) ON CONFLICT (started, id) "
                "DO UPDATE SET (next, amended, packed) = (excluded.next, excluded.amended, "
                "excluded.packed) WHERE amended < excluded.amended",
                (session, following, started, transcript.amendments, msgpack.packb(transcript)),
            )
        elif session is not None:
            self._run("INSERT INTO others VALUES (?, ?)", (session, transcript is not None))
        for earlier in transcript.earlier_sessions if transcript else ():
            self._run("INSERT INTO earlier VALUES (?, ?)", (started, earlier))

    def finish(self) -> None:
        """Drop each session that was continued, and count what is left and what is left out."""
        (distinct,) = self._run("SELECT count(*) FROM ended").fetchone()
        never_ended = "SELECT min(is_open) FROM others WHERE id NOT IN (SELECT id FROM ended)"
        others = self._run(f"{never_ended} GROUP BY id")
        self.left_out = Counter({REPEATED: self.count - distinct})
        self.left_out.update(STILL_OPEN if is_open else FAILED_AUDIT for (is_open,) in others)
        self.left_out[CONTINUED] = self._run(
            "DELETE FROM ended WHERE next IN (SELECT id FROM others) "
            "OR (started, id) IN (SELECT started, id FROM earlier)"
        ).rowcount
        self.count, self.left_out = distinct - self.left_out[CONTINUED], +self.left_out

    def as_read(self) -> Iterator[Transcript]:
        return self._ordered_by("rowid")

    def by_start(self) -> Iterator[Transcript]:
        return self._ordered_by("started, id")

    def _ordered_by(self, columns: str) -> Iterator[Transcript]:
        for (packed,) in self._run(f"SELECT packed FROM ended ORDER BY {columns}"):
            yield msgspec.msgpack.decode(packed, type=Transcript)


@contextmanager
def sittings_on_disk() -> Iterator[Sittings]:
    """Hold sittings in a temporary file, so that memory does not grow with their number."""
    try:
        with closing(sqlite3.connect("")) as database:  # a file with no name, which then goes
            yield Sittings(database)
    except sqlite3.OperationalError as error:
        raise CutscoreError(f"no room for a temporary file ({error}); set TMPDIR") from None


def _can_be_continued(ending: Ending | None) -> bool:
    return ending is not None and ending.label is None and ending.reason in INTERRUPTIONS
