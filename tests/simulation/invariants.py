"""What must hold in every run. To add an invariant, add a function.

Each is given the model and what its moment names, and yields a sentence for whatever is wrong.

    step        a sitting and its log, after each write to that log and each reply to its platform
    exit        a process of the service that has given up
    erasure     an erasure, when its command has exited 0
    second name the withdrawn items that a bank still gives under another name
    inspection  what an operator sees while a sitting cannot be served
    end         nothing more, once everyone has finished
"""

import logging
import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import pairwise
from math import inf

from cutscore.audit.seals import Trust
from cutscore.records.archives import Archives
from cutscore.records.exports import ExportFile
from cutscore.records.sources import EVERY_SESSION
from cutscore.records.transcripts import Keep, audit_session
from cutscore_schemas.stored.amendments import unpack_seals
from cutscore_schemas.stored.log import BrokenLogError
from cutscore_workers.store import keys
from cutscore_workers.store.feed import START
from tests.simulation.designs import LIMIT_SECONDS
from tests.simulation.scheduler import now

LONG_WAIT_SECONDS = 1
ROUNDING_SECONDS = 0.05  # in all, since a worker reuses a reading of the clock for that long
RECKONING_SECONDS = 2  # after a wait, by when it has been given back
NOTICING_SECONDS = 3  # more, if the API process that knew of it is lost
SETTLING_SECONDS = 6  # after a disturbance, in which clocks may still stand

_CHECKS = defaultdict(list)


class Violation(BaseException):
    """An invariant does not hold. It is no `Exception`, so that the service cannot catch it."""

    def __init__(self, number, name, fault):
        super().__init__(f"invariant {number}, {name.replace('_', ' ')}: {fault}")
        self.number, self.name = number, name


def invariant(number, moment="step"):
    def register(function):
        _CHECKS[moment].append((number, function))
        return function

    return register


def check(moment, model, *facts):
    for number, function in _CHECKS[moment]:
        if number not in model.world.plan.unchecked:
            for fault in function(model, *facts):
                whose = f"{facts[0].name} " if moment in ("step", "inspection") else ""
                raise Violation(number, function.__name__, whose + fault)


# 1. No acknowledged answer is lost or doubled, short of a restore, and every log passes audit.


@contextmanager
def unbroken(session):
    try:
        yield
    except BrokenLogError as fault:
        raise Violation(1, "logs_are_unbroken", f"session {session[:6]}: {fault}") from None


@invariant(1)
def answers_are_kept_once(model, sitting, log):
    answers = _events(log, "ResponseRecorded")
    kept = Counter((answer.position, answer.item, answer.score) for answer in answers)
    for position, (item, score, sent) in sitting.answers.items():
        times = kept[position, item, score]
        if times > 1 or not (times or model.is_restored_since(sent)):
            yield f"has answer {position} in the log {times} times"


@invariant(1)
def nothing_is_built_on_a_loss_or_a_forgery(model, sitting, log):
    if model.unaccepted_loss and log[-1].at > model.restores[-1]:
        yield "was served by a store that has lost answers, though no one has accepted that"
    if log[-1].at > model.forged.get(log[0].event.session, inf):
        yield "was served from a log that no worker wrote"


@invariant(1, "exit")
def a_whole_store_is_not_refused(model, process):
    if "gone backwards" in process.output:
        yield f"{process.name} says that the store has gone backwards, with no restore"


@invariant(1, "end")
def every_log_passes_audit(model):
    world, found = model.world, {}
    trust, store = Trust(frozenset(world.public_keys)), world.store()
    for path in sorted(world.folder.glob("archives/[!.]*.export")):
        found |= {finding.session: finding for finding in ExportFile(path, trust).audit()}
    for log in store.events.read(sorted(store.catalog.scan())):
        found[log.session] = audit_session(log, store.designs.get, trust, Keep.FINDING).finding
    for session, log in model.logs.items():
        if session not in found and log[0].event.reference not in world.to_erase:
            yield f"session {session[:6]} is neither in the store nor in an archive"
        elif session in found and not found[session].verdict.is_sound:
            yield str(found[session])


# 2. A sitting never gets a second category, unless after a restore its platform sends
# other answers.


@invariant(2)
def one_category(model, sitting, log):
    last = log[-1]
    if model.ever_amended.intersection(model.sessions_of(sitting)):
        return  # which is for invariant 10
    for told in sitting.results if last.event.type == "Classified" else ():
        has_other_answers = not answers_in(log) <= told.answers
        if told.label != last.event.label and not (model.restores and has_other_answers):
            yield f"was told {told.label}, and now has {last.event.label} ({last.event.reason})"


@invariant(2)
def an_id_is_used_once(model, sitting, log):
    if model.reused.intersection(model.sessions_of(sitting)):
        yield "has begun again under the id of a session that has left the store"


