"""What a study says to write next, its retakes, and its tests' items in bulk."""

from itertools import groupby

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore.blueprints import solver
from cutscore.preparation import assembly
from cutscore.preparation.designs import prepared
from cutscore.reports.study import report
from cutscore.reports.study_charts import StudyCharts
from cutscore.reports.study_conditions import tradeoff_lines
from cutscore.reports.study_headlines import headlines, is_unranked, leaders
from cutscore.simulation import AS_THE_BANK_SAYS
from cutscore.studies.retakes import sit_again
from cutscore.studies.shards import InProcess
from tests.blueprints import RANGES, attributed_items, blueprinted, simulated
from tests.studies import make_study, simulate_log

FIXED = {"method": "fixed", "max_items": 12}
CAP = {"method": "eligibility", "max_rate": 0.3}
EVEN = {"attribute": "area", "targets": dict.fromkeys("ABCD", 0.25)}


def bank_of(items):
    return {"items": items, "D": 1.702, "keep": ["words"]}


def studied(items, n=300, attempts=1, **design):
    examinees = {"n": n, "attempts": attempts}
    return cutscore.simulate(make_study({"bank": bank_of(items)} | design, examinees=examinees))


def said(results):
    return " ".join(headline.text for headline in headlines(results))


def issued(log):
    return [event.item for event in log if event.type == "ItemAdministered"]


def test_the_gain_is_what_ten_such_items_add_to_the_best_test():
    items, random = attributed_items(100), np.random.default_rng(0)
    results = studied(items, stopping=FIXED, selection={"at": "cutscore"})

    def values(some):
        slopes, b = np.array([(1.702 * item["a"], item["b"]) for item in some]).T
        p = 1 / (1 + np.exp(slopes * (b - 0.5)))
        return slopes**2 * p * (1 - p)

    own = values(items)
    for low in (-0.5, 0, 0.5, 2):
        new = values([item | {"b": random.uniform(low, low + 0.5)} for item in 30 * items])
        tests = (np.sort([*own, *random.choice(new, 10)])[-12:].sum() for _ in range(500))
        worth = (np.mean(list(tests)) - np.sort(own)[-12:].sum()) / np.sort(own)[-12]  # last items
        saved = 12 * worth / (12 + worth)
        [row] = results.supply.where(difficulty_low=low)
        assert row["gain"] == approx(saved, rel=0.2, abs=0.05)
        within = [n for n, item in enumerate(items) if low <= item["b"] < low + 0.5]
        assert row["supply"] == len(within)
        assert row["demand"] == approx(results.exposure["rate"][within].sum())


@pytest.mark.parametrize(
    "design",
    [
        {"content": EVEN},
        {"content": EVEN, "exposure": CAP, "selection": {"at": "estimate"}},
        {"content": EVEN, "exposure": CAP | {"method": "priced"}},
        {"blueprint": {"rules": [{"each": "area", "count": [3, 3]}]}},
    ],
)
def test_the_first_items_go_where_an_area_has_none_near_the_cutscore(design):
    items = [item for item in attributed_items(300) if item["area"] != "B" or item["b"] < -0.3]
    results = studied(items, stopping=FIXED, **design)
    supply = results.supply
    best = supply[int(supply["gain"].argmax())]
    assert best["area"] in ("B", "area B")
    assert (best["supply"], best["difficulty_low"] in (0, 0.5)) == (0, True)
    assert best["write"] >= 10
    assert (supply["write"].sum(), supply["supply"].sum()) == (50, len(items))
    assert supply["demand"].sum() == approx(12)
    assert f"{best['write']} in {best['area']}" in said(results)
    assert best["gain"] < (saving := supply["saving"].sum()) < 5 * best["gain"]
    assert f"they would save about {saving:.1f} items" in said(results)


def test_items_outside_a_blueprints_areas_are_named_by_what_they_are_not():
    rules = [{"where": 'area == "B"', "count": [3, 3]}]
    results = studied(attributed_items(60), 50, stopping=FIXED, blueprint={"rules": rules})
    assert set(results.supply["area"]) == {"area B", "any area but area B"}


def test_items_are_advised_for_a_cell_that_is_safe_to_serve():
    design = {"bank": bank_of(attributed_items(200)), "stopping": FIXED}
    study = make_study(design, grid={"exposure": [{}, CAP]}, measures=["posterior"])
    results = cutscore.simulate(study)
    assert results.summary["pcc"].argmax() == 0 and "items to write for cell 2" in said(results)


