"""Fit items to their expected counts, which is EM's M-step, and make a bank of the estimates.

An item's parameters are its slope D·a, an intercept D·a·b for each threshold, and logit c. These
stay finite for an item that is nearly flat, and the slope can fall below 0 for a miskeyed one.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cutscore.files.banks.attributes import without_enemies
from cutscore.files.banks.items import MAX_CATEGORIES, MAX_SLOPE
from cutscore.irt.models import MODELS, Curves, ItemParameters
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.bank import Bank, Model

GUESSING_WEIGHT = 19  # of the beta prior on c, in answers; c is poorly told by answers alone
USUAL_ITEMS = 3  # that the stated mode counts as, beside the items that pool their c
USUAL_SLOPE = 1.0  # the centre of a prior on the slope

FEWEST_ANSWERS = 100
FARTHEST_B = 20
SURE_Z = 1.96  # standard errors, by which a slope must be above 0
CHECK_KEY = "abler candidates do worse on it, so check its key"


class ItemModel(NamedTuple):
    """The model to fit to an item."""

    model: Model
    top: int
    slope: float | None = None  # if it is fixed
    guessing: float = 0.0  # the mode of the prior on c; 0 for a model without it
    slope_sd: float = np.inf  # of a normal prior on the slope
    pools_guessing: bool = False  # whether the prior on c moves to the items' own mean
    holds_guessing: bool = False  # whether c is fixed, at `guessing`
    u: float = 1.0  # which is never estimated


class ItemEstimate(NamedTuple):
    """One item's estimated parameters, their standard errors, and its fit."""

    model: Model
    slope: float
    b: Floats
    c: float
    slope_se: float  # 0 if the slope is fixed
    b_se: Floats
    c_se: float
    rmsd: float
    answers: int
    has_converged: bool = True
    u: float = 1.0


