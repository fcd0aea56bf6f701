"""The examinee's clock: extra time, pauses, breaks, outages, and going on after time ran out."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutscore import CutscoreError, Session
from cutscore.session.clock import is_paused, remaining_ms
from cutscore.session.reducer import decide
from cutscore.state import INITIAL, continuation_id, replay
from cutscore_schemas.errors import ConflictError
from cutscore_schemas.session import commands
from cutscore_schemas.stored.log import encode
from tests.designs import inline_bank, make_design
from tests.logs import changed, decide_again

MINUTE = 60_000
TIME = {"limit_minutes": 30, "abandon_minutes": 12, "max_pause_minutes": 15}
BREAKS = [{"after_items": 1, "minutes": 5}, {"after_items": 3, "minutes": 2}]
TIMED = make_design(stopping={"method": "fixed", "max_items": 50}, time=TIME | {"breaks": BREAKS})


class Reference:
    """The clock as a stopwatch that is looked at every minute. It never hears of outages."""

    def __init__(self, factor, extra):
        self.left, self.patience = 30 * factor + extra, 12 * factor
        self.answers = self.silent = self.break_left = 0
        self.paused, self.had_break, self.reason = False, False, None

    def wait(self, minutes):
        for _ in range(minutes):
            if self.reason:
                return
            if self.break_left and not self.paused:
                self.break_left -= 1
                continue
            self.silent += 1
            self.left -= not self.paused
            if self.silent > (15 if self.paused else self.patience):
                self.reason = "closed"
            elif self.left < 0:
                self.reason = "time-limit"

    def do(self, action, minutes):
        offer = {1: 5, 3: 2}.get(self.answers)
        if action == "answer" and not (self.paused or self.break_left):
            self.answers, self.silent, self.had_break = self.answers + 1, 0, False
        elif action in ("pause", "resume") and self.paused != (action == "pause"):
            self.paused, self.silent = action == "pause", 0
        elif action == "extend":
            self.left += minutes
        elif action == "break" and offer and not self.had_break:
            self.break_left, self.had_break, self.silent = offer, True, 0
        elif action == "back":
            self.break_left = 0


def command_for(action, minutes, state, number):
    proctor = {"by": "desk-4", "request": str(number)}
    return {
        "answer": commands.RecordResponse(position=state.position, item=state.item, score=1),
        "pause": commands.PauseSession(**proctor),
        "resume": commands.ResumeSession(**proctor),
        "extend": commands.ExtendTime(extra_ms=minutes * MINUTE, **proctor),
        "break": commands.StartBreak(),
        "back": commands.EndBreak(),
    }.get(action, commands.ExpireSession())


ACTIONS = ["answer"] * 3 + [
    "pause",
    "resume",
    "extend",
    "break",
    "back",
    "repeat",
    "outage",
    "jump",
]


@settings(max_examples=300)
@given(
    st.sampled_from([1, 1.5, 2]),
    st.sampled_from([0, 7]),
    st.lists(
        st.tuples(st.integers(0, 7), st.sampled_from(ACTIONS), st.integers(1, 9)), max_size=30
    ),
)
def test_any_order_of_events_keeps_the_time_that_a_stopwatch_does(factor, extra, script):
    reference, now, downtime, recorded = Reference(factor, extra), 10**12, 77, []
    terms = {"time_factor": factor, "extra_ms": extra * MINUTE, "downtime_ms": downtime}
    events = decide(
        TIMED, INITIAL, commands.StartSession(session="s", seed=1, time_ms=now, **terms)
    )

    def send(command):
        for each in (commands.CorrectClock(downtime_ms=downtime), command):
            new = decide(TIMED, replay(events), each.model_copy(update={"time_ms": now}))
            events.extend(new)
        return new

    for number, (wait, action, minutes) in enumerate(script):
        now += wait * MINUTE
        reference.wait(wait)
        if action in ("outage", "jump"):  # the session hears of it with its next command
            lost = minutes * 20 * MINUTE * (1 if action == "outage" else -1)
            now, downtime = now + lost, downtime + lost
            continue
        with suppress(ConflictError):
            if action == "repeat" and recorded and not reference.reason:
                assert send(recorded[minutes % len(recorded)]) == []
            command = command_for(action, minutes, replay(events), number)
            if send(command) and action in ("answer", "pause", "resume", "extend"):
                recorded.append(command)
        state = replay(events)
        assert (state.outcome and state.outcome.reason) == reference.reason
        if state.outcome:
            break
        reference.do(action, minutes)
        assert remaining_ms(TIMED, state, now) == reference.left * MINUTE
        assert is_paused(state, now) == bool(reference.paused or reference.break_left)
        assert len(state.scores) == reference.answers
    assert decide_again(TIMED, events) == (0, None, "")


class Sitting(Session):
    """A session whose time passes when told."""

    def __init__(self, design=TIMED, **settings):
        self.now = [0]
        super().__init__(design, clock_ms=lambda now=self.now: now[0], **settings)

    def wait(self, minutes):
        self.now[0] += round(minutes * MINUTE)

    def passes_audit(self):
        return decide_again(self.design, self.events) == (0, None, "")


def test_extra_time_is_a_factor_and_minutes_on_the_same_design():
    session = Sitting(time_factor=1.5, extra_minutes=10)
    assert session.remaining_ms == 55 * MINUTE
    assert session.state.started.design == TIMED.digest
    assert Session(make_design(), 0).remaining_ms is None


def test_the_log_keeps_who_paused_and_why_and_a_paused_session_takes_no_answer():
    session = Sitting()
    session.pause("fire alarm", by="desk-4")
    with pytest.raises(ConflictError, match="paused"):
        session.respond(1)
    assert (session.events[-1].by, session.events[-1].note) == ("desk-4", "fire alarm")


def test_an_answer_forged_into_a_pause_fails_audit():
    session = Sitting()
    session.respond(1)
    session.pause()
    session.resume()
    session.respond(1, duration_ms=1234)
    assert session.passes_audit() and session.events[-3].duration_ms == 1234
    forged = [event for event in session.events if event.type != "SessionResumed"]
    assert "paused" in decide_again(TIMED, forged).difference


def test_a_break_is_offered_once_and_a_platform_may_ignore_it():
    session, offers = Sitting(), []
    for _ in range(5):
        offers.append(session.break_minutes)
        session.respond(1)
    assert offers == [None, 5, None, 2, None]
    with pytest.raises(ConflictError, match="no break"):
        session.start_break()


def test_a_request_id_stands_for_one_request():
    state = Sitting().state
    extension = commands.ExtendTime(extra_ms=MINUTE, by="desk-4", request="r")
    state = replay(decide(TIMED, state, extension), state)
    with pytest.raises(ConflictError, match="another request"):
        decide(TIMED, state, extension.model_copy(update={"extra_ms": 2 * MINUTE}))


def test_a_late_repeat_of_a_request_that_had_no_effect_has_none():
    events = list(Sitting().events)

    def send(kind, request):
        time_ms = events[-1].time_ms + MINUTE
        events.extend(decide(TIMED, replay(events), kind(by="a", request=request, time_ms=time_ms)))
        return replay(events).clock

    assert send(commands.ResumeSession, "needless").idle_ms == MINUTE
    send(commands.PauseSession, "first")
    assert send(commands.PauseSession, "second").idle_ms == MINUTE
    assert not send(commands.ResumeSession, "needless").is_running
    assert send(commands.ResumeSession, "answer").is_running
    assert send(commands.PauseSession, "second").is_running
    assert not decide_again(TIMED, events).difference


def timed_out(answers=3, **time):
    session = Sitting(make_design(time={"limit_minutes": 10} | time))
    for _ in range(answers):
        session.respond(1)
    session.wait(13)
    session.close()
    return session


def test_a_session_that_ran_out_of_time_goes_on_in_a_new_log_that_names_the_old_head():
    old, unbroken = timed_out(), Session(make_design(time={"limit_minutes": 10}), 0)
    before = old.events
    old.wait(600)
    new = old.continued(5, "power cut")
    assert new.remaining_ms == 5 * MINUTE
    assert new.events[-1].head == encode(before)[1].digest.hex()
    assert new.state.started.session == continuation_id(old.state.started.session)
    for session in (new, unbroken):
        while session.item:
            session.respond(1)
    assert (new.outcome, new.state.items) == (unbroken.outcome, unbroken.state.items)
    assert old.events == before and new.passes_audit()


def test_a_closed_session_goes_on_with_the_time_that_it_had_and_can_again():
    session = Sitting()
    for left in (26, 22):
        session.wait(4)
        session.close()
        session.wait(100)
        session = session.continued()
        assert session.remaining_ms == left * MINUTE and session.passes_audit()


def test_a_session_has_one_continuation():
    old = timed_out()
    assert old.continued(5) is old.continued(5)
    with pytest.raises(ConflictError, match="has been continued"):
        old.continued(6)


def test_a_session_past_its_limit_refuses_an_extension_and_can_be_continued():
    extended, untouched = (Sitting(make_design(time={"limit_minutes": 10})) for _ in range(2))
    for session in (extended, untouched):
        session.wait(11)
    with pytest.raises(ConflictError, match=r"has ended \(time-limit\)"):
        extended.extend(5)
    for session in (extended, untouched):
        assert session.continued(5).remaining_ms == 5 * MINUTE


def test_a_clock_may_tell_fractions_of_a_millisecond():
    assert Session(TIMED, 0, clock_ms=lambda: 1234.5).events[0].time_ms == 1234
    with pytest.raises(CutscoreError, match="minutes must be above 0"):
        Session(TIMED, 0).extend(0)


def test_a_sitting_never_has_two_decisions():
    with pytest.raises(ConflictError, match=r"has a decision \(pass\)"):
        timed_out(at_limit="decide", min_answers=3).continued(5)
    with pytest.raises(ConflictError, match="still open"):
        Sitting().continued(5)
    with pytest.raises(CutscoreError, match="no time left"):
        timed_out().continued()


@pytest.mark.parametrize(
    ("index", "fields"),
    [(0, {"session": "fork"}), (0, {"reference": "x"}), (-1, {"head": "0" * 64})],
)
def test_a_continuation_that_is_not_of_the_log_it_names_fails_audit(index, fields):
    new = timed_out().continued(5)
    assert decide_again(new.design, changed(new.events, index, **fields)).event == len(new.events)


@pytest.mark.parametrize(("answers", "label"), [(0, "fail"), (2, "fail"), (3, "pass")])
def test_too_few_answers_at_the_limit_can_fail(answers, label):
    session = timed_out(answers, at_limit="estimate", min_answers=3, too_few="fail")
    assert session.outcome[1:3] == (label, "time-limit") and session.passes_audit()


@pytest.mark.parametrize(("at_limit", "label"), [("decide", "pass"), ("estimate", "fail")])
def test_the_limit_can_decide_by_the_estimate_where_the_evidence_leans_the_other_way(
    at_limit, label
):
    time = {"limit_minutes": 1, "at_limit": at_limit, "min_answers": 1}
    bank = inline_bank({"b": 0.5}, {"b": 3})
    session = Sitting(make_design(bank=bank, cutscores=[1], stopping={"method": "sprt"}, time=time))
    session.respond(1)
    session.wait(2)
    session.close()
    assert session.outcome.theta < 1 and session.outcome.label == label
