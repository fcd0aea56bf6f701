"""What a session's recorded answers would have earned under a correction. Logs are only read."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple, Self, TypeVar

from cutscore.design.adjusted import CACHED_DESIGNS, adjusted_design, parameters_of
from cutscore.design.design import Design
from cutscore.session.amendment import redecide, turn_start
from cutscore.state import Adjustments, Ending, State
from cutscore_schemas.cells import normalised
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Setting
from cutscore_schemas.session.events import Parameters

EVERYONE = ""  # in place of a session's id

T = TypeVar("T")
Recalibrated = tuple[Parameters, ...]


def items_named(design: Design, name: str) -> list[str]:
    """Find the items that a name may stand for: as it is written, or else in any letter case."""
    alike = _spellings(design).get((name := normalised(name)).lower(), [])
    return [item for item in alike if normalised(item) == name] or alike * (len(alike) == 1)


@lru_cache(CACHED_DESIGNS)
def _spellings(design: Design) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for item in design.item_ids:  # 0.1.0 stored ids without normalising them
        spellings[normalised(item).lower()].append(item)
    return spellings


class Span(NamedTuple):
    """The time of a fault: from when it began, and up to when it was mended."""

    since_ms: float = 0
    before_ms: float = inf


@dataclass(frozen=True, eq=False)
class Correction:
    """What to change before rescoring. These combine, with each other and with amendments."""

    dropped: frozenset[str] = frozenset()  # count towards the length, and score nothing
    scores: Mapping[tuple[str, str], int] = field(default_factory=dict)  # by session and item
    parameters: Bank | None = None  # for any of the items
    cutscores: tuple[float, ...] = ()
    keys: Mapping[str, frozenset[str]] = field(default_factory=dict)  # each item's right responses
    set_aside: bool = False
    undo: bool = False  # take these back, where an amendment has made them
    span: Span = field(default=Span())  # of the answers that it bears on, or sets aside
    spans: Mapping[str, Span] = field(default_factory=dict)  # for the items that have their own
    passing_scores: tuple[float, ...] = ()  # which `for_design` turns into cutscores

    @cached_property
    def items(self) -> frozenset[str]:
        """All the items that it names."""
        recalibrated = self.parameters.ids if self.parameters else ()
        return self.dropped.union(self.keys, recalibrated, (item for _, item in self.scores))

    def for_design(self, design: Design) -> Self:
        """Put this in a design's own terms, or refuse it, so that that waits for no whole audit."""
        cutscores = _on_theta(design, self.passing_scores) if self.passing_scores else ()
        own = replace(self._spelt_as_in(design), cutscores=cutscores or self.cutscores)
        adjusted_design(design, own.recalibrated(design, (), frozenset()), own.cutscores)
        for item in own.keys.keys() & design.pool.index.keys():
            if design.pool.top_scores[design.pool.index[item]] > 1:
                advice = f"item {item} earns partial credit, so give its scores with "
                raise CutscoreError(advice, Setting("scores", ...))
        return own

    def exempt(self, items: Sequence[str], moments_ms: Sequence[int]) -> list[str]:
        """Return those of a session's items that were answered outside the time of their fault."""
        spans = (self.spans.get(item, self.span) for item in items)
        answers = zip(items, moments_ms, spans, strict=False)
        return [item for item, at, (since, before) in answers if not since <= at < before]

    def adjustments(
        self,
        design: Design,
        state: State,
        earlier_sessions: Sequence[str] = (),
        exempt: Collection[str] = (),
    ) -> Adjustments:
        """Return a session's adjustments once this is made, but for the answers to `exempt` items.

        A score that is corrected under the id of one of its `earlier_sessions` counts too.
        """
        standing = state.adjustments
        recorded = dict(zip(state.answers[0], state.recorded_scores, strict=True))
        given = self._scores(state, earlier_sessions, answered := recorded.keys() - exempt)
        scores = self._merged(dict(standing.scores), given).items()
        dropped = self.dropped & answered
        if self.undo:
            cutscores = () if self.cutscores == standing.cutscores else standing.cutscores
        else:
            cutscores = self.cutscores or standing.cutscores
        set_aside, void_from = standing.set_aside, standing.void_from
        if self.set_aside:
            spoilt = [at for at, item in enumerate(state.items, 1) if item in answered]
            set_aside, goes_back = not self.undo, self.span.since_ms > 0 and not self.undo
            void_from = turn_start(state, spoilt[0]) if goes_back and spoilt else 0
        return Adjustments(
            tuple(sorted(self._merged(dict.fromkeys(standing.dropped), dict.fromkeys(dropped)))),
            tuple(sorted((item, score) for item, score in scores if score != recorded[item])),
            self.recalibrated(design, standing.parameters, self.items.intersection(exempt)),
            () if cutscores == design.cutscores else cutscores,
            set_aside,
            void_from,
        )

    @lru_cache(CACHED_DESIGNS)  # noqa: B019 (it keeps only so many corrections alive)
    def recalibrated(
        self, design: Design, standing: Recalibrated, exempt: frozenset[str]
    ) -> Recalibrated:
        """Add these parameters to those that stand in place of a design's, but for exempt items."""
        if self.parameters is None:
            return standing
        own, new = (parameters_of(b, design.bank.D) for b in (design.bank, self.parameters))
        given = {item: row for item, row in new.items() if item not in exempt}
        for name in self.parameters.lacks:  # whose default would replace what was calibrated
            at = {"a": 2, "c": 4}[name]
            if reset := [i for i, row in given.items() if own.get(i, row)[at] != row[at]]:
                raise CutscoreError(f"bank: gives no {name}, which {reset[0]} has; add it")
        rows = self._merged({row[0]: row for row in standing}, given)
        return tuple(rows[item] for item, row in own.items() if rows.get(item, row) != row)

    def _spelt_as_in(self, design: Design) -> Self:
        """Spell the items as a design does."""
        bank, names = self.parameters, {*map(normalised, self.items)}

        def spelt(item: str) -> str:
            return alike[0] if len(alike := items_named(design, item)) == 1 else item

        if len({*map(spelt, names)}) < len(names):
            raise CutscoreError("the correction writes one item's id in two letter cases; use one")
        for item in (*(item for _, item in self.scores), *(bank.ids if bank else ())):
            if len(twins := items_named(design, item)) > 1:
                raise CutscoreError(
                    f"{design.name} has the items {twins!a}, which a table cannot tell apart"
                )
        return replace(
            self,
            dropped=frozenset(map(spelt, self.dropped)),
            scores={(who, spelt(item)): score for (who, item), score in self.scores.items()},
            keys={spelt(item): right for item, right in self.keys.items()},
            spans={spelt(item): span for item, span in self.spans.items()},
            parameters=bank and replace(bank, ids=tuple(map(spelt, bank.ids))),
        )

    def _scores(
        self, state: State, earlier_sessions: Sequence[str], items: set[str]
    ) -> dict[str, int]:
        """Return the scores that it gives to these of a session's items. The narrowest wins."""
        assert state.started
        responses = dict(state.responses)
        marked = items.intersection(self.keys, responses)
        scores = {item: int(responses[item] in self.keys[item]) for item in marked}
        for name in (EVERYONE, *reversed(earlier_sessions), state.started.session):
            named = items if self.scores else ()
            scores |= {i: self.scores[name, i] for i in named if (name, i) in self.scores}
        return scores

    def _merged(self, standing: dict[str, T], given: dict[str, T]) -> dict[str, T]:
        if self.undo:
            return {item: value for item, value in standing.items() if item not in given}
        return standing | given


