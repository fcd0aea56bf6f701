"""The slips that people make with the public functions get a message, not a traceback."""

import numpy as np
import pandas as pd
import pytest

import cutscore
from cutscore import CutscoreError

DESIGN = {"cutscores": [0], "bank": {"recipe": {"n": 30}, "D": 1}, "stopping": {"method": "sprt"}}
STUDY = {"design": DESIGN, "examinees": {"n": 10}}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda _: cutscore.Session("exam.toml"), "expected a Design, .* cutscore.load_design"),
        (lambda _: cutscore.score(DESIGN, {"I01": 1}), "expected a Design"),
        (lambda design: cutscore.score(design, [1, 0]), "scores by item id"),
        (lambda design: cutscore.load_design([design]), "a file's name or a dict"),
        (lambda _: cutscore.load_study(None), "a file's name or a dict"),
        (lambda _: cutscore.load_design(STUDY), "this is a study"),
        (lambda _: cutscore.load_study(DESIGN), "this is a design"),
        (lambda _: cutscore.load_study({"design": 3}), "^study: design: "),
        (lambda _: cutscore.load_design(DESIGN | {"cutscores": 0.5}), "cutscores: expected a list"),
        (lambda _: cutscore.load_design(DESIGN | {"bank": "b.csv"}), "bank: expected a table"),
        (lambda _: cutscore.load_study(STUDY | {"seed": np.True_}), "seed: .* integer"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(slip, message):
    with pytest.raises(CutscoreError, match=message):
        slip(cutscore.load_design(DESIGN))


def test_numpys_integers_serve_as_settings():
    grid = {"stopping.max_items": list(np.arange(10, 30, 10))}
    settings = {"seed": np.int64(3), "examinees": {"n": np.int32(10)}, "grid": grid}
    summary = cutscore.simulate(cutscore.load_study(STUDY | settings)).summary
    assert [(row["n"], row["stopping.max_items"]) for row in summary] == [(10, 10), (10, 20)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("exam.toml", r'bank.file = "C:\Users\me\bank.csv"', "write / for each"),
        ("exam.toml", r'bank.file = "items\june.csv"', "write / for each"),
        ("exam.toml", r'bank = { file = "items\bank.csv", D = 1 }', "write / for each"),
        ("exam.json", '{"cutscores": [0], "cutscores": [1]}', "'cutscores' is given twice"),
    ],
)
def test_a_mistyped_file_says_what_to_mend(tmp_path, name, text, message):
    (tmp_path / name).write_text(text + '\nstopping.method = "sprt"' * name.endswith("toml"))
    with pytest.raises(CutscoreError, match=message):
        cutscore.load_design(tmp_path / name)


def test_a_data_frame_of_answers_may_name_its_examinees():
    frame = pd.DataFrame({"Examinee": ["ann", "bo"], "I01": [1, 0], "I02": [1, None]})
    for answers in (frame, frame.set_index("Examinee").rename_axis(None)):
        study = cutscore.load_study(STUDY | {"examinees": {"responses": answers}})
        people = cutscore.examinee_results(study)
        assert [(row["examinee"], row["length"]) for row in people] == [("ann", 2), ("bo", 1)]
