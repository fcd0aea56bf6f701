"""A design's settings put to its bank, and the plain functions that complete them."""

from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, Self, cast

import msgpack
import numpy as np
from pydantic import InstanceOf

from cutscore.blueprints.panels import Panels, make_panels
from cutscore.blueprints.pool import NO_AREA, Pool, make_pool
from cutscore.blueprints.programme import Assembled, Programme, make_programme, open_assembly
from cutscore.irt import models
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.constraints import DAY_MINUTES, Priced, SympsonHetter, in_ms
from cutscore_schemas.design.estimation import THETA_SCALE, Prior, Scale
from cutscore_schemas.design.selection import CUSTOM, Selection
from cutscore_schemas.design.settings import MAX_CUTSCORES, Settings
from cutscore_schemas.design.stopping import ENOUGH_ITEMS, MAX_TEST_LENGTH, USUAL_DELTA, Optimal
from cutscore_schemas.errors import CutscoreError

BY_MODULE = Selection(at="estimate")  # the selection of any design with stages
WIDEST_SD = 4.0  # of a neutral population; over the usual range it is all but flat
LONGEST_CENTRED = 64  # items; in a longer test, under a tenth tie on any one score
TIGHT_CAP = 0.5  # under which tests differ enough to break up tied results
SLOPE_REACH = 0.25  # either side of a cutscore, over which the slope of information is taken

_KEYS = tuple(Settings.model_fields)


class Draft(Settings):
    """Settings with their bank, and what follows from the two. They may not yet fit together.

    Reading `pool`, `programme`, `assembled` or `panels` raises ValueError if they do not.
    """

    bank: InstanceOf[Bank]

    def __init__(self, /, **_: Any) -> None:
        raise CutscoreError("make a design with cutscore.load_design, which checks it")

    @classmethod
    def of(cls, settings: Settings, bank: Bank, **changes: Any) -> Self:
        """Put settings to a bank, with some tables changed. Nothing is checked."""
        return cast(Self, cls.model_construct(bank=bank, **_tables(settings) | changes))

    def replaced(self, **changes: Any) -> "Draft":
        """Return an unchecked copy with some tables changed."""
        return Draft.of(self, self.bank, **changes)

    @cached_property
    def pool(self) -> Pool:
        return make_pool(self.bank, self.content, self.pretest)

    @cached_property
    def programme(self) -> Programme | None:
        """What the scored items of each test must meet, if anything has to be planned."""
        is_planned = self.content.targets and (self.stages or self.content.if_short == "plan")
        if not (self.blueprint or self.sets or is_planned):
            return None
        return make_programme(self.bank, self.pool, self.blueprint, self.sets)

    @cached_property
    def assembled(self) -> Assembled | None:
        """The programme with its shadow tests and prices, once it has been prepared."""
        if self.programme is None or self.assembly is None or self.stages:
            return None
        return open_assembly(self.programme, self.assembly)

    @cached_property
    def panels(self) -> Panels | None:
        """Its modules and routes, if it has stages and any form has been assembled."""
        return make_panels(self.bank, self.pool, self.stages) if self.stages else None

    @cached_property
    def bank_to_select_by(self) -> Bank:
        """The bank as selection sees it. An item that seems easier is given where θ is lower."""
        if not (self.selection.offsets and self.selection.takes_offsets):
            return self.bank
        thetas, offsets = np.transpose(sorted(self.selection.offsets))
        difficulty = np.nanmean(self.bank.b, axis=1, keepdims=True)
        return replace(self.bank, b=self.bank.b - np.interp(difficulty, thetas, offsets))

    @property
    def scored_lengths(self) -> tuple[int, int]:
        """The fewest and the most scored items that the stopping rule allows."""
        unscored = self.pretest_count
        return self.stopping.shortest - unscored, self.stopping.longest - unscored

    @property
    def fewest_to_decide(self) -> int:
        """The scored items after which a test that runs out of them has ended as it should."""
        shortest, longest = self.scored_lengths
        return min(max(shortest, self.stopping.fewest_to_force), longest)

    @property
    def fewest_by_blueprint(self) -> int:
        """The shortest test, with its pretest items, that a rule on all the items allows; or 0."""
        lengths = self.blueprint.lengths if self.blueprint else ()
        return max((least + self.pretest_count for least, _ in lengths), default=0)

    @cached_property
    def assembly_digest(self) -> str:
        """A digest of all that `assembly` is found from."""
        parts = self._dumped({"blueprint", "sets"})
        pool, aim = self.pool, (self.estimation.range, self.selection.per)
        listed = pool.ids[len(self.bank) :], pool.areas.tolist(), pool.shares, pool.opening.tolist()
        packed = msgpack.packb([self.bank.digest, parts, listed, self.scored_lengths, aim])
        return sha256(packed).hexdigest()[:16]

    @cached_property
    def form_digest(self) -> str:
        """A digest of all that a form is assembled from."""
        rules = self._dumped({"blueprint", "sets", "content", "pretest"})
        aim = self.cutscores or self.estimation.first_theta, self.stages and self.stages.form
        offsets = self.selection.offsets or ()
        return sha256(msgpack.packb([self.bank.digest, rules, aim, *offsets])).hexdigest()[:16]

    @cached_property
    def limits_ms(self) -> tuple[int | None, int | None, int]:
        """The time limit, the silence that counts as abandonment, and the longest pause."""
        limit, abandon = self.time.limit_minutes, self.time.abandon_minutes
        pause_ms = in_ms(self.time.max_pause_minutes or DAY_MINUTES)
        return in_ms(limit) if limit else None, in_ms(abandon) if abandon else None, pause_ms

    @property
    def reporting_scale(self) -> Scale:
        """The scale of reported scores, which is θ itself unless the design has another."""
        return self.scale or THETA_SCALE

    @property
    def pretest_count(self) -> int:
        return self.pretest.count if self.pretest else 0

    @property
    def available(self) -> int:
        """The most items that one session could be given."""
        return int((self.pool.areas != NO_AREA).sum()) + self.pretest_count

    @property
    def exposure_cap(self) -> float | None:
        """The most of the examinees who may be given one item, if the design sets a limit."""
        return getattr(self.exposure, "max_rate", None)

    @property
    def prices(self) -> dict[str, float]:
        """The price of each item that has one. With none, a priced design holds a lottery."""
        return getattr(self.exposure, "prices", None) or {}

    @property
    def rule_prior(self) -> Prior | None:
        """The prior of a rule that stops on the posterior, if it is not the estimator's."""
        return getattr(self.stopping, "population", None)

    @property
    def decided_with_prior(self) -> Literal["every test", "time-outs"] | None:
        """The tests whose category the estimator's prior helps to decide."""
        rule, is_pulled = self.stopping, bool(self.cutscores) and self.estimation.uses_prior
        if (rule.needs_posterior and not self.rule_prior) or (rule.needs_estimate and is_pulled):
            return "every test"
        return "time-outs" if self.time.at_limit == "estimate" and is_pulled else None

    @property
    def is_prepared(self) -> bool:
        """Whether all that has to be found by simulation or by a solver is stored in it."""
        return not (
            (isinstance(self.exposure, SympsonHetter) and self.exposure.admission is None)
            or (isinstance(self.exposure, Priced) and not self.exposure.is_prepared)
            or (isinstance(self.stopping, Optimal) and self.stopping.boundaries is None)
            or (self.panels is None if self.stages else self.programme and self.assembly is None)
        )

    @property
    def item_ids(self) -> tuple[str, ...]:
        """Every item that a session can be given."""
        return self.pool.ids

    def settings(self) -> dict[str, Any]:
        """Return everything but the bank, with no default left implicit."""
        return self._dumped()

    def _dumped(self, keys: set[str] | None = None) -> dict[str, Any]:
        # As plain `Settings`, since each class that pydantic dumps takes it some 20 ms to set up.
        settings = Settings.model_construct(**_tables(self))
        return settings.model_dump(mode="json", include=keys, exclude_none=True)


