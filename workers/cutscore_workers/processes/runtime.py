"""Set up a process: when its garbage collector runs, how it logs, and how it stops.

Imports make many objects for the collector to walk, and hardly any garbage.
"""

import atexit
import gc
import json
import logging
import signal
from datetime import UTC, datetime
from typing import NoReturn

START_UP_OBJECTS = 400_000  # more than any command's imports make
USUAL_OBJECTS = gc.get_threshold()[0]
SERVING_OBJECTS = 50_000  # with fewer, each collection would walk the requests in hand

log = logging.getLogger(__name__)


def defer_collection() -> None:
    """Collect nothing while a command starts, nor at its exit, when the system frees it all."""
    gc.set_threshold(START_UP_OBJECTS)
    atexit.register(gc.freeze)


def resume_collection(young_objects: int = USUAL_OBJECTS) -> None:
    """End a service's start-up: hide what is alive, and collect after so many more objects.

    Otherwise each full collection would stop the service to walk its imports.
    """
    gc.freeze()
    gc.set_threshold(young_objects)


def freeze_heap() -> None:
    """Collect, and hide what is left from later collections.

    A full one would stop a live worker to walk every cached session, though none is cyclic.
    """
    gc.collect()
    gc.freeze()


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_as_json() -> None:
    """Log one JSON object a line, on stderr, as every long-running process does."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("cutscore_workers").setLevel(logging.INFO)


def exit_on_signals() -> None:
    """Leave by way of each `with` block on SIGTERM or SIGINT, with status 0."""
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, _stop)


def _stop(*_: object) -> NoReturn:
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: None)  # a second one must not cut the stop short
    log.info("stopping")
    raise SystemExit(0)
