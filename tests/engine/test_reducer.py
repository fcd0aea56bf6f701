"""Given events, when a command, then events."""

import pytest

from cutscore import CutscoreError, Session, score
from cutscore.session.reducer import advance, decide
from cutscore.state import INITIAL, replay
from cutscore_schemas.errors import ConflictError
from cutscore_schemas.session.commands import (
    CloseSession,
    ExpireSession,
    RecordResponse,
    StartSession,
)
from tests.designs import inline_bank, make_design, of_type, varied_bank
from tests.logs import decide_again

MINUTE = 60_000
FIXED = {"method": "fixed", "max_items": 6}


class Log:
    """A session driven by commands. Whatever it records must pass audit."""

    def __init__(self, start=None, **settings):
        self.design, self.events = make_design(**settings), []
        self.send(StartSession(session="s", seed=1, **start or {}))

    @property
    def state(self):
        return replay(self.events)

    def send(self, command):
        events, state = advance(self.design, self.state, command)
        self.events += events
        assert state == self.state
        assert decide_again(self.design, self.events) == (0, None, "")
        return events

    def awaited(self, score=1, **more):
        return RecordResponse(
            position=self.state.position, item=self.state.item, score=score, **more
        )

    def answer(self, *scores, **more):
        return [self.send(self.awaited(score, **more)) for score in scores][-1]

    def finish(self, score=1):
        while self.state.item:
            self.answer(score)
        return self.state.outcome


def types(events):
    return [event.type for event in events]


def test_a_log_reads_started_then_item_answer_estimate_then_classified():
    log = Log(stopping=FIXED)
    assert log.finish()[:3] == (1, "pass", "max-items")
    turn = ["ItemAdministered", "ResponseRecorded", "EstimateUpdated"]
    assert types(log.events) == ["SessionStarted", *turn * 6, "Classified"]


def test_every_command_can_arrive_twice():
    log = Log(stopping=FIXED)
    first = log.awaited()
    log.send(first)
    assert log.send(first) == log.send(StartSession(session="s", seed=2)) == []
    log.finish()
    assert log.send(first) == log.send(CloseSession()) == []


@pytest.mark.parametrize(
    "change", [{"position": 1}, {"position": 3}, {"item": "I00"}], ids=lambda change: str(change)
)
def test_an_answer_other_than_the_awaited_one_conflicts(change):
    log = Log()
    log.answer(0)
    with pytest.raises(ConflictError, match="position"):
        log.send(log.awaited().model_copy(update=change))


def test_there_is_no_answer_before_the_start_or_after_the_end():
    log = Log()
    late = log.awaited()
    with pytest.raises(ConflictError, match="not started"):
        decide(log.design, INITIAL, late)
    log.send(CloseSession())
    with pytest.raises(ConflictError, match="has ended"):
        log.send(late)


def test_a_session_cannot_go_on_under_another_design():
    log = Log()
    with pytest.raises(CutscoreError, match="another design"):
        decide(make_design(cutscores=[0]), log.state, log.awaited())


def test_closing_early_never_earns_a_pass():
    log = Log(stopping=FIXED)
    log.answer(1, 1, 1, 1, 1)
    assert types(log.send(CloseSession())) == ["SessionEnded"]
    assert log.state.outcome[:3] == (None, None, "closed")


def test_a_value_exactly_on_the_cutscore_passes():
    bank = inline_bank({"b": 0.1}, {"b": 0.9})
    for stopping in ("fixed", "sprt", "glr", "aci"):
        rules = {"stopping": {"method": stopping, "max_items": 2}, "estimation": {"method": "ml"}}
        assert score(make_design(bank=bank, **rules), {"M1": 1, "M2": 0})[::3] == (0.5, 1)


def test_a_skipped_item_scores_zero():
    skipped, wrong = Log(), Log()
    answer, *rest = skipped.answer(None)
    assert (answer.score, answer.skipped) == (0, True)
    assert rest == wrong.answer(0)[1:]