def test_caps_are_compared_at_equal_length_and_no_cell_wins_by_overusing_items():
    design = {"bank": bank_of(attributed_items(200)), "stopping": FIXED}
    grid = {"exposure": [{}, CAP, CAP | {"max_rate": 0.1}], "stopping.max_items": [12, 8]}
    results = cutscore.simulate(make_study(design, grid=grid, measures=["posterior"]))
    assert list(tradeoff_lines(results).values()) == [[1, 0], [3, 2], [5, 4]]
    assert (
        min(leaders(results, "pcc", ~is_unranked(results))) == 3
        and min(StudyCharts(results).frontier) == 2
    )
    assert "the ranking leaves out cells 1 and 2" in said(results)
    [equal] = [line.text for line in headlines(results) if "equal length of 10.0" in line.text]
    assert all(f"{pcc:.1%}" in equal for pcc in results.summary["pcc"].reshape(3, 2).mean(axis=1))


def test_a_broken_cap_names_its_area_and_holds_with_the_items_asked_for():
    items = attributed_items(200)
    design = {"content": EVEN, "exposure": CAP}
    design["stopping"] = {"method": "aci", "min_items": 20, "max_items": 48}
    results = studied(items, 1000, **design)
    [short] = results.shortages
    assert (short["area"], results.caps[0]["held"]) == ("D", False)
    assert f"items in D, which needs about {short['needed']} more" in said(results)
    more = [item | {"id": f"N{item['id']}", "area": "D"} for item in items[: short["needed"]]]
    mended = studied(items + more, 1000, **design)
    assert (len(mended.shortages), mended.caps[0]["held"]) == (0, True)


def test_attempts_on_an_ample_bank_are_independent_chances():
    items = [{"id": f"M{n}", "b": 0.5, "words": 1} for n in range(60)]
    examinees = {"thetas": [0.3], "n": 2100, "attempts": 3}
    study = make_study({"bank": bank_of(items), "stopping": FIXED}, examinees=examinees)
    results = cutscore.simulate(study)
    [row] = results.conditional
    fails = 1 - row["pass_rate"]
    assert row["ever_pass_rate"] == row["ever_false_pass"] == approx(1 - fails**3, abs=0.03)
    assert (row["retakes"], row["retakes_refused"]) == (approx(2100 * (fails + fails**2), 0.03), 0)
    assert f"in the end, against {100 - 100 * fails:.1f} at the first attempt" in said(results)
    assert cutscore.simulate(study, InProcess(1)).summary == results.summary


@pytest.mark.parametrize(
    "design",
    [
        {"bank": bank_of(attributed_items(30))},
        {"bank": bank_of(attributed_items(42, 6)), "sets": {"attribute": "passage"}},
        {"bank": bank_of(attributed_items(40)), "blueprint": {"rules": RANGES[:2]}},
    ],
)
def test_the_retakes_refused_are_those_that_a_session_refuses(design):
    stopping = {"method": "aci", "min_items": 10, "max_items": 22}
    study = make_study(design | {"stopping": stopping}, examinees={"n": 40, "attempts": 2})
    results, exam, refused = cutscore.simulate(study), study.cells[0].design, 0
    failed = cutscore.examinee_results(study).where(label="fail")["examinee"].tolist()
    for seen in (set(issued(cutscore.examinee_log(study, examinee))) for examinee in failed):
        try:
            cutscore.Session(exam, excluded=exam.programme.with_sets(seen) if exam.sets else seen)
        except cutscore.CutscoreError:
            refused += 1
    assert 0 < refused < len(failed)
    assert (results.summary["retakes"], results.summary["retakes_refused"]) == (
        len(failed),
        refused,
    )
    assert f"{refused} (" in said(results)


def test_refused_retakes_name_the_area_that_runs_out_and_the_items_that_mend_it():
    areas = 20 * "ABC" + 8 * "D"
    items = [item | {"area": area} for item, area in zip(attributed_items(68), areas, strict=True)]
    results = studied(items, 50, 3, content=EVEN, stopping=FIXED)
    assert said(results).count("3 attempts can take") == 1
    assert "can take about 9 items in D, which has 8." in said(results)
    mended = studied([*items, items[-1] | {"id": "new"}], 50, 3, content=EVEN, stopping=FIXED)
    assert results.summary[0]["retakes_refused"] > mended.summary[0]["retakes_refused"] == 0


