"""From one year to the next: what monitoring estimates, and the bank and design that it writes."""

from dataclasses import replace

import numpy as np
import pytest

from cutscore import load_bank, load_design
from cutscore.calibration.items import extended
from cutscore.design.design import Design, design_from
from cutscore.files.banks.attributes import AttributeFile
from cutscore.monitoring.drift import CLEAR_LEAD
from cutscore.monitoring.next_version import ACTION, BANK_FILE, DESIGN_FILE, next_version
from cutscore.preparation.designs import prepared
from cutscore.reports.standard import moved_standard
from cutscore.simulation import AS_THE_BANK_SAYS as USUAL
from cutscore.simulation import Behaviour, curves_of, simulate_cohort
from cutscore.studies.standard import standards
from cutscore.studies.versions import Succession
from tests.designs import MAP, inline_bank, make_design, varied_bank
from tests.live_exams import HOUR_MS, analysed, drifting, example, leaking, miskeying, most_used

ADAPTIVE = {
    "cutscores": [0.2],
    "stopping": {"method": "aci", "min_items": 25, "max_items": 40},
    "exposure": {"method": "eligibility", "max_rate": 0.4},
}


def people(n, mean=0.0, seed=0):
    return np.random.default_rng([n, seed]).normal(mean, 1, n)


def published(version, folder):
    """The design as `publish` reads it from the files."""
    version.write(folder)
    return load_design(folder / DESIGN_FILE)


def standard_and_accuracy(design, world, n=30_000):
    """The true θ at which half pass, and the share of right decisions for the first year's kind.

    Only those near the cutscore are simulated, since hardly any other is misplaced.
    """
    behaviour = Behaviour(curves=curves_of(world.only(design.bank.ids)))
    (cutscore,), reach = design.cutscores, 0.8
    near = cutscore + np.random.default_rng(0).permutation(np.linspace(-reach, reach, n))
    passed = simulate_cohort(design, 1, 0, near, behaviour=behaviour).category == 1
    errors = (passed != (near >= cutscore)) * np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi)
    return near.max() - 2 * reach * passed.mean(), 1 - 2 * reach * errors.mean()


def test_five_years_of_publishing_what_monitor_writes_keep_the_standard(tmp_path):
    """Each year, of the most used items, 8 get easier and 3 leak. The second has a wrong key.

    Accuracy can hold only if what is lost is replaced, so 12 items a year are written for the
    cutscore. Whatever is written, little may be lost against someone who knew the truth.
    """
    random = np.random.default_rng(0)
    table = varied_bank(5, 210, ("2PL",), (0.9, 1.7))
    for item in table["items"][150:]:
        item["b"] = random.normal(0.2, 0.4)
    world = make_design(bank=table).bank  # the truth, of every item that will ever be written
    new = [world.ids[150 + 12 * year :][:12] for year in range(5)]
    design = make_design(bank=world.only(world.ids[:150]), **ADAPTIVE)
    design = first = design.revised(pretest={"items": new[0], "count": 4})
    before, gone = standard_and_accuracy(design, world), set()
    for year in range(5):
        # The simulator answers only items that are in the bank, so new ones get placeholders.
        listed = [*design.pretest.items, *new[year]] if year else new[0]
        design = with_placeholders(design, list(dict.fromkeys(listed)))
        ids, popular = design.bank.ids, random.permutation(most_used(design, 30))
        known = [at for at, item in enumerate(ids) if item in gone]  # a leak lasts
        sound = leaking(design, known, 0.6, Behaviour(curves=curves_of(world.only(ids))))
        b = world.b.copy()
        b[[world.index[ids[item]] for item in popular[:8]]] -= 0.7
        world = replace(world, b=b)
        drifted = replace(sound, curves=curves_of(world.only(ids)))
        faulty = leaking(design, [*known, *popular[8:11]], 0.6, drifted)
        faulty = miskeying(design, popular[11], faulty) if year == 1 else faulty
        gone |= {ids[item] for item in popular[8 : 12 if year == 1 else 11]}
        cohorts = (people(n, 0.15 * year + n / 10_000, year) for n in (400, 600, 1000))
        found = analysed(design, year, *zip(cohorts, (sound, drifted, faulty), strict=True))
        following = published(next_version(design, found), tmp_path)
        assert moved_standard(Succession(design, following)) == ""
        design = following
    assert gone.isdisjoint(design.item_ids) and design.stopping == first.stopping
    assert len(design.bank) - len(design.pretest.items) > 170
    standard, accuracy = standard_and_accuracy(design, world)
    assert standard == pytest.approx(before[0], abs=0.05) and accuracy >= before[1]
    knowing = design.revised(world.only([item for item in world.ids if item not in gone]))
    assert accuracy > standard_and_accuracy(knowing, world)[1] - 0.004
    assert standard_and_accuracy(first, world, 2000)[0] < before[0] - 0.2  # if nothing were done


