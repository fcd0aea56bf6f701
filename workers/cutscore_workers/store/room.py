"""As the store fills, studies are refused first, then new sessions, and answers last."""

from typing import Any

from cutscore_workers.errors import UnavailableError

STUDIES = 0.70  # of the server's maxmemory
NEW_SESSIONS = 0.85


def fullness(redis: Any) -> float:
    """The share of its memory limit that the server uses; 0 if it has no limit."""
    memory = redis.info("memory")
    limit = memory.get("maxmemory")
    return float(memory["used_memory"] / limit) if limit else 0.0


def require_room(used: float, limit: float, what: str) -> None:
    if used >= limit:
        raise UnavailableError(
            f"the store is {used:.0%} full and keeps the rest for open sessions, so {what} must "
            "wait. Archive ended sessions, or raise maxmemory"
        )
