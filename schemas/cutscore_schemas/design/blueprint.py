"""What a test is made of: `[blueprint]`, `[sets]`, `[stages]`, and preparation's `[assembly]`."""

from math import ceil
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cutscore_schemas.design.bank_source import MAX_BANK_ITEMS, FileName
from cutscore_schemas.design.stopping import MAX_TEST_LENGTH, Length
from cutscore_schemas.validation import Name, Number, Section

MAX_RULES = 5000
MAX_CONDITION_LENGTH = 100_000  # room for a list of some thousands of ids
MAX_SHADOW_TESTS = MAX_PRICED_THETAS = 40
MAX_PANELS, MAX_STAGES, MAX_CHOICES, MAX_MODULES = 100, 50, 20, 2000

# A rule has exactly one of these keys.
KINDS = (
    *("count", "percent", "sum", "mean", "size"),
    *("include", "exclude", "enemies", "all_or_none", "order"),
)


def _as_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


_Whole = Annotated[int, Field(strict=True, ge=0, le=10**9)]
_Percent = Annotated[Number, Field(ge=0, le=100)]
_Amount = Annotated[Number, Field(ge=-1e15, le=1e15)]
Counts = Annotated[tuple[_Whole, _Whole], BeforeValidator(_as_range, tuple[int, int] | int)]
Percents = Annotated[
    tuple[_Percent, _Percent], BeforeValidator(_as_range, tuple[float, float] | float)
]
ConditionText = Annotated[str, Field(min_length=1, max_length=MAX_CONDITION_LENGTH)]
SetTable = dict[Name, Annotated[tuple[str, ...], Field(max_length=MAX_BANK_ITEMS)]]


class BlueprintRule(Section):
    """One rule on the scored items of a test, or on its sets. Ranges include both ends."""

    name: Name | None = Field(None, description="What messages and reports call it")
    of: Literal["sets"] | None = Field(None, description="It is about sets, and not items")
    where: ConditionText | None = Field(None, description="Which ones it is about; else all")
    each: Name | None = Field(None, description="A column; the rule holds for each of its values")
    count: Counts | None = None
    percent: Percents | None = None
    sum: Name | None = Field(None, description="A column, whose total lies in `range`")
    mean: Name | None = Field(None, description="A column, whose mean lies in `range`")
    range: tuple[_Amount, _Amount] | None = None
    size: Counts | None = Field(None, description="How many items come from each set that is used")
    include: ConditionText | None = Field(None, description="Every match is given")
    exclude: ConditionText | None = Field(None, description="No match is given")
    enemies: ConditionText | None = Field(None, description="At most one match is given")
    all_or_none: ConditionText | None = Field(None, description="All the matches, or none")
    order: Name | None = Field(None, description="A column, in whose rising order they are given")
    dialect: Literal["TestDesign"] | None = Field(None, description="Read it as that package does")

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def condition(self) -> str | None:
        """The condition that picks what the rule is about."""
        return self.where or self.include or self.exclude or self.enemies or self.all_or_none

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.count or self.percent or self.range or self.size

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        kinds = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            both = f"; {kinds[0]} and {kinds[1]} need a rule each" if kinds else ""
            raise ValueError(f"give exactly one of {', '.join(KINDS)}{both}")
        if (self.range is None) == (self.kind in ("sum", "mean")):
            raise ValueError("sum and mean need range = [least, most], and no other rule takes it")
        if self.where and not self.bounds:
            raise ValueError(f"{self.kind} takes no `where`")
        if self.each and (not self.bounds or self.size):
            raise ValueError(f"{self.kind} takes no `each`")
        _check_range(self.kind, self.bounds)
        return self

    def check_as_written(self) -> None:
        if self.percent and 0 < self.percent[1] < 1:
            low, high = (f"{100 * bound:g}" for bound in self.percent)
            raise ValueError(
                f"percent is out of 100, so write [{low}, {high}]; for under 1%, give a count"
            )


class Blueprint(Section):
    """Rules that every test meets. Loading a design turns its `file` into `rules`."""

    file: FileName | None = Field(None, description="A constraints file in TestDesign's layout")
    rules: Annotated[tuple[BlueprintRule, ...], Field(max_length=MAX_RULES)] = ()

    @property
    def lengths(self) -> list[tuple[int, int]]:
        """The range of each rule that counts all of a test's scored items."""
        return [r.count for r in self.rules if r.count and not (r.of or r.where or r.each)]

    def check_as_written(self) -> None:
        if not (self.file or self.rules):
            raise ValueError("give rules, or a file of them")


