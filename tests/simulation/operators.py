"""Operators, who run the real commands."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from random import Random
from typing import NamedTuple

from cutscore_workers.cli.commands import corrections, credentials, designs, records
from cutscore_workers.cli.commands.store import accept_loss
from cutscore_workers.cli.options import KeyedStoreOptions
from cutscore_workers.opening import open_store
from cutscore_workers.signing.keyring import own_public_keys
from tests.simulation import invariants
from tests.simulation.designs import design
from tests.simulation.people import Platform, open_sittings
from tests.simulation.plans import actor, fault
from tests.simulation.scheduler import now, sleep, wait_until
from tests.simulation.world import URL

STORE = KeyedStoreOptions(redis=URL)
LOOKS, LOOK_SECONDS = 2, 2  # since what has only just gone wrong may not show yet


class Erasure(NamedTuple):
    reference: str
    sessions: list[str]  # that the person had when it began
    began: float
    output: str


@actor
def operator_publishes(world, random):
    def publish():
        with open_store(None, URL, writes=True) as store:
            store.designs.publish(version)

    version = design(random.choice(world.plan.designs), version=2)
    world.command(f"publish {version.name}", publish)


@actor
def operator_withdraws(world, random):
    """The bank may have a second name, from before the withdrawals or after them."""

    def publish():
        with open_store(None, URL, writes=True) as store:
            store.designs.publish(twin)

    def compare():
        with open_store(None, URL) as store:
            # A second version has another bank, whose withdrawals are its own.
            lost = store.designs.withdrawn(name) & set(twin.item_ids)  # it can give no others
            if store.designs.resolve(name).bank == twin.bank:
                given.update(lost - store.designs.withdrawn(twin.name))

    name = random.choice(world.plan.designs)
    twin, given, began = design(name).revised(name=f"{name} again"), set(), now()
    steps = [(f"publish {twin.name}", publish)]
    for _ in range(random.randint(1, 3)):
        items = random.sample(design(name).item_ids, random.choice([1, 2, 4]))
        withdraw = partial(designs.withdraw, STORE, name, items)
        steps += [(f"withdraw {name} {' '.join(items)}", withdraw)]
    random.shuffle(steps)
    statuses = {command: world.command(words, command).status for words, command in steps}
    if statuses[publish] == 0 and world.command("compare withdrawals", compare).status == 0:
        invariants.check("second name", world.model, given, began)


@actor
def operator_withdraws_what_a_retake_has_left(world, random):
    def retakes():
        return [sitting for sitting in open_sittings(world) if sitting.earlier]

    if sittings := wait_until(retakes, 5):
        logs = map(world.model.log_of, [retake := random.choice(sittings), retake.earlier])
        given = {item for log in logs if log for item in log[-1].state.items}
        left = [item for item in design(retake.design).item_ids if item not in given]
        items = random.sample(left, min(len(left), random.choice([4, 8, 12])))
        words = f"withdraw {retake.design} {' '.join(items)}"
        world.command(words, designs.withdraw, STORE, retake.design, items)


@actor
def operator_archives(world, random):
    """The command may be killed, or lose the store, at any point."""
    _wait_for_an_ending(world)
    _archive(world, random)


@actor
def operator_erases(world, random):
    """It may meet an archive, or a server that will not rewrite its file; then it is run again."""
    model = world.model
    if not (ended := _wait_for_an_ending(world)):
        return
    world.to_erase.add(reference := random.choice(ended).reference)
    if random.random() < 0.6:
        world.people.spawn(_archive, world, random)
        sleep(random.choice([0.1, 1]) * random.random())
    world.server.refuses_rewrites = random.random() < 0.3
    for _ in range(4):
        began = now()
        sessions = [s for s, log in model.logs.items() if log[0].event.reference == reference]
        process = world.command(f"erase {reference}", records.erase, STORE, reference)
        world.server.refuses_rewrites = False
        if process.status == 0:
            model.erasures.append(erasure := Erasure(reference, sessions, began, process.output))
            invariants.check("erasure", model, erasure)
            return
        sleep(1)


@actor
def operator_revokes_a_token(world, random):
    name = f"{random.getrandbits(24):06x}"
    made = world.command(f"token create {name}", credentials.create_token, STORE, name, ["audit"])
    sleep(random.uniform(0, 4))
    began = now()
    revoking = world.command(f"token revoke {name}", credentials.revoke_token, STORE, name)
    if made.status == revoking.status == 0:
        world.model.revocations.append((made.output.strip(), began))


@actor
def board_amends(world, random):
    """It sets a result aside and changes its mind, while a proctor and an archive act on that."""

    def amend(words, drop=None, cutscore=None, since=None, **asked):
        usual = {"allow_lower": True, "yes": True, "by": "board", "workers": 0}
        correction = corrections.CorrectionOptions(drop=drop, cutscore=cutscore, since=since)
        given = replace(STORE, key=world.key), "why", correction
        files = [None, *sorted(world.folder.glob("archives/[!.]*.export"))[:1]]
        for file in files if session in model.removed else [None]:
            named = {"session": [session], "file": file}
            world.command(f"amend {words}", corrections.amend, *given, **usual, **named, **asked)

    def go_on():
        sleep(0.04 * random.random())
        world.tell(f"a proctor continues {sitting.name}")
        world.insist("the proctor", "POST", f"/v1/sessions/{session}/continue", {"minutes": 0.01})

    def decided():
        logs = ((each, model.log_of(each)) for each in model.sittings)
        return [(each, log[-1]) for each, log in logs if log and log[-1].event.type == "Classified"]

    model = world.model
    if not (found := wait_until(decided, 8)):
        return
    sitting, (_, state, _, _) = random.choice(found)
    session, cutscore = state.started.session, [round(state.outcome.theta or 0, 2)]
    if random.random() < 0.3:
        _archive(world, random)
    spoilt = {"drop": list(state.answers[0][-2:]), "cutscore": cutscore}
    if state.outcome.reason == "max-items":  # which can go on only from before its last answers
        since_ms = state.answered_ms[-2] + state.started.downtime_ms
        spoilt = {"since": [datetime.fromtimestamp(since_ms / 1000, UTC).isoformat()]}
    amend("--set-aside", **spoilt, set_aside=True)
    world.people.spawn(go_on)
    if random.random() < 0.4:
        world.people.spawn(_archive, world, random)
    amend("--undo", set_aside=True, undo=True, needs_more="decide")
    amend("--cutscore", cutscore=[random.choice([-2, 2])], needs_more="decide")


@actor
def operator_rotates_the_key(world, random):
    with world.operator:
        world.command("key rotate", credentials.rotate_key, key=world.key)
        world.rotations += 1
        world.public_keys.update(own_public_keys(world.key))
    _roll_out(world, random)


@actor
def operator_upgrades(world, random):
    world.tell("a later release is installed")
    world.release = 2
    _roll_out(world, random)


@fault
def operator_restores_a_snapshot(world, random):
    """Only the store goes back, so what the key's folder remembers shows the loss."""
    history = _back_up(world, random)
    with world.operator, world.without_store():
        world.tell("the snapshot is restored")
        world.server.restore(history)
        world.model.restored(is_noticeable=True)
        sleep(random.uniform(0.2, 3))
    if world.model.erasures or world.model.revocations:  # whose loss the workers need not notice
        sleep(4)
        _accept_with_the_key(world, 0)


