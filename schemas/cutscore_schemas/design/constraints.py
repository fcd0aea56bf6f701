"""The limits on a test: `[content]`, `[pretest]`, `[exposure]` and `[time]`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.selection import MAX_VALUE
from cutscore_schemas.design.stopping import Length
from cutscore_schemas.validation import Count, Name, Number, Section

MAX_AREAS = 200
MINUTE_MS = 60_000
DAY_MINUTES = 24 * 60.0
MAX_BREAKS = 20


def _not_a_percentage(rate: Any) -> Any:
    found = re.fullmatch(r"(\d\d?(?:\.\d+)?|100)\s*%?", str(rate))
    if found and float(found[1]) >= 2:
        raise ValueError(f"is a share of 1, so write {float(found[1]) / 100:g} for {found[1]}%")
    return rate


def _not_lottery(exposure: Any) -> Any:
    if isinstance(exposure, dict) and exposure.get("method") == "lottery":
        raise ValueError('for a lottery, write method = "eligibility"')
    return exposure


TopScore = Annotated[Count, Field(le=100)]
MaxRate = Annotated[Number, Field(ge=0.02, le=1), BeforeValidator(_not_a_percentage)]


class Content(Section):
    targets: dict[Name, Annotated[Number, Field(ge=0)]] = Field({}, max_length=MAX_AREAS)
    attribute: Name = "content"  # the bank's column that names each item's area
    opening: tuple[Name, ...] = ()  # given first, in this order
    # What is done if an area could run out when it is due. Loading fills it in where one could.
    # A stored design that has none gives way, as all did up to release 0.2.0.
    if_short: Literal["plan", "stop", "give-way"] | None = None

    def check_as_written(self) -> None:
        total = sum(self.targets.values())
        if self.targets and min(abs(total - 1), abs(total / 100 - 1)) > 0.0101:
            raise ValueError(f"targets must add up to 1 or to 100, but add up to {total:g}")


class Pretest(Section):
    """Unscored items. One that is not in the bank needs no parameters."""

    items: Annotated[tuple[Name, ...], Field(min_length=1, max_length=100_000)]
    count: Length  # in each session
    top_score: TopScore | dict[Name, TopScore] | None = None  # of those not in the bank; else 1

    @property
    def top_scores(self) -> dict[str, int]:
        """Each item's top score, which counts only where the bank has none."""
        if isinstance(self.top_score, dict):
            return {item: self.top_score.get(item, 1) for item in self.items}
        return dict.fromkeys(self.items, self.top_score or 1)


class Randomesque(Section):
    method: Literal["randomesque"]
    size: Annotated[Count, Field(le=1000)] = 5


class SympsonHetter(Section):
    method: Literal["sympson-hetter"]
    max_rate: MaxRate
    population: Prior | None = None  # whom to prepare it for; the prior unless given
    # What preparation found: each item's chance of being admitted to a session, where below 1.
    admission: dict[Name, Annotated[Number, Field(ge=0, le=1)]] | None = None
    calibrated_for: Name | None = None  # a digest of the rest of the design, to notice an edit


class Eligibility(Section):
    method: Literal["eligibility"]
    max_rate: MaxRate

    @property
    def held_rate(self) -> float:
        """The rate of exposure that admission keeps each item to."""
        return self.max_rate


class Markup(Section):
    """What prices are multiplied by, after n answers that lie z standard errors from a cutscore.

    Its logarithm is early · ln(N / (n + 1)) + (clear + late · n / N) · z² in a test of up to N
    items, rounded down to a whole number of steps, and at most `steps` of them. An item with no
    exposure to spare costs 1 + scarce times as much.
    """

    early: Annotated[Number, Field(ge=0, le=10)]
    clear: Annotated[Number, Field(ge=0, le=10)]
    late: Annotated[Number, Field(ge=0, le=10)]
    scarce: Annotated[Number, Field(ge=0, le=10)]
    step: Annotated[Number, Field(ge=0.01, le=1)]
    steps: Annotated[Count, Field(le=100)]


class Priced(Eligibility):
    """Item eligibility, with a price on each scarce item that saves it for close decisions."""

    method: Literal["priced"]  # type: ignore[assignment]
    population: Prior | None = None  # whom to prepare it for; the prior unless given
    markup: Markup | None = None  # preparation fills it in
    # What preparation found: each item's price, in units of the criterion, where above 0.
    prices: dict[Name, Annotated[Number, Field(ge=0, le=MAX_VALUE)]] | None = None
    rate: Annotated[Number, Field(ge=0.01, le=1)] | None = None  # and the rate that they are for
    calibrated_for: Name | None = None  # a digest of the rest of the design, to notice an edit

    @property
    def held_rate(self) -> float:
        return min(self.rate or 1, self.max_rate)

    @property
    def is_prepared(self) -> bool:
        return self.markup is not None and self.prices is not None


Exposure = Annotated[
    Randomesque | SympsonHetter | Eligibility | Priced,
    Field(discriminator="method"),
    BeforeValidator(_not_lottery),
]


Minutes = Annotated[Number, Field(gt=0, le=366 * 24 * 60)]


class Break(Section):
    """Time off the clock, on offer once so many items have been answered."""

    after_items: Count
    minutes: Minutes


class Time(Section):
    limit_minutes: Minutes | None = None
    abandon_minutes: Minutes | None = None  # without an answer
    # Deciding at the limit rewards stalling, so it has to be asked for.
    at_limit: Literal["no-category", "decide", "estimate"] = "no-category"
    min_answers: Length | None = None
    too_few: Literal["no-category", "fail"] | None = None  # with fewer answers than that
    breaks: Annotated[tuple[Break, ...], Field(max_length=MAX_BREAKS)] | None = None
    max_pause_minutes: Minutes | None = None  # a day, unless given

    def check_as_written(self) -> None:
        decides = self.at_limit != "no-category"
        if decides and not (self.limit_minutes and self.min_answers):
            raise ValueError(f'at_limit = "{self.at_limit}" needs limit_minutes and min_answers')
        for key in ("min_answers", "too_few"):
            if getattr(self, key) and not decides:
                raise ValueError(f'{key} goes with at_limit = "decide" or "estimate"')
        points = [offer.after_items for offer in self.breaks or ()]
        if len(set(points)) < len(points):
            raise ValueError("breaks: two have the same after_items")

    def completed(self) -> Self:
        """Return a copy with a time of abandonment if it has no limit, so every session ends."""
        if self.limit_minutes or self.abandon_minutes:
            return self
        return self.model_copy(update={"abandon_minutes": DAY_MINUTES})


def in_ms(minutes: float) -> int:
    """Convert minutes, as users give them, to the milliseconds that logs hold."""
    return round(minutes * MINUTE_MS)
