"""What a restart publishes."""

import json
import os

import pytest

from cutscore import load_design, load_study, save_design
from cutscore.tuning.families import families
from cutscore.tuning.target import Target
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.api import background
from cutscore_workers.cli.serving import load_designs
from cutscore_workers.store.keys import SOURCES
from tests.designs import MAP, make_design
from tests.servers import EXAM

BANK = "id,a,b\n" + "".join(f"Q{n},1,{n / 50 - 1}\n" for n in range(100))
FILE = EXAM | {"bank": {"file": "bank.csv", "D": 1}}
OPTIMAL = {"method": "optimal", "false_pass_cost": 50, "false_fail_cost": 50, "max_items": 5}
PRECISION = {"method": "precision", "se": 0.6, "max_items": 15}
FIXED, FEW = {"method": "fixed", "max_items": 15}, {"min_answers": 5}


@pytest.fixture
def write(tmp_path):
    (tmp_path / "bank.csv").write_text(BANK)

    def write(name, **changes):
        (tmp_path / name).write_text(json.dumps(FILE | changes))
        return tmp_path / name

    return write


@pytest.fixture
def restart(site):
    def restart(path):
        for design in load_designs([path], refused := []):
            design.publish_if_changed(site.designs)
        for design in refused:
            design.keep_published(site.designs)
        return site.designs.resolve("exam")

    return restart


@pytest.fixture
def accept(site):
    return lambda path: load_designs([path])[0].publish(site.designs, accept_shift=True)


def test_a_restart_publishes_only_a_file_or_bank_that_has_changed(cutscore, site, write, restart):
    first = restart(served := write("exam.json"))
    cutscore("publish", write("later.json", cutscores=[1]), *site.at)
    assert restart(served).cutscores == (1,)
    assert restart(write("moved.json")).cutscores == (1,)
    assert restart(write("exam.json", cutscores=[0.7])).cutscores == (0.7,)
    assert restart(write("exam.json")) == first  # changed back
    served.with_name("bank.csv").write_text(BANK + "Q100,1,0\n")
    assert len(restart(served).bank) == 101


def test_a_file_that_was_published_by_hand_is_not_published_again(cutscore, site, write, restart):
    restart(write("exam.json"))
    cutscore("publish", served := write("exam.json", cutscores=[0.7]), *site.at)
    cutscore("publish", write("later.json", cutscores=[1]), *site.at)
    assert restart(served).cutscores == (1,)


def test_the_first_restart_after_0_1_0_keeps_a_later_version(site, write, restart):
    """0.1.0 recorded no file, and need not have found the same boundaries or chances."""
    cap = {"method": "sympson-hetter", "max_rate": 0.5}
    (loaded,) = load_designs([served := write("exam.json", stopping=OPTIMAL, exposure=cap)])
    stopping = loaded.prepared.stopping.model_dump(exclude_none=True)
    stopping["boundaries"] = [(0.01, 0.99)] * len(stopping["boundaries"])
    exposure = cap | {"admission": {"Q50": 0.5}, "calibrated_for": "other boundaries"}
    site.designs.publish(loaded.prepared.revised(stopping=stopping, exposure=exposure))
    site.designs.publish(loaded.prepared.revised(cutscores=[1]))
    assert restart(served).cutscores == (1,)
    assert restart(write("edited.json", cutscores=[0.7])).cutscores == (0.7,)


@pytest.mark.parametrize("stopping", [FIXED, OPTIMAL, PRECISION], ids=lambda rule: rule["method"])
def test_a_file_that_names_no_estimator_keeps_the_prior_that_0_2_0_gave_it(
    cutscore, site, write, restart, accept, stopping
):
    before = restart(write("exam.json", stopping=stopping, **MAP))  # as 0.2.0 stored and noted it
    assert restart(served := write("exam.json", stopping=stopping)) == before
    assert "keeps its standard" in cutscore("publish", served, *site.at)
    assert site.designs.resolve("exam") == restart(write("moved.json", stopping=stopping)) == before
    edited = restart(write("exam.json", stopping=stopping, labels=["no", "yes"]))
    assert edited == before.revised(labels=["no", "yes"])
    asked = {"stopping": FIXED, "labels": ["no", "yes"], "estimation": {"method": "mue"}}
    assert restart(write("exam.json", **asked)) == edited
    assert accept(write("exam.json", **asked)).estimation.method == "mue"


def test_a_tuned_file_names_an_estimator_only_if_its_author_did(write, restart, accept, tmp_path):
    assert restart(write("exam.json", stopping=FIXED, **MAP)).estimation.method == "map"
    for named, served in (({}, "map"), ({"estimation": {"method": "mue"}}, "mue")):
        study = load_study({"design": EXAM | {"stopping": FIXED} | named})
        ((family, *_),) = families(study.cells[0], study.examinees, Target(pcc=0.8), "aci")
        save_design(family.final_cell([0.5]), tuned := tmp_path / "tuned.toml")
        assert accept(tuned).estimation.method == served