# 3. A wait of over a second for our reply, or any stretch in which we turn a candidate's requests
# away, costs that candidate nothing. One session's trouble gives no other session time.


@invariant(3)
def our_delays_cost_nothing(model, sitting, log):
    """An answer may come before the latest waits are given back. A time-out may not."""
    delays = _delays(sitting.attempts)
    paused = [(pause.acknowledged, pause.resumption_sent) for pause in _pauses(sitting, log)]
    for event, state, at, _ in log:
        if event.type == "ResponseRecorded":
            owed = [(began, ended) for began, ended, known in delays if known < at]
            charged = state.clock.used_ms / 1000
        elif _is_time_out(event):
            owed = [(began, ended) for began, ended, _ in delays]
            charged = LIMIT_SECONDS + state.clock.extra_ms / 1000
        else:
            continue
        had = at - sitting.began - _length(owed + paused, sitting.began, at)
        if charged > had + model.skew + ROUNDING_SECONDS:
            yield f"was charged {charged:.1f} s by {at:.2f}, but had only {had:.1f} s"


@invariant(3)
def a_correction_takes_only_what_a_proctor_added(model, sitting, log):
    event, clock = log[-1].event, log[-1].state.clock
    if clock.extra_ms < 0:
        yield f"has {-clock.extra_ms} ms less than the design gives"
    is_taken_back = event.type == "TimeExtended" and event.extra_ms < 0
    if is_taken_back and clock.used_ms >= 1000 * LIMIT_SECONDS + clock.extra_ms:
        yield "was put out of time by a correction"


@invariant(3)
def trouble_gives_others_no_time(model, sitting, log):
    last = log[-1]
    is_troubled = sitting.obstructed or _delays(sitting.attempts) or last.state.interventions
    if not is_troubled and (last.event.type == "EstimateUpdated" or last.state.clock.used_ms):
        excused = [(began - 1, ended + SETTLING_SECONDS) for began, ended in model.disturbances]
        excused += [(attempt.began, attempt.ended) for attempt in sitting.attempts]
        had = last.at - log[0].at - _length(excused, log[0].at, last.at)
        charged = last.state.clock.at(last.event.time_ms).used_ms / 1000
        if charged < had - LONG_WAIT_SECONDS:
            yield f"had {had:.1f} s with no trouble, but was charged only {charged:.1f} s"


# 4. Nothing times out into a category unless it could have been served. What was served does.


@invariant(4)
def no_category_unless_servable(model, sitting, log):
    event, state, at, _ = log[-1]
    if not (event.type == "Classified" and _is_time_out(event)):
        return
    ran_out = at - (state.clock.used_ms - state.clock.extra_ms) / 1000 + LIMIT_SECONDS
    served = max(
        (a.ended for a in sitting.attempts if a.ended < at and not a.is_failure), default=0
    )
    last_moments = [time for time in sitting.obstructed if ran_out - 1.5 < time <= ran_out]
    if len(last_moments) == 6 and served < ran_out - 1.5:
        yield f"timed out into {event.label} at {ran_out:.2f}, when nothing could have served it"
    if any(served < restore < at for restore in model.restores):
        yield f"timed out into {event.label}, and has not been served since the restore"
    if any(sitting.began < loss for loss in model.losses):
        yield f"timed out into {event.label}, though it began before a known loss of answers"
    if any(state.score_at(position) is None for position in sitting.lost):
        yield f"timed out into {event.label}, without answers that a restore had lost"


@invariant(4)
def the_time_out_rule_holds_once_served_again(model, sitting, log):
    """A fault that is over, and that cannot have been a restore, does not override the board."""
    event, state, _, _ = log[-1]
    answers = [entry.at for entry in log if entry.event.type == "ResponseRecorded"]
    if not (_is_time_out(event) and sitting.design.endswith("strict") and answers):
        return
    world = model.world
    troubles = [ended for _, ended in model.disturbances] + sitting.obstructed
    troubles += [ended for _, ended, _ in _delays(sitting.attempts)]
    troubles += [process.began for process in world.processes.values()]
    is_served = max(troubles) + NOTICING_SECONDS < answers[-1]
    is_whole = not (model.restores or sitting.began < world.server.loaded_at + NOTICING_SECONDS)
    if is_served and is_whole and not state.earlier_sessions and event.type != "Classified":
        yield f"was served until {answers[-1]:.2f}, and yet timed out with no category"


# 5. A pause ends only by the resumption that answers it.


@invariant(5)
def a_pause_lasts_until_its_resumption(model, sitting, log):
    for pause in _pauses(sitting, log):
        if pause.acknowledged < now() < pause.resumption_sent and log[-1].state.clock.is_running:
            yield f"was paused at {pause.sent:.2f}, and its clock runs before that is answered"


