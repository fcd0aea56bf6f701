"""What to do about changed items: the commands, and how many decisions they would change."""

import shlex
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

import numpy as np

from cutscore.appeals.rescoring import Change, Correction, Rescored, rescore
from cutscore.design.design import Design
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.drift import ItemChange
from cutscore.records.sources import SessionSource, Sittings
from cutscore.records.transcripts import Transcript
from cutscore.wording import timestamp

# Items are corrected one at a time, drifted ones last, for as long as that takes no more rescorings
# than this and a share of the answers. So it adds little to the time, however many are flagged.
RESCORINGS, RESCORINGS_PER_ANSWER = 4000, 0.03


class Remedy(NamedTuple):
    """What to do about one item's answers since it changed: mark them again, or else drop them."""

    item: str
    key: str | None
    since_ms: int  # 0 if the change may be older than the sessions
    before_ms: float  # infinite if it has not ended

    @classmethod
    def of(cls, item: str, change: ItemChange) -> "Remedy":
        key = change.key
        is_plain = key is not None and key == key.strip() and not set(key) & set(",=")
        since_ms = int(change.since_ms) * change.is_dated
        before_ms = inf if change.may_have_leaked else change.until_ms  # nothing undoes a leak
        return cls(item, key if is_plain else None, since_ms, before_ms)

    @property
    def options(self) -> list[str]:
        """Those of `rescore` and `amend` that make it."""
        what = f"--correct={self.item}={self.key}" if self.key else f"--drop={self.item}"
        ends = {"since": self.since_ms, "before": self.before_ms}
        return [what, *(f"--{end}={_exact(int(ms))}" for end, ms in ends.items() if 0 < ms < inf)]


class Remedies:
    """The commands for the changed items, and what they would find.

    Each source comes with the designs that it had, by digest. `key_options` name the keys that
    this run trusted, so that `rescore` counts the same sessions.
    """

    def __init__(
        self,
        analysis: Analysis,
        sources: Mapping[SessionSource, Mapping[str, Design]],
        sittings: Sittings,
        asked: str,
        key_options: Sequence[str],
    ) -> None:
        self._sources, self._options = sources, [*key_options, f"--design={asked}"]
        ids, changes = analysis.exam.ids, analysis.changes
        self.each = [Remedy.of(ids[change.item], change) for change in changes]
        answers = analysis.screen.answers.sum(axis=0, dtype=float)
        by_need = [change.item for change in sorted(changes, key=lambda change: change.is_drift)]
        work = list(accumulate(answers[item] for item in by_need))
        tried = max(bisect(work, RESCORINGS + RESCORINGS_PER_ANSWER * answers.sum()), 1)
        self.alone = {ids[item]: Counter[Change]() for item in by_need[:tried]}
        # Drift is mended by a new difficulty. To drop such an item too would only shorten tests.
        self.faults = {ids[change.item] for change in changes if not change.is_drift}
        self.together = Counter[Change]()
        self.lowered = 0  # of the decisions that would change
        self.lean_otherwise = 0  # of those who need more items, where the answers favour another
        self.sessions: dict[tuple[str, int], Change] = {}  # by id and start; not if the same
        if changes:
            self._count(sittings)

    def _count(self, sittings: Sittings) -> None:
        """Rescore each session as the commands would: for each item alone, and for all faults."""
        remedies = {remedy.item: remedy for remedy in self.each}
        alone = {item: _correction([remedies[item]]) for item in self.alone}
        everything = _correction([remedies[item] for item in self.faults])
        designs = {key: design for own in self._sources.values() for key, design in own.items()}
        is_flagged = {key: np.isin(design.item_ids, [*remedies]) for key, design in designs.items()}
        for transcript in sittings.as_read():
            items, design = np.frombuffer(transcript.items, np.int32), designs[transcript.design]
            places = np.flatnonzero(is_flagged[transcript.design][items]).tolist()
            moments = {design.item_ids[items[at]]: transcript.moments_ms[at] for at in places}
            met = {
                i for i, at in moments.items() if remedies[i].since_ms <= at < remedies[i].before_ms
            }
            if not met:
                continue
            state, faults = transcript.state(design), met & self.faults
            if faults:
                result = rescore(design, state, everything, (), moments.keys() - met)
                self._count_together(transcript, result)
            for item in met & alone.keys():
                own = result if faults == {item} else rescore(design, state, alone[item])
                self.alone[item][own.change] += 1

    def _count_together(self, transcript: Transcript, result: Rescored) -> None:
        was = transcript.ending
        assert was
        self.together[result.change] += 1
        self.lean_otherwise += result.leaning not in (None, was.label)
        if result.change is Change.CHANGED and result.outcome and was.category:
            self.lowered += (result.outcome.category or 0) < was.category
        if result.change is not Change.SAME:
            self.sessions[transcript.session, transcript.started_ms] = result.change

    def commands(self, remedy: Remedy) -> Iterator[str]:
        """Yield a `rescore` for each source that has the item, since any other would refuse it."""
        for source, designs in self._sources.items():
            if any(remedy.item in design.pool.index for design in designs.values()):
                words = "cutscore", "rescore", *source.options, *self._options, *remedy.options
                yield shlex.join(words)


def _exact(time_ms: int) -> str:
    return timestamp(time_ms).replace("Z", f".{time_ms % 1000:03}".removesuffix(".000") + "Z")


def _correction(remedies: Sequence[Remedy]) -> Correction:
    keys = {remedy.item: frozenset([remedy.key]) for remedy in remedies if remedy.key}
    return Correction(frozenset(remedy.item for remedy in remedies if not remedy.key), keys=keys)


def withdrawal(name: str, items: Collection[str], options: Sequence[str]) -> str:
    """Return the command that withdraws these items, or nothing if there are none."""
    ends_options = ["--"] * any(word.startswith("-") for word in (name, *items))
    return shlex.join(["cutscore", "withdraw", *options, *ends_options, name, *items]) * bool(items)