def test_other_prices_and_shadow_tests_do_not_make_a_file_a_new_one(site, write, restart, capsys):
    rules = {"rules": [{"where": 'id %in% c("Q1", "Q50", "Q51")', "count": [0, 1]}]}
    settings = {"blueprint": rules, "exposure": {"method": "priced", "max_rate": 0.5}}
    (loaded,) = load_designs([served := write("exam.json", stopping=FIXED, **settings)])
    here = loaded.prepared.settings()
    elsewhere = loaded.prepared.revised(
        exposure=here["exposure"] | {"prices": {"Q50": 0.01}},
        assembly=here["assembly"] | {"witnesses": here["assembly"]["witnesses"][::-1]},
    )
    site.designs.publish(elsewhere)
    assert restart(served) == elsewhere
    assert "stays at" not in "".join(capsys.readouterr())
    site.designs.publish(later := make_design(name="exam"))
    assert restart(served.rename(served.with_name("moved.json"))) == later


def test_an_upgrade_does_not_put_an_unchanged_file_over_a_later_version(site, write, restart):
    restart(write("exam.json", stopping=FIXED, **MAP))
    site.designs.publish(later := make_design(name="exam"))
    for name in ("exam.json", "exam.json", "moved.json"):
        assert restart(write(name, stopping=FIXED)) == later


def test_a_rule_that_did_not_use_the_prior_hands_none_on(write, restart, accept):
    restart(write("exam.json", time={"limit_minutes": 9, "at_limit": "estimate"} | FEW, **MAP))
    assert restart(write("exam.json", stopping=FIXED)).estimation.method == "mue"
    assert accept(write("exam.json", stopping=FIXED, **MAP)).estimation.method == "map"


def test_a_live_exam_is_not_centred_unasked(site, write, restart):
    tied = {"cutscores": [0], "stopping": {"method": "sprt", "max_items": 10}}
    before = restart(write("exam.json", **tied, **MAP))  # as 0.2.0 stored and noted it
    (loaded,) = load_designs([write("exam.json", **tied)])
    assert loaded.prepared.selection.offsets
    assert restart(loaded.path) == loaded.publish(site.designs) == before
    assert restart(write("exam.json", **tied, labels=["no", "yes"])) == before


def test_the_api_and_a_section_keep_the_standard_too(site):
    unnamed = EXAM | {"stopping": FIXED}
    site.designs.publish(before := load_design(unnamed | MAP))
    assert background.publish(site, json.dumps(unnamed).encode()).design == before.digest
    site.designs.put(section := load_design(unnamed | MAP | {"name": "inline"}))
    again, new = (
        background.configure_section(site, json.dumps(unnamed | {"name": name}).encode())
        for name in ("inline", "new")
    )
    assert again == section.digest and site.designs.get(new).estimation.method == "mue"


def test_publishing_says_where_half_pass(cutscore, site, write):
    low = {"stopping": FIXED, "cutscores": [-0.8]}
    fair = cutscore("publish", write("exam.json", **low), *site.at)
    assert "exam: Half of candidates pass at θ = −0." in fair and "Warning" not in fair
    pulled = cutscore("publish", write("exam.json", **low, **MAP), "--accept-shift", *site.at)
    assert "Warning: exam: The passing standard is not the cutscore" in pulled


def test_targets_that_gave_way_in_0_2_0_are_held_only_once_that_is_asked(write, restart, accept):
    items = [{"b": n / 10 - 1, "content": "AB"[n % 2]} for n in range(20)]
    bank, content = {"items": items, "D": 1}, {"targets": {"A": 50, "B": 50}}
    settings = {"bank": bank, "stopping": {"method": "sprt"}, **MAP}
    before = restart(write("exam.json", **settings, content=content | {"if_short": "give-way"}))
    served = write("exam.json", **settings, content=content)
    assert restart(served) == before
    assert restart(write("moved.json", **settings, content=content)) == before
    accept(served)
    assert restart(served).content.if_short == "stop"


@pytest.mark.parametrize("edited", ["exam.json", "bank.csv"])
def test_a_file_that_0_2_0_served_keeps_its_exam_going_until_it_is_edited(
    site, write, restart, capsys, edited
):
    served = write("exam.json", sets={"attribute": "text"})
    bank = BANK.replace("\n", ",0\n").replace("b,0", "b,text")
    served.with_name("bank.csv").write_text(bank)
    with pytest.raises(CutscoreError):  # since it was never published
        restart(served)
    site.designs.publish(before := make_design(name="exam"))
    site.designs._redis.hset(SOURCES, os.fsencode(served), before.digest)  # as 0.2.0 noted it
    assert restart(served) == restart(served) == before
    assert "set sets.standalone" in capsys.readouterr().err
    with served.with_name(edited).open("a") as file:
        file.write("\n")
    with pytest.raises(CutscoreError, match=r"set sets\.standalone"):
        restart(served)


def test_a_file_that_is_broken_after_it_was_published_is_refused(site, write, restart):
    first = restart(served := write("exam.json"))
    with pytest.raises(CutscoreError, match="cutscores"):
        restart(write("exam.json", cutscores="high"))
    site.designs._redis.hset(SOURCES, os.fsencode(served), first.digest)
    served.with_name("bank.csv").unlink()  # which shows, even with no hashes
    with pytest.raises(CutscoreError, match=r"bank\.csv"):
        restart(write("exam.json"))
