"""Check a calibration: each item's fit and key, the anchors, and whether there is one dimension."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cutscore.calibration.em import Anchors, Calibrator
from cutscore.calibration.items import rmsd
from cutscore.calibration.people import People, Posteriors, Singles
from cutscore.files.answers.forms import AnswerSheets
from cutscore.files.banks.attributes import DIFFICULTY, standard_errors
from cutscore.irt import models
from cutscore_schemas.study.responses import MISSING

CLEAR_Z = 3  # standard errors; chance seldom goes so far, even among hundreds of items
POOR_RMSD = 0.05
CHANCE_SQUARES = 2.5  # answers × RMSD², which an item that fits seldom exceeds
LEAST_MOVE = 0.3  # logits; less is within the usual error of a calibration
FEWEST_CHOOSERS = 10  # of an option, to say how able they are

MOST_CORRELATED = 300  # items of one form
FEWEST_CORRELATED, CONTRASTED = 8, 4  # items; the second are named at each end of a component
# The strength of a second dimension, as when two halves of a test correlate at 0.8, and at 0.6.
CLEAR_SECOND, STRONG_SECOND = 0.1, 0.25
BEYOND_CHANCE = 1.2


class Option(NamedTuple):
    """Those who chose one option of an item."""

    text: str
    share: float
    theta: float  # their mean


class WrongKey(NamedTuple):
    key: Option
    better: Option


class Dimensions(NamedTuple):
    """The first principal component of what the model leaves unexplained, on one form."""

    form: str
    found: float  # its eigenvalue
    by_chance: float  # the same, for answers that are simulated from the model
    strength: float  # beyond chance, as a share of that of θ itself
    contrast: tuple[list[int], list[int]]  # the items at either end of it

    @property
    def has_second(self) -> bool:
        return self.strength > CLEAR_SECOND and self.found > BEYOND_CHANCE * self.by_chance

    @property
    def is_split(self) -> bool:
        return self.has_second and self.strength > STRONG_SECOND


def fits_poorly(gap: float, answers: int, limit: float = POOR_RMSD) -> bool:
    """Tell whether an RMSD is above the limit by more than chance explains."""
    return gap**2 > limit**2 + CHANCE_SQUARES / answers


def wrong_keys(calibrator: Calibrator, sheets: AnswerSheets) -> dict[int, WrongKey]:
    """Find the items on which those who chose another option are clearly abler than the key's."""
    if all((form.keys == MISSING).all() for form in sheets.forms):
        return {}
    thetas = np.concatenate([calibrator.nodes @ each.weights for each in calibrator.posteriors()])
    counts, sums = np.zeros((2, len(sheets.items), size := max(sheets.options) + 1))
    keys, ends = {}, np.cumsum([len(form.examinees) for form in sheets.forms])
    for form, theta in zip(sheets.forms, np.split(thetas, ends), strict=False):
        for item, key, codes in zip(form.items.tolist(), form.keys, form.codes, strict=True):
            if key != MISSING:
                keys[item], chose = key, codes >= 0
                counts[item] += np.bincount(codes[chose], minlength=size)
                sums[item] += np.bincount(codes[chose], theta[chose], minlength=size)
    found, sd = {}, thetas.std()
    for item, key in keys.items():
        n = counts[item]
        means = np.where(n > 0, sums[item] / n.clip(1), np.nan)
        # A key that next to nobody chose is judged against everyone.
        base, people = (means[key], n[key]) if n[key] else (sums[item].sum() / n.sum(), np.inf)
        z = (means - base) / sd / np.sqrt(1 / n.clip(1) + 1 / people)
        if (is_better := (z > CLEAR_Z) & (n >= FEWEST_CHOOSERS)).any():
            codes = key, int(np.where(is_better, z, 0).argmax())
            options = (Option(sheets.options[c], n[c] / n.sum(), means[c]) for c in codes)
            found[item] = WrongKey(*options)
    return found


