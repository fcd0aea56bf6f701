"""Each item's chance of being admitted to a session, under a cap on exposure."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from cutscore.design.design import Design
from cutscore.kernels.data import ALWAYS, RESERVE
from cutscore.kernels.eligibility import admit
from cutscore_schemas.arrays import Chances
from cutscore_schemas.design.constraints import Eligibility
from cutscore_schemas.errors import CutscoreError


def admission_now(
    design: Design,
    ended: int = 0,
    under_way: int | None = None,
    given: Mapping[str, int] | None = None,
    sets: Mapping[str, int] | None = None,
    at_full_cap: float = 0,
) -> str | None:
    """Return the chances that a new session starts with, or None without item eligibility.

    `given` counts, for each item, the sessions among the `ended` that were given it, and `sets`
    does so for each set. A set's chance is that of its first item. `under_way` is None if nobody
    counts sessions.

    Prices may be set for a rate below the cap, to hinder guessers. A session that starts among too
    many others to pay prices has the whole cap, or it would fare worse than under the lottery. So
    each of the ended that was `at_full_cap` is allowed that much more.
    """
    if not isinstance(design.exposure, Eligibility):
        return None
    counts = np.zeros(len(design.bank), np.int64)
    for item, count in (given or {}).items():
        if item in design.bank.index:
            counts[design.bank.index[item]] = count
    counts[design.pool.pretest[design.pool.pretest < len(counts)]] = 0  # they are outside the cap
    if sets and (programme := design.programme):
        firsts = programme.first_items[len(design.item_ids) :]
        counts[firsts] = [sets.get(name, 0) for name in programme.requirements.sets.names]
    chances = np.empty(len(design.bank), np.uint8)
    reserve, others = RESERVE if design.prices else 0, under_way or 0
    cap, rate = design.exposure.max_rate, design.exposure.held_rate
    counts -= int((cap - rate) * at_full_cap)
    admit(rate, reserve, ended, others, counts, chances)
    if under_way != 0 and is_at_full_cap(design, encode_chances(chances)):
        admit(cap, reserve, ended, others, counts + ceil((cap - rate) * ended), chances)
        chances = chances.clip(max=ALWAYS - RESERVE - 1)
    return encode_chances(chances)


def is_at_full_cap(design: Design, admission: str | None) -> bool:
    """Say whether a session with these chances pays none of the prices of a lowered rate."""
    exposure = design.exposure
    is_lowered = isinstance(exposure, Eligibility) and exposure.held_rate < exposure.max_rate
    return is_lowered and bool(decode_chances(design, admission).max() < ALWAYS - RESERVE)


def in_255ths(chances: ArrayLike) -> Chances:
    """Round chances to the one byte each that logs and kernels hold."""
    return np.asarray(np.rint(np.multiply(chances, ALWAYS)), np.uint8)


def encode_chances(chances: Chances) -> str:
    return b64encode(chances.tobytes()).decode()


def decode_chances(design: Design, admission: str | None) -> Chances:
    """Read a session's recorded chances, and check that each item of the bank has one."""
    try:
        chances = _decoded(admission or "")
    except ValueError:
        raise CutscoreError("admission is not Base64") from None
    if len(chances) != len(design.bank):
        raise CutscoreError(
            "item eligibility needs a chance of admission for each item of the bank"
        )
    return chances


@lru_cache(maxsize=4)  # audit and rescoring step through one session several times
def _decoded(admission: str) -> Chances:
    return np.frombuffer(b64decode(admission, validate=True), np.uint8)
