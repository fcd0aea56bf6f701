"""What to do about changed items: the commands, and how many decisions they would change."""

import shlex
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from math import inf

import numpy as np

from cutscore.appeals.rescoring import Change, Correction, Rescored, Span, rescore
from cutscore.design.design import Design
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.drift import ItemChange
from cutscore.records.transcripts import Transcript
from cutscore.wording import timestamp

# Items are corrected one at a time, drifted ones last, for as long as that takes no more rescorings
# than this and a share of the answers. So it adds little to the time, however many are flagged.
RESCORINGS, RESCORINGS_PER_ANSWER = 3000, 0.02
NOTE = "Your result was worked out again, after a review of the questions"


class Remedies:
    """The one correction for all leaked and miskeyed items, and what it would do.

    Only results that it would still amend are counted, so a later run shows who was left alone.
    """

    def __init__(self, analysis: Analysis, transcripts: Iterable[Transcript]) -> None:
        changes = {analysis.exam.ids[change.item]: change for change in analysis.changes}
        self.correction = _correction(changes)
        # An item that may merely have drifted gets a new difficulty, and changes no result.
        self._faults = {item for item, change in changes.items() if change.is_fault}
        # A key is sure if the platform has itself marked by it, before the fault or since.
        self._sure = {
            i for i in self.correction.keys if changes[i].is_dated or changes[i].has_ended
        }
        by_need = sorted(analysis.changes, key=lambda change: not change.is_fault)
        work = accumulate(len(analysis.screen.answers[c.item].since(c).scores) for c in by_need)
        budget = RESCORINGS + RESCORINGS_PER_ANSWER * analysis.observed.answers.sum()
        tried = max(bisect(list(work), budget), 1)
        self.alone = {analysis.exam.ids[c.item]: Counter[Change]() for c in by_need[:tried]}
        self.uncorrected: set[str] = set()  # the faults on which some result still rests
        self.together = Counter[Change]()
        # One who needs more items goes up or down by the answers given.
        self.raised, self.lowered = Counter[Change](), Counter[Change]()
        self.sessions: dict[tuple[str, int], Change] = {}  # by id and start; not if the same
        designs = {design.digest: design for design in analysis.exam.versions}
        flagged = [*self.correction.items]
        is_flagged = {key: np.isin(design.item_ids, flagged) for key, design in designs.items()}
        for transcript in transcripts if changes else ():
            if is_flagged[transcript.design][np.frombuffer(transcript.items, np.int32)].any():
                self._count(designs[transcript.design], transcript)

    def _count(self, design: Design, transcript: Transcript) -> None:
        """Rescore a session as the command would: for all faults, and for each item alone."""
        correction, state = self.correction, transcript.state(design)
        exempt = correction.exempt(state.items, transcript.moments_ms)
        was, new = state.adjustments, correction.adjustments(design, state, (), exempt)
        remarked = (item for item, _ in {*new.scores} ^ {*was.scores})
        met = {*new.dropped, *remarked}.difference(was.dropped)
        if faults := met & self._faults:
            self.uncorrected |= faults
            result = rescore(design, state, correction, (), correction.items - faults)
            self._count_together(transcript, result)
        for item in met & self.alone.keys():
            others = correction.items - {item}
            own = result if faults == {item} else rescore(design, state, correction, (), others)
            self.alone[item][own.change] += 1

    def _count_together(self, transcript: Transcript, result: Rescored) -> None:
        assert transcript.ending
        self.together[result.change] += 1
        if result.change is not Change.SAME:
            self.sessions[transcript.session, transcript.started_ms] = result.change
            label = result.outcome.label if result.outcome else result.leaning
            if label != transcript.ending.label:
                category = result.design.labels.index(label) if label else 0
                is_lower = category < (transcript.ending.category or 0)
                (self.lowered if is_lower else self.raised)[result.change] += 1

    @property
    def spared(self) -> int:
        """How many of the results that would go down `amend` leaves alone: all, or else none.

        They are lowered only if every answer's right mark is known. To leave an item unscored also
        takes it from those who answered it honestly.
        """
        return 0 if self.uncorrected <= self._sure else self.lowered.total()

    def command(self, verb: str, options: Sequence[str], designs: Iterable[Design]) -> str:
        """Return `rescore` or `amend` for the items of these designs, since it refuses any other.

        It takes one command: after a first had granted a pass, a second might take it away.
        """
        words, correction = [], self.correction
        for item in sorted(self.uncorrected & {i for design in designs for i in design.item_ids}):
            keys, span = correction.keys.get(item), correction.spans[item]
            words += [f"--correct={item}={min(keys)}" if keys else f"--drop={item}"]
            ends = zip(("since", "before"), span, strict=True)
            words += (f"--{end}={item}={_exact(int(ms))}" for end, ms in ends if 0 < ms < inf)
        if words and verb == "amend":  # without these it would leave some of those counted alone
            words += ["--needs-more=decide"] * bool(self.together[Change.NEEDS_MORE])
            words += [*["--allow-lower"] * (self.lowered.total() > self.spared), f"--note={NOTE}"]
        return shlex.join(["cutscore", verb, *options, *words]) * bool(words)


def _correction(changes: Mapping[str, ItemChange]) -> Correction:
    """Mark each item's answers again while it was changed, or drop them if no key is known."""
    keys, spans = {}, {}
    for item, change in changes.items():
        if (key := change.key) and key == key.strip() and not set(key) & set(",="):
            keys[item] = frozenset([key])
        before_ms = inf if change.is_lasting else change.until_ms
        spans[item] = Span(change.since_ms * change.is_dated, before_ms)
    return Correction(frozenset(changes.keys() - keys), keys=keys, spans=spans)


def _exact(time_ms: int) -> str:
    return timestamp(time_ms).replace("Z", f".{time_ms % 1000:03}".removesuffix(".000") + "Z")


def withdrawal(name: str, items: Collection[str], options: Sequence[str]) -> str:
    """Return the command that withdraws these items, or nothing if there are none."""
    ends_options = ["--"] * any(word.startswith("-") for word in (name, *items))
    return shlex.join(["cutscore", "withdraw", *options, *ends_options, name, *items]) * bool(items)
