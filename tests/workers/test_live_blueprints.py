"""Blueprints and sets through `cutscore serve`."""

import pytest

from cutscore_workers.client import ApiError
from cutscore_workers.opening import open_store
from tests.blueprints import attributed_items, blueprinted, knotted
from tests.designs import of_type
from tests.logs import decide_again


def publish(client, design, items, name):
    design = design.revised(name=name)
    bank = {"items": items, "D": 1.702, "keep": ["words"]}
    return client.publish({**design.settings(), "bank": bank}).design


def test_a_set_is_answered_singly_or_at_once_and_counted_once(served, client):
    items = attributed_items(90, sets=30)
    exposure, stopping = {"method": "eligibility", "max_rate": 0.4}, {"method": "fixed"}
    rules = [{"count": [9, 9]}, {"size": [3, 3]}]
    design, checker = blueprinted(rules, items, exposure=exposure, stopping=stopping)
    digest, at = publish(client, design, items, "passages"), client.start("passages", "ann")
    assert len(at.items) == 3
    at = client.answer(at, 1, at.items[2])
    while at.items:
        scores = dict.fromkeys(at.items, 0)
        at, repeated = client.answer_turn(at, scores), client.answer_turn(at, scores)
        assert at == repeated
    issued = of_type(client.events(at.session), "ItemAdministered")
    assert checker.broken([event.item for event in issued]) == []
    with open_store(served.data, None) as store:
        assert store.usage.read(digest).sets == {event.set: 1 for event in issued}
        assert decide_again(store.designs.get(digest), client.events(at.session)).event is None
    retake = client.events(client.start("passages", "ann", exclude_seen=True).session)[0]
    assert set(retake.seen) == {i["id"] for i in items if i["passage"] in {e.set for e in issued}}


def test_a_withdrawal_is_repaired_by_the_solver_or_refused(client):
    design, checker, groups = knotted()
    publish(client, design, attributed_items(230), "knotted")
    at = client.start("knotted")
    planned = set(of_type(client.events(at.session), "ItemAdministered")[0].swaps)
    gone, other = sorted(groups, key=lambda group: design.pool.index[group[0]] not in planned)
    client.withdraw("knotted", gone[:1])
    with pytest.raises(ApiError, match="cannot meet rule"):
        client.withdraw("knotted", other[:1])
    with pytest.raises(ApiError, match="no test that meets the blueprint"):
        client.start("knotted", excluded=other[:1])
    while at.items:
        at = client.answer(at, 1)
    events = client.events(at.session)
    given = [event.item for event in of_type(events, "ItemAdministered")]
    assert (
        of_type(events, "WitnessRepaired") and checker.broken(given) == [] and gone[0] not in given
    )