@fault
def operator_puts_back_a_copy(world, random):
    """Every file goes back, as with a snapshot of the whole disk, and nobody need say so."""

    def files():
        return [path for name in ("keys", "home") for path in world.folder.glob(f"{name}/[!.]*")]

    with world.operator:
        copies, rotations = {path: path.read_bytes() for path in files()}, world.rotations
        history = _back_up(world, random)
        with world.without(world.apis + world.workers):
            with world.without_store():
                world.tell("everything is stopped, and the copy of every file is put back")
                for path in files():
                    path.unlink()
                for path, content in copies.items():
                    path.write_bytes(content)
                world.rotations = rotations
                world.server.restore(history)
                world.model.restored(is_noticeable=False)
                world.model.forgotten_until = now()
                sleep(random.uniform(0.2, 3))
            if random.random() < 0.2:
                _accept_with_the_key(world, 0)


@fault
def a_platform_half_mends_what_a_copy_lost(world, random):
    """It repeats its last answer, and then sends only some of what is missing, even the start."""

    def sit_and_mend(random):
        sleep(random.choice([0, 1]))
        if not (platform := Platform(world, random)).start():
            return
        platform.pace = 0.1
        platform.sit()
        if platform.last_answer and wait_until(lambda: world.model.restores, 8):
            wait_until(lambda: not world.model.is_down(), 8)
            sleep(random.uniform(2, 5))
            platform.answer_again()
            if platform.at or platform.start():
                platform.sit(answers=random.choice([1, 2, 3]))

    mending = world.people.spawn(sit_and_mend, Random(random.random()))
    sleep(0.2)
    operator_puts_back_a_copy(world, random)
    wait_until(lambda: mending.dead, 60)