@invariant(5)
def no_clock_runs_in_a_stopped_room(model, sitting, log):
    """Not even that of someone who has started or been continued there since."""
    for room, pause in model.stops:
        is_stopped = room == sitting.room and pause.acknowledged < now() < pause.resumption_sent
        had_left = model.removed.get(log[0].event.session, inf) < pause.acknowledged  # by erasure
        if is_stopped and not had_left and log[-1].state.clock.is_running:
            yield f"is in a room that was stopped at {pause.sent:.2f}, and its clock runs"


@invariant(5)
def a_resumed_pause_does_not_come_back(model, sitting, log):
    event, _, at, _ = log[-1]
    is_wanted = model.world.paused & {sitting.name, sitting.design, sitting.room} or model.restores
    if event.type == "SessionPaused" and at == now() and not is_wanted:
        yield "has been paused, though every proctor's resumption has been acknowledged"


# 6. Whoever starts can reach a decision, whatever is withdrawn or excluded later.


@invariant(6)
def a_decision_is_within_reach(model, sitting, log):
    ending = log[-1].state.outcome
    if ending and ending.label is None and ending.reason not in ("time-limit", "closed"):
        yield f"ended with no category ({ending.reason})"
    if sitting.refusal:
        yield f"cannot go on: {sitting.refusal}"


@invariant(6)
def a_retake_and_its_first_sitting_share_no_item(model, sitting, log):
    """Or else the decision that one of them reaches is worth nothing."""
    pairs = [(each.earlier, each) for each in model.sittings if each.earlier]
    for logs in (list(map(model.log_of, pair)) for pair in pairs if sitting in pair):
        is_forgotten = model.restores or sitting.reference in model.world.to_erase
        if all(logs) and not is_forgotten:
            first, retake = (set(each[-1].state.items) for each in logs)
            if repeats := sorted(first & retake):
                yield f"was given {', '.join(repeats)} in both sittings"


@invariant(6, "second name")
def withdrawals_follow_the_bank(model, given, began):
    """Or else a decision is reached on items that have leaked."""
    if given and not model.is_restored_since(began):
        yield f"a second name for the bank gives {', '.join(sorted(given))}"


# 7. After `erase` exits 0, the person is in no file of ours that it did not name.


@invariant(7, "erasure")
def erased_from_the_store(model, erasure):
    traces = [(keys.LOG + session).encode() for session in erasure.sessions]
    if not model.is_restored_since(erasure.began) and any(
        map(model.world.server.files().count, traces)
    ):
        yield f"{erasure.reference} is still in the store's files"


@invariant(7, "end")
def erased_from_every_file_not_named(model):
    """At the end, since an archive that was under way may be written later."""
    for erasure in (each for each in model.erasures if not model.restores):
        for path in sorted(model.world.folder.rglob("*")):
            name = re.sub(r"^\.(\w+)\.\w+", r"\1", path.name)  # a draft goes by its file's name
            is_unnamed = path.is_file() and name not in erasure.output
            if is_unnamed and any(s.encode() in path.read_bytes() for s in erasure.sessions):
                yield f"{erasure.reference} is in {path.name}, which `erase` did not name"


@invariant(7, "end")
def no_restore_undoes_an_erasure_or_a_revocation(model):
    """Unless every file that knew of it went back too."""
    store, files = model.world.store(), model.world.server.files()
    for erasure in model.erasures:
        is_left = any((keys.LOG + session).encode() in files for session in erasure.sessions)
        if is_left and erasure.began > model.forgotten_until:
            yield f"{erasure.reference} is back in the store"
    for token, began in model.revocations:
        if store.tokens.holder(token) and began > model.forgotten_until:
            yield "a revoked token works again"


# 8. Whatever the service cannot serve shows in its log, its metrics and the console.

_ALARM = re.compile(r"\ncutscore_((serving|store_up) 0|(unserved_sessions|silent_api_\w+) [1-9])")


@invariant(8, "inspection")
def trouble_shows(model, sitting, since, metrics, consoles):
    """With no API process, no page comes, and it is for the supervisor to log that."""
    warnings = [at for at, line in model.log_lines if line.levelno >= logging.WARNING]
    if all(page.status for page in metrics) and max(warnings, default=0) < since:
        yield f"has not been served since {since:.2f}, and the log has no warning"
    if all(page.status == 200 and not _ALARM.search(page.text) for page in metrics):
        yield f"has not been served since {since:.2f}, and the metrics show nothing"
    if all('class="banner good"' in page.text for page in consoles):
        yield f"has not been served since {since:.2f}, and the console says that all is well"


# 9. Whoever follows the feed gets every ending, once and in order, and none that was undone.


