"""Studies whose examinees answer by something other than the bank, and take time."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore.design.study import Study
from cutscore.files.banks.writer import write_bank
from cutscore.files.settings.study import parse_study
from cutscore.irt.models import curves, probabilities
from cutscore.preparation.designs import prepared
from cutscore.reports.study_conditions import assumptions
from cutscore.simulation import curves_of, simulate_cohort
from cutscore.state import replay
from cutscore.studies.calibration_error import (
    averaged_curves,
    log_p_and_slopes,
    posterior_of,
    vectors_of,
    with_vectors,
)
from cutscore.studies.cohorts import behaviour_of
from cutscore.studies.shards import InProcess
from cutscore_schemas.design.estimation import Prior
from tests.calibration import PRIORS, calibrated, calibrated_study
from tests.designs import SPRT, inline_bank, make_design, varied_bank, with_seconds
from tests.logs import decide_again
from tests.strategies import MIXED
from tests.studies import DESIGN, make_study, tables

TIMED = {"bank": with_seconds(varied_bank(1, 60, D=1.702))}
IN_SETS = {
    "bank": inline_bank(
        *({"a": 1.5, "b": n % 7 / 3 - 0.5, "stid": f"S{n // 5}"} for n in range(60))
    ),
    "sets": {"attribute": "stid"},
}
FIXED = {"stopping": {"method": "fixed", "max_items": 10}}


def summary(design=None, **settings):
    return cutscore.simulate(make_study(design, **settings)).summary


@pytest.mark.parametrize("prior", ["usual", "weak"])
@pytest.mark.slow
def test_a_sample_size_or_standard_errors_tell_what_the_true_parameters_would(tmp_path, prior):
    found = []
    for seed in range(3):
        settings, truths = calibrated_study(
            tmp_path, seed, 200, SPRT | {"max_items": 60}, prior=prior
        )
        settings |= {"measures": ["posterior"], "grid": {"truth": list(truths.values())}}
        rows = cutscore.simulate(cutscore.load_study(settings)).summary
        found.append(rows["pcc"])
    really, exact, *allowing = np.mean(found, axis=0)
    assert exact > really + 0.005
    assert allowing == approx([really, really], abs=0.002)
    assert rows["parameters"].tolist() == [
        *("true bank", "assumed exact", "calibration sample", "standard errors")
    ]


def test_averaged_curves_are_the_mean_of_many_banks_drawn_from_the_posterior():
    bank, thetas = make_design(bank=varied_bank(2, 50, MIXED)).bank, np.linspace(-3, 3, 7)
    means, covariances = posterior_of(bank, 200, Prior())
    random = np.random.default_rng(1)
    draws = np.stack(
        [random.multivariate_normal(*item, 1000) for item in zip(means, covariances, strict=True)]
    )
    drawn = [np.exp(curves(with_vectors(bank, draws[:, k]), thetas).log_p) for k in range(1000)]
    averaged = averaged_curves(bank, means, covariances).probabilities(thetas)
    assert averaged == approx(np.mean(drawn, axis=0), abs=0.012)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("D", [1, 1.702])
@pytest.mark.slow
def test_the_items_that_look_best_are_taken_to_be_about_as_steep_as_they_are(prior, D):
    true, estimated = calibrated(1, 200, items=1000, prior=prior, D=D)
    believed = averaged_curves(estimated, *posterior_of(estimated, 200, Prior()))
    seeming, taken, real = (
        np.diff(of.probabilities(np.array([0.3, 0.7]))[1::2]).ravel()
        for of in (curves_of(estimated), believed, curves_of(true))
    )
    best = seeming.argsort()[-150:]
    assert seeming[best].mean() > 1.1 * real[best].mean()
    assert taken[best].mean() == approx(real[best].mean(), rel=0.05)


def test_the_derivatives_in_each_parameter_are_those_of_the_curves():
    bank, thetas = make_design(bank=varied_bank(2, 50, MIXED)).bank, np.linspace(-3, 3, 7)
    vectors = vectors_of(bank)
    _, slopes = log_p_and_slopes(bank, vectors, thetas)
    for place, step in enumerate(1e-5 * np.eye(vectors.shape[1])):
        up, down = (curves(with_vectors(bank, vectors + s), thetas).log_p for s in (step, -step))
        assert slopes[:, place] == approx((up - down) / 2e-5, abs=2e-3)


def test_after_a_huge_calibration_the_posterior_is_the_estimates():
    _, bank = calibrated(1, 200, prior="weak")
    means, _ = posterior_of(bank, 10**7, Prior())
    thetas = np.linspace(-2, 2, 9)
    assert probabilities(with_vectors(bank, means), thetas) == approx(
        probabilities(bank, thetas), abs=0.01
    )


def test_a_rasch_difficulty_has_the_error_of_the_textbook_and_the_slope_has_none():
    bank = make_design(bank=varied_bank(1, 60, ["Rasch"])).bank
    _, covariances = posterior_of(bank, 2000, Prior())
    p = probabilities(bank, np.random.default_rng(1).normal(size=20_000))[:, 1]
    assert covariances[:, 2, 2] == approx(1 / (2000 * (p * (1 - p)).mean(axis=1)), rel=0.05)
    assert not covariances[:, :2].any()


def test_a_true_bank_is_matched_by_id_and_drift_is_the_same_as_moving_it(tmp_path):
    bank = make_design().bank
    backwards = {key: getattr(bank, key)[::-1] for key in ("ids", "a", "c", "u")}
    write_bank(tmp_path / "true.csv", replace(bank, b=bank.b[::-1] - 0.5, **backwards))
    truths = [{}, {"file": str(tmp_path / "true.csv")}, {"drift": {"mean": -0.5}}]
    exact, moved, drifted = summary(grid={"truth": truths})["pass_rate"]
    assert moved == drifted > exact + 0.1


@pytest.mark.parametrize(
    ("design", "truth"),
    [
        ({}, {"drift": {"mean": -0.3, "sd": 0.4}, "calibration_n": 100}),
        ({}, {"leak": {"items": 6, "known_to": 0.3}}),
        (IN_SETS, {"set_sd": 0.8}),
        (TIMED | {"time": {"limit_minutes": 15}}, {}),
    ],
)
def test_the_posterior_measure_agrees_with_counting_under_any_truth(design, truth):
    (counted,), (expected,), (plain,) = (
        summary(design, truth=truth, examinees={"n": 100_000}),
        summary(design, truth=truth, examinees={"n": 20_000}, measures=["posterior"]),
        summary(design | {"time": {}}, examinees={"n": 20_000}),
    )
    assert counted["pcc"] < plain["pcc"] - 0.01
    for rate in ("pcc", "false_pass", "false_fail"):
        error = np.hypot(counted[f"{rate}_se"], expected[f"{rate}_se"])
        assert expected[rate] == approx(counted[rate], abs=3.5 * error)


def test_a_shift_is_shared_by_the_items_of_a_set_and_by_no_others():
    design = IN_SETS | {"stopping": {"method": "fixed", "max_items": 60}}
    (cell,) = make_study(design, truth={"set_sd": 1.0}).cells
    sat = simulate_cohort(
        prepared(cell.design), 1, 0, np.zeros(5000), behaviour=behaviour_of(cell), keep_paths=True
    )
    correlations = np.corrcoef(np.take_along_axis(sat.scores, sat.items.argsort(axis=1), axis=1).T)
    together = np.equal.outer(np.arange(60) // 5, np.arange(60) // 5)
    assert correlations[together].min() > 0.15 and np.abs(correlations[~together]).max() < 0.07


def test_sets_may_use_up_the_whole_bank():
    row = summary(IN_SETS | {"stopping": SPRT | {"max_items": 60}}, truth={"set_sd": 0.3})[0]
    assert row["length_p95"] == 60 and row["length_p5"] % 5 == 0


def test_leaked_items_pass_just_the_share_who_know_them():
    leak, weak = {"items": 60, "known_to": 0.3}, {"thetas": [-3], "n": 5000}
    assert summary(truth={"leak": leak}, examinees=weak)[0]["pass_rate"] == approx(0.3, abs=0.02)


def test_so_many_learnt_answers_pass_a_guesser_and_a_cap_raises_the_number():
    hard = inline_bank(*[{"a": 1, "b": 0, "c": 1e-9}] * 80)  # so that no guess is right
    design = {"bank": hard, "cutscores": [0.0], "stopping": SPRT | {"delta": 0.5}}
    caps = [{}, {"method": "eligibility", "max_rate": 0.4}]
    free, capped = summary(design, grid={"exposure": caps})["learnt_to_pass"]
    assert free == np.ceil(np.log(19) / 0.5)  # each right answer adds δ to the log ratio
    assert capped > 2 * free


def test_a_cap_does_not_guard_the_items_that_only_guessers_want():
    items = [{"a": 1, "b": b, "c": 1e-9} for b in np.linspace(-3, 3, 200).tolist()]
    stopping = {"method": "fixed", "max_items": 10}
    design = {"bank": inline_bank(*items), "cutscores": [0.0], "stopping": stopping}
    design |= {"selection": {"at": "estimate"}, "estimation": {"method": "eap"}}
    design["exposure"] = {"method": "eligibility", "max_rate": 0.2}
    [weak], [able] = (
        summary(design, examinees={"mean": mean, "sd": 0.3, "n": 500}) for mean in (-2.5, 1.5)
    )
    assert weak["learnt_to_pass"] < 0.8 * able["learnt_to_pass"]


def test_minutes_are_those_of_the_lognormal_model():
    times = {"seconds": 30, "speed_sd": 0.3, "residual_sd": 0.4}
    study = make_study(FIXED, truth={"times": times}, examinees={"n": 20_000})
    (row,), each = cutscore.simulate(study).summary, cutscore.examinee_results(study)["minutes"]
    assert row["minutes"] == approx(5 * np.exp((0.3**2 + 0.4**2) / 2), abs=3 * row["minutes_se"])
    assert [row[f"minutes_p{p}"] for p in (5, 50, 95)] == approx(
        np.percentile(each, [5, 50, 95]), abs=0.06
    )
    assert np.log(each).std() == approx(np.hypot(0.3, 0.4 / 10**0.5), rel=0.03)


@pytest.mark.parametrize(("design", "times"), [(TIMED, {}), ({}, {"seconds": 60})])
def test_a_time_limit_counts_and_what_is_assumed_of_it_is_said(design, times):
    study = make_study(design, truth={"times": times}, grid={"time.limit_minutes": [1, 300]})
    short, long = cutscore.simulate(study).summary
    assert short["out_of_time"] > 0.95 and short["minutes_p95"] == 1 and short["pcc"] < 0.05
    assert long["out_of_time"] == 0 and long["pcc"] > 0.85
    assert ("takes 60 seconds" in " ".join(assumptions(study))) == (not design)
    assert "no category, which counts as a wrong decision" in assumptions(study)[-1]
    assert cutscore.examinee_log(study, 3, cell=1)[-1].reason == "time-limit"


def test_with_an_ample_limit_and_no_times_no_minutes_are_guessed_and_the_study_says_so():
    study = make_study({"time": {"limit_minutes": 60}})
    shown = {*cutscore.simulate(study).summary.columns, *cutscore.examinee_results(study).columns}
    assert not shown & {"minutes", "out_of_time"}
    assert "assume that nobody reaches the time limit" in assumptions(study)[-1]


@pytest.mark.parametrize("time_factor", [1, 1.5])
def test_those_whom_the_clock_stops_leave_logs_that_pass_audit_with_the_same_ending(time_factor):
    time = {"limit_minutes": 12, "abandon_minutes": 3, "at_limit": "decide", "min_answers": 8}
    truth = {"times": {"time_factor": time_factor}}
    study = make_study(TIMED | {"time": time}, truth=truth, examinees={"n": 80})
    design, people = study.cells[0].design, cutscore.examinee_results(study)
    assert {"rule", "time-limit", "closed"} <= set(people["reason"])
    assert set(people.where(reason="time-limit")["minutes"]) == {12 * time_factor}
    for person in people:
        events = cutscore.examinee_log(study, person["examinee"])
        state = replay(events)
        label = None if state.outcome.category is None else design.labels[state.outcome.category]
        ending = state.outcome.reason, label, len(state.scores)
        assert ending == (person["reason"], person["label"], person["length"])
        assert decide_again(prepared(design), events) == (0, None, "")


def test_two_sittings_that_earn_no_category_are_not_a_consistent_decision():
    (row,) = summary(TIMED | {"time": {"limit_minutes": 0.1}}, measures=["consistency"])
    assert row["out_of_time"] == 1 and row["consistency"] == 0


def test_figures_say_when_they_assume_exact_parameters():
    said = assumptions(make_study(grid={"truth": [{}, {"calibration_n": 500}]}))
    assert said[0].startswith("Cell 1: The figures assume exact item parameters")
    assert said[1] == "Cell 2: The figures allow for a calibration on 500 people."


@pytest.mark.parametrize(
    "names",
    [("se_a", "se_b"), ("a.se", "b.se"), ("SE(a)", "SE of difficulty"), ("a S.E.", "b_err")],
)
def test_a_banks_own_standard_errors_are_found(names):
    items = [{"a": 2 + n % 2, "b": n / 9, names[0]: 0.2, names[1]: 0.3} for n in range(40)]
    truth = make_study({"bank": inline_bank(*items)}).cells[0].truth
    assert truth.errors[:2].ravel() == approx([0.1, 0.3, 0.2 / 3, 0.3])


def test_standard_errors_are_read_from_a_file_of_numbered_parameters(tmp_path):
    rows = [f"I{n:02},3PL,0.1,0.2,0.05" for n in range(1, 60)]
    (path := tmp_path / "se.csv").write_text("\n".join(["ID,MODEL,PAR1,PAR2,PAR3", *rows]))
    cell = make_study(truth={"standard_errors": str(path)}).cells[0]
    assert cell.truth.errors[0] == approx([0.1 / cell.design.bank.a[0], 0.2])
    assert np.isfinite(behaviour_of(cell).curves.probabilities(np.zeros(1))).all()


def test_a_bank_is_not_taken_for_its_standard_errors(tmp_path):
    rows = [f"I{n:02},1.1,{n / 20 - 1}" for n in range(1, 61)]
    (path := tmp_path / "bank.csv").write_text("\n".join(["id,a,b", *rows]))
    with pytest.raises(cutscore.CutscoreError, match="column b has values below 0"):
        make_study(truth={"standard_errors": str(path)})


def test_a_stored_study_keeps_its_truths_and_gives_the_same_results_on_any_threads(tmp_path):
    settings, truths = calibrated_study(tmp_path, 1, 200, SPRT, items=60)
    leak = {"leak": {"items": ["I1"]}, "times": {"seconds": 40}}
    settings |= {"examinees": {"n": 4500}, "grid": {"truth": [*truths.values(), leak]}}
    study = cutscore.load_study(settings)
    stored = Study.from_stored(study.stored)
    assert [cell.truth for cell in stored.cells] == [cell.truth for cell in study.cells]
    one, three = cutscore.simulate(study, InProcess(1)), cutscore.simulate(stored, InProcess(3))
    assert tables(one) == tables(three)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"truth": {"calibration_n": 500, "file": "x.csv"}}, "only one of file and calibration_n"),
        ({"grid": {"time.limit_minutes": [60, 59]}}, "cell 2.*cut short.*column seconds"),
        ({"truth": {"times": {"speed_sd": 0.3}}}, "nothing says how long items take"),
        ({"truth": {"times": {"seconds": 30, "time_factor": 0.5}}}, "time_factor"),
        ({"truth": {"calibration_n": 3}}, "calibration_n"),
        ({"grid": {"truth.calibration": [200]}}, "calibration_n"),
        ({"truth": {"leak": {"items": ["I99"]}}}, "'I99' is not in the bank"),
        ({"truth": {"set_sd": 0.5}}, "the design has no"),
        ({"truth": {"leak": {"items": 61}}}, "only 60"),
        ({"truth": {"file": "/etc/x.csv"}}, "no file can be named"),
        ({"grid": {"truth.standard_errors": ["x.csv"]}}, "no file can be named"),
        (
            {"truth": {"calibration_n": 99}, "examinees": {"responses": [{"I01": 1}]}},
            "real answers",
        ),
    ],
)
def test_a_truth_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(cutscore.CutscoreError, match=message):
        parse_study({"design": DESIGN} | settings, "study", None)


def test_a_posterior_rate_is_never_above_one():
    design = TIMED | {"time": {"limit_minutes": 2}}
    settings = {"measures": ["posterior"], "examinees": {"n": 200}}
    rates = [summary(design, seed=seed, **settings)[0]["false_fail"] for seed in range(6)]
    assert min(rates) > 0.8 and max(rates) == 1


def test_a_fault_in_a_list_of_leaked_items_names_only_keys_that_were_written():
    with pytest.raises(cutscore.CutscoreError, match=r"truth\.leak\.items: input"):
        make_study(truth={"leak": {"items": [1, 2]}})
