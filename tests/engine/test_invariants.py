"""What holds for every combination of methods and constraints."""

from dataclasses import replace
from itertools import combinations

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from cutscore import CutscoreError, Session
from cutscore.compiler.admission import admission_now
from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.irt.criteria import CRITERIA
from cutscore.kernels.data import REASONS, new_workspace
from cutscore.kernels.simulation import BLOCK
from cutscore.session.reducer import decide
from cutscore.session.stepping import candidates
from cutscore.simulation import (
    AS_THE_BANK_SAYS,
    Behaviour,
    curves_of,
    simulate_cohort,
    standard_normal,
)
from cutscore.state import INITIAL, replay
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.selection import typical_seconds
from cutscore_schemas.session.commands import RecordResponse, StartSession
from cutscore_schemas.stored import log
from tests.designs import make_design, of_type
from tests.logs import decide_again
from tests.strategies import designs, staged_designs
from tests.studies import simulate_log

seeds = st.integers(0, 2**63 - 1)
COHORT = 6


def cohort_logs(design, seed, behaviour=AS_THE_BANK_SAYS):
    thetas = 1.5 * standard_normal(seed, 0, COHORT)
    logs = [simulate_log(design, seed, e, thetas[e], thetas[:e], behaviour) for e in range(COHORT)]
    return thetas, logs


def unruly(design):
    """Examinees who take time, and depart from the bank in every way."""
    bank, items = design.bank, np.arange(len(design.bank))
    return Behaviour(
        curves=curves_of(replace(bank, b=bank.b - 0.3)),
        leaked=items % 7 == 0,
        known_to=0.5,
        groups=items % 5 - 1,
        group_sd=0.6,
        seconds=np.resize(typical_seconds(bank), len(design.item_ids)),
        speed_sd=0.3,
        residual_sd=0.5,
        time_factor=1.25,
    )


@settings(max_examples=350)
@given(designs() | staged_designs(), seeds, st.booleans())
def test_what_is_simulated_is_what_is_delivered_and_passes_audit(design, seed, is_unruly):
    behaviour = unruly(design) if is_unruly else AS_THE_BANK_SAYS
    thetas, logs = cohort_logs(design, seed, behaviour)
    simulated = simulate_cohort(design, seed, 0, thetas, behaviour=behaviour, keep_paths=True)
    stored = Design.from_stored(design.stored, Bank.from_stored(design.bank.stored))
    for e, events in enumerate(logs):
        state = replay(events)
        answered = [design.pool.index[x.item] for x in of_type(events, "ResponseRecorded")]
        assert answered == [*simulated.items[e, : simulated.length[e]]]
        category = simulated.category[e]
        assert state.outcome.category == (None if category < 0 else category)
        assert events[-1].time_ms >= simulated.time_ms[e]
        assert state.outcome.reason == REASONS[simulated.reason[e]]
        if state.estimate:
            assert (state.outcome.theta, state.outcome.se) == (simulated.theta[e], simulated.se[e])
        assert decide_again(stored, list(log.decode(log.encode(events)[0]))) == (0, None, "")


@settings(max_examples=150)
@given(designs(), seeds, st.sampled_from([3, 6, 12, 25, 55]), st.booleans())
def test_missing_answers_exclusions_and_withdrawals_end_a_test_alike(
    design, seed, usable, withdraw
):
    random, bank = np.random.default_rng(seed), design.bank
    answers = np.full(len(bank), -1, np.int8)
    kept = random.choice(len(bank) - 2, usable, replace=False)
    answers[kept] = random.integers(0, bank.top_scores[kept] + 1)
    post_hoc = simulate_cohort(design, seed, 0, np.zeros(1), answers=answers[None], keep_paths=True)
    length, missing = post_hoc.length[0], tuple(np.array(bank.ids)[answers < 0].tolist())

    split = random.integers(len(missing)) if withdraw else len(missing)
    barred = {"excluded": missing[:split], "withdrawn": missing[split:]}
    start = StartSession(session="s", seed=seed, admission=admission_now(design), **barred)
    # As a recorded start, since a new one is refused unless it is sure of a decision.
    events = decide(design, INITIAL, start.model_copy(update={"revision": 1}))
    for score in post_hoc.scores[0, :length].tolist():
        state = replay(events)
        answer = RecordResponse(position=state.position, item=state.item, score=score)
        events += decide(design, state, answer)
    state = replay(events)
    assert [design.pool.index[item] for item in state.items] == [*post_hoc.items[0, :length]]
    assert state.outcome.reason == REASONS[post_hoc.reason[0]]
    assert state.outcome.category == (None if post_hoc.category[0] < 0 else post_hoc.category[0])
    assert decide_again(design, events) == (0, None, "")


