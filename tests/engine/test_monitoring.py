"""What monitoring finds in simulated sessions, which are not written out as logs."""

from itertools import product

import numpy as np
import pytest

from cutscore import load_bank
from cutscore.files.banks.writer import write_bank
from cutscore.irt import models
from cutscore.monitoring import session_checks
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.exam import Exam, Peaks, log_likelihoods
from cutscore.monitoring.fairness import Groups, showable
from cutscore.monitoring.figures import ACCURACY, DECISIONS, PRECISION, Figure
from cutscore.monitoring.session_checks import fit_times
from cutscore.simulation import AS_THE_BANK_SAYS as USUAL
from cutscore.studies.blueprint import range_checks
from tests.blueprints import attributed_items, blueprinted
from tests.designs import inline_bank, make_design, varied_bank
from tests.live_exams import (
    HOUR_MS,
    analysed,
    blocks_of,
    drifting,
    leaking,
    miskeying,
    most_used,
    pretest_errors,
    pretesting,
    timed,
)

DESIGN = make_design(
    bank=varied_bank(1, 120, ("2PL", "3PL", "2PL", "GPCM"), (0.8, 1.8)),
    cutscores=[0.0],
    stopping={"method": "aci", "min_items": 20, "max_items": 30},
    exposure={"method": "eligibility", "max_rate": 0.4},
)
POPULAR = [item for item in most_used(DESIGN, 30) if DESIGN.bank.top_scores[item] == 1]


def people(n, mean=0.0, seed=0):
    return np.random.default_rng([n, seed]).normal(mean, 1, n)


def flags_of(analysis):
    values = np.concatenate(list(analysis.statistics))
    return np.array(
        session_checks.flags(session_checks.past_limits(values, analysis.session_limits))
    )


def test_a_leak_is_named_with_its_date_and_size_and_points_to_those_who_knew():
    leak = leaking(DESIGN, POPULAR[:4], 0.4)
    found = analysed(DESIGN, 1, (people(3000), USUAL), (people(3000, seed=1), leak))
    assert {change.item for change in found.changes} == set(POPULAR[:4])
    for change in found.changes:
        assert "leaked" in change.flag and abs(change.since_ms / HOUR_MS - 3000) <= 300
        assert change.known_to == pytest.approx(0.4, abs=0.1)
    knew = np.char.find(flags_of(found), "preknowledge") >= 0
    assert (
        knew[3000:].sum() > 3 * 6000 * session_checks.FLAGGED_SHARE / 2 and knew[:2600].sum() == 0
    )


@pytest.mark.parametrize(("by", "flag"), [(0.6, "harder"), (-0.6, "easier")])
def test_drift_is_named_with_its_size(by, flag):
    drift = drifting(DESIGN, POPULAR[:1], by)
    (change,) = analysed(DESIGN, 2, (people(2000), USUAL), (people(4000), drift)).changes
    assert change.item == POPULAR[0] and change.flag.startswith(flag)
    assert change.shift == pytest.approx(by, abs=0.15)


def test_a_wrong_key_is_named_from_the_start():
    (change,) = analysed(DESIGN, 3, (people(1000), miskeying(DESIGN, POPULAR[0]))).changes
    assert (change.item, change.flag, change.is_dated) == (POPULAR[0], "miskeyed", False)


def test_a_change_in_who_comes_is_not_taken_for_drift():
    two_kinds = np.where(np.arange(2000) % 2, -1.5, 1) + people(2000) / 3
    stages = (people(2000, -1), USUAL), (people(2000, 1), USUAL), (two_kinds, USUAL)
    found = analysed(DESIGN, 4, *stages)
    assert np.nanmax(found.screen.evidence) < found.item_limit


def test_a_change_too_small_to_matter_is_not_flagged_however_sure():
    drift = drifting(DESIGN, POPULAR[:1], 0.22 / DESIGN.bank.a[POPULAR[0]])
    found = analysed(DESIGN, 5, (people(24_000), drift))
    assert found.screen.evidence[POPULAR[0]] > found.item_limit and not found.changes


def test_with_too_few_sessions_nothing_is_flagged():
    found = analysed(DESIGN, 6, (people(199), miskeying(DESIGN, POPULAR[0])))
    assert not found.is_enough and not found.changes and not flags_of(found).any()


def test_ordinary_sessions_are_flagged_at_the_stated_rate_and_the_figures_are_true():
    found = analysed(DESIGN, 7, (thetas := people(6000, 0.5), timed(DESIGN)))
    assert (flags_of(found) != "").mean() == pytest.approx(session_checks.FLAGGED_SHARE, abs=0.005)
    right = np.concatenate([block.category for block in found.blocks]) == (thetas >= 0)
    observed, predicted = found.observed.values(), found.predicted.values()
    assert observed[Figure(DECISIONS, ACCURACY)].value == pytest.approx(right.mean(), abs=0.01)
    for figure in observed.keys() & predicted.keys():
        expected = pytest.approx(observed[figure].value, rel=0.02, abs=0.02)
        assert predicted[figure].value == expected, figure
    assert {figure.section for figure in observed.keys() - predicted.keys()} <= {PRECISION}


