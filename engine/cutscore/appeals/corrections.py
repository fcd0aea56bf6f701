"""Apply a correction to every session of a source."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from cutscore.appeals.rescoring import EVERYONE, Change, Correction, rescore
from cutscore.audit.findings import Finding
from cutscore.design.adjusted import adjusted_design
from cutscore.design.design import Design
from cutscore.outcome import design_of_record, is_by_default, reported_scores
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
from cutscore.state import Ending, State
from cutscore.wording import counted, printable
from cutscore_schemas.batches import batched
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
BATCH_SESSIONS = 100
LEFT_OUT = {
    STILL_OPEN: "left out, being still open",
    FAILED_AUDIT: "left out, having failed audit",
    CONTINUED: "left out, having been continued",
    REPEATED: "left out, being there twice",
}
EARLIER = "left out, having ended before the fault"
LATER = "left out, having begun after the fault"

Row = Sequence[Any]  # with the values of `COLUMNS`


def _on_theta(design: Design, passing_scores: tuple[float, ...]) -> tuple[float, ...]:
    """Return the cutscores that give these passing scores on a design's scale."""
    if (scale := design.scale) is None:
        raise CutscoreError(
            f"{design.name} ({design.digest}) has no scale; give a θ with ",
            Setting("cutscores", ...),
        )
    low, high = scale.range or map(scale.score_at, design.estimation.range)
    for score in passing_scores:
        if not low < score <= high:
            raise CutscoreError(
                f"a passing score in {design.name} must be above {low:g} and at most {high:g}, "
                f"got {score:g}"
            )
    return tuple(map(scale.theta_of, passing_scores))


def _in_spelling_of(design: Design, correction: Correction) -> Correction:
    """Spell a correction's items as the design does: 0.1.0 stored ids without normalising them."""
    spellings = defaultdict(list)
    for item in design.item_ids:
        spellings[normalised(item)].append(item)

    def spelt(item: str) -> str:
        alike = spellings.get(normalised(item), [])
        return alike[0] if len(alike) == 1 else item

    bank = correction.parameters
    for item in (*(item for _, item in correction.scores), *(bank.ids if bank else ())):
        if len(twins := spellings.get(item, [])) > 1:
            raise CutscoreError(
                f"{design.name} has the items {twins!a}, which a table cannot tell apart"
            )
    return replace(
        correction,
        dropped=frozenset(map(spelt, correction.dropped)),
        scores={(who, spelt(item)): score for (who, item), score in correction.scores.items()},
        keys={spelt(item): right for item, right in correction.keys.items()},
        spans={spelt(item): span for item, span in correction.spans.items()},
        parameters=bank and replace(bank, ids=tuple(map(spelt, bank.ids))),
    )


def _check(design: Design, correction: Correction) -> None:
    """Refuse a correction that does not fit a design, so that this waits for no whole audit."""
    adjusted_design(design, correction.recalibrated(design, (), frozenset()), correction.cutscores)
    for item in correction.keys.keys() & design.pool.index.keys():
        if design.pool.top_scores[design.pool.index[item]] > 1:
            raise CutscoreError(
                f"item {item} earns partial credit, so give its scores with ",
                Setting("scores", ...),
            )


def _scores(endings: Sequence[tuple[Design, State, Ending | None]]) -> list[float | None]:
    """Return the score of each session's ending, under its own design."""
    by_design = defaultdict(list)
    for design, state, ending in endings:
        by_design[design].append(None if is_by_default(design, state, ending) else ending)
    scores = {design: iter(reported_scores(design, own)) for design, own in by_design.items()}
    return [next(scores[design]) for design, *_ in endings]


class Case(NamedTuple):
    """A sitting that has ended, and the correction as it applies there."""

    transcript: Transcript
    design: Design
    state: State  # as much of it as a transcript has
    correction: Correction
    exempt: list[str]  # the items that were answered outside the time of the fault


def _rows(cases: Sequence[Case]) -> Iterator[Row]:
    results = [
        rescore(design, state, correction, transcript.earlier_sessions, exempt)
        for transcript, design, state, correction, exempt in cases
    ]
    befores = _scores(
        [(design_of_record(c.design, c.state), c.state, c.state.outcome) for c in cases]
    )
    afters = _scores([(r.design, c.state, r.outcome) for r, c in zip(results, cases, strict=True)])
    return (
        (
            *(transcript.session, transcript.reference, design.name, change.value),
            *(before.label, after and after.label, leaning),
            *(before.reason, after and after.reason, len(transcript.scores), items),
            *(before.theta, after and after.theta, *scores),
        )
        for (transcript, design, *_), (change, after, items, _, leaning), *scores in zip(
            cases, results, befores, afters, strict=True
        )
        if (before := transcript.ending)
    )


def _loosely(options: Iterable[str]) -> set[str]:
    return {option.strip().casefold() for option in options}