def moved_anchors(calibrator: Calibrator, anchors: Anchors) -> list[int]:
    """Find the anchors whose difficulty has moved from the others', or whose curve is far off."""
    bank, (log_p, gradient) = anchors.bank, models.curves(anchors.bank, calibrator.nodes)
    counts = np.vstack([calibrator.counts[calibrator.rows(item)] for item in anchors.items])
    people = models.sum_over_scores(bank, counts)
    information = (people * models.information(bank, calibrator.nodes)).sum(axis=1).clip(1e-9)
    shifts = -models.sum_over_scores(bank, counts * gradient).sum(axis=1) / information
    shifts -= np.median(shifts)  # those that moved have dragged the scale with them
    before = np.nan_to_num(standard_errors(bank, bank.attributes)[:, DIFFICULTY])
    least = np.maximum(LEAST_MOVE / bank.D / bank.a, CLEAR_Z * np.sqrt(1 / information + before**2))
    if not (has_moved := np.abs(shifts) > least).any():
        parts = (np.split(table, models.first_rows(bank)[1:-1]) for table in (counts, log_p))
        gaps = zip(map(rmsd, *parts), people.sum(axis=1), strict=True)
        has_moved = np.array([fits_poorly(*pair, 2 * POOR_RMSD) for pair in gaps])
    return [item for item, moved in zip(anchors.items, has_moved, strict=True) if moved]


def dimensions(
    calibrator: Calibrator, samples: Iterable[tuple[str, People]], items: Collection[int]
) -> Iterator[Dimensions]:
    """Set each form's residuals beside those of the same people, answering by the model."""
    random, p = np.random.default_rng(0), np.exp(calibrator.log_p).astype(np.float32)
    item_of = np.repeat(np.arange(len(calibrator.first_rows) - 1), np.diff(calibrator.first_rows))
    for name, people in samples:
        _, given, posterior, _ = real = next(calibrator.posteriors([people]))
        own, first, place = np.unique(item_of[people.rows], return_index=True, return_inverse=True)
        scores = (np.arange(len(place)) - first[place])[:, None].astype(np.float32)
        summing = (place == np.arange(len(own))[:, None]).astype(np.float32)
        answered = summing @ given
        counts = answered.sum(axis=1) * np.isin(own, list(items))
        kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_CORRELATED)]
        if len(kept) < FEWEST_CORRELATED:
            continue
        drawn = (posterior.cumsum(axis=0)[:-1] < random.random(people.size)).sum(axis=0)
        # Each row's stretch of the unit interval, for each person.
        below = np.tril(summing.T @ summing, -1) @ p[people.rows]
        luck = random.random(answered.shape, np.float32)[place] - below.take(drawn, axis=1)
        chosen = (luck >= 0) & (luck < p[people.rows].take(drawn, axis=1)) & (answered > 0)[place]
        simulated = People.of(people.rows, chosen, people.prior)
        scoring, answered = summing[kept] * scores.T, answered[kept]
        correlations, main = _residual_correlations(real, scoring, p[people.rows], answered)
        values, vectors = np.linalg.eigh(correlations)
        (fake,) = calibrator.posteriors([simulated])
        correlations, _ = _residual_correlations(fake, scoring, p[people.rows], answered)
        found, by_chance = float(values[-1]), float(np.linalg.eigvalsh(correlations)[-1])
        order = own[kept[np.argsort(vectors[:, -1])]].tolist()
        contrast = order[:CONTRASTED], order[::-1][:CONTRASTED]
        strength = max(found - by_chance, 0) / max(main, 1e-6)
        yield Dimensions(name, found, by_chance, strength, contrast)


def _residual_correlations(
    batch: Posteriors, scoring: Singles, p: Singles, answered: Singles
) -> tuple[Singles, float]:
    """Return how items' residuals correlate, and the variance that θ explains, in their units.

    `scoring` is each row's score, as [item, row]. `answered` is [item, person].
    """
    expected = scoring @ p @ batch.weights
    residuals = scoring @ batch.given - expected
    residuals *= answered
    products = residuals @ residuals.T
    squares = products.diagonal().clip(1e-12)
    expected -= expected.mean(axis=1, keepdims=True)
    explained = np.einsum("in,in,in->i", expected, expected, answered) / squares
    return products / np.sqrt(np.outer(squares, squares)), float(explained.sum())
