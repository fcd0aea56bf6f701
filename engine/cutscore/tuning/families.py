"""The designs among which tuning looks. Only stopping, selection and prices differ.

A family is a rule with a way of selecting. A point of the unit cube picks one of its designs: the
first coordinate is strictness, the second leans towards passing or failing, and the third is the
GLR's δ.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import exp, expm1
from statistics import NormalDist
from typing import Any

import numpy as np

from cutscore.design.design import Design, design_from
from cutscore.design.draft import route_lengths
from cutscore.design.study import Cell, Examinees
from cutscore.preparation.designs import prepared
from cutscore.preparation.exposure import FULLEST
from cutscore.tuning.target import Target
from cutscore_schemas.design.constraints import Eligibility, Priced, SympsonHetter
from cutscore_schemas.design.estimation import LEAST_PRIOR_SD
from cutscore_schemas.design.selection import CUSTOM, UNAIMED, Selection
from cutscore_schemas.design.stopping import ConfidenceInterval
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import suggest

AIMS = ("midway", "estimate", "cutscore")  # the likeliest to be best first, as with the rules
CRITERIA = ("fisher", "kl", "mutual-information", "log-odds", "interval-fisher", "weighted-fisher")
USUAL_DELTA, WIDEST_SPRT_DELTA = 0.2, 0.3  # beyond it, Λ is no longer proportional to δ
DIMENSIONS = {"optimal": 2, "sprt": 2, "glr": 3}  # the other rules have only strictness
EASED = tuple(n / 25 for n in range(24, -1, -1))  # strictnesses to fall back on, in turn
MOST_LOG_RATIO = 20.0  # keeps α and β above 1e-17


@dataclass(frozen=True)
class Family:
    """The present design with one stopping rule and one way of selecting put in its place."""

    present: Cell
    examinees: Examinees
    rule: str
    selection: Selection
    dimensions: int  # how many coordinates of a point matter
    parent: "Family | None" = None  # lends its optimal boundaries, which are slow to find
    # With the prices of one of its designs, which serve them all in a search.
    priced: Priced | None = field(default=None, hash=False)

    def cell(self, point: Sequence[float]) -> Cell:
        """Return the design at a point of the unit cube.

        Item eligibility stands in for the other caps, which are slow to prepare.
        """
        if self.priced:
            return self._cell(point, exposure=self.priced.model_dump(exclude={"calibrated_for"}))
        if isinstance(cap := self.present.design.exposure, SympsonHetter | Priced):
            return self._cell(point, exposure={"method": "eligibility", "max_rate": cap.max_rate})
        return self._cell(point)

    def final_cell(self, point: Sequence[float]) -> Cell:
        """Return the design at a point with its own exposure control, eased until the cap holds."""
        if self.priced:
            return self._cell(point, exposure=self.priced.model_dump(exclude={"prices"}))
        if not isinstance(cap := self.present.design.exposure, SympsonHetter):
            return self.cell(point)
        asked = cap.model_dump(exclude={"admission", "calibrated_for"})
        strictness, *others = point
        for eased in (strictness, *(step for step in EASED if step < strictness)):
            cell = self._cell([eased, *others], exposure=asked)
            if design := _prepared_if_held(cell.design):
                return replace(cell, design=design)
        return cell  # whose trial will give the refusal

    def _cell(self, point: Sequence[float], **sections: Any) -> Cell:
        design, settings = self.present.design, self.present.design.settings()
        coordinates = [*point, 0.5, 0.5][:3]
        stopping = {"method": self.rule, **self.limits(), **RULES[self.rule](self, *coordinates)}
        stopping |= {} if self.rule == "fixed" else design.stopping.other_endings
        if self.parent and self.rule == "optimal":
            stopping = prepared(self.parent.cell(point).design).stopping.model_dump()
        settings |= {
            "stopping": stopping,
            # As written, since its default follows the rule.
            "estimation": self.present.written.get("estimation", {}),
            "selection": self.selection.model_dump(exclude_none=True),
            **sections,
        }
        return replace(
            self.present,
            design=design_from(settings, design.bank, design.name),
            written={**settings, "bank": self.present.written["bank"]},
        )

    def with_prices(self, point: Sequence[float]) -> "Family | None":
        """Return this family under priced exposure, if its cap follows counts as that one's does.

        The prices are those of the design at `point`, for the study's own population.
        """
        cap = self.present.design.exposure
        if not isinstance(cap, Eligibility) or self.selection.method == "random":
            return None
        asked = cap.model_dump(include={"max_rate", "markup"})
        asked |= {"method": "priced", "population": _population(self.examinees)}
        own = replace(self, parent=None)
        priced = prepared(own._cell(point, exposure=asked).design).exposure
        assert isinstance(priced, Priced)
        return replace(own, priced=priced)

    def other_criteria(self) -> list["Family"]:
        """List the families that differ from this one in their criterion alone.

        Random selection and a user's own criterion were chosen for reasons that tuning cannot see.
        """
        own, found = self.selection, []
        for method in (m for m in CRITERIA if own.method not in (m, "random", CUSTOM)):
            aim = None if method in UNAIMED else own.at or AIMS[0]
            asked = {"method": method, "at": aim, "per": own.per}
            family = replace(self, selection=Selection.model_validate(asked), parent=self)
            with suppress(CutscoreError):
                family.cell([0.5])
                found.append(family)
        return found

    def limits(self) -> dict[str, int]:
        """Return the length limits. A written minimum stays; otherwise the higher default does."""
        design, usual = self.present.design, ConfidenceInterval.usual_min_items
        rule, written = design.stopping, dict(self.present.written["stopping"]).get("min_items")
        shortest = rule.shortest
        if rule.method == "fixed":  # its minimum is its maximum, and was never a choice
            shortest = max(usual, len(design.content.opening)) + design.pretest_count
        if self.rule in ("aci", "optimal"):
            shortest = max(shortest, usual)
        shortest = max(shortest, design.fewest_by_blueprint)
        if design.stages:
            shortest = min(shortest, route_lengths(design)[0])
        return {"min_items": written or min(shortest, rule.longest), "max_items": rule.longest}


def families(
    present: Cell, examinees: Examinees, target: Target, only: str | None
) -> list[list[Family]]:
    """List, for each rule, a family for each aim that the design allows."""
    if only is not None and only not in RULES:
        raise CutscoreError(f"rule: unknown {only!r}; {suggest(only, RULES)}")
    selection = present.design.selection
    if target.minimise == "minutes" and selection.method != "random" and not present.design.stages:
        selection = selection.model_copy(update={"per": "minute"})
    found, refusals = [], []
    # Each length would need the blueprint solved again, for a rule that is never the shortest.
    usual = [rule for rule in RULES if rule != "fixed" or present.design.programme is None]
    for rule in [only] if only else usual:
        allowed = []
        for aim in AIMS if selection.at else [None]:
            aimed = selection.model_copy(update={"at": aim})
            family = Family(present, examinees, rule, aimed, DIMENSIONS.get(rule, 1))
            try:
                family.cell([0.5])
                allowed.append(family)
            except CutscoreError as error:
                refusals.append(error)
        found += [allowed] if allowed else []
    if not found:
        raise refusals[0]
    return found


def longest_under_cap(design: Design) -> int:
    """Return the most items that tests can average without breaking the exposure cap."""
    cap, unscored = design.exposure_cap or 1.0, design.pretest_count
    if isinstance(design.exposure, SympsonHetter):
        cap *= FULLEST

    def breaks(length: int) -> bool:
        with suppress(ValueError):
            design.pool.check_cap(cap, length - unscored)
            return False
        return True

    return unscored + bisect_left(
        range(unscored + 1, design.stopping.longest + 1), True, key=breaks
    )


@lru_cache(maxsize=64)  # `prepared` remembers no refusal
def _prepared_if_held(design: Design) -> Design | None:
    with suppress(CutscoreError):
        return prepared(design)
    return None


def _optimal(family: Family, strictness: float, lean: float, _: float) -> dict[str, Any]:
    """Return the costs of optimal boundaries, for the study's own population."""
    tilt = 2 * lean - 1
    cost, ratio = _log_between(5, 1e5, strictness), exp(2.3 * (tilt + tilt**3))  # finest near even
    return {
        "population": _population(family.examinees),
        "false_pass_cost": _rounded(max(cost * ratio, 1)),
        "false_fail_cost": _rounded(max(cost / ratio, 1)),
    }


