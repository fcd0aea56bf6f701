"""Prometheus metrics: this process's requests, and the store and workers as it sees them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from threading import Lock
from types import SimpleNamespace

from cachetools import TTLCache
from prometheus_client import (
    CollectorRegistry,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from cutscore_workers.console.access import ANY_PAGE
from cutscore_workers.errors import UnavailableError
from cutscore_workers.live.clients import WorkerClient
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.store import Store
from cutscore_workers.store.tokens import Holder
from cutscore_workers.store.usage import DesignSummaries, DesignSummary

BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
READERS = 100
READER_SECONDS = 86_400

OF_A_DESIGN: dict[str, tuple[str, Callable[[DesignSummary], float | None]]] = {
    "open_sessions": ("Sessions not ended", lambda it: it.open),
    "ended_sessions": ("Sessions ended, archived ones too", lambda it: it.ended),
    "no_category_sessions": ("Sessions ended with no category", lambda it: it.no_category),
    "pass_rate": ("Share of ended sessions above the lowest category", lambda it: it.pass_rate),
    "flagged_items": (
        "Items that the last run of monitor flagged, if it had enough data",
        lambda it: len(it.review.items) if it.review and it.review.is_enough else None,
    ),
    "monitored_timestamp_seconds": (
        "When monitor last ran",
        lambda it: it.review.time_ms / 1000 if it.review else None,
    ),
}


class Metrics(Collector):
    def __init__(self, store: Store, workers: WorkerClient) -> None:
        self._store, self._workers = store, workers
        self._summaries = DesignSummaries(store)
        self._readers: TTLCache[str, bool] = TTLCache(READERS, READER_SECONDS)
        self._lock = Lock()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        requests = Histogram(
            "cutscore_request_seconds",
            "Time taken to answer a request",
            ["route", "status"],
            buckets=BUCKETS_SECONDS,
            registry=self.registry,
        )
        self.requests = cache(requests.labels)

    def show(self, credentials: str, holder: Holder | None) -> bytes:
        """Give the metrics as text: each design's only to those who see it in the console too.

        While the store is away no token can be checked. Credentials that have read the metrics
        before still may, and any others learn only that it is away, as `/healthz` tells anyone.
        """
        with self._lock:
            if holder:
                self._readers[credentials] = True
            is_reader = credentials in self._readers
        shown = generate_latest(self.registry) if is_reader else _text([_store_up(0)])
        if holder and not holder.scopes.isdisjoint(ANY_PAGE):
            with suppress(StoreError, UnavailableError):
                shown += _text(_of_designs(self._summaries.read()))
        return shown

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("cutscore_resent", "Requests sent again", self._workers.resent)
        yield _gauge("backlog", "Requests waiting for a worker", len(self._workers.waiting))
        if disk := self._store.capacity.disk:
            yield _gauge("disk_free_bytes", "Free space on the store's disk", disk.free_bytes())
        try:
            yield from [*self._of_the_store()]
        except (StoreError, UnavailableError):
            yield from (_store_up(0), _serving(False))

    def _of_the_store(self) -> Iterator[Metric]:
        store, capacity = self._store, self._store.capacity
        store.loss_detector.require_whole()
        yield _store_up(1)
        yield _gauge("sessions", "Sessions in the store", store.index.count())
        yield _gauge("open_sessions", "Sessions not ended", store.index.count("open"))
        yield _gauge("store_fullness", "Share of maxmemory in use", capacity.fullness())
        if capacity.disk:
            yield _gauge("disk_fullness", "Share of its room on disk", capacity.disk_fullness())
        downtime_seconds = store.clock.downtime_ms() / 1000
        yield _gauge("downtime_seconds", "Time given back to sessions", downtime_seconds)
        yield _gauge("live_workers", "Live workers at work", len(store.live_queue.workers()))
        yield _gauge("batch_workers", "Study workers at work", len(store.study_queue.workers()))
        beats = store.clock.heartbeats()
        yield _serving(not beats.have_stopped)
        unserved, silent = store.waits.trouble(beats.service_ms)
        count = max(unserved.total(), self._workers.waits.count_refused())
        yield _gauge("unserved_sessions", "Sessions that could not be served", count)
        yield _gauge("silent_api_processes", "API processes that have stopped reporting", silent)
        for began_ms, length_ms in beats.outages[:1]:
            yield _gauge("last_outage_timestamp_seconds", "When it began", began_ms / 1000)
            yield _gauge("last_outage_seconds", "How long it lasted", length_ms / 1000)


def _of_designs(summaries: list[DesignSummary]) -> Iterator[Metric]:
    for name, (meaning, read) in OF_A_DESIGN.items():
        gauge = GaugeMetricFamily(f"cutscore_design_{name}", meaning, labels=["design"])
        for summary in summaries:
            if (value := read(summary)) is not None:
                gauge.add_metric([summary.name], value)
        yield gauge


def _text(metrics: Iterable[Metric]) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: metrics))


def _serving(is_serving: bool) -> Metric:
    return _gauge("serving", "Whether answers are being served", is_serving)


def _store_up(value: int) -> Metric:
    return _gauge("store_up", "Whether the store answers and has lost nothing", value)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"cutscore_{name}", meaning, value)
