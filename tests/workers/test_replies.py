"""What a reply says of the turn and the time, and says again when its request is repeated."""

import pytest

from cutscore.preparation.designs import prepared
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.requests import Request
from tests.designs import in_threes, make_design, of_type
from tests.logs import SIGNER

TIME = {"limit_minutes": 30, "breaks": [{"after_items": 1, "minutes": 10}]}
SCALE = {"slope": 100, "intercept": 500}


@pytest.fixture
def client(memory_store, clock):
    memory_store.designs.publish(make_design(time=TIME, scale=SCALE))
    return in_process(CommandHandler(memory_store, SIGNER))


@pytest.fixture
def turns_of_three(memory_store, client):
    memory_store.designs.publish(prepared(in_threes(time=TIME, scale=SCALE)))


def answers(at, *places, score=1):
    given = [{"position": at.positions[n], "item": at.items[n], "score": score} for n in places]
    return requests.answers(at.session, given)


def test_a_repeat_gets_its_first_reply_whatever_has_happened_since(client, clock, turns_of_three):
    asked, replies = [], []

    def send(request):
        clock.serve(1000)
        clock.jump(5000 * (len(asked) % 2))
        asked.append(request)
        replies.extend(client.ask([request]))
        return replies[-1]

    at = send(requests.start("exam", seed=1, time_factor=1.5, extra_minutes=1))
    assert (at.positions, at.remaining_ms) == ([1, 2, 3], 46 * 60_000)
    at = send(requests.answer(at.session, 2, at.items[1], 1))
    assert (at.position, at.positions, at.break_minutes) == (1, [1, 3], None)  # never inside a set
    client.ask([requests.proctor("extend", "pat", "k", minutes=5, session=at.session)])
    at = send(answers(at, 1, 0, score=0))
    assert at.break_minutes == 10
    send(answers(at, 2))
    (closed,) = client.ask([Request("close", at.session)])
    assert client.ask(asked) == replies
    assert closed.outcome.score is None and closed.outcome.theta is not None


def test_a_turns_answers_are_recorded_whole_or_not_at_all(memory_store, client, turns_of_three):
    (at,) = client.start("exam", [1])
    bad_score, early = answers(at, 0, 1, 2), answers(at, 0, 1, 2)
    bad_score.fields["answers"][2]["score"] = 7
    early.fields["answers"].append({"position": 4, "item": "guess", "score": 1})
    with pytest.raises(CutscoreError, match="out of range"):
        client.ask([bad_score])
    with pytest.raises(ConflictError) as refusal:
        client.ask([early])
    assert not of_type(memory_store.events.load(at.session), "ResponseRecorded")
    (after,) = client.ask([answers(at, 0, 1, 2)])
    assert after.positions == [4, 5, 6]
    assert not any(item in str(refusal.value) for item in after.items)


def test_a_break_stops_the_clock_and_still_names_the_item(client, clock):
    (at,) = client.answer([(*client.start("exam", [1]), 1)])
    client.ask([Request("break", at.session)])
    clock(4)
    (away,) = client.ask([Request("look", at.session)])
    assert (away.item, away.paused, away.break_minutes) == (at.item, True, None)
    assert (away.break_remaining_ms, away.remaining_ms) == (6 * 60_000, 30 * 60_000)
    with pytest.raises(ConflictError, match="on a break"):
        client.answer([(at, 1)])
    clock(11)
    (back,) = client.answer([(at, 1)])
    assert (back.paused, back.break_remaining_ms, back.remaining_ms) == (False, None, 29 * 60_000)
