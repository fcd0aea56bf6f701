"""The live RQ job, and the worker that keeps running it.

One job for each answer would cost some 75 Redis commands. This job serves the inbox for a while,
at a few commands an answer, and then makes way for the next.
"""

import time
from bisect import bisect_left
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from typing import Any

import msgpack

from cutscore.audit.seals import Signer
from cutscore.session.stepping import warm_up
from cutscore_workers.errors import StoreBehindError, UnconfirmedError
from cutscore_workers.live.background import BackgroundCompiler, Packer, Repairer
from cutscore_workers.live.clients import FULL_BATCH, PATIENCE_SECONDS
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import complete_feed
from cutscore_workers.live.requests import Request
from cutscore_workers.processes.runtime import SERVING_OBJECTS, freeze_heap, resume_collection
from cutscore_workers.processes.worker import Heartbeat, work
from cutscore_workers.store.commands import is_full
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.queues import LIVE, NewJob, QueueWorker
from cutscore_workers.store.store import Store

JOB_SECONDS = 30
JOB_TIMEOUT_SECONDS = 300
IDLE_SECONDS = 0.25  # how long an idle job takes to notice that it should stop
BUSY_SECONDS = 0.1  # after a batch, in which another is likely
SWEEP_SECONDS = 1
MESSAGES_AT_ONCE = 64
NEARLY_FULL = 0.9
FULL_SECONDS = 2  # between attempts to join RQ on a full store
DRAIN = NewJob(None, "drain", (), JOB_TIMEOUT_SECONDS)

Message = tuple[str, list[int], list[Any]]  # the channel to reply on, and requests with their ids


class LiveWorker(QueueWorker):
    def __init__(self, handler: CommandHandler, packer: Packer, heartbeat: Heartbeat) -> None:
        super().__init__(handler.store.url, LIVE, {DRAIN.kind: self._drain}, own_job=DRAIN)
        self._handler, self._packer, self._heartbeat = handler, packer, heartbeat
        resume_collection(SERVING_OBJECTS)

    def _drain(self) -> None:
        try:
            self.serve(JOB_SECONDS)
        except StoreBehindError:
            self.is_leaving = True  # and `work` says why

    def serve(self, seconds: float) -> None:
        """Serve the inbox for a while, and in between end overdue sessions and pack ended ones.

        It keeps to the handler's connection, which times out sooner than RQ's if the store hangs.
        """
        try:
            self._serve(seconds)
        except BaseException:
            self._handler.store.inbox.close()  # so that clients turn to other workers at once
            raise

    def _serve(self, seconds: float) -> None:
        inbox, until, sweep_at = self._handler.store.inbox, time.monotonic() + seconds, 0.0
        packer, busy_until = self._packer, 0.0
        while (now := time.monotonic()) < until and not self.told_to_stop:
            self._heartbeat.note_progress()
            if now >= sweep_at and not self._sweep():
                sweep_at = now + SWEEP_SECONDS
                freeze_heap()
            is_needed = now >= sweep_at or (now >= busy_until and packer.has_work())
            if self._answer(wait_seconds=0 if is_needed else IDLE_SECONDS):
                busy_until = time.monotonic() + BUSY_SECONDS
            with suppress(UnconfirmedError):
                packer.step(is_busy=now < busy_until)
        if self.told_to_stop:
            inbox.leave()
            while self._answer(wait_seconds=BUSY_SECONDS):
                pass

    def _sweep(self) -> bool:
        self._handler.store.loss_detector.require_whole()
        self._handler.store.inbox.check()
        try:
            return self._handler.sweep()
        except UnconfirmedError:
            return False
        except StoreError as error:
            if not is_full(error):
                raise
            return False

    def _answer(self, wait_seconds: float) -> bool:
        """Handle the waiting messages, and reply to each. False if there were none."""
        inbox = self._handler.store.inbox
        messages, since = inbox.take(MESSAGES_AT_ONCE, wait_seconds)
        for batch in _in_batches([msgpack.unpackb(message) for message in messages]):
            requests = [Request(*fields) for *_, some in batch for fields in some]
            # After a freeze, a pause that another worker has long dealt with must not come back.
            replies = iter(self._handler.handle(requests, expires_at=since + PATIENCE_SECONDS))
            inbox.reply(
                (channel, msgpack.packb((inbox.channel, ids, list(islice(replies, len(ids))))))
                for channel, ids, _ in batch
            )
        return bool(messages)


def _in_batches(messages: list[Message]) -> list[list[Message]]:
    """Make one batch, or two if there is enough for that.

    The API then sends the replies to the first while the worker is busy with the second. Otherwise
    they would take turns, and each be idle half of the time.
    """
    counts = list(accumulate(len(ids) for _, ids, _ in messages))
    first = bisect_left(counts, max([FULL_BATCH, *(count // 2 for count in counts[-1:])])) + 1
    return [batch for batch in (messages[:first], messages[first:]) if batch]


def work_live(
    store: Store, signer: Signer, public_keys: Collection[bytes], tag_secrets: Mapping[bytes, bytes]
) -> None:
    """Be a live worker until told to stop. It compiles before it joins, so no examinee waits."""
    warm_up()
    store.removals.retire_erased()
    complete_feed(store)
    compiler, packer = BackgroundCompiler(store.designs), Packer(store.packing)
    handler = CommandHandler(
        store,
        signer,
        compiler.design,
        public_keys,
        tag_secrets,
        advance=Repairer().advance,
        on_ending=packer.add,
    )

    store.waits.note_interruption()

    def serve_a_full_store(heartbeat: Heartbeat) -> None:
        """RQ cannot record a job there, but sessions can still be read."""
        if store.capacity.fullness() >= NEARLY_FULL:
            LiveWorker(handler, packer, heartbeat).serve(FULL_SECONDS)

    work(store, partial(LiveWorker, handler, packer), serve_a_full_store)
