"""Calibration against a plain maximisation, against R's mirt, and on known parameters."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import cutscore
from cutscore.files.banks.attributes import standard_errors
from cutscore_schemas.design.bank import Bank
from tests.browser import check_accessibility, check_phone
from tests.forms import answers, as_letters, errors, linked_forms, true_bank
from tests.reference import category_probabilities


@pytest.fixture
def random():
    return np.random.default_rng(7)


def test_estimates_and_errors_are_those_of_a_plain_maximisation(random):
    """The reference sums over patterns, searches by BFGS and differentiates twice by steps."""
    kinds = ["2PL", "GRM", "3PL", "GPCM", "2PL"]
    true = true_bank(random, kinds, 5)
    true = replace(true, a=true.a + 0.4)
    forms = linked_forms(random, true, 4000, 3)
    result = cutscore.calibrate(forms, [f"Q{n}={kind}" for n, kind in enumerate(kinds, 1)])
    patterns = [np.unique(list(form.values()), axis=1, return_counts=True) for form in forms]
    has_b = ~np.isnan(true.b)
    z, weights = np.polynomial.hermite_e.hermegauss(41)

    def minus_log_posterior(x):
        a, b, c, (mean, sd) = x[:5], np.full((5, 3), np.nan), np.zeros(5), x[-2:]
        b[has_b], c[2] = x[5:-3], expit(x[-3])
        bank, centre = replace(true, a=a.copy(), b=b, c=c), (result.bank.c[2] + 3 * 0.2) / 4
        total = 19 * (centre * np.log(c[2]) + (1 - centre) * np.log(1 - c[2]))
        total -= ((a - 1) ** 2).sum() / 8
        groups = [(mean, sd), (-mean, np.sqrt(2 - 2 * mean**2 - sd**2))]  # together, standard
        for form, (scores, counts), (mean, sd) in zip(forms, patterns, groups, strict=True):
            p = [category_probabilities(bank, true.index[item], mean + sd * z) for item in form]
            likelihood = np.prod([of_item[x] for of_item, x in zip(p, scores, strict=True)], 0)
            total += counts @ np.log(likelihood @ weights)
        return -total

    bank, group = result.bank, result.groups[0]
    ours = np.r_[bank.a, bank.b[has_b], logit(bank.c[2]), group["mean"], group["sd"]]
    start = np.r_[true.a, true.b[has_b], -1.4, -0.5, 0.85]
    best = minimize(lambda x: minus_log_posterior(x) / 8000, start, tol=1e-6).x
    assert ours == pytest.approx(best, abs=0.005)

    f, steps = minus_log_posterior, 1e-3 * np.eye(len(best))
    hessian = np.empty_like(steps)
    for (m, i), (n, j) in combinations_with_replacement(enumerate(steps), 2):
        bend = f(best + i + j) - f(best + i - j) - f(best - i + j) + f(best - i - j)
        hessian[m, n] = hessian[n, m] = bend / 4e-6
    se = np.sqrt(np.diag(np.linalg.inv(hessian)))
    given = {name: [e[3] for e in errors(result, true) if e[1] == name] for name in "abc"}
    in_logits = given["c"][0] / bank.c[2] / (1 - bank.c[2])
    assert [*given["a"], *given["b"], in_logits] == pytest.approx(se[:-2], rel=0.02)


def test_slopes_on_real_answers_are_those_of_r(external_data):
    bank = cutscore.calibrate(external_data / "posthoc/medical_responses.csv").bank
    theirs = pd.read_csv(external_data / "posthoc/medical_2pl_irtpars.csv", index_col=0)
    assert bank.ids == tuple(theirs.index)
    assert bank.a == pytest.approx(theirs["a"].to_numpy(), abs=0.01)


@pytest.mark.parametrize("model", ["Rasch", "2PL", "3PL", "GRM", "GPCM", "PCM"])
def test_forms_a_logit_apart_come_out_on_one_scale(model, random):
    true, people = true_bank(random, [model], 60), 20_000 if model == "3PL" else 3000
    result = cutscore.calibrate(linked_forms(random, true, people, 20), model)
    found = list(errors(result, true))
    for form in (range(20, 40), range(40, 60)):
        assert abs(np.mean([e for at, name, e, _ in found if name == "b" and at in form])) < 0.04
    assert np.mean([abs(error) < 1.96 * se for *_, error, se in found]) > 0.88
    assert result.groups["mean"] == pytest.approx([-0.5, 0.5], abs=0.04)
    assert "Warning" not in str(result)


def test_intervals_cover_92_to_97_percent(random):
    """The errors of one run go together, so it takes several to judge them."""
    covered = []
    for _ in range(8):
        true = true_bank(random, ["2PL", "GRM"], 50)
        result = cutscore.calibrate(linked_forms(random, true, 1000, 20), ["2PL", "GRM"])
        covered += [abs(error) < 1.96 * se for *_, error, se in errors(result, true)]
    assert 0.92 < np.mean(covered) < 0.97


def test_d_only_rescales_the_slopes_and_is_stated_in_the_bank(random, tmp_path):
    form = answers(random, true_bank(random, ["3PL", "GRM"], 12), random.normal(size=1000))
    normal = cutscore.calibrate(form, ["3PL", "GRM"], 1.702, out=tmp_path / "bank.csv")
    logistic = cutscore.calibrate(form, ["3PL", "GRM"])
    assert normal.bank.a * 1.702 == pytest.approx(logistic.bank.a, abs=1e-5)
    assert normal.items["se_a"] * 1.702 == pytest.approx(logistic.items["se_a"], abs=2e-4)
    assert cutscore.load_bank(tmp_path / "bank.csv") == normal.bank


@pytest.mark.parametrize("as_one_table", [False, True])
def test_forms_with_nothing_in_common_are_refused(as_one_table, random):
    forms = linked_forms(random, true_bank(random, ["2PL"], 20), 200, 0)
    given = pd.concat(map(pd.DataFrame, forms)) if as_one_table else forms
    with pytest.raises(cutscore.CutscoreError, match="nothing links"):
        cutscore.calibrate(given, missing_marks=[""], group="")


@pytest.mark.parametrize("model", ["Rasch", "2PL", "GRM"])
def test_anchors_keep_their_scale_and_those_that_moved_are_named(model, random):
    true = true_bank(random, [model], 30)
    old = Bank(*(getattr(true, name)[:12] for name in ("ids", "models", *"abcu")), true.D)
    now = replace(true, b=true.b + 0.7 * np.isin(np.arange(30), [1, 4])[:, None])
    form = answers(random, now, random.normal(1, 1.2, 3000))
    result = cutscore.calibrate({item.lower(): x for item, x in form.items()}, anchor=old)
    assert result.moved == pytest.approx({"Q2": 0.7, "Q5": 0.7}, abs=0.2)
    assert (result.bank.a[0], result.bank.b[0, 0]) == (old.a[0], old.b[0, 0])
    assert result.bank.models == true.models and "Q2, Q5" in str(result)
    assert abs(np.nanmean(result.bank.b[12:, 0] - true.b[12:, 0])) < 0.08
    assert result.groups["mean"] == pytest.approx([1], abs=0.1)


def test_an_anchored_bank_keeps_the_old_items_and_columns(random, tmp_path):
    true = true_bank(random, ["2PL"], 20)
    columns = {"content": ("x", "y") * 6, "enemies": ("Q12; Q2", *[""] * 11), "p": ("0.5",) * 12}
    old = Bank(*(getattr(true, name)[:12] for name in ("ids", "models", *"abcu")), true.D, columns)
    form = answers(random, true, random.normal(size=1000), slice(2, 20))
    form["Q12"] = 1 - form["Q12"]
    result = cutscore.calibrate(form, anchor=old, out=tmp_path / "bank.csv")
    rows = {row["id"]: row for row in result.items}
    assert set(true.ids) - rows.keys() == {"Q12"} and "keeps 2 other items" in str(result)
    assert [rows[item]["content"] for item in ("Q1", "Q4", "Q13")] == ["x", "y", ""]
    assert (rows["Q1"]["b"], rows["Q1"]["enemies"]) == (old.b[0, 0], "Q2")
    assert cutscore.load_bank(tmp_path / "bank.csv") == result.bank


def test_every_item_of_a_mixed_bank_has_its_error_read_back(random):
    form = answers(random, true_bank(random, ["Rasch", "PCM"], 10), random.normal(size=500))
    bank = cutscore.calibrate(form, ["Rasch", "PCM"]).bank
    assert np.isfinite(standard_errors(bank, bank.attributes)[:, 1]).all()


def test_blanks_score_0_on_a_persons_own_form(random):
    forms = list(map(pd.DataFrame, linked_forms(random, true_bank(random, ["2PL"], 40), 500, 12)))
    omitting = [form.mask((form == 0) & (random.random(form.shape) < 0.15)) for form in forms]
    scored = cutscore.calibrate(forms)
    stacked = pd.concat([form.assign(part=f"F{n}") for n, form in enumerate(omitting)])
    with pytest.raises(cutscore.CutscoreError, match=r"nobody answered both.*group="):
        cutscore.calibrate(stacked, wrong_marks=[""])
    for given, mark in ((stacked, ""), (stacked.fillna(9), "9")):  # one group would bias the scale
        with pytest.raises(cutscore.CutscoreError, match=r"not presented to 5.% .*group=''"):
            cutscore.calibrate(given, missing_marks=[mark], ignore=["part"])
    for given, group in ((omitting, None), (stacked, "part")):
        result = cutscore.calibrate(given, group=group)
        assert result.bank.b == pytest.approx(scored.bank.b, abs=0.002)
        assert result.groups["mean"] == pytest.approx(scored.groups["mean"], abs=0.002)
    for given, mark in ((omitting, ""), ([form.fillna(9) for form in omitting], "9")):
        passed_over = cutscore.calibrate(given, missing_marks=[mark])
        assert passed_over.bank.b.mean() < scored.bank.b.mean() - 0.1


def test_blanks_that_may_not_be_omissions_are_asked_about(random):
    whole = pd.DataFrame(answers(random, true_bank(random, ["2PL"], 40), random.normal(size=600)))
    short, routed = whole.astype(float), whole.astype(float)
    short.iloc[:60, 20:] = np.nan
    is_high = (whole.iloc[:, :20].sum(axis=1) > 10).to_numpy()
    routed.iloc[is_high, 20:30] = routed.iloc[~is_high, 30:] = np.nan
    for table in (short, routed, whole.mask(random.random(whole.shape) < 0.5)):
        with pytest.raises(cutscore.CutscoreError, match=r"group=.*missing_marks="):
            cutscore.calibrate(table)
        assert len(cutscore.calibrate(table, missing_marks=[""], group="").groups) == 1


def test_items_that_cannot_be_estimated_are_left_out_with_the_reason(random):
    form = answers(random, true_bank(random, ["2PL"], 20), random.normal(size=500))
    form = {item: x.repeat(2) for item, x in form.items()}  # twins, who differ only on Q3
    form["Q1"], form["Q2"] = 1 - form["Q1"], np.ones(1000)
    form["Q3"], form["Q4"] = np.arange(1000) % 2, np.r_[form["Q4"][:50], [np.nan] * 950]
    for model in ("2PL", "Rasch"):
        result = cutscore.calibrate(form, model, missing_marks=[""], group="")
        assert "Taken as not presented: 950 answers" in str(result)
        assert result.left_out == {
            "Q1": "abler candidates do worse on it, so check its key",
            "Q2": "nobody scored 0",
            "Q3": "its answers show no clear link to ability",
            "Q4": "it has fewer than 100 answers",
        }


@pytest.mark.parametrize(("people", "borne"), [(150, "Rasch"), (600, "2PL")])
def test_a_thin_sample_gives_a_provisional_bank_and_names_a_simpler_model(people, borne, random):
    form = answers(random, true_bank(random, ["3PL"], 30), random.normal(size=people))
    result = cutscore.calibrate(form, "3PL")
    assert result.is_provisional and f"would bear the {borne} model" in str(result)
    assert "do not settle" not in str(result)
    with pytest.raises(cutscore.CutscoreError, match="even the Rasch model needs 100"):
        cutscore.calibrate({item: x[:60] for item, x in form.items()})


def test_noise_gives_no_confident_bank(random):
    assert cutscore.calibrate(random.integers(0, 2, (300, 30)), "Rasch").is_provisional


@pytest.mark.parametrize(("correlation", "how"), [(0.3, "not "), (0.7, "roughly "), (1, "")])
def test_a_second_dimension_is_found(correlation, how, random):
    bank = true_bank(random, ["2PL"], 40)
    one, other = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000).T
    form = answers(random, bank, one, slice(20)) | answers(random, bank, other, slice(20, 40))
    result = cutscore.calibrate(form)
    assert f"One dimension is {how}believable" in str(result)
    assert result.is_provisional == (how == "not ")


def test_the_page_names_a_wrong_key_and_a_poor_fit_and_keeps_text_as_text(random, browser):
    thetas, key = random.normal(size=1500), {f"Q{n}": "ABCD"[n % 4] for n in range(1, 21)}
    form = answers(random, true_bank(random, ["2PL"], 20), thetas)
    form["Q2"] = (random.random(1500) < np.where(thetas > 0.5, 0.95, 0.4)).astype(int)
    letters = as_letters(random, form, key)
    letters["<i>x</i>"] = letters.pop("Q1")
    result = cutscore.calibrate(letters, answer_key=key | {"<i>x</i>": "D"})
    page = browser.new_page()
    page.set_content(result.page())
    verdict, keys, fit, *_ = page.locator(".callout").all_inner_texts()
    assert "ready to design with. It has 19 of the 20 items" in verdict
    assert "<i>x</i> (B, not D)" in keys and "fitting poorly: Q2." in fit
    check_phone(page)
    check_accessibility(page)