def test_a_starting_theta_aims_the_first_item():
    assert Log({"start": 1.5}, stopping=FIXED).events[-1].at == 1.5
    with pytest.raises(CutscoreError, match="outside the θ range"):
        Log({"start": 5.0})


def test_excluded_items_are_never_given():
    first = Log()
    first.finish()
    retake = Log({"excluded": first.state.items})
    retake.finish()
    assert not {*retake.state.items} & {*first.state.items}
    with pytest.raises(CutscoreError, match="leaves 5 items, and a test needs 6"):
        Log({"excluded": first.design.bank.ids[5:]}, stopping=FIXED)


def test_an_excluded_item_that_has_left_the_bank_is_recorded_and_changes_nothing():
    usual, retake = Log(), Log({"excluded": ["retired"]})
    assert retake.finish() == usual.finish()
    assert retake.state.started.excluded == ("retired",)


def test_items_seen_before_are_excluded_and_a_repeated_start_may_know_of_more():
    first = Log()
    first.finish()
    retake = Log({"seen": first.state.items})
    assert retake.send(StartSession(session="s", seed=1, seen=("I01",))) == []
    retake.finish()
    assert not {*retake.state.items} & {*first.state.items}


def test_a_start_never_gives_a_session_that_has_ended():
    items = make_design().item_ids
    with pytest.raises(CutscoreError, match="withdrawn: leaves 0 items"):
        Log({"withdrawn": items})
    with pytest.raises(CutscoreError, match="excluded: leaves 0 items"):
        Log({"withdrawn": items[:20], "excluded": items[20:40], "seen": items[40:]})


def test_such_a_session_from_an_earlier_release_still_passes_audit():
    log = Log({"withdrawn": make_design().item_ids, "revision": 1})
    assert types(log.events) == ["SessionStarted", "ItemsWithdrawn", "SessionEnded"]


@pytest.mark.parametrize("top_score", [3, {"P": 3}])
def test_a_pretest_item_outside_the_bank_takes_scores_up_to_its_stated_top(top_score):
    log = Log(stopping=FIXED, pretest={"items": ["P"], "count": 1, "top_score": top_score})
    while log.state.item != "P":
        log.answer(1)
    with pytest.raises(CutscoreError, match="give 0 to 3"):
        log.answer(4)
    log.answer(3)


def test_a_withdrawal_is_recorded_once_and_an_issued_item_stays_issued():
    usual, log = Log(stopping=FIXED), Log(stopping=FIXED)
    usual.answer(1)
    withdrawn = usual.state.items
    assert types(log.answer(1, withdrawn=withdrawn))[:2] == ["ResponseRecorded", "ItemsWithdrawn"]
    assert "ItemsWithdrawn" not in types(log.answer(1, withdrawn=withdrawn))
    log.finish()
    assert log.state.items[0] == withdrawn[0]
    assert withdrawn[1] not in log.state.items


def test_an_empty_pool_forces_the_decision():
    bank = inline_bank({"b": 0, "enemies": "M2 M3"}, {"b": 2}, {"b": 3})
    assert Log(bank=bank, stopping={"method": "sprt"}).finish()[:3] == (1, "pass", "pool-exhausted")


def test_constraints_that_give_way_are_recorded():
    bank = varied_bank(1, 12)
    content = {"targets": {"A": 34, "B": 33, "C": 33}, "opening": ["M1"]}
    settings = {"bank": bank, "content": content, "pretest": {"items": ["P"], "count": 1}}
    start = {"withdrawn": ["M1", "M3", "M6", "M9", "M12", "P"]}
    with pytest.raises(CutscoreError, match="withdrawn: leaves 0 of the 4 items in C"):
        Log(start, stopping=FIXED, **settings)
    log = Log(start | {"revision": 1}, stopping=FIXED, **settings)  # as a stored log may begin
    log.finish()
    issued = of_type(log.events, "ItemAdministered")
    assert len(issued) == 6
    assert {name for e in issued for name in e.gave_way} == {"opening", "content", "pretest"}


