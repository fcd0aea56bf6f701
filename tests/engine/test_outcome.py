"""The score and the results by area that an examinee is told."""

from decimal import ROUND_FLOOR, Decimal
from math import sqrt
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutscore import CutscoreError, Session
from cutscore.design.sufficiency import check_withdrawal
from cutscore.outcome import reported_score
from cutscore.state import Ending
from tests.designs import inline_bank, make_design, varied_bank
from tests.reference import Examinee

SCALE = {"slope": 100, "intercept": 500}


def score_of(design, theta, category):
    return reported_score(design, Ending(category, "", "rule", theta, 0.3))


@pytest.mark.parametrize(
    ("theta", "category", "score"),
    [
        *[(0.734, 1, 573), (0.735, 1, 574), (0.5, 1, 550), (3.9, 1, 800), (-3.9, 0, 200)],
        *[(0.4999, 0, 549), (0.52, 0, 549), (0.41, 1, 550)],
    ],
)
def test_a_score_is_rounded_limited_and_on_the_side_of_its_decision(theta, category, score):
    found = score_of(make_design(scale=SCALE | {"range": [200, 800]}), theta, category)
    assert (found, type(found)) == (score, int)


def test_a_test_with_no_category_has_a_score_only_if_it_has_no_cutscore():
    assert score_of(make_design(scale=SCALE), 0.52, None) is None
    fixed = {"method": "fixed", "max_items": 4}
    assert score_of(make_design(scale=SCALE, cutscores=[], stopping=fixed), 0.52, None) == 552


def test_with_no_scale_the_score_is_theta_unless_that_contradicts_the_decision():
    scores = [score_of(make_design(), *ending) for ending in [(0.612345, 1), (0.6, 0), (0.4, 1)]]
    assert scores == [0.612345, 0.499999, 0.5]


@given(
    st.integers(-4_000_000, 4_000_000),
    st.integers(0, 2),
    st.sampled_from(["7.3", "15", "100"]),
    st.sampled_from([("-0.7", "0.3"), ("-1.234", "0.555")]),
    st.integers(0, 2),
)
def test_a_score_never_contradicts_its_category(millionths, category, slope, cutscores, decimals):
    scale = {"slope": float(slope), "intercept": 50, "decimals": decimals}
    design = make_design(cutscores=list(map(float, cutscores)), scale=scale)
    score = Decimal(str(score_of(design, millionths / 1e6, category)))
    standards = [Decimal(slope) * Decimal(cutscore) + 50 for cutscore in cutscores]
    assert sum(score >= standard for standard in standards) == category
    digit = Decimal(10) ** -decimals
    exact = Decimal(slope) * millionths / 10**6 + 50
    rounded = (exact + digit / 2).quantize(digit, ROUND_FLOOR)
    assert score == rounded or sum(rounded >= standard for standard in standards) != category


def test_cutscores_can_be_given_on_the_scale():
    assert make_design(cutscores=[], scale=SCALE | {"cutscores": [550]}) == make_design(scale=SCALE)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scale": SCALE | {"cutscores": [550]}}, "but not both"),
        ({"scale": SCALE, "cutscores": [550]}, "give a reported score as scale.cutscores"),
        ({"scale": SCALE | {"range": [550, 800]}}, "no score is left for 'fail'"),
        ({"scale": {"slope": 1}, "cutscores": [0.1, 0.9]}, "no score is left for 'level 1'"),
        ({"time": {"breaks": [{"after_items": 30, "minutes": 5}]}}, "no test goes on after 30"),
        ({"time": {"limit_minutes": 5, "too_few": "fail"}}, "too_few goes with at_limit"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(CutscoreError, match=message):
        make_design(**settings)


@pytest.mark.parametrize("content", [{}, {"targets": {"A": 45, "B": 45, "C": 10}}])
def test_each_area_is_held_against_the_standard(content):
    bank = varied_bank(2, 90, ("2PL", "GPCM", "3PL", "GRM"))
    design = make_design(bank=bank, stopping={"method": "fixed", "max_items": 30}, content=content)
    area_of, results = (
        dict(zip(design.bank.ids, design.bank.attributes["content"], strict=True)),
        set(),
    )
    for seed in range(12):
        session, random = Session(design, 0), Random(seed)
        right = {area: random.random() for area in "ABC"}
        while item := session.item:
            top = design.bank.top_scores[design.bank.index[item]]
            session.respond(sum(random.random() < right[area_of[item]] for _ in range(top)))
        assert sum(area.items for area in session.outcome.areas) == 30
        for area, items, result in session.outcome.areas:
            answers = zip(*session.state.answers, strict=True)
            own = Examinee(
                design, [(design.bank.index[i], x) for i, x in answers if area_of[i] == area]
            )
            z = own.gradient(0.5) / sqrt(own.information(0.5))
            expected = "above" if z > 1.5 else "below" if z < -1.5 else "near"
            assert (items, result) == (len(own.answers), expected if items >= 5 else None)
            results.add(result)
    assert results >= {"below", "near", "above"} and (None in results or not content)


def test_a_withdrawal_must_leave_enough_for_the_longest_test_in_each_area():
    content = {"targets": {"A": 50, "B": 30, "C": 20}}
    design = make_design(bank=varied_bank(1, 90), content=content)
    in_a = design.bank.ids[::3]
    check_withdrawal(design, in_a[:15])
    with pytest.raises(CutscoreError, match="14 of the 30 items in A, where its tests need 15"):
        check_withdrawal(design, in_a[:16])


def test_a_design_that_may_give_its_whole_bank_can_still_lose_some_items():
    design = make_design(stopping={"method": "sprt"})
    check_withdrawal(design, design.bank.ids[:30])
    with pytest.raises(CutscoreError, match="29 of the 60 items in the bank"):
        check_withdrawal(design, design.bank.ids[:31])


def test_a_withdrawal_must_leave_enough_items_that_are_not_enemies():
    items = [{"b": 0, "enemies": "M1 M2 M3 M4 M5 M6"}] * 6 + [{"b": 0}] * 4
    design = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 4})
    with pytest.raises(CutscoreError, match="room for 3 items"):
        check_withdrawal(design, ["M7", "M8"])
