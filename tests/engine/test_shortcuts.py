"""Work that is skipped for speed changes no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

from cutscore import Session
from cutscore.compiler.plan import latest_revision, plan_for
from cutscore.kernels.data import NONE, OTHER_ENDINGS
from cutscore.preparation.designs import prepared
from cutscore.simulation import Behaviour, memo_for, simulate_cohort, standard_normal
from tests.blueprints import RANGES, attributed_items, blueprinted
from tests.designs import make_design, priced_by_hand, varied_bank
from tests.logs import decide_again
from tests.strategies import designs

SPRT = {"method": "sprt", "delta": 0.3, "max_items": 30}
FIELDS = "length", "category", "reason", "theta", "se", "time_ms", "exposure", "items"


def check_memo(design, **options):
    thetas = standard_normal(1, 0, 300)
    recalled, stepped = (
        simulate_cohort(design, 1, 0, thetas, keep_paths=True, keep_statistics=keep, **options)
        for keep in (False, True)  # a statistic at every length takes every step
    )
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(recalled, field), getattr(stepped, field), field)
    return recalled


@settings(max_examples=60)
@given(designs())
def test_recalled_steps_give_the_same_tests_as_steps_that_are_taken(design):
    seconds = np.full(len(design.item_ids), 60.0)
    check_memo(design, behaviour=Behaviour(seconds=seconds, speed_sd=0.3, residual_sd=0.5))


@pytest.mark.parametrize("ending", [{"se": 0.55}, {"min_information": 0.3, "min_items": 3}])
def test_recalled_steps_miss_no_other_ending(ending):
    design = make_design(bank=varied_bank(8, 60, ("3PL",)), stopping=SPRT | ending)
    reasons = check_memo(design).reason
    assert OTHER_ENDINGS[next(iter(ending))] in reasons


@pytest.mark.parametrize(("at", "branches"), [("cutscore", 1), ("estimate", 2)])
def test_a_memo_neither_serves_nor_learns_from_those_who_lack_answers(at, branches):
    bank = varied_bank(8, 60, ("3PL",))
    design = make_design(bank=bank, stopping=SPRT, selection={"method": "fisher", "at": at})
    answers = np.random.default_rng(1).integers(-1, 2, (300, 60), np.int8)
    for options in ({"answers": answers}, {}, {"answers": answers, "impute": True}) * 2:
        check_memo(design, **options)
    memo = memo_for(design, latest_revision())
    assert memo.branches == branches
    assert (memo.items[:7] != NONE).all()


@pytest.mark.parametrize(
    ("slope", "estimation"),
    [
        ((0.5, 2), {}),
        ((0.3, 6), {"prior": {"mean": 1, "sd": 3}}),  # wider than any normal, and then lopsided
        ((1, 1), {"range": [-1, 1]}),  # piled against an end
    ],
)
def test_weighted_fisher_finds_the_best_of_many_items(slope, estimation):
    design = make_design(
        bank=varied_bank(5, 1500, ("3PL",), slope=slope),
        selection={"method": "weighted-fisher"},
        estimation=estimation,
        stopping={"method": "fixed", "max_items": 20},
    )
    plan, random = plan_for(design), np.random.default_rng(2)
    for right in (0, 0.3, 0.5, 0.7, 0.9, 1):
        session, given_items = Session(design, 0), []
        weights = plan.estimator.prior * plan.estimator.moments[0]
        while session.item:
            values, item = plan.selector.criterion @ weights, design.bank.index[session.item]
            assert values[item] == approx(np.delete(values, given_items).max(), rel=3e-8, abs=0)
            session.respond(score := int(random.random() < right))
            weights = weights * plan.tables.probability[2 * item + score]
            given_items.append(item)


def test_weighted_fisher_settles_a_chain_of_near_ties_in_order_of_peak_information():
    """Each is tied with its neighbours alone. In order of value, the winner would be T0."""
    items = [{"id": f"T{k}", "a": 1, "b": 0.57 - 4e-8 * k} for k in range(3)]
    design = make_design(
        bank={"items": items, "D": 1},
        selection={"method": "weighted-fisher"},
        stopping={"method": "fixed", "max_items": 1},
    )
    assert Session(design, 0).item == "T2"


def is_alike_by_kinds(design, seed, monkeypatch):
    """Whether walking kinds gives the tests and the swaps that valuing every item does."""
    design, thetas = prepared(design), 1.5 * standard_normal(seed, 0, 200)

    def run(design):
        paths = simulate_cohort(design, seed, 0, thetas, keep_paths=True).items.tolist()
        session = Session(design, seed, clock_ms=lambda: 0, excluded=design.bank.ids[20:60:3])
        while session.item:
            session.respond(len(session.events) % 2)
        assert decide_again(design, session.events) == (0, None, "")
        return len(plan_for(design).blueprint.kinds) > 0, paths, session.events[1:]

    has_kinds, *valued = run(design)
    for name, value in {"FEWEST_FOR_KINDS": 0, "UNITS_PER_KIND": 0, "UNITS_PER_BAND": 6}.items():
        monkeypatch.setattr(f"cutscore.compiler.kinds.{name}", value)
    assert not has_kinds
    return run(design.revised(name="walked")) == (True, *valued)


@pytest.mark.parametrize("seed", range(12))
def test_walking_kinds_changes_no_choice_under_counts(seed, monkeypatch):
    items, caps = attributed_items(150, seed=seed % 2), [None, priced_by_hand(140, max_rate=0.3)]
    items[3]["enemies"], items[149]["enemies"] = "M4", "M5"
    rules = [*RANGES, {"include": 'id == "M7"'}, {"exclude": "dok == 1 & words > 80"}]
    design, _ = blueprinted(
        rules,
        items,
        stopping={"method": "aci", "min_items": [14, 26][seed % 2], "max_items": 26},
        content={"opening": ["M9"]},
        pretest={"items": ["M149", "T1", "T2"], "count": 2},
        selection={"at": ["estimate", "cutscore"][seed // 6]},
        exposure=[*caps, {"method": "randomesque", "size": 4}][seed % 3],
    )
    assert is_alike_by_kinds(design, seed, monkeypatch)


@pytest.mark.parametrize(
    ("rules", "sets"),
    [
        ([{"mean": "words", "range": [40, 45]}, {"all_or_none": 'id %in% c("M1", "M2")'}], 0),
        ([{"sum": "words", "range": [300, 500]}], 0),
        ([{"order": "words"}], 0),
        ([{"of": "sets", "count": [1, 9]}], 15),
        ([{"of": "sets", "count": [2, 9]}, {"size": [2, 4]}], 15),
    ],
)
def test_walking_kinds_changes_no_choice_under_other_rules(rules, sets, monkeypatch):
    design, _ = blueprinted(
        [{"where": 'area == "A"', "count": [2, 6]}, *rules],
        attributed_items(100, sets),
        stopping={"method": "aci", "min_items": 8, "max_items": 12},
        exposure=priced_by_hand(99, max_rate=0.6),
    )
    assert is_alike_by_kinds(design, 1, monkeypatch)
