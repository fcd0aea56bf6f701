"""A pass mark or Angoff ratings become a cutscore, through `bank` and `init`."""

import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from cutscore import load_design, load_study, score, simulate
from cutscore.files.banks.writer import write_bank
from cutscore.reports.study_conditions import cell_labels
from cutscore.reports.study_headlines import headlines
from tests.designs import make_design, varied_bank
from tests.reference import category_probabilities

BANK = make_design(bank=varied_bank(3, 60, ("3PL", "2PL", "3PL", "GPCM"))).bank
FORM = BANK.ids[:40]
TOP = int(BANK.top_scores[:40].sum())


@pytest.fixture
def run(cutscore):
    write_bank(Path("bank.csv"), BANK)
    Path("form.txt").write_text("\n".join(FORM))
    return lambda command, *options, **more: cutscore(
        command, "bank.csv", "--D", 1, *options, **more
    )


def cutscores(printed):
    found = re.findall(r"The cutscore is θ = (\S+):", printed)
    return [float(theta.replace("−", "-")) for theta in found]


def sit(thetas):
    """Scores on the form, as [person, item], from the plain reference."""
    random = np.random.default_rng(1)
    reached = (category_probabilities(BANK, item, thetas).cumsum(axis=0) for item in range(40))
    return np.transpose([(random.random(len(thetas)) > at[:-1]).sum(axis=0) for at in reached])


def write_answers(scores, ids=FORM):
    rows = (",".join([f"p{n}", *map(str, row)]) for n, row in enumerate(scores))
    Path("answers.csv").write_text("\n".join([",".join(["examinee", *ids]), *rows]))


