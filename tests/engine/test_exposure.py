"""Exposure control holds its cap, which is broken without it."""

import re
from collections import Counter

import numpy as np
import pytest

from cutscore import CutscoreError, Session
from cutscore.appeals.explanation import explain_events
from cutscore.compiler.admission import admission_now, decode_chances, encode_chances
from cutscore.compiler.plan import plan_for
from cutscore.irt.models import information
from cutscore.preparation.designs import prepared
from cutscore.preparation.exposure import allowed_rate
from cutscore.preparation.guessers import learnt_to_pass
from cutscore.preparation.prices import with_prices
from cutscore.session.reducer import decide
from cutscore.simulation import simulate_cohort, standard_normal
from cutscore.state import INITIAL
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.session.commands import StartSession
from tests.designs import inline_bank, make_design, of_type, priced_by_hand, varied_bank
from tests.studies import make_study, simulate_log

SETTINGS = {
    "bank": varied_bank(1, 300),
    "content": {"targets": {"A": 0.5, "B": 0.3, "C": 0.2}},
    "stopping": {"method": "sprt", "delta": 0.3, "max_items": 50},
}


def capped(method, max_rate=0.25, **changes):
    return make_design(**SETTINGS | changes, exposure={"method": method, "max_rate": max_rate})


def highest_rate(design, n=20_000):
    return simulate_cohort(prepared(design), 8, 0, standard_normal(8, 0, n)).exposure.max() / n


@pytest.mark.parametrize("at", ["cutscore", "estimate"])
@pytest.mark.parametrize("method", ["sympson-hetter", "eligibility", "priced"])
def test_a_cap_of_a_quarter_holds_with_the_blueprint_on(method, at):
    assert highest_rate(make_design(**SETTINGS, selection={"at": at}), n=500) == 1
    design = prepared(capped(method, selection={"at": at}))
    rate = getattr(design.exposure, "held_rate", 0.25)
    assert rate - 0.01 < highest_rate(design) <= allowed_rate(min(rate, 0.25), 20_000)


def test_prepared_chances_hold_a_tight_cap_for_fresh_examinees():
    short = {"method": "sprt", "delta": 0.3, "max_items": 8}
    design = capped("sympson-hetter", 0.04, bank=varied_bank(1, 450), stopping=short)
    assert 0.037 < highest_rate(design, n=200_000) <= allowed_rate(0.04, 200_000)


def test_eligibility_holds_when_everyone_starts_at_once():
    design, n = capped("eligibility"), 4000
    chances = [admission_now(design, 0, under_way) for under_way in range(n)]
    first = Counter(Session(design, seed, admission=chances[seed]).item for seed in range(n))
    assert max(first.values()) / n <= 0.27


def test_calibration_is_stored_in_the_design_and_redone_after_an_edit():
    design = prepared(capped("sympson-hetter"))
    assert design.exposure.admission and prepared(design) == design
    loosened = design.revised(exposure=design.settings()["exposure"] | {"max_rate": 0.5})
    assert 0.45 < highest_rate(loosened, n=4000) <= 0.53


def test_an_unprepared_design_is_never_delivered_uncontrolled():
    with pytest.raises(CutscoreError, match="not been prepared"):
        decide(capped("sympson-hetter"), INITIAL, StartSession(session="s", seed=1))
    with pytest.raises(CutscoreError, match="chance of admission"):
        decide(capped("eligibility"), INITIAL, StartSession(session="s", seed=1))


def test_a_cap_that_the_tests_turn_out_too_long_for_is_refused_with_one_that_holds():
    bank = varied_bank(1, 162)  # enough items in all, but too few of A
    with pytest.raises(CutscoreError, match=r"0.23 cannot be held.* 54 items in A ") as refusal:
        prepared(capped("sympson-hetter", 0.23, bank=bank))
    cap = float(re.search(r"raise the cap to ([\d.]+),", str(refusal.value))[1])
    assert highest_rate(capped("sympson-hetter", cap, bank=bank)) <= cap < 0.3


