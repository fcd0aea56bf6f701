"""Turn a board's standard, a pass mark or Angoff ratings on a form, into a cutscore on θ."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from cutscore.design.design import design_from
from cutscore.files.settings.standard import OldForm
from cutscore.irt import models
from cutscore.wording import counted, exact, percent
from cutscore_schemas.arrays import Flags, Floats
from cutscore_schemas.cells import parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.errors import CutscoreError, some_of

REACH = 10.0  # a standard that no θ this near 0 meets is one that the form cannot measure
HALVINGS, DECIMALS = 20, 3
NEAREST = 0.25  # the share of people who stand for a borderline candidate
LEAST_SD = 0.25  # of a population, where error alone would explain the spread of its estimates


class BoardStandard(NamedTuple):
    """A standard as a cutscore, with where it came from."""

    theta: float
    origin: str  # in words, for the board and for the design's file
    is_met: Flags  # [person]: whether their total score on the old form meets it


class StandardSetting(NamedTuple):
    """A design's cutscores and, if they were converted, what is known of their origin."""

    cutscores: list[float]
    account: Sequence[str] = ()  # sentences for the board
    form: Sequence[str] = ()  # the old form's items
    population: Prior | None = None  # of those who sat it


def from_pass_mark(form: OldForm, given: str) -> BoardStandard:
    """Find the θ at which half of examinees reach a pass mark, such as "108" or "72%"."""
    top = int(form.bank.top_scores.sum() + form.others.max(axis=1, initial=1).sum())
    value, is_percent = parse_number(given.strip().removesuffix("%")), given.strip().endswith("%")
    if value is None or not (0 < value <= 100 if is_percent else 1 <= value <= top):
        raise CutscoreError(
            f"the pass mark {given!r:.40} is neither a score from 1 to {top}, which is the most "
            "that the form gives, nor a percentage such as 70%"
        )
    mark = ceil(Fraction(str(value)) * top / 100 if is_percent else value)
    totals, others = form.answers.sum(axis=1), np.ones(1)
    if len(form.others):  # these have no curves, so take their scores from borderline people
        rest = form.others.sum(axis=0)
        totals = totals + rest
        nearest = np.abs(totals - rest + rest.mean() - mark).argsort()[: ceil(NEAREST * len(rest))]
        others = np.bincount(rest[nearest]) / len(nearest)
    what = f"a pass mark of {mark} out of {top}" + f" ({value:g}%)" * is_percent
    theta = _solve(form.bank, lambda p: reduce(np.convolve, p, others)[mark:].sum() - 0.5, what)
    return BoardStandard(theta, f"half of candidates there reach {what}", totals >= mark)


def from_angoff(form: OldForm, ratings: Mapping[str, float]) -> BoardStandard:
    """Find the θ at which the form's expected score is the sum of its items' mean ratings."""
    if unrated := [item for item in form.bank.ids if item not in ratings]:
        raise CutscoreError(
            f"the form has items with no Angoff rating: {some_of(unrated)}. Rate them, or name no "
            "form, which makes the rated items the form"
        )
    total = round(sum(ratings[item] for item in form.bank.ids), 6)
    what = f"the sum of the mean Angoff ratings, {total:.2f} out of {form.bank.top_scores.sum()}"
    theta = _solve(form.bank, lambda p: (p @ np.arange(p.shape[1])).sum() - total, what)
    is_met = form.answers.sum(axis=1) >= total
    return BoardStandard(theta, f"the expected score there is {what}", is_met)


def _solve(bank: Bank, excess: Callable[[Floats], float], what: str) -> float:
    """Find the θ at which `excess`, a rising function of P as [item, score], is 0."""

    def is_below(theta: float) -> bool:
        return excess(models.probabilities(bank, theta)[:, :, 0]) < 0

    low, high = -REACH, REACH
    if not is_below(low) or is_below(high):
        why = "even the ablest fall short of it" if is_below(high) else "guessing alone meets it"
        raise CutscoreError(f"no θ stands for {what}: on these {counted(len(bank), 'item')}, {why}")
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return round(low, DECIMALS) + 0.0


def standard_setting(
    form: OldForm, standards: Sequence[BoardStandard], where: str, is_named: bool
) -> StandardSetting:
    """Give an account of the standards set on a form, with what they make of its answers."""
    account, population = [], None
    for standard in sorted(standards, key=lambda standard: standard.theta):
        account += [f"The cutscore is θ = {exact(standard.theta)}: {standard.origin}, {where}."]
        if len(form.answers):
            passes, population = _scored_by_pattern(form, standard.theta)
            account += [_changes(standard.is_met, passes)]
    cutscores = sorted(standard.theta for standard in standards)
    return StandardSetting(cutscores, account, form.bank.ids if is_named else (), population)


def _scored_by_pattern(form: OldForm, cutscore: float) -> tuple[Flags, Prior]:
    """Return who passes, as an SPRT decides when its items run out, and how abilities spread."""
    from cutscore.scoring import score_patterns  # which loads numba

    reach = max(4.0, abs(cutscore) + 1)
    settings = {
        "cutscores": [cutscore],
        "estimation": {"method": "wle", "range": [-reach, reach]},
        "stopping": {"method": "sprt"},
    }
    scored = score_patterns(design_from(settings, form.bank, "the form"), form.answers)
    # Estimates vary more than abilities do, by their errors of measurement.
    sd = sqrt(max(scored.theta.var() - np.median(scored.se**2), LEAST_SD**2))
    mean = round(float(scored.theta.mean()), 2) + 0.0
    return scored.category > 0, Prior(mean=mean, sd=round(sd, 2))


def _changes(before: Flags, after: Flags) -> str:
    changed = before != after
    return (
        f"Scoring by pattern would have changed {changed.sum():,} of {len(changed):,} decisions "
        f"({percent(changed.mean())}): {changed[before].sum():,} of the {before.sum():,} who "
        f"passed would fail, and {changed[after].sum():,} of the {(~before).sum():,} who failed "
        "would pass."
    )
