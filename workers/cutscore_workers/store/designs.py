"""Store designs and banks, publish them under names, and keep the 1EdTech sections on them."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgpack
from cachetools import cached

from cutscore.design.design import Design
from cutscore.design.sufficiency import shortfall
from cutscore.irt.linking import are_one_bank
from cutscore_schemas.batches import batched
from cutscore_schemas.caching import SharingCache
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Setting, some_of
from cutscore_workers.errors import NotFoundError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient, Write, plan_and_write, write_even_if_full
from cutscore_workers.store.index import Search, SessionIndex
from cutscore_workers.store.usage import UsageCounts
from cutscore_workers.store.withdrawals import restoring, withdrawing

CACHE_BYTES = 256 * 2**20
UNPACKED = 10  # how many times its stored size a design or a bank takes in memory
ITEM_BYTES = 150  # that a design takes for each item of its bank
MOST_NAMED = 2**16  # designs whose names are remembered


class DesignFile(NamedTuple):
    """A design file, as it was when it was read."""

    path: str
    digest: str  # before preparation
    hashes: str | None = None  # of its bytes, and of each file that it names; 0.2.0 noted none


class Publication(NamedTuple):
    """What publishing a version did, beside storing it."""

    replaced: Design | None
    inherited: dict[str, set[str]]  # the withdrawals that it took on, by the name that had them
    restored: set[str]

    def withdrawals(self, name: str) -> list[Write]:
        taken_on = set().union(*self.inherited.values())
        return [*withdrawing(name, taken_on), *restoring(name, self.restored)]


class DesignStore:
    """Designs and banks, each stored once under its hash. `get` loads a design by its digest."""

    def __init__(self, redis: RedisClient, index: SessionIndex, usage: UsageCounts) -> None:
        self._redis, self._index, self._usage = redis, index, usage
        self.get = cached(SharingCache(CACHE_BYTES, _parts), str, Lock())(self._load_design)
        self._name_and_bank = lru_cache(MOST_NAMED)(self._read_name_and_bank)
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
        """Find, by name, which of some items are withdrawn from the bank under its other names."""
        others = self._others(design) if among else {}
        with self._redis.pipeline(transaction=False) as reads:
            for name in others:
                reads.smembers(keys.WITHDRAWN + name).smembers(keys.UNSHARED + name)
            shared = (every - own for every, own in batched(reads.execute(), 2))
        wanted = (among.intersection(map(bytes.decode, items)) for items in shared)
        found = {name: items for name, items in zip(others, wanted, strict=True) if items}
        return {name: found[name] for name in self.sharing_a_bank(design, found)} if found else {}

    def sharing_a_bank(self, design: Design, among: Collection[str] = ()) -> list[str]:
        """List the other names that have this design's bank, or a recalibrated or partial copy."""
        is_same = cache(lambda bank: are_one_bank(self._bank(bank), design.bank))
        others = self._others(design)
        return [name for name in among or others if any(map(is_same, others[name]))]

    def _others(self, design: Design) -> dict[str, list[str]]:
        """Map every other name to the digests of its banks in force."""
        stored, others = self._readable(), self.in_force()
        others.pop(design.name, None)
        return {name: [stored[d][1] for d in own if d in stored] for name, own in others.items()}

    def in_force(self) -> dict[str, list[str]]:
        """Map each name to its published version or, if only sections use it, each stored one."""
        found: dict[str, list[str]] = {}
        for digest, (name, _) in self._readable().items():
            found.setdefault(name, []).append(digest)
        return found | {name: [digest] for name, digest in self.published().items()}

    def _readable(self) -> dict[str, tuple[str, str]]:
        """Map each stored design to its name and its bank's digest."""
        found = {}
        for digest in sorted(map(bytes.decode, self._redis.hkeys(keys.DESIGNS))):
            with suppress(CutscoreError):  # a damaged one gives no items, and must hold up no other
                found[digest] = self._name_and_bank(digest)
        return found

    def successor(self, design: Design) -> Design:
        """Return a newly written design as it must be stored, so that no live standard moves."""
        return design.succeeding(map(self.get, self.in_force().get(design.name, ())))

    def remember(self, source: DesignFile) -> None:
        """Note what a file holds, without publishing it."""
        write_even_if_full(self._redis, [_noting(source)])

    def last_seen(self, path: str) -> DesignFile | None:
        """Return a design file as it was when it was last published or remembered."""
        noted = self._redis.hget(keys.SOURCES, os.fsencode(path))
        return DesignFile(path, *noted.decode().split(" ")) if noted else None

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

    def _read_name_and_bank(self, digest: str) -> tuple[str, str]:
        tables = msgpack.unpackb(self.stored_design(digest))
        return tables["name"], tables["bank"]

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


def _items(design: Design | None) -> set[str]:
    return set(design.item_ids if design else ())


def _pretest(design: Design | None) -> set[str]:
    return set(design.pretest.items if design and design.pretest else ())


def _noting(source: DesignFile) -> Write:
    return "HSET", keys.SOURCES, os.fsencode(source.path), f"{source.digest} {source.hashes or ''}"
