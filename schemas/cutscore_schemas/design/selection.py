"""The `[selection]` table: how the next item is chosen.

A user's own criterion or stopping bounds are a function, which is called while the design loads.
Only the table of its values is stored, served and audited.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.validation import Name, Number, Section, Theta

CUSTOM = "custom"
FOUND = {"selection": "table", "stopping": "boundaries"}  # where what a function gave is kept
GIVE_THE_FUNCTION = "from Python, give the function itself as the method"
MARGIN = 3  # the nodes that a table has beyond each end of the range
MAX_VALUE = 1e100  # so that no sum or product of values overflows
MAX_TABLE_VALUES = 600_000  # 6.1 MiB as text, so that the design fits in an export
MAX_CELLS = 10_000  # as the steepest item needs over the widest range; compiling is quadratic
REGIONAL = ("kl", "log-odds", "mutual-information")  # compare θ₁ with θ₂, so they take a δ
UNAIMED = ("weighted-fisher", "random")  # evaluated at no particular θ
SECONDS = "seconds"  # the bank's column of typical times
LEAST_SECONDS, MOST_SECONDS = 0.1, 86_400


class CriterionTable(Section):
    """Each item's value at each cutscore, and then at the nodes that cut the range into `cells`."""

    bank: Name  # the start of its digest
    range: tuple[Theta, Theta]
    cutscores: tuple[Theta, ...]
    cells: Annotated[int, Field(strict=True, ge=0, le=MAX_CELLS)]  # 0 for no nodes
    # [item, θ]: little-endian doubles, in base 64
    values: Annotated[str, Field(repr=False, max_length=11 * MAX_TABLE_VALUES)]

    @classmethod
    def of(
        cls, bank: Bank, ends: tuple[float, float], cutscores: tuple[float, ...], values: Floats
    ) -> Self:
        cells = max(values.shape[1] - len(cutscores) - 2 * MARGIN - 1, 0)
        text = b64encode(values.astype("<f8").tobytes()).decode()
        return cls(bank=bank.digest[:16], range=ends, cutscores=cutscores, cells=cells, values=text)

    @property
    def by_item(self) -> Floats:
        """The values, as [item, θ]. Raises ValueError if they are damaged."""
        nodes = self.cells + 2 * MARGIN + 1 if self.cells else 0
        return _decoded(self.values, len(self.cutscores) + nodes)

    def misfit(self, bank: Bank, ends: tuple[float, float], cutscores: tuple[float, ...]) -> str:
        """Say what it was worked out for that differs from these, or nothing if it fits."""
        if self.bank != bank.digest[:16]:
            return "another bank"
        if self.range != ends:
            return f"estimation.range = {list(self.range)}"
        return f"cutscores = {list(self.cutscores)}" if self.cutscores != cutscores else ""


@runtime_checkable
class Criterion(Protocol):
    """A user's function as the engine wraps it, since working it out needs the item models."""

    function: Callable[..., Any]

    def table(
        self, bank: Bank, ends: tuple[float, float], cutscores: tuple[float, ...], has_nodes: bool
    ) -> CriterionTable: ...


@lru_cache(maxsize=8)
def _decoded(text: str, width: int) -> Floats:
    values = np.frombuffer(b64decode(text, validate=True), "<f8").reshape(-1, width)
    if not ((values >= 0) & (values <= MAX_VALUE)).all():
        raise ValueError("a value is out of range")
    return values


HalfWidth = Annotated[Number, Field(ge=0.001, le=10)]
Offset = Annotated[Number, Field(ge=-1, le=1)]


