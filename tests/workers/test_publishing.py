"""Publishing says what changes, keeps the standard, and keeps withdrawn items withdrawn."""

import json
import re

import numpy as np
import pytest

from cutscore import load_bank
from cutscore.irt.linking import are_one_bank
from cutscore_schemas.errors import ConflictError
from cutscore_workers.api import background
from cutscore_workers.api.routes import ims
from cutscore_workers.cli.serving import load_designs
from tests.designs import MAP, SPRT, varied_bank

ITEMS = varied_bank(0, 90)["items"]
FIXED = {"method": "fixed", "max_items": 20}


def exam(by=0, items=ITEMS, **changes):
    """A design whose items have become harder `by` so much."""
    moves = np.broadcast_to(by, len(items)).tolist()
    bank = {"items": [i | {"b": i["b"] + m} for i, m in zip(items, moves, strict=True)], "D": 1.702}
    return {"name": "exam", "cutscores": [0.5], "bank": bank, "stopping": SPRT} | changes


@pytest.fixture
def publish(cutscore, site, tmp_path):
    def publish(design, *options, status=0):
        (tmp_path / "exam.json").write_text(json.dumps(design))
        before = site.designs.published()
        said = cutscore("publish", "exam.json", *options, *site.at, status=status)
        assert status == 0 or site.designs.published() == before
        return said

    return publish


def predicted(said, measure):
    return [float(x) for x in re.search(rf"{measure} ([\d.]+)% → ([\d.]+)%", said).groups()]


def test_a_common_shift_is_refused_until_it_is_accepted(publish):
    publish(exam())
    refusal = publish(exam(0.5), status=2)
    assert "moved together, by +0.50" in refusal and "--accept-shift" in refusal
    (before, after), accuracy = predicted(refusal, "pass rate"), predicted(refusal, "accuracy")
    assert 29 < before < 33 and 48 < after < 52 and accuracy[1] < accuracy[0] - 8
    assert "as you accepted" in publish(exam(0.5), "--accept-shift")
    assert "Scored items" not in publish(exam(0.5))


def test_recalibration_and_drift_go_through_and_are_described(publish):
    publish(exam())
    drift = -0.6 * (np.arange(89) % 5 == 0)
    later = exam(drift, [*ITEMS[:88], ITEMS[88] | {"id": "New"}])
    said = publish(later)
    assert "1 added (New), 2 dropped (M89, M90), 18 moved (M1 by −0.60" in said
    assert "Scale: unchanged" in said and "Cutscore: θ = 0.5, unchanged" in said
    publish(exam(np.random.default_rng(0).normal(0, 0.15, 90)))


def test_a_cutscore_may_change_or_follow_the_scale_but_not_hide_a_shift(publish):
    publish(exam(cutscores=[0.3]))
    said = publish(exam())
    assert "Cutscore: θ = 0.3 → θ = 0.5" in said and np.diff(predicted(said, "pass rate")) < -5
    assert np.diff(predicted(publish(exam(0.5, cutscores=[0.55]), status=2), "accuracy")) < -5
    assert abs(np.diff(predicted(publish(exam(0.5, cutscores=[1])), "pass rate"))) < 1.5


def test_a_stretch_is_refused_where_it_moves_the_cutscore(publish):
    stretch = 0.3 * np.array([item["b"] for item in ITEMS])
    publish(exam(cutscores=[1.5]))
    assert "by +0.45" in publish(exam(stretch, cutscores=[1.5]), status=2)


def test_a_wrong_d_is_refused_and_a_new_unit_is_not(publish):
    publish(exam())
    assert "0.59 times what they were" in publish(exam(bank={"items": ITEMS, "D": 1}), status=2)
    wider = [item | {"a": item["a"] / 1.7, "b": item["b"] * 1.7} for item in ITEMS]
    publish(exam(items=wider, cutscores=[0.85]))


def test_items_that_begin_to_be_scored_and_changed_settings_are_named(publish):
    publish(exam(stopping=SPRT | {"min_items": 5}, pretest={"items": ["M1"], "count": 1}))
    said = publish(exam())
    assert "1 added (M1), 0 dropped" in said and "Settings changed: pretest, stopping." in said


def test_a_bank_of_other_items_is_published_with_a_word_on_its_scale(publish):
    publish(exam())
    others = [item | {"id": f"N{n}"} for n, item in enumerate(ITEMS)]
    assert "Scale: not checked, with 0 items in common" in publish(exam(items=others))


def test_a_rule_that_moves_the_standard_is_refused_and_one_that_keeps_it_is_not(publish):
    publish(exam(cutscores=[-1.2], stopping=FIXED, **MAP))
    assert "keep the stopping rule" in publish(exam(cutscores=[-1.2]), status=2)
    publish(exam(cutscores=[-1.2]), "--accept-shift")
    publish(exam(cutscores=[-1.2], stopping=FIXED))


