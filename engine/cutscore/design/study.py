"""A study with its files read and its grid laid out in cells of designs, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self
from zlib import crc32

from cutscore.design.design import Design, design_from
from cutscore_schemas.arrays import Floats, Scores, pack_arrays, unpack_arrays
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.estimation import LEAST_PRIOR_SD
from cutscore_schemas.design.selection import CUSTOM, FOUND
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.settings import (
    NO_DEPARTURE,
    Match,
    Measure,
    Truth,
    dotted,
    with_setting,
)

STUDY_FORMAT = 1
MOST_OUT_OF_RANGE = 0.05  # of the examinees, for a posterior that stops at the range's ends


@dataclass(frozen=True, eq=False)
class Examinees:
    """Who sits a study: a normal population, unless `thetas` or `answers` are given."""

    n: int  # in all
    mean: float = 0.0
    sd: float = 1.0
    thetas: Floats | None = None  # taken in turn, over and over
    answers: Scores | None = None  # [examinee, bank item]; -1 where missing
    ids: tuple[str, ...] = ()  # of the people who gave the answers
    impute: bool = False  # simulate the missing answers, rather than avoid those items
    attempts: int = 1  # the most times that someone who does not pass sits the test

    @property
    def are_real(self) -> bool:
        """Whether these are people's real answers, as in a post hoc study."""
        return self.answers is not None

    def share_between(self, low: float, high: float) -> float:
        if self.thetas is not None:
            return float(((low <= self.thetas) & (self.thetas <= high)).mean())
        normal = NormalDist(self.mean, self.sd)
        return normal.cdf(high) - normal.cdf(low)

    def check_posterior(self, design: Design, user: str) -> None:
        """Refuse examinees whose accuracy `user` could not take from posterior probabilities."""
        if not design.cutscores:
            raise CutscoreError(f"{user} needs a design with a cutscore")
        if self.are_real:
            raise CutscoreError(
                f"{user} needs simulated examinees; in place of examinees.responses give mean and "
                "sd, or a file of θ values such as `cutscore score` writes"
            )
        if self.sd < LEAST_PRIOR_SD:
            raise CutscoreError(f"{user} needs an examinees.sd of at least {LEAST_PRIOR_SD}")
        if (outside := 1 - self.share_between(*design.estimation.range)) > MOST_OUT_OF_RANGE:
            raise CutscoreError(
                f"{user} needs a wider estimation.range: {outside:.0%} of examinees lie outside it"
            )


