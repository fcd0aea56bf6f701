"""Lay out the prices of priced exposure, and rank the items by what is left of their value."""

from itertools import pairwise
from math import ceil

import numpy as np

from cutscore.compiler.ranking import listed
from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.kernels.blueprints.data import Ranking
from cutscore.kernels.data import AIMS, Plan, Pricing
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.constraints import Priced

MOST_ENTRIES = 2**21  # of the rankings of all tiers, unless one alone has more


def compile_pricing(design: Design, rankings: Ranking, longest: int) -> Pricing:
    """Compile a design's prices and markups, with the selector's rankings as the only tier."""
    aim, exposure = design.selection.at, design.exposure
    if isinstance(exposure, Priced) and (aim, design.stopping.usual_aim) == ("midway", "estimate"):
        aim = "estimate"  # with no prices to spare the cutscore's items, a lottery needs that
    if not (isinstance(exposure, Priced) and design.prices and (markup := exposure.markup)):
        return Pricing(rankings[None], AIMS.index(aim))
    prices = np.array([design.prices.get(item, 0.0) for item in design.bank.ids])
    if programme := design.programme:
        firsts = programme.first_items[programme.leads[: len(prices)]]
        prices = np.bincount(firsts, prices, len(prices)).astype(float)
    answers, most = np.arange(longest + 1), design.scored_lengths[1]
    return Pricing(
        rankings=rankings[None],
        unpriced_aim=AIMS.index(aim),
        prices=prices,
        markups=np.exp(markup.step * np.arange(markup.steps + 1)),
        by_length=markup.early * np.log(most / (answers + 1)) / markup.step,
        per_z_squared=(markup.clear + markup.late * answers / most) / markup.step,
        scarce=float(markup.scarce),
        score_terms=_score_terms(design),
        tiers=np.zeros(markup.steps + 1, np.int64),
    )


def with_tiers(plan: Plan) -> Plan:
    """Rank the items by value less price, at as many markups as there is room for.

    That changes no choice. It spares a scan all the items that are too dear for the examinee.
    """
    pricing, lists = plan.pricing, plan.selector.rankings
    if not pricing.prices.any():
        return plan
    levels = len(pricing.markups)
    in_tier = ceil(levels / max(MOST_ENTRIES // lists.size, 1))
    markups = pricing.markups[::in_tier]
    tiers = [_less(lists, markup * pricing.prices, plan.content.first_rank) for markup in markups]
    pricing = pricing._replace(
        rankings=np.array([lists, *tiers]),
        ranked_markups=np.append(0.0, markups),
        tiers=1 + np.arange(levels) // in_tier,
    )
    return plan._replace(pricing=pricing)


def _less(lists: Ranking, charges: Floats, first_rank: Ints) -> Ranking:
    """Take each item's charge off its upper bounds, and sort each area of each list again."""
    bounds = lists["upper_bound"] - charges[lists["item"]]
    order = np.hstack([low + np.argsort(-bounds[:, low:end]) for low, end in pairwise(first_rank)])
    return listed(np.take_along_axis(lists["item"], order, 1), np.take_along_axis(bounds, order, 1))


def _score_terms(design: Design) -> Floats:
    """Return what each score adds to ℓ′ and to I at each cutscore, as [row, pairs]."""
    bank, cutscores = design.bank, design.cutscores
    information = models.information(bank, cutscores).repeat(bank.top_scores + 1, axis=0)
    terms = np.stack([models.curves(bank, cutscores).gradient, information], axis=2)
    return terms.reshape(len(terms), 2 * len(cutscores))
