"""The base of every settings table, and pydantic's findings put in the user's terms."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from cutscore_schemas.errors import CutscoreError, NewerReleaseError, UnusableDesignError

MAX_THETA = 20
MOST_FAULTS = 20  # that one error lists
OPTIONS = "options"  # the source of settings that were given on a command line

# The bounds in a field's type belong to the stored format, so they may widen but never narrow.
# Strict, so that `true` is never read as 1.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Proportion = Annotated[Number, Field(gt=0, lt=1)]
Theta = Annotated[Number, Field(ge=-MAX_THETA, le=MAX_THETA)]
Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Name = Annotated[str, Field(min_length=1, max_length=200)]

# What pydantic finds in data that has gained a key, a choice or a wider bound.
_SIGNS_OF_A_NEWER_RELEASE = {
    *("extra_forbidden", "union_tag_invalid", "literal_error", "too_long", "string_too_long"),
    *("greater_than", "greater_than_equal", "less_than", "less_than_equal"),
}

ModelT = TypeVar("ModelT", bound=BaseModel)


class _UnknownKeyError(ValueError):
    def __init__(self, key: object, known: Iterable[str]) -> None:
        super().__init__(f"unknown key {key!r:.80}; {suggest(key, known)}")
        self.key = key


class Section(BaseModel):
    """A table of settings that a user writes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        fields = cls.model_fields
        for key in table:
            if key not in fields:
                known = [name for name, field in fields.items() if not field.exclude]
                raise _UnknownKeyError(key, known)
        return {key: _plain(value) for key, value in table.items()}

    def check_as_written(self) -> None:
        """Raise ValueError for keys that make no sense together.

        Stored data is never put through this, so it may grow stricter from release to release.
        """


def unknown_part(error: ValidationError) -> str | None:
    """Name what only a later release could have written, if that is why stored data was refused."""
    for fault in error.errors(include_url=False, include_input=False):
        context, keys = fault.get("ctx", {}), fault["loc"]
        if isinstance(unknown := context.get("error"), _UnknownKeyError):
            return repr(".".join(map(str, (*keys, unknown.key))))[:80]
        if fault["type"] in _SIGNS_OF_A_NEWER_RELEASE:
            return repr(context.get("tag") or ".".join(map(str, keys)))[:80]
    return None


def _plain(value: Any) -> Any:
    """Convert one of numpy's numbers to Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def whole_number(value: object, what: str = "a score") -> int:
    """Convert True, 1.0 or one of numpy's numbers to an int, but never round."""
    number = value if type(value) is int else _plain(value)
    if isinstance(number, int) or (isinstance(number, float) and number.is_integer()):
        return int(number)
    raise CutscoreError(f"{what} must be a whole number, got {value!r:.60}")


def expect(kind: type, value: object, remedy: str) -> None:
    """Refuse a public function's argument of the wrong kind, such as a path for a design."""
    if not isinstance(value, kind):
        raise CutscoreError(f"expected a {kind.__name__}, got {value!r:.60}; {remedy}")


def suggest(word: object, known: Iterable[str]) -> str:
    """Name the nearest known word, or the first few of them when none is near."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(str(word)[:200].lower(), names, n=1):
        return f"did you mean {names[nearest[0]]!r}?"
    shown = list(names.values())[:15]
    return "expected one of " + ", ".join(shown) + (", …" if len(names) > len(shown) else "")


def validate(model: type[ModelT], data: object, source: str) -> ModelT:
    """Build `model` from what a user wrote, or raise a line for each fault, naming its key."""
    built = validate_shape(model, data, source)
    if isinstance(built, Section) and (faults := list(_faults_as_written(built, ""))):
        raise CutscoreError("\n".join(f"{source}: {fault}" for fault in faults[:MOST_FAULTS]))
    return built


def validate_shape(model: type[ModelT], data: object, source: str) -> ModelT:
    """Do as `validate` does, but leave out each table's `check_as_written`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:MOST_FAULTS]:
            is_option = source == OPTIONS and len(fault["loc"]) == 1
            faults.append(("--" if is_option else f"{source}: ") + _describe(fault, data))
        raise CutscoreError("\n".join(faults)) from None


def validate_stored(model: type[ModelT], data: object, source: str) -> ModelT:
    """Build a stored design or bank, telling one that is too new from one that was never valid."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        if part := unknown_part(error):
            raise NewerReleaseError(
                f"{source} has {part}, which is new; upgrade cutscore"
            ) from None
        cause = _describe(error.errors()[0], data)
        raise UnusableDesignError(f"{source} cannot be run: {cause:.300}") from None


def _faults_as_written(section: Section, place: str) -> Iterator[str]:
    """Put a table, and every table within it, through `check_as_written`."""
    for key, value in vars(section).items():
        if value is None:  # as most are, and pydantic's `isinstance` is slow
            continue
        if isinstance(value, Section):
            yield from _faults_as_written(value, f"{place}.{key}")
        elif isinstance(value, tuple) and value and isinstance(value[0], Section):
            for number, member in enumerate(value):
                yield from _faults_as_written(member, f"{place}.{key}[{number}]")
    try:
        section.check_as_written()
    except ValueError as error:
        yield f"{place.lstrip('.')}: {error}" if place else str(error)


def _describe(fault: ErrorDetails, data: Any) -> str:
    keys = []
    for key in fault["loc"]:
        method = data.get("method") if isinstance(data, Mapping) else None
        if key == ("custom" if callable(method) else method) and key not in data:
            continue  # pydantic's tag for the member of a union, not a key that the user wrote
        if isinstance(key, str) and key.endswith(("]", "-int")) and not isinstance(data, Mapping):
            continue  # likewise, the type of a member that has no tag
        keys.append(f"[{key}]" if isinstance(key, int) else f".{key:.200}")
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
            tag = context["tag"]
            return f"{place}.method: unknown {tag!r:.80}; {suggest(tag, known)}"
        case "value_error":
            cause = str(context["error"])
        case "tuple_type":
            cause = f"expected a list, in square brackets, got {fault['input']!r:.60}"
        case "model_type" if hasattr(fault["input"], "columns"):
            cause = 'expected a table of keys; give a data frame as its file: {"file": frame}'
        case "dict_type" | "model_type" | "model_attributes_type":
            cause = f"expected a table of keys, got {fault['input']!r:.60}"
        case _:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, got {fault['input']!r:.60}"
    return f"{place}: {cause}" if place else cause