def _on_theta(design: Design, passing_scores: tuple[float, ...]) -> tuple[float, ...]:
    """Return the cutscores that give these passing scores on a design's scale."""
    if (scale := design.scale) is None:
        advice = f"{design.name} ({design.digest}) has no scale; give a θ with "
        raise CutscoreError(advice, Setting("cutscores", ...))
    low, high = scale.range or map(scale.score_at, design.estimation.range)
    if outside := [score for score in passing_scores if not low < score <= high]:
        limits = f"above {low:g} and at most {high:g}, got {outside[0]:g}"
        raise CutscoreError(f"a passing score in {design.name} must be {limits}")
    return tuple(map(scale.theta_of, passing_scores))


class Change(StrEnum):
    SAME = "same decision"
    CHANGED = "decision changes"
    NEEDS_MORE = "needs more items"


class Rescored(NamedTuple):
    change: Change
    outcome: Ending | None  # None if the test would have gone on
    items: int  # how many of the answers it takes
    design: Design  # as corrected
    leaning: str | None = None  # if it would have gone on, the label that those answers favour


def rescore(
    design: Design,
    state: State,
    correction: Correction,
    earlier_sessions: Sequence[str] = (),
    exempt: Collection[str] = (),
) -> Rescored:
    """Compare an ended session's result of record with what it would be under a correction."""
    assert state.outcome
    adjustments = correction.adjustments(design, state, earlier_sessions, exempt)
    corrected = adjusted_design(design, adjustments.parameters, adjustments.cutscores)
    if adjustments == state.adjustments:
        return Rescored(Change.SAME, state.outcome, len(state.recorded_scores), corrected)
    after, items, needs_more = redecide(design, state, adjustments)
    if needs_more:
        return Rescored(Change.NEEDS_MORE, None, items, corrected, after.label)
    change = Change.SAME if after.label == state.outcome.label else Change.CHANGED
    return Rescored(change, after, items, corrected)