@pytest.mark.parametrize(("given", "mark"), [("30", 30), ("44.5", 45), ("80%", -(-TOP * 4 // 5))])
def test_half_of_those_at_the_cutscore_reach_the_pass_mark(run, given, mark):
    (theta,) = cutscores(run("bank", "--pass-mark", given, "--form", "form.txt"))
    assert (sit(np.full(40_000, theta)).sum(axis=1) >= mark).mean() == approx(0.5, abs=0.008)


@pytest.mark.parametrize(
    "text",
    [
        "item\n" + "\n".join(FORM),
        ", ".join(FORM),
        "Form A\nid\n" + "\n".join(FORM),
    ],
    ids=["headed", "in a row", "under a title"],
)
def test_a_form_can_be_listed_in_any_way(run, text):
    Path("other.csv").write_text(text)
    found = (run("bank", "--pass-mark", 40, "--form", name) for name in ("form.txt", "other.csv"))
    assert cutscores(next(found)) == cutscores(next(found)) != []


def test_init_counts_changed_decisions_and_sets_the_old_form_beside_the_design(run):
    write_answers(scores := sit(np.random.default_rng(2).normal(0.5, 0.8, 400)))
    printed = run("init", "--pass-mark", 40, "--form", "answers.csv")
    design, before = load_design("exam.toml"), scores.sum(axis=1) >= 40
    after = np.array([score(design, dict(zip(FORM, row, strict=True))).category for row in scores])
    now_fail, now_pass = (before > after).sum(), (before < after).sum()
    assert min(now_fail, now_pass) > 0 and list(design.cutscores) == cutscores(printed)
    assert f"{now_fail} of the {before.sum()} who passed would fail, and {now_pass} of" in printed
    assert "Half of candidates pass at θ" in printed
    assert f"a pass mark of 40 out of {TOP}" in Path("exam.toml").read_text(encoding="utf-8")
    Path("study.toml").write_text(Path("study.toml").read_text().replace("10000", "200"))
    study = load_study("study.toml")
    assert (study.examinees.mean, study.examinees.sd) == approx((0.5, 0.8), abs=0.1)
    assert study.cells[0].design == design and study.cells[1].design.stages.form == FORM
    assert (results := simulate(study)).summary["atl"][1] == 40
    assert study.name == "bank beside the old form"
    assert cell_labels(study) == ["1: adaptive test", "2: fixed form of 40 items, M1 to M40"]
    assert not any(
        "ell 2" in line.text for line in headlines(results) if line.section == "exposure"
    )


def test_an_item_that_the_bank_lacks_still_counts_towards_the_pass_mark(run):
    scores = sit(np.linspace(-2, 2, 200))
    write_answers(np.pad(scores, [(0, 0), (0, 1)], constant_values=1), [*FORM, "M99"])
    with_free_point = run("bank", "--pass-mark", 41, "--form", "answers.csv")
    assert "Not in the bank: M99" in with_free_point
    without = run("bank", "--pass-mark", 40, "--form", "form.txt")
    assert cutscores(with_free_point) == cutscores(without)


def test_a_miskeyed_item_that_counts_towards_the_pass_mark_is_named(run):
    scores = sit(thetas := np.linspace(-2, 2, 200))
    for is_right, is_named in ((thetas < -1, True), (thetas > 1, False)):
        write_answers(np.column_stack([scores, is_right]), [*FORM, "M99"])
        printed = run("bank", "--pass-mark", 41, "--form", "answers.csv")
        assert ("do worse on M99, so check the key" in printed) == is_named


def test_a_group_picks_those_who_sat_the_form(run):
    scores, options = sit(np.linspace(-2, 2, 200)), ("--pass-mark", 40, "--form", "answers.csv")
    write_answers(scores[::2])
    alone = run("bank", *options).splitlines()
    write_answers(np.column_stack([scores, ["June", "May"] * 100]), [*FORM, "sitting"])
    assert '--group "sitting=June"' in run("init", *options, "--group", "sitting", status=2)
    (changes,) = (line for line in alone if line.startswith("Scoring by pattern"))
    assert changes in run("init", *options, "--group", "sitting=June")


def test_a_bank_is_the_form_only_if_the_same_people_sat_it_all(run):
    Path("bank.csv").write_text("id,b,answers\nM1,0,900\nM2,0,890\nM3,0,900")
    assert cutscores(run("bank", "--pass-mark", 2)) == [0]
    Path("bank.csv").write_text("id,b,answers\nM1,0,900\nM2,0,400\nM3,0,500")
    assert "several forms" in run("bank", "--pass-mark", 2, status=2)


RATINGS = {
    "in columns": "item,Ann,Ben\nM1,0.5,0.7\nM2,0.4,0.6\nM3,0.9,0.7",
    "with figures": "Panel of May\n\nNo.,Item,1,2,Mean,SD\n1,M1,50,70,60,14\n2,M2,40,60,50,14\n"
    "3,M3,90,70,80,14\n,Mean,60,66.7,63.3,",
    "with signs": "Item;Max;Ben\nM1;50%;70%\nM2;50%;\nM3;90%;70%",
    "as means": "id,mean rating\nM1,0.6\nM2,0.5\nM3,0.8",
}


def expected_score(items, theta):
    chances = (category_probabilities(BANK, item, theta) for item in range(items))
    return sum(np.arange(len(p)) @ p for p in chances)


@pytest.mark.parametrize("layout", RATINGS)
def test_the_expected_score_at_an_angoff_cutscore_is_the_sum_of_the_mean_ratings(run, layout):
    Path("panel.csv").write_text(RATINGS[layout])
    ignored = []
    if layout == "with figures":
        refusal = run("bank", "--angoff", "panel.csv", status=2)
        ignored = [f"--ignore={name}" for name in set(re.findall('--ignore "(.*?)"', refusal))]
    (theta,) = cutscores(run("bank", "--angoff", "panel.csv", *ignored))
    assert expected_score(3, theta) == approx(1.9, abs=1e-3)


def test_an_item_with_partial_credit_is_rated_in_points_or_in_percent(run):
    top = BANK.top_scores[3]
    for ratings in ((0.6, 0.5, 0.8, 1.5), (60, 50, 80, 150 / top)):
        rows = (f"M{n},{rating}" for n, rating in enumerate(ratings, 1))
        Path("panel.csv").write_text("\n".join(["item,Ann", *rows]))
        (theta,) = cutscores(run("bank", "--angoff", "panel.csv"))
        assert expected_score(4, theta) == approx(3.4, abs=2e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item,A,B\nM1,0.5,70\nM2,0.4,0.6", "row 2, column B: the ratings are proportions, but 70"),
        ("item,A,B\nM1,50,70\nM2,40,0.6", "row 3, column B: the ratings are percentages, but 0.6"),
        ("item,A,B\nM1,5,7\nM2,4,6", "no rating by A is above 10"),
        ("item,A,B\nM1,0.5,0.7\nM4,0.4,0.6", "could be points or shares"),
        ("item,A,A\nM1,0.5,0.7", "keep only the final round"),
        ("item,A round 1,A round 2\nM1,0.5,0.7", "keep only the final round"),
        ("item,A,B\nM1,0.5,0.7\nM0,0.4,0.6", "the bank has no M0"),
        ("judge,M1,M2\nA,0.5,0.7", "and one for each judge"),
        ("judge,item,rating\nA,M1,.5\nB,M1,.7", "lists each once"),
        (
            "item,A,B\nM1,0.5,0.7\nM2,high,0.6",
            "row 3, column A: the ratings are proportions, but high",
        ),
        ("item,A,B\nM1,0.5,0.7\nM2,,\nM3,0.5,0.7", "nobody has rated M2"),
        ("item,Part,A,B\nM1,2,50,70\nM2,3,40,60", '--ignore "Part"'),
        ("item,A,B,Mean\nM1,50,70,65\nM2,40,60,50", "'Mean' looks like no judge"),
        ("M1,0.6\nM2,0.5", "with a column item"),
        ("item,A\nM1,0.01\nM3,0.01", "guessing alone meets it"),
    ],
)
def test_ratings_that_could_be_misread_are_refused(run, text, cause):
    Path("panel.csv").write_text(text)
    assert cause in run("bank", "--angoff", "panel.csv", status=2)


@pytest.mark.parametrize(
    ("options", "text", "cause"),
    [
        ("--pass-mark 0.7", "", "nor a percentage such as 70%"),
        ("--pass-mark 9 --form given", "M1\nM2", "from 1 to 2"),
        ("--pass-mark 1 --form given", "M0\nM1\nM2", "the bank has no M0"),
        ("--pass-mark 1 --form given", "no,id\n1,M1\n2,M2", "leave only the column of their ids"),
        ("--pass-mark 1 --form given", "M1\nM2\nM3\nM1", "lists M1 2 times"),
        ("--pass-mark 1 --form given", "id,M1,M2,M3\na,1,0,\nb,0,,1", "with --group"),
        ("--pass-mark 1 --form given --wrong=", "M1,M2,M3" + 10 * "\n1,0,\n1,,1", "both M2 and M3"),
        ("--pass-mark 1 --form given", "M1,M2,retake" + 9 * "\n1,0,1\n0,1,0", '--ignore "retake"'),
        ("--pass-mark 1 --form given", "M1,M2,M3" + 9 * "\nA,B,C\nB,B,A", "--answer-key"),
        ("--angoff given --form form.txt", "item,A\nM1,0.6\nM2,0.5", "no Angoff rating: M3"),
        ("--pass-mark 30 --cutscore 0", "", "only one of"),
        ("--form form.txt", "", "--pass-mark or --angoff"),
    ],
)
def test_a_standard_that_cannot_be_converted_is_refused(run, options, text, cause):
    Path("given").write_text(text)
    assert cause in run("init", *options.split(), status=2)
    assert not Path("exam.toml").exists()
