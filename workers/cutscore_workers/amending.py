"""Amend the results that a correction bears on: first work out what would be done, then do it.

Nothing is locked in between. Each amendment is stored only if its session is still as it was read,
so a sitting that is amended, continued, archived or erased meanwhile keeps one result of record.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import compress
from typing import NamedTuple

from cutscore.appeals.corrections import Case, Rescoring
from cutscore.appeals.rescoring import Correction
from cutscore.audit.seals import Signer
from cutscore.design.design import Design
from cutscore.files.disk import sha256_of
from cutscore.outcome import is_set_aside, score_of_record
from cutscore.records.archives import note_amendments
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter
from cutscore.records.transcripts import Audited, Keep
from cutscore.session.amendment import NeedsMoreError
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import advance
from cutscore.state import State, continuation_id
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import AmendResult
from cutscore_schemas.session.events import Event
from cutscore_schemas.stored.amendments import all_records, unpack_seals
from cutscore_schemas.stored.log import encode, head_after
from cutscore_workers.retakes import later_sitting
from cutscore_workers.sources import StoreSource
from cutscore_workers.store.commands import READ_BATCH
from cutscore_workers.store.events import NewAmendment
from cutscore_workers.store.packing import pack
from cutscore_workers.store.removals import Archived


class Effect(StrEnum):
    """What becomes of a session. The first four are amendments."""

    CHANGED = "decision changes"
    SET_ASIDE = "set aside, and can be continued"
    REPLACED = "set aside, and cannot be continued"
    SAME = "same decision, with its score worked out again"
    LOWER = "left alone, since it would lose its category"
    AT_ITS_END = "left alone, since it could not be continued: its answers end the test"
    SAT_AGAIN = "left alone, since it could not be continued"
    NEEDS_MORE = "left alone, since it needs more items"
    CONTINUED = "left alone, having been continued"
    ELSEWHERE = "left alone, since the store does not know this file as its archive"


class Proposal(NamedTuple):
    """What a correction would do to one session. A result is a label and a score."""

    session: str
    reference: str | None
    effect: Effect
    before: tuple[str | None, float | None] | None = None
    after: tuple[str | None, float | None] | None = None
    remark: str | None = None  # on a later sitting, or on where this one goes back to
    amendment: NewAmendment | None = None


@dataclass
class Amending:
    """One correction, made to a store's sessions or to those in one of its archives."""

    source: StoreSource
    signer: Signer
    asked: AmendResult  # who, when and why, and what becomes of those who need more items
    may_lower: bool
    archive: ExportFile | None
    proposals: list[Proposal] = field(default_factory=list)
    _affected: Collection[str] = ()

    @property
    def amendments(self) -> list[NewAmendment]:
        return [proposal.amendment for proposal in self.proposals if proposal.amendment]

    def propose(self, rescoring: Rescoring, wanted: SessionFilter) -> None:
        """Fill `proposals`, and write nothing. A session that would not change gets none."""
        cases = filter(_is_affected, rescoring.cases(self.archive or self.source, wanted))
        affected = {case.transcript.session: (case.correction, case.exempt) for case in cases}
        self._affected = affected.keys()
        for audited, archived in self._as_they_stand([*affected]):
            if not (finding := audited.finding).verdict.is_sound:
                rescoring.fault(finding)
            elif proposal := self._proposal(audited, archived, *affected[str(finding.session)]):
                self.proposals.append(proposal)

    def commit(self) -> list[str]:
        """Store the amendments, and return the sessions that had changed meanwhile."""
        missed = []
        self._note_archive()  # so that nothing is amended if its folder takes no note
        for batch in batched(self.amendments, READ_BATCH):
            made = zip(batch, self.source.store.events.amend(batch), strict=True)
            missed += [amendment.started.session for amendment, is_made in made if not is_made]
        self._note_archive()
        return missed

    def _note_archive(self) -> None:
        """Say beside the archive which of its results are out of date, for whoever reads it."""
        counts = self.source.store.feed.amendments()
        amended = {session: counts[session] for session in self._affected if session in counts}
        if self.archive and (amended or self.amendments):
            note_amendments(self.archive.path, amended)

    def _as_they_stand(self, ids: list[str]) -> Iterator[tuple[Audited, Archived | None]]:
        """Yield each session from the store if it is there, since an archive may be out of date."""
        store, archive = self.source.store, self.archive
        held = dict.fromkeys(compress(ids, store.catalog.exist(ids)))
        yield from ((audited, None) for audited in self.source.sessions(held))
        if archive is None or not (rest := [session for session in ids if session not in held]):
            return
        digest = bytes.fromhex(sha256_of(archive.path))
        notes = {a.session: a for a in store.retired.archived(rest) if a.sha256 == digest}
        self.proposals += (Proposal(s, None, Effect.ELSEWHERE) for s in rest if s not in notes)
        for audited in archive.read(SessionFilter(ids=notes), Keep.LOG):
            if audited.finding.session in notes:
                yield audited, notes[audited.finding.session]

    def _proposal(
        self, audited: Audited, archived: Archived | None, correction: Correction, exempt: list[str]
    ) -> Proposal | None:
        _, _, state, log = audited
        assert log and log.seal and state and state.started and state.outcome
        store, session, successor = self.source.store, log.session, continuation_id(log.session)
        who, design = (session, state.started.reference), self.source.designs(state.started.design)
        if state.outcome.label is None and (
            any(store.catalog.exist([successor])) or store.retired.has(successor)
        ):
            return Proposal(*who, Effect.CONTINUED)
        adjustments = correction.adjustments(design, state, state.earlier_sessions, exempt)
        try:
            command = self.asked.model_copy(update=adjustments._asdict())
            events, amended = advance(design, state, command)
        except NeedsMoreError:
            return Proposal(*who, Effect.NEEDS_MORE, _result(design, state))
        if not events:
            return None
        effect, logged = self._effect(state, amended), audited.events()
        retake = None if effect is Effect.SAME else self._later_sitting(design, state)
        if effect is Effect.SET_ASIDE and retake:  # which a board may still want off the record
            effect = Effect.REPLACED if amended.adjustments.set_aside else Effect.SAT_AGAIN
        elif effect is Effect.SET_ASIDE and not _can_go_on(design, logged + events):
            effect = Effect.AT_ITS_END
        back = (at := adjustments.void_from) and f"its answers from item {at} on are void"
        results = _result(design, state), _result(design, amended)
        proposal = Proposal(*who, effect, *results, retake or back or None)
        if effect in (Effect.LOWER, Effect.AT_ITS_END, Effect.SAT_AGAIN):
            return proposal
        (record,), head = encode(events, head_after(all_records(log)))
        seal = unpack_seals(log.seal).with_amendment(record, self.signer.seal(session, head))
        last = logged[len(log.records) - 1]
        new = NewAmendment(state.started, last, amended.amendments, log.seal, seal, successor)
        if archived:
            packed = pack(log.records)
            new = new._replace(archived=archived, packed=[packed] if packed else log.records)
        return proposal._replace(amendment=new)

    def _later_sitting(self, design: Design, state: State) -> str | None:
        """Name a retake, or what hides it, which bars a continuation too but no other amendment."""
        try:
            return later_sitting(self.source.store, design, state)
        except CutscoreError as fault:
            return str(fault)

    def _effect(self, state: State, amended: State) -> Effect:
        assert state.outcome
        last = amended.amendments[-1]
        if (last.category or 0) < (state.outcome.category or 0) and not self.may_lower:
            return Effect.LOWER
        if is_set_aside(last):
            return Effect.SET_ASIDE
        return Effect.SAME if last.label == last.was else Effect.CHANGED


def _result(design: Design, state: State) -> tuple[str | None, float | None]:
    return state.outcome and state.outcome.label, score_of_record(design, state)


def _can_go_on(design: Design, events: list[Event]) -> bool:
    """Whether a session that is set aside has another item to give, if it is given time."""
    try:
        continued_log(design, events, by="amend", time_ms=events[-1].time_ms, extra_ms=1)
    except CutscoreError:
        return False
    return True


def _is_affected(case: Case) -> bool:
    """Whether a correction can bear on a session, whatever amendments it has had."""
    correction, given = case.correction, {*case.state.items}.difference(case.exempt)
    return bool(correction.cutscores or correction.set_aside or correction.items & given)
