"""Calibrate forms on one scale, leaving out each item that the answers do not support."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from cutscore.calibration import checks
from cutscore.calibration.choices import choose_models
from cutscore.calibration.em import Anchors, Calibrator, Progress
from cutscore.calibration.items import (
    CHECK_KEY,
    FEWEST_ANSWERS,
    ItemEstimate,
    bank_of,
    extended,
    rmsd,
    why_doubtful,
    why_too_few,
)
from cutscore.calibration.people import People, Populations
from cutscore.files.answers.forms import AnswerSheets, Form
from cutscore.files.banks.attributes import DIFFICULTY, SLOPE, standard_errors
from cutscore.files.banks.items import MAX_CATEGORIES
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Setting, some_of
from cutscore_schemas.study.responses import MISSING

FEWEST_PEOPLE = 10  # in a group, to find its level
BATCH_PEOPLE = 1000  # few enough that a batch's tables stay in the processor's cache
SAMPLE_PEOPLE = 2000  # of each form, on whom its dimensions are checked
FEWEST_LINKS = 3  # items that a form must share with the others, or with the anchors
MAX_PARAMETERS = 8000  # their information is one matrix, which is inverted
SCALING_COLUMN = "scaling_constant"  # which the bank's reader takes as stating D


class Calibration:
    """A bank, and all that was found on the way. Items are known by their place in `sheets`.

    Attributes:
        estimates: Of each item that was answered and is in the bank.
        left_out: Why each of the others is not.
        anchored, moved: The anchors that kept their parameters, and those that did not.
    """

    def __init__(
        self,
        sheets: AnswerSheets,
        models: Sequence[str],
        D: float,
        anchor: Bank | None,
        progress: Progress,
    ) -> None:
        self.sheets, self.anchor, self.D = sheets, anchor, D
        self.anchored = [at for at, i in enumerate(sheets.items) if anchor and i in anchor.index]
        self.moved: list[int] = []
        self.estimates: dict[int, ItemEstimate] = {}
        self.counts = self._count_scores()
        tops = [len(counts) - 1 for counts in self.counts]
        self.choices = choose_models(models, sheets.items, tops, anchor)
        reasons = ((at, why_too_few(counts)) for at, counts in enumerate(self.counts))
        self.left_out = {at: why for at, why in reasons if why and at not in self.anchored}
        self._refuse_sizes(tops)
        self.populations = Populations([len(form.examinees) for form in sheets.forms])
        self._batches = [
            _people(form, slice(start, start + BATCH_PEOPLE), group, tops)
            for group, form in enumerate(sheets.forms)
            for start in range(0, len(form.examinees), BATCH_PEOPLE)
        ]
        self.calibrator = Calibrator(tops, self._batches, self.populations, progress)
        with threadpool_limits(1, "blas"):  # the products are too small to share
            self._screen(tops)
            self._settle()
        self.estimates = dict(sorted((self.estimates | self._anchor_estimates()).items()))
        bank = bank_of({sheets.items[at]: found for at, found in self.estimates.items()}, D)
        self.bank = self._completed(bank)

    @property
    def kept(self) -> list[int]:
        return [at for at in range(len(self.sheets.items)) if at not in self.left_out]

    def shift(self, item: int) -> float:
        """Return how much harder an anchor has become, or NaN if it could not be estimated."""
        if self.anchor is None or item not in self.estimates:
            return np.nan
        before = self.anchor.b[self.anchor.index[self.sheets.items[item]]]
        return float(self.estimates[item].b.mean() - np.nanmean(before))

    def links(self, form: Form) -> int:
        """Count a form's items in the bank that are anchors or are also on another form."""
        others = (other.items.tolist() for other in self.sheets.forms if other is not form)
        return len(set(self.anchored).union(*others) & {*form.items.tolist()} & {*self.kept})

    def _count_scores(self) -> list[Ints]:
        """Count each item's scores, up to the highest that anyone has or that its anchor allows."""
        totals = np.zeros((len(self.sheets.items), MAX_CATEGORIES), np.int64)
        for form in self.sheets.forms:
            for start in range(0, len(form.examinees), BATCH_PEOPLE):
                scores = form.marked(slice(start, start + BATCH_PEOPLE))
                for score in range(scores.max() + 1):
                    totals[form.items, score] += np.count_nonzero(scores == score, axis=1)
        tops = [max(np.flatnonzero(counts)[-1], 1) for counts in totals]
        for at in self.anchored:
            assert self.anchor
            item = self.sheets.items[at]
            if tops[at] > (top := self.anchor.top_scores[self.anchor.index[item]]):
                raise CutscoreError(
                    f"{item} has a score of {tops[at]}, but goes up to {top} in the anchor bank"
                )
            tops[at] = top
        return [counts[: top + 1] for counts, top in zip(totals, tops, strict=True)]

    def _refuse_sizes(self, tops: Sequence[int]) -> None:
        for form in self.sheets.forms if len(self.sheets.forms) > 1 else ():
            if len(form.examinees) < FEWEST_PEOPLE:
                raise CutscoreError(
                    f"{form.name} has {len(form.examinees)} examinees, and a group needs "
                    f"{FEWEST_PEOPLE} to find its level; join it to another, or leave it out"
                )
        free = set(self.kept) - set(self.anchored)
        size = sum(tops[at] + 1 + bool(self.choices[at].guessing) for at in free)
        if size > MAX_PARAMETERS:
            raise CutscoreError(
                f"the items have {size:,} parameters, and the limit is {MAX_PARAMETERS:,}; "
                "calibrate some forms first, and then the rest with ",
                Setting("anchor", ...),
            )

    def _screen(self, tops: Sequence[int]) -> None:
        """Fit every slope freely, since a fixed one hides a wrong key, and make the checks."""
        self._fit(frees_slopes=True)
        while self.anchored and (moved := checks.moved_anchors(self.calibrator, self._anchors())):
            self.anchored = [at for at in self.anchored if at not in moved]
            self.moved += moved
            self.left_out |= {at: why for at in moved if (why := why_too_few(self.counts[at]))}
            self._fit(frees_slopes=True)
        samples = (
            (form.name, _people(form, slice(SAMPLE_PEOPLE), group, tops))
            for group, form in enumerate(self.sheets.forms)
        )
        self.dimensions = list(checks.dimensions(self.calibrator, samples, self.kept))
        self.wrong_keys = checks.wrong_keys(self.calibrator, self.sheets)

    def _settle(self) -> None:
        """Leave out the doubtful items and fit the rest as asked, until none is doubtful."""
        usual = float(np.median([found.slope for found in self.estimates.values()] or [0]))
        doubts = {
            at: why
            for at, found in self.estimates.items()
            if (why := why_doubtful(found))
            # A small sample may not show a slope, and Rasch's model needs none shown.
            and (
                self.choices[at].has_slope
                or why == CHECK_KEY
                or found.slope + checks.CLEAR_Z * found.slope_se < usual
            )
        }
        for at, (key, better) in self.wrong_keys.items():
            doubts[at] = f"abler candidates choose {better.text}, so check its key, {key.text}"
        is_final = all(self.choices[at].has_slope for at in self.estimates)
        while doubts or not is_final:
            self.left_out |= doubts
            self.anchored = [at for at in self.anchored if at not in doubts]
            self._fit(frees_slopes=False)
            doubts = {
                at: why for at, found in self.estimates.items() if (why := why_doubtful(found))
            }
            is_final = True

    def _fit(self, frees_slopes: bool) -> None:
        self._refuse_too_few()
        self._refuse_unlinked()
        shared = self.anchor.a[0] if self.anchor and np.ptp(self.anchor.a) == 0 else 1.0
        item_models = {}
        for at in set(self.kept) - set(self.anchored):
            item_model = self.choices[at].item_model(len(self.counts[at]) - 1, self.D * shared)
            item_models[at] = item_model._replace(slope=None) if frees_slopes else item_model
        self.estimates = self.calibrator.fit(item_models, self._anchors() if self.anchor else None)

    def _refuse_too_few(self) -> None:
        if len(self.kept) >= FEWEST_LINKS:
            return
        by_reason: dict[str, list[str]] = {}
        for at, why in sorted(self.left_out.items()):
            by_reason.setdefault(why, []).append(self.sheets.items[at])
        most = max(counts.sum() for counts in self.counts)
        raise CutscoreError(
            f"only {len(self.kept)} of the {len(self.sheets.items):,} items can be calibrated, "
            "which is too few for a scale",
            f". None has over {most} answers, and even the Rasch model needs {FEWEST_ANSWERS}"
            if most < FEWEST_ANSWERS
            else "",
            *(f"\n{some_of(items, 6)}: {why}" for why, items in by_reason.items()),
        )

    def _refuse_unlinked(self) -> None:
        """Refuse forms, or people within one, whom too few items tie to the rest."""
        forms, kept = self.sheets.forms, set(self.kept)
        waiting = {form.name: kept & {*form.items.tolist()} for form in forms}
        linked = set(self.anchored) if self.anchor else waiting.pop(forms[0].name)
        while joining := [n for n, items in waiting.items() if len(items & linked) >= FEWEST_LINKS]:
            linked.update(*map(waiting.pop, joining))
        if waiting:
            others = [form.name for form in forms if form.name not in waiting]
            rest = some_of(["the anchor bank"] * bool(self.anchor) + others)
            lost = [self.sheets.items[at] for at in sorted({*self.moved, *self.left_out})]
            raise CutscoreError(
                f"nothing links {some_of(list(waiting))} to {rest}: one scale needs at least "
                f"{FEWEST_LINKS} common items, with the same ids. Without them, harder items "
                "cannot be told from weaker candidates. Calibrate them apart, as separate banks",
                f"\nThese items have moved or cannot be used, so link nothing: {some_of(lost)}"
                if lost
                else "",
            )
        if apart := self._items_apart(kept):
            raise CutscoreError(
                f"nothing links {some_of([self.sheets.items[at] for at in apart], 6)} to the other "
                "items, since nobody answered some of both. Without common items, harder items "
                "cannot be told from weaker candidates. Calibrate them apart, as separate banks"
            )

    def _items_apart(self, kept: Collection[int]) -> list[int]:
        """List the items that no chain of people joins to the anchors, or to the first item."""
        is_kept = np.isin(np.arange(len(self.sheets.items)), list(kept))
        is_joined = np.isin(np.arange(len(is_kept)), self.anchored or [min(kept)])
        item_of = np.repeat(np.arange(len(is_kept)), np.diff(self.calibrator.first_rows))
        before = 0
        while before < is_joined.sum() < len(kept):
            before = is_joined.sum()
            for people in self._batches:
                if (is_kept & ~is_joined)[items := item_of[people.rows]].any():
                    joined = np.bitwise_or.reduce(people.bits[is_joined[items]], axis=0)
                    is_joined[items[(people.bits & joined).any(axis=1) & is_kept[items]]] = True
        return list(np.flatnonzero(is_kept & ~is_joined))

    def _anchors(self) -> Anchors:
        assert self.anchor
        ids = [self.sheets.items[at] for at in self.anchored]
        return Anchors(self.anchor.only(ids), self.anchored)

    def _anchor_estimates(self) -> dict[int, ItemEstimate]:
        """Describe the anchors as estimates: their parameters and errors, and their fit here."""
        if not self.anchor:
            return {}
        bank, found = self._anchors().bank, {}
        errors = standard_errors(bank, bank.attributes)
        for row, at in enumerate(self.anchored):
            b, slope = bank.b[row, : bank.top_scores[row]], bank.D * bank.a[row]
            b_se = np.where(np.arange(len(b)) == 0, errors[row, DIFFICULTY], np.nan)
            fit = rmsd(*self.observed_and_fitted(at)), int(self.counts[at].sum())
            estimate = slope, b, bank.c[row], errors[row, SLOPE] * slope, b_se, np.nan
            found[at] = ItemEstimate(bank.models[row], *estimate, *fit, u=bank.u[row])
        return found

    def observed_and_fitted(self, item: int) -> tuple[Floats, Floats]:
        """Return an item's expected counts and its ln P, as [score, node]."""
        rows = self.calibrator.rows(item)
        return self.calibrator.counts[rows], self.calibrator.log_p[rows]

    def _completed(self, bank: Bank) -> Bank:
        """Join the estimates to any anchor bank, and state D."""
        if self.anchor:
            ids = self.sheets.items
            anchors, left_out = ({ids[at] for at in of} for of in (self.anchored, self.left_out))
            bank = extended(self.anchor, bank, anchors, left_out)
        stated = {SCALING_COLUMN: (f"{self.D:.10g}",) * len(bank)}
        return replace(bank, attributes={**bank.attributes, **stated})


def _people(form: Form, who: slice, group: int, tops: Sequence[int]) -> People:
    """Make a batch of some of a form's people."""
    first_rows, scores = np.cumsum([0, *(top + 1 for top in tops)]), form.marked(who)
    places = np.flatnonzero((scores != MISSING).any(axis=1))
    places = places[np.argsort(form.items[places])]
    items = form.items[places]
    sizes = np.diff(first_rows)[items]
    each = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    given = scores[np.repeat(places, sizes)] == each.astype(np.int8)[:, None]
    return People.of(np.repeat(first_rows[items], sizes) + each, given, group)