class ItemFit:
    """The items that share a model, which are fitted side by side.

    `counts` is always [item, score, node]: how many people are expected at each θ with each score.
    """

    def __init__(
        self, item_model: ItemModel, members: list[int], first_rows: Ints, totals: Ints
    ) -> None:
        """Start from the `totals` of each row, as if everyone were of middling ability."""
        self.item_model, self.members = item_model, members
        self.rows = first_rows[members, None] + np.arange(item_model.top + 1)
        c = item_model.guessing or 0.5
        below = (totals[self.rows] + 0.5).cumsum(axis=1)
        self.values = np.empty((len(members), item_model.top + 2))
        self.values[:, 0], self.values[:, -1] = item_model.slope or USUAL_SLOPE, np.log(c / (1 - c))
        self.values[:, 1:-1] = np.log(below[:, :-1] / (below[:, -1:] - below[:, :-1]))
        self._has_free_c = bool(item_model.guessing) and not item_model.holds_guessing
        self.free = np.flatnonzero(
            [not item_model.slope, *[True] * item_model.top, self._has_free_c]
        )
        self.moved = np.full(len(members), np.inf)  # in the last cycle of EM

    def curves(self, values: Floats, nodes: Floats) -> Curves:
        """Return the curves as [item, score, node]."""
        slope, c = values[:, :1, None], self._c(values)[:, None, None]
        # A trial step may land on a slope of 0, or put graded thresholds out of order.
        with np.errstate(all="ignore"):
            b, u = values[:, 1:-1, None] / slope, np.full_like(c, self.item_model.u)
            items = ItemParameters(slope, b, c, u)
            log_p, gradient = MODELS[self.item_model.model](items, nodes)
        return Curves(log_p.clip(-200), gradient)

    def gradients(self, values: Floats, curves: Curves, nodes: Floats) -> Floats:
        """Return the derivatives of ln P, as [item, free parameter, score, node].

        A model depends on the slope and the intercepts only through each slope·θ − intercept. So
        the derivatives in the slope and the first intercept follow from those in θ and the others.
        """
        rises = np.zeros((values.shape[1], *curves.log_p.shape))
        for place in self.free[self.free > 1]:
            stepped = values + 1e-7 * (np.arange(len(rises)) == place)
            rises[place] = (self.curves(stepped, nodes).log_p - curves.log_p) / 1e-7
        per_slope = curves.gradient / values[:, :1, None]
        rises[0], rises[1] = per_slope * nodes, -per_slope - rises[2:-1].sum(axis=0)
        return np.ascontiguousarray(rises[self.free].swapaxes(0, 1))

    def information(self, counts: Floats, gradients: Floats, nodes: Floats) -> Floats:
        """Return the observed information of the counts and the priors, if θ were known.

        Most of it is later taken away as missing, so the expected information is too rough.
        """
        rise, columns = self._rise(self.values, counts, gradients), []
        for step in 1e-4 * np.eye(self.values.shape[1])[self.free]:
            values = self.values + step
            stepped = self.gradients(values, self.curves(values, nodes), nodes)
            columns.append((rise - self._rise(values, counts, stepped)) / 1e-4)
        total = np.stack(columns, axis=-1)
        return np.asarray((total + total.swapaxes(1, 2)) / 2)

    def _rise(self, values: Floats, counts: Floats, gradients: Floats) -> Floats:
        """Return the gradient of the log posterior, as [item, free parameter]."""
        rise: Floats = np.einsum("isn,ipsn->ip", counts, gradients)
        rise[:, -1] += GUESSING_WEIGHT * (self._guessing - self._c(values))
        rise[:, 0] += self._slope_precision * (USUAL_SLOPE - values[:, 0])
        return rise

    def _expected_information(self, counts: Floats, curves: Curves, gradients: Floats) -> Floats:
        expected = counts.sum(axis=1, keepdims=True) * np.exp(curves.log_p)
        flat = gradients.reshape(*gradients.shape[:2], -1)
        total: Floats = flat * expected.reshape(len(flat), 1, -1) @ flat.swapaxes(1, 2)
        c = self._c(self.values)
        total[:, -1, -1] += self._has_free_c * GUESSING_WEIGHT * c * (1 - c)
        total[:, 0, 0] += self._slope_precision
        return total + 1e-9 * np.eye(len(self.free))

    def improve(self, counts: Floats, curves: Curves, nodes: Floats) -> None:
        """Take a step of Fisher scoring, halved until it helps."""
        before, gradients = self.values, self.gradients(self.values, curves, nodes)
        rise, step = self._rise(before, counts, gradients), np.zeros_like(before)
        solved = np.linalg.solve(
            self._expected_information(counts, curves, gradients), rise[..., None]
        )
        step[:, self.free] = solved[..., 0]
        step /= np.abs(step).max(axis=1, keepdims=True).clip(1)
        height = (counts * curves.log_p).sum(axis=(1, 2)) + self.log_prior(before) - 1e-9
        worse = np.arange(len(before))
        for _ in range(12):
            tried = before[worse] + step[worse]
            fit = (counts[worse] * self.curves(tried, nodes).log_p).sum(axis=(1, 2))
            if not len(worse := worse[~(fit + self.log_prior(tried) >= height[worse])]):
                break
            step[worse] /= 2
        step[worse] = 0
        self.values = before + step

    def log_prior(self, values: Floats) -> Floats:
        height = -self._slope_precision * (values[:, 0] - USUAL_SLOPE) ** 2 / 2
        if mode := self._guessing:
            c = self._c(values)
            gap = mode * np.log(c / mode) + (1 - mode) * np.log((1 - c) / (1 - mode))
            height += GUESSING_WEIGHT * gap
        return np.asarray(height)

    def estimates(self, counts: Floats, log_p: Floats, covariances: Floats) -> list[ItemEstimate]:
        """Turn intercepts into difficulties, with their errors by the delta method."""
        cov = np.zeros((*self.values.shape, self.values.shape[1]))
        cov[:, self.free[:, None], self.free] = covariances
        slope, c, variances = self.values[:, :1], self._c(self.values), cov.diagonal(0, 1, 2)
        b = self.values[:, 1:-1] / slope
        with np.errstate(invalid="ignore"):
            b_se = np.sqrt(variances[:, 1:-1] - 2 * b * cov[:, 0, 1:-1] + b**2 * variances[:, :1])
            slope_se, logit_se = np.sqrt(variances[:, [0, -1]]).T
        errors = slope_se, b_se / np.abs(slope), c * (1 - c) * logit_se
        answers = counts.sum(axis=(1, 2)).round().astype(int).tolist()
        fit = map(rmsd, counts, log_p), answers, (self.moved < 2e-3).tolist()
        columns = zip(slope[:, 0], b, c, *errors, *fit, strict=True)
        model, u = self.item_model.model, self.item_model.u
        return [ItemEstimate(model, *found)._replace(u=u) for found in columns]

    @property
    def _guessing(self) -> float:
        """The mode of the prior on c. One that is wrong for the whole test would bias every b."""
        usual = self.item_model.guessing
        if not self.item_model.pools_guessing:
            return usual
        return float(np.mean([*self._c(self.values), *[usual] * USUAL_ITEMS]))

    @property
    def _slope_precision(self) -> float:
        return 0.0 if self.item_model.slope else self.item_model.slope_sd**-2

    def _c(self, values: Floats) -> Floats:
        return np.asarray(bool(self.item_model.guessing) / (1 + np.exp(-values[:, -1])))


