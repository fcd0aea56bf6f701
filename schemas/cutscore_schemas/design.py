"""A test design: a bank, and the rules that select, estimate and stop."""

from functools import cached_property
from hashlib import sha256
from itertools import pairwise
from typing import Annotated, Any, Self

import msgpack
from pydantic import Field, InstanceOf, model_validator

from cutscore_schemas.bank import Bank
from cutscore_schemas.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.estimation import Estimation
from cutscore_schemas.selection import Selection
from cutscore_schemas.stopping import Stopping
from cutscore_schemas.validation import Name, Section, Theta, validate

DESIGN_FORMAT = 1
MAX_CUTSCORES = 20


class Rules(Section):
    name: Name = "exam"
    cutscores: Annotated[tuple[Theta, ...], Field(max_length=MAX_CUTSCORES)] = ()
    labels: tuple[Name, ...] = ()
    selection: Selection = Selection()
    estimation: Estimation = Estimation()
    stopping: Stopping


class DesignFile(Rules):
    """A design as its author writes it."""

    bank: BankSource


class Design(Rules):
    """A design with its bank read, its defaults filled in and its parts checked together."""

    bank: InstanceOf[Bank]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def item_ids(self) -> tuple[str, ...]:
        """Every item that a session can be given."""
        return self.bank.ids

    def settings(self) -> dict[str, Any]:
        """Everything but the bank, with no default left implicit."""
        return self.model_dump(mode="json", exclude={"bank"}, exclude_none=True)

    def revised(self, **sections: Any) -> Self:
        """A checked copy with some top-level keys replaced."""
        return validate(type(self), {**self.settings(), "bank": self.bank, **sections}, self.name)

    @cached_property
    def stored(self) -> bytes:
        """The bytes that the store keeps and the digest covers. They pin the bank's digest."""
        packed: bytes = msgpack.packb(
            {"format": DESIGN_FORMAT, "bank": self.bank.digest, **self.settings()}
        )
        return packed

    @cached_property
    def digest(self) -> str:
        return sha256(self.stored).hexdigest()

    @staticmethod
    def bank_digest(stored: bytes) -> str:
        """Which bank `from_stored` needs."""
        return str(msgpack.unpackb(stored)["bank"])

    @classmethod
    def from_stored(cls, stored: bytes, bank: Bank) -> Self:
        settings = msgpack.unpackb(stored)
        if (version := settings.pop("format")) != DESIGN_FORMAT:
            raise CutscoreError(f"a stored design has format {version}; upgrade cutscore")
        if settings["bank"] != bank.digest:
            raise CutscoreError("a stored design was given a bank other than the one it pins")
        design = validate(cls, {**settings, "bank": bank}, "stored design")
        vars(design)["stored"] = stored  # its identity is the bytes it came from
        return design

    @model_validator(mode="after")
    def _complete_and_check(self) -> Self:
        stopping = self.stopping.completed(len(self.bank))
        vars(self).update(
            labels=self.labels or _usual_labels(len(self.cutscores)),
            selection=self.selection.completed(stopping.usual_aim, stopping.indifference or 0.2),
            estimation=self.estimation.completed(),
            stopping=stopping,
        )
        _check_cutscores(self)
        _check_length(self)
        _check_alt(self)
        _check_log_odds(self)
        return self


def _usual_labels(cutscores: int) -> tuple[str, ...]:
    if cutscores < 2:
        return ("fail", "pass") if cutscores else ()
    return tuple(f"level {category}" for category in range(cutscores + 1))


def _check_cutscores(design: Design) -> None:
    cutscores, delta = design.cutscores, design.stopping.indifference
    low, high = design.estimation.range
    if not cutscores and design.stopping.needs_cutscores:
        raise ValueError(f"cutscores: stopping by {design.stopping.method} needs at least one")
    if not cutscores and design.selection.at in ("cutscore", "midway"):
        raise ValueError(f"cutscores: selection.at = {design.selection.at!r} needs at least one")
    categories = len(cutscores) + 1 if cutscores else 0
    if len(design.labels) != categories or len(set(design.labels)) != categories:
        raise ValueError(f"labels: give {categories} different ones, a label for each category")
    for cutscore in cutscores:
        if not low < cutscore < high:
            raise ValueError(f"cutscores: {cutscore:g} is outside the θ range ({low:g}, {high:g})")
        if cutscore - delta < low or cutscore + delta > high:
            raise ValueError(
                f"stopping.delta: {cutscore:g} ± {delta:g} leaves the θ range [{low:g}, {high:g}]"
            )
    for below, above in pairwise(cutscores):
        if above <= below:
            raise ValueError(f"cutscores: must rise, but {above:g} follows {below:g}")
        if round(above - below - 2 * delta, 9) < 0:
            raise ValueError(
                f"stopping.delta: the indifference regions {below:g} ± {delta:g} "
                f"and {above:g} ± {delta:g} overlap"
            )


def _check_length(design: Design) -> None:
    shortest, longest = design.stopping.shortest, design.stopping.longest
    if longest > len(design.bank):
        raise ValueError(f"stopping.max_items: {longest} exceeds the bank's {len(design.bank)}")
    if shortest > longest:
        raise ValueError(f"stopping.min_items: {shortest} exceeds max_items, {longest}")


def _check_alt(design: Design) -> None:
    if not design.estimation.is_alt:
        return
    method, bank = design.estimation.method, design.bank
    if design.selection.at != "estimate":
        raise ValueError(
            f"estimation.method: {method} only moves the point where the next item is aimed, "
            'so it needs a selection method with at = "estimate"'
        )
    for item, model, u in zip(bank.ids, bank.models, bank.u, strict=True):
        if model != "logistic" or u < 1:
            raise ValueError(
                f"estimation.method: {method} is defined for 1PL to 3PL items; {item} is not one"
            )


def _check_log_odds(design: Design) -> None:
    bank = design.bank
    if design.selection.method == "log-odds" and bank.top_scores.max() > 1:
        raise ValueError(
            "selection.method: log-odds is defined for right/wrong items; "
            f"{bank.ids[bank.top_scores.argmax()]} has partial credit, which kl can use"
        )
