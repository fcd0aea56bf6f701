"""Candidates with their platforms, and proctors. To add an actor, add a function.

An actor is given the world and a random stream of its own, and runs as a thread beside the others.
"""

from random import Random

from tests.simulation.designs import LIMIT_SECONDS
from tests.simulation.invariants import answers_in
from tests.simulation.model import Pause, Result, Sitting
from tests.simulation.plans import actor
from tests.simulation.scheduler import now, sleep, wait_until

ROOMS = "hall", "hall", "annex"


class Platform:
    """Delivers one sitting, as the manual tells a platform to."""

    def __init__(self, world, random, earlier=None):
        self.world, self.random, self.model = world, random, world.model
        self.at = None  # the last reply that it was given
        self.last_answer = None  # as a request
        name = f"candidate-{len(self.model.sittings) + 1}"
        design = earlier.design if earlier else random.choice(world.plan.designs)
        self.sitting = Sitting(name, earlier.reference if earlier else name, design, now(), earlier)
        self.model.sittings.append(self.sitting)
        self.pace = random.choice([0.3, 0.8, 1.4, 2.2])  # seconds for an item
        self.ability = random.choice([0.1, 0.6, 0.95])
        self._start = {"design": design, "reference": self.sitting.reference}
        self._start |= {"exclude_seen": True} if earlier else {}
        self.sitting.room = world.random(f"room of {name}").choice([*ROOMS, None])
        self._start["room"] = self.sitting.room

    def start(self):
        """Start the sitting, and say whether it has."""
        self._send("POST", "/v1/sessions", self._start, key=self.sitting.name)
        if self.at:
            self.world.tell(f"{self.sitting.name} starts {self.sitting.design}")
        return bool(self.at)

    def start_again(self):
        """Let a copy of the start arrive, which has been held up somewhere."""
        self.world.tell(f"a copy of the start of {self.sitting.name} arrives")
        self.world.request("POST", "/v1/sessions", self._start, key=self.sitting.name)
        self.model.check(self.sitting)

    def sit(self, answers=100):
        """Answer until the test is over, or so many times."""
        while self.at and not self.at["outcome"] and answers:
            if self.at["paused"]:
                sleep(1)
                self.look()
            elif self.at["break_minutes"] and self.random.random() < 0.5:
                self._send("POST", self._path("/break"))
            else:
                sleep(self.pace * self.random.uniform(0.5, 1.5))
                self._answer()
                answers -= 1

    def look(self):
        self._send("GET", self._path())

    def answer_again(self):
        self._send(*self.last_answer)

    def close(self):
        self.world.tell(f"{self.sitting.name} leaves")
        self._send("POST", self._path("/close"))

    def go_on(self):
        """Have a proctor continue the sitting, if it has ended with no category."""
        if self.at and self.at["outcome"] and self.at["outcome"]["label"] is None:
            self.world.tell(f"a proctor continues {self.sitting.name}")
            asked = "POST", self._path("/continue"), {"minutes": 0.1}
            reply = self.world.insist("the proctor", *asked, key=self.at["session"])
            if reply.status == 201:
                self.at = reply.json()
                self.sit()

    def _answer(self):
        turn = list(zip(self.at["positions"], self.at["items"], strict=True))
        chosen = turn if self.random.random() < 0.5 else [self.random.choice(turn)]
        given = [{"position": p, "item": item, "score": self._score(item)} for p, item in chosen]
        request = "POST", self._path("/responses"), given if len(given) > 1 else given[0]
        if self.random.random() < 0.15:  # a double click, or another of the platform's servers
            self.world.people.spawn(self.world.request, *request)
        self.world.tell(f"{self.sitting.name} answers {' and '.join(str(p) for p, _ in chosen)}")
        self.last_answer = request
        self._send(*request, given=given)

    def _score(self, item):
        """Mark an item, which a person always answers in the same way."""
        return int(Random(self.sitting.reference + item).random() < self.ability)

    def _path(self, rest=""):
        return f"/v1/sessions/{self.at['session']}{rest}"

    def _send(self, *request, key=None, given=()):
        sitting, sent = self.sitting, now()
        reply = self.world.insist(sitting.name, *request, key=key, attempts=sitting.attempts)
        if reply.status < 300:
            self._note(reply.json(), given, sent)
        else:
            self.world.tell(f"{sitting.name} gets {reply.status}: {reply.json()['detail']:.90}")
            if reply.status == 409 and self.at and request[0] != "GET":
                self.look()
            else:
                sitting.refusal = reply.text if reply.status == 422 and self.at else ""
                self.at = None
        self.model.check(sitting)

    def _note(self, at, given, sent):
        sitting, outcome, self.at = self.sitting, at["outcome"], at
        sitting.session = sitting.session or at["session"]
        if not at.get("too_late"):
            sitting.answers |= {g["position"]: (g["item"], g["score"], sent) for g in given}
        if outcome:
            self.world.tell(f"{sitting.name} is told: {outcome['label']} ({outcome['reason']})")
            log = self.model.log_of(sitting)
            if outcome["label"] and log and log[-1].state.outcome:  # unless restored meanwhile
                sitting.results.append(Result(outcome["label"], answers_in(log), now()))


