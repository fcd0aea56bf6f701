"""The figures of an annual report. Real and simulated sessions go through the same sums."""

from collections import Counter
from math import sqrt
from typing import NamedTuple

import numpy as np

from cutscore.blueprints.pool import Pool
from cutscore.design.design import Design
from cutscore.kernels.data import ABANDONED, NONE, OTHER_ENDINGS, REASONS, TIME_LIMIT
from cutscore.monitoring.exam import NO_ANSWER, Exam, SessionBlock
from cutscore.outcome import reported_scores
from cutscore.state import Ending
from cutscore.studies.blueprint import range_checks
from cutscore_schemas.arrays import Flags, Floats, Ints

BAND = 0.25  # of θ̂, for conditional standard errors
FEWEST_IN_BAND = 10
Z = 1.96  # standard errors, in a margin

DECISIONS, LENGTH, EXPOSURE, BLUEPRINT = "Decisions", "Length and time", "Exposure", "Blueprint"
SCORES, PRECISION = "Scores", "Standard error"
SECTIONS = DECISIONS, SCORES, LENGTH, EXPOSURE, BLUEPRINT, PRECISION
ACCURACY, CONSISTENCY = "Accuracy: decisions that are right", "Consistency: the same on a retest"
EVERY_RULE = "Finished tests that met every rule"
_ENDINGS = "the stopping rule", "the longest test", "want of items", "the time limit", "closing"
_OTHER_ENDINGS = {"se": "the standard error", "min_information": "want of informative items"}


class Figure(NamedTuple):
    """One line of the annual report."""

    section: str
    name: str
    is_share: bool = True
    theta: float = 0.0  # the middle of its band, for a standard error


class Value(NamedTuple):
    """A figure, with its 95% margin and the number of sessions or answers that it rests on."""

    value: float = np.nan
    margin: float = np.nan
    based_on: int = 0

    @classmethod
    def of_share(cls, share: float, count: float) -> "Value":
        """Take the wider side of Wilson's interval, so that 0% and 100% have a margin too."""
        extra = Z**2 / count
        half = np.sqrt(max(share * (1 - share), 0) * extra + extra**2 / 4)
        return cls(share, float(half + abs(share - 0.5) * extra) / (1 + extra), int(count))


def agreement(chances: Floats, placed: Ints) -> tuple[Floats, Floats]:
    """Return Rudner's accuracy and consistency for each person, from [person, category]."""
    return chances[np.arange(len(placed)), placed], (chances**2).sum(axis=1)