@invariant(9, "end")
def no_ending_is_missed(model):
    def is_kept(session):
        return model.logs[session][0].event.reference not in model.world.to_erase

    collector = model.collector
    if collector.refusals and not model.restores:
        yield "the collector was told that the feed had gone back, with no restore"
    ended = {session: log[-1] for session, log in model.logs.items() if log[-1].state.outcome}
    collected = [result["session"] for result in collector.results if result["kind"] == "ending"]
    for session in {*collected} - ended.keys():
        yield f"the collector holds an ending of {session[:6]}, which the store does not"
    for session in filter(is_kept, ended):
        if (times := collected.count(session)) != 1 and ended[session].at < collector.caught_up:
            yield f"the ending of {session[:6]} was collected {times} times"
    if (times := [ended[session].at for session in collected]) != sorted(times):
        yield "endings were collected out of order"


@invariant(9, "erasure")
def the_erased_are_not_in_the_feed(model, erasure):
    entries, _ = model.world.store().feed.read(START, 1000)
    is_left = any(entry.session in erasure.sessions for entry in entries)
    if is_left and not model.is_restored_since(erasure.began):
        yield f"{erasure.reference} is still in the feed"


# 10. A sitting has one result of record, and no amendment is lost or missing from the feed.


@invariant(10)
def one_result_of_record(model, sitting, log):
    for session in model.sessions_of(sitting)[:-1]:
        if (label := model.result_of(session).label) is not None:
            yield f"has the result {label} in session {session[:6]}, and yet went on from it"


@invariant(10, "end")
def every_amendment_is_kept_and_collected(model):
    if not model.amendments:
        return
    world, held = model.world, Counter()
    trust, store = Trust(frozenset(world.public_keys)), world.store()
    for path in sorted(world.folder.glob("archives/[!.]*.export")):
        held |= Counter({f.session: f.amendments for f in ExportFile(path, trust).audit()})
    for log in store.events.read(model.amendments):
        held |= Counter({log.session: len(unpack_seals(log.seal).records)})
    collected = Counter(r["session"] for r in model.collector.results if r["kind"] == "amendment")
    for session, made in model.amendments.items():
        if model.logs[session][0].event.reference in world.to_erase:
            continue
        if held[session] < len(made):
            yield f"session {session[:6]} has had {len(made)} amendments, and has {held[session]}"
        if collected[session] != len(made) and made[-1][1] < model.collector.caught_up:
            yield f"{session[:6]} has {len(made)} amendments, and the feed {collected[session]}"


@invariant(10, "end")
def archives_give_the_result_of_record(model):
    world, store = model.world, model.world.store()
    paths = sorted(world.folder.glob("archives/[!.]*.export")) if model.amendments else []
    files = [ExportFile(path, Trust(frozenset(world.public_keys))) for path in paths]
    for file in files:
        source = Archives([file], None, store.feed.amendments())
        for finding, _, state, _ in source.read(EVERY_SESSION, Keep.LOG):
            is_kept = state and state.started.reference not in world.to_erase
            if is_kept and finding.amendments < len(model.amendments.get(finding.session, ())):
                yield f"{file.path.name} gives an old result of session {finding.session[:6]}"


def answers_in(log):
    return frozenset((e.position, e.item, e.score) for e in _events(log, "ResponseRecorded"))


def _events(log, kind):
    return [entry.event for entry in log if entry.event.type == kind]


def _is_time_out(event):
    return getattr(event, "reason", None) == "time-limit"


def _delays(attempts):
    """List the spans in which a platform waited long, or was turned away again and again.

    Each comes with the time by which it must have been given back.
    """
    spans = []
    for before, attempt in pairwise([None, *attempts]):
        if attempt.is_failure or min(attempt.ended, now()) - attempt.began > LONG_WAIT_SECONDS:
            is_retry = before and before.is_failure and attempt.began - before.ended < 1.1
            began, _, known = spans.pop() if is_retry else (attempt.began, 0, 0)
            spans.append((began, attempt.ended, max(known, _known_by(attempt))))
    return spans


def _known_by(attempt):
    """Only one API process has seen a request, so the rest learn of it once that runs or dies."""
    known = attempt.ended
    if api := attempt.api:
        known = max(known, min(api.frozen_until, api.ended_at))
        if api.ended_at < known + RECKONING_SECONDS:
            known = max(known, api.ended_at) + NOTICING_SECONDS
    return known + RECKONING_SECONDS


def _pauses(sitting, log):
    return [pause for pause in sitting.pauses if log[0].event.session in pause.sessions]


def _length(spans, began, ended):
    """Measure how much of the time between `began` and `ended` is in any of the spans."""
    total = 0.0
    for first, last in sorted(spans):
        if (last := min(last, ended)) > (first := max(first, began)):
            total, began = total + last - first, last
    return total
