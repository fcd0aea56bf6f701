"""One deployment: a store, API processes and live workers, and how people reach them."""

import json
from collections import Counter
from contextlib import contextmanager
from functools import partial
from queue import Empty
from random import Random

from cutscore_workers.cli.commands import credentials, serve
from cutscore_workers.cli.options import KeyedStoreOptions, StoreOptions
from cutscore_workers.opening import open_store
from cutscore_workers.signing.keyring import own_public_keys, public_path
from cutscore_workers.store.store import Store
from cutscore_workers.store.tokens import SCOPES
from tests.simulation.designs import design
from tests.simulation.model import Attempt, Model
from tests.simulation.programs import Program, Reply
from tests.simulation.scheduler import Lock, Process, Queue, now, scheduler, sleep, wait_until
from tests.simulation.server import Server
from tests.simulation.transport import Client, Network

URL = "redis://store"
TIMEOUT_SECONDS = 5  # for which a platform waits for a reply
RETRY_SECONDS = 1  # as `Retry-After` asks


class World:
    def __init__(self, plan, folder):
        self.plan, self.folder = plan, folder
        self.key = folder / "keys" / "signing.key"
        self.model, self.story = Model(self), []
        self.network = Network(self.random("network"))  # between the processes and the store
        self.internet = Network(self.random("internet"))  # between people and the API
        self.server = Server(self.network, plan.has_replica, self.model)
        self.apis = [f"api-{n + 1}" for n in range(plan.apis)]
        self.workers = [f"worker-{n + 1}" for n in range(plan.workers)]
        self.processes = {}  # the latest under each of those names
        self.people = Process("people")
        self.release, self.rotations = 1, 0  # what a process gets if it starts now
        self.clock_error = 0.0  # of every machine but the store's
        self.operator = Lock()  # held for work on the key's folder, which one person does at a time
        self.public_keys = set()  # as auditors have been given them
        self.paused, self.to_erase = set(), set()  # what proctors and operators are working on
        self._kept_down = Counter()
        self._token, self._balancer = "", self.random("balancer")

    def random(self, purpose):
        """Make a stream of its own for each purpose, so that shrinking one disturbs no other."""
        return Random(f"{self.plan.seed} {purpose}")

    def tell(self, what):
        self.story.append(f"{now():6.2f}  {what}".replace(f"{self.folder}/", ""))

    def store(self):
        """Open the store as it is now, for the model, whatever has happened to it."""
        return Store(Client(Network(self.random("model")), self.server))

    # Processes

    def open(self):
        """Install the service, and wait until it serves."""

        def install():
            credentials.new_key(key=self.key)
            with open_store(None, URL, self.key, writes=True) as store:
                self._token = store.tokens.create("everyone", SCOPES)
                for name in self.plan.designs:
                    store.designs.publish(design(name))

        installing = Program("install", install)
        installing.ended.wait()
        assert installing.status == 0, installing.output
        self.public_keys.update(own_public_keys(self.key))
        for name in self.apis + self.workers:
            self.people.spawn(self._supervise, name)
        assert wait_until(
            lambda: len(self.serving(self.processes)) == len(self.apis + self.workers), 5
        )

    def _supervise(self, name):
        if name in self.apis:
            command = partial(serve.api, StoreOptions(redis=URL), public_key=public_path(self.key))
        else:
            command = partial(serve.worker, KeyedStoreOptions(redis=URL, key=self.key), live=True)
        while True:
            process = self.processes[name] = Program(name, command, self.release, self.rotations)
            process.ended.wait()
            if process.status:
                self.tell(f"{name} exits: {process.output.strip():.100}")
                self.model.exited(process)
            sleep(RETRY_SECONDS if process.status else 0.3)
            while self._kept_down[name]:
                sleep(0.2)

    def serving(self, names):
        processes = (self.processes[name] for name in names)
        return [process for process in processes if process.is_serving and process.is_alive]

    @contextmanager
    def without(self, names, gently=False):
        """Kill or stop these processes, and keep them from starting until the block ends."""
        self._kept_down.update(names)
        for process in map(self.processes.get, names):
            process.stop() if gently else process.kill()
        yield
        self._kept_down.subtract(names)

    @contextmanager
    def without_store(self):
        self._kept_down["store"] += 1
        self.server.stop()
        yield
        self._kept_down["store"] -= 1
        self.server.is_up, self.server.loaded_at = not self._kept_down["store"], now()

    def start_command(self, words, command, *arguments, **options):
        """Start an operator's command. `words` are for the story."""
        self.tell(f"$ cutscore {words}")
        return Program(words, partial(command, *arguments, **options))

    def command(self, words, command, *arguments, **options):
        """Run an operator's command, and return its process once that has ended."""
        process = self.start_command(words, command, *arguments, **options)
        process.ended.wait()
        self.tell(f"`{words}` exits {process.status}: {' '.join(process.output.split()):.160}")
        return process

    # HTTP

    def request(self, method, path, body=None, key=None, attempts=None):
        """Send a request to any API process that is listening, and wait for the reply.

        How long the service took over it, from its own door, is added to `attempts`.
        """
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        headers |= {"idempotency-key": key} if key else {}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        content, replies, mine = json.dumps(body).encode() if body else b"", Queue(), []

        def arrive():
            def answer(reply):
                attempt.end(reply.is_failure)
                if self.internet.copies():
                    scheduler.after(self.internet.delay(), replies.put, reply)

            attempt = Attempt(now())
            if attempts is not None and not mine:
                mine.append(attempt)
                attempts.append(attempt)
            if listening := self.serving(self.apis):
                attempt.api = self._balancer.choice(listening)
                attempt.api.take(method, path, raw, content, answer)
            else:
                answer(Reply(0, "connection refused"))

        for _ in range(self.internet.copies()):
            scheduler.after(self.internet.delay(), arrive)
        try:
            reply = replies.get(TIMEOUT_SECONDS)
        except Empty:
            reply = Reply(0, "no reply")
        for attempt in mine:  # which is still going if it timed out, or a copy overtook it
            attempt.end(reply.is_failure)
        return reply

    def insist(self, who, *request, **options):
        """Repeat a request until the service deals with it."""
        told = None
        while (reply := self.request(*request, **options)).is_failure:
            if reply.status != told:
                cause = reply.json()["detail"] if reply.status else reply.text
                self.tell(f"{who} gets {reply.status or 'nothing'}: {cause:.90}")
            told = reply.status
            sleep(RETRY_SECONDS)
        return reply
