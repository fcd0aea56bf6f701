"""Blueprints as they are written: in a design, or in a constraints file."""

import pytest

from cutscore import CutscoreError, Session, load_design, load_study
from cutscore.design.design import Design
from cutscore.files.settings.design import parse_design
from tests.blueprints import attributed_items, simulated

BANK = {"items": attributed_items(40, sets=4), "D": 1, "keep": ["words"]}
HEADER = "CONSTRAINT_ID,TYPE,WHAT,CONDITION,LB,UB,ONOFF\n"
FILE = (
    HEADER
    + '''K1,Number,Item,,10,10,
K2,count,Passage,,1,2,ON
K3,Number,Item,Per Stimulus,2,3,
K4,Number,Item,AREA,1,5,
K5,NUMBER,ITEM,"Format == ""essay"" & DOK >= 2",0,3,
K6,Sum,Item,WORDS,100,900.5,
K7,Sum,Item,"WORDS, DOK == 1",0,300,
K8,Average,Item,WORDS[DOK == 2],20,80,
K9,Include,Item,"ID == ""M30""",,,
K10,Exclude,Stimulus,GENRE == 9,NA,NA,
K11,MutuallyExclusive,Item,"ID %in% c(""M31"", ""M32"")",,,
K12,AllOrNone,Item,"ID %in% c(""M33"", ""M34"")",,,
K13,Order,Testlet,GENRE,,,
K14,Nonsense,Item,,,,OFF
'''
)
RULES = [
    {"count": 10},
    {"of": "sets", "count": [1, 2]},
    {"size": [2, 3]},
    {"each": "AREA", "count": [1, 5]},
    {"where": 'Format == "essay" & DOK >= 2', "count": [0, 3]},
    {"sum": "WORDS", "range": [100, 900.5]},
    {"sum": "WORDS", "where": "DOK == 1", "range": [0, 300]},
    {"mean": "WORDS", "where": "DOK == 2", "range": [20, 80]},
    {"include": 'ID == "M30"'},
    {"of": "sets", "exclude": "GENRE == 9"},
    {"enemies": 'ID %in% c("M31", "M32")'},
    {"all_or_none": 'ID %in% c("M33", "M34")'},
    {"of": "sets", "order": "GENRE"},
]
TABLE = {"passage": ["S0", "S1", "S2", "S3"], "genre": ["1", "2", "1", "2"]}


def settings(blueprint, **more):
    sets = {"attribute": "passage", "attributes": TABLE}
    return {
        "bank": BANK,
        "stopping": {"method": "fixed"},
        "blueprint": blueprint,
        "sets": sets,
    } | more


def from_file(folder, text, encoding="utf-8"):
    (folder / "rules.csv").write_text(text, encoding, newline="")
    return load_design(settings({"file": str(folder / "rules.csv")}))


def test_a_constraints_file_means_what_the_same_rules_in_a_design_do(tmp_path):
    named = [{"name": f"K{n}", "dialect": "TestDesign", **rule} for n, rule in enumerate(RULES, 1)]
    design = load_design(settings({"rules": named}))
    assert design.stopping.max_items == 10
    assert from_file(tmp_path, FILE) == design
    assert from_file(tmp_path, FILE.replace("\n", "\r\n") + ",,,,,,\r\n", "utf-8-sig") == design
    assert from_file(tmp_path, "My blueprint\n\n" + FILE) == design


def test_a_design_and_a_study_need_their_files_only_once(tmp_path):
    (tmp_path / "rules.csv").write_text(FILE)
    (tmp_path / "sets.csv").write_text("Passage;Genre\nS0;1\nS1;2\nS2;1\nS3;2\n")
    sets = {"attribute": "passage", "attributes": str(tmp_path / "sets.csv")}
    written = settings({"file": str(tmp_path / "rules.csv")}, sets=sets)
    (cell,) = load_study({"design": written}).cells
    assert cell.design == from_file(tmp_path, FILE)
    for path in tmp_path.iterdir():
        path.unlink()
    assert cell.varied("estimation.method", "eap").design.blueprint == cell.design.blueprint
    with pytest.raises(CutscoreError, match="no file can be named here"):
        parse_design(written, "design", None)


