"""The `[bank]` table of a design: where the items come from."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    field_validator,
    model_validator,
)

from cutscore_schemas.cells import names_rows, parse_number
from cutscore_schemas.validation import Count, Number, Positive, Section, Seed

MAX_BANK_ITEMS = 100_000
ATTRIBUTE_ROLES = ("enemies", "content", "seconds")  # the attributes that are read by name
FILE_KEYS = ("file", "attributes", "sfile")  # the keys of `[bank]` that name a file


class Normal(Section):
    mean: Number = 0.0
    sd: Annotated[Number, Field(ge=0)] = 1.0


class Recipe(Section):
    """A synthetic 3PL bank. The defaults are those of Thompson's study."""

    n: Annotated[Count, Field(le=MAX_BANK_ITEMS)] = 400
    seed: Seed = 1
    a: Normal = Normal(mean=1, sd=0.2)
    b: Normal = Normal()
    c: Annotated[Number, Field(ge=0, lt=1)] = 0.25


def _as_records(items: Any) -> Any:
    """Turn a dict of columns or a data frame into a dict for each row. Leave anything else."""
    if hasattr(items, "reset_index") and hasattr(items, "columns"):
        # pandas has several missing values of its own, and may keep the ids in its index.
        items = items.astype(object).where(items.notna(), None)
        items = (
            items.reset_index(names=items.index.name or "") if names_rows(items.index) else items
        )
    if hasattr(items, "columns"):
        items = {name: items[name] for name in getattr(items, "column_names", items.columns)}
    if not isinstance(items, Mapping):
        return items
    columns = {str(name): _as_list(name, column) for name, column in items.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths!r:.300}")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_list(name: object, column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    if not isinstance(column, list | tuple | range):
        raise ValueError(f"column {name} must hold a value for each item")
    return list(column)


def _as_file_name(name: Any) -> Any:
    name = fspath(name) if isinstance(name, PathLike) else name
    if hasattr(name, "columns"):
        raise ValueError("expected a file's name, got a data frame")
    # In double quotes, the Windows path items\bank.csv holds a backspace.
    if isinstance(name, str) and set(name) & set("\b\t\n\f\r"):
        raise ValueError(f"{name!r:.60} holds a control character; in a path, write / for each \\")
    return name


FileName = Annotated[str, Field(pattern=r"^[^\x00]+$"), BeforeValidator(_as_file_name)]
Records = Annotated[
    tuple[dict[str, Any], ...], Field(max_length=MAX_BANK_ITEMS), BeforeValidator(_as_records)
]
FileOrTable = Annotated[
    Annotated[FileName, Tag("[file]")] | Annotated[Records, Tag("[table]")],
    Discriminator(lambda value: "[file]" if isinstance(value, str | PathLike) else "[table]"),
]
LayoutName = Annotated[
    Literal[
        "table", "bilog", "catr", "concerto", "irtpro", "irtq", "mirt", "naep", "promis", "tam",
        "testdesign", "timss", "winsteps",
    ],
    BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name),
]  # fmt: skip
ModelName = Annotated[
    Literal["GRM", "GPCM", "PCM"],
    BeforeValidator(lambda name: name.upper() if isinstance(name, str) else name),
]


def _as_roles(columns: dict[str, str]) -> dict[str, str]:
    for role in columns.keys() - ATTRIBUTE_ROLES:
        if not re.fullmatch(r"id|model|cats|[abcdu]|(a|ak|b|d|par|tau)\d{1,3}", role):
            raise ValueError(
                f"no role {role!r:.40}; the roles are id, model, a, b, c, u, d, cats, b1…, tau1…, "
                f"d1…, par1…, {', '.join(ATTRIBUTE_ROLES)}"
            )
    return columns


def _as_padding(value: object) -> object:
    """Read the number in an option's text."""
    number = parse_number(value) if isinstance(value, str) else None
    return value if number is None else number


class BankSource(Section):
    """Where the items come from, and how to read them."""

    file: FileName | None = Field(None, description="A table of item parameters, or a workbook")
    items: Records | None = Field(None, description="The items themselves, instead of a file")
    recipe: Recipe | None = None
    D: Positive | None = Field(None, description="1 for the logistic metric, 1.702 for the normal")
    attributes: FileOrTable | None = Field(None, description="More columns, matched by id")
    layout: LayoutName | None = Field(None, description="Whose layout it is, if that is ambiguous")
    sheet: str | None = Field(None, description="Which sheet of a workbook holds the items")
    model: ModelName | None = Field(
        None, description="The model of items that have several thresholds and name none"
    )
    columns: Annotated[dict[str, str], AfterValidator(_as_roles)] = Field(
        {}, description='The column for id, a, b, enemies, …; "" for none'
    )
    keep: tuple[str, ...] | None = Field(
        None, max_length=300, description="Columns that are no parameter, to keep as attributes"
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark, where an attribute such as 1,480 leaves it open"
    )
    steps: Literal["add", "subtract", "thresholds"] | None = Field(
        None, description="Whether steps are added to the location, subtracted, or stand alone"
    )
    padding: Annotated[Number | Literal["none"] | None, BeforeValidator(_as_padding)] = Field(
        None, description='The number written for a step that an item lacks, or "none"'
    )
    title_rows: Count | None = Field(None, description="Rows at the top that hold no item")
    where: str | None = Field(None, description='Which rows to read, as in booklet == "blue"')
    skip_uncalibrated: StrictBool | None = Field(
        None, description="Leave out rows with no parameters"
    )
    sfile: FileName | None = Field(None, description="The thresholds that go with a Winsteps IFILE")
    uscale: Number | None = Field(None, description="The USCALE that Winsteps was run with")
    umean: Number | None = Field(None, description="The UMEAN that Winsteps was run with")

    @property
    def files(self) -> dict[str, str]:
        """The name of each file that is to be read, by its key."""
        return {key: name for key in FILE_KEYS if isinstance(name := getattr(self, key), str)}

    @model_validator(mode="before")
    @classmethod
    def _takes_a_frame_as_its_file(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and hasattr(keys.get("file"), "columns") and "items" not in keys:
            return {"items" if key == "file" else key: value for key, value in keys.items()}
        return keys

    @field_validator("uscale")
    @classmethod
    def _is_a_unit(cls, uscale: float | None) -> float | None:
        if uscale is not None and abs(uscale) < 1e-6:
            raise ValueError("a logit cannot be 0 units")
        return uscale

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.file, self.items, self.recipe)) != 1:
            raise ValueError("give exactly one of file, items and recipe")
        if self.recipe and self.model_dump(exclude_defaults=True, exclude={"recipe", "D"}):
            raise ValueError("a recipe takes no other key than D")
        return self
