"""Small pieces of text that audits and explanations share."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def timestamp(time_ms: int) -> str:
    try:
        return f"{_EPOCH + timedelta(milliseconds=time_ms):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:
        return f"{time_ms} ms"


def printable(text: str) -> str:
    """With control characters spelled out, so that no id can write to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
