"""A turn's items can be answered in any order, and the test is assessed only at its end."""

from itertools import permutations

import pytest

from cutscore import CutscoreError, Session, score
from cutscore.appeals.rescoring import Correction, rescore
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import NO_TRUST
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError
from cutscore_schemas.session.commands import RecordResponse
from tests.designs import SPRT, in_threes, of_type
from tests.logs import audit_log, log_of

DESIGN = in_threes()


def verdict(design, events):
    return audit_log(log_of(events, None), lambda _: design, NO_TRUST).verdict


def sat(order, design=DESIGN):
    """Right on all but the second item of each turn, answering in this order."""
    session = Session(design, 0)
    while turn := session.items:
        for place in order:
            assert verdict(design, session.events) is Verdict.OPEN
            session.respond(place != 1, turn[place])
    return session


def test_the_order_of_answers_within_a_turn_changes_nothing():
    first, *others = (sat(order) for order in permutations(range(3)))
    for session in others:
        assert session.state == first.state
        assert verdict(DESIGN, session.events) is Verdict.CONSISTENT


def test_there_is_one_estimate_a_turn_and_no_stop_inside_one():
    session = sat([2, 0, 1])
    issued = of_type(session.events, "ItemAdministered")
    assert [event.more for event in issued] == [2, 1, 0] * (len(issued) // 3)
    assert len(of_type(session.events, "EstimateUpdated")) == len(issued) / 3


def test_item_names_the_first_unanswered_one():
    session = Session(DESIGN, 0)
    first, second, third = session.items
    session.respond(1, second)
    assert (session.item, session.items) == (first, [first, third])
    session.respond(0)
    assert (session.item, session.state.scores) == (third, (0, 1))
    with pytest.raises(CutscoreError, match=f"awaits {third}, not"):
        session.respond(1, second)


def test_an_answer_given_ahead_can_arrive_twice_but_not_change():
    session = Session(DESIGN, 0)
    session.respond(1, item := session.items[2])
    assert decide(DESIGN, session.state, RecordResponse(position=3, item=item, score=1)) == []
    with pytest.raises(ConflictError, match="another answer"):
        decide(DESIGN, session.state, RecordResponse(position=3, item=item, score=0))


def test_a_log_cut_inside_the_events_of_one_command_is_altered():
    events = sat([0, 1, 2]).events[:9]
    sound = [n for n in range(1, 10) if verdict(DESIGN, events[:n]) is Verdict.OPEN]
    assert sound == [4, 5, 6]  # the whole turn is issued, and then one or two are answered


def test_answers_in_an_unfinished_turn_count_when_time_runs_out():
    design = in_threes(time={"limit_minutes": 1, "at_limit": "decide", "min_answers": 1})
    times = iter([0, 500, 1000, 61_000])
    session = Session(design, 0, clock_ms=lambda: next(times))
    session.respond(1, item := session.items[2])
    session.respond(1)
    assert session.outcome[:4] == (1, "pass", "time-limit", score(design, {item: 1}).theta)
    assert verdict(design, session.events) is Verdict.CONSISTENT


def test_rescoring_stops_only_where_a_turn_ends():
    design = in_threes(stopping=SPRT | {"alpha": 0.001, "beta": 0.001})
    state = replay(sat([0, 1, 2], design).events)
    lengths = {
        rescore(design, state, Correction(cutscores=(cutscore / 10,))).items
        for cutscore in range(5, 30)
    }
    assert len(lengths) > 1 and all(length % 3 == 0 for length in lengths)