def _population(examinees: Examinees) -> dict[str, float]:
    thetas = examinees.thetas
    mean, sd = (examinees.mean, examinees.sd) if thetas is None else (thetas.mean(), thetas.std())
    return {"mean": _rounded(mean), "sd": _rounded(max(sd, LEAST_PRIOR_SD))}


def _sprt(family: Family, strictness: float, lean: float, _: float) -> dict[str, Any]:
    """Return SPRT settings that vary only α and β.

    Λ is nearly proportional to δ, so α and β can do all that δ could.
    """
    design = family.present.design
    delta = min(
        design.stopping.indifference or USUAL_DELTA, WIDEST_SPRT_DELTA, _widest_delta(design)
    )
    return _ratio_settings(delta, 2 * delta * _log_between(0.3, 40, strictness), lean)


def _glr(family: Family, strictness: float, lean: float, width: float) -> dict[str, Any]:
    """Return GLR settings. The bounds grow with δ, so that δ alone changes the length little."""
    widest = min(0.8, _widest_delta(family.present.design))
    delta = max(_rounded(_log_between(widest / 40, widest, width)), 0.001)
    return _ratio_settings(delta, (2 * delta + 0.25) * _log_between(0.3, 40, strictness), lean)


def _widest_delta(design: Design) -> float:
    """Return the widest δ that fits between the cutscores, and within the range."""
    (low, high), cutscores = design.estimation.range, design.cutscores
    room = min(cutscores[0] - low, high - cutscores[-1], *np.diff(cutscores) / 2)
    return _rounded(0.99 * room)


