"""No column is misread in silence, and the advice of each refusal leads to the right bank."""

import random
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cutscore.files.banks.reader import load_bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from tests.bank_layouts import load_by_advice, polytomous, right_wrong
from tests.tables import STYLES, rows_of, save

IDS = ["M7", "M3", "M12", "M1"]
A, B, C = [1.25, 0.75, 1.5, 0.625], [-0.5, -0.25, -0.125, -1.5], [0.25, 0.125, 0.2, 0.15]
THRESHOLDS = [[-1.5, 0.25, 0.5], [-0.25, 0.5, 2.0], [0.125, 0.25, 1.125], [-2.0, -0.75, 0.5]]
LAYOUTS = {
    **{("logistic", name): written for name, written in right_wrong(IDS, A, B, C).items()},
    **{
        (model, name): written
        for model in ("GRM", "GPCM")
        for name, written in polytomous(IDS, A, THRESHOLDS, model).items()
    },
}
EXTRAS = {
    "Gebiet": ["x", "y", "x", "y"],
    "Worte": [12, 40, 7, 31],
    "Zeit": [1.5, 0.25, 2.75, 1.0],
    "Anteil": [0.6, 0.95, 0.7, 0.8],
    "p-value": [0.6, 0.35, 0.7, 0.8],
    "SE of b": [0.1, 0.2, 0.15, 0.1],
}


@pytest.fixture
def read(tmp_path):
    return lambda text, **keys: load_bank(
        BankSource(file=save(tmp_path, rows_of(text)).name, **{"D": 1} | keys), tmp_path
    )


def disturbed(columns, rng):
    """The columns with some added, some renamed, and all in another order."""
    pairs = [*columns.items(), *((n, ("", EXTRAS[n])) for n in rng.sample(sorted(EXTRAS), 2))]
    # Only its name tells that a column of zeros marks partial credit.
    renamable = [at for at, (name, _) in enumerate(pairs) if name != "d0"]
    for at, word in zip(rng.sample(renamable, rng.choice([0, 1, 1, 2])), "XY", strict=False):
        digits = "".join(filter(str.isdigit, pairs[at][0]))[-1:] if rng.random() < 0.5 else ""
        pairs[at] = f"Spalte {word}{digits}", pairs[at][1]
    rng.shuffle(pairs)
    return dict(pairs)


@pytest.mark.parametrize(("model", "layout"), LAYOUTS)
def test_a_bank_in_any_layout_and_disorder_gives_its_values_or_a_refusal(tmp_path, model, layout):
    rng, written, outcomes = random.Random(f"{model} {layout}"), LAYOUTS[model, layout], Counter()
    for trial in range(30):
        columns = disturbed(written.columns, rng) if trial else written.columns
        rows = zip(*([name, *map(str, cells)] for name, (_, cells) in columns.items()), strict=True)
        style = rng.choice(sorted(STYLES.keys() - {"upper-case header", "workbook"}))
        roles = {name: role for name, (role, _) in columns.items()}
        try:
            bank = load_by_advice(save(tmp_path, list(rows), style), roles, written.settings)
        except CutscoreError:
            assert trial, "the layout as its program writes it must load"
            outcomes["refused"] += 1
            continue
        outcomes["loaded"] += 1
        assert (bank.ids, set(bank.models)) == (tuple(IDS), {model}), list(columns)
        expected = (np.c_[B], C) if model == "logistic" else (THRESHOLDS, 0)
        pairs = zip(
            (bank.b, bank.c, bank.a, bank.u, bank.D),
            (*expected, A, 1, written.settings["D"]),
            strict=True,
        )
        for found, right in pairs:
            assert_allclose(found, right, atol=1e-9, err_msg=str(list(columns)))
    assert outcomes["loaded"] > outcomes["refused"]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("id,b,Steigung M1,0,1.5", "Steigung"),
        ("id,a,b,Raten M1,1,0,0.25", "Raten"),
        ("id,a,b,Raten M1,1,0,25%", "Raten"),
        ("id,a,b,c,Decke M1,1,0,0.2,0.95", "Decke"),
        ("id,a,b,c,Stufe1,Stufe2 M1,1,0,0,-1.5,1.5", "Stufe1"),
        ("id,b,group_slope M1,0,1.5", "group_slope"),
        ("id,a,difficulty,c,measure M1,1,0.4,0.2,1.5", "measure"),
        ("id,model,a,b1,b2,oben M1,GRM,1,0,1,2.5", "oben"),
        ("ID,MODEL,PAR1,PAR2,oben M1,GR,1,0,2.5", "oben"),
        ("a1,d1,d2,Art 1,1,-1,GPCM", "Art"),
    ],
)
def test_a_column_that_could_be_a_parameter_is_a_question_until_it_is_kept(read, text, column):
    with pytest.raises(CutscoreError, match=rf"no use is known for '{column}'.*keep = \["):
        read(text)
    assert column.lower() in read(text, keep=[column, *["Stufe2"] * ("Stufe2" in text)]).attributes


@pytest.mark.parametrize(
    "text",
    [
        "id,b,b_se,PVALUE,ptbis,seconds,content M1,0,0.1,0.6,0.3,41.5,1.2",
        "id,a,b,c,rating M1,1,0,0.2,3.5",
        "id,model,a,b,rating M1,2PL,1,0,0.25",
        "a,b,row,content 1,0,1,x 1,1,2,y",
        "a,b,Gebiet 1,0,x 1,1,y 1,2,x",
    ],
)
def test_a_column_that_can_be_neither_a_parameter_nor_the_id_is_an_attribute(read, text):
    assert text.split()[0].split(",")[-1].lower() in read(text).attributes


