"""A study as its author writes it: a design, examinees, the truth, and a grid of settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, WrapValidator, field_validator, model_validator

from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import MAX_BANK_ITEMS, FileName, FileOrTable
from cutscore_schemas.design.selection import LEAST_SECONDS, MOST_SECONDS, typical_seconds
from cutscore_schemas.design.settings import Settings
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import TimeFactor
from cutscore_schemas.study.responses import AnswerSettings
from cutscore_schemas.validation import Count, Name, Number, Section, Seed, Theta

FEWEST_CALIBRATED, MOST_CALIBRATED = 20, 10**7
SOURCES = ("file", "calibration_n", "standard_errors", "exact")  # of the true parameters
AMPLE_SECONDS = 120  # an item. A study may leave out a limit that allows this much, and says so

Spread = Annotated[Number, Field(ge=0, le=2)]
Parameters = Literal["assumed exact", "true bank", "calibration sample", "standard errors"]

MAX_CELLS = 10_000
MAX_MATCHES = 100
MAX_ATTEMPTS = 20
MAX_KEY_LENGTH = 200

# A data frame of people may be too large to become a dict for each row.
People = Annotated[
    FileOrTable,
    WrapValidator(lambda given, check: given if hasattr(given, "columns") else check(given)),
]
Measure = Literal["efficiency", "consistency", "posterior"]


class Drift(Section):
    """How far items' difficulties have moved since calibration. Below 0 is easier."""

    mean: Annotated[Number, Field(ge=-5, le=5)] = 0.0
    sd: Spread = 0.0


class Leak(Section):
    """Items whose answers some examinees know."""

    items: (
        Annotated[int, Field(strict=True, ge=0)]
        | Annotated[tuple[Name, ...], Field(max_length=MAX_BANK_ITEMS)]
    ) = Field(description="Their ids, or how many of the most exposed")
    known_to: Annotated[Number, Field(ge=0, le=1)] = Field(1.0, description="A share of examinees")


class Times(Section):
    """How long answers take, under a lognormal model."""

    seconds: Annotated[Number, Field(ge=LEAST_SECONDS, le=MOST_SECONDS)] | None = Field(
        None, description="The typical time of an item for which the bank gives none"
    )
    speed_sd: Spread = Field(0.2, description="Of log time, between examinees")
    residual_sd: Spread = Field(0.5, description="Of log time, for one examinee and item")
    time_factor: TimeFactor = Field(1.0, description="Multiplies the design's time limit")


class TruthSettings(Section):
    """The `[truth]` table of a study: how examinees really answer, if not as the bank says."""

    file: FileOrTable | None = Field(None, description="A bank of the true parameters")
    calibration_n: Annotated[Count, Field(ge=FEWEST_CALIBRATED, le=MOST_CALIBRATED)] | None = Field(
        None, description="How many people each item was calibrated on"
    )
    standard_errors: FileOrTable | None = Field(None, description="A table of them, matched by id")
    exact: StrictBool | None = Field(None, description="Ignore the bank's own standard errors")
    drift: Drift | None = None
    leak: Leak | None = None
    set_sd: Spread | None = Field(None, description="Of an examinee's θ from one set to the next")
    times: Times | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(given := [key for key in SOURCES if getattr(self, key)]) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        return self

    def usual_seconds(self, bank: Bank) -> float | None:
        """Return the time of an item for which the bank gives none, if anything is known of it."""
        if self.times and self.times.seconds:
            return self.times.seconds
        known = typical_seconds(bank)[np.isfinite(typical_seconds(bank))]
        return float(np.median(known)) if len(known) else None

    def check_times(self, design: Settings, bank: Bank) -> None:
        """Refuse a study whose figures would rest on a guess at how long items take."""
        limit, longest = design.time.limit_minutes, design.stopping.longest
        is_tight = limit and 60 * limit < AMPLE_SECONDS * longest
        if (is_tight or self.times) and not self.usual_seconds(bank):
            cause = "truth.times is given"
            if is_tight:
                cause = f"time.limit_minutes = {limit:g} may cut short a test of {longest} items"
            raise CutscoreError(
                f"{cause}, but nothing says how long items take. Give the bank a column seconds, "
                "or give the study an item's median time, as seconds under [truth.times]"
            )


@dataclass(frozen=True)
class Truth:
    """A `[truth]` table with its files read."""

    settings: TruthSettings = field(default_factory=TruthSettings)
    bank: Bank | None = None  # the true parameters of the design's items, in their order
    packed_errors: bytes = b""  # as bytes, so that equal truths share their tables

    @cached_property
    def errors(self) -> Floats:
        """[item, (ln a, first b)]: standard errors, NaN where unknown; empty if there are none."""
        return np.frombuffer(self.packed_errors).reshape(-1, 2)

    @property
    def parameters(self) -> Parameters:
        """What is known of the true item parameters."""
        if self.bank:
            return "true bank"
        if self.settings.calibration_n:
            return "calibration sample"
        return "standard errors" if self.packed_errors else "assumed exact"

    def stored(self) -> tuple[Any, ...]:
        """Return what a worker needs. The true bank is stored beside the designs' banks."""
        settings = self.settings.model_dump(exclude_none=True)
        return settings, self.bank.digest if self.bank else None, self.packed_errors

    @classmethod
    def from_stored(cls, stored: tuple[Any, ...], banks: Mapping[str, Bank]) -> Self:
        settings, digest, packed_errors = stored
        return cls(TruthSettings(**settings), banks[digest] if digest else None, packed_errors)