def test_a_restart_keeps_the_version_in_use_rather_than_move_the_standard(
    publish, site, tmp_path, capsys
):
    publish(exam())
    before, path = site.designs.published(), tmp_path / "exam.json"
    path.write_text(json.dumps(exam(0.5)))
    load_designs([path])[0].publish_if_changed(site.designs)
    assert site.designs.published() == before
    assert f"cutscore publish {path} --accept-shift" in capsys.readouterr().err


def test_the_api_compares_too(site):
    assert background.publish(site, json.dumps(exam()).encode()).changes == []
    shifted = json.dumps(exam(0.5)).encode()
    with pytest.raises(ConflictError, match=r"\?accept_shift=true"):
        background.publish(site, shifted)
    assert "Scale: moved by +0.50 at θ = 0.5." in background.publish(site, shifted, True).changes


def test_a_withdrawn_item_becomes_a_pretest_item_only_if_it_is_restored(publish, site):
    publish(exam())
    site.withdrawals.withdraw(site.designs.resolve("exam"), ["M1", "M2"])
    pretested = exam(stopping=SPRT | {"min_items": 5}, pretest={"items": ["M1", "P1"], "count": 1})
    assert "would get no answers: M1." in publish(pretested, status=2)
    assert "No longer withdrawn: 1 item (M1)" in publish(pretested, "--restore")
    assert site.designs.withdrawn("exam") == {"M2"}


def test_a_withdrawal_reaches_every_name_for_the_bank_and_no_other(cutscore, publish, site):
    def withdrawn():
        return [site.designs.withdrawn(name) for name in ("before", "after", "unrelated")]

    publish(exam())
    publish(exam(items=ITEMS[:60], name="before"))
    publish(exam(items=varied_bank(1, 90)["items"], name="unrelated"))
    assert "same bank: before" in cutscore("withdraw", "exam", "M1", "M2", *site.at)
    recalibrated = exam(np.random.default_rng(0).normal(0, 0.15, 90), name="after")
    assert "which has the same bank: 2 items (M1, M2)" in publish(recalibrated)
    assert withdrawn() == [{"M1", "M2"}, {"M1", "M2"}, set()]
    cutscore("withdraw", "after", "M1", "--undo", *site.at)
    cutscore("withdraw", "after", "M2", "--undo", "--only-this-name", *site.at)
    publish(recalibrated | {"labels": ["no", "yes"]})
    assert withdrawn() == [{"M2"}, set(), set()]


def test_a_withdrawal_for_one_name_is_neither_taken_on_nor_undone_by_another(publish, site):
    publish(exam())
    site.withdrawals.withdraw(site.designs.resolve("exam"), ["M1"], only_this_name=True)
    publish(exam(name="twin"))
    assert not site.designs.withdrawn("twin")
    site.withdrawals.withdraw(site.designs.resolve("twin"), ["M1"], undo=True)
    assert site.designs.withdrawn("exam") == {"M1"}


def test_a_withdrawal_reaches_sections_and_cripples_no_open_one(cutscore, publish, site):
    def section(name, **more):
        return background.configure_section(site, json.dumps(exam(name=name, **more)).encode())

    publish(exam())
    small = section("before", items=ITEMS[:22], stopping=FIXED)
    site.withdrawals.withdraw(site.designs.resolve("exam"), ["M1"])
    section("after")
    assert site.designs.withdrawn("before") == site.designs.withdrawn("after") == {"M1"}
    site.sections.open(f"{ims.LETTER}{small}-1", b"{}")
    refusal = cutscore("withdraw", "exam", "M2", "M3", *site.at, status=2)
    assert "before has the same bank" in refusal and "--only-this-name" in refusal
    assert site.designs.withdrawn("exam") == {"M1"}
    cutscore("withdraw", "exam", "M2", "M3", "--only-this-name", *site.at)


@pytest.mark.parametrize(
    ("size", "spread", "arranged"), [(1, 1, list), (4, 1, list), (60, 0.2, list), (60, 1, sorted)]
)
def test_unrelated_banks_with_the_same_ids_are_not_taken_for_one(size, spread, arranged):
    random = np.random.default_rng(0)
    draws = (arranged(random.normal(0, spread, size)) for _ in range(31))
    banks = [load_bank([{"id": str(n), "b": b} for n, b in enumerate(bs)], D=1) for bs in draws]
    assert not any(map(are_one_bank, banks, banks[1:])) and are_one_bank(banks[0], banks[0])


def test_a_practice_test_can_be_made_of_withdrawn_items(publish, site):
    publish(exam())
    site.withdrawals.withdraw(site.designs.resolve("exam"), [item["id"] for item in ITEMS[:30]])
    practice = exam(items=ITEMS[:30], name="practice")
    assert "withdrawn from exam would leave" in publish(practice, status=2)
    publish(practice, "--restore")
    assert not site.designs.withdrawn("practice") and len(site.designs.withdrawn("exam")) == 30