def test_when_the_cap_must_give_way_it_is_recorded():
    admission = dict.fromkeys(make_design().bank.ids, 0.0)
    exposure = {"method": "sympson-hetter", "max_rate": 0.5, "admission": admission}
    issued = [Session(make_design(exposure=exposure), seed).events[-1] for seed in range(200)]
    assert {event.gave_way for event in issued} == {("exposure",)}
    assert len({event.item for event in issued}) > 50  # and it does not fall on the best items


def test_opening_items_are_exempt_and_the_rest_stay_capped():
    design = capped("sympson-hetter", content={"opening": ["M1"]})
    rates = (
        simulate_cohort(prepared(design), 8, 0, standard_normal(8, 0, 20_000)).exposure[0] / 20_000
    )
    assert rates[0] == 1
    assert np.max(rates[1:]) <= allowed_rate(0.25, 20_000)


def test_sessions_that_are_given_no_seed_do_not_all_meet_the_same_draws():
    design = make_design(selection={"method": "random"})
    assert len({Session(design).item for _ in range(30)}) > 1


def sitting(design, thetas, **options):
    return simulate_cohort(prepared(design), 8, 0, thetas, keep_paths=True, **options)


def test_prices_give_close_decisions_most_of_the_information_that_a_lottery_takes():
    thetas = standard_normal(8, 0, 4000)

    def in_longest_tests(design):
        results = sitting(design, thetas)
        return information(design.bank, 0.5)[results.items[results.length == 50]].sum(axis=1).mean()

    free = in_longest_tests(make_design(**SETTINGS))
    lottery, priced = map(in_longest_tests, (capped("eligibility"), capped("priced")))
    assert lottery + (free - lottery) / 2 < priced < free


@pytest.mark.parametrize(("mean", "sd"), [(0.5, 0), (-1.5, 0.5), (2, 1)])
def test_prices_hold_the_cap_for_people_they_were_not_prepared_for(mean, sd):
    results = sitting(capped("priced", 0.3), mean + sd * standard_normal(8, 0, 4000))
    assert results.exposure.max() / 4000 <= allowed_rate(0.3, 4000)


@pytest.mark.parametrize("rule", ["sprt", "aci"])
def test_until_sessions_have_been_counted_prices_give_the_tests_that_the_lottery_does(rule):
    settings = SETTINGS | {"stopping": {"method": rule, "max_items": 30}}
    priced = make_design(**settings, exposure=priced_by_hand(300, max_rate=0.25))
    lottery = capped("eligibility", **settings)

    def items(design, ended, under_way):
        chances = decode_chances(design, admission_now(design, ended, under_way)).copy()
        return sitting(design, standard_normal(8, 0, 50), admission=chances).items.tolist()

    assert items(priced, 0, 0) == items(lottery, 0, 0) == items(priced, 0, 5000)
    assert items(priced, 500, 10) != items(lottery, 500, 10)


def test_under_prices_an_item_with_exposure_to_spare_is_certain_and_its_chance_says_how_much():
    design = make_design(bank=varied_bank(1, 60), exposure=priced_by_hand(60, max_rate=0.25))
    given = {"M1": 26, "M2": 25, "M3": 24, "M4": 20, "M5": 10}
    chances = decode_chances(design, admission_now(design, 100, 0, given))
    assert chances[:5].tolist() == [0, 63, 247, 251, 255]
    every = design.revised(
        stopping={"method": "fixed", "max_items": 58}, exposure=priced_by_hand(60)
    )
    for seed in range(10):  # a test of 58 needs all but the first two
        session = Session(every, seed, admission=encode_chances(chances))
        while session.item:
            session.respond(1)
        assert not any(event.gave_way for event in of_type(session.events, "ItemAdministered"))


