"""A column or a row that only looks like a parameter, a score or a person is asked about."""

import re

import pytest
from numpy.testing import assert_allclose

from cutscore.files.banks.reader import load_bank
from cutscore.files.banks.writer import write_bank
from cutscore.files.settings.design import parse_design
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from tests.answers import advice_in, bank_with, scores_of
from tests.tables import rows_of, save

RIGHT_WRONG, RATINGS = bank_with(A=1, B=1, C=1), bank_with(A=2, B=2, C=2)


@pytest.fixture
def read(tmp_path):
    return lambda text, **keys: load_bank(
        BankSource(file=save(tmp_path, rows_of(text)).name, D=1, **keys), tmp_path
    )


def refusal(read, *arguments, match, **settings):
    with pytest.raises(CutscoreError, match=match) as caught:
        read(*arguments, **settings)
    return caught.value


def assert_reads_back(bank, folder):
    write_bank(folder / "clean.csv", bank)
    assert load_bank(BankSource(file="clean.csv", D=1), folder).digest == bank.digest


@pytest.mark.parametrize(
    "text",
    [
        "id,difficulty,discrimination A,.8,.3 B,.45,.5 C,.9,.2 D,.3,.4 E,.6,.35",
        "id,difficulty A,.8 B,.45 C,1 D,.2 E,.6 F,.7 G,.55 H,.9 I,.35 J,.6",
        "id,b A,.8 B,.45 C,1 D,.2 E,.6 F,.7 G,.55 H,.9 I,.35 J,.6",
        "id,b,a,c " + " ".join(f"{name},.{n}5,1,.25" for n, name in enumerate("ABCDEFGHIJ")),
        "id,b A,12.1 B,9.5 C,13 D,15 E,11",
        "id,difficulty A,1 B,3 C,2 D,1 E,3",
        "id,difficulty A,0 B,2 C,1 D,0 E,2",
    ],
)
def test_classical_statistics_are_not_taken_for_parameters(read, tmp_path, text):
    refusal(read, text, match='proportion correct.*layout = "table"')
    assert_reads_back(bank := read(text, layout="table"), tmp_path)
    assert len(read(text.replace("B,", "B,-"))) == len(bank)


@pytest.mark.parametrize(
    ("name", "role"), [("b_equated", "b"), ("difficulty", "b"), ("new_slope", "a"), ("cOld", "c")]
)
def test_a_second_column_for_a_parameter_is_asked_about(read, name, role):
    text = f"id,a,b,c,{name} A,1,0.5,0.2,0.3"
    refusal(read, text, match=f'columns.{role} = "{name}"')
    assert read(text, keep=[name]).b[0, 0] == 0.5
    chosen = read(text, columns={role: name}, keep=[role])
    assert getattr(chosen, role).item() == 0.3


def test_a_chance_written_as_a_ratio_is_asked_about(read):
    text = "id,a,b,chance A,1,0,1/4 B,1.2,1,1/5"
    refusal(read, text, match='columns.c = "chance"')
    refusal(read, text, columns={"c": "chance"}, match="'1/4'; write it as a decimal")
    assert read("id,a,b,written A,1,0,1/2020 B,1.2,1,3/2021").attributes


def test_a_top_score_that_the_thresholds_cannot_give_is_asked_about(read, tmp_path):
    text = "id,b,max_score A,0,1 B,1,3"
    refusal(read, text, match=r'row 3: max_score is 3.*keep = \["max_score"\]')
    assert_reads_back(read(text, keep=["max_score"]), tmp_path)
    assert len(read("id,model,b1,b2,max_score A,PCM,0,,1 B,PCM,0,1,2")) == 2


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id,b,tau1,tau2,tau3 A,1,-.5,.5,0 B,0,-1,.2,.8", {"steps": "add"}),
        ("id,b1,b2,b3 A,.5,1.5,0 B,-1,.2,.8", {}),
        ("id,b,b1,b2,b3 A,,.5,1.5,0 B,,-1,.2,.8 C,1,,,", {}),
        ("id,a1,d1,d2,d3 A,1,-.5,-2,0 B,1,1,.8,.1", {}),
        ("ID,MODEL,PAR1,PAR2,PAR3,PAR4 A,GPC,1,.5,1.5,0 B,GPC,1,-1,.2,.8", {}),
    ],
)
def test_steps_padded_with_0_are_no_categories(read, text, keys):
    header, short, *others = text.split()
    text = " ".join([header, short, *others, *(short.replace("A", name) for name in "VWXYZ")])
    refusal(read, text, model="GPCM", **keys, match="step of 0, in A, .*padding = 0")
    bank = read(text, model="GPCM", padding=0, **keys)
    assert bank == read(re.sub(",0( |$)", ", ", text), model="GPCM", **keys)
    assert bank.top_scores.tolist()[:2] == [2, 3]
    assert_allclose(bank.b[0, :2], [0.5, 1.5])
    assert read(text, model="GPCM", padding="none", **keys).top_scores[0] == 3


