"""Whatever takes a file takes a data frame, and whatever takes a design takes a loaded one."""

import inspect
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cutscore
import cutscore_workers
from tests.live_exams import write_export
from tests.logs import sit

IDS = [f"M{n}" for n in range(1, 9)]
SCORES = np.random.default_rng(1).normal(size=(150, 1)) > np.random.default_rng(2).logistic(
    size=(150, 8)
)
TABLES = {
    "bank": pd.DataFrame({"id": IDS, "a": 1.0, "b": np.linspace(-1, 0.75, 8)}),
    "areas": pd.DataFrame({"id": IDS, "area": ["law", "tax"] * 4, "passage": list("PPQQRRSS")}),
    "passages": pd.DataFrame({"passage": list("PQRS"), "genre": ["poem", "news"] * 2}),
    "rules": pd.DataFrame(
        [["C1", "Number", "Item", 'area == "law"', 2, 2]],
        columns=["CONSTRAINT_ID", "TYPE", "WHAT", "CONDITION", "LB", "UB"],
    ),
    "errors": pd.DataFrame({"id": IDS, "b": 0.25}),
    "answers": pd.DataFrame(SCORES.astype(int), columns=IDS),
    "letters": pd.DataFrame(np.where(SCORES, "A", "B"), columns=IDS),
    "key": pd.DataFrame({"item": IDS, "key": "A"}),
    "thetas": pd.DataFrame({"theta": [-1, 0.5]}),
    "scores": pd.DataFrame({"item": ["M5"], "score": [0]}),
    "groups": pd.DataFrame({"reference": ["c"], "region": ["North"]}),
}  # fmt: skip
SETTINGS = {"name": "exam", "cutscores": [0], "stopping": {"method": "fixed", "max_items": 4}}
WRITTEN = SETTINGS | {"bank": {"items": TABLES["bank"], "D": 1}}
DESIGN = cutscore.load_design(WRITTEN)


def studied(design=WRITTEN, **tables):
    study = cutscore.load_study({"design": design, "examinees": {"n": 20}} | tables)
    return {key: str(cutscore.examinee_results(study)[key]) for key in ("theta", "true_theta")}


def with_passages(table):
    bank = WRITTEN["bank"] | {"attributes": table("areas")}
    sets = {"attribute": "passage", "attributes": table("passages")}
    blueprint = {"file": table("rules")}
    return cutscore.load_design(SETTINGS | {"bank": bank, "sets": sets, "blueprint": blueprint})


def monitored(monitor, table, design):
    tables = {"groups": table("groups"), "attributes": table("areas")}
    return monitor(path="exam.export", design=design, **tables).groups.records()


# Each takes a function that gives a table by name, and a design's name or the design.
USES = {
    "load_bank": lambda table, _: cutscore.load_bank(table("bank"), D=1, attributes=table("areas")),
    "load_design": lambda table, _: cutscore.load_design(with_passages(table)),
    "load_study": lambda table, design: [
        studied(DESIGN if design is DESIGN else WRITTEN, truth={"file": table("bank")}),
        studied(truth={"standard_errors": table("errors")}),
        studied(examinees={"file": table("thetas")}),
        studied(examinees={"responses": table("answers")}),
    ],
    "score": lambda table, _: cutscore.score(DESIGN, table("answers")).records(),
    "calibrate": lambda table, _: (
        cutscore.calibrate(
            table("letters"), D=1, anchor=table("bank"), answer_key=table("key")
        ).bank
    ),
    "rescore": lambda table, design: cutscore.rescore(
        "exam.export", scores=table("scores"), bank=table("bank"), D=1, design=design
    ).sessions.records(),
    "monitor": lambda *given: [
        monitored(monitor, *given) for monitor in (cutscore.monitor, cutscore_workers.monitor)
    ],
}
# These take no table, and no design but a loaded one.
OTHERS = "audit_export examinee_items examinee_log examinee_results explain export_sessions "
OTHERS += "save_design simulate tune warm_up CutscoreError Design Session"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in TABLES.items():
        frame.to_csv(f"{name}.csv", index=False)
    write_export(Path("exam.export"), [DESIGN], [sit(DESIGN, n, reference="c") for n in range(10)])


def test_every_public_name_is_accounted_for():
    assert sorted(cutscore.__all__) == sorted([*USES, *OTHERS.split()])
    for name in set(OTHERS.split()) - {"CutscoreError"}:
        design = inspect.signature(getattr(cutscore, name)).parameters.get("design")
        assert design is None or design.annotation is cutscore.Design


@pytest.mark.parametrize("name", USES)
def test_frames_and_a_loaded_design_give_what_files_and_its_name_do(folder, name):
    from_files = USES[name]("{}.csv".format, "exam")
    assert from_files and USES[name](TABLES.__getitem__, DESIGN) == from_files


def test_a_loaded_design_stands_for_that_version_and_its_name_for_all(folder):
    other = DESIGN.revised(cutscores=[0.5])
    write_export(Path("both.export"), [DESIGN, other], [sit(DESIGN, 1), sit(other, 2)])
    for design, count in ((DESIGN, 1), (other, 1), ("exam", 2)):
        assert len(cutscore.rescore("both.export", cutscores=1, design=design).sessions) == count


def test_a_table_is_scored_as_each_of_its_rows_is():
    frame = TABLES["answers"][:3].astype(float).set_axis(["Ann", "Sum", "Cy"])
    frame.loc["Cy"] = np.nan
    for given in (frame, frame.rename_axis("name").reset_index().to_dict("list")):
        *answered, absent = cutscore.score(DESIGN, given)
        for row in answered:
            alone = cutscore.score(DESIGN, frame.loc[row["examinee"]])._asdict()
            assert {key: row[key] for key in alone} == alone
        assert (absent["examinee"], absent["category"], absent["label"]) == ("Cy", None, None)


def test_a_grid_varies_a_loaded_design_as_it_was_written():
    written = WRITTEN | {"stopping": {"method": "sprt", "max_items": 4}}
    grid = {"cutscores": [[0], [1]], "stopping.method": ["sprt", "aci"]}
    design, expected = (
        cutscore.load_design(written),
        cutscore.load_study({"design": written, "grid": grid}),
    )
    written["stopping"]["max_items"] = 5  # as one does in a notebook
    cells = cutscore.load_study({"design": design, "grid": grid}).cells
    assert [cell.design for cell in cells] == [cell.design for cell in expected.cells]
    assert cells[0].design == design


def test_a_notebook_shows_the_page_of_a_study_and_of_a_bank():
    results = cutscore.simulate(cutscore.load_study({"design": DESIGN, "examinees": {"n": 20}}))
    for shown in (results, cutscore.load_bank(TABLES["bank"], D=1)):
        assert "<svg" in (page := shown.page()) and escape(page) in shown._repr_html_()
