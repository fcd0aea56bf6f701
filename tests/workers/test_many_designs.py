"""A worker that serves hundreds of designs loads, compiles and looks up each only once."""

import pytest

from cutscore.compiler import plan
from cutscore.session import stepping
from cutscore_schemas.caching import SharingCache
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from tests.designs import make_design

FORMS = 200


@pytest.mark.slow
def test_answers_on_many_designs_load_nothing_again_and_withdrawals_still_arrive(site, monkeypatch):
    designs = [make_design(name=f"form-{n}", cutscores=[n / FORMS]) for n in range(FORMS)]
    with monkeypatch.context() as quickly:  # nothing is withdrawn, and the mock is slow to say so
        quickly.setattr(site.designs, "_others", lambda _: {})
        for design in designs:
            site.designs.publish(design)
    client = in_process(CommandHandler(site, site.signer))
    sessions = client.answer((at, 1) for at in client.ask(requests.start(d.name) for d in designs))
    assert len({id(site.designs.get(design.digest).bank) for design in designs}) == 1

    with monkeypatch.context() as forbidding:
        for owner, name in [
            (site.designs, "stored_design"),
            (site.designs, "withdrawn"),
            (stepping, "new_workspace"),
        ]:
            forbidding.setattr(owner, name, None)
        compiled = {id(value) for value in plan._compiled.cache.values()}
        sessions = client.answer((at, 0) for at in sessions)
        assert {id(value) for value in plan._compiled.cache.values()} == compiled

    site.withdrawals.withdraw(designs[7], [item := sessions[7].item])
    client.answer([(sessions[7], 1)])
    withdrawals = [e for e in site.events.load(sessions[7].session) if e.type == "ItemsWithdrawn"]
    assert [event.items for event in withdrawals] == [(item,)]


def test_a_shared_part_counts_once_and_the_least_recent_value_makes_room():
    bank, cache = bytes(60), SharingCache(100, lambda parts: [(p, len(p)) for p in parts])
    for name in "abcd":
        cache[name] = bank, bytearray(10)
    assert (cache.used_bytes, cache["a"][0]) == (100, bank)
    cache["e"] = bank, bytearray(10)
    assert (set(cache), cache.used_bytes) == (set("acde"), 100)
    cache["large"] = (bytes(500),)
    assert (set(cache), cache.used_bytes) == ({"large"}, 500)