class AnnualFigures:
    """Running sums over blocks of sessions, from which the annual figures are read."""

    def __init__(self, exam: Exam) -> None:
        self._exam = exam
        self._sums: dict[Figure, Floats] = {}  # each mean's count, total and sum of squares
        self._chances = Counter[str]()  # the expected number of people who belong under a label
        self._endings = dict(enumerate(_ENDINGS)) | {
            OTHER_ENDINGS[key]: _OTHER_ENDINGS[key]
            for design in exam.versions
            for key in design.stopping.other_endings
        }
        self.sessions = 0
        self.answers = np.zeros(len(exam.top), np.int64)  # [row]

    def add(self, block: SessionBlock, posterior: Floats) -> None:
        self.sessions += len(block.rows)
        self.answers += np.bincount(block.rows.ravel(), minlength=len(self.answers))
        self.answers[NO_ANSWER] = 0
        for version in np.unique(block.version).tolist():
            design, own = self._exam.versions[version], block.version == version
            self._add_decisions(design, block.category[own], posterior[own])
            self._add_scores(design, block, own)
            is_finished = ~np.isin(block.reason[own], (TIME_LIMIT, ABANDONED))
            self._add_blueprint(version, block.rows[own], is_finished)
        self._mean(Figure(LENGTH, "Items answered, mean", False), block.lengths)
        for reason, ending in self._endings.items():
            self._mean(Figure(LENGTH, f"Ended by {ending}"), block.reason == reason)
        stayed = block.reason != ABANDONED  # the clock of one who walked away runs on
        minutes, is_extended = block.minutes[stayed], block.has_extra_time[stayed]
        if minutes.any():
            self._mean(Figure(LENGTH, "Minutes on the clock, mean", False), minutes[~is_extended])
            self._mean(Figure(LENGTH, "Minutes with extra time", False), minutes[is_extended])
        bands = np.round(block.theta / BAND) * BAND
        for band in np.unique(bands[~np.isnan(bands)]).tolist():
            self._mean(Figure(PRECISION, f"θ = {band:z.2f}", False, band), block.se[bands == band])

    def _add_scores(self, design: Design, block: SessionBlock, own: Flags) -> None:
        own = own & ~np.isnan(block.theta)
        if needed := design.time.min_answers:  # a fail for too few answers has no score
            answers = self._exam.is_scored[block.rows].sum(axis=1)
            own &= (block.reason != TIME_LIMIT) | (answers >= needed) | (not design.cutscores)
        columns = (x[own].tolist() for x in (block.category, block.reason, block.theta, block.se))
        endings = [
            Ending(None if category == NONE else category, None, REASONS[reason], theta, se)
            for category, reason, theta, se in zip(*columns, strict=True)
        ]
        scores = np.array(reported_scores(design, endings), float)
        name = "Score" if design.scale else "Final θ"
        self._mean(Figure(SCORES, f"{name}, mean", False), scores[~np.isnan(scores)])

    def _add_decisions(self, design: Design, category: Ints, posterior: Floats) -> None:
        if not design.cutscores:
            return
        for number, label in enumerate(design.labels):
            self._mean(Figure(DECISIONS, f"Result: {label}"), category == number)
        self._mean(Figure(DECISIONS, "No result"), category == NONE)
        exam, is_decided = self._exam, category != NONE
        below = exam.shares_below(np.array([-np.inf, *design.cutscores, np.inf]))
        chances = posterior[is_decided] @ np.diff(below, axis=1)
        accuracy, consistency = agreement(chances, category[is_decided])
        self._mean(Figure(DECISIONS, ACCURACY), accuracy)
        self._mean(Figure(DECISIONS, CONSISTENCY), consistency)
        self._chances.update(dict(zip(design.labels, chances.sum(axis=0), strict=True)))

    def _add_blueprint(self, version: int, rows: Ints, is_finished: Flags) -> None:
        exam = self._exam
        design, first_rows = exam.versions[version], exam.first_rows[version]
        item_of = np.full(len(exam.top), NONE)
        item_of[first_rows] = np.arange(len(first_rows))
        items = np.where(exam.is_scored[rows], item_of[rows - exam.score[rows]], NONE)
        if design.content.targets:
            self._add_targets(design.pool, items, is_finished)
        if (programme := design.programme) and (rules := programme.requirements.ranges):
            is_met = [held for _, held in range_checks(programme, items[is_finished])]
            self._mean(Figure(BLUEPRINT, EVERY_RULE), np.asarray(np.all(is_met, axis=0)))
            for rule, own in zip(rules, is_met, strict=True):
                self._mean(Figure(BLUEPRINT, f"… that met {rule.name}"), own)

    def _add_targets(self, pool: Pool, items: Ints, is_finished: Flags) -> None:
        areas = np.where(items == NONE, NONE, pool.areas[items])
        counts = np.column_stack([(areas == area).sum(axis=1) for area in range(len(pool.shares))])
        lengths = counts.sum(axis=1, keepdims=True)
        is_met = (np.abs(counts - lengths * np.array(pool.shares)) <= 1 + 1e-9).all(axis=1)
        name = "Finished tests within one item of every target"
        self._mean(Figure(BLUEPRINT, name), is_met[is_finished])
        for at, (area, share) in enumerate(zip(pool.area_names, pool.shares, strict=True)):
            self._mean(Figure(BLUEPRINT, f"{area}, target {share:.1%}"), areas[areas >= 0] == at)

    def _mean(self, figure: Figure, values: Floats | Ints | Flags) -> None:
        sums = len(values), values.sum(), np.square(values, dtype=float).sum()
        self._sums[figure] = self._sums.get(figure, 0) + np.array(sums, float)

    def rates(self, rows: Flags | bool = True) -> Floats:
        """Return the share of sessions that answered each item, in any of these rows."""
        exam = self._exam
        return np.bincount(exam.item, self.answers * rows, len(exam.ids)) / self.sessions

    def values(self) -> dict[Figure, Value]:
        """Return each figure that sessions enough have contributed to, by section."""
        values = dict[Figure, Value]()
        for figure, sums in self._sums.items():
            n, total, squares = sums.tolist()
            if n and figure.is_share:
                values[figure] = Value.of_share(total / n, n)
            elif n >= (FEWEST_IN_BAND if figure.section == PRECISION else 1):
                sd = sqrt(max(squares - total**2 / n, 0) / (n - 1)) if n > 1 else np.nan
                values[figure] = Value(total / n, Z * sd / sqrt(n), int(n))
                if figure.section == SCORES and n > 1:
                    spread = figure._replace(name=figure.name.replace("mean", "SD"))
                    values[spread] = Value(sd, Z * sd / sqrt(2 * n - 2), int(n))
        if decided := self._chances.total():
            by_chance = sum((count / decided) ** 2 for count in self._chances.values())
            room = 1 - by_chance if by_chance < 1 - 1e-9 else np.nan
            consistency, margin, count = values[Figure(DECISIONS, CONSISTENCY)]
            kappa = Value((consistency - by_chance) / room, margin / room, count)
            values[Figure(DECISIONS, "Kappa: consistency beyond chance", False)] = kappa
        rates = self.rates(self._exam.is_scored)
        for name, share in (
            ("Highest exposure of a scored item", rates.max()),
            ("Scored items that two tests share", (rates**2).sum() / max(rates.sum(), 1e-12)),
        ):
            values[Figure(EXPOSURE, name)] = Value.of_share(share, self.sessions)
        order = sorted(values, key=lambda figure: (SECTIONS.index(figure.section), figure.theta))
        return {figure: values[figure] for figure in order}
