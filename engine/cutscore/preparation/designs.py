"""Prepare a design: store in it what only a solver or a simulation can find."""

from threading import Condition
from typing import Any

from cachetools import LRUCache, cached

from cutscore.compiler.admission import in_255ths
from cutscore.design.design import Design
from cutscore.preparation.assembly import solved
from cutscore.preparation.boundaries import find_boundaries, unstopped_paths
from cutscore.preparation.centring import centred
from cutscore.preparation.exposure import (
    chances_for_cap,
    chances_for_rate,
)
from cutscore.preparation.prices import MARKUP, with_prices, with_safe_prices
from cutscore_schemas.design.constraints import Priced, SympsonHetter
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.stopping import Optimal


def prepared(design: Design) -> Design:
    """Return the design with its assembly or form, boundaries, chances, prices or offsets.

    A design that needs none, or already has them, comes back as it is.
    """
    needs_none = design.is_prepared and not isinstance(design.exposure, SympsonHetter | Priced)
    ready = design if needs_none else _prepare(design)
    return centred(ready) if design.may_centre else ready


@cached(LRUCache(1024), condition=Condition())
def _prepare(design: Design) -> Design:
    design = solved(design)
    if isinstance(design.stopping, Optimal) and design.stopping.boundaries is None:
        design = _with_boundaries(design, design.stopping)
    if isinstance(design.exposure, SympsonHetter):
        design = _with_admission(design, design.exposure)
    if isinstance(design.exposure, Priced):
        design = _with_prices(design, design.exposure)
    return design


def _with_admission(design: Design, exposure: SympsonHetter) -> Design:
    """Add Sympson-Hetter chances, unless those in the design were found for these very settings."""
    asked = exposure.model_dump(exclude={"admission", "calibrated_for"})
    digest = _digest(design, asked)
    if exposure.admission is not None and exposure.calibrated_for in (None, digest):
        return design
    population = exposure.population or design.estimation.population
    chances = chances_for_cap(design.revised(exposure=None), exposure.max_rate, population)
    below_one = {
        item: round(chance, 4)
        for item, chance in zip(design.bank.ids, chances.tolist(), strict=True)
        if chance < 1
    }
    return design.revised(exposure={**asked, "admission": below_one, "calibrated_for": digest})


def _with_prices(design: Design, exposure: Priced) -> Design:
    """Add a markup and prices, unless those in the design were found for these very settings."""
    asked = _unpriced(exposure)
    digest = _digest(design, asked)
    if exposure.prices is not None and exposure.calibrated_for in (None, digest):
        given = exposure.model_dump() | {"markup": asked["markup"]}
        return design if exposure.markup else design.revised(exposure=given)
    population = exposure.population or design.estimation.population
    priced = with_safe_prices(design.revised(exposure=asked), population)
    return priced.revised(exposure=priced.settings()["exposure"] | {"calibrated_for": digest})


def _unpriced(exposure: Priced) -> dict[str, Any]:
    """Return the settings that prices are found for."""
    asked = exposure.model_dump(exclude={"rate", "calibrated_for"})
    return asked | {"markup": (exposure.markup or MARKUP).model_dump(), "prices": {}}


def _digest(design: Design, exposure: dict[str, Any]) -> str:
    selection = design.settings()["selection"] | {"offsets": None}  # which are found afterwards
    return design.revised(exposure=exposure, selection=selection, name="-").digest[:16]


def _with_boundaries(design: Design, rule: Optimal) -> Design:
    """Replace an optimal rule's costs with the boundaries that they lead to."""
    assert rule.false_pass_cost and rule.false_fail_cost
    costs, population = (rule.false_pass_cost, rule.false_fail_cost), rule.population
    population = population or design.estimation.population
    cap = design.exposure_cap
    uncapped = design.revised(exposure=None) if cap else design
    limits = rule.model_dump(exclude={"false_pass_cost", "false_fail_cost"})
    never = [(0.0, 1.0)] * design.scored_lengths[1]
    unending = limits | dict.fromkeys(rule.other_endings) | {"threshold": 0.5, "boundaries": never}
    endless = uncapped.revised(stopping=unending)
    if design.stages:  # only the ends of modules are places to stop
        endless = endless.revised(stages=design.stages.model_dump() | {"turn": "module"})
    admission = None
    if isinstance(design.exposure, Priced):
        unpriced = _unpriced(design.exposure)
        priced, admission = _usual_prices(_ordinary(endless).revised(exposure=unpriced), population)
        endless = endless.revised(exposure=unpriced | {"prices": priced.prices})
    elif cap:
        admission = _usual_admission(_ordinary(endless), cap, population)
    boundaries = find_boundaries(unstopped_paths(endless, population, admission), *costs)
    threshold = costs[0] / sum(costs)
    return design.revised(stopping={**limits, "threshold": threshold, "boundaries": boundaries})


def _ordinary(endless: Design) -> Design:
    """Return a design with an ordinary rule, on which to imitate a cap for the endless tests.

    A cap's effect depends on test length. The rule ignores the costs, so that one set of paths
    serves any costs.
    """
    limits = endless.stopping.model_dump(include={"min_items", "max_items"})
    return endless.revised(stopping={"method": "aci", **limits})


@cached(LRUCache(8), condition=Condition())
def _usual_prices(design: Design, population: Prior) -> tuple[Design, bytes]:
    assert design.exposure_cap
    priced, chances = with_prices(design, population, design.exposure_cap)
    return priced, chances.tobytes()


@cached(LRUCache(8), condition=Condition())
def _usual_admission(design: Design, max_rate: float, population: Prior) -> bytes:
    return in_255ths(chances_for_rate(design, max_rate, population)).tobytes()