@settings(max_examples=150)
@given(designs(), seeds)
def test_every_constraint_holds_unless_it_is_recorded_as_giving_way(design, seed):
    bank, targets = design.bank, design.content.targets
    column = lambda name: dict(zip(bank.ids, bank.attributes.get(name, ()), strict=False))  # noqa: E731
    enemy, area = column("enemies"), column("content")
    pretest = design.pretest.items if design.pretest else ()
    for events in cohort_logs(design, seed)[1]:
        issued = of_type(events, "ItemAdministered")
        items = [event.item for event in issued]
        gave_way = {constraint for event in issued for constraint in event.gave_way}
        assert len(set(items)) == len(items)
        assert design.stopping.min_items <= len(items) <= design.stopping.max_items
        assert not any(enemy.get(a) == b or enemy.get(b) == a for a, b in combinations(items, 2))
        assert tuple(items[: len(design.content.opening)]) == design.content.opening
        assert [event.role == "pretest" for event in issued] == [i in pretest for i in items]
        scored = [area[item] for item in items if item not in pretest]
        assert len(items) - len(scored) == design.pretest_count
        for name, percent in targets.items() if "content" not in gave_way else ():
            assert abs(scored.count(name) - percent / 100 * len(scored)) <= (1 if percent else 0)


@settings(max_examples=80)
@given(staged_designs(), seeds, st.sets(st.integers(1, 48), max_size=6))
def test_a_staged_test_is_whole_modules_of_a_route_less_what_is_barred(design, seed, numbers):
    barred, ids = tuple(f"M{n}" for n in sorted(numbers)), design.pool.ids
    answers = np.random.default_rng(seed).integers(0, 2, len(design.bank), np.int8)
    answers[[n - 1 for n in numbers]] = -1
    post_hoc = simulate_cohort(design, seed, 0, np.zeros(1), answers=answers[None], keep_paths=True)
    start = StartSession(session="s", seed=seed, excluded=barred[::2], withdrawn=barred[1::2])
    try:
        events = decide(design, INITIAL, start)
    except CutscoreError as error:
        assert "needs half" in str(error)
        return
    for score in post_hoc.scores[0, : post_hoc.length[0]].tolist():
        state = replay(events)
        answer = RecordResponse(position=state.position, item=state.item, score=score)
        events += decide(design, state, answer)
    state = replay(events)
    assert state.items in {
        tuple(ids[i] for module in route[:stages] for i in module.items if ids[i] not in barred)
        for route in design.panels.routes
        for stages in range(1 if state.outcome.reason == "rule" else len(route), len(route) + 1)
    }
    assert [design.pool.index[item] for item in state.items] == [
        *post_hoc.items[0, : post_hoc.length[0]]
    ]
    assert state.outcome.category == post_hoc.category[0]
    assert decide_again(design, events) == (0, None, "")


@settings(max_examples=60)
@given(designs(), seeds)
def test_a_scan_that_stops_early_finds_what_a_full_one_does(design, seed):
    events = cohort_logs(design, seed)[1][-1]
    for place, event in enumerate(events):
        if event.type == "ItemAdministered":
            state = replay(events[:place])
            few, every = candidates(design, state, 4), candidates(design, state, len(design.bank))
            assert list(few.values()) == approx(list(every.values())[:4], rel=1e-7)


@settings(max_examples=16)
@given(designs() | staged_designs(), seeds)
def test_results_do_not_depend_on_where_a_study_is_split(design, seed):
    thetas = standard_normal(seed, 0, BLOCK + 50)
    whole = simulate_cohort(design, seed, 0, thetas)
    rest = simulate_cohort(design, seed, BLOCK, standard_normal(seed, BLOCK, 50))
    assert np.array_equal(whole.theta[BLOCK:], rest.theta)
    assert np.array_equal(whole.length[BLOCK:], rest.length)


@settings(max_examples=40)
@given(designs() | staged_designs())
def test_one_compilation_serves_every_design(design):
    def types(plan):
        return numba.typeof(plan), numba.typeof(new_workspace(plan))

    assert types(plan_for(design)) == types(plan_for(make_design()))


def test_every_design_meets_the_same_examinees_giving_the_same_answers():
    thetas, stopping = standard_normal(3, 0, 200), {"method": "fixed", "max_items": 60}
    answers = []
    for estimator, selection in [("map", "fisher"), ("eap", "random")]:
        rules = {"estimation": {"method": estimator}, "selection": {"method": selection}}
        paths = simulate_cohort(
            make_design(stopping=stopping, **rules), 3, 0, thetas, keep_paths=True
        )
        answers.append(np.take_along_axis(paths.scores, paths.items.argsort(axis=1), axis=1))
    assert np.array_equal(*answers)


@pytest.mark.parametrize("method", ["fisher", "kl"])
def test_the_best_of_thousands_of_near_equal_items_is_found(method):
    bank = {"recipe": {"n": 3000, "a": {"mean": 1, "sd": 0}, "c": 0}, "D": 1}
    design = make_design(bank=bank, selection={"method": method, "at": "estimate"})
    assert plan_for(design).selector.lists_per_cell > 1
    for start in np.linspace(-4, 4, 301):
        values = CRITERIA[method](design.bank, np.array([start]), design.selection.delta)[:, 0]
        chosen = design.bank.index[Session(design, 0, start=start).item]
        assert values[chosen] == approx(values.max(), rel=3e-8)
