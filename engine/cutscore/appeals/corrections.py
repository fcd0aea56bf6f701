"""Apply a correction to every session of a source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cutscore.appeals.rescoring import EVERYONE, Change, Correction, items_named, rescore
from cutscore.audit.findings import Finding
from cutscore.design.design import Design
from cutscore.outcome import is_by_default, reported_score
from cutscore.records.sources import (
    CONTINUED,
    FAILED_AUDIT,
    REPEATED,
    STILL_OPEN,
    SessionFilter,
    SessionSource,
    Sittings,
    sittings_on_disk,
)
from cutscore.records.transcripts import Keep, Transcript
from cutscore.state import State
from cutscore.wording import counted, printable
from cutscore_schemas.cells import normalised
from cutscore_schemas.errors import CutscoreError, Setting, refuse, some_of

COLUMNS: dict[str, type] = {
    **dict.fromkeys(("session", "reference", "design", "change", "label", "new_label"), object),
    **dict.fromkeys(("leaning", "reason", "new_reason"), object),
    "items": int,
    "new_items": int,
    "theta": float,
    "new_theta": float,
    "score": float,
    "new_score": float,
}
CHANGE = list(COLUMNS).index("change")
LEFT_OUT = {
    STILL_OPEN: "left out, being still open",
    FAILED_AUDIT: "left out, having failed audit",
    CONTINUED: "left out, having been continued",
    REPEATED: "left out, being there twice",
}
EARLIER = "left out, having ended before the fault"
LATER = "left out, having begun after the fault"

Row = Sequence[Any]  # with the values of `COLUMNS`


class Case(NamedTuple):
    """A sitting that has ended, and the correction as it applies there."""

    transcript: Transcript
    design: Design
    state: State  # as much of it as a transcript has
    correction: Correction
    exempt: list[str]  # the items that were answered outside the time of the fault

    def row(self) -> Row:
        """Set the result of record beside the one that the correction gives."""
        transcript, design, state, correction, exempt = self
        change, after, items, corrected, leaning = rescore(
            design, state, correction, transcript.earlier_sessions, exempt
        )
        before, score = state.outcome, None
        assert before
        if after is before:
            score = transcript.score
        elif after and not (state.adjustments.set_aside or is_by_default(design, state, after)):
            score = reported_score(corrected, after)
        return (
            *(transcript.session, transcript.reference, design.name, change.value),
            *(before.label, after and after.label, leaning),
            *(before.reason, after and after.reason, len(transcript.scores), items),
            *(before.theta, after and after.theta, transcript.score, score),
        )


def _loosely(options: Iterable[str]) -> set[str]:
    return {option.strip().casefold() for option in options}


class Rescoring:
    """One pass of a correction over a source.

    A correction that matches nothing is refused, since a mistyped id would otherwise look harmless.
    Sessions that lie outside the correction's span are left alone.
    """

    def __init__(self, correction: Correction, report: Callable[[Finding], object]) -> None:
        self.correction, self._report = correction, report  # of each session that fails audit
        self.unmarked: list[tuple[str, str]] = []  # the session and item of each with no response
        self.counts = Counter({change.value: 0 for change in Change})
        self.is_sound = True
        self._unknown_answers = defaultdict[str, set[str]](set)  # the items, by session
        for session, item in correction.scores:
            self._unknown_answers[session].add(normalised(item))
        named = replace(correction, scores={}).items
        self._unknown_items = {*map(normalised, named), *self._unknown_answers.pop(EVERYONE, ())}
        self._names: set[str] = set()  # of the designs met
        self._corrections: dict[str, Correction] = {}  # for each of those, by digest

    def rows(self, source: SessionSource, design: str | None) -> Iterator[Row]:
        """Yield a row for each sitting that has ended."""
        for row in map(Case.row, self.cases(source, SessionFilter(design))):
            self.counts[row[CHANGE]] += 1
            yield row

    def fault(self, finding: Finding) -> None:
        self.is_sound = False
        self._report(finding)

    def cases(self, source: SessionSource, wanted: SessionFilter) -> Iterator[Case]:
        """Yield each sitting that has ended, once the correction has been checked against all."""
        since_ms, before_ms = self.correction.span
        with sittings_on_disk() as sittings:
            self._read(source, wanted, sittings)
            for transcript in sittings.as_read():
                if transcript.moments_ms[-1] < since_ms:
                    self.counts[EARLIER] += 1
                elif transcript.started_ms >= before_ms:
                    self.counts[LATER] += 1
                else:
                    yield self._case(source.designs(transcript.design), transcript)
            self.counts.update({LEFT_OUT[why]: n for why, n in sittings.left_out.items()})

    def _case(self, design: Design, transcript: Transcript) -> Case:
        state, correction = transcript.state(design), self._corrections[design.digest]
        exempt = correction.exempt(state.items, transcript.moments_ms)
        for item in sorted({*state.items}.intersection(correction.keys).difference(exempt)):
            right, response = correction.keys[item], transcript.responses.get(item)
            if response is None:
                self.unmarked.append((transcript.session, item))
            elif response not in right and _loosely(response.split(",")) & _loosely(right):
                raise CutscoreError(
                    f"session {transcript.session!r:.80} answered {response!r} to {item}, which "
                    f"is like {some_of(sorted(right))}. Spell each option as it was sent, or use ",
                    Setting("scores", ...),
                )
        return Case(transcript, design, state, correction, exempt)

    def _read(self, source: SessionSource, wanted: SessionFilter, sittings: Sittings) -> None:
        """Gather the sittings, and check the correction against them."""
        unmet: dict[str | None, None] = dict.fromkeys(wanted.ids or ())
        for audited in source.read(wanted, Keep.ANSWERS):
            unmet.pop(audited.finding.session, None)
            sittings.add(audited)
            if transcript := audited.transcript:
                self._match(source.designs(transcript.design), transcript)
            elif not audited.finding.verdict.is_sound:
                self.fault(audited.finding)
                if audited.finding.is_of_unread_export:
                    return  # so no correction is known to match nothing
        for session in unmet:
            raise source.not_found(str(session))
        self._refuse_unmatched(wanted.design)
        sittings.finish()

    def _match(self, design: Design, transcript: Transcript) -> None:
        """Cross off what a session has, and refuse a second exam for a correction that fits one."""
        if design.digest not in self._corrections:
            self._names.add(design.name)
            it = self.correction
            if len(self._names) > 1 and (it.cutscores or it.passing_scores or it.parameters):
                advice = f"the sessions are of {some_of(sorted(self._names))}; choose one with "
                raise CutscoreError(advice, Setting("design", "…"))
            self._corrections[design.digest] = it.for_design(design)
            self._unknown_items -= {i for i in self._unknown_items if items_named(design, i)}
        for session in (transcript.session, *transcript.earlier_sessions):
            if unknown := self._unknown_answers.get(session):
                given = set(transcript.state(design).items)
                unknown -= {i for i in unknown if given.intersection(items_named(design, i))}

    def _refuse_unmatched(self, design: str | None) -> None:
        if not self._names:
            of_design = f" of the design {design!r:.80}" if design else ""
            raise CutscoreError(f"there is no session to rescore{of_design}")
        if unknown := sorted(self._unknown_items):
            raise CutscoreError(f"in none of the sessions' banks: {some_of(unknown)}")
        refuse(
            [
                f"session {session!r:.80} has no answer to {item!r:.80} that can be corrected"
                for session, items in sorted(self._unknown_answers.items())
                for item in sorted(items)
            ]
        )

    def unmarked_lines(self) -> Iterator[str]:
        for who, item in self.unmarked:
            yield printable(f"{who}: its answer to {item} has no response, so it keeps its score")

    def __str__(self) -> str:
        lines = [f"Rescored {counted(sum(self.counts[c] for c in Change), 'session')}."]
        lines += (f"{n:>9,} {kind}" for kind, n in self.counts.items())
        return "\n".join([*self.unmarked_lines(), *lines])
