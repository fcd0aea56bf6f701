"""Numbers, times and names as people read them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from math import isfinite

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(value: float | None, digits: int = 2) -> str:
    """Format a number with fixed decimals and a true minus sign, or a dash if there is none."""
    if value is None or not isfinite(value):
        return "–"
    return f"{value:z,.{digits}f}".replace("-", "−")


def exact(value: float, digits: int = 2) -> str:
    """Format a number with at least `digits` decimals, and up to six if it has them."""
    return number(
        value, next((n for n in range(digits, 6) if round(value, n) == round(value, 6)), 6)
    )


def significant(value: float) -> str:
    """Format a number with three decimals, or as many more, up to six, as show two digits of it."""
    return number(value, next((n for n in range(3, 6) if abs(value) >= 10 ** (1 - n)), 6))


def number_beside(value: float, limits: Sequence[float]) -> str:
    """Format a number with enough decimals to show on which side of each of `limits` it lies."""
    return number(value, telling_digits([value], limits))


def telling_digits(values: Sequence[float], limits: Sequence[float], fewest: int = 2) -> int:
    """Return the decimals, up to six, that keep each value on its own side of each limit.

    That holds whether the limits are shown in full or with as many decimals.
    """

    def side(value: float, limit: float) -> int:
        return (value > limit) - (value < limit)

    def tells(digits: int, value: float, limit: float) -> bool:
        shown = round(value, digits)
        return side(value, limit) == side(shown, limit) == side(shown, round(limit, digits))

    pairs = [(round(float(x), 6), round(float(limit), 6)) for x in values for limit in limits]
    return next((n for n in range(fewest, 6) if all(tells(n, *pair) for pair in pairs)), 6)


def duration(ms: int) -> str:
    """Format a length of time: "1 h 5 min 3 s", or with decimals if it is under a minute."""
    if abs(ms) < 60_000:
        return f"{ms / 1000:g} s"
    minutes, seconds = divmod(round(abs(ms) / 1000), 60)
    parts = zip((*divmod(minutes, 60), seconds), ("h", "min", "s"), strict=True)
    return "−" * (ms < 0) + " ".join(f"{count:,} {unit}" for count, unit in parts if count)


def percent(share: float | None, digits: int = 1) -> str:
    return f"{number(100 * share, digits)}%" if share is not None and isfinite(share) else "–"


def percent_beside(share: float, *limits: float, fewest: int = 1) -> str:
    """Format a share with enough decimals to show on which side of each of `limits` it lies."""
    return percent(share, telling_digits([100 * share], [100 * limit for limit in limits], fewest))


def margin(error: float, digits: int = 2) -> str:
    """Format an error as "±0.03", never rounded down to nothing. With no error, return "".

    A sample in which nothing varied gives an error of 0, which would claim certainty.
    """
    return f"±{number(max(error, 10**-digits), digits)}" if error > 0 else ""


def with_margin(figure: str, error: float, digits: int = 2) -> str:
    """Put a figure's `margin` after it: "1.20 ± 0.03"."""
    return figure + margin(error, digits).replace("±", " ± ")


def stated_percent(share: float) -> str:
    """Format a share that the user set, such as a cap, with the digits that they gave it."""
    return f"{100 * share:g}%"


def stated(value: float) -> str:
    """Format a number that the user set, with the digits that they gave it and a true minus."""
    return f"{value:g}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    """Put a count before its noun: "1 item", "1,200 items"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def timestamp(time_ms: int) -> str:
    """Format a time as ISO 8601 in UTC, or as a number if no calendar reaches it."""
    try:
        return f"{_EPOCH + timedelta(milliseconds=time_ms):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:
        return f"{time_ms} ms"


def local_time(time_ms: int, zone: tzinfo = UTC) -> str:
    """Format a time as a clock in `zone` showed it: "2026-06-01 05:00:00 PDT"."""
    try:
        return f"{(_EPOCH + timedelta(milliseconds=time_ms)).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
    except OverflowError:
        return f"{time_ms} ms"


def parse_timestamp(text: str) -> int:
    """Read an ISO 8601 time, in UTC unless it says otherwise, as ms. Else raise ValueError."""
    time = datetime.fromisoformat(text)
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def printable(text: str) -> str:
    """Spell out control characters, so that no id can write to a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
