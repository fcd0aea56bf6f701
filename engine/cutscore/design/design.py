"""A test design, and the two ways to one: from written settings, and from stored bytes.

    written → defaults → completed → sound → checked → Design → prepared → stored
    stored  →            completed → sound →           Design

Preparation (`cutscore.preparation`) revises a design, adding what a solver or a simulation finds.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgpack
from pydantic import Field

from cutscore.design.checks import check_design
from cutscore.design.draft import (
    Draft,
    asks_for_a_standard,
    can_be_centred,
    completed,
    drafted,
    unbiased_settings,
    without_stale_assembly,
    without_stale_form,
)
from cutscore.design.soundness import check_soundness, check_tables
from cutscore.design.tabulation import tabulated
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.settings import DESIGN_FORMAT, Settings, check_format, parse_written
from cutscore_schemas.errors import CutscoreError, UnusableDesignError
from cutscore_schemas.validation import validate_shape, validate_stored


class Design(Draft):
    """A design with its bank read, its defaults filled in and its parts checked together."""

    opened_from: bytes | None = Field(None, exclude=True, repr=False)  # if it was stored
    # What its author wrote, if it was loaded: all else follows from that, when a study varies it.
    written: dict[str, Any] | None = Field(None, exclude=True, repr=False)
    # By table, the keys that changed with `unbiased_settings`, and the values that they had.
    set_aside: dict[str, dict[str, Any]] = Field({}, exclude=True, repr=False)
    may_centre: bool = Field(False, exclude=True, repr=False)  # never true of a stored design

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def stored(self) -> bytes:
        """The bytes that the store keeps and the digest covers. They pin the bank's digest."""
        if self.opened_from:
            return self.opened_from
        settings = self.settings()
        if self.content.if_short == "give-way":  # which is what its absence means there
            del settings["content"]["if_short"]
        packed: bytes = msgpack.packb(
            {"format": DESIGN_FORMAT, "bank": self.bank.digest} | settings
        )
        return packed

    @cached_property
    def digest(self) -> str:
        return sha256(self.stored).hexdigest()

    @property
    def doubts(self) -> tuple[str, ...]:
        """Where its rules may not do what its author meant."""
        notes = tuple(self.programme.requirements.notes) if self.programme else ()
        unused = "content.if_short is ignored: it is for targets with no blueprint, sets or stages."
        return (*notes, unused) if self._states_if_short and not self.content.if_short else notes

    @property
    def _states_if_short(self) -> bool:
        return "if_short" in (self.written or {}).get("content", {})

    @property
    def notes(self) -> list[str]:
        """What its author should know of its rules, and of what was prepared for them."""
        notes = [*self.doubts, *(self.assembly.notes if self.assembly else ())]
        if self.stages and (form := self.stages.assembled) and form.gap:
            notes.append(form.note(is_aimed=bool(self.selection.offsets)))
        return list(dict.fromkeys(notes))

    def revised(self, bank: Bank | None = None, **sections: Any) -> "Design":
        """Return a copy with another bank or some top-level keys replaced, checked as a new one."""
        return design_from(self.settings() | sections, bank or self.bank, self.name)

    @cached_property
    def with_usual_prior(self) -> "Design":
        """What its written settings meant up to release 0.2.0, when the prior decided unasked."""
        tables = {name: self._dumped({name})[name] | keys for name, keys in self.set_aside.items()}
        return self.revised(**tables) if tables else self

    @cached_property
    def as_first_meant(self) -> "Design":
        """Do as `with_usual_prior` does, and let targets give way unasked, as they also did."""
        if not self.content.if_short or self._states_if_short:
            return self.with_usual_prior
        return self.with_usual_prior.revised(content=dict(self.content) | {"if_short": "give-way"})

    def succeeding(self, earlier: Iterable["Design"]) -> "Design":
        """Return the design to take the place of earlier versions, whose standard it must keep.

        If the usual prior helped them to decide, it goes on doing so until an estimator is named.
        One that is stored as it was written is not centred afterwards.
        """
        for version in earlier if self.set_aside or self.may_centre else ():
            if version == self:
                return version
            kept = "every test", self.with_usual_prior.decided_with_prior
            is_kept = version.decided_with_prior in kept and version.estimation.prior == Prior()
            if self.set_aside and is_kept:
                return self.with_usual_prior
        return self

    def corrected(self, bank: Bank | None = None, **sections: Any) -> "Design":
        """Do as `revised` does, but ask only what a stored design must meet."""
        settings = validate_shape(Settings, self.settings() | sections, self.name)
        try:
            return _sound(completed(drafted(settings, bank or self.bank)))
        except ValueError as error:
            raise CutscoreError(f"{self.name}: {error}") from None

    def model_copy(
        self, *, update: Mapping[str, Any] | None = None, deep: bool = False
    ) -> "Design":
        """Return a checked copy. Pydantic's own would keep the digest, and so the old tables."""
        return self.revised(**update or {})

    @staticmethod
    def bank_digest(stored: bytes) -> str:
        """Return the digest of the bank that `from_stored` needs."""
        check_format(tables := msgpack.unpackb(stored))
        return str(tables["bank"])

    @staticmethod
    def from_stored(stored: bytes, bank: Bank) -> "Design":
        """Open a design as it was accepted, whatever this release would ask of a new one."""
        check_format(tables := msgpack.unpackb(stored))
        del tables["format"]
        if tables.pop("bank") != bank.digest:
            raise CutscoreError("a stored design was given a bank other than the one it pins")
        settings = validate_stored(Settings, tables, "its design")
        try:
            draft = _with_if_short(completed(drafted(settings, bank)), is_stored=True)
            return _sound(draft, opened_from=stored)
        except ValueError as error:
            raise UnusableDesignError(f"its design cannot be run: {error!s:.300}") from None


