"""Unchecked events: plain records of the three events of every answer, for reading millions.

They are several times quicker to read, make and compare than the models. They are derived from the
models, so they have the same fields in the same order, and are read under the same limits.
"""

import sys
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

import msgpack
import msgspec
from pydantic import BaseModel

from cutscore_schemas.session import events
from cutscore_schemas.session.events import Event, build_event
from cutscore_schemas.stored.log import EMPTY, LOG_FORMAT, decode

_FINITE = msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)


class UncheckedEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Has the attributes of an event, and none of its methods."""


def _restated(annotation: Any) -> Any:
    """Return a field's type with its limits as msgspec takes them."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        kind, field = parts
        limits = {key: getattr(limit, key) for limit in field.metadata for key in limit.__slots__}
        return Annotated[kind, msgspec.Meta(**limits)]
    if origin in (Union, UnionType):
        return reduce(or_, map(_restated, parts))
    if origin is tuple:
        return tuple[tuple(map(_restated, parts))]  # type: ignore[misc]
    return Annotated[float, _FINITE] if annotation is float else annotation


def _unchecked(model: type[BaseModel]) -> Any:
    fields = [
        (
            key,
            _restated(Annotated[field.annotation, field] if field.metadata else field.annotation),
            msgspec.NODEFAULT if field.is_required() else field.default,
        )
        for key, field in model.model_fields.items()
        if key != "type"
    ]
    name = model.__name__
    return msgspec.defstruct(
        name, fields, bases=(UncheckedEvent,), tag=name, namespace={"type": name}
    )


ItemAdministered = _unchecked(events.ItemAdministered)
ResponseRecorded = _unchecked(events.ResponseRecorded)
EstimateUpdated = _unchecked(events.EstimateUpdated)


def checked_event(event: Event) -> Event:
    """Return the event itself, checked, given either that or its unchecked form."""
    return build_event(msgspec.to_builtins(event)) if isinstance(event, UncheckedEvent) else event


def fields_of(event: Event) -> dict[str, Any]:
    """Return all the fields of an event, checked or not."""
    return msgspec.to_builtins(event) if isinstance(event, UncheckedEvent) else vars(event)


_UNCHECKED = {kind.__name__: kind for kind in (ItemAdministered, ResponseRecorded, EstimateUpdated)}
# Any other event is only recognised here, and then built as usual.
_KINDS = [
    _UNCHECKED.get(name) or msgspec.defstruct(name, (), tag=name)
    for name in (kind.__name__ for kind in get_args(get_args(Event)[0]))
]
_RECORD: Any = tuple[Literal[LOG_FORMAT], int, bytes, reduce(or_, _KINDS)]  # type: ignore[misc, valid-type]
_read = msgspec.msgpack.Decoder(_RECORD).decode


def skim(records: list[bytes]) -> list[Event]:
    """Read a whole log as `decode` does, but leave the events of answers unchecked.

    Any log that is amiss is left to `decode`, which says what is wrong.
    """
    with suppress(ValueError, TypeError, RecursionError):
        _, positions, links, found = zip(*map(_read, records), strict=True)
        hashes = EMPTY.digest, *[sha256(record).digest() for record in records[:-1]]
        if links == hashes and positions == tuple(range(1, len(records) + 1)):
            return [
                cast(Event, event) if isinstance(event, UncheckedEvent) else _built(record)
                for event, record in zip(found, records, strict=True)
            ]
    return list(decode(records))


def _built(record: bytes) -> Any:
    return build_event(msgpack.unpackb(record, use_list=False)[-1])
