"""Refuse a server that could lose or evict an acknowledged answer."""

from contextlib import suppress
from typing import Any

from redis import ResponseError

from cutscore_schemas.errors import CutscoreError

OLDEST_VERSION = (6, 2)
REQUIRED = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


def require_durable(redis: Any, vouched: bool) -> None:
    """`vouched` covers the settings that the server hides, never one that it shows to be unsafe."""
    info = redis.info()
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
        raise CutscoreError(f"the server is Redis {version}; live delivery needs 6.2 or later")
    if info.get("cluster_enabled") or info.get("role") == "slave":
        raise CutscoreError("live delivery needs a primary server, not a replica or a cluster")

    shown = {"maxmemory-policy": info["maxmemory_policy"]} if "maxmemory_policy" in info else {}
    for name in REQUIRED:
        with suppress(ResponseError):  # managed servers switch CONFIG off
            shown |= redis.config_get(name)
    if unsafe := [name for name, value in shown.items() if value != REQUIRED[name]]:
        changes = ", ".join(f"`{name} {REQUIRED[name]}` (now {shown[name]})" for name in unsafe)
        raise CutscoreError(f"this server could lose acknowledged answers. Set {changes}")
    if (hidden := [name for name in REQUIRED if name not in shown]) and not vouched:
        needed = ", ".join(f"`{name} {REQUIRED[name]}`" for name in hidden)
        raise CutscoreError(
            f"this server hides its settings. If it has {needed}, or their equal, "
            "say so with --vouch-for-redis"
        )
