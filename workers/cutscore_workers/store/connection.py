"""The one place that builds Redis clients.

No client repeats a command by itself: a write whose reply was lost would be stored twice.
"""

from functools import cache
from typing import Any

import redis.asyncio
from redis import Redis

from cutscore_schemas.errors import CutscoreError

_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 2, "max_connections": 1000}


def connect(url: str, timeout_seconds: float = 30) -> Redis:
    """A client for a redis://, rediss:// or unix:// URL. It connects when first used."""
    try:
        return Redis.from_url(url, socket_timeout=timeout_seconds, **_OPTIONS)
    except ValueError:  # whose text may quote the password
        raise CutscoreError(
            "--redis: expected redis://[[user]:password@]host[:port][/db], rediss://… or unix://…"
        ) from None


shared_client = cache(connect)  # for functions that another process runs again and again


def connect_async(url: str) -> redis.asyncio.Redis:
    """Its health checks find out when a subscription, which only reads, has lost its server."""
    return redis.asyncio.Redis.from_url(url, socket_timeout=3, health_check_interval=5, **_OPTIONS)


def in_memory() -> Redis:
    """A stand-in that keeps nothing, for the demo on a machine with no server."""
    from fakeredis import FakeRedis, FakeServer

    return FakeRedis(server=FakeServer(), protocol=2)