def with_placeholders(design, pretest):
    bank, fresh = design.bank, [item for item in pretest if item not in design.bank.index]
    if fresh:
        new = load_bank([{"id": item, "a": 1, "b": 0} for item in fresh], D=bank.D)
        bank = extended(bank, new, (), ()).only([*bank.ids, *fresh])
    return design.revised(bank, pretest={"items": pretest, "count": design.pretest_count})


@pytest.mark.parametrize("kinds", [("4PL",), ("GPCM", "GRM")])
def test_a_drifted_item_gets_its_true_difficulty_though_the_candidates_got_abler(kinds):
    design = make_design(bank=varied_bank(2, 150, kinds, (1, 2)), **ADAPTIVE)
    items, old = most_used(design, 10), design.bank
    stages = (people(500), USUAL), (people(3500, 0.6), drifting(design, items, 0.8))
    version = next_version(design, found := analysed(design, 1, *stages))
    bank, again = version.bank, next_version(version.design, found)  # as just after publishing
    assert set(again.actions.values()) == {"kept"}
    is_new = np.char.startswith(bank.attributes[ACTION], "re-estimated: harder")
    assert bank.ids == old.ids and set(np.flatnonzero(is_new)) == set(items)
    assert np.array_equal(bank.b[~is_new], old.b[~is_new], equal_nan=True)
    for name in "acu":
        assert getattr(bank, name) == pytest.approx(getattr(old, name), abs=1e-6)
    se = np.array(bank.attributes.get("se_b") or bank.attributes["se_b1"])[items].astype(float)
    z = (bank.b[items, 0] - old.b[items, 0] - 0.8) / se
    assert abs(z.mean()) < 3 / 10**0.5 and 0.4 < z.std() < 1.7


def test_items_that_the_same_people_know_have_leaked_though_each_alone_could_be_drift():
    items = [{"a": 1.2, "b": n / 50 - 0.2} for n in range(20)]
    design = make_design(bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 20})
    faulty = leaking(design, [3, 4], 0.4, drifting(design, [12, 13], -0.7))
    found = analysed(design, 1, (people(600) / 5, faulty))  # too alike to show a curve's shape
    flags = {3: "leaked", 4: "leaked", 12: "easier or leaked", 13: "easier or leaked"}
    assert {change.item: change.flag for change in found.changes} == flags
    assert all(abs(change.lead) < CLEAR_LEAD for change in found.changes)


@pytest.mark.parametrize(
    ("has_leaked", "action"), [(False, "added"), (True, "removed: it has likely leaked")]
)
def test_an_item_in_doubt_goes_back_to_pretest_and_the_next_year_decides(
    has_leaked, action, tmp_path
):
    items = [{"a": 1.6, "b": n / 15 - 1} for n in range(31)]
    design = make_design(
        bank=inline_bank(*items),
        stopping={"method": "aci", "min_items": 20, "max_items": 25},
        content={"opening": ["M16"]},
    )
    truth = leaking(design, [15], 0.4) if has_leaked else drifting(design, [15], -0.6)
    version = next_version(design, analysed(design, 1, (people(500) / 8, truth)))
    assert version.actions["M16"].startswith("back to pretest: easier or leaked")
    following = published(version, tmp_path)
    assert following.pretest.items == ("M16",) and not following.content.opening
    assert following.scored_lengths == design.scored_lengths
    assert following.bank.b[15, 0] == pytest.approx(-0.6, abs=0.2)

    truth = replace(truth, curves=truth.curves or curves_of(design.bank))
    alone = next_version(following, analysed(following, 2, (people(1000), truth)))
    assert alone.actions["M16"] == action and not published(alone, tmp_path).pretest
    assert alone.design.stopping == design.stopping  # the place that was made for it has gone

    following = following.revised(pretest={"items": ["M16", "coin"], "count": 1})
    early = next_version(following, analysed(following, 2, (people(100), truth)))
    assert early.actions["M16"].startswith("on trial") and early.bank.b[15] == following.bank.b[15]
    assert early.bank.attributes["doubted_shift"] == version.bank.attributes["doubted_shift"]
    last = next_version(following, analysed(following, 2, (people(2000), truth)))
    assert last.actions["M16"] == action and "doubted_shift" not in last.bank.attributes
    if not has_leaked:
        assert (last.bank.a[15], last.bank.b[15, 0]) == pytest.approx((1.6, -0.6), abs=0.15)


