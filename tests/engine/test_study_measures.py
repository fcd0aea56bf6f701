"""A study's figures against plain arithmetic on its examinees, one by one."""

import html
from itertools import combinations

import numpy as np
import pandas
import pytest
from pytest import approx

import cutscore
from cutscore.studies.shards import InProcess, plan_shards
from tests.designs import ACI, SPRT
from tests.logs import decide_again
from tests.studies import AIMS, make_study, tables

LEVELS = {"cutscores": [-0.5, 0.75], "labels": ["low", "middle", "high"]}


def se(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))


def items_of(study, examinee, cell=1):
    log = cutscore.examinee_log(study, examinee, cell)
    return [event.item for event in log if event.type == "ItemAdministered"]


def check_against(row, people, labels):
    error = people["theta"] - people["true_theta"]
    true, assigned = (
        np.array([labels.index(label) for label in people[name]])
        for name in ("true_label", "label")
    )
    assert row["n"] == len(people)
    for name, values in {
        "atl": people["length"],
        "pcc": true == assigned,
        "false_pass": (assigned > true)[true < 2],
        "false_fail": (assigned < true)[true > 0],
        "pass_rate": assigned >= 1,
        "pass_rate_2": assigned >= 2,
        "forced": people["reason"] != "rule",
        "bias": error,
        "sem": people["se"],
    }.items():
        expected = (np.mean(values), se(values)) if len(values) else (np.nan, np.nan)
        assert (row[name], row[f"{name}_se"]) == approx(expected, nan_ok=True), name
    assert row["rmse"] == approx(np.sqrt(np.mean(error**2)))
    for p in (5, 25, 50, 75, 95):
        assert row[f"length_p{p}"] == np.percentile(people["length"], p, method="inverted_cdf")


def test_overall_and_conditional_figures_are_those_of_the_examinees():
    study = make_study(LEVELS, examinees={"n": 45_000, "mean": 0.3, "sd": 1.2}, grid=AIMS)
    assert len(plan_shards(study)) > 2
    results, people = cutscore.simulate(study), cutscore.examinee_results(study, 2)
    thetas = people["true_theta"]
    assert (thetas.mean(), thetas.std()) == approx((0.3, 1.2), abs=0.02)
    check_against(results.summary[1], people, LEVELS["labels"])
    for row in results.conditional.where(cell=2)[::4]:
        band = people[(row["theta_low"] <= thetas) & (thetas < row["theta_high"])]
        assert row["theta"] == approx(band["true_theta"].mean())
        check_against(row, band, LEVELS["labels"])
    for row in results.categories.where(cell=2):
        assert row["n"] == len(people.where(true_label=row["true"], label=row["assigned"]))


def test_a_theta_on_the_cutscore_belongs_to_the_higher_category():
    row = cutscore.simulate(make_study(examinees={"thetas": [0.5], "n": 200})).summary[0]
    assert row["pcc"] == row["pass_rate"]
    assert np.isnan(row["false_pass"])


def test_exposure_overlap_and_efficiency_are_those_of_the_logs():
    study = make_study(examinees={"n": 41}, measures=["efficiency"], grid=AIMS)
    results, bank = cutscore.simulate(study), study.cells[1].design.bank
    row, paths = results.summary[1], [set(items_of(study, n, 2)) for n in range(41)]
    rates = [np.mean([item in path for path in paths]) for item in bank.ids]
    assert results.exposure.where(cell=2)["rate"] == approx(rates)
    assert (row["max_exposure"], row["items_used"]) == (max(rates), len(set().union(*paths)))
    shared = np.mean([len(one & other) for one, other in combinations(paths, 2)])
    assert row["overlap"] == approx(shared / row["atl"])

    efficiencies = []
    for path, theta in zip(paths, cutscore.examinee_results(study)["true_theta"], strict=True):
        p = 0.25 + 0.75 / (1 + np.exp(-bank.D * bank.a * (theta - bank.b[:, 0])))
        information = (bank.D * bank.a) ** 2 * (1 - p) / p * ((p - 0.25) / 0.75) ** 2
        given = sum(information[bank.index[item]] for item in path)
        efficiencies.append(given / np.sort(information)[-len(path) :].sum())
    low, median, high = np.percentile(efficiencies, [25, 50, 75])
    assert row["efficiency_median"] == approx(median, abs=0.0005)
    assert row["efficiency_iqr"] == approx(high - low, abs=0.001)


def test_pretest_items_count_towards_length_alone():
    pretest = {"items": ["I01", "new"], "count": 2}
    tried, plain = (
        cutscore.simulate(make_study(design, measures=["efficiency"])).summary[0]
        for design in (
            {"pretest": pretest, "stopping": {"method": "fixed", "max_items": 7}},
            {"pretest": pretest | {"count": 1}, "stopping": {"method": "fixed", "max_items": 6}},
        )
    )
    assert (tried["atl"], plain["atl"]) == (7, 6)
    for name in ("efficiency_median", "overlap", "overlap_se", "items_used"):
        assert tried[name] == plain[name], name


def test_a_cap_calibrated_on_other_examinees_is_reported_broken():
    design = {"exposure": {"method": "sympson-hetter", "max_rate": 0.4}}
    for thetas, held in [({}, True), ({"thetas": [0.5]}, False)]:
        study = make_study(design, examinees={"n": 3000} | thetas)
        assert cutscore.simulate(study).caps[0]["held"] == held