class Collector:
    """Follows the feed of results, as the manual tells a platform to. Every run has one."""

    def __init__(self, world):
        self.world, self.results, self._after = world, [], None
        self.refusals = []  # when it was told that the feed had gone back
        self.caught_up = 0.0  # when it last asked, and was told that there was no more

    def collect(self, random):
        while True:
            asked, after = now(), f"&after={self._after}" if self._after else ""
            reply = self.world.request("GET", f"/v1/results?limit=2{after}")
            if reply.status == 409:
                self.world.tell("the collector is told to read the feed again")
                self.results, self._after = [], None
                self.refusals.append(now())
            elif not reply.is_failure:
                page = reply.json()
                self.results, self._after = self.results + page["results"], page["next"]
                if page["results"]:
                    continue
                self.caught_up = asked
            sleep(random.uniform(1, 5))


@actor
def candidate(world, random):
    if (platform := Platform(world, random)).start():
        platform.sit()
        platform.go_on()


@actor
def candidate_who_vanishes(world, random):
    if (platform := Platform(world, random)).start():
        platform.sit(answers=random.randrange(4))
        world.tell(f"{platform.sitting.name} is silent from now on")


@actor
def candidate_who_is_looked_up_later(world, random):
    """The platform sends a stale start, or reads the result again and mends what has been lost."""
    if (platform := Platform(world, random)).start():
        platform.sit()
        sleep(random.uniform(1, 6))
        if random.random() < 0.5:
            platform.start_again()
        elif platform.at:
            platform.look()
            platform.pace = 0.05
            platform.sit(answers=random.choice([0, 1, 2, 100]))


@actor
def candidate_who_retakes(world, random):
    """The first sitting may be left unfinished, and be continued after the second."""
    if not (first := Platform(world, random)).start():
        return
    first.pace = 0.3
    first.sit(answers=random.choice([1, 3, 100]))
    if first.at and not first.at["outcome"]:
        first.close()
    if first.at and (second := Platform(world, random, first.sitting)).start():
        second.sit()
    first.go_on()


@actor
def proctor_pauses_a_session(world, random):
    if sitting := any_open(world, random):
        session = world.model.sessions_of(sitting)[-1]
        _pause(world, random, sitting.name, f"/v1/sessions/{session}", {}, [sitting])


@actor
def proctor_pauses_a_design(world, random):
    name = random.choice(world.plan.designs)
    sittings = [sitting for sitting in open_sittings(world) if sitting.design == name]
    _pause(world, random, name, "/v1/designs", {"design": name}, sittings)


@actor
def proctor_stops_a_room(world, random):
    if (sitting := any_open(world, random)) and (room := sitting.room):
        sittings = [sitting for sitting in open_sittings(world) if sitting.room == room]
        _pause(world, random, room, "/v1/designs", {"room": room}, sittings)


@actor
def proctor_corrects_a_slip(world, random):
    """The correction may be a slip too, and ask for more than was added."""
    if sitting := any_open(world, random):
        whom = {"room": sitting.room} if sitting.room else {"design": sitting.design}
        for seconds in (6, -random.choice([3, 6, 9]), -3):
            world.tell(f"a proctor gives {sitting.room or sitting.design} {seconds:+} s")
            asked = "POST", "/v1/designs/extend", whom | {"minutes": seconds / 60}
            world.insist("the proctor", *asked, key=str(random.random()))
            sleep(random.uniform(0, 3))


@actor
def proctor_extends(world, random):
    name, key = random.choice(world.plan.designs), str(random.random())
    world.tell(f"a proctor gives {name} 3 s more")
    asked = "POST", "/v1/designs/extend", {"design": name, "minutes": 0.05}
    world.insist("the proctor", *asked, key=key)


def _pause(world, random, whom, path, body, sittings):
    """Pause, and later resume. Nothing could tell apart two pauses of the very same thing."""
    if whom in world.paused:
        return
    world.paused.add(whom)
    model, key = world.model, str(random.random())
    pause = Pause(sessions := [model.sessions_of(sitting)[-1] for sitting in sittings], now())
    world.tell(f"a proctor pauses {whom}")
    reply = world.insist("the proctor", "POST", f"{path}/pause", body, key=f"pause {key}")
    if reply.status == 200 and not model.is_restored_since(pause.sent):
        pause.acknowledged = now()
        for sitting, session in zip(sittings, sessions, strict=True):
            if session in model.open_sessions() and session not in reply.json().get("causes", ()):
                sitting.pauses.append(pause)
                model.check(sitting)
        model.stops += [(whom, pause)] if "room" in body else []
    if random.random() < 0.5:  # which changes nothing, unless a copy of it comes late
        sleep(random.uniform(0, 2))
        world.tell(f"a proctor pauses {whom} again")
        world.insist("the proctor", "POST", f"{path}/pause", body, key=f"again {key}")
    sleep(random.choice([1, 6]) * random.uniform(0.2, 1))
    world.tell(f"a proctor resumes {whom}")
    pause.resumption_sent = now()
    world.insist("the proctor", "POST", f"{path}/resume", body, key=f"resume {key}")
    world.paused.remove(whom)


def open_sittings(world):
    model, still_open = world.model, set(world.model.open_sessions())
    return [each for each in model.sittings if still_open.intersection(model.sessions_of(each))]


def any_open(world, random):
    sittings = wait_until(lambda: open_sittings(world), LIMIT_SECONDS / 3)
    return random.choice(sittings) if sittings else None
