"""Designs and banks, the items withdrawn from them, and the 1EdTech sections that use them."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from hashlib import sha256
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgpack
from cachetools import cached

from cutscore.design.design import Design
from cutscore.design.supply import check_withdrawal, shortfall
from cutscore.irt.linking import are_one_bank
from cutscore_schemas.batches import batched
from cutscore_schemas.caching import SharingCache
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Setting, some_of
from cutscore_workers.errors import NotFoundError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import (
    WORDS_AT_ONCE,
    RedisClient,
    Write,
    plan_and_write,
    write_even_if_full,
)
from cutscore_workers.store.index import Search, SessionIndex
from cutscore_workers.store.usage import UsageCounts

CACHE_BYTES = 256 * 2**20
UNPACKED = 10  # how many times its stored size a design or a bank takes in memory
ITEM_BYTES = 150  # that a design takes for each item of its bank

TRUSTED_SECONDS = 0.25  # how long a worker may go on the withdrawals that it last read
KEEP_SECONDS = 60  # in case a restored store comes back to the same version


class DesignFile(NamedTuple):
    """A design file, as it was when it was read."""

    path: str
    digest: str  # before preparation


class Publication(NamedTuple):
    """What publishing a version did, beside storing it."""

    replaced: Design | None
    inherited: dict[str, set[str]]  # the withdrawals that it took on, by the name that had them
    restored: set[str]

    def withdrawals(self, name: str) -> list[Write]:
        taken_on = set().union(*self.inherited.values())
        return [*_changing("SADD", name, taken_on), *_changing("SREM", name, self.restored)]


class DesignStore:
    """Designs and banks, each stored once under its hash. `get` loads a design by its digest."""

    def __init__(self, redis: RedisClient, index: SessionIndex, usage: UsageCounts) -> None:
        self._redis, self._index, self._usage = redis, index, usage
        self.get = cached(SharingCache(CACHE_BYTES, _parts), str, Lock())(self._load_design)
        self._banks: WeakValueDictionary[str, Bank] = WeakValueDictionary()

    def put(self, design: Design) -> None:
        """Store a design and its bank, without publishing it. A new one takes on withdrawals."""
        is_new = not self._redis.hexists(keys.DESIGNS, design.digest)
        inherited = self._withdrawn_elsewhere(design, _items(design)) if is_new else {}
        withdrawals = Publication(None, inherited, set()).withdrawals(design.name)
        with self._redis.pipeline() as transaction:
            for write in (*_storing(design), *withdrawals):
                transaction.execute_command(*write)
            transaction.execute()

    def publish(
        self,
        design: Design,
        source: DesignFile | None = None,
        restore: bool = False,
        check: Callable[[Design], object] = bool,
    ) -> Publication:
        """Give this design to new sessions that ask for its name. See `publishing.publish`.

        `check` is given the version that would be replaced, and may refuse. With `restore`,
        withdrawals that would be a cause for refusal are undone.
        """
        done = Publication(None, {}, set())

        def writes() -> list[Write]:
            nonlocal done
            last = self.published().get(design.name)
            done = Publication(None, {}, set())
            if last != design.digest:
                done = self._carry_withdrawals(design, self.get(last) if last else None, restore)
            if done.replaced:
                check(done.replaced)
            naming = "HSET", keys.PUBLISHED, design.name, design.digest
            noting = [_noting(source)] if source else []
            return [*_storing(design), *done.withdrawals(design.name), naming, *noting]

        plan_and_write(self._redis, writes)
        return done

    def _carry_withdrawals(self, design: Design, last: Design | None, restore: bool) -> Publication:
        """Find what must be withdrawn from a new version, or refuse it.

        An item that is new to a name brings its withdrawal from any name with the same bank. It
        does so only once, so that it can then be restored here.
        """
        own = self.withdrawn(design.name).intersection(design.item_ids)
        inherited = self._withdrawn_elsewhere(design, {*design.item_ids} - own - _items(last))
        gone = own.union(*inherited.values())
        restored = gone & (_pretest(design) - _pretest(last))
        if restored and not restore:
            raise CutscoreError(
                f"{design.name} was not published, since these pretest items are withdrawn, and "
                f"would get no answers: {some_of(sorted(restored))}. Take them off the list, or "
                "give them again, unscored, by publishing with ",
                Setting("restore", True),
            )
        if gone > restored and (left := shortfall(design, gone - restored)):
            if not restore:
                names = " and ".join([design.name] * bool(own) + [*inherited])
                raise CutscoreError(
                    f"the items withdrawn from {names} would leave this version only {left}. It "
                    "was not published. Add items to it, restore some with `cutscore withdraw "
                    "NAME ITEM… --undo`, or restore all by publishing with ",
                    Setting("restore", True),
                    f": {', '.join(sorted(gone)):.1000}",
                )
            restored = gone
        kept = {name: items - restored for name, items in inherited.items() if items - restored}
        return Publication(last, kept, restored)

    def _withdrawn_elsewhere(self, design: Design, among: set[str]) -> dict[str, set[str]]:
        """Find, by name, which of some items are withdrawn from other names with the same bank."""
        others = self._other_names(design) if among else {}
        with self._redis.pipeline(transaction=False) as reads:
            for name in others:
                reads.smembers(keys.WITHDRAWN + name)
            found = [among.intersection(map(bytes.decode, items)) for items in reads.execute()]
        return {
            name: items
            for (name, digest), items in zip(others.items(), found, strict=True)
            if items and are_one_bank(self._bank_of(digest), design.bank)
        }

    def still_giving(self, design: Design, items: Collection[str]) -> dict[str, list[str]]:
        """Find the other published names with the same bank that give any of these items."""
        is_same, found = cache(partial(are_one_bank, design.bank)), {}
        for name, digest in self._other_names(design).items() if items else ():
            bank = self._bank_of(digest)
            if any(item in bank.index for item in items) and is_same(bank):
                found[name] = sorted((bank.index.keys() & items) - self.withdrawn(name))
        return {name: given for name, given in found.items() if given}

    def _other_names(self, design: Design) -> dict[str, str]:
        return {name: digest for name, digest in self.published().items() if name != design.name}

    def _bank_of(self, digest: str) -> Bank:
        return self._bank(Design.bank_digest(self.stored_design(digest)))

    def successor(self, design: Design) -> Design:
        """Return a newly written design as it must be stored, so that no live standard moves."""
        return design.succeeding(self._versions_in_force(design.name))

    def remember(self, source: DesignFile) -> None:
        """Note what a file holds, without publishing it."""
        write_even_if_full(self._redis, [_noting(source)])

    def last_digest_of(self, path: str) -> str | None:
        """Return what a design file held when it was last published or remembered."""
        digest = self._redis.hget(keys.SOURCES, os.fsencode(path))
        return digest.decode() if digest else None

    def withdrawn(self, name: str) -> set[str]:
        """Read the items that are withdrawn from every version of this name."""
        return {item.decode() for item in self._redis.smembers(keys.WITHDRAWN + name)}

    def in_use(self, name: str | None = None) -> list[str]:
        """List the digests of the designs that have open sessions, or of those with this name."""
        stored = [digest.decode() for digest in self._redis.hkeys(keys.DESIGNS)]
        found = []
        for digest in self._usage.unfinished(stored):  # which spares most of them a search
            entry = next(self._index.find(Search(design=digest, status="open")), None)
            if entry and (name is None or self._index.is_of_design(entry, name)):
                found.append(digest)
        return found

    def published(self) -> dict[str, str]:
        """Map each published name to the digest that it stands for."""
        names = self._redis.hgetall(keys.PUBLISHED)
        return {name.decode(): digest.decode() for name, digest in sorted(names.items())}

    def resolve(self, name_or_digest: str) -> Design:
        return self.get(self.digest_of(name_or_digest))

    def digest_of(self, name_or_digest: str) -> str:
        """Look up a name, or confirm a digest. A digest wins, so no name can stand in for one."""
        with self._redis.pipeline(transaction=False) as reads:
            reads.hexists(keys.DESIGNS, name_or_digest).hget(keys.PUBLISHED, name_or_digest)
            is_digest, named = reads.execute()
        if not is_digest and named is None:
            raise NotFoundError(f"no design is published as {name_or_digest!r}")
        return name_or_digest if is_digest else str(named.decode())

    def stored_design(self, digest: str) -> bytes:
        return self._read(keys.DESIGNS, "design", digest)

    def stored_bank(self, digest: str) -> bytes:
        return self._read(keys.BANKS, "bank", digest)

    def all_stored(self) -> Iterator[bytes]:
        return (stored for _, stored in self._redis.hscan_iter(keys.DESIGNS, count=100))

    def _versions_in_force(self, name: str) -> Iterator[Design]:
        """Yield the published version or, for a name that only sections use, each stored one."""
        if digest := self.published().get(name):
            yield self.get(digest)
            return
        for stored in self.all_stored():
            if name.encode() in stored and msgpack.unpackb(stored).get("name") == name:
                yield self.get(sha256(stored).hexdigest())

    def _load_design(self, digest: str) -> Design:
        stored = self.stored_design(digest)
        return Design.from_stored(stored, self._bank(Design.bank_digest(stored)))

    def _bank(self, digest: str) -> Bank:
        if (bank := self._banks.get(digest)) is None:
            bank = self._banks[digest] = Bank.from_stored(self.stored_bank(digest))
        return bank

    def _read(self, key: str, kind: str, digest: str) -> bytes:
        stored = self._redis.hget(key, digest)
        if stored is None:
            raise NotFoundError(f"the store has no {kind} {digest!r:.80}")
        if sha256(stored).hexdigest() != digest:
            raise CutscoreError(f"the stored {kind} {digest} does not match its hash")
        return stored


class Withdrawals:
    """Items that may no longer be issued.

    They are kept by the design's name, so that publishing it again never brings one back.
    """

    def __init__(self, redis: RedisClient, designs: DesignStore) -> None:
        self._redis, self._designs = redis, designs

    def items(self, design: Design) -> tuple[str, ...]:
        """List the withdrawn items that are in this version of the design."""
        items = self._designs.withdrawn(design.name)
        return tuple(sorted(item for item in items if item in design.pool.index))

    def version(self) -> bytes | None:
        """Read a value that changes with every withdrawal and restoration, on any design."""
        return self._redis.get(keys.CHANGES)

    def withdraw(self, design: Design, items: Sequence[str], undo: bool = False) -> None:
        """Withdraw items or restore them, and wait until every worker knows.

        Restoring one reaches no session that has recorded its withdrawal.
        """
        # An item can be restored even if it has since left the bank.
        known = self._designs.withdrawn(design.name) if undo else set()
        design.pool.check_items("items", (item for item in items if item not in known))
        if not items:
            return

        def writes() -> list[Write]:
            if not undo:
                self._check(design.name, set(items))
            return _changing("SREM" if undo else "SADD", design.name, items)

        plan_and_write(self._redis, writes)
        time.sleep(TRUSTED_SECONDS)

    def _check(self, name: str, items: set[str]) -> None:
        """Refuse to leave the published version, or one with open sessions, unable to finish."""
        before = self._designs.withdrawn(name)

        def is_affected(version: Design) -> bool:
            return any(item in version.pool.index for item in items - before)

        published = self._designs.published().get(name)
        if published and is_affected(version := self._designs.get(published)):
            check_withdrawal(version, before | items)
        for version in filter(is_affected, map(self._designs.get, self._designs.in_use(name))):
            if version.digest != published and (left := shortfall(version, before | items)):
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


class Sections:
    """The 1EdTech sections that take new sessions."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def open(self, section: str, sent: bytes) -> None:
        with self._redis.pipeline() as writes:
            writes.set(keys.SECTION + section, sent).sadd(keys.SECTIONS, section).execute()

    def close(self, section: str) -> None:
        with self._redis.pipeline() as writes:
            writes.srem(keys.SECTIONS, section).delete(keys.SECTION + section).execute()

    def sent(self, section: str) -> bytes | None:
        """Return what a section was opened with. Release 0.1.0 did not keep that."""
        return self._redis.get(keys.SECTION + section)

    def is_open(self, section: str) -> bool:
        return bool(self._redis.sismember(keys.SECTIONS, section))


def _parts(design: Design) -> list[tuple[object, int]]:
    """List what a cached design holds, with the bytes of each, since designs share banks."""
    bank = design.bank
    return [
        (design, UNPACKED * len(design.stored)),
        (design.pool, ITEM_BYTES * len(bank)),
        (bank, UNPACKED * len(bank.stored)),
    ]


def _storing(design: Design) -> list[Write]:
    return [
        ("HSETNX", keys.BANKS, design.bank.digest, design.bank.stored),
        ("HSETNX", keys.DESIGNS, design.digest, design.stored),
    ]


def _changing(command: str, name: str, items: Collection[str]) -> list[Write]:
    """Add to or remove from the items that are withdrawn from a name."""
    return [
        (command, keys.WITHDRAWN + name, *some) for some in batched(sorted(items), WORDS_AT_ONCE)
    ]


def _items(design: Design | None) -> set[str]:
    return set(design.item_ids if design else ())


def _pretest(design: Design | None) -> set[str]:
    return set(design.pretest.items if design and design.pretest else ())


def _noting(source: DesignFile) -> Write:
    return "HSET", keys.SOURCES, os.fsencode(source.path), source.digest