def test_consistency_is_that_of_two_independent_sittings():
    study = make_study(examinees={"thetas": [0.3, 0.5], "n": 10_000}, measures=["consistency"])
    for row in cutscore.simulate(study).conditional:
        passing = row["pass_rate"]
        assert row["consistency"] == approx(passing**2 + (1 - passing) ** 2, abs=0.02)


@pytest.mark.parametrize("examinees", [{"n": 600}, {"thetas": [-2, 0.3, 0.8], "n": 200}])
@pytest.mark.slow
def test_standard_errors_are_the_spread_between_seeds(examinees):
    settings = {"examinees": examinees, "grid": AIMS, "measures": ["consistency"]}
    runs = [cutscore.simulate(make_study(seed=seed, **settings)) for seed in range(100)]
    names = ["atl", "pcc", "false_pass", "false_fail", "forced", "bias", "rmse", "overlap"]
    for rows, measures in [
        ([run.summary[1] for run in runs], [*names, "consistency"]),
        ([run.differences[0] for run in runs], ["atl", "pcc"]),
    ]:
        for name in measures:
            spread = np.std([row[name] for row in rows], ddof=1)
            assert np.mean([row[f"{name}_se"] for row in rows]) == approx(spread, rel=0.25), name


@pytest.mark.parametrize(("n", "tolerance"), [(3000, 1e-9), (50_000, 0.05)])
def test_differences_use_the_pairing(n, tolerance):
    study = make_study(examinees={"n": n}, grid={"stopping.alpha": [0.05, 0.03]})
    results = cutscore.simulate(study)
    first, second = (cutscore.examinee_results(study, cell)["length"] for cell in (1, 2))
    difference = results.differences[0]
    assert (difference["cell"], difference["versus"]) == (2, 1)
    assert difference["atl"] == approx(np.mean(second - first))
    assert difference["atl_se"] == approx(se(second - first), rel=tolerance)
    assert difference["atl_se"] < results.summary[0]["atl_se"] / 2


def test_results_do_not_depend_on_the_number_of_threads():
    study = make_study(examinees={"n": 30_000}, grid={"stopping": [SPRT, ACI]})
    assert len(plan_shards(study)) > 2
    one, five = (tables(cutscore.simulate(study, InProcess(threads))) for threads in (1, 5))
    assert one == five


def test_small_cells_share_shards_and_large_ones_are_split():
    many = make_study(grid={"stopping.delta": np.linspace(0.1, 0.5, 200)})
    assert len(plan_shards(many)) < 20
    shards = plan_shards(make_study(examinees={"n": 10**9}))
    parts = [part for shard in shards for part in shard.parts]
    assert 100 < len(shards) <= 10_001
    assert [part.first for part in parts] == [0, *np.cumsum([part.n for part in parts[:-1]])]


def test_without_a_cutscore_there_is_no_pcc():
    study = make_study({"cutscores": [], "stopping": {"method": "precision", "se": 0.5}})
    results = cutscore.simulate(study)
    assert results.summary.records()[0]["pcc"] is None
    assert results.summary[0]["rmse"] == approx(0.5, abs=0.1)
    assert len(results.categories) == 0


def test_a_simulated_examinee_has_a_log_that_passes_audit():
    study = make_study(examinees={"n": 2500}, grid=AIMS)
    person, log = cutscore.examinee_results(study, 2)[2345], cutscore.examinee_log(study, 2345, 2)
    assert (len(items_of(study, 2345, 2)), log[-1].label) == (person["length"], person["label"])
    assert decide_again(study.cells[1].design, log).event is None
    with pytest.raises(cutscore.CutscoreError, match="no examinee 2500"):
        cutscore.examinee_log(study, 2500)


def test_results_convert_to_a_data_frame_and_show_in_a_notebook():
    results = cutscore.simulate(make_study(grid={"name": ["<a>", "<b>"]}))
    for frame in (results.summary.to_pandas(), pandas.DataFrame(results.summary)):
        assert frame["atl"].tolist() == results.summary["atl"].tolist()
        assert list(frame.columns[:5]) == ["cell", "name", "n", "atl", "atl_se"]
    page = html.unescape(results._repr_html_())  # as its frame reads it
    assert "&lt;b&gt;" in page and "<a>" not in page


def matching(cells, **match):
    settings = {"grid": {"stopping": cells}, "match": [{"cell": 1, "to": 2, **match}]}
    return cutscore.simulate(make_study(examinees={"n": 4000}, **settings))


def test_matching_makes_the_pccs_equal():
    results = matching([SPRT | {"delta": 0.9}, ACI | {"confidence": 0.8}], between=[0.2, 1.0])
    (match,) = results.matches
    assert match["met"] and 0 <= match["pcc"] < 0.002
    assert match["atl_low"] < match["atl"] < match["atl_high"]
    assert match["atl_high"] - match["atl_low"] > 4 * match["atl_se"]
    assert 0.2 < match["value"] == results.summary[0]["stopping.delta"] < 0.9


def test_matching_a_count_finds_a_whole_number():
    fixed = [{"method": "fixed", "max_items": n} for n in (30, 4)]
    assert matching(fixed, vary="stopping.max_items", between=[1, 40]).matches[0]["value"] == 4


@pytest.mark.parametrize(("length", "between"), [(60, [1.5, 2.0]), (1, [0.1, 0.2])])
def test_a_pcc_out_of_reach_is_reported(length, between):
    results = matching([SPRT, {"method": "fixed", "max_items": length}], between=between)
    assert not results.matches[0]["met"]
