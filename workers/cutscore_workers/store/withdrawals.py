"""Withdraw items from the designs that share a bank, and keep workers up to date with that."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from cutscore.design.design import Design
from cutscore.design.sufficiency import check_withdrawal, shortfall
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError, Setting
from cutscore_workers.store import keys
from cutscore_workers.store.commands import WORDS_AT_ONCE, RedisClient, Write, plan_and_write

if TYPE_CHECKING:
    from cutscore_workers.store.designs import DesignStore

TRUSTED_SECONDS = 0.25  # how long a worker may go on the withdrawals that it last read
KEEP_SECONDS = 60  # in case a restored store comes back to the same version


class Withdrawals:
    """Items that may no longer be issued.

    They are kept by the design's name, so that publishing it again never brings one back. Each goes
    to all the names that share the bank: to those there are, and to others as they arrive.
    """

    def __init__(self, redis: RedisClient, designs: "DesignStore") -> None:
        self._redis, self._designs = redis, designs

    def items(self, design: Design) -> tuple[str, ...]:
        """List the withdrawn items that are in this version of the design."""
        items = self._designs.withdrawn(design.name)
        return tuple(sorted(item for item in items if item in design.pool.index))

    def version(self) -> bytes | None:
        """Read a value that changes with every withdrawal and restoration, on any design."""
        return self._redis.get(keys.CHANGES)

    def withdraw(
        self, design: Design, items: Sequence[str], undo: bool = False, only_this_name: bool = False
    ) -> list[str]:
        """Withdraw items or restore them, wait until every worker knows, and list the other names.

        Restoring one reaches no session that has recorded its withdrawal, and no other name that
        withdrew it for itself alone.
        """
        # An item can be restored even if it has since left the bank.
        known = self._designs.withdrawn(design.name) if undo else set()
        design.pool.check_items("items", (item for item in items if item not in known))
        others: list[str] = []

        def writes() -> Iterator[Write]:
            others[:] = [] if only_this_name else self._designs.sharing_a_bank(design)
            if undo:
                yield from restoring(design.name, items)
                for name in others:
                    own = map(bytes.decode, self._redis.smembers(keys.UNSHARED + name))
                    yield from restoring(name, set(items).difference(own))
                return
            self._check(design.name, set(items))
            self._check_others(design.name, others, set(items))
            for name in (design.name, *others):
                yield from withdrawing(name, items, is_shared=not only_this_name)

        if items:
            plan_and_write(self._redis, writes)
            time.sleep(TRUSTED_SECONDS)
        return others

    def _check_others(self, asked: str, others: list[str], items: set[str]) -> None:
        try:
            for name in others:
                self._check(name, items)
        except CutscoreError as error:
            raise CutscoreError(
                f"{name} has the same bank, and {error}. Or withdraw from {asked} alone, with ",
                Setting("only_this_name", True),
            ) from None

    def _check(self, name: str, items: set[str]) -> None:
        """Refuse to leave a version that takes sessions, or has open ones, unable to finish."""
        designs, before = self._designs, self._designs.withdrawn(name)

        def is_affected(version: Design) -> bool:
            return any(item in version.pool.index for item in items - before)

        offered = designs.in_force().get(name, [])
        if name not in designs.published():  # a section's id holds its design's digest
            sections = b" ".join(self._redis.smembers(keys.SECTIONS)).decode()
            offered = [digest for digest in offered if digest in sections]
        for version in filter(is_affected, map(designs.get, offered)):
            check_withdrawal(version, before | items)
        for version in filter(is_affected, map(designs.get, designs.in_use(name))):
            if version.digest not in offered and (left := shortfall(version, before | items)):
                raise CutscoreError(
                    f"sessions are open on version {version.digest} of {name}, and that would "
                    f"leave it only {left}. Nothing was withdrawn. Withdraw fewer now, and the "
                    "rest once those sessions have ended"
                )


class RecentWithdrawals:
    """A worker's view of withdrawals, kept up to date with one read for all its designs."""

    def __init__(self, withdrawals: Withdrawals) -> None:
        self._withdrawals = withdrawals
        self._items: dict[str, tuple[str, ...]] = {}
        self._version: bytes | None = None
        self._trusted_until = self._kept_until = 0.0

    def items(self, design: Design) -> tuple[str, ...]:
        if (now := time.monotonic()) >= self._trusted_until:
            if (version := self._withdrawals.version()) != self._version or now > self._kept_until:
                self._items, self._kept_until = {}, now + KEEP_SECONDS
            self._version, self._trusted_until = version, now + TRUSTED_SECONDS
        if (items := self._items.get(design.digest)) is None:
            items = self._items[design.digest] = self._withdrawals.items(design)
        return items


def withdrawing(name: str, items: Collection[str], is_shared: bool = True) -> list[Write]:
    noting = _changing("SREM" if is_shared else "SADD", keys.UNSHARED + name, items)
    return _changing("SADD", keys.WITHDRAWN + name, items) + noting


def restoring(name: str, items: Collection[str]) -> list[Write]:
    forgetting = _changing("SREM", keys.UNSHARED + name, items)
    return _changing("SREM", keys.WITHDRAWN + name, items) + forgetting


def _changing(command: str, key: str, items: Collection[str]) -> list[Write]:
    return [(command, key, *some) for some in batched(sorted(items), WORDS_AT_ONCE)]