def drafted(settings: Settings, bank: Bank) -> Draft:
    """Put settings to their bank, and move cutscores that are given as scores to θ."""
    scale = settings.scale
    if scale is None or scale.cutscores is None:
        return Draft.of(settings, bank)
    if settings.cutscores or len(scale.cutscores) > MAX_CUTSCORES:
        raise ValueError(f"scale.cutscores: give up to {MAX_CUTSCORES}, here or on θ but not both")
    cutscores = tuple(map(scale.theta_of, scale.cutscores))
    return Draft.of(
        settings, bank, cutscores=cutscores, scale=scale.model_copy(update={"cutscores": None})
    )


def completed(draft: Draft) -> Draft:
    """Fill in each key that is left open and follows from the others, or from the bank.

    A stored design has every key that its release knew, so this changes none of its settings.
    """
    selection = draft.selection
    if draft.stages:
        compatible, balanced = route_lengths(draft)
        selection = BY_MODULE if selection == Selection() else selection
    else:
        compatible = draft.pool.most_without_enemies + draft.pretest_count
        balanced = draft.stopping.max_items or _longest_in_balance(draft)
    stopping = draft.stopping.completed(balanced, compatible)
    if _could_decide_too_soon(draft):
        shortest = min(ENOUGH_ITEMS, stopping.longest, compatible)
        stopping = stopping.model_copy(update={"min_items": shortest})
    aim = stopping.usual_aim
    if aim == "estimate" and isinstance(draft.exposure, Priced) and draft.cutscores:
        aim = aim if draft.estimation.is_alt else "midway"  # prices spare the cutscore's items
    return draft.replaced(
        labels=draft.labels or _usual_labels(len(draft.cutscores)),
        selection=selection.completed(aim, stopping.indifference or USUAL_DELTA),
        estimation=draft.estimation.completed(),
        stopping=stopping,
        time=draft.time.completed(),
        assembly=None if draft.stages else draft.assembly,  # shadow tests are for adaptive tests
    )