class Rescoring:
    """One pass of a correction over a source.

    A correction that matches nothing is refused, since a mistyped id would otherwise look harmless.
    `passing_scores` are cutscores on the reporting scale, which can differ between versions.
    Sessions that lie outside the correction's span are left alone.
    """

    def __init__(self, correction: Correction, passing_scores: tuple[float, ...] = ()) -> None:
        self.correction, self._passing_scores = correction, passing_scores
        self.unmarked: list[tuple[str, str]] = []  # the session and item of each with no response
        self.counts = Counter({change.value: 0 for change in Change})
        self.faults = 0
        parameters = correction.parameters.ids if correction.parameters else ()
        for_everyone = (item for session, item in correction.scores if session == EVERYONE)
        self._unknown_items = set(
            map(normalised, (*correction.dropped, *correction.keys, *parameters, *for_everyone))
        )
        self._unknown_answers = {
            (session, normalised(item))
            for session, item in correction.scores
            if session != EVERYONE
        }
        self._corrected_sessions = {session for session, _ in self._unknown_answers}
        self._names: dict[str, str] = {}  # of the designs met, by digest
        self._corrections: dict[str, Correction] = {}  # likewise, with cutscores on θ

    def rows(
        self, source: SessionSource, design: str | None, report: Callable[[Finding], object]
    ) -> Iterator[Row]:
        """Yield a row for each sitting that has ended, and report the sessions that fail audit."""
        for some in batched(self.cases(source, SessionFilter(design), report), BATCH_SESSIONS):
            for row in _rows(some):
                self.counts[row[CHANGE]] += 1
                yield row

    def cases(
        self, source: SessionSource, wanted: SessionFilter, report: Callable[[Finding], object]
    ) -> Iterator[Case]:
        """Yield each sitting that has ended, once the correction has been checked against all."""
        since_ms, before_ms = self.correction.span
        with sittings_on_disk() as sittings:
            self._read(source, wanted, sittings, report)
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

    def _read(
        self,
        source: SessionSource,
        wanted: SessionFilter,
        sittings: Sittings,
        report: Callable[[Finding], object],
    ) -> None:
        """Gather the sittings, and check the correction against them."""
        unmet: dict[str | None, None] = dict.fromkeys(wanted.ids or ())
        for audited in source.read(wanted, Keep.ANSWERS):
            unmet.pop(audited.finding.session, None)
            sittings.add(audited)
            if transcript := audited.transcript:
                self._match(source.designs(transcript.design), transcript)
            elif not audited.finding.verdict.is_sound:
                report(audited.finding)
                self.faults += 1
                if audited.finding.is_of_unread_export:
                    return  # so no correction is known to match nothing
        for session in unmet:
            raise source.not_found(str(session))
        self._refuse_unmatched(wanted.design)
        sittings.finish()

    def _match(self, design: Design, transcript: Transcript) -> None:
        """Cross off the items and answers of the correction that a session has."""
        if design.digest not in self._names:
            self._meet(design)
        sitting = transcript.session, *transcript.earlier_sessions
        if not self._corrected_sessions.isdisjoint(sitting):
            answered = map(normalised, transcript.state(design).items)
            self._unknown_answers.difference_update(product(sitting, answered))

    def _meet(self, design: Design) -> None:
        """Note a design's items, and refuse a second design for a correction that fits one."""
        self._names[design.digest] = design.name
        self._unknown_items.difference_update(map(normalised, design.item_ids))
        names = sorted(set(self._names.values()))
        correction, scores = self.correction, self._passing_scores
        if len(names) > 1 and (correction.cutscores or scores or correction.parameters):
            raise CutscoreError(
                f"the sessions are of {some_of(names)}; choose one with ", Setting("design", "…")
            )
        if scores:
            correction = replace(correction, cutscores=_on_theta(design, scores))
        self._corrections[design.digest] = correction = _in_spelling_of(design, correction)
        _check(design, correction)

    def _refuse_unmatched(self, design: str | None) -> None:
        if not self._names:
            of_design = f" of the design {design!r:.80}" if design else ""
            raise CutscoreError(f"there is no session to rescore{of_design}")
        if self._unknown_items:
            raise CutscoreError(
                f"in none of the sessions' banks: {some_of(sorted(self._unknown_items))}"
            )
        refuse(
            [
                f"session {session!r:.80} has no answer to {item!r:.80} that can be corrected"
                for session, item in sorted(self._unknown_answers)
            ]
        )

    def __str__(self) -> str:
        lines = [f"Rescored {counted(sum(self.counts[c] for c in Change), 'session')}."]
        lines += (f"{n:>9,} {kind}" for kind, n in self.counts.items())
        return "\n".join([*self.unmarked_lines(), *lines])

    def unmarked_lines(self) -> list[str]:
        return [
            printable(f"{session}: its answer to {item} has no response, so it keeps its score")
            for session, item in self.unmarked
        ]