def test_a_first_step_that_is_always_0_may_be_no_step(read, tmp_path):
    text, keys = "id,b,d1,d2,d3{} A,1,0,.5,-.5{} B,0,0,.2,-.2{}", {"model": "PCM", "steps": "add"}
    refusal(read, text.format("", "", ""), **keys, match='d1 is 0 for every item.*columns.d1 = ""')
    assert read(text.format("", "", ""), **keys, columns={"d1": ""}).b[0].tolist() == [1.5, 0.5]
    assert read(text.format(",cats", ",4", ",4"), **keys).top_scores.tolist() == [3, 3]
    assert_reads_back(read("id,b1,b2,b3,cats A,0,1,2,4", model="GRM"), tmp_path)


def test_concertos_thresholds_are_no_asymptotes_if_an_option_scores_2(read):
    text = "id,question,p1,p2,p3,responseScore1,responseScore2 A,Why?,1.2,-1,0.2,1,2"
    refusal(read, text, match="responseScore2 is 2.*its model")
    assert read(text, model="GRM").b.tolist() == [[-1, 0.2]]


@pytest.mark.parametrize("last", [0, 9, 9.99, 99])
def test_padding_is_asked_about_even_if_it_rises(read, last):
    text = f"id,b1,b2 A,-1.20,{last} B,0.35,1.00"
    refusal(read, text, model="GRM", match="may be padding")
    assert read(text, model="GRM", padding=str(last)).top_scores.tolist() == [1, 2]


def test_repeated_padding_is_asked_about_even_if_others_leave_blanks(read):
    refusal(read, "id,b1,b2,b3 A,.315,0,0 B,0,1,", model="GPCM", match="may be padding")


def test_a_last_threshold_of_0_is_real_if_others_are_blank_or_it_is_counted(read, tmp_path):
    assert read("id,b1,b2 A,-1,0 B,1,", model="GRM").top_scores.tolist() == [2, 1]
    assert_reads_back(read("id,b1,b2,cats A,1,0,3", model="GPCM"), tmp_path)


@pytest.mark.parametrize(
    ("column", "tables"),
    [
        ("passage", {"sets": {"attribute": "passage"}}),
        ("strand", {"content": {"attribute": "Strand", "targets": {"alg": 50, "geo": 50}}}),
        ("strand", {"blueprint": {"rules": [{"where": 'strand == "alg"', "count": [0, 1]}]}}),
    ],
)
def test_repeats_must_agree_in_a_column_that_the_design_uses(read, column, tables):
    def design(text, tables):
        stopping = {"method": "fixed", "max_items": 1}
        settings = {"cutscores": [0], "bank": read(text), "stopping": stopping}
        return parse_design(settings | tables, "exam", None)

    text = f"id,b,form,{column} A,0,x,alg B,1,x,geo A,0,y,geo"
    refusal(design, text, tables, match=f"the column {column} holds 'alg;geo'")
    assert design(text.replace("y,geo", "y,alg"), tables).bank.attributes["form"] == ("x;y", "x")


def test_a_banks_last_rows_are_left_out_only_if_they_summarise_the_others(read, tmp_path):
    text = "id,a,b M1,1.5,0 M2,1,1 M3,1,1"
    assert read(f"{text} Mittelwert,1.17,0.67 SD,,.577 Total,3.5,2") == read(text)
    for last, labels in (("Sum,1.2,0.5", ["Sum"]), ("Sum,1.3,0 Mean,3,0.5", ["Sum", "Mean"])):
        where = " & ".join(f'id != "{label}"' for label in labels)
        refusal(read, f"{text} {last}", match=f"where = '{where}'; if it is an item, keep = ")
        assert read(f"{text} {last}", where=where) == read(text)
        bank = read(f"{text} {last}", keep=labels)
        assert bank.ids == ("M1", "M2", "M3", *labels)
    refusal(read, text.replace(" M1", " Mean,1.17,0.67 M1"), match='id != "Mean"')
    assert_reads_back(bank, tmp_path)
    assert read("id,b mineral,0 summary,1").ids == ("mineral", "summary")
    assert read("id,b height,0 weight,1").ids == ("height", "weight")


