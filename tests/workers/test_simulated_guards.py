"""With any one guard taken out of the service, the simulation fails."""

from collections import Counter
from typing import NamedTuple

import pytest

from cutscore import state
from cutscore.session import clock
from cutscore_workers.live import decisions, doubts, drain, handler, timekeeping
from cutscore_workers.store import events, keys, losses, service_clock, waits
from cutscore_workers.store.health import Durability
from cutscore_workers.store.replication import Replication
from cutscore_workers.store.tags import TagKeys
from cutscore_workers.store.tombstones import Tombstones
from cutscore_workers.store.waits import Trouble, Waits
from cutscore_workers.store.watermarks import FileWatermark, KnownLengths
from tests.simulation.plans import plan_for
from tests.simulation.runs import run, shrunk

SEEDS = 100  # to search, in case a change has moved the failure


class Guard(NamedTuple):
    removal: tuple  # an owner, a name, and what to put there
    actors: list[str]  # who then do harm
    invariant: int  # which shows that
    seed: int  # that is known to fail
    backstops: tuple = ()  # removals of other guards, which would make up for this one


def returning(owner, name, value=None):
    return owner, name, lambda *_, **__: value


def edited(module, name, text, instead):
    script = getattr(module, name)
    assert script.count(text) == 1
    return module, name, script.replace(text, instead)


def never_interrupted(event, clock, corrected=state._corrected):
    return corrected(event, clock)._replace(is_interrupted=False)


def only_after_an_interruption(state, now):
    return max(state.answered_ms, default=0) < now.ledger.interrupted_ms


def any_resumption_ends_all(event, pauses, pauses_after=state._pauses_after):
    return () if event.type == "SessionResumed" else pauses_after(event, pauses)


GUARDS = {
    "the tag": Guard(returning(TagKeys, "is_true", True), ["a_log_is_tampered_with"], 1, 3),
    "the known lengths": Guard(returning(KnownLengths, "get", 0), ["a_log_is_tampered_with"], 1, 4),
    "the compare-and-append": Guard(
        edited(losses, "_COMMIT", b'or "") == ARGV[at]', b'or "") ~= nil'),
        ["the_disk_is_slow"],
        1,
        7,
    ),
    "the conditions of an amendment": Guard(
        edited(losses, "_COMMIT", b'or "") == ARGV[at + 2]', b'or "") ~= nil'),
        ["board_amends"],
        10,
        6,
    ),
    "the check for lost writes": Guard(
        returning(FileWatermark, "time_us", 0), ["operator_restores_a_snapshot"], 1, 0
    ),
    "the wait for the replica": Guard(
        returning(Replication, "confirm"), ["the_store_fails_over"], 1, 1
    ),
    "retired ids": Guard(
        edited(losses, "_COMMIT", b'ARGV[at + 1] == ""', b"true"),
        ["operator_archives", "candidate_who_is_looked_up_later"],
        2,
        6,
    ),
    "the credit for an outage": Guard(
        edited(service_clock, "_HEARTBEAT", b"downtime + gap", b"0"),
        ["processes_die"],
        3,
        2,
        ((waits, "LOST_MS", waits.SILENT_MS),),
    ),
    "the credit for a wait": Guard(returning(Waits, "add"), ["the_api_is_overloaded"], 3, 4),
    "no category after an interruption": Guard(
        (state, "_corrected", never_interrupted), ["operator_puts_back_a_copy"], 4, 1
    ),
    "no category after a restore that nobody announces": Guard(
        (timekeeping, "is_in_doubt", only_after_an_interruption),
        ["a_platform_half_mends_what_a_copy_lost"],
        4,
        3,
    ),
    "no category for a platform that was ahead": Guard(
        returning(handler, "is_ahead", False),
        ["a_platform_half_mends_what_a_copy_lost"],
        4,
        3,
    ),
    "the time-out rule after an ordinary outage": Guard(
        returning(doubts, "_has_followed_on", False), ["processes_die"], 4, 22
    ),
    "the credit for what a lost API process held": Guard(
        returning(timekeeping, "_unreported", ()), ["an_api_process_hangs_and_is_killed"], 3, 6
    ),
    "the tombstones": Guard(
        returning(Tombstones, "add_to"),
        ["operator_restores_a_snapshot", "operator_revokes_a_token"],
        7,
        0,
    ),
    "the scope of a pause": Guard(
        (state, "_pauses_after", any_resumption_ends_all),
        ["proctor_pauses_a_session", "proctor_pauses_a_design"],
        5,
        0,
    ),
    "the pause of whoever starts in a stopped room": Guard(
        returning(decisions, "_enter_room"),
        ["proctor_stops_a_room"],
        5,
        0,
        (returning(events, "expecting_stop", ("EXPECT", b"", "GET", keys.NOTHING)),),
    ),
    "the limit on taking time back": Guard(
        returning(clock, "_check_taking_back"), ["proctor_corrects_a_slip"], 3, 0
    ),
    "the expiry of a late request": Guard(
        (drain, "PATIENCE_SECONDS", 1000),
        ["proctor_pauses_while_a_worker_is_frozen"],
        5,
        9,
        (returning(clock, "_recorded_without_effect", []),),
    ),
    "the rewrite after an erasure": Guard(
        returning(Durability, "rewrite_files", ()), ["operator_erases"], 7, 0
    ),
    "the report of trouble": Guard(
        returning(Waits, "trouble", Trouble(Counter(), 0)), ["the_api_is_overloaded"], 8, 3
    ),
}


def first_failure(guard):
    for seed in range(guard.seed, guard.seed + SEEDS):
        result = run(plan_for(seed, guard.actors))
        assert not isinstance(result.failure, Exception), str(result)
        if result.failure and result.failure.number == guard.invariant:
            return result
    pytest.fail("the simulation did not notice")


@pytest.mark.parametrize("name", GUARDS)
@pytest.mark.slow
def test_a_run_that_fails_without_a_guard_is_clean_with_it(name, monkeypatch):
    for removal in (GUARDS[name].removal, *GUARDS[name].backstops):
        monkeypatch.setattr(*removal)
    plan = first_failure(GUARDS[name]).plan
    monkeypatch.undo()
    assert not (result := run(plan)).failure, str(result)


def test_a_failure_shrinks_to_the_steps_that_it_needs(monkeypatch):
    monkeypatch.setattr(*(guard := GUARDS["the scope of a pause"]).removal)
    short = shrunk(failed := first_failure(guard))
    actors = sorted(step.actor for step in short.plan.steps)
    assert actors[0].startswith("candidate") and actors[1:] == sorted(guard.actors)
    assert len(short.story) < len(failed.story) and f"Seed {failed.plan.seed}:" in str(short)
