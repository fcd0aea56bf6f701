"""Whoever starts can reach a decision, whatever is excluded or withdrawn."""

from random import Random

import pytest

from cutscore.design.supply import check_withdrawal
from cutscore.session.reducer import advance_with_solver
from cutscore.state import INITIAL, replay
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


def in_two_areas(enemies, **stopping):
    rows = [{"b": 0, "content": "AB"[n % 2], "enemies": enemies.get(n + 1, "")} for n in range(12)]
    content = {"targets": {"A": 50, "B": 50}}
    return make_design(bank=inline_bank(*rows), content=content, stopping=stopping)


def test_enemies_that_could_starve_an_area_are_named_before_any_test():
    fixed = {"method": "fixed", "max_items": 6}
    with pytest.raises(CutscoreError, match="needs 3 items of B, but enemies leave room for 2"):
        in_two_areas({2: "M4 M6", 4: "M6", 8: "M10 M12", 10: "M12"}, **fixed)
    assert "could leave B too few" in in_two_areas({1: "M2 M4 M6 M8"}, **fixed).notes[0]
    assert "Set a lower stopping.max_items" in in_two_areas({}, method="sprt").notes[0]
    design = in_two_areas({1: "M2 M4"}, **fixed)
    assert not design.notes
    check_withdrawal(design, ["M12"])
    with pytest.raises(CutscoreError, match="4 of the 6 items in B, where its tests need 5"):
        check_withdrawal(design, ["M10", "M12"])
