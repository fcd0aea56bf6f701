"""Recorded sessions for the tests of audit, and ways to forge them."""

from random import Random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cutscore.appeals.explanation import explain_audited
from cutscore.audit.decisions import follow
from cutscore.audit.seals import NO_TRUST, Signer, Trust
from cutscore.records.transcripts import Keep, audit_session
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import INITIAL, replay
from cutscore_schemas.batches import in_step
from cutscore_schemas.session import commands
from cutscore_schemas.session.commands import ExpireSession, RecordResponse, StartSession
from cutscore_schemas.stored.amendments import all_records, unpack_seals
from cutscore_schemas.stored.log import StoredLog, decode, encode, head_after
from cutscore_workers.store.events import Append
from cutscore_workers.store.tags import TagKeys
from tests.designs import inline_bank, make_design

SIGNER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
FORGER = Signer(Ed25519PrivateKey.from_private_bytes(bytes([1]) * 32))
TRUST = Trust(frozenset([SIGNER.public_key]))
NOON_MS = 1_780_315_200_000


def sit(design, seed=0, *, right=0.6, answers=None, session=None, **start):
    """The events of someone who is right so often, up to the end or to so many answers."""
    session, random = session or f"s{seed}", Random(seed)
    command = StartSession(session=session, seed=seed, time_ms=NOON_MS + seed, **start)
    events = decide(design, INITIAL, command)
    state = replay(events)
    while state.item and len(state.scores) != answers:
        top = design.pool.top_scores[design.pool.index[state.item]]
        command = RecordResponse(
            position=state.position,
            item=state.item,
            score=sum(random.random() < right for _ in range(top)),
            time_ms=command.time_ms + random.randrange(20_000, 90_000),
        )
        events += (new := decide(design, state, command))
        state = replay(new, state)
    return events


def log_of(events, signer=SIGNER):
    """Chained afresh, and sealed if the session has ended."""
    records, head = encode(events)
    session, has_ended = events[0].session, hasattr(events[-1], "reason")
    return StoredLog(session, records, signer.seal(session, head) if signer and has_ended else None)


def with_amendment(log, event, signer=SIGNER):
    """The log with one more amendment, whether or not that is a true one."""
    (record,), head = encode([event], head_after(all_records(log)))
    seal = signer.seal(log.session, head)
    return log._replace(seal=unpack_seals(log.seal).with_amendment(record, seal))


def audit_log(log, designs, trust=NO_TRUST):
    return audit_session(log, designs, trust, Keep.FINDING).finding


def decide_again(design, events):
    return in_step([follow(design, events)])[0][0]


def explain_log(log, designs, trust=NO_TRUST):
    """The finding on a log that is in no store or export, and its explanation if it has one."""
    audited = audit_session(StoredLog(*log), designs, trust, Keep.LOG)
    return audited.finding, explain_audited(audited, designs)


def tag_keys_of(signer):
    return TagKeys({signer.public_key: signer.tag_secret})


def changed(events, index, **fields):
    events = list(events)
    events[index] = events[index].model_copy(update=fields)
    return events


def keep(store, design, logs):
    """Store logs as a worker would, with the key of a `Site` or else `SIGNER`."""
    tags = tag_keys_of(getattr(store, "signer", SIGNER))
    store.designs.publish(design)
    appends = []
    for session, records, seal in logs:
        events = list(decode(records))
        tag = tags.tag(session, head_after(records))
        appends.append(Append(events[0], b"", records, events[-1], seal, tag=tag))
    assert all(store.events.append(appends))


def real_exam(**settings):
    """A design with areas, an opening item, pretest items, partial credit and a time limit."""
    random = Random(1)
    items = [
        {"a": round(random.uniform(0.7, 1.6), 2), "b": round(random.gauss(0, 1), 2)}
        | {"content": ("law", "ethics", "practice")[n % 3]}
        for n in range(90)
    ]
    for item in items[::10]:
        item.update(model="GRM", b=[item["b"] - 0.5, item["b"] + 0.5])
    items[1]["enemies"] = "M3;M4"
    usual = {
        "bank": inline_bank(*items),
        "cutscores": [0.0],
        "stopping": {"method": "aci", "min_items": 12, "max_items": 30},
        "content": {"targets": {"law": 0.4, "ethics": 0.3, "practice": 0.3}, "opening": ["M2"]},
        "pretest": {"items": ["P1", "P2", "P3"], "count": 2},
        "time": {"limit_minutes": 90, "at_limit": "decide", "min_answers": 5},
    }
    return make_design(**usual | settings)


def timed_out(design, events):
    return events + decide(design, replay(events), ExpireSession(time_ms=NOON_MS + 10**9))


SCALED = real_exam(
    stopping={"method": "aci", "min_items": 24, "max_items": 30},
    scale={"slope": 100, "intercept": 500},
    time={"limit_minutes": 90, "breaks": [{"after_items": 3, "minutes": 10}]},
)


LONG = "Pharmacy_technician_certification_2026_form_B_international"
WIDE = make_design(
    name=f"{LONG} of the national board of examiners",
    cutscores=[-1.5, -1, -0.5, 0, 0.5, 1],
    labels=[f"meets the expectations of level {n}" for n in range(7)],
    bank=inline_bank(
        *(
            {"id": f"{LONG}.{n}", "a": 1.2, "b": n / 10 - 1.5, "content": f"{LONG} {n % 2}"}
            for n in range(30)
        )
    ),
    stopping={"method": "aci", "min_items": 12, "max_items": 14},
    time={"limit_minutes": 90},
)


def eventful():
    """A continued sitting of `SCALED` that meets every intervention. An answer takes a minute."""
    start = {"time_factor": 1.5, "extra_ms": 120_000, "excluded": ("gone",), "seen": ("M9",)}
    events = sit(SCALED, answers=0, session="first", **start)

    def send(minutes_later, kind, **fields):
        command = kind(time_ms=events[-1].time_ms + minutes_later * 60_000, **fields)
        events.extend(decide(SCALED, replay(events), command))

    def answer(most):
        while (state := replay(events)).item and len(state.scores) < most:
            answer = {"position": state.position, "item": state.item, "duration_ms": 58_000}
            send(1, RecordResponse, score=int(state.position % 3 > 0), **answer)

    answer(3)
    send(0, commands.StartBreak)
    send(4, commands.EndBreak)
    send(0, commands.PauseSession, by="ann", note="fire <b>alarm")
    send(12, commands.ResumeSession, by="bo")
    send(0, commands.ExtendTime, by="ann", extra_ms=300_000)
    send(7, commands.CorrectClock, downtime_ms=420_000)
    send(-1, commands.CorrectClock, downtime_ms=360_000)
    send(0, commands.CloseSession)
    later_ms = events[-1].time_ms + 3_600_000
    events = continued_log(SCALED, events, by="bo", extra_ms=60_000, time_ms=later_ms)
    answer(30)
    return events