class Sets(Section):
    """Passages and case studies, each given as one turn."""

    attribute: Name = Field(description="The bank's column that names each item's set")
    attributes: FileName | SetTable | None = Field(
        None, description="A table of the sets: a file, or the cells of each column"
    )
    size: Counts | None = Field(None, description="How many of a set's items; else all of them")
    standalone: str | None = Field(None, description="The cell, such as 0, of an item in no set")

    def __hash__(self) -> int:
        return hash((self.attribute, self.size))

    @model_validator(mode="after")
    def _has_rising_size(self) -> Self:
        _check_range("size", self.size)
        return self


class Assembly(Section):
    """What a solver found for a blueprint. Arrays are Base64 of little-endian 32-bit integers."""

    prepared_for: Name  # a digest of the bank and the rules, to notice an edit
    lengths: tuple[_Whole, _Whole]  # of the shortest and the longest test, in scored items
    # Those of the two at which percentages hold as written. If it is absent, as it was up to
    # release 0.2.0, no length is steered inside them either.
    inside: Annotated[tuple[_Whole, ...], Field(max_length=2)] | None = None
    forced: Annotated[tuple[Name, ...], Field(max_length=MAX_BANK_ITEMS)] = ()  # into every test
    notes: tuple[str, ...] = ()  # for its author
    # Shadow tests: each is the columns of one whole test that meets every rule.
    witnesses: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_SHADOW_TESTS)]
    prices: Annotated[
        tuple[str, ...], Field(min_length=2, max_length=MAX_PRICED_THETAS)
    ]  # [θ][row]


Items = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_TEST_LENGTH)]
Stage = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_CHOICES)]
Panel = Annotated[tuple[Stage, ...], Field(min_length=1, max_length=MAX_STAGES)]
Thresholds = Annotated[tuple[Number, ...], Field(max_length=MAX_CHOICES)]


class AssembledForm(Section):
    """The form that a solver found."""

    prepared_for: Name  # a digest of all that it was found from, to notice an edit
    items: Items
    gap: Number | None = None  # by what share another may exceed its information, if any may

    def note(self, is_aimed: bool) -> str:
        """Word its gap. A form that `is_aimed` was assembled for `selection.offsets`."""
        aimed = "aimed beside a cutscore by selection.offsets, so that half of those there pass"
        cause, more = (
            aimed if is_aimed else "not proved the best",
            ceil(1000 * (self.gap or 0)) / 10,
        )
        return f"The form is {cause}: another may have up to {more:g}% more information."


class Stages(Section):
    """Modules of given items, one from each stage of a panel. A form is a panel of one module."""

    form: Items | Length | None = Field(None, description="A form's items, or how many to assemble")
    modules: Annotated[dict[Name, Items], Field(max_length=MAX_MODULES)] | None = None
    attribute: Name | None = Field(None, description="The bank's column of each item's modules")
    panels: Annotated[tuple[Panel, ...], Field(min_length=1, max_length=MAX_PANELS)] | None = None
    routing: Literal["information", "theta", "number-correct"] = "information"
    thresholds: Annotated[tuple[Thresholds, ...], Field(max_length=MAX_STAGES)] = Field(
        (), description="For each stage after the first, where each harder module begins"
    )
    forbidden: Annotated[tuple[tuple[Name, Name], ...], Field(max_length=10 * MAX_MODULES)] = Field(
        (), description="Pairs of a module and one that may not follow it"
    )
    turn: Literal["module", "item"] = Field("module", description="How much is issued at once")
    assembled: AssembledForm | None = None

    def __hash__(self) -> int:
        return hash((self.form, self.attribute, self.panels))

    @property
    def is_routed(self) -> bool:
        """Whether any stage offers a choice."""
        return any(len(stage) > 1 for panel in self.panels or () for stage in panel)

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if sum(given is not None for given in (self.form, self.modules, self.attribute)) != 1:
            raise ValueError("give exactly one of form, modules and attribute")
        if self.form and self.panels:
            raise ValueError("a form takes no panels; for several forms, give each as a module")
        if not (self.form or self.panels):
            raise ValueError('modules need panels, such as [[["start"], ["easy", "hard"]]]')
        if self.routing != "information" and not self.is_routed:
            raise ValueError("routing: no stage has more than one module to choose from")
        if bool(self.thresholds) == (self.routing == "information"):
            raise ValueError('routing by "theta" or "number-correct" takes thresholds; no other')
        if self.assembled and not isinstance(self.form, int):
            raise ValueError("assembled: it belongs with a form of so many items; remove it")
        return self


def _check_range(key: str, bounds: tuple[float, float] | None) -> None:
    if bounds and bounds[0] > bounds[1]:
        raise ValueError(f"{key}: the least, {bounds[0]:g}, exceeds the most, {bounds[1]:g}")