def test_racers_and_guessers_are_flagged_and_those_with_extra_time_are_not():
    exam = Exam([DESIGN])
    blocks, count = blocks_of(exam, 8, (people(2000), timed(DESIGN)))
    racing, slow, unhurried = blocks[:3]
    racing.log_seconds[:10] -= np.log(5)
    racing.log_seconds[10:20, 10:] -= np.log(15)
    racing.rows[20:30] += exam.top[racing.rows[20:30]] - 2 * exam.score[racing.rows[20:30]]
    slow.log_seconds[:] += np.log(2)
    slow.has_extra_time[:] = unhurried.has_extra_time[:] = True  # one block does not use it
    flags = flags_of(Analysis(exam, blocks, count))
    assert all("too quick" in flag for flag in flags[:10])
    assert all("uneven times" in flag for flag in flags[10:20])
    assert sum("misfit" in flag for flag in flags[20:30]) >= 5
    assert (flags[250:750] != "").mean() < 2.5 * session_checks.FLAGGED_SHARE


def test_times_that_are_less_regular_than_the_model_flag_few_sessions():
    exam, random = Exam([DESIGN]), np.random.default_rng(0)
    blocks, _ = blocks_of(exam, 8, (people(2000), timed(DESIGN)))
    for block in blocks:
        steadiness = np.exp(random.normal(0, 0.2, (len(block.rows), 1)))
        block.log_seconds[:] += steadiness * random.standard_t(8, block.rows.shape)
    times, found = fit_times(exam, blocks), []
    for block in blocks:
        found += [session_checks.timing(exam, block, times)[1]]
    assert 0 < (np.concatenate(found) > 2.75).mean() < 0.02  # the model alone flags 0.04


def test_person_fit_with_partial_credit_is_as_the_formula_has_it():
    exam = Exam([DESIGN])
    (block, *_), _ = blocks_of(exam, 9, (people(5), USUAL))
    likelihood = log_likelihoods(exam, block.rows)
    ours = session_checks.person_fit(exam, block.rows, likelihood)
    first = models.first_rows(DESIGN.bank)
    for rows, theta, fit in zip(block.rows, Peaks(exam, likelihood).theta, ours, strict=True):
        w, r = (table[:, 0] for table in models.curves(DESIGN.bank, theta))
        excess, moments = 0, np.zeros((2, 2))
        for row in rows[rows > 0]:
            own = slice(*first[exam.item[row] :][:2])
            excess += w[own][exam.score[row]] - np.exp(w[own]) @ w[own]
            moments += np.cov(w[own], r[own], aweights=np.exp(w[own]), ddof=0)
        left = moments[0, 0] - moments[0, 1] ** 2 / moments[1, 1]
        assert fit == pytest.approx(excess / np.sqrt(left), abs=1e-3)


def test_a_test_meets_a_blueprints_rules_just_when_a_plain_count_says_so():
    rules = [
        {"where": 'area == "A"', "percent": [25, 45]},
        {"mean": "words", "range": [45, 55]},
        {"of": "sets", "count": [1, 2]},
    ]
    design, _ = blueprinted(rules, items := attributed_items(sets=6))
    random, whole_sets = np.random.default_rng(1), design.programme.leads
    tests, expected = np.full((200, len(items)), -1), []
    for test in tests:
        given = np.flatnonzero(np.isin(whole_sets, random.choice(whole_sets, 10)))
        test[: len(given)], own = given, [items[item] for item in given]
        count, n = sum(item["area"] == "A" for item in own), len(own)
        expected.append(
            [
                25 * n // 100 <= count <= -(-45 * n // 100),
                45 <= round(np.mean([item["words"] for item in own]), 9) <= 55,
                1 <= len({item["passage"] for item in own} - {""}) <= 2,
            ]
        )
    met = [held for _, held in range_checks(design.programme, tests)]
    assert np.transpose(met).tolist() == expected
    assert np.ptp(np.array(expected, int), axis=0).all()


def test_dif_is_found_and_a_gap_in_ability_is_not_taken_for_it(tmp_path):
    exam, item = Exam([DESIGN]), POPULAR[0]
    stages = (people(3000, 0.5), USUAL), (people(2000, -0.7), drifting(DESIGN, [item], 0.6))
    blocks, count = blocks_of(exam, 10, *stages)
    numbers = iter(range(count))
    blocks = [b._replace(references=[f"c{next(numbers)}" for _ in b.rows]) for b in blocks]
    lines = [f"c{n},{'Town' if n < 3000 else 'country'},Name {n},{n % 2}" for n in range(count - 5)]
    (path := tmp_path / "groups.csv").write_text("\n".join(["Reference,home,name,odd", *lines]))
    groups, dif, _ = Analysis(exam, blocks, count, Groups(path)).fairness
    (flagged,) = dif[dif["flag"] != ""]
    assert list(flagged.values())[:5] == [
        DESIGN.bank.ids[item],
        "harder",
        "home",
        "country",
        "Town",
    ]
    country, town, unlisted, both = groups.where(column="home")
    thetas = np.concatenate([block.theta for block in blocks])
    assert (town["theta"], both["theta"]) == pytest.approx(
        (thetas[:3000].mean(), thetas[3000:].mean())
    )
    assert town["pass_rate"] == np.concatenate([b.category for b in blocks])[:3000].mean()
    assert (unlisted["sessions"], both["sessions"]) == (5, 2000)
    for hidden in (unlisted, country):  # or the totals would give away the five
        assert np.isnan(list(hidden.values())[3:]).all()


