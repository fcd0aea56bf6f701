"""A solver that is slow holds nobody for a second."""

from functools import cache
from threading import Event
from types import SimpleNamespace

import pytest
import scipy.optimize

from cutscore import CutscoreError, Session
from cutscore.blueprints import solver
from cutscore.design.design import Design
from cutscore.design.sufficiency import check_withdrawal
from cutscore.state import INITIAL, replay
from cutscore_schemas.session.commands import RecordResponse, StartSession
from cutscore_workers.errors import NotYetError, UnavailableError
from cutscore_workers.live import background
from cutscore_workers.live.clients import RETRY_SECONDS, TICK_SECONDS
from tests.blueprints import knotted
from tests.designs import of_type
from tests.logs import decide_again, sit


@cache
def knot():
    """Return a design with no prepared shadow test to fall back on, and an item that it plans."""
    design, _, groups = knotted()
    assembly = design.assembly.model_copy(update={"witnesses": design.assembly.witnesses[:1]})
    design = Design.model_construct(**{**dict(design), "assembly": assembly})
    design = Design.from_stored(design.stored, design.bank)
    planned = {event.item for event in of_type(sit(design), "ItemAdministered")}
    return design, *(group[0] for group in sorted(groups, key=lambda g: g[0] not in planned))


@pytest.fixture
def clock(monkeypatch):
    """Make each search take `clock.needed` seconds, on a clock that nothing else moves."""
    knot()
    clock, milp = SimpleNamespace(now=0.0, needed=0.0), scipy.optimize.milp
    clock.monotonic = lambda: clock.now

    def slow(*args, options, **rest):
        clock.now += min(clock.needed, options["time_limit"])
        if clock.needed > options["time_limit"]:
            return scipy.optimize.OptimizeResult(x=None, status=1)
        return milp(*args, options=options | {"time_limit": 60}, **rest)

    monkeypatch.setattr(scipy.optimize, "milp", slow)
    for module in (solver, background):
        monkeypatch.setattr(module, "time", clock)
    return clock


def finish_searches(repairer):
    for thread in repairer._quick, repairer._long:
        thread.submit(int).result()


def retried(repairer, state, command):
    """Send a command until it is decided. Return its events, and the kinds of refusal before."""
    refusals = []
    for _ in range(9):
        try:
            return repairer.advance(knot()[0], state, command)[0], refusals
        except UnavailableError as refusal:
            refusals.append(type(refusal))
            finish_searches(repairer)
    raise AssertionError("it was never decided")


def test_a_withdrawal_is_accepted_only_if_starts_can_be_served(clock):
    design, gone, _ = knot()
    clock.needed, repairer = 9, background.Repairer()
    with pytest.raises(CutscoreError, match=r"no conflict, in 8 s\. Nothing was withdrawn"):
        check_withdrawal(design, [gone])
    clock.needed = 7
    check_withdrawal(design, [gone])
    start = StartSession(session="a", seed=0, withdrawn=(gone,))
    events, refusals = retried(repairer, INITIAL, start)
    assert of_type(events, "WitnessRepaired")
    assert refusals[-1] is UnavailableError  # it is not held for long
    assert retried(repairer, INITIAL, start.model_copy(update={"session": "b"}))[1] == []


def answer_to(events, gone):
    state = replay(events)
    return state, RecordResponse(position=state.position, item=state.item, score=1, withdrawn=gone)


def test_an_answer_waits_for_a_quick_repair(clock):
    design, gone, _ = knot()
    clock.needed = 0.2
    events, refusals = retried(background.Repairer(), *answer_to(sit(design, answers=0), (gone,)))
    assert UnavailableError not in refusals
    assert design.pool.index[gone] in of_type(events, "WitnessRepaired")[0].swaps


def test_a_slow_repair_is_sought_while_the_next_item_is_answered(clock):
    design, gone, _ = knot()
    clock.needed, repairer, events = 5, background.Repairer(), sit(design, answers=0)
    while replay(events).item:
        caused, refusals = retried(repairer, *answer_to(events, (gone,)))
        assert refusals in ([], [NotYetError])
        events = [*events, *caused]
        finish_searches(repairer)
    unrepaired, repaired = of_type(events, "WitnessRepaired")
    assert not unrepaired.swaps and design.pool.index[gone] in repaired.swaps
    assert gone not in replay(events).items and knotted()[1].broken(replay(events).items) == []
    assert decide_again(design, events).event is None


def test_a_session_goes_on_within_a_second_though_the_solver_never_replies(clock, monkeypatch):
    design, gone, _ = knot()
    released, repairer, events = Event(), background.Repairer(), sit(design, answers=0)
    monkeypatch.setattr(background, "_try", lambda *_: released.wait() and None)
    try:
        with pytest.raises(NotYetError):
            repairer.advance(design, *answer_to(events, (gone,)))
        clock.now += 1 - RETRY_SECONDS - 2 * TICK_SECONDS
        while replay(events).item:
            events = [*events, *repairer.advance(design, *answer_to(events, (gone,)))[0]]
    finally:
        released.set()
    assert knotted()[1].broken(replay(events).items) == []
    (late,) = (event for event in of_type(events, "ItemAdministered") if event.item == gone)
    assert "withdrawal" in late.gave_way and decide_again(design, events).event is None


@pytest.mark.parametrize(
    ("needed", "message"),
    [(0.01, "which cannot meet rule"), (0.3, "in what is left$"), (9, "no conflict, in 0.5 s")],
)
def test_a_start_has_half_a_second_in_all_and_names_the_rules_if_that_fits(clock, needed, message):
    design, *excluded = knot()
    clock.needed = needed
    with pytest.raises(CutscoreError, match=message):
        Session(design, 0, excluded=excluded)
    assert clock.now <= 0.5