def test_a_pretest_item_with_an_imprecise_estimate_stays_on_trial():
    items = [{"a": 0.45, "b": -3}, *({"a": 1 + n % 3 / 4, "b": n / 10 - 1} for n in range(20))]
    pretest = {"items": ["M1", "M12", "coin"], "count": 1}
    stopping = {"method": "fixed", "max_items": 16}
    design = make_design(bank=inline_bank(*items), pretest=pretest, stopping=stopping)
    actions = next_version(design, analysed(design, 1, (people(1500), USUAL))).actions
    assert actions["M12"] == "added" and "standard error of its difficulty" in actions["M1"]


def test_drift_makes_nobody_a_suspect_of_preknowledge():
    design = make_design(stopping={"method": "fixed", "max_items": 20})
    found = analysed(design, 1, (people(1500), drifting(design, most_used(design, 1), -0.8)))
    assert [c.flag for c in found.changes] == ["easier"] and np.isnan(found.session_limits[0])


@pytest.mark.parametrize("wrong_for", [600, 900])
def test_a_pretest_item_whose_key_was_mended_is_calibrated_on_what_followed(wrong_for):
    items = [{"a": 1 + n % 3 / 4, "b": n / 10 - 1.29} for n in range(30)]
    pretest, stopping = {"items": ["M11", "M12"], "count": 2}, {"method": "fixed", "max_items": 20}
    design = make_design(bank=inline_bank(*items), pretest=pretest, stopping=stopping)
    stages = (people(wrong_for), miskeying(design, 10)), (people(1200 - wrong_for, seed=1), USUAL)
    bank, _, notes, (change,), _ = analysed(design, 1, *stages).estimates
    assert (change.item, change.flag, notes) == (10, "key mended", {})
    assert change.since_ms / HOUR_MS == pytest.approx(wrong_for, abs=30)
    assert bank.b[0, 0] == pytest.approx(-0.29, abs=3 * float(bank.attributes["se_b"][0]))
    assert float(bank.attributes["se_b"][0]) < 0.2


def test_a_scored_item_whose_key_was_wrong_for_a_while_is_dated_at_both_ends_and_kept():
    design = make_design(
        bank=varied_bank(1, 60, ("2PL",), (1, 1.6)), **ADAPTIVE | {"exposure": None}
    )
    item = most_used(design, 1)[0]
    stages = (people(600), USUAL), (people(200), miskeying(design, item)), (people(700), USUAL)
    (change,) = (found := analysed(design, 1, *stages)).changes
    assert (change.item, change.flag) == (item, "miskeyed")
    assert (change.since_ms, change.until_ms) == pytest.approx((600 * HOUR_MS, 800 * HOUR_MS), 0.04)
    assert set(next_version(design, found).actions.values()) == {"kept"}


def test_a_miskeyed_item_that_has_been_put_on_trial_again_stays_on_trial():
    design = make_design(stopping={"method": "fixed", "max_items": 12})
    (item,) = most_used(design, 1)
    found, name = analysed(design, 1, (people(400), miskeying(design, item))), design.item_ids[item]
    assert next_version(design, found).actions[name] == "removed: miskeyed"
    retried = design.revised(pretest={"items": [name], "count": 1})
    assert next_version(retried, found).actions[name] == "on trial: it has no answers"


