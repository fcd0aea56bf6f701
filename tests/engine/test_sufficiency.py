"""Whoever starts can reach a decision, whatever is excluded or withdrawn."""

from random import Random

import pytest

from cutscore import Session, load_design, load_study
from cutscore.design.design import Design
from cutscore.design.sufficiency import check_withdrawal
from cutscore.preparation.designs import prepared
from cutscore.session.reducer import advance_with_solver
from cutscore.state import INITIAL, replay
from cutscore.tuning.families import families
from cutscore.tuning.target import Target
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import RecordResponse, StartSession
from cutscore_schemas.stored.log import decode, encode
from tests.designs import inline_bank, make_design, varied_bank
from tests.engine.test_stages import panels, staged
from tests.logs import decide_again, real_exam

STRICT = {"method": "sprt", "alpha": 1e-9, "beta": 1e-9, "max_items": 16}


def tangled():
    """Enemies in chains, so that how long a test can be depends on what it is given."""
    items = [{"b": n / 20 - 1, "enemies": f"M{n + 2} M{n // 2 + 1}"} for n in range(39)]
    bank = inline_bank(*items, {"b": 0})
    return make_design(bank=bank, stopping=STRICT, content={"opening": ["M9", "M30", "M20"]})


DESIGNS = {
    "plain": lambda: make_design(stopping=STRICT),
    "areas and pretest items": real_exam,
    "enemies": tangled,
    "stages": lambda: staged(panels(2)),
    "a form": lambda: staged({"form": [f"M{n}" for n in range(1, 13)], "turn": "item"}),
}


def sit(design, excluded, withdrawn_at):
    events, state = advance_with_solver(
        design, INITIAL, StartSession(session="s", seed=1, excluded=excluded)
    )
    while state.item:
        answer = {"position": state.position, "item": state.item, "score": state.position % 2}
        command = RecordResponse(**answer, withdrawn=withdrawn_at(state.position))
        caused, state = advance_with_solver(design, state, command)
        events += caused
    return events


@pytest.mark.parametrize("kind", DESIGNS)
def test_every_start_that_is_accepted_ends_in_a_category(kind):
    design, random, needy = DESIGNS[kind](), Random(kind), 0
    for _ in range(40):
        ids = design.item_ids
        excluded = random.sample(ids, int(len(ids) * random.random() ** 2))
        order, pace = random.sample(ids, len(ids)), random.randrange(1, len(ids))
        try:
            events = sit(design, excluded, lambda at: order[: at * pace])  # noqa: B023
        except CutscoreError as refusal:
            assert str(refusal).startswith("excluded: leaves")
            continue
        state = replay(events)
        assert state.outcome.label and not {*state.items} & {*excluded}
        assert decide_again(design, list(decode(encode(events)[0]))) == (0, None, "")
        needy += bool(state.kept)
    assert needy > 5


def test_content_targets_hold_whatever_is_excluded_or_withdrawn():
    targets = {"A": 0.5, "B": 0.25, "C": 0.25}
    design = make_design(bank=varied_bank(0, 36), stopping=STRICT, content={"targets": targets})
    of_a = design.item_ids[::3]
    for refused in (
        lambda: sit(design, of_a[:5], tuple),
        lambda: check_withdrawal(design, of_a[:5]),
    ):
        with pytest.raises(CutscoreError, match="7 of the 12 items in A, where its tests need 8"):
            refused()
    check_withdrawal(design, of_a[4:8])  # which is allowed, but not on top of exclusions
    state = replay(sit(design, of_a[:3], lambda _: of_a[4:8]))
    given = {*state.items}
    assert (len(given), len(given & {*of_a}), len(given & {*of_a[4:8]})) == (16, 8, 3)


def test_a_session_keeps_no_more_withdrawn_items_than_a_decision_needs():
    design = make_design(stopping=STRICT)
    events = sit(design, design.item_ids[12:], lambda _: design.item_ids[:7])
    issued = [event for event in events if event.type == "ItemAdministered"]
    marked = [event.item for event in issued if "withdrawal" in event.gave_way]
    assert len(issued) == design.stopping.fewest_to_force == 8
    assert marked == [event.item for event in issued[1:] if event.item in design.item_ids[:7]]
    assert sorted(marked) == sorted(replay(events).kept) != []


