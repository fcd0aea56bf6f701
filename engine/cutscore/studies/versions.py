"""Compare a version of a design with the one that it would replace, for the same candidates."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import hypot
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cutscore.design.design import Design
from cutscore.irt.linking import ROUNDING, USUAL_THETAS, Link, link_between
from cutscore.simulation import simulate_cohort
from cutscore.studies.standard import SEED, STANDARD, Standard, standards
from cutscore_schemas.arrays import Floats
from cutscore_schemas.study.settings import dotted

CANDIDATES, WITH_A_BLUEPRINT = 4000, 1000
MOST_STEEPENED = 1.4  # a recalibration changes slopes by less, and a wrong D by 1.7
# What preparation finds, and what is said apart.
UNCOMPARED = re.compile(
    r"cutscores|assembly|pretest\.(items|top_score)|selection\.offsets|stopping\.boundaries"
    r"|stages\.assembled|exposure\.(admission|markup|prices|rate|calibrated_for)"
)


class Forecast(NamedTuple):
    """How some candidates would fare under one version."""

    pass_rates: list[float]  # the share who reach each cutscore
    length: float
    accuracy: float


@dataclass(frozen=True)
class Succession:
    """Two prepared versions of a design, and what changes from the earlier to the later."""

    earlier: Design
    later: Design

    @cached_property
    def link(self) -> Link:
        """The link through scored items. A pretest item's parameters may be placeholders."""
        return link_between(self.earlier.bank.only(scored_ids(self.earlier)), self.later.bank)

    @property
    def steepened(self) -> float | None:
        """The factor by which slopes have changed together, if no stretch of θ explains it."""
        unexplained = self.link.steepness * (1 + self.link.stretch)
        return None if 1 / MOST_STEEPENED < unexplained < MOST_STEEPENED else self.link.steepness

    @property
    def changed_settings(self) -> list[str]:
        """The tables, such as `stopping`, in which a setting differs."""
        old, new = (dotted(design.settings()) for design in (self.earlier, self.later))
        keys = (key for key in old | new if old.get(key) != new.get(key))
        return sorted({key.partition(".")[0] for key in keys if not UNCOMPARED.match(key)})

    @property
    def added(self) -> list[str]:
        was_scored = set(scored_ids(self.earlier))
        return [item for item in scored_ids(self.later) if item not in was_scored]

    @property
    def dropped(self) -> list[str]:
        return Succession(self.later, self.earlier).added

    @property
    def moved(self) -> list[tuple[str, float]]:
        """The items whose difficulty has changed, and by how much, furthest first."""
        moves = [pair for pair in self.link.moves.items() if abs(pair[1]) > ROUNDING]
        return sorted(moves, key=lambda pair: -round(abs(pair[1]), 6))

    @cached_property
    def forecasts(self) -> tuple[Forecast, Forecast]:
        """Simulate the earlier version's population under each version.

        A cutscore that has not changed keeps its meaning, even if the scale has moved under it.
        """
        n = WITH_A_BLUEPRINT if self.earlier.programme or self.later.programme else CANDIDATES
        people = NormalDist(*dict(self.earlier.estimation.population).values())
        before = np.array([people.inv_cdf((rank + 0.5) / n) for rank in range(n)])
        before = np.random.RandomState(SEED).permutation(before)  # for caps that go by counts
        after = before + list(map(self.link.shift_at, before))
        is_meant = (
            self.later.cutscores != self.earlier.cutscores and self.shifted_by_scale() is None
        )
        deserved = after if is_meant else before
        return _forecast(self.earlier, before, before), _forecast(self.later, after, deserved)

    def shifted_by_scale(self) -> float | None:
        """Return a θ at which the scale has moved the standard, if there is one.

        A standard may stay where it was, follow its cutscore, or lie between the two. So a
        cutscore that was moved with the scale is in order, and one that merely hides it is not.
        """
        link, old, new = self.link, self.earlier.cutscores, self.later.cutscores
        if not (old and new):
            return next((at for at in new or USUAL_THETAS if not link.is_shared([at])), None)
        nearest = [min(old, key=lambda was: abs(was - cutscore)) for cutscore in new]
        for was, cutscore in zip(old if len(old) == len(new) else nearest, new, strict=True):
            shift, margin, asked = link.shift_at(was), link.margin_at(was), cutscore - was
            if not min(asked, 0) - margin <= shift <= max(asked, 0) + margin:
                return was
        return None

    def shifted_by_rule(self) -> tuple[Standard, Standard] | None:
        """Return the standard before and after, at a cutscore that stays while its standard moves.

        Another prior, estimator or stopping rule does that, and so can other items in a short test.
        """
        if not {*self.earlier.cutscores} & {*self.later.cutscores}:
            return None
        before = {found.cutscore: found for found in standards(self.earlier)}
        for new in standards(self.later):
            if (old := before.get(new.cutscore)) and not (old.held and new.held):
                margin = STANDARD[1] - 0.5 + hypot(old.pass_rate_se, new.pass_rate_se)
                if abs(new.pass_rate - old.pass_rate) > margin:
                    return old, new
        return None


def scored_ids(design: Design) -> list[str]:
    """List the items that are not pretest items."""
    return list(np.delete(np.array(design.item_ids, object), design.pool.pretest))


def _forecast(design: Design, thetas: Floats, deserved: Floats) -> Forecast:
    """Test candidates at `thetas`, who belong in the categories of the θ in `deserved`."""
    sat = simulate_cohort(design, SEED, 0, thetas)
    rates = [float((sat.category > k).mean()) for k in range(len(design.cutscores))]
    is_right = sat.category == np.searchsorted(design.cutscores, deserved, side="right")
    return Forecast(rates, float(sat.length.mean()), float(is_right.mean()))
