"""An ended log as one small record, from which its own records come back byte for byte.

The packed record takes the place of the others, in the same list. It has the shape of a first
record in a format of its own, so a release that cannot unpack it says that it is too new, and never
takes the session for absent.

Positions and links are left out, since they follow from the rest. Records of one length mostly have
the same fields in the same places, so they are deflated a column of bytes at a time, and a column
that never varies is kept as one byte.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from io import BytesIO
from itertools import compress, islice, takewhile

import msgpack

from cutscore_schemas.batches import batched
from cutscore_schemas.stored.log import EMPTY, LOG_FORMAT
from cutscore_workers.store import keys
from cutscore_workers.store.commands import READ_BATCH, Change, Commit, RedisClient

PACKED_FORMAT = 100  # far from those of logs
MAX_BYTES = 8 * 2**20  # of a log, as in an export

_FIELDS_4 = b"\x94"  # how MessagePack begins an array of four
_HEADER = _FIELDS_4 + b"".join(map(msgpack.packb, (PACKED_FORMAT, 1, EMPTY.digest)))
_DAMAGE = ValueError, TypeError, LookupError, StopIteration, zlib.error


class Packing:
    """Packs the store's sealed logs in place."""

    def __init__(self, redis: RedisClient, commit: Commit) -> None:
        self._redis, self._commit = redis, commit

    def pack(self, sessions: Sequence[str]) -> None:
        """Replace each of these logs that is sealed by its packed form, even in a full store."""
        with self._redis.pipeline(transaction=False) as reads:
            for session in sessions:  # the seal first, since a sealed log grows no more
                reads.hexists(keys.SEALS, session).lrange(keys.LOG + session, 0, -1)
            held = batched(reads.execute(), 2)
        changes = []
        for session, (is_sealed, records) in zip(sessions, held, strict=True):
            if is_sealed and len(records) > 1 and (packed := pack(records)):
                log = keys.LOG + session
                changes.append(Change(session, records[-1], [("DEL", log), ("RPUSH", log, packed)]))
        self._commit(changes)

    def unpacked(self) -> Iterator[list[str]]:
        """Go through the sealed logs a few at a time, and yield those that are not packed."""
        sealed = (name.decode() for name, _ in self._redis.hscan_iter(keys.SEALS, count=READ_BATCH))
        for batch in batched(sealed, READ_BATCH):
            with self._redis.pipeline(transaction=False) as reads:
                for session in batch:
                    reads.llen(keys.LOG + session)
                lengths = reads.execute()
            yield [session for session, length in zip(batch, lengths, strict=True) if length > 1]


def is_packed(record: bytes) -> bool:
    return record.startswith(_HEADER)


def pack(records: list[bytes]) -> bytes | None:
    """Pack a log. None unless unpacking gives these very records, as with a broken chain."""
    first, *rest = records
    bodies = [
        record.removeprefix(_prefix(position, before))
        for position, (before, record) in enumerate(zip(records, rest, strict=False), 2)
    ]
    by_length: defaultdict[int, list[bytes]] = defaultdict(list)
    for body in bodies:
        by_length[len(body)].append(body)
    tables = {length: b"".join(rows) for length, rows in by_length.items()}
    columns = [table[at::length] for length, table in tables.items() for at in range(length)]
    varies = bytes(column.count(column[0]) < len(column) for column in columns)
    constants = bytes(column[0] for column, v in zip(columns, varies, strict=True) if not v)
    varying = b"".join(compress(columns, varies))
    content = msgpack.packb((list(map(len, bodies)), varies, constants, varying))
    # The first record is apart, so that a search can read it alone.
    packed: bytes = _HEADER + msgpack.packb((zlib.compress(first), zlib.compress(content)))
    return packed if unpack([packed]) == records else None


def unpack(stored: list[bytes]) -> list[bytes]:
    """Return the records of a log as the store holds it. Damage is left for audit to name."""
    if len(stored) != 1 or not is_packed(stored[0]):
        return stored
    try:
        first, content = map(_inflated, msgpack.unpackb(stored[0][len(_HEADER) :]))
        records = [first]
        for position, body in enumerate(_bodies(*msgpack.unpackb(content)), 2):
            records.append(_prefix(position, records[-1]) + body)
    except _DAMAGE:
        return stored
    return records


def first_record(stored: bytes) -> bytes:
    """Return a log's first record, from the first that the store holds."""
    try:
        return (
            _inflated(msgpack.unpackb(stored[len(_HEADER) :])[0]) if is_packed(stored) else stored
        )
    except _DAMAGE:
        return stored


def last_time_ms(stored: bytes) -> int:
    """Return the time of a log's last event, from the last record that the store holds; or 0."""
    try:
        *_, event = msgpack.unpackb(stored)
        if is_packed(stored):
            event = msgpack.unpackb(_last_body(*msgpack.unpackb(_inflated(event[1]))))
        return int(event["time_ms"])
    except _DAMAGE:
        return 0


def _last_body(lengths: list[int], varies: bytes, constants: bytes, varying: bytes) -> bytes:
    """Return the last of `_bodies`, which is the last row of its table, and build no other."""
    counts, length = Counter(lengths), lengths[-1]
    column, passed, count = 0, 0, counts[length]
    for other in takewhile(length.__ne__, counts):
        passed += counts[other] * varies.count(1, column, column + other)
        column += other
    constant = iter(constants[varies.count(0, 0, column) :])
    last_row = iter(varying[passed + count - 1 :: count])
    return bytes([next(last_row if v else constant) for v in varies[column : column + length]])


def _bodies(lengths: list[int], varies: bytes, constants: bytes, varying: bytes) -> list[bytes]:
    if sum(lengths) > MAX_BYTES or min(lengths, default=1) < 1:
        raise ValueError("no log has such lengths")
    rows, flags, constant, column = {}, iter(varies), BytesIO(constants).read, BytesIO(varying).read
    for length, count in Counter(lengths).items():
        table = b"".join(
            [column(count) if v else constant(1) * count for v in islice(flags, length)]
        )
        rows[length] = iter([table[row::count] for row in range(count)])
    return [next(rows[length]) for length in lengths]


def _prefix(position: int, before: bytes) -> bytes:
    return _up_to_the_link(position) + sha256(before).digest()


@lru_cache(maxsize=4096)
def _up_to_the_link(position: int) -> bytes:
    fields: bytes = msgpack.packb((LOG_FORMAT, position, EMPTY.digest))
    return _FIELDS_4 + fields[1 : -len(EMPTY.digest)]


def _inflated(deflated: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(deflated, MAX_BYTES)
    if not inflater.eof:
        raise ValueError("too long, or cut short")
    return inflated