NO_DEPARTURE = Truth()


class ExamineeSource(AnswerSettings):
    n: Count | None = Field(None, description="How many; with thetas or file, how many at each θ")
    mean: Theta | None = None
    sd: Annotated[Number, Field(gt=0, le=5)] | None = None
    thetas: Annotated[tuple[Theta, ...], Field(min_length=1)] | None = None
    file: People | None = Field(None, description="A table with a column theta")
    count_column: str | None = Field(None, description="Its column of how many are at each θ")
    responses: People | None = Field(None, description="Real answers, to run post hoc")
    missing: Literal["ineligible", "simulate"] | None = None
    attempts: Annotated[Count, Field(le=MAX_ATTEMPTS)] | None = Field(
        None, description="The most times that someone who does not pass sits the test"
    )

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        given = [key for key, value in self if value is not None]
        origins = [key for key in given if key in ("thetas", "file", "responses")]
        if len(origins) > 1:
            raise ValueError(f"give only one of {' and '.join(origins)}")
        if origins and {"mean", "sd"} & set(given):
            raise ValueError(
                f"mean and sd describe a normal population; {origins[0]} takes neither"
            )
        for key in ("n", "attempts"):
            if key in given and self.responses is not None:
                raise ValueError(f"responses takes no {key}: each person sits once")
        for key in ("missing", *AnswerSettings.model_fields):
            if key in given and self.responses is None:
                raise ValueError(f"{key} applies only to responses")
        if self.count_column is not None and self.file is None:
            raise ValueError("count_column applies only to file")
        return self


class Match(Section):
    """Vary one setting of `cell` until its PCC equals that of the cell `to`."""

    cell: Count
    to: Count
    vary: Name = "stopping.delta"
    between: tuple[Number, Number]

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if self.between[0] >= self.between[1]:
            raise ValueError("between must run upwards")
        if (section := self.vary.partition(".")[0]) in ("bank", "truth"):
            raise ValueError(f"vary cannot change the {section}")
        return self


class StudyFile(Section):
    name: Name = "study"
    design: FileName | dict[str, Any]
    seed: Seed = 1
    measures: tuple[Measure, ...] = ()
    examinees: ExamineeSource = ExamineeSource()
    truth: TruthSettings = TruthSettings()
    grid: dict[str, Any] = Field(default_factory=dict)
    match: Annotated[tuple[Match, ...], Field(max_length=MAX_MATCHES)] = ()

    @model_validator(mode="before")
    @classmethod
    def _is_not_a_design(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and "bank" in table and "design" not in table:
            raise ValueError('this is a design; give a study, which names it as design = "FILE"')
        return table

    @field_validator("grid")
    @classmethod
    def _lists_values_for_each_key(cls, grid: dict[str, Any]) -> dict[str, Any]:
        # In TOML, `selection.at = […]` without quotes makes nested tables.
        flat = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in dotted(grid).items()}
        for key, values in flat.items():
            if len(key) > MAX_KEY_LENGTH:
                raise ValueError(f"{key:.40}… is longer than {MAX_KEY_LENGTH} characters")
            if not isinstance(values, list | tuple | range) or not values:
                raise ValueError(f"{key} needs a list of values, got {values!r:.60}")
        if (cells := prod(map(len, flat.values()))) > MAX_CELLS:
            raise ValueError(f"{cells:,} cells exceed the limit of {MAX_CELLS:,}")
        return flat

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        cells = prod(map(len, self.grid.values()))
        varied = [match.cell for match in self.match]
        for match in self.match:
            if (number := max(match.cell, match.to)) > cells:
                raise ValueError(f"match: there is no cell {number}; the grid has {cells}")
            if match.to in varied:
                raise ValueError(f"match: cell {match.to} is varied, so it cannot be a target")
            if varied.count(match.cell) > 1:
                raise ValueError(f"match: cell {match.cell} is matched twice")
        if "consistency" in self.measures and self.examinees.responses is not None:
            raise ValueError("measures: consistency needs a second sitting, which responses lack")
        return self


def dotted(table: Mapping[str, Any], depth: int = 5) -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and depth:
            flat.update({f"{key}.{inner}": v for inner, v in dotted(value, depth - 1).items()})
        else:
            flat[key] = value
    return flat


def with_setting(settings: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of `settings` with the dotted `key` set."""
    head, _, rest = key.partition(".")
    if rest:
        table = settings.get(head)
        value = with_setting(table if isinstance(table, Mapping) else {}, rest, value)
    return {**settings, head: value}


def as_baseline(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop what only an adaptive test can use from settings to which a grid has added stages.

    A grid is fully crossed, so it could not otherwise set a form beside a test that has these.
    """
    kept = {key: value for key, value in settings.items() if key not in ("selection", "exposure")}
    content, stages, stopping = (kept.get(key) for key in ("content", "stages", "stopping"))
    if isinstance(content, Mapping):
        kept["content"] = {key: value for key, value in content.items() if key != "opening"}
    form = stages.get("form") if isinstance(stages, Mapping) else None
    if form and isinstance(stopping, Mapping):
        length = len(form) if isinstance(form, list | tuple) else form
        kept["stopping"] = {**stopping, "min_items": length, "max_items": length}
    return kept
