"""What goes wrong with messages, processes, the store and clocks. To add a fault, add a function.

Each undoes what it did before it returns, so that every run ends on a service that works.
"""

from contextlib import contextmanager
from random import Random

from cutscore_schemas.stored.log import decode, encode
from cutscore_workers.api import service
from cutscore_workers.store import keys
from tests.simulation.people import any_open, proctor_pauses_a_design
from tests.simulation.plans import actor, fault
from tests.simulation.scheduler import now, sleep


@fault
def messages_go_astray(world, random):
    network = random.choice([world.network, world.network, world.internet])
    how, chance = random.choice(["lost", "late", "doubled"]), random.choice([0.02, 0.1, 0.3])
    where = "the store" if network is world.network else "the API"
    with _set(network, how, chance):
        _last(world, random, f"{chance:.0%} of messages to and from {where} are {how}")


@fault
def processes_die(world, random):
    with world.without(names := _some_processes(world, random)):
        _last(world, random, f"{', '.join(names)}: dead")


@fault
def processes_freeze(world, random):
    _freeze(world, random, _some_processes(world, random))


@fault
def an_api_process_hangs_and_is_killed(world, random):
    """It takes with it all that it had not reported."""
    _freeze(world, random, names := [random.choice(world.apis)], early=0.1)
    with world.without(names):
        _last(world, random, f"{names[0]}: dead")


@fault
def proctor_pauses_while_a_worker_is_frozen(world, random):
    """These two seldom meet by chance."""
    world.people.spawn(proctor_pauses_a_design, world, Random(random.random()))
    sleep(0.1)
    _freeze(world, random, [random.choice(world.workers)])


def _freeze(world, random, names, early=0):
    """Freeze processes for a while, and return `early` by so many seconds."""
    seconds = _seconds(random)
    for process in map(world.processes.get, names):
        process.frozen_until = max(process.frozen_until, now() + seconds + early)
    _last(world, random, f"{', '.join(names)}: frozen", seconds)


@fault
def a_process_crawls(world, random):
    process = world.processes[random.choice(world.apis + world.workers)]
    with _set(process, "lag", lag := random.choice([0.02, 0.1, 0.4])):
        _last(world, random, f"{process.name} takes {lag} s over every step")


@fault
def the_api_is_overloaded(world, random):
    with _set(service, "MAX_BACKLOG", 0):
        _last(world, random, "too many requests are waiting")


@fault
def the_store_dies(world, random):
    server = world.server
    _wait_for_a_write(server)
    with world.without_store():
        if server.synced < len(server.history) and random.random() < 0.5:
            server.load(server.history[: server.synced])
        _last(world, random, "the store is dead")


@fault
def the_store_fails_over(world, random):
    """The replica may have fallen behind, and then lacks the last writes."""
    server = world.server
    if not server.has_replica:
        return
    if random.random() < 0.7:
        seconds = random.uniform(0.2, 3)
        server.replica_stalled_until = now() + seconds
        _last(world, random, "the replica gets nothing", seconds - 0.1)
    with world.without_store():
        server.load(server.history[: server.replicated])
        server.clock_error += (skew := random.uniform(-0.2, 0.2))
        world.model.skew += max(skew, 0)
        _last(world, random, "the primary is lost, and there is none", random.uniform(0.5, 4))
        server.failovers += 1


@fault
def the_store_fills(world, random):
    with _set(world.server, "fullness", fullness := random.choice([0.9, 1, 1])):
        _last(world, random, f"the store is {fullness:.0%} full")


@fault
def the_store_stalls(world, random):
    seconds = random.choice([0.7, 1.6, 1.6, 4, 7])
    for _ in range(random.randint(1, 8 // int(seconds + 1))):
        world.server.stalled_until = max(world.server.stalled_until, now() + seconds)
        _last(world, random, "the store stalls", seconds)
        sleep(random.uniform(0.02, 0.5))


@fault
def the_disk_is_slow(world, random):
    with _set(world.server, "sync_seconds", seconds := random.choice([0.1, 0.5, 0.9, 1.5])):
        _last(world, random, f"each sync takes {seconds} s")


@fault
def a_clock_jumps(world, random):
    whose, seconds = random.choice([world, world.server]), random.choice([-7200, -3, 3, 7200])
    world.tell(
        f"{'the store' if whose is world.server else 'every other'}'s clock jumps {seconds} s"
    )
    whose.clock_error += seconds


@actor
def a_log_is_tampered_with(world, random):
    """Someone who can write to the store, but has no key, changes an answer or takes one back."""
    model, server = world.model, world.server
    sitting = any_open(world, random)
    if (
        not sitting
        or not sitting.answers
        or (session := model.sessions_of(sitting)[-1]) in model.forged
    ):
        return
    log, tags = (keys.LOG + session).encode(), keys.TAGS.encode()

    def run(*words):
        return server.keyspace.run(words, server.time())[0]

    def held():
        return run(b"LRANGE", log, b"0", b"-1"), run(b"HGET", tags, session.encode())

    def put(records, tag):
        run(b"DEL", log)
        run(b"RPUSH", log, *records)
        run(b"HSET", tags, session.encode(), tag)

    if is_rollback := random.random() < 0.5:
        earlier, answered = held(), len(sitting.answers)
        sleep(2)
        if len(sitting.answers) <= answered or model.is_restored_since(now() - 2):
            return
    if session not in model.open_sessions() or session in model.forged:
        return
    true = held()
    forged = earlier if is_rollback else (_with_an_answer_changed(true[0]), true[1])
    if forged == true:
        return
    put(*forged)
    model.forged[session] = now()
    _last(world, random, f"the log of {sitting.name} is {'put back' if is_rollback else 'changed'}")
    if (since := model.forged.pop(session, None)) and held() == forged:
        put(*true)
        model.forgery_undone(sitting, session, since)


def _with_an_answer_changed(records):
    events = list(decode(records))
    first = next(n for n, event in enumerate(events) if event.type == "ResponseRecorded")
    events[first] = events[first].model_copy(update={"score": 1 - events[first].score})
    return encode(events)[0]


def _seconds(random):
    return random.choice([0.3, 1.5, 3, 6, 9]) * random.uniform(0.8, 1.2)


def _last(world, random, what, seconds=None):
    seconds = seconds or _seconds(random)
    world.tell(f"for {seconds:.1f} s, {what}")
    sleep(seconds)


def _some_processes(world, random):
    one = random.choice(world.apis), random.choice(world.workers)
    return random.choice([one[:1], one[1:], world.apis, world.workers, world.apis + world.workers])


def _wait_for_a_write(server):
    for _ in range(200):
        if server.synced == len(server.history):
            sleep(0.002)


_changed = set()


@contextmanager
def _set(owner, name, value):
    """Change an attribute for a while, unless another fault is doing so."""
    if (key := (id(owner), name)) in _changed:
        yield
        return
    before = getattr(owner, name)
    _changed.add(key)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
        _changed.remove(key)