def test_a_retake_is_the_session_that_excludes_those_items_even_after_a_repair(monkeypatch):
    monkeypatch.setattr(assembly, "MOST_TESTS", 4)
    rules = [{"sum": "words", "range": [600, 600]}]  # which the step's own search seldom hits
    design = prepared(blueprinted(rules, attributed_items(70), stopping=FIXED)[0])
    before = np.random.default_rng(1).random((4, 70)) < 0.5
    after, repairs = before.copy(), 0
    # The ablest get every item right, so the session can answer as they did.
    _, refused = sit_again(design, 3, 0, np.full(4, 50.0), AS_THE_BANK_SAYS, after)
    for examinee in np.flatnonzero(~refused).tolist():
        excluded = np.array(design.item_ids)[before[examinee]].tolist()
        session = cutscore.Session(design, 3, examinee=examinee, excluded=excluded)
        while session.item:
            session.respond(1)
        given = np.array(design.item_ids)[after[examinee] & ~before[examinee]]
        assert sorted(issued(session.events)) == sorted(given)
        repairs += any(event.type == "WitnessRepaired" for event in session.events)
    assert repairs


def test_retakes_are_refused_just_where_the_solver_finds_no_test():
    items = [item | {"enemies": f"M{n % 20 + 1}"} for n, item in enumerate(attributed_items(40), 1)]
    design = prepared(
        blueprinted([{"where": "words > 0", "count": [1, 12]}], items, stopping=FIXED)[0]
    )
    # Each has seen all that the one before has, and then the other way round.
    ranks = np.random.default_rng(1).permutation(40)
    seen = ranks < np.r_[20:34, 34:20:-1][:, None]
    plain = solver.Solver(design.assembled.matrix)
    expected = [plain.solve(allowed=~theirs) is None for theirs in seen]
    _, refused = sit_again(design, 3, 0, np.zeros(len(seen)), AS_THE_BANK_SAYS, seen)
    assert refused.tolist() == expected
    assert 0 < sum(expected) < len(expected)


@pytest.mark.parametrize(
    ("rule", "is_fresh"),
    [
        ({"include": 'id == "M3"'}, False),
        ({"where": 'id %in% c("M1", "M2", "M3")', "count": [2, 3]}, False),
        ({"where": 'id %in% c("M1", "M2", "M3", "M4")', "count": [2, 2]}, True),
    ],
)
def test_preparation_says_when_no_retake_can_be_fresh(rule, is_fresh, caplog):
    blueprint = {"rules": [rule]}
    [row] = studied(attributed_items(41), 30, 2, blueprint=blueprint, stopping=FIXED).summary
    assert ("No retake can be fresh, because of rule 1" in caplog.text) != is_fresh
    assert row["retakes_refused"] == (0 if is_fresh else row["retakes"])


def test_attempts_need_a_cutscore_and_simulated_examinees():
    with pytest.raises(cutscore.CutscoreError, match="attempts needs a design with a cutscore"):
        make_study({"cutscores": [], "stopping": FIXED}, examinees={"attempts": 2})
    with pytest.raises(cutscore.CutscoreError, match="responses takes no attempts"):
        make_study(examinees={"responses": [{"1": 1}], "attempts": 2})


def test_the_report_has_retakes_and_what_to_write():
    page = report(studied(attributed_items(100), attempts=2, content=EVEN, stopping=FIXED))
    assert "Probability of passing within 2 attempts" in page
    assert "Where more items would gain most" in page


@pytest.mark.parametrize("exposure", [None, CAP])
def test_the_items_in_bulk_are_those_of_each_log(exposure):
    study = make_study({"stopping": FIXED, "exposure": exposure}, examinees={"n": 2050})
    table, thetas = cutscore.examinee_items(study), cutscore.examinee_results(study)["true_theta"]
    assert [examinee for examinee, _ in groupby(table["examinee"])] == [*range(2050)]
    for examinee in (0, 1999, 2049):
        log, earlier = cutscore.examinee_log(study, examinee), thetas[:examinee]
        answers = [(e.position, e.item, e.score) for e in log if e.type == "ResponseRecorded"]
        assert answers == [tuple(row.values())[2:] for row in table.where(examinee=examinee)]
        design = study.cells[0].design
        assert log == simulate_log(design, study.seed, examinee, thetas[examinee], earlier)


def test_a_large_bank_is_prepared_from_a_sample_that_keeps_its_narrow_rules(monkeypatch):
    narrow = [{"include": 'id == "M7"'}, {"where": 'id %in% c("M300", "M301")', "count": [1, 1]}]
    stopping = {"method": "aci", "min_items": 10, "max_items": 12}
    design, checker = blueprinted([*RANGES, *narrow], attributed_items(900, 20), stopping=stopping)
    monkeypatch.setattr(solver, "MANY_COLUMNS", 300)
    monkeypatch.setattr(assembly, "MOST_TESTS", 4)
    design = prepared(design)
    search = solver.Solver(design.assembled.matrix)
    assert search.sample.mean() < 0.3
    assert search.solve(allowed=search.sample) is not None
    assert "M7" in design.assembly.forced
    assert not any(map(checker.broken, simulated(design, 10)[1]))
