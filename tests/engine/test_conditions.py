import csv
import random
import re

import pytest

from cutscore.blueprints.conditions import parse_condition
from cutscore_schemas.errors import CutscoreError

COLUMNS = {
    "ID": ["007", "B", "C", "D", "E"],
    "Area": ["Law", "law", "ethics", "", "NA"],
    "dok": ["1", "2.0", "10", "NA", "2,5"],
    "Is Field Test": ["TRUE", "False", "FALSE", "true", ""],
}


def matching(text):
    flags = parse_condition(text).matches(COLUMNS)
    return "".join(row for row, flag in zip("ABCDE", flags, strict=True) if flag)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('AREA == "LAW"', "AB"),
        ("area != 'law'", "C"),
        ("area == “ethics”", "C"),
        ('area < "law"', "C"),
        ('area >= "f"', "AB"),
        ('area == "NA"', "E"),
        ("dok == 2", "B"),
        ("dok >= 2", "BCE"),
        ("2 < dok", "CE"),
        ("dok>-1&dok<=1e0", "A"),
        ('id == "7"', ""),
        ('id %in% c("007", "c")', "AC"),
        ("dok %in% c(1, 10)", "AC"),
        ("dok %in% 1:3", "AB"),
        ("dok %in% c(3:2, 10)", "BC"),
        ("!dok %in% c(2:1e15)", "ADE"),
        ('area %in% "ethics"', "C"),
        ("is.na(area)", "DE"),
        ("!is.na(dok)", "ABCE"),
        ("!(dok == 1)", "BCE"),
        ("!dok %in% c(1)", "BCDE"),
        ('dok == 10 | area == "law" & dok == 1', "AC"),
        ('(dok == 10 || area == "law") && dok > 1', "BC"),
        ('dok == 1 | id == "D"', "AD"),
        ("`is field test` == TRUE", "AD"),
        ("Is.Field.Test == FALSE", "BC"),
    ],
)
def test_a_condition_matches_the_rows_that_it_describes(text, rows):
    assert matching(text) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a column's name, but found the end"),
        ("area == law", "text in quotes, but found 'law' at character 9"),
        ('area = "law"', "expected ==.* found '='"),
        ('area == "law', "text in quotes"),
        ("(dok == 1", r"expected &, \| or \)"),
        ("dok == 1 dok", "or the end"),
        ("dok %in% c 1", "a list such as"),
        ("dok %in% 1:2.5", "of whole numbers"),
        ("area %in% 1:2", "compared with a number"),
        ('system("ls") == 1', "expected =="),
        ("aera == 1", "no column 'aera'; did you mean 'Area'"),
        ("area > 1", "compared with a number, but holds 'ethics'"),
        pytest.param("(" * 5000, "nests at most", id="brackets"),
        pytest.param("!" * 5000, "nests at most", id="negations"),
        pytest.param("|".join(["dok == 1"] * 201), "at most 200 comparisons", id="comparisons"),
        pytest.param(" " * 100_001, "100,000 characters", id="length"),
    ],
)
def test_a_bad_condition_is_refused_with_the_cause(text, message):
    with pytest.raises(CutscoreError, match=message):
        matching(text)


def random_condition(rng, depth):
    """A condition, and its truth for each row: True, False, or None where it is unknown."""
    if not depth or rng.random() < 0.3:
        bound, symbol = rng.choice([1, 2, 2.5, 11]), rng.choice(["==", "!=", "<", ">="])
        truths = [
            {"==": dok == bound, "!=": dok != bound, "<": dok < bound, ">=": dok >= bound}[symbol]
            for dok in (1, 2, 10, 2.5)
        ]
        return f"dok {symbol} {bound}", [*truths[:3], None, truths[3]]
    (left, ones), (right, others) = (random_condition(rng, depth - 1) for _ in range(2))
    symbol = rng.choice("!&|")
    if symbol == "!":
        return f"!({left})", [None if one is None else not one for one in ones]
    decisive = symbol == "|"
    truths = [
        decisive if decisive in pair else None if None in pair else not decisive
        for pair in zip(ones, others, strict=True)
    ]
    return f"({left}) {symbol} ({right})", truths


def test_random_conditions_agree_with_plain_logic():
    rng = random.Random(1)
    for _ in range(200):
        text, truths = random_condition(rng, 4)
        assert parse_condition(text).matches(COLUMNS).tolist() == list(map(bool, truths)), text


def test_any_text_gives_a_flag_for_each_row_or_a_refusal():
    rng, matched = random.Random(2), 0
    pieces = [*"()!&|,`'\"=<>-.\\\0\n é١“", "%in%", "c(", "is.na(", "1e999", "area", "TRUE", ""]
    for _ in range(3000):
        parts = re.split(r"(\W)", random_condition(rng, 2)[0])
        for _ in range(rng.randrange(1, 4)):
            parts[rng.randrange(len(parts))] = rng.choice(pieces)
        try:
            flags = parse_condition("".join(parts)).matches(COLUMNS)
        except CutscoreError:
            continue
        assert (flags.shape, flags.dtype) == ((5,), bool)
        matched += 1
    assert matched > 50


@pytest.mark.parametrize("name", ["bayes_320", "fatigue_95", "reading_303", "science_1000"])
def test_every_condition_of_a_real_blueprint_matches_enough_items(external_data, name):
    def rows(kind):
        with (external_data / f"testdesign/{kind}_{name}.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    items = rows("itemattrib")
    columns = {column: [item[column] for item in items] for column in items[0]}
    rules = [rule for rule in rows("constraints") if re.search(r"[=<>(]", rule["CONDITION"])]
    assert len(rules) > 10
    for rule in rules:
        text = rule["CONDITION"].partition(",")[2] if rule["TYPE"] == "Sum" else rule["CONDITION"]
        count = parse_condition(text).matches(columns).sum()
        assert max(int(rule["LB"] or 1), 1) <= count < len(items) or rule["TYPE"] == "Sum", text


@pytest.mark.parametrize("cells", [["TRUE", "false"], ["1", "0"]])
@pytest.mark.parametrize("text", ["pilot != TRUE", "pilot != 1", "pilot %in% c(FALSE)"])
def test_true_and_false_are_1_and_0(text, cells):
    assert parse_condition(text).matches({"pilot": cells}).tolist() == [False, True]


def test_a_number_is_not_sought_in_a_column_of_only_texts():
    with pytest.raises(CutscoreError, match="pilot is compared with a number, but holds 'no'"):
        parse_condition("pilot != TRUE").matches({"pilot": ["yes", "no"]})
