"""A calibrated item bank, held as columns, and its stored form."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Literal, Self, get_args

import msgpack
import numpy as np

from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.errors import CutscoreError, NewerReleaseError

BANK_FORMAT = 1
_STORED_KEYS = {"format", "D", "id", "model", "a", "b", "c", "u", "attributes"}

Model = Literal["logistic", "GRM", "GPCM"]  # logistic covers the 1PL to the 4PL


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """Items in the order of their file, which is also the order that breaks ties."""

    ids: tuple[str, ...]
    models: tuple[Model, ...]
    a: Floats
    b: Floats  # [item, threshold]; NaN past an item's last threshold
    c: Floats
    u: Floats
    D: float
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # "" where blank
    decimal: str | None = None  # the decimal mark of the user's tables, if given. Not stored.
    has_decimal_commas: bool = False  # in its parameters, so a point is in doubt. Not stored.
    lacks: tuple[str, ...] = ()  # of a and c, those that its table did not give. Not stored.
    id_column: str = ""  # the heading that the ids had, if it was not `id`. Not stored.

    def __post_init__(self) -> None:
        for column in (self.a, self.b, self.c, self.u):
            column.flags.writeable = False  # the digest must stay true
        self._check()

    def _check(self) -> None:
        """Refuse what the kernels cannot run. The readers ask more, and name the cell at fault."""
        columns: list[Sized] = [self.ids, set(self.ids), self.models, *self.attributes.values()]
        columns += [self.a, self.b, self.c, self.u]
        if not self.ids or self.b.ndim != 2 or len(set(map(len, columns))) > 1:
            raise CutscoreError("bank: give each item an id of its own and a value in every column")
        models, tops, slope = np.array(self.models), self.top_scores, self.D * self.a
        is_given = np.arange(self.b.shape[1]) < tops[:, None]
        is_sound = (
            np.isin(models, get_args(Model))
            & (np.isfinite(slope) & (slope > 0))
            & ((self.c >= 0) & (self.c < self.u) & (self.u <= 1))
            & ((tops >= 1) & (tops <= np.where(models == "logistic", 1, np.iinfo(np.int8).max)))
            & (np.isfinite(self.b) == is_given).all(axis=1)
            & ((models != "GRM") | ~(self.b[:, 1:] <= self.b[:, :-1]).any(axis=1))
        )
        if not is_sound.all():
            raise CutscoreError(f"bank: item {self.ids[is_sound.argmin()]} has invalid parameters")

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bank) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Bank({len(self)} items, D={self.D}, digest={self.digest[:12]})"

    @cached_property
    def index(self) -> Mapping[str, int]:
        """Each id's row."""
        return {item: row for row, item in enumerate(self.ids)}

    @cached_property
    def top_scores(self) -> Ints:
        """Each item's highest score."""
        return np.asarray(np.count_nonzero(~np.isnan(self.b), axis=1), dtype=np.int64)

    def only(self, ids: Sequence[str]) -> "Bank":
        """Return a bank of these items, in this order."""
        rows = [self.index[item] for item in ids]
        models = tuple(self.models[row] for row in rows)
        a, b, c, u = (column[rows] for column in (self.a, self.b, self.c, self.u))
        attributes = {name: tuple(v[row] for row in rows) for name, v in self.attributes.items()}
        return Bank(tuple(ids), models, a, b, c, u, self.D, attributes)

    @cached_property
    def stored(self) -> bytes:
        """The bytes that the store keeps and the digest covers."""
        thresholds = [row[:top] for row, top in zip(self.b.tolist(), self.top_scores, strict=True)]
        packed: bytes = msgpack.packb(
            {
                "format": BANK_FORMAT,
                "D": float(self.D),
                "id": self.ids,
                "model": self.models,
                "a": self.a.tolist(),
                "b": thresholds,
                "c": self.c.tolist(),
                "u": self.u.tolist(),
                "attributes": dict(sorted(self.attributes.items())),
            }
        )
        return packed

    @cached_property
    def digest(self) -> str:
        return sha256(self.stored).hexdigest()

    @classmethod
    def from_stored(cls, stored: bytes) -> Self:
        columns = msgpack.unpackb(stored, use_list=False)
        if (version := columns["format"]) != BANK_FORMAT:
            raise NewerReleaseError(f"its bank has format {version!r:.20}; upgrade cutscore")
        if columns.keys() - _STORED_KEYS or set(columns["model"]) - set(get_args(Model)):
            raise NewerReleaseError("its bank has a column or model that is new; upgrade cutscore")
        width = max(map(len, columns["b"]))
        bank = cls(
            ids=columns["id"],
            models=columns["model"],
            a=np.array(columns["a"]),
            b=np.array([row + (np.nan,) * (width - len(row)) for row in columns["b"]]),
            c=np.array(columns["c"]),
            u=np.array(columns["u"]),
            D=columns["D"],
            attributes=columns["attributes"],
        )
        vars(bank)["stored"] = stored  # its identity is the bytes it came from
        return bank