def test_prices_scatter_the_aim_of_the_first_twelve_items_and_then_aim_midway():
    stopping = {"method": "aci", "min_items": 16, "max_items": 16}
    design = make_design(bank=varied_bank(1, 60), stopping=stopping, exposure=priced_by_hand(60))
    logs = [simulate_log(design, seed, 0, 2.5) for seed in range(20)]
    thetas = np.array([[x.theta for x in of_type(log, "EstimateUpdated")][:-1] for log in logs])
    aims = np.array([[x.at for x in of_type(log, "ItemAdministered")][1:] for log in logs])
    shares = (aims - 0.5) / (thetas - 0.5)
    assert np.percentile(shares[:, :11], [0, 25, 75, 100]) == pytest.approx(
        [0, 0.25, 0.75, 1], abs=0.1
    )
    assert shares[:, 11:] == pytest.approx(0.5, abs=1e-3)


def steep_few(n, c, longest, cap, cutscore):
    """A bank on which close decisions would share a few steep items, and a priced SPRT on it."""
    random = np.random.RandomState(1000 + n)
    parameters = zip(np.exp(random.normal(0, 0.3, n)), random.normal(0, 1.1, n), strict=True)
    return {
        "bank": inline_bank(*({"a": a, "b": b, "c": c} for a, b in parameters), D=1.702),
        "cutscores": [cutscore],
        "stopping": {"method": "sprt", "min_items": 20, "max_items": longest},
        "exposure": {"method": "priced", "max_rate": cap},
    }


def as_lottery(design):
    return design.revised(exposure={"method": "eligibility", "max_rate": design.exposure_cap})


def learnt(design):
    thetas = standard_normal(8, 0, 500)
    return learnt_to_pass(prepared(design), sitting(design, thetas).exposure[0], thetas)


def test_a_guesser_needs_no_fewer_learnt_answers_under_prices():
    stopping = {"method": "aci", "min_items": 20, "max_items": 50}
    priced, lottery = (capped(method, stopping=stopping) for method in ("priced", "eligibility"))
    assert learnt(priced) >= learnt(lottery)


def test_prices_that_would_help_a_guesser_are_set_for_a_lower_rate_which_live_sessions_keep():
    design = make_design(**steep_few(600, 0.2, 100, 0.2, 0.3))
    safe = prepared(design)
    unchecked, _ = with_prices(
        safe.revised(exposure=safe.settings()["exposure"] | {"calibrated_for": None}), Prior(), 0.2
    )
    assert learnt(unchecked) < learnt(as_lottery(design)) <= learnt(safe)
    assert safe.prices and safe.exposure.rate < 0.2
    assert decode_chances(safe, admission_now(safe, 0, 0))[0] == int(255 * safe.exposure.rate)


def test_where_any_prices_would_help_a_guesser_the_tests_are_those_of_the_lottery(caplog):
    caplog.set_level("INFO", "cutscore")
    asked = make_design(**steep_few(240, 0.0, 80, 0.4, 0.0), name="small")
    design, thetas = prepared(asked), standard_normal(8, 0, 300)
    assert not prepared(asked.revised(cutscores=[0.01])).prices
    [said] = caplog.records  # once, and not as a warning, since there is nothing to mend
    assert "the cap is held by lottery" in said.message and said.levelname == "INFO"
    assert (sitting(design, thetas).items == sitting(as_lottery(design), thetas).items).all()
    assert admission_now(design, 100, 0, {"M1": 38}) == admission_now(
        as_lottery(design), 100, 0, {"M1": 38}
    )
    assert "cost" not in explain_events(design, simulate_log(design, 8, 0, 0.5)).items[0].why


@pytest.mark.parametrize(
    ("exposure", "remedy"),
    [
        ({"method": "lottery", "max_rate": 0.5}, 'write method = "eligibility"'),
        ({"method": "priced", "max_rate": 25}, "max_rate: is a share of 1, so write 0.25 for 25%"),
        ({"method": "eligibility", "max_rate": "12.5%"}, "write 0.125 for 12.5%"),
    ],
)
def test_a_slip_in_the_exposure_table_is_given_its_remedy(exposure, remedy):
    with pytest.raises(CutscoreError, match=remedy):
        make_design(exposure=exposure)


