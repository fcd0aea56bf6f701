"""The base of every settings table, and pydantic's findings put in the user's terms."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from cutscore_schemas.errors import CutscoreError

MAX_THETA = 20

# Strict, so that `true` is never read as 1.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Proportion = Annotated[Number, Field(gt=0, lt=1)]
Theta = Annotated[Number, Field(ge=-MAX_THETA, le=MAX_THETA)]
Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Name = Annotated[str, Field(min_length=1, max_length=200)]

ModelT = TypeVar("ModelT", bound=BaseModel)


class Section(BaseModel):
    """A table of settings that a user writes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        for key in table:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
        return {key: _plain(value) for key, value in table.items()}


def _plain(value: Any) -> Any:
    """One of numpy's numbers as Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def whole_number(value: object, what: str = "a score") -> int:
    """Takes True, 1.0 and numpy's numbers, as scores often come, but never rounds."""
    number = value if type(value) is int else _plain(value)
    if isinstance(number, int) or (isinstance(number, float) and number.is_integer()):
        return int(number)
    raise CutscoreError(f"{what} must be a whole number, got {value!r:.60}")


def expect(kind: type, value: object, remedy: str) -> None:
    """For the arguments of public functions, where a path or a dict is an easy slip."""
    if not isinstance(value, kind):
        raise CutscoreError(f"expected a {kind.__name__}, got {value!r:.60}; {remedy}")


def suggest(word: object, known: Iterable[str]) -> str:
    """The nearest known word, or the first few of them when none is near."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(str(word)[:200].lower(), names, n=1):
        return f"did you mean {names[nearest[0]]!r}?"
    shown = list(names.values())[:15]
    return "expected one of " + ", ".join(shown) + (", …" if len(names) > len(shown) else "")


def validate(model: type[ModelT], data: object, source: str) -> ModelT:
    """Build `model` from `data`, or raise one line per fault, each naming `source` and its key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = (f"{source}: {_describe(fault, data)}" for fault in error.errors()[:20])
        raise CutscoreError("\n".join(faults)) from None


def _describe(fault: ErrorDetails, data: Any) -> str:
    keys = []
    for key in fault["loc"]:
        if isinstance(data, Mapping) and key == data.get("method") and key not in data:
            continue  # pydantic's tag for the member of a union, not a key that the user wrote
        if isinstance(key, str) and key.endswith("]") and not isinstance(data, Mapping):
            continue  # likewise, the type of a member that has no tag
        keys.append(f"[{key}]" if isinstance(key, int) else f".{key}")
        data = data.get(key) if isinstance(data, Mapping) else None
    place = "".join(keys).lstrip(".")
    context = fault.get("ctx", {})
    match fault["type"]:
        case "missing":
            return f"{place} is required"
        case "union_tag_not_found":
            return f"{place}.method is required"
        case "union_tag_invalid":
            known = context["expected_tags"].replace("'", "").split(", ")
            return f"{place}.method: unknown {context['tag']!r}; {suggest(context['tag'], known)}"
        case "value_error":
            cause = str(context["error"])
        case "tuple_type":
            cause = f"expected a list, in square brackets, got {fault['input']!r:.60}"
        case "dict_type" | "model_type" | "model_attributes_type":
            cause = f"expected a table of keys, got {fault['input']!r:.60}"
        case _:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, got {fault['input']!r:.60}"
    return f"{place}: {cause}" if place else cause