def in_two_areas(enemies, if_short=None, **stopping):
    """Twelve items, of which the odd ones are in A. M1 is the best."""
    rows = [
        {"a": 1 + (n == 0), "b": 0, "content": "AB"[n % 2], "enemies": enemies.get(n + 1, "")}
        for n in range(12)
    ]
    content = {"targets": {"A": 50, "B": 50}} | ({"if_short": if_short} if if_short else {})
    return make_design(bank=inline_bank(*rows), content=content, stopping=stopping)


def areas_given(design, excluded=()):
    state = replay(sit(prepared(design), excluded, lambda _: ()))
    assert state.outcome.label
    return "".join(sorted("BA"[int(item[1:]) % 2] for item in state.items))


FIXED = {"method": "fixed", "max_items": 6}
STARVING = {1: "M2 M4 M6 M8"}


def test_targets_that_enemies_could_starve_are_planned_for_or_refused():
    assert areas_given(in_two_areas(STARVING, **FIXED)) == "AAABBB"
    with pytest.raises(CutscoreError, match="needs 3 items of B, but enemies leave room for 2"):
        in_two_areas({2: "M4 M6", 4: "M6", 8: "M10 M12", 10: "M12"}, **FIXED)
    with pytest.raises(
        CutscoreError, match=r"cannot meet these rules together:\n.*enemies(?s:.*)if_short"
    ):
        prepared(in_two_areas(dict.fromkeys((1, 3, 5, 7), "M2 M4 M6 M8"), **FIXED))


def in_three_areas(if_short, **tables):
    bank = inline_bank(*({"b": 0, "content": "ABC"[n % 3]} for n in range(12)))
    content = {"targets": {"A": 34, "B": 33, "C": 33}, "if_short": if_short}
    return load_design({"bank": bank, "content": content, "stopping": FIXED} | tables)


def test_a_start_that_loses_an_area_is_refused_in_that_areas_name():
    with pytest.raises(CutscoreError, match=r"cannot meet content\.targets: C$"):
        Session(in_three_areas("plan"), excluded=["M3", "M6", "M9", "M12"])


def test_an_author_is_told_that_targets_do_not_give_way_beside_a_blueprint():
    assert not in_three_areas("give-way").notes
    (note,) = in_three_areas("give-way", blueprint={"rules": [{"count": 6}]}).notes
    assert note.startswith("content.if_short is ignored")


def test_a_test_that_can_use_up_an_area_stops_there():
    endless = STRICT | {"max_items": None}
    assert areas_given(in_two_areas({}, **endless)) == "AAAAAABBBBBB"
    assert areas_given(in_two_areas({}, **endless), ("M2", "M4")) == "AAAAABBBB"


def test_tuning_tries_no_fixed_length_that_an_area_could_not_fill():
    study = load_study({"design": in_two_areas({2: "M4"}, method="sprt", min_items=2)})
    ((family, *_),) = families(study.cells[0], study.examinees, Target(pcc=0.8), "fixed")
    assert family.cell([1.0]).design.stopping.max_items in (8, 9)


@pytest.mark.parametrize(("enemies", "stopping"), [(STARVING, FIXED), ({}, {"method": "sprt"})])
def test_a_stored_design_whose_targets_could_give_way_stays_as_it_was(enemies, stopping):
    old = in_two_areas(enemies, "give-way", **stopping)
    assert b"if_short" not in old.stored and old.as_first_meant == old.with_usual_prior
    assert in_two_areas(enemies, **stopping).as_first_meant == old.with_usual_prior
    opened = Design.from_stored(old.stored, old.bank)
    assert opened.revised() == old
    assert not enemies or areas_given(opened) == "AAAABB"


def test_an_excluded_id_bars_the_item_that_it_looks_like():
    design, typed = in_two_areas({}, **FIXED), ("m1", " M3", "gone")
    session = Session(design, excluded=typed)
    assert session.events[0].excluded == (*typed, "M1", "M3") and session.item != "M1"
    start = StartSession(session="s", seed=1, excluded=typed)
    assert (
        advance_with_solver(design, advance_with_solver(design, INITIAL, start)[1], start)[0] == []
    )
    recorded = start.model_copy(update={"revision": 1})  # as an old log may begin
    assert advance_with_solver(design, INITIAL, recorded)[1].item == "M1"


def test_targets_that_are_sure_to_hold_need_no_plan():
    design = in_two_areas({1: "M2 M4"}, **FIXED)
    assert not design.notes and not design.programme
    check_withdrawal(design, ["M12"])
    with pytest.raises(CutscoreError, match="4 of the 6 items in B, where its tests need 5"):
        check_withdrawal(design, ["M10", "M12"])