def _could_decide_too_soon(draft: Draft) -> bool:
    """Tell whether `precision` needs a floor on its length, to pass half at each cutscore.

    A loose `se` ends a test after a few items, and soonest on the side of the cutscore where the
    bank is richer, so that even `mue` leans. A design with pretest items must state its own floor.
    """
    rule, decides_by_mue = draft.stopping, draft.cutscores and draft.estimation.method == "mue"
    return bool(decides_by_mue and rule.target_se and not (rule.min_items or draft.pretest))


def unbiased_settings(draft: Draft) -> dict[str, dict[str, Any]]:
    """Return, by table, the keys that keep a prior out of a new design's decisions.

    A prior pulls θ towards its mean, and so moves the passing standard away from the cutscore.
    There are none if the author has asked for a prior, or for an estimator that uses one.
    """
    estimation, rule, cutscores = draft.estimation, draft.stopping, draft.cutscores
    named, found = estimation.model_fields_set, dict[str, dict[str, Any]]()
    if not cutscores or "prior" in named or ("method" in named and estimation.uses_prior):
        return found
    if "method" not in named and (rule.needs_estimate or draft.time.at_limit == "estimate"):
        found["estimation"] = {"method": "mue"}
    if rule.needs_posterior and not draft.rule_prior:
        found["stopping"] = {"population": neutral_population(draft)}
    return found


def asks_for_a_standard(written: Draft) -> bool:
    """Tell whether an author has named a prior, or an estimator that need not pass half."""
    estimation, named = written.estimation, written.estimation.model_fields_set
    is_named = "method" in named and estimation.method != "mue"
    return is_named or "prior" in named or bool(written.rule_prior)


def is_even_handed(design: Draft) -> bool:
    """Tell whether the stopping rule's errors or costs favour neither side of a cutscore."""
    rule = design.stopping
    return rule.method != CUSTOM and rule.bounds(0).middle == 0.5 * rule.needs_posterior


def can_be_centred(design: Draft) -> bool:
    """Tell whether aiming its items might bring a design's standard to the cutscores.

    It must be short, choose its own items, and give many people the same ones.
    """
    selection = design.selection
    chooses_items = not design.stages or isinstance(design.stages.form, int)
    is_aimed = chooses_items and selection.takes_offsets and not selection.offsets
    is_coarse = (
        design.scored_lengths[1] <= LONGEST_CENTRED and (design.exposure_cap or 1) > TIGHT_CAP
    )
    return bool(design.cutscores) and is_even_handed(design) and is_aimed and is_coarse


def neutral_population(draft: Draft) -> Prior:
    """Return a prior under which those at a cutscore seem above it as often as below.

    Jeffreys' prior, √I, does that, where I is the information of the best test that the bank can
    give at each θ. This is the normal prior with its slope at the lowest and highest cutscores.
    """
    ends = np.array([draft.cutscores[0], draft.cutscores[-1]])
    information = models.information(draft.bank, [*(ends - SLOPE_REACH), *(ends + SLOPE_REACH)])
    best = np.sort(information, axis=0)[-draft.stopping.longest :].sum(axis=0) + 1e-12
    slopes = np.clip(np.log(best[2:] / best[:2]) / (4 * SLOPE_REACH), -1, 1)
    variance = np.clip(np.ptp(ends) / max(slopes[0] - slopes[1], 1e-6), 1, WIDEST_SD**2)
    mean = np.clip(ends.mean() + variance * slopes.mean(), *draft.estimation.range)
    return Prior(mean=round(float(mean), 2) + 0.0, sd=round(float(variance) ** 0.5, 2))


def without_stale_form(draft: Draft) -> Draft:
    """Drop an assembled form if the design has been edited since it was found."""
    stages = draft.stages
    if stages and stages.assembled and stages.assembled.prepared_for != draft.form_digest:
        return draft.replaced(stages=stages.model_copy(update={"assembled": None}))
    return draft


def without_stale_assembly(draft: Draft) -> Draft:
    """Drop a completed draft's `[assembly]` if the design has been edited since it was found."""
    if draft.assembly and draft.assembly.prepared_for != draft.assembly_digest:
        return draft.replaced(assembly=None)
    return draft


def route_lengths(design: Draft) -> tuple[int, int]:
    """Count the items on the shortest and the longest route, even of a form yet to be assembled."""
    assert design.stages
    if design.panels is None:
        assert isinstance(design.stages.form, int)
        return design.stages.form, design.stages.form
    if design.panels.lengths[1] > MAX_TEST_LENGTH:
        raise ValueError(f"stages: a route has more than {MAX_TEST_LENGTH:,} items")
    return design.panels.lengths


def _longest_in_balance(draft: Draft) -> int:
    """Return the most items that a test can have while every area keeps its share."""
    scored = draft.pool.most_in_balance(MAX_TEST_LENGTH)
    longest = min(scored + draft.pretest_count, MAX_TEST_LENGTH)
    # An area so small that it would leave only a stub of a test is refused, not fitted.
    return max(longest, min(ENOUGH_ITEMS, draft.available // 2))


def _tables(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in _KEYS}


def _usual_labels(cutscores: int) -> tuple[str, ...]:
    if cutscores < 2:
        return ("fail", "pass") if cutscores else ()
    return tuple(f"level {category}" for category in range(cutscores + 1))