def _ratio_settings(delta: float, bound: float, lean: float) -> dict[str, Any]:
    """Return the α and β whose bounds on ln LR are ±`bound`, tilted by `lean`."""
    bound = min(bound, MOST_LOG_RATIO)
    upper, lower = (bound * (1 + side * 1.9 * (lean - 0.5)) for side in (1, -1))
    alpha = expm1(lower) / expm1(lower + upper)  # Thompson's Eq. 11 and 12, solved for α and β
    beta = (1 - alpha) * exp(-lower)
    digits = 3 if bound > 0.5 else 6  # α + β nears 1 as the bounds close
    return {"delta": delta, "alpha": _rounded(alpha, digits), "beta": _rounded(beta, digits)}


def _interval(family: Family, strictness: float, *_: float) -> dict[str, Any]:
    outside = 2 * NormalDist().cdf(-_log_between(0.25, 5, strictness))
    return {"confidence": round(1 - _rounded(outside), 10)}


def _fixed(family: Family, strictness: float, *_: float) -> dict[str, Any]:
    design = family.present.design
    needed = (design.time.min_answers or 0) + design.pretest_count, len(design.content.opening)
    shortest = max(family.limits()["min_items"], *needed)
    length = round(_log_between(shortest, max(longest_under_cap(design), shortest), strictness))
    while design.content.if_short == "stop" and length > shortest:  # it must be sure to get there
        if design.pool.is_sure_of_targets(length - design.pretest_count):
            break
        length -= 1
    if design.programme:  # another length would have to be prepared, and might not meet the rules
        length = design.pretest_count + design.scored_lengths[1]
    if design.stages:
        length = route_lengths(design)[1]
    return {"min_items": length, "max_items": length}


def _log_between(low: float, high: float, fraction: float) -> float:
    """Interpolate from `low` to `high` on a log scale."""
    return float(low * (high / low) ** fraction)


def _rounded(value: float, digits: int = 3) -> float:
    """Round to a few significant digits, since people will read the design."""
    return float(f"{value:.{digits}g}")


RULES: dict[str, Callable[[Family, float, float, float], dict[str, Any]]] = {
    "optimal": _optimal,
    "sprt": _sprt,
    "glr": _glr,
    "aci": _interval,
    "fixed": _fixed,
}