def test_a_second_column_that_could_be_the_score_is_asked_about(read_answers):
    text = "examinee,item,response,Punkte / p,A,1,0 / p,B,0,1 / q,A,0,1"
    [ignore] = advice_in(refusal(read_answers, text, RIGHT_WRONG, match="head it score"))
    assert scores_of(read_answers(text, RIGHT_WRONG, **ignore))[0] == [1, 0, -1]
    assert scores_of(read_answers(text.replace("Punkte", "score"), RIGHT_WRONG))[0] == [0, 1, -1]
    grouped = "examinee,item,response,female / p,A,1,0 / p,B,0,0 / q,A,0,1"
    assert read_answers(grouped, RIGHT_WRONG).ids == ["p", "q"]


def test_a_second_column_that_could_be_the_item_is_asked_about(read_answers):
    bank = bank_with(**{"1": 1, "2": 1})
    text = "examinee,item_number,question_id,score / p,1,2,1 / p,2,1,0"
    [second] = advice_in(refusal(read_answers, text, bank, match="items could be in"))
    choices = second, {"ignore": ["item_number"]}
    assert [scores_of(read_answers(text, bank, **one)) for one in choices] == [[[1, 0]], [[0, 1]]]


@pytest.mark.parametrize("header", ["item,booklet,Ann,Bo", "item,Lohko,p1,p2"])
def test_a_column_about_the_items_is_not_a_person(read_answers, header):
    text = f"{header} / A,1,1,0 / B,1,1,1 / C,1,1,0"
    ignore, person = advice_in(refusal(read_answers, text, RIGHT_WRONG, match="describe the items"))
    assert read_answers(text, RIGHT_WRONG, **person).ids == header.split(",")[1:]
    assert scores_of(read_answers(text, RIGHT_WRONG, **ignore)) == [[1, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize(("heading", "who"), [("Person", "Ann"), ("Person", "1"), ("Wer", "Ann")])
def test_one_persons_rows_are_not_named_after_the_column_of_scores(read_answers, heading, who):
    rows = f" / {who};A;1 / {who};B;0 / {who};C;1"
    for settings in ({}, {"id_column": heading}):
        text, advice = (
            f"{heading};Aufgabe;Punkte{rows}",
            "name the columns examinee, item and score",
        )
        refusal(read_answers, text, RIGHT_WRONG, match=advice, **settings)
    assert read_answers(f"examinee;item;score{rows}", RIGHT_WRONG).ids == [who]


def test_items_in_rows_have_no_column_of_ids(read_answers):
    text = "item,p1,p2 / A,1,0 / B,0,1"
    refusal(read_answers, text, RIGHT_WRONG, id_column="who", match="Leave that setting out")


def test_a_row_of_dashes_with_no_id_is_not_a_person(read_answers):
    assert read_answers("id,A,B / ,-,- / p,1,0 / q,-,-", RIGHT_WRONG).ids == ["p", "q"]
    assert read_answers("A,B / -,- / 1,0", RIGHT_WRONG).ids == ["1", "2"]


def test_a_last_row_of_sums_with_no_id_is_not_a_person(read_answers):
    text = "id,A,B,C / p,1,0,1 / q,1,1,0 / {},2,1,1"
    assert read_answers(text.format(""), RATINGS).ids == ["p", "q"]
    assert len(read_answers("A,B,C / 1,0,1 / 1,1,0 / 2,1,1", RIGHT_WRONG)) == 2
    assert len(read_answers("A,B,C / 1,0,1 / 1,1,0 / 2,1,1", RATINGS)) == 3  # as chance may have it
    assert read_answers(text.format("r"), RATINGS).ids == ["p", "q", "r"]


def test_a_code_above_scores_from_1_may_be_a_mark_or_a_lost_category(read_answers):
    text = "id,A,B,C / p,1,2,3 / q,3,4,1"
    lowest, missing = {"lowest": 1}, {"missing_marks": ["4"]}
    advice = advice_in(refusal(read_answers, text, RATINGS, match="give the bank that category"))
    assert lowest in advice and missing in advice
    assert scores_of(read_answers(text, RATINGS, **lowest, **missing)) == [[0, 1, 2], [2, -1, 0]]