def read_as(folder, *rows, header=HEADER, **more):
    """Load a design of 6 items out of 12, with these rows of a constraints file."""
    (folder / "bank.csv").write_text(
        "Item ID,b,topic,level,stid\n"
        + "".join(
            f"Q{n},{n / 8 - 1},{['Sleep', 'Pain', '', 'NA'][n % 4]},{n % 3 or ''},"
            f"{f'P{n // 3}' if n < 9 else ''}\n"
            for n in range(12)
        )
    )
    (folder / "rules.csv").write_text(header + "\n".join(["N,Number,Item,Per Test,6,6,", *rows]))
    files = {"bank": {"file": "bank.csv", "D": 1}, "blueprint": {"file": "rules.csv"}}
    return parse_design(files | {"stopping": {"method": "FIXED"}} | more, "exam", folder)


def members(design):
    return [need.members.tolist() for need in design.programme.requirements.ranges[1:]]


@pytest.mark.parametrize(
    ("condition", "matches"),
    [
        ("TOPIC != 'Sleep'", [[1, 2, 5, 6, 9, 10]]),
        ("TOPIC == ''", [[2, 6, 10]]),
        ("is.na(TOPIC)", [[3, 7, 11]]),
        ("TOPIC", [[2, 6, 10], [1, 5, 9], [0, 4, 8]]),
        ("LEVEL != 1", [[2, 5, 8, 11]]),  # among numbers, a blank has no value
        ("is.na(STID)", [[9, 10, 11]]),
        ("INDEX %in% 2:4", [[1, 2, 3]]),
        ("`Item ID` %in% 'Q7' | ITEM.ID == 'Q8'", [[7, 8]]),
    ],
)
def test_a_condition_matches_what_it_does_in_testdesign(tmp_path, condition, matches):
    design = read_as(tmp_path, f"K,Number,Item,{condition},0,5,")
    assert members(design) == members(Design.from_stored(design.stored, design.bank)) == matches
    assert design.notes == []


def test_a_rule_with_no_dialect_as_all_that_were_stored_skips_blanks(tmp_path):
    rules = [{"count": 6}, {"enemies": "topic != 'Sleep'"}]
    assert members(read_as(tmp_path, blueprint={"rules": rules})) == [[1, 5, 9]]


def test_xor_allows_one_at_most(tmp_path):
    need = read_as(tmp_path, "K,XOR,Item,LEVEL == 1,,,").programme.requirements.ranges[1]
    assert (need.kind, need.low, need.high) == ("count", 0, 1)


def test_a_size_in_the_file_wins_over_the_table_of_sets(tmp_path):
    table = {"stid": ["P0", "P1", "P2"], "LB": ["3"] * 3, "UB": ["3"] * 3}
    sets = {"attribute": "stid", "attributes": table}
    rows = "K,Number,Item,Per Stimulus,1,2,", "L,Exclude,Stimulus,STINDEX == 2,,,"
    design = read_as(tmp_path, *rows, sets=sets)
    assert design.programme.requirements.sizes.tolist() == [[1, 2]] * 3
    assert members(design) == [[1]] and "takes the place of" in design.notes[0]
    assert read_as(tmp_path, sets=sets).programme.requirements.sizes.tolist() == [[3, 3]] * 3


@pytest.mark.parametrize("more", [{}, {"stages": {"form": 6}}])
def test_an_order_of_items_holds_within_each_set(tmp_path, more):
    rows = "K,Order,Item,TOPIC,,,", "L,Include,Item,INDEX <= 6,,,"
    design = read_as(tmp_path, *rows, sets={"attribute": "stid"}, **more)
    for test in simulated(design, 5)[1]:
        assert {test[:3], test[3:]} == {("Q2", "Q1", "Q0"), ("Q3", "Q5", "Q4")}
    assert Session(design).items[:3] in (["Q2", "Q1", "Q0"], ["Q3", "Q5", "Q4"])


@pytest.mark.parametrize(
    ("row", "note"),
    [
        ("K,Mean,Item,LEVEL[LEVEL > 0],1,2,", "TestDesign by the test's length"),
        ("K,Enemy,Item,TOPIC == 'pain',,,", "'pain' matches 'Pain'"),
        ("K,Exclude,Item,\"ID %in% c('Q1', 'Q1O', 'Ql')\",,,", "no ID is 'Q1O', 'Ql'."),
        ("K,Enemy,Item,LEVEL != 7,,,", "no LEVEL is 7."),
    ],
)
def test_what_may_not_be_meant_is_said_on_reading(tmp_path, caplog, row, note):
    assert note in read_as(tmp_path, row).notes[0] and note in caplog.text


