"""The store as one object, with a part for each kind of thing that it holds."""

from functools import cached_property
from typing import TYPE_CHECKING

from cutscore_workers.store.catalog import Catalog
from cutscore_workers.store.commands import RedisClient
from cutscore_workers.store.connection import folder_of, sentinels_of
from cutscore_workers.store.designs import DesignStore, Sections
from cutscore_workers.store.events import EventStore
from cutscore_workers.store.feed import Feed
from cutscore_workers.store.health import Capacity, Disk, Durability
from cutscore_workers.store.inbox import Inbox
from cutscore_workers.store.index import Deadlines, SessionIndex
from cutscore_workers.store.losses import LossDetector
from cutscore_workers.store.packing import Packing
from cutscore_workers.store.removals import Removals, RetiredIds
from cutscore_workers.store.replication import Replication
from cutscore_workers.store.rooms import Rooms
from cutscore_workers.store.service_clock import ServiceClock
from cutscore_workers.store.shard_results import ShardResults, StoredStudy
from cutscore_workers.store.tags import Signers, Tags
from cutscore_workers.store.tokens import TokenStore
from cutscore_workers.store.usage import Reviews, UsageCounts
from cutscore_workers.store.waits import Waits
from cutscore_workers.store.watermarks import Watermark
from cutscore_workers.store.withdrawals import Withdrawals

if TYPE_CHECKING:
    from cutscore_workers.store.queues import JobQueue


class Store:
    """Making one sends no command. `opening.open_store` makes one from a command's options."""

    def __init__(self, redis: RedisClient, url: str = "", watermark: Watermark | None = None):
        self.redis = redis  # for this package alone, as a test checks
        self.url = url  # for child processes; it may hold a password, so never show it

        # The server
        self.replication = Replication(redis, sentinels_of(url))
        self.loss_detector = LossDetector(redis, watermark, self.replication)
        self.capacity = Capacity(redis, Disk(folder) if (folder := folder_of(url)) else None)
        self.durability = Durability(redis, url)
        commit = self.loss_detector.commit

        # What derives from the logs
        self.index = SessionIndex(redis)
        self.catalog = Catalog(redis, self.index)
        self.deadlines = Deadlines(redis, commit)
        self.feed = Feed(redis, self.replication)
        self.usage = UsageCounts(redis)
        self.reviews = Reviews(redis)

        # Designs, and who may use them
        self.designs = DesignStore(redis, self.index, self.usage)
        self.withdrawals = Withdrawals(redis, self.designs)
        self.sections = Sections(redis)
        self.tokens = TokenStore(redis)

        # Logs
        self.retired = RetiredIds(redis)
        self.events = EventStore(redis, commit, self.designs, self.retired)
        self.packing = Packing(redis, commit)
        self.removals = Removals(redis, commit)
        self.tags = Tags(redis, commit)
        self.signers = Signers(redis)

        # Work
        self.waits = Waits(redis)
        self.clock = ServiceClock(redis, self.index, self.waits)
        self.rooms = Rooms(redis, self.index)
        self.inbox = Inbox(redis)

    def shard_results(self, id: str) -> ShardResults:
        return ShardResults(self.redis, id)

    def study(self, id: str) -> StoredStudy:
        return StoredStudy(self.redis, id)

    @cached_property
    def live_queue(self) -> "JobQueue":
        from cutscore_workers.store.queues import LIVE, JobQueue  # RQ is slow to import

        return JobQueue(self.redis, LIVE)

    @cached_property
    def study_queue(self) -> "JobQueue":
        from cutscore_workers.store.queues import STUDIES, JobQueue

        return JobQueue(self.redis, STUDIES)

    @cached_property
    def audit_queue(self) -> "JobQueue":
        from cutscore_workers.store.queues import AUDITS, JobQueue

        return JobQueue(self.redis, AUDITS)