def on_call(world, random):
    """Do as the service says when it finds that the store has gone backwards. Every run has one."""
    while True:
        if not any("accept-loss" in world.processes[name].output for name in world.workers):
            sleep(0.5)
            continue
        sleep(random.uniform(0.5, 2))
        world.model.unaccepted_loss = False
        key = random.choice([world.key, None])
        words = "accept-loss --key" if key else "accept-loss"
        accepting = world.command(words, accept_loss, replace(STORE, key=key))
        if "--key" in accepting.output:
            world.people.spawn(_accept_with_the_key, world, random.uniform(1, 10))
        sleep(1.5)


def inspector(world, random):
    """Watch the metrics and the console while a sitting is turned away. Every run has one."""
    while True:
        sleep(1)
        for sitting in world.model.sittings:
            if sitting in open_sittings(world) and (since := _turned_away_since(sitting)):
                _inspect(world, sitting, since)


def _inspect(world, sitting, since):
    metrics, consoles = [], []
    for _ in range(LOOKS):
        sleep(LOOK_SECONDS)
        if _turned_away_since(sitting) != since:
            return
        metrics.append(world.request("GET", "/metrics"))
        consoles.append(world.request("GET", "/console/"))
    later = len(sitting.attempts)
    is_still_so = wait_until(lambda: sitting.attempts[later + 1 :], 7)
    if is_still_so and sitting in open_sittings(world) and _turned_away_since(sitting) == since:
        invariants.check("inspection", world.model, sitting, since, metrics, consoles)


def _turned_away_since(sitting):
    """Find when a sitting's requests began to fail, if they still do."""
    since = None
    for attempt in sitting.attempts:
        if attempt.ended <= now():
            since = (since or attempt.began) if attempt.is_failure else None
    return since


def _accept_with_the_key(world, seconds):
    sleep(seconds)
    world.model.unaccepted_loss = False
    if world.command("accept-loss --key", accept_loss, replace(STORE, key=world.key)).status:
        _accept_with_the_key(world, 2)


def _back_up(world, random):
    world.tell("a backup is taken")
    history = world.server.history[: world.server.synced]
    if random.random() < 0.3:  # these seldom meet a restore by chance
        errand = random.choice([operator_erases, operator_revokes_a_token])
        world.people.spawn(errand, world, Random(random.random()))
    sleep(random.uniform(0.3, 7))
    return history


def _wait_for_an_ending(world):
    def ended():
        logs = ((sitting, world.model.log_of(sitting)) for sitting in world.model.sittings)
        return [sitting for sitting, log in logs if log and log[-1].state.outcome]

    return wait_until(ended, 5)


def _archive(world, random):
    out = world.folder / "archives" / f"{random.getrandbits(24):06x}.export"
    words, mishap = f"archive --out {out.name}", random.choice([None, None, "killed", "cut off"])
    process = world.start_command(words, records.archive, replace(STORE, key=world.key), out)
    if mishap and not process.ended.wait(random.uniform(0.02, 0.12)):
        world.tell(f"`archive` is {mishap}")
        if mishap == "killed":
            process.kill()
        else:
            with world.model.disturbance(), world.without_store():
                sleep(0.1)
    process.ended.wait()


def _roll_out(world, random):
    """Restart the workers one at a time. The first may stop again, and leave only the old ones."""
    first, *others = random.sample(world.workers, len(world.workers))
    _restart(world, first)
    sleep(random.uniform(1, 4))
    if others and random.random() < 0.7:
        world.tell(f"{first} is stopped")
        with world.without([first], gently=True):
            sleep(random.uniform(2, 12))
        world.tell(f"{first} is started")
    for name in others:
        sleep(1)
        _restart(world, name)


def _restart(world, name):
    world.tell(f"{name} is restarted")
    world.processes[name].stop()
