"""Which items an examinee may still be given, after enemies and exposure control."""

from math import inf

from cutscore.kernels import draws
from cutscore.kernels.blueprints.data import Ranking
from cutscore.kernels.data import (
    ALWAYS,
    FREE,
    NONE,
    OUT_OF_POOL,
    RESERVE,
    WITHHELD,
    CompiledContent,
    Workspace,
)
from cutscore.kernels.jit import entry_point, kernel
from cutscore_schemas.arrays import Chances, Ints, Scores

SMOOTHING = 20  # sessions over which an item's unused exposure is paid out


@kernel
def bar_with_enemies(content: CompiledContent, status: Scores, item: int) -> None:
    """Take an item and its enemies out of the examinee's pool."""
    status[item] = OUT_OF_POOL
    for k in range(content.first_enemy[item], content.first_enemy[item + 1]):
        status[content.enemies[k]] = OUT_OF_POOL


@kernel
def is_eligible(work: Workspace, item: int) -> bool:
    """Whether an item is in the pool and admitted. A refusal is noted, so as to draw only once."""
    if work.status[item] == FREE and not is_admitted(work, item):
        work.status[item] = WITHHELD
    return bool(work.status[item] == FREE)


@kernel
def is_admitted(work: Workspace, item: int) -> bool:
    """Whether exposure control allows an item. Both caps admit by one draw against its chance."""
    if item >= len(work.admission) or work.admission[item] >= work.state.certain:
        return True
    draw = draws.uniform(work.state.stream, draws.ADMISSION, item)
    return bool(draw * ALWAYS < work.admission[item])


@kernel
def first_eligible(work: Workspace, candidates: Ranking, start: int) -> int:
    """Return the first rank from `start` whose item is eligible, or else the number of ranks."""
    while start < len(candidates) and not is_eligible(work, candidates[start]["item"]):
        start += 1
    return start


@kernel
def at_random(work: Workspace, candidates: Ranking) -> int:
    """Draw one of the eligible candidates, each as likely as the next."""
    if first_eligible(work, candidates, 0) == len(candidates):
        return NONE
    index = work.state.length << 32
    while True:
        draw = draws.uniform(work.state.stream, draws.RANDOM_ITEM, index)
        item: int = candidates[int(draw * len(candidates))]["item"]
        if is_eligible(work, item):
            return item
        index += 1


@kernel
def nearest_to_admission(work: Workspace, candidates: Ranking) -> int:
    """Return the rank of the item that came nearest to being admitted, or NONE.

    It is given when an area has no admitted item left. Giving the best item instead would undo the
    cap on just the items that it is there for.
    """
    nearest, least = NONE, inf
    for rank in range(len(candidates) if len(work.admission) else 0):
        item = candidates[rank]["item"]
        if work.status[item] != OUT_OF_POOL:
            draw = draws.uniform(work.state.stream, draws.ADMISSION, item)
            shortfall = draw / (work.admission[item] + 0.5)
            if shortfall < least:
                nearest, least = rank, shortfall
    return nearest


@kernel
def is_counted(work: Workspace) -> bool:
    """Whether so many sessions have been counted that some item is certain of admission.

    Until then, an item that one examinee goes without is of little use to another.
    """
    for chance in work.admission:  # noqa: SIM110  numba has no `any` of a generator
        if chance >= work.state.certain:
            return True
    return False


@kernel
def surcharge(scarce: float, chance: int) -> float:
    """Return what an item's price is multiplied by, which is more the less it has in reserve."""
    return 1 + scarce * min(ALWAYS - chance, RESERVE) * (1 / RESERVE)


def _admit(
    max_rate: float, reserve: int, ended: int, under_way: int, given: Ints, out: Chances
) -> None:
    """Write each item's chance of admission: the cap, plus a part of its unused exposure.

    `given` counts the sessions that have ended. Those still under way may yet use any item, so the
    more of them there are, the nearer every chance stays to the cap itself. With a `reserve`, a
    surcharge evens out an item's use in place of SMOOTHING, and turns nobody away at random.
    """
    sharers, certain = under_way + (1 if reserve else SMOOTHING), ALWAYS - reserve
    allowed, part = max_rate * ended, 1 / sharers
    for item in range(len(out)):
        chance = max_rate + (allowed - given[item]) * part
        by_lot = min(ALWAYS * max(chance, 0.0), certain - 1.0)
        spare = min((chance - 1) * sharers, float(reserve))
        out[item] = int(by_lot if chance < 1 else certain + spare)


admit_by_counts, admit = kernel(_admit), entry_point(_admit)  # for a simulation, and for delivery
