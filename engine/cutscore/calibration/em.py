"""The calibrator: marginal maximum likelihood, by EM on a grid of θ.

Taking each θ̂ as known would flatten the slopes, so every answer is spread over the person's
posterior. Tables have a *row* for each score of each item, and a column for each node of the grid.
The E-step is then two matrix products for each batch of people.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cutscore.calibration.errors import KnownTheta, joint_covariances, separate_covariances
from cutscore.calibration.items import ItemEstimate, ItemFit, ItemModel
from cutscore.calibration.people import People, Populations, Posteriors
from cutscore.irt import models
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank

MOST_CYCLES = 300
TOLERANCE = 1e-4  # of the largest change in a cycle
REMEMBERED_CYCLES = 10

Progress = Callable[[str, float], None]  # told what is being done, and the share of it that is done


class Anchors(NamedTuple):
    """Items whose parameters are known, and so set the scale."""

    bank: Bank
    items: list[int]  # the calibrator's number for each item of `bank`


class Calibrator:
    """Fits items to batches of people, which it reads many times.

    `population` is the groups to estimate too; or the nodes of θ, if each person has a prior.
    After a fit, `nodes`, `log_p` and `counts` describe it, and the next fit starts from it.
    """

    def __init__(
        self,
        tops: Sequence[int],
        batches: Iterable[People],
        population: Populations | Floats,
        progress: Progress = lambda stage, share: None,
    ) -> None:
        self.first_rows = np.cumsum([0, *(top + 1 for top in tops)])
        self._batches, self._progress = batches, progress
        self._groups = population if isinstance(population, Populations) else None
        self.nodes = population.grid() if isinstance(population, Populations) else population
        self.totals = np.zeros(self.first_rows[-1], np.int64)
        for people in batches:
            self.totals[people.rows] += np.bitwise_count(people.bits).sum(axis=1, dtype=np.int64)
        self._fits: list[ItemFit] = []
        self._anchors: Anchors | None = None

    def rows(self, item: int) -> slice:
        return slice(self.first_rows[item], self.first_rows[item + 1])

    def fit(
        self, item_models: Mapping[int, ItemModel], anchors: Anchors | None = None
    ) -> dict[int, ItemEstimate]:
        """Estimate these items. Answers to others, unless they are anchors, count for nothing."""
        earlier = {i: v for fit in self._fits for i, v in zip(fit.members, fit.values, strict=True)}
        members: dict[ItemModel, list[int]] = {}
        for item, item_model in sorted(item_models.items()):
            members.setdefault(item_model, []).append(item)
        self._fits = [ItemFit(*kind, self.first_rows, self.totals) for kind in members.items()]
        self._anchors = anchors
        for fit in self._fits:
            for values, item in zip(fit.values, fit.members, strict=True):
                values[fit.free] = earlier.get(item, values)[fit.free]
        self._converge()
        curves = self._lay_curves()
        self._expect()
        found: dict[int, ItemEstimate] = {}
        for fit, covariances in zip(self._fits, self._covariances(curves), strict=True):
            estimates = fit.estimates(self.counts[fit.rows], self.log_p[fit.rows], covariances)
            found |= dict(zip(fit.members, estimates, strict=True))
        return dict(sorted(found.items()))

    def posteriors(self, batches: Iterable[People] | None = None) -> Iterator[Posteriors]:
        """Yield the posteriors of these batches, or else of everyone."""
        log_p = self.log_p.astype(np.float32)
        priors = self._groups.log_densities(self.nodes)[..., None] if self._groups else np.empty(0)
        for people in self._batches if batches is None else batches:
            given = people.given
            heights = log_p[people.rows].T @ given
            prior = priors[people.prior] if isinstance(people.prior, int) else people.prior
            heights += prior.astype(np.float32)
            heights -= (peaks := heights.max(axis=0))
            # Smaller numbers would be denormal in the products, and a hundred times as slow.
            posterior = np.exp(np.maximum(heights, np.float32(-40), out=heights), out=heights)
            posterior /= (totals := posterior.sum(axis=0))
            yield Posteriors(people, given, posterior, (peaks + np.log(totals)).sum(dtype=float))

    def _converge(self) -> None:
        """Repeat EM's cycle, each time from where the last few point (Anderson acceleration).

        Plain EM crawls wherever θ is what is uncertain, as in the link between two forms.
        """
        ends, changes, best = list[Floats](), list[Floats](), -np.inf
        for _ in range(MOST_CYCLES):
            start = self._vector()
            curves = self._lay_curves()
            height, sums = self._expect()
            if len(ends) > 1 and not height > best - 0.1 - 1e-7 * abs(best):  # it overshot
                self._set(ends[-1])
                ends, changes = [], []
                continue
            self._maximise(curves, sums)
            best, end = height, self._vector()
            if (change := float(np.abs(end - start).max())) < TOLERANCE:
                return
            self._progress("Fitting", max(0.0, np.log(change) / np.log(TOLERANCE)))
            ends = [*ends[-REMEMBERED_CYCLES:], end]
            changes = [*changes[-REMEMBERED_CYCLES:], end - start]
            if len(ends) > 1:
                weights = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-6)[0]
                leap = -weights @ np.diff(ends, axis=0)
                self._set(end + leap / max(1, np.abs(leap).max()))
        self._set(end)

    def _lay_curves(self) -> list[models.Curves]:
        self.nodes = self._groups.grid() if self._groups else self.nodes
        self.log_p = np.zeros((self.first_rows[-1], len(self.nodes)))
        if self._anchors:
            rows = np.r_[tuple(map(self.rows, self._anchors.items))]
            self.log_p[rows] = models.curves(self._anchors.bank, self.nodes).log_p.clip(-200)
        curves = [fit.curves(fit.values, self.nodes) for fit in self._fits]
        for fit, (log_p, _) in zip(self._fits, curves, strict=True):
            self.log_p[fit.rows] = log_p
        return curves

    def _expect(self) -> tuple[float, Floats]:
        """Count the answers expected at each node. Return the log posterior, and groups' sums."""
        self.counts = np.zeros_like(self.log_p)
        height = sum(float(fit.log_prior(fit.values).sum()) for fit in self._fits)
        sums = np.zeros((len(self._groups.sizes) if self._groups else 0, 3))
        powers = np.array([self.nodes, self.nodes**2], np.float32)
        for people, given, posterior, log_likelihood in self.posteriors():
            self.counts[people.rows] += given @ posterior.T
            height += log_likelihood
            if self._groups:
                means, squares = (powers @ posterior).astype(float)
                sums[people.prior] += means.sum(), squares.sum(), means @ means
        return height, sums

    def _maximise(self, curves: list[models.Curves], sums: Floats) -> None:
        before = [fit.values for fit in self._fits]
        for fit, its_curves in zip(self._fits, curves, strict=True):
            fit.improve(self.counts[fit.rows], its_curves, self.nodes)
        if self._groups:
            self._groups.improve(sums)
        if self._groups and not self._anchors:
            # Make the population standard by moving the scale, which EM would do only slowly.
            mean, sd = self._groups.pooled()
            sd = 1.0 if self._has_unit else sd
            self._groups.values = (self._groups.values - [mean, np.log(sd)]) / [sd, 1]
            for fit in self._fits:
                fit.values[:, 1:-1] -= mean * fit.values[:, :1]
                fit.values[:, 0] *= sd
        for fit, values in zip(self._fits, before, strict=True):
            fit.moved = np.abs(fit.values - values).max(axis=1)

    @property
    def _has_unit(self) -> bool:
        """Whether a fixed slope sets the scale's unit, so that the population's SD does not."""
        return any(fit.item_model.slope for fit in self._fits)

    def _parts(self) -> list[Floats]:
        return [part.values for part in (*self._fits, self._groups) if part]

    def _vector(self) -> Floats:
        return np.concatenate([values.ravel() for values in self._parts()])

    def _set(self, vector: Floats) -> None:
        for values in self._parts():
            values[:], vector = vector[: values.size].reshape(values.shape), vector[values.size :]

    def _covariances(self, curves: list[models.Curves]) -> list[Floats]:
        """Return each fit's covariances, as [item, parameter, parameter]."""
        kinds = []
        for fit, its_curves in zip(self._fits, curves, strict=True):
            gradients = fit.gradients(fit.values, its_curves, self.nodes)
            information = fit.information(self.counts[fit.rows], gradients, self.nodes)
            kinds.append(KnownTheta(fit.rows, gradients.astype(np.float32), information))
        if not (groups := self._groups):
            return separate_covariances(kinds, self.nodes, self.posteriors())

        def batches(done: int = 0) -> Iterator[Posteriors]:
            for batch in self.posteriors():
                done += batch.people.size
                self._progress("Standard errors", done / groups.sizes.sum())
                yield batch

        constraints = groups.pooled_gradients()[: 0 if self._anchors else 2 - self._has_unit]
        found, groups.errors = joint_covariances(kinds, self.nodes, batches(), groups, constraints)
        return found