@dataclass(frozen=True, eq=False)
class Cell:
    """One variant of a study's design, with the truth that it is tried against."""

    design: Design
    written: Mapping[str, Any]  # its settings with their defaults still open
    searched: tuple[Mapping[str, Any], ...] = ()  # if a search chose it, the summaries it tried
    source: BankSource | None = None  # where its bank was read from, with absolute paths
    truth: Truth = NO_DEPARTURE

    def varied(self, key: str, value: Any) -> Self:
        """Return the cell with one dotted key changed, and any defaults that follow from it."""
        written = with_setting(self.written, key, value)
        design = design_from(written, self.design.bank, f"{key} = {value}")
        self.truth.settings.check_times(design, design.bank)
        return type(self)(design, written, source=self.source, truth=self.truth)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings in force, by dotted key."""
        settings = self.design.settings()
        for key in ("admission", "prices"):  # a number for every item
            settings.get("exposure", {}).pop(key, None)
        settings.pop("assembly", None)
        for key, rule in (("selection", self.design.selection), ("stopping", self.design.stopping)):
            settings[key].pop("name", None)
            settings[key]["method"] = rule.label
        if criterion := self.design.selection.table:  # two functions can have one name
            settings["selection"]["table"] = f"checksum {crc32(criterion.values.encode()):08x}"
        settings["selection"].pop("offsets", None)
        settings.get("stages", {}).pop("assembled", None)
        if isinstance(form := settings.get("stages", {}).get("form"), list):
            settings["stages"]["form"] = f"{len(form)} items, {form[0]} to {form[-1]}"
        if isinstance(table := settings.get("sets", {}).get("attributes"), dict):
            settings["sets"]["attributes"] = list(table)  # the names of its columns
        if (scale := self.design.scale) and (thetas := self.design.cutscores):
            settings["scale"]["cutscores"] = [scale.score_at(theta) for theta in thetas]
        truth = self.truth.settings.model_dump(mode="json", exclude_none=True)
        return dotted({"bank": self.written["bank"], **settings, "truth": truth})

    @property
    def without_functions(self) -> dict[str, Any]:
        """`written`, with each of the user's functions replaced by the values that it gave."""
        written = dict(self.written)
        for key, found in FOUND.items():
            if (rule := getattr(self.design, key)).method == CUSTOM:
                stored = rule.model_dump(include={"method", "name", found})
                written[key] = {**written[key], **stored}
        return written


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Variants of a design, called cells, and the examinees who sit them all.

    Attributes:
        cells: Each has a `design`. They are numbered from 1, so `cells[0]` is cell 1.
    """

    name: str
    seed: int
    examinees: Examinees
    cells: tuple[Cell, ...]
    keys: tuple[str, ...] = ()  # the dotted keys that the grid sets
    measures: tuple[Measure, ...] = ()
    matches: tuple[Match, ...] = ()
    error_thetas: tuple[float, ...] = ()  # where the measure `posterior` also gives error rates
    is_trial: bool = False  # a step of a search, which needs only length and accuracy
    files: tuple[tuple[str, str, str], ...] = ()  # each one's role, name and SHA-256; not stored

    def __repr__(self) -> str:
        return f"Study({self.name!r}, {len(self.cells)} cells, {self.examinees.n} examinees)"

    @property
    def has_retakes(self) -> bool:
        return self.examinees.attempts > 1 and not self.is_trial

    @cached_property
    def other_endings(self) -> set[str]:
        """The keys, such as `se`, by which any cell ends a test beside its rule."""
        return {key for cell in self.cells for key in cell.design.stopping.other_endings}

    def index(self, cell: int) -> int:
        """Return where in `cells` the cell with this number is."""
        if not 1 <= cell <= len(self.cells):
            raise CutscoreError(f"there is no cell {cell}; the study has {len(self.cells)}")
        return cell - 1

    @cached_property
    def stored(self) -> bytes:
        """The study as bytes, with all that a worker needs, so that it reads no file."""
        banks = {cell.design.bank for cell in self.cells}
        banks |= {cell.truth.bank for cell in self.cells if cell.truth.bank}
        truths = {t: n for n, t in enumerate(dict.fromkeys(cell.truth for cell in self.cells))}
        return pack_arrays(
            {
                "format": STUDY_FORMAT,
                "name": self.name,
                "seed": self.seed,
                "examinees": vars(self.examinees),
                "banks": sorted(bank.stored for bank in banks),
                "cells": [(cell.design.stored, cell.without_functions) for cell in self.cells],
                "truths": [truth.stored() for truth in truths],
                "truth_of_cell": [truths[cell.truth] for cell in self.cells],
                "is_trial": self.is_trial,
                "keys": self.keys,
                "measures": self.measures,
                "matches": [match.model_dump() for match in self.matches],
                "error_thetas": self.error_thetas,
            }
        )

    @classmethod
    def from_stored(cls, stored: bytes) -> Self:
        parts = unpack_arrays(stored)
        if (version := parts.pop("format")) != STUDY_FORMAT:
            raise CutscoreError(f"a stored study has format {version}; upgrade cutscore")
        banks = {bank.digest: bank for bank in map(Bank.from_stored, parts.pop("banks"))}
        truths = [Truth.from_stored(truth, banks) for truth in parts.pop("truths", ())]
        of_cell = [truths[number] for number in parts.pop("truth_of_cell", ())]
        # A study that was stored before truths were has none.
        of_cell = of_cell or [NO_DEPARTURE] * len(parts["cells"])
        parts["cells"] = tuple(
            Cell(
                Design.from_stored(design, banks[Design.bank_digest(design)]), written, truth=truth
            )
            for (design, written), truth in zip(parts["cells"], of_cell, strict=True)
        )
        parts["examinees"] = Examinees(**parts["examinees"])
        parts["matches"] = tuple(Match(**match) for match in parts["matches"])
        study = cls(**parts)
        vars(study)["stored"] = stored
        return study