def test_prices_leave_the_standard_where_it_is():
    thetas = standard_normal(8, 0, 16_000)
    thetas[::4] = 0.5
    assert sitting(capped("priced"), thetas).category[::4].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("method", ["fisher", "interval-fisher", "weighted-fisher"])
def test_rankings_by_markup_change_no_choice(method):
    exposure, thetas = priced_by_hand(300), standard_normal(8, 0, 100)
    selection = {"method": method, "at": None if method == "weighted-fisher" else "midway"}
    ranked = make_design(**SETTINGS, selection=selection, exposure=exposure)
    unranked, pricing = (
        ranked.revised(exposure=exposure | {"prices": {"M1": 0}}),
        plan_for(ranked).pricing,
    )
    assert len(pricing.rankings) > 1
    scanned = sitting(unranked, thetas, prices=pricing.prices)
    assert (sitting(ranked, thetas).items == scanned.items).all()


def test_prices_and_their_markup_are_stored_and_found_again_after_an_edit():
    design = prepared(capped("priced"))
    stored = design.settings()["exposure"]
    assert stored["prices"] and stored["markup"] and prepared(design) == design
    loosened = prepared(design.revised(exposure=stored | {"max_rate": 0.5}))
    assert 0 < len(loosened.exposure.prices) < len(stored["prices"])
    with pytest.raises(CutscoreError, match="not been prepared"):
        decide(capped("priced"), INITIAL, StartSession(session="s", seed=1))
    with pytest.raises(CutscoreError, match=r"exposure\.prices: 'M61' is not in the bank"):
        make_design(bank=varied_bank(1, 60), exposure=priced_by_hand(61))


def test_a_study_does_not_list_each_price_as_a_setting():
    [cell] = make_study({"bank": varied_bank(1, 60), "exposure": priced_by_hand(60)}).cells
    assert cell.design.exposure.prices and not any("prices" in key for key in cell.settings)


def test_an_explanation_gives_each_cost_and_it_accounts_for_the_value_that_won():
    design = make_design(bank=varied_bank(1, 60), exposure=priced_by_hand(60))
    costs = []
    for item in explain_events(design, simulate_log(design, 8, 0, 0.5)).items:
        assert item.why.startswith("Highest Fisher information less its cost at θ = 0.5")
        stated = re.search(r"It cost (nothing|[\d.]+\d)", item.why)[1]
        costs.append(0 if stated == "nothing" else float(stated))
        value = information(design.bank, 0.5)[design.bank.index[item.issued.item], 0]
        assert value - item.issued.criterion == pytest.approx(costs[-1], abs=5e-4)  # as rounded
        if costs[-1]:
            left, whole = map(float, re.search(r"left (\S+) of its (\S+)\.", item.why).groups())
            assert (left, whole) == pytest.approx((item.issued.criterion, value), abs=5e-4)
        assert item.runner_up[1] <= item.issued.criterion
    assert min(costs) == 0 < max(costs)
    uncounted = design.revised(exposure=priced_by_hand(60, max_rate=0.9))
    [item] = explain_events(uncounted, Session(uncounted, 1).events).items
    assert "It cost nothing, since too few sessions had been counted" in item.why


def test_a_pretest_item_that_is_in_the_bank_is_outside_the_cap():
    design = make_design(
        bank=varied_bank(1, 60),
        stopping={"method": "fixed", "max_items": 8},
        pretest={"items": ["M1"], "count": 1},
        exposure={"method": "eligibility", "max_rate": 0.3},
    )
    tests = simulate_cohort(design, 1, 0, standard_normal(1, 0, 300), keep_paths=True)
    assert (tests.items[100:] == 0).any(axis=1).all()
    chances = decode_chances(design, admission_now(design, 100, 0, {"M1": 100, "M2": 100}))
    assert chances[:2].tolist() == [255, 0]