def test_declining_a_role_settles_the_column_that_looks_like_it(read):
    assert "alpha" in read("id,alpha,b M1,0.8,0", columns={"a": ""}).attributes


@pytest.mark.parametrize("text", ["Nr,b 3,0 1,1 2,2", ",Nr,b 1,3,0 2,1,1 3,2,2"])
def test_an_id_column_under_an_unknown_name_is_a_question(read, text):
    with pytest.raises(
        CutscoreError, match=r'hold the items\' ids\? If so, set columns\.id = "Nr"'
    ):
        read(text)
    assert read(text, columns={"id": "Nr"}).ids == ("3", "1", "2")
    assert read(text, columns={"id": ""}).ids == ("1", "2", "3")


@pytest.mark.parametrize(
    ("role", "if_intercept", "if_asymptote"),
    [("c", {"layout": "irtpro"}, "table"), ("d", {"columns": {"d": ""}}, "catr")],
)
def test_an_asymptote_that_equals_the_intercept_is_a_question(
    read, role, if_intercept, if_asymptote
):
    text = f"id,a,b,{role} M1,1.5,-0.5,0.75 M2,0.5,-0.6,0.3"
    with pytest.raises(CutscoreError, match=f'is −a·b for every item.*layout = "{if_asymptote}"'):
        read(text)
    bank, other = read(text, **if_intercept), read(text, layout=if_asymptote)
    assert (bank.c.tolist(), bank.u.tolist()) == ([0, 0], [1, 1])
    assert [0.75, 0.3] in (other.c.tolist(), other.u.tolist())


@pytest.mark.parametrize(
    ("text", "chosen"),
    [("id,a,cb1,cb2 M1,2,-1,1", "cb1"), ("id,question,p1,p2,p3,p4 M1,Why?,2,-1,0.2,1", "p2")],
)
def test_choosing_one_column_of_a_known_layout_does_not_lose_the_others(read, text, chosen):
    with pytest.raises(CutscoreError, match=f'Leave out columns.b = "{chosen}"'):
        read(text, columns={"b": chosen})
    assert (read(text).a[0], read(text).b[0, 0]) == (2, -1)


@pytest.mark.parametrize("name", ["s", "Birnbaum's_a"])
def test_a_lone_s_does_not_make_a_column_a_standard_error(read, name):
    with pytest.raises(CutscoreError, match=r"columns\.a = "):
        read(f"id,{name},b A,1.3,0.1 B,0.7,0.5")


@pytest.mark.parametrize("name", ["S.E.", "b_s.e.", "RT(s)"])
def test_standard_errors_and_seconds_are_not_asked_about(read, name):
    assert name.lower() in read(f"id,b,{name} A,0.1,0.3 B,0.5,0.2").attributes


def test_attributes_without_ids_are_refused(read, tmp_path):
    (tmp_path / "areas.csv").write_text(",content\n,law\n,tax\n")
    with pytest.raises(CutscoreError, match="no column holds the items' ids"):
        read("id,b A,0.1 B,0.5", attributes="areas.csv")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("id,a,b,c,up,down M1,1,0,0.2,, M2,1,0,0,0.4,-0.4", "'up', 'down'.* tau1…"),
        ("id,a,b,c,slip M1,1,0,0.2,0.05", 'columns.ROLE = "slip"'),
        ("id,easiness M1,0.5", "add a column b that holds −easiness"),
        ("id,a,intercept M1,1.2,0.5", r"D = 1\)\. Name"),
        ("id,a,items.d M1,1.2,0.5", 'columns.b = "items.d"'),
    ],
)
def test_advice_keeps_the_order_sign_and_name_of_each_column(read, text, advice):
    with pytest.raises(CutscoreError, match=advice):
        read(text)


def test_a_first_threshold_with_no_number_is_a_question(read):
    text = "id,model,a,b,b_2 M1,GRM,1,-0.5,0.5"
    with pytest.raises(CutscoreError, match=r'set columns\.b1 = "b"'):
        read(text)
    assert read(text, columns={"b1": "b"}).b.tolist() == [[-0.5, 0.5]]


def test_response_times_and_stems_are_not_asked_about(read):
    assert len(read("a,b,mean_rt,stem 1,0,31.5,Why? 1,1,40.5,How?").attributes) == 2


@pytest.mark.parametrize(
    "written",
    [
        "id,model,a,b1,b2\n" + "".join(f"M{n},GRM,1.2,-1.2{n},0.0\n" for n in range(1, 6)),
        "id,a,b,c\n" + "".join(f"M{n},0.8,0.{n},0.0\n" for n in range(1, 10)),
    ],
)
def test_the_clean_form_is_never_doubted_but_the_same_as_typed_is(tmp_path, written):
    def load(text):
        (tmp_path / "bank.csv").write_text(text)
        return load_bank(BankSource(file="bank.csv", D=1), tmp_path)

    assert len(load(written)) == written.count("\n") - 1
    with pytest.raises(CutscoreError, match=r"padding|proportion correct"):
        load(written.replace(",0.0\n", ",0\n"))