def test_a_new_item_is_scored_only_once_it_has_what_selection_reads(tmp_path):
    areas = [{"a": 1 + n % 3 / 4, "b": n / 15 - 1, "content": "AB"[n % 2]} for n in range(30)]
    areas[0]["enemies"], areas[1]["enemies"] = "M4;M29", "M4"
    for new in areas[26:]:
        new["content"] = ""
    design = make_design(
        bank=inline_bank(*areas),
        stopping={"method": "fixed", "max_items": 14},
        content={"targets": {"A": 0.5, "B": 0.5}, "opening": ["M4"]},
        pretest={"items": ["M27", "M28", "M29", "M30", "coin"], "count": 2},
    )
    found = analysed(design, 2, (people(800), USUAL))
    assert "no content, which --attributes" in next_version(design, found).actions["M27"]
    (path := tmp_path / "new.csv").write_text("id,content\nM27,A\nM28,B\nM3,B")
    version = next_version(design, found, ["M4"], ["M29"], AttributeFile(path))
    assert {item: action for item, action in version.actions.items() if action != "kept"} == {
        "M4": "removed: withdrawn",
        "M27": "added",
        "M28": "added",
        "M29": "removed: compromised",
        "M30": "on trial: it has no content, which --attributes can give",
        "coin": "on trial: its answers show no clear link to ability",
    }
    following = published(version, tmp_path)
    assert following.pretest.items == ("M30", "coin") and not following.pool.enemies
    assert following.bank.attributes["content"][:3] == ("A", "B", "A")
    assert load_bank(tmp_path / BANK_FILE, D=design.bank.D) == version.bank


def test_passages_join_whole_and_the_test_keeps_its_length(tmp_path):
    design = prepared(example("reading"))
    found = analysed(design, 1, (people(1600), USUAL))
    version = next_version(design, found, ["P01-1"])
    following = published(version, tmp_path)
    trial = following.pretest.items
    assert len(trial) in (5, 10) and len({item[:3] for item in trial}) == len(trial) / 5
    assert list(version.actions.values()).count("added") == 20 - len(trial)
    for table in ("stopping", "sets", "blueprint", "estimation", "pretest_count"):
        assert getattr(following, table) == getattr(design, table)


def test_what_was_prepared_for_the_old_bank_is_prepared_again(tmp_path):
    design = prepared(
        make_design(
            exposure={"method": "sympson-hetter", "max_rate": 0.5},
            stopping={"method": "sprt", "max_items": 6},
        )
    )
    gone = next(iter(design.exposure.admission))
    version = next_version(design, analysed(design, 1, (people(10), USUAL)), [gone])
    assert not published(version, tmp_path).is_prepared


@pytest.mark.parametrize("stages", [None, {"form": 20}])
def test_a_short_test_is_centred_again_on_the_items_that_are_left(stages, tmp_path):
    bank = {"recipe": {"n": 300, "a": {"mean": 1, "sd": 0}, "c": 0}, "D": 1}
    stopping = {"method": "fixed" if stages else "sprt", "max_items": 20}
    written = {"cutscores": [0], "bank": bank, "stopping": stopping, "stages": stages}
    design = prepared(load_design(written))
    design = Design.from_stored(design.stored, design.bank)
    found, used = analysed(design, 1, (people(10), USUAL)), most_used(design, 20)
    assert prepared(published(next_version(design, found), tmp_path)).selection == design.selection
    hardest = [design.item_ids[item] for item in used[design.bank.b[used, 0].argsort()[-8:]]]
    following = prepared(published(next_version(design, found, hardest), tmp_path))
    assert following.selection != design.selection and standards(following)[0].held
    assert moved_standard(Succession(design, following)) == ""


def test_the_next_design_names_a_prior_only_if_one_decided(tmp_path):
    bank = varied_bank(0, 90)
    for stopping, named in (({"method": "sprt"}, {}), ({"method": "aci"}, {"method": "map"})):
        written = {"cutscores": [0], "bank": bank, "stopping": stopping, "estimation": named}
        design = load_design(written)
        version = next_version(design, analysed(design, 1, (people(10), USUAL)))
        following = published(version, tmp_path)
        assert ("prior" in following.written["estimation"]) == bool(named)
        assert following.estimation == design.estimation


