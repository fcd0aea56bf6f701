"""Standard errors that allow for θ being unknown (Louis, 1982).

The information is what known θ would give, less the posterior variance of each person's gradient.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cutscore.calibration.people import Populations, Posteriors, Singles
from cutscore_schemas.arrays import Flags, Floats, Ints

FEWEST_TERMS, MOST_TERMS = 3, 12  # of the polynomial that stands for a gradient


class KnownTheta(NamedTuple):
    """What items of one model would tell of their parameters, if θ were known."""

    rows: Ints  # [item, score]
    gradients: Singles  # of ln P, as [item, parameter, score, node]
    information: Floats  # [item, parameter, parameter]


def separate_covariances(
    kinds: Sequence[KnownTheta], nodes: Floats, batches: Iterable[Posteriors]
) -> list[Floats]:
    """Return each item's covariance by itself, which is enough where θ is known from others."""
    blocks = [kind.information.copy() for kind in kinds]
    for batch in batches:
        for weights in _polynomial_weights(nodes, batch.weights, FEWEST_TERMS):
            for kind, block in zip(kinds, blocks, strict=True):
                items, spread = _spread(kind, batch, weights)
                block[items] -= spread @ spread.swapaxes(1, 2)
    return [np.asarray(np.linalg.pinv(block), float) for block in blocks]


def joint_covariances(
    kinds: Sequence[KnownTheta],
    nodes: Floats,
    batches: Iterable[Posteriors],
    groups: Populations,
    constraints: Floats,
) -> tuple[list[Floats], Floats]:
    """Return each item's covariance, and the standard errors of the groups' values.

    The information is inverted whole, so that the errors of the scale and of the links between
    forms count. `constraints` are the directions of the groups' values that fix the scale.
    """
    shapes = [*(kind.information.shape[:2] for kind in kinds), groups.values.shape]
    ends = np.cumsum([0, *map(np.prod, shapes)])
    *places, own = (np.arange(*ends[n : n + 2]).reshape(shape) for n, shape in enumerate(shapes))
    size = ends[-1]
    whole = np.zeros((size + len(constraints),) * 2)
    whole[size:, own.ravel()], whole[own.ravel(), size:] = constraints, constraints.T
    whole[own, own] = groups.information()
    for at, kind in zip(places, kinds, strict=True):
        whole[at[:, :, None], at[:, None]] = kind.information
    of_groups = groups.gradients(nodes).astype(np.float32)
    met = np.zeros((len(own), len(whole)), bool)  # [group, parameter]
    for batch in batches:
        group, missing = batch.people.prior, np.float32(0)
        # A short test leaves wide posteriors, over which a gradient bends more.
        terms = np.clip(int(2 + 30 * groups.unknown[group]), FEWEST_TERMS, MOST_TERMS)
        for weights in _polynomial_weights(nodes, batch.weights, terms):
            at, vectors = own[group], [of_groups[group] @ weights]
            for kind, of_kind in zip(kinds, places, strict=True):
                items, spread = _spread(kind, batch, weights)
                at = np.append(at, of_kind[items])
                vectors.append(spread.reshape(-1, batch.people.size))
            stacked = np.vstack(vectors)
            missing = missing + stacked @ stacked.T
        whole[np.ix_(at, at)] -= missing
        met[group, at] = True
    _invert(whole, met, shared=(met.sum(axis=0) != 1) | (np.arange(len(whole)) >= own.min()))
    return [whole[at[:, :, None], at[:, None]] for at in places], np.sqrt(whole[own, own].clip(0))


def _invert(whole: Floats, met: Flags, shared: Flags) -> None:
    """Invert in place the block of `shared` parameters, and that of each group's other items.

    Groups touch only through what they share, so the rest is eliminated a group at a time (Schur's
    complement). One inversion would take time as the cube of the number of forms.
    """
    parts = []
    for alone, near in zip(met & ~shared, met & shared, strict=True):
        whole[np.ix_(alone, alone)] = inverse = np.linalg.inv(whole[np.ix_(alone, alone)])
        parts.append((alone, near, link := inverse @ whole[np.ix_(alone, near)]))
        whole[np.ix_(near, near)] -= whole[np.ix_(near, alone)] @ link
    whole[np.ix_(shared, shared)] = np.linalg.inv(whole[np.ix_(shared, shared)])
    for alone, near, link in parts:
        whole[np.ix_(alone, alone)] += link @ whole[np.ix_(near, near)] @ link.T


def _spread(kind: KnownTheta, batch: Posteriors, weights: Singles) -> tuple[Ints, Singles]:
    """Return the items that were answered, and `weights` applied to each person's gradients.

    The second is [item, parameter, person].
    """
    items = np.flatnonzero(np.isin(kind.rows[:, 0], batch.people.rows))
    first = batch.people.rows.searchsorted(kind.rows[items, 0])
    spread = np.zeros((len(items), kind.gradients.shape[1], batch.people.size), np.float32)
    for score in range(kind.rows.shape[1]):
        gradients = kind.gradients[items, :, score].reshape(-1, len(weights))
        part = (gradients @ weights).reshape(spread.shape)
        spread += np.multiply(part, batch.given[first + score, None], out=part)
    return items, spread


def _polynomial_weights(grid: Floats, posterior: Singles, terms: int) -> Iterator[Singles]:
    """Yield the posteriors times their own orthonormal polynomials, by the usual recurrence.

    A gradient is smooth in θ, so over one posterior a few terms describe it. Its variance is the
    sum of the squares of its coefficients on these, and each takes only a matrix product.
    """
    nodes = grid.astype(np.float32)
    theta, last, norm = nodes[:, None], np.zeros_like(posterior), np.zeros_like(posterior[0])
    current, weights = np.ones_like(posterior), posterior
    for _ in range(terms):
        following = (theta - nodes @ (weights * current)) * current - norm * last
        norm = np.sqrt((posterior * following**2).sum(axis=0))
        norm[norm < 1e-3] = 0  # the posterior lies on fewer nodes than the polynomial has terms
        last, current = current, following / np.where(norm > 0, norm, np.float32(np.inf))
        yield (weights := posterior * current)