def test_no_sum_or_difference_of_the_groups_shown_covers_fewer_than_ten_sessions():
    random, hidden_though_large = np.random.default_rng(0), 0
    for _ in range(40):
        # Three regions, the first two of one country, crossed with a third column.
        cells = np.array([(r, 3 + (r > 1), 5 + k) for r in range(3) for k in range(2)])
        counts = random.choice([0, 1, 4, 30, 200], (2, len(cells))).cumsum(axis=0)[::-1]
        shown = showable(cells, counts.astype(float), random.permutation(7).tolist())
        members = np.array([(cells == group).any(axis=1) for group in range(7)])
        known = np.vstack([np.ones(len(cells)), members[[*shown]]])
        for own, few in product(counts, map(np.array, product([False, True], repeat=len(cells)))):
            if shown and 0 < own[few].sum() < 10:  # nothing known may vanish outside these cells
                ranks = [np.linalg.matrix_rank(known * kept) for kept in (own > 0, own * ~few > 0)]
                assert ranks[0] == ranks[1]
        hidden_though_large += any(members[g] @ counts[1] >= 10 for g in {*range(7)} - shown)
    assert 0 < hidden_though_large < 40
    halves = np.array([(school, 50 + sex) for school in range(50) for sex in range(2)])
    assert showable(halves, np.full((1, 100), 3.0), range(52)) == {50, 51}


@pytest.mark.parametrize(("known_in_town", "flagged"), [(0.6, []), (0.1, [POPULAR[1]])])
def test_a_wrong_key_is_no_dif_and_a_leak_only_if_uneven(known_in_town, flagged, tmp_path):
    exam, miskeyed = Exam([DESIGN]), miskeying(DESIGN, POPULAR[0])
    town = people(2500, 0.7), leaking(DESIGN, [POPULAR[1]], known_in_town, miskeyed)
    country = people(2500, -0.7), leaking(DESIGN, [POPULAR[1]], 0.6, miskeyed)
    blocks, count = blocks_of(exam, 10, town, country)
    homes = ["town"] * 2500 + ["country"] * 2500
    hours, references = iter(np.arange(count) % 40), iter(homes)  # both groups sit throughout
    for at, block in enumerate(blocks):
        period = np.array([next(hours) for _ in block.rows])
        block.moments_ms[:] = HOUR_MS * period[:, None]
        blocks[at] = block._replace(references=[next(references) for _ in period])
    (path := tmp_path / "groups.csv").write_text("reference,home\ntown,town\ncountry,country")
    analysis = Analysis(exam, blocks, count, Groups(path))
    assert {change.item for change in analysis.changes} == set(POPULAR[:2])
    dif = analysis.fairness.dif
    assert list(dif["item"][dif["flag"] != ""]) == [DESIGN.bank.ids[item] for item in flagged]


@pytest.mark.parametrize("kinds", [("2PL", "GPCM"), ("2PL", "GRM"), ("3PL",), ("Rasch",)])
def test_pretest_items_are_recovered_and_load_as_a_bank(kinds, tmp_path):
    design = pretesting(kinds, seed=1)
    bank = analysed(design, 11, (people(4000, 0.4), USUAL)).estimates.pretest
    write_bank(tmp_path / "pretest.csv", bank)
    assert load_bank(tmp_path / "pretest.csv", D=design.bank.D) == bank
    z = np.concatenate([e[:, 0] / e[:, 1] for e in pretest_errors(design, bank).values() if len(e)])
    assert len(bank) >= 38 and abs(z.mean()) < 3 / len(bank) ** 0.5
    assert (np.abs(z) < 1.96).mean() >= 0.88 and z.std() > 0.7


@pytest.mark.parametrize("slopes", [1, 3])
def test_a_pretest_item_that_cannot_be_calibrated_is_left_out_with_the_reason(slopes):
    items = [{"a": 1 + n % slopes / 4, "b": n / 10 - 2} for n in range(40)]
    pretest = {"items": ["M20", "M21", "coin", "steps"], "count": 4, "top_score": {"steps": 2}}
    stopping = {"method": "fixed", "max_items": 24}
    design = make_design(bank=inline_bank(*items), pretest=pretest, stopping=stopping)
    wrong_key = miskeying(design, 19)
    bank, _, notes, *_ = analysed(design, 12, (people(1000), wrong_key)).estimates
    assert bank.ids == ("M21",) and "check its key" in notes["M20"]
    assert "no clear link" in notes["coin"] and notes["steps"] == "nobody scored 2"