def test_one_message_has_all_the_faults_of_a_file(tmp_path):
    rows = "A,Numbr,Thing,,1,2,", "B,Sum,Item,LEVEL[,x,2,OFF", "C,Enemy,Item,TOPICS == 'x',,,ON"
    with pytest.raises(CutscoreError) as refusal:
        read_as(tmp_path, *rows, "D,Order,Item,LEVL,,,", header=HEADER.replace("ONOFF", "Status"))
    causes = "Status switches", "3: TYPE", "3: WHAT", "4: CONDITION", "4: LB", "'TOPICS'", "'LEVL'"
    for cause, line in zip(causes, str(refusal.value).splitlines(), strict=True):
        assert cause in line


def test_another_programs_file_is_told_the_columns_that_are_needed(tmp_path):
    with pytest.raises(CutscoreError, match=r"TYPE, WHAT and CONDITION.*its columns are Id, Type"):
        read_as(tmp_path, header="Id,Type,Level,Attribute,Least,Most,IsLoaded\n")


def test_the_length_that_a_rule_gives_leaves_room_for_pretest_items():
    rules, pretest = [{"count": [8, 12]}], {"items": ["T1", "T2"], "count": 2}
    stopping = {"method": "precision", "se": 0.3}
    rule = load_design(settings({"rules": rules}, pretest=pretest, stopping=stopping)).stopping
    assert (rule.min_items, rule.max_items) == (10, 14)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("K,Numbr,Item,,1,2,", "row 3: TYPE: unknown 'Numbr'; did you mean 'number'"),
        ("K,Number,Thing,,1,2,", "row 3: WHAT: expected Item or Stimulus"),
        ("K,Number,Item,,1,,", "row 3: LB and UB must be numbers"),
        ("K,Number,Item,,1.5,2,", "row 3: LB and UB must be whole"),
        ("K,Number,Item,,3,2,", "the least, 3, exceeds the most, 2"),
        ('K,Sum,Item,WORDS,500,"1,200",', "a comma before three digits is ambiguous"),
        ("K,Number,Item,,1,2,OF", "row 3: ONOFF"),
        ("K,Enemy,Item,,,,", "row 3: CONDITION is blank"),
        ('K,Include,Item,"system(""ls"")",,,', "row 3: CONDITION: expected"),
        ("K,Number,Item,AREAS,1,2,", "K .*no column 'AREAS'; did you mean 'area'"),
        ("K,Sum,Item,FORMAT,1,2,", "M0 has '[a-z]+' for FORMAT"),
    ],
)
def test_a_fault_in_a_constraints_file_is_named_with_its_place(tmp_path, row, message):
    with pytest.raises(CutscoreError, match=message):
        from_file(tmp_path, f"{HEADER}K1,Number,Item,,10,10,\n{row}\n")


@pytest.mark.parametrize(
    ("rules", "more", "message"),
    [
        ([{"percent": [0.15, 0.21]}], {}, r"out of 100, so write \[15, 21\]"),
        ([{"count": 3, "percent": 5}], {}, r"rules\[1\]: .*count and percent need a rule each"),
        ([{"sum": "words"}], {}, "need range"),
        ([{"where": 'area == "Z"', "count": [1, 2]}], {}, "rule 2 .* matches only 0 scored items"),
        ([{"of": "sets", "count": 1}], {"sets": None}, "it is about sets"),
        ([{"order": "dok"}], {}, "differ in that column, but are given together"),
        ([{"order": "dok"}, {"order": "area"}], {"sets": None}, "a test has one order"),
        ([], {"sets": {"attribute": "pasage"}}, "sets.attribute: .*did you mean 'passage'"),
        (
            [],
            {"sets": {"attribute": "passage", "attributes": {"id": ["S0"]}}},
            "no row for the set",
        ),
        ([], {"blueprint": None}, "max_items is required"),
    ],
)
def test_a_fault_in_a_design_is_named_with_its_rule(rules, more, message):
    with pytest.raises(CutscoreError, match=message):
        load_design(settings({"rules": [{"count": 10}, *rules]}) | more)
