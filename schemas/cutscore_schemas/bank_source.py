"""The `[bank]` table of a design: where the items come from."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cutscore_schemas.validation import Count, Number, Positive, Section, Seed

MAX_BANK_ITEMS = 100_000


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


class BankSource(Section):
    file: str | None = None
    items: tuple[dict[str, Any], ...] | None = None
    recipe: Recipe | None = None
    D: Positive | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.file, self.items, self.recipe)) != 1:
            raise ValueError("give exactly one of file, items and recipe")
        return self