@pytest.mark.parametrize("stopping", [{"method": "sprt"}, {"method": "fixed", "max_items": 12}])
def test_a_test_that_may_use_the_whole_bank_is_cut_to_what_is_left(stopping):
    design = make_design(bank=varied_bank(0, 12), stopping=stopping)
    version = next_version(design, analysed(design, 1, (people(10), USUAL)), design.item_ids[:1])
    assert version.design.stopping.longest == design.stopping.longest - 1


def stored_by_0_2_0(columns, **settings):
    """Twelve items with these columns, under none of the questions that loading now asks."""
    bank = load_bank({"b": np.linspace(-1, 1, 12), "id": [*"ABCDEFGHIJKL"], **columns}, D=1)
    design = prepared(design_from({"cutscores": [0], **MAP, **settings}, bank, "old"))
    return Design.from_stored(design.stored, bank)


@pytest.mark.parametrize("if_short", ["give-way", "stop"])
def test_a_test_that_may_use_up_an_area_is_cut_to_what_is_left_of_it(if_short, tmp_path):
    content = {"targets": {"X": 50, "Y": 50}, "if_short": if_short}
    columns = {"content": [*"XXXXXYYYYYYY"]}
    design = stored_by_0_2_0(columns, content=content, stopping={"method": "sprt"})
    version = next_version(design, analysed(design, 1, (people(10), USUAL)), ["A"])
    following = published(version, tmp_path)
    assert (design.stopping.longest, following.stopping.longest) == (10, 8)
    assert following.content == design.content


def test_targets_that_gave_way_to_enemies_still_do(tmp_path):
    columns = {"content": [*"XY" * 6], "enemies": ["B D F H", ""] * 4 + [""] * 4}
    content = {"targets": {"X": 50, "Y": 50}, "if_short": "give-way"}
    design = stored_by_0_2_0(columns, content=content, stopping={"method": "fixed", "max_items": 6})
    version = next_version(design, analysed(design, 1, (people(10), USUAL)))
    assert prepared(published(version, tmp_path)).content == design.content


@pytest.mark.parametrize("name", ["0", "FALSE", "p1"])
def test_the_sets_of_a_stored_design_are_written_so_that_they_load(name, tmp_path):
    columns = {"text": [name] * 2 + ["P1"] * 2 + ["P2"] * 4 + ["P3"] * 4}
    stopping = {"method": "fixed", "max_items": 8}
    design = stored_by_0_2_0(columns, sets={"attribute": "text"}, stopping=stopping)
    version = next_version(design, analysed(design, 1, (people(10), USUAL)))
    assert published(version, tmp_path).programme.set_names[0] == name


def test_a_cell_that_a_rule_now_refuses_is_an_obstacle_and_no_error(tmp_path):
    rules = {"rules": [{"where": 'area == "tax"', "count": [0, 1]}]}
    stopping = {"method": "fixed", "max_items": 4}
    design = stored_by_0_2_0({"area": ["tax", "law/tax"] * 6}, blueprint=rules, stopping=stopping)
    (version := next_version(design, analysed(design, 1, (people(10), USUAL)))).write(tmp_path)
    assert "'law/tax'" in version.obstacle and (tmp_path / BANK_FILE).exists()


def test_a_form_that_loses_an_item_gets_a_bank_and_the_reason_but_no_stale_design(tmp_path):
    ids = make_design().item_ids
    design = make_design(stages={"form": ids[:5]}, stopping={"method": "fixed", "max_items": 5})
    found = analysed(design, 1, (people(10), USUAL))
    published(next_version(design, found), tmp_path)
    (version := next_version(design, found, ids[1:3])).write(tmp_path)
    assert version.obstacle.endswith(f"in place of {ids[1]}, {ids[2]}")
    assert [path.name for path in tmp_path.iterdir()] == [BANK_FILE]
    advised = {"bank": {"file": str(tmp_path / BANK_FILE)}, "stages": {"form": [ids[0], *ids[3:7]]}}
    succession = Succession(design, load_design(design.settings() | advised))
    assert succession.later.bank.D == design.bank.D
    assert succession.dropped == [*ids[1:3]] and not succession.moved
