"""A name matches its bank however its spaces and accents are encoded, on either side."""

from dataclasses import replace

import pytest

import cutscore
from cutscore.records.exports import DesignsInMemory, ExportWriter
from tests.designs import make_design
from tests.logs import SIGNER, log_of, sit

PLAIN, ODD = "Thé {}", "The\u0301  {}"


def design_spelt(name, **settings):
    items = [
        {"id": name.format(n), "b": n / 20, name.format("x"): name.format(n % 2)} for n in range(40)
    ]
    return make_design(bank={"items": items, "D": 1}, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        lambda name: {"content": {"opening": [name(1)]}},
        lambda name: {"content": {"attribute": name("x"), "targets": {name(0): 50, name(1): 50}}},
        lambda name: {"pretest": {"items": [name(1)], "count": 1, "top_score": {name(1): 1}}},
        lambda name: {"blueprint": {"rules": [{"where": f'id == "{name(1)}"', "count": 1}]}},
    ],
)
def test_a_design_names_items_and_areas_as_its_bank_file_does(settings):
    stopping = {"method": "fixed", "max_items": 10}
    odd, plain = (design_spelt(n, stopping=stopping, **settings(n.format)) for n in (ODD, PLAIN))
    assert odd == plain and len(odd.item_ids) == 40


def test_a_pretest_item_outside_the_bank_keeps_its_spelling():
    pretest = {"items": [ODD.format("new")], "count": 1}
    design = design_spelt(PLAIN, pretest=pretest, stopping={"method": "fixed", "max_items": 10})
    assert design.item_ids[-1] == ODD.format("new")


def export_with_ids(folder, ids):
    """One session of a bank whose ids were stored as written, as by 0.1.0; and its items' rows."""
    design = make_design(bank=replace(make_design().bank, ids=tuple(ids)))
    events = sit(design, right=1)
    with (path := folder / "one.export").open("wb") as file:
        ExportWriter(file, DesignsInMemory(design)).write([log_of(events)], SIGNER, 0)
    return path, cutscore.state.replay(events).items


@pytest.mark.parametrize("kind", ["everyone", "session", "bank", "drop"])
def test_a_correction_finds_ids_that_were_stored_as_written(tmp_path, kind):
    def rescored(name):
        export, items = export_with_ids(tmp_path, map(name.format, range(60)))
        header, row, keywords = {
            "everyone": ("item,score", "{},0", {"scores": tmp_path / "new.csv"}),
            "session": ("session,item,score", "s0,{},0", {"scores": tmp_path / "new.csv"}),
            "bank": ("id,a,b,c", "{},1,-3,0", {"bank": tmp_path / "new.csv", "D": 1}),
            "drop": ("", "", {"drop": [PLAIN.format(item.split()[-1]) for item in items]}),
        }[kind]
        (tmp_path / "new.csv").write_text("\n".join([header, *map(row.format, items)]), "utf-8")
        [changed] = cutscore.rescore(export, **keywords).changed
        return changed["change"], changed["new_items"]

    assert rescored(ODD) == rescored(PLAIN)


@pytest.mark.parametrize("session", [(), ("s0",)])
def test_a_correction_names_an_item_in_any_letter_case(tmp_path, session):
    export, items = export_with_ids(tmp_path, [f"Q{n}" for n in range(60)])

    def rescored(*names):
        scores = {(*session, name) if session else name: 0 for name in names}
        return [row["new_theta"] for row in cutscore.rescore(export, scores=scores).changed]

    assert rescored(*map(str.lower, items)) == rescored(*items) != []
    with pytest.raises(cutscore.CutscoreError, match="two letter cases"):
        rescored(items[0], items[0].lower())


def test_a_correction_is_never_applied_to_an_item_that_only_looks_the_same(tmp_path):
    export, _ = export_with_ids(tmp_path, [ODD.format(0), *map(PLAIN.format, range(59))])
    (tmp_path / "new.csv").write_text(f"item,score\n{ODD.format(0)},0", "utf-8")
    with pytest.raises(cutscore.CutscoreError, match="cannot tell apart"):
        cutscore.rescore(export, scores=tmp_path / "new.csv")