def design_from(written: Mapping[str, Any], /, bank: Bank, source: str, **origin: Any) -> Design:
    """Complete and check settings as they are written, with `bank` in place of any `[bank]`.

    `source` names the settings in errors.
    """
    tables = {key: value for key, value in written.items() if key != "bank"}
    settings = parse_written(Settings, tables, source)
    try:
        as_written = without_stale_form(drafted(settings, bank))
        draft, set_aside = _unbiased(as_written)
        may_centre = can_be_centred(draft) and not asks_for_a_standard(as_written)
        origin |= {"set_aside": set_aside, "may_centre": may_centre}
        design = _sound(without_stale_assembly(_with_if_short(draft)), **origin)
        check_design(design)
    except ValueError as error:
        raise CutscoreError(f"{source}: " + str(error).replace("\n", f"\n{source}: ")) from None
    return design


def _unbiased(written: Draft) -> tuple[Draft, dict[str, dict[str, Any]]]:
    """Complete a draft so that no prior decides unasked, and return what that has set aside."""
    usual = completed(written)
    if not (changes := unbiased_settings(usual)):
        return usual, {}
    tables = {name: getattr(written, name).model_copy(update=changes[name]) for name in changes}
    unbiased, set_aside = completed(written.replaced(**tables)), {}
    for name in ("estimation", "stopping"):
        now = dict(getattr(unbiased, name))
        set_aside[name] = {key: was for key, was in getattr(usual, name) if was != now[key]}
    return unbiased, set_aside


def _with_if_short(draft: Draft, is_stored: bool = False) -> Draft:
    """Fill in how a completed draft keeps to its targets, if an area could run out when it is due.

    A test that can go on until an area is used up stops there. Where enemies could starve one
    sooner, each test is planned as under a blueprint.
    """
    pool, (shortest, longest), way = draft.pool, draft.scored_lengths, draft.content.if_short
    if len(pool.shares) == 1 or draft.blueprint or draft.sets or draft.stages:
        way = None
    elif way is None or (way == "stop" and not is_stored):
        may_stop = way or (shortest < longest and pool.most_in_balance(longest + 1) <= longest)
        is_sure = pool.is_sure_of_targets(draft.fewest_to_decide if may_stop else longest)
        way = "plan" if not is_sure else "stop" if may_stop else None
        way = "give-way" if way and is_stored else way
    return draft.replaced(content=draft.content.model_copy(update={"if_short": way}))


def _sound(draft: Draft, **origin: Any) -> Design:
    """Make a design of a completed draft, or raise ValueError if the engine could not run it."""
    check_soundness(draft)
    design = Design.of(tabulated(draft), draft.bank, **origin)
    check_tables(design)
    return design
