"""The stored form of amendments, which lie with a log's seal and leave the log as it is.

Each is a record that is chained on from the log's head, with a seal of its own. Whatever keeps,
copies or erases a seal thus does the same to them. They take a seal format of their own, so a
release that cannot read them says that the session is too new, and never shows the old result.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgpack
from pydantic import BaseModel, Field

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import ResultAmended
from cutscore_schemas.stored.log import EMPTY, Head, StoredLog, head_after
from cutscore_schemas.stored.seal import Receipt
from cutscore_schemas.stored.untrusted import unpack

AMENDED = bytes([101])  # far from the formats of seals
MAX_BYTES = 2**21  # so that a session fits in an export's frame


class Seals(NamedTuple):
    """All that is stored as a session's seal."""

    seals: list[bytes]  # the log's, if it has ended, and then each amendment's
    records: list[bytes]  # of the amendments

    def with_amendment(self, record: bytes, seal: bytes) -> bytes:
        """Return what to store once another amendment has been made."""
        stored: bytes = AMENDED + msgpack.packb([[*self.seals, seal], [*self.records, record]])
        if len(stored) > MAX_BYTES:
            raise CutscoreError(f"a session's amendments take at most {MAX_BYTES >> 20} MiB")
        return stored


def unpack_seals(stored: bytes | None) -> Seals:
    if stored is None or not stored.startswith(AMENDED):
        return Seals([] if stored is None else [stored], [])
    with suppress(ValueError, TypeError):
        seals, records = map(list, unpack(stored[1:]))
        if {*map(type, seals + records)} == {bytes} and len(seals) - 1 == len(records) > 0:
            return Seals(seals, records)
    raise CutscoreError("its amendments cannot be read")


def all_records(log: StoredLog) -> list[bytes]:
    """Return a log's records, and then those of its amendments."""
    return log.records + unpack_seals(log.seal).records


def sealed_heads(log: StoredLog, head: Head = EMPTY) -> Iterator[tuple[Head, bytes]]:
    """Yield each seal after the head that it must sign. The log's records follow `head`."""
    seals, amendments = unpack_seals(log.seal)
    for records, seal in zip([log.records, *([one] for one in amendments)], seals, strict=False):
        yield (head := head_after(records, head)), seal


class Amendment(BaseModel):
    """A change to a session's result of record."""

    time: datetime
    by: str
    note: str | None = Field(description="Why, in words that the candidate may be shown.")
    was: str | None = Field(description="The label before it.")
    label: str | None = Field(description="The label after it; null if the result is set aside.")
    receipt: Receipt | None = Field(
        description="Proof of this amendment, and of all before it. "
        "Null if it was made to a session that this one continues, whose own reply has it."
    )


def history(
    session: str, earlier: Sequence[ResultAmended], own: Sequence[ResultAmended], seal: bytes | None
) -> list[Amendment]:
    """Describe a sitting's amendments to a platform, given what is stored as its session's seal."""
    receipts = [Receipt.from_seal(session, each) for each in unpack_seals(seal).seals[1:]]
    return [
        Amendment(
            time=datetime.fromtimestamp(event.time_ms / 1000, UTC),
            receipt=receipt,
            **event.model_dump(include={"by", "note", "was", "label"}),
        )
        for event, receipt in zip([*earlier, *own], [None] * len(earlier) + receipts, strict=False)
    ]