def test_pretest_answers_count_for_nothing():
    settings = {"stopping": FIXED, "pretest": {"items": ["I01", "I02", "P"], "count": 3}}
    outcomes = []
    for pretest_score in (0, 1):
        log = Log(**settings)
        while log.state.item:
            log.answer(pretest_score if log.events[-1].role == "pretest" else 1)
        answers = dict(zip(log.state.items, log.state.scores, strict=True))
        assert score(log.design, answers).theta == log.state.outcome.theta
        outcomes.append((log.state.items, log.state.outcome))
    assert outcomes[0] == outcomes[1]


def test_an_answer_after_the_time_limit_ends_the_session_with_no_category():
    log = Log(time={"limit_minutes": 10})
    log.answer(1, 1, 1, time_ms=10 * MINUTE)
    assert log.send(ExpireSession(time_ms=10 * MINUTE)) == []
    late = log.awaited(time_ms=10 * MINUTE + 1)
    assert types(log.send(late)) == ["SessionEnded"]
    assert log.state.outcome[:3] == (None, None, "time-limit")
    assert log.send(late) == []


@pytest.mark.parametrize(("answers", "category"), [(2, None), (3, 1)])
def test_a_decision_at_the_time_limit_needs_the_stated_answers(answers, category):
    log = Log(time={"limit_minutes": 10, "at_limit": "decide", "min_answers": 3})
    log.answer(*[1] * answers)
    log.send(ExpireSession(time_ms=11 * MINUTE))
    assert (log.state.outcome.category, log.state.outcome.reason) == (category, "time-limit")


def test_a_session_is_abandoned_a_day_after_its_last_answer():
    log, day = Log(), 24 * 60 * MINUTE
    log.answer(1, time_ms=day)
    assert log.send(ExpireSession(time_ms=2 * day)) == []
    log.send(ExpireSession(time_ms=2 * day + 1))
    assert log.state.outcome[:3] == (None, None, "closed")


def test_a_session_in_memory_keeps_time_by_the_clock_it_is_given():
    ticks = iter([0, 5 * MINUTE, 11 * MINUTE, 12 * MINUTE])
    session = Session(make_design(time={"limit_minutes": 10}), 0, clock_ms=lambda: next(ticks))
    session.respond(True)
    session.respond(1.0)
    assert (session.state.scores, session.outcome.reason) == ((1,), "time-limit")
    with pytest.raises(CutscoreError, match="has ended"):
        session.respond(1)


@pytest.mark.parametrize(("answers", "category"), [(1, None), (2, None), (3, 1)])
def test_withdrawals_never_leave_a_pass_on_a_few_answers(answers, category):
    log = Log(stopping=FIXED)
    for _ in range(answers - 1):
        log.answer(1)
    log.answer(1, withdrawn=log.design.item_ids, kept=())  # as earlier releases recorded it
    assert (log.state.outcome.category, log.state.outcome.reason) == (category, "pool-exhausted")


def test_exclusions_never_leave_a_pass_on_a_few_answers():
    start = {"excluded": make_design().item_ids[2:]}
    with pytest.raises(CutscoreError, match=r"excluded: leaves 2 items .* a decision needs 15"):
        Log(start)
    outcome = Log(start | {"revision": 1}).finish()  # as earlier releases accepted it
    assert (outcome.category, outcome.reason) == (None, "pool-exhausted")


@pytest.mark.parametrize(
    "change", [{"score": 2}, {"score": -1}, {"item": "elsewhere"}, {"start": 1e9}]
)
def test_an_altered_log_never_reaches_the_tables(change):
    log = Log()
    log.answer(1)
    log.events[:3] = [event.model_copy(update=change) for event in log.events[:3]]
    with pytest.raises(CutscoreError, match="that its design does not allow"):
        log.answer(1)