def rmsd(counts: Floats, log_p: Floats) -> float:
    """Return the root mean square gap between an item's curves and its shares of each score."""
    totals = counts.sum(axis=0)
    gaps = (counts - totals * np.exp(log_p)) ** 2 / totals.clip(1e-12)
    return float(np.sqrt(gaps.sum() / len(counts) / totals.sum()))


def why_too_few(counts: Ints) -> str:
    """Say why an item with so many of each score cannot be calibrated, if it cannot."""
    if counts.sum() < FEWEST_ANSWERS:
        return f"it has fewer than {FEWEST_ANSWERS} answers"
    if len(counts) > MAX_CATEGORIES:
        return f"it has more than the {MAX_CATEGORIES} scores that a bank allows"
    return f"nobody scored {counts.argmin()}" if not counts.all() else ""


def why_doubtful(found: ItemEstimate) -> str:
    """Say why an estimate should not go into a bank, if it should not."""
    errors = np.array([found.slope_se, *found.b_se, found.c_se])
    if found.slope < -SURE_Z * found.slope_se:
        return CHECK_KEY
    if found.slope < SURE_Z * found.slope_se or np.abs(found.b).max() > FARTHEST_B:
        return "its answers show no clear link to ability"
    if not (found.has_converged and found.slope < MAX_SLOPE and np.isfinite(errors).all()):
        return "its estimates do not settle"
    return ""


def bank_of(estimates: Mapping[str, ItemEstimate], D: float) -> Bank:
    """Return a bank whose attributes are the standard errors, the fit and the number of answers."""
    found = list(estimates.values())
    b, b_se = np.full((2, len(found), max(len(item.b) for item in found)), np.nan)
    for row, item in enumerate(found):
        b[row, : len(item.b)], b_se[row, : len(item.b)] = item.b, item.b_se
    slope, c, u, slope_se, c_se, fit = np.array(
        [(item.slope, item.c, item.u, item.slope_se, item.c_se, item.rmsd) for item in found]
    ).T
    models = tuple(item.model for item in found)
    is_logistic = np.array(models) == "logistic"
    errors = {
        "se_a": np.where(slope_se > 0, slope_se / D, np.nan),
        "se_b": np.where(is_logistic, b_se[:, 0], np.nan),
        "se_c": np.where(c_se > 0, c_se, np.nan),
        **{f"se_b{k}": np.where(is_logistic, np.nan, se) for k, se in enumerate(b_se.T, 1)},
        "rmsd": fit,
    }
    attributes = {
        name: tuple("" if np.isnan(value) else f"{value:.4f}" for value in values)
        for name, values in errors.items()
        if not np.isnan(values).all()
    }
    attributes["answers"] = tuple(str(item.answers) for item in found)
    return Bank(
        tuple(estimates), models, (slope / D).round(6), b.round(6), c.round(6), u, D, attributes
    )


def extended(old: Bank, new: Bank, anchors: Collection[str], left_out: Collection[str]) -> Bank:
    """Add new estimates to the bank that anchored them: `new`, then what is kept of `old`.

    The anchors, and the items that nobody answered, keep the old bank's very parameters. Every
    old item keeps each cell for which calibration has no new figure.
    """
    ids = (*new.ids, *(i for i in old.ids if i not in new.index and i not in left_out))
    sources = [new if i in new.index and i not in anchors else old for i in ids]
    rows = [(bank, bank.index[item]) for bank, item in zip(sources, ids, strict=True)]
    a, c, u = (np.array([getattr(bank, key)[row] for bank, row in rows]) for key in "acu")
    b = np.full((len(ids), max(bank.top_scores[row] for bank, row in rows)), np.nan)
    for at, (bank, row) in enumerate(rows):
        b[at, : bank.top_scores[row]] = bank.b[row, : bank.top_scores[row]]

    def cell(bank: Bank, name: str, item: str) -> str:
        is_there = name in bank.attributes and item in bank.index
        return bank.attributes[name][bank.index[item]] if is_there else ""

    attributes = {
        name: tuple(cell(new, name, item) or cell(old, name, item) for item in ids)
        for name in {**old.attributes, **new.attributes}
    }
    models = tuple(bank.models[row] for bank, row in rows)
    return Bank(ids, models, a, b, c, u, old.D, without_enemies(attributes, left_out))