class Selection(Section):
    method: Literal[
        "fisher",
        "kl",
        "log-odds",
        "mutual-information",
        "weighted-fisher",
        "interval-fisher",
        "random",
        "custom",
    ] = "fisher"
    at: Literal["cutscore", "estimate", "midway"] | None = None
    delta: HalfWidth | None = None
    weights: Literal["equal", "posterior"] | None = None
    per: Literal["item", "minute"] | None = None  # "minute" divides a value by the item's time
    # At some θ, how much harder the items are than the criterion would have them.
    offsets: Annotated[tuple[tuple[Theta, Offset], ...], Field(min_length=1)] | None = None
    name: Name | None = None  # of a custom criterion
    table: CriterionTable | None = None
    function: SkipJsonSchema[Any] = Field(None, exclude=True)  # until the design has loaded

    @property
    def label(self) -> str:
        """What reports call it."""
        return f"custom {self.name}" if self.method == CUSTOM else self.method

    @property
    def takes_offsets(self) -> bool:
        """Whether its values come from the items' parameters alone, which can then be shifted."""
        return self.method not in ("random", CUSTOM) and self.weights != "posterior"

    def check_as_written(self) -> None:
        if self.offsets and not self.takes_offsets:
            raise ValueError(f"{self.method}, as it is set, takes no offsets")
        if self.at and self.method in UNAIMED:
            raise ValueError(f"{self.method} is not evaluated at a point, so it takes no `at`")
        if self.delta and self.method not in REGIONAL:
            raise ValueError(f"{self.method} takes no delta; only {', '.join(REGIONAL)} do")
        if self.weights and self.method != "mutual-information":
            raise ValueError("only mutual-information takes weights")
        if self.per == "minute" and self.method == "random":
            raise ValueError("random gives items no value, so it takes no `per`")

    @model_validator(mode="after")
    def _is_custom_in_whole_or_not_at_all(self) -> Self:
        """Hold stored designs to this too, since the engine reads any table that it finds."""
        if self.method != CUSTOM and (self.name or self.table or self.function):
            raise ValueError(f"{self.method} takes no name or table; only a function of yours does")
        if self.function is not None and not isinstance(self.function, Criterion):
            raise ValueError("give a function as the method, to cutscore.load_design or load_study")
        return self

    def completed(self, at: str, delta: float) -> Self:
        """Return a copy with the defaults that follow from the stopping rule filled in."""
        return self.model_copy(
            update={
                "at": None if self.method in UNAIMED else self.at or at,
                "delta": self.delta or delta if self.method in REGIONAL else None,
                "weights": self.weights or "equal" if self.method == "mutual-information" else None,
                "per": "minute" if self.per == "minute" else None,
            }
        )


@lru_cache(maxsize=16)
def typical_seconds(bank: Bank) -> Floats:
    """Return each item's typical time, or NaN where the bank gives none that is usable.

    Stored designs select by these, so how a cell is read here may never change.
    """
    seconds = np.full(len(bank), np.nan)
    for item, text in enumerate(bank.attributes.get(SECONDS, ())):
        with suppress(ValueError):
            seconds[item] = float(text.replace(",", "."))
    return np.where((seconds >= LEAST_SECONDS) & (seconds <= MOST_SECONDS), seconds, np.nan)


def with_function_named(section: Any, found: str) -> Any:
    """Turn `method = f` into the custom method. `found` is the key that its table will take."""
    method = section.get("method") if isinstance(section, Mapping) else None
    if isinstance(method, str | None):
        return section
    function = method.function if isinstance(method, Criterion) else method
    if not callable(function):
        return section
    stale = (found, "name") if found in section else ()  # those of the function that it replaces
    kept = {key: value for key, value in section.items() if key not in stale}
    return {"name": name_of(function), **kept, "method": CUSTOM, "function": method}


def name_of(function: Callable[..., Any]) -> str:
    """Name a function for reports, with any plain arguments that `functools.partial` has set."""
    if not isinstance(function, partial):
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")[:200]
    given = [f"{k}={v}" for k, v in function.keywords.items() if isinstance(v, int | float | str)]
    return (name_of(function.func) + f"({', '.join(given)})" * bool(given))[:200]
