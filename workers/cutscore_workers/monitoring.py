"""Watch a live exam from its store, and leave a summary there for the console."""

from contextlib import ExitStack
from datetime import date
from typing import Any

from cutscore.arguments import FileName, OneOrMany, file_path, listed
from cutscore.design.design import Design
from cutscore.monitoring.review import InUse
from cutscore.public.monitoring import MonitorResult, monitor_sources, read_request
from cutscore.records.archives import Archives
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionSource, name_or_digest
from cutscore_workers.clock import now_ms
from cutscore_workers.shards.audit import runner_for_exports
from cutscore_workers.sources import Credentials, open_store_source
from cutscore_workers.store.usage import FlaggedItem, ReviewSummary


def monitor(
    design: str | Design,
    *,
    data: FileName | None = None,
    redis: str | None = None,
    path: OneOrMany[FileName] = None,
    since: str | date | None = None,
    before: str | date | None = None,
    groups: FileName | Any = None,
    compromised: OneOrMany[str] = None,
    attributes: FileName | Any = None,
    public_key: OneOrMany[FileName] = None,
    key: FileName | None = None,
    workers: int | None = None,
    out: FileName | None = None,
) -> MonitorResult:
    """Do as `cutscore.monitor` does, but on a store, and leave a summary there for the console.

    Args:
        data: A data directory.
        redis: The URL of a Redis or Valkey server, if there is no `data`.
        path: An export or archive to read as well, or a list of them.
        key: The store's signing key, if it is not the one in the data directory.
        workers: How many to start, for the store and again for the exports. By default only a
            large store gets any.
    """
    design = name_or_digest(design)
    request = read_request(design, since, before, groups, compromised, attributes)
    folder = None if data is None else file_path(data, "data")
    key_file = None if key is None else file_path(key, "key")
    files = [file_path(file, "path") for file in listed(path)]
    brought = [file_path(file, "public_key") for file in listed(public_key)]
    reads_store = bool(folder or redis or not files)
    export = None if reads_store else files[0]
    credentials = Credentials.from_options(folder, key_file, brought, export=export)
    keys = [("public-key", file) for file in brought]
    if credentials.own_key and (key or files):  # else `rescore` finds it as this did
        keys += [("key", credentials.own_key)]
    with ExitStack() as stack:
        sources, in_store, in_use = list[SessionSource](), None, None
        if reads_store:
            in_store = stack.enter_context(open_store_source(folder, redis, credentials, workers))
            sources.append(in_store)
            published = in_store.store.designs.resolve(design)
            in_use = InUse(published, in_store.store.withdrawals.items(published), in_store.options)
        if files:
            run = stack.enter_context(runner_for_exports(workers))
            exports = [ExportFile(file, credentials.trust(), run) for file in dict.fromkeys(files)]
            amendments = in_store.store.feed.amendments() if in_store else {}
            sources.append(Archives(exports, in_store, amendments))
            in_use = in_use and in_use._replace(archives=exports)
        result = monitor_sources(sources, files, request, keys, out, in_use)
        if in_store:
            in_store.store.reviews.put(design, _summary(result))
    return result


def _summary(result: MonitorResult) -> ReviewSummary:
    wanted, analysis = result.review.wanted, result.review.analysis
    return ReviewSummary(
        time_ms=now_ms(),
        sessions=analysis.count,
        since_ms=wanted.since_ms,
        before_ms=wanted.before_ms,
        is_enough=analysis.is_enough,
        items=tuple(map(FlaggedItem.model_validate, result.flagged_items)),
    )
