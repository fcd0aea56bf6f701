"""The `[stopping]` table. A rule holds a statistic for each cutscore against two bounds."""

from collections.abc import Callable
from math import ceil, inf, log
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.selection import HalfWidth
from cutscore_schemas.validation import Count, Name, Number, Positive, Proportion, Section

MAX_TEST_LENGTH = 2000
USUAL_DELTA = 0.2
ENOUGH_ITEMS = 20  # to outweigh the prior, or a run of lucky guesses

Length = Annotated[Count, Field(le=MAX_TEST_LENGTH)]
Cost = Annotated[Number, Field(ge=1, le=1e7)]
Probability = Annotated[Number, Field(ge=0, le=1)]


class Bounds(NamedTuple):
    """Below `lower` fails and above `upper` passes. A forced decision passes from `middle` up."""

    lower: float
    middle: float
    upper: float


class Rule(Section):
    statistic: ClassVar[str] = "distance from the cutscore in standard errors"
    needs_cutscores: ClassVar[bool] = True
    needs_estimate: ClassVar[bool] = True
    needs_posterior: ClassVar[bool] = False
    usual_aim: ClassVar[str] = "estimate"
    usual_min_items: ClassVar[int] = 1

    method: str
    min_items: Length | None = None
    max_items: Length | None = None
    se: Positive | None = None  # a standard error that ends a test whatever the statistic says
    min_information: Positive | None = None  # a test ends when no item left has this much

    def check_as_written(self) -> None:
        if self.min_information and not self.min_items and self.method != "fixed":
            raise ValueError(
                "min_information needs min_items, since one unlucky answer can move the estimate "
                f"to where no item is informative; {ENOUGH_ITEMS} is usual before a decision"
            )

    @property
    def label(self) -> str:
        """What logs and reports call it."""
        return self.method

    @property
    def basis(self) -> str:
        """The name under which the engine has this rule's statistic."""
        return self.method

    @property
    def other_endings(self) -> dict[str, float]:
        """The settings that end a test beside the rule itself, by key."""
        endings = {"se": self.se, "min_information": self.min_information}
        return {key: value for key, value in endings.items() if value}

    @property
    def shortest(self) -> int:
        return self.min_items or min(self.usual_min_items, self.longest)

    @property
    def longest(self) -> int:
        return self.max_items or MAX_TEST_LENGTH

    @property
    def fewest_to_force(self) -> int:
        """The fewest items that earn a category when exclusions or withdrawals empty the pool."""
        return min(max(self.shortest, ENOUGH_ITEMS), ceil(self.longest / 2))

    @property
    def indifference(self) -> float:
        """The half-width of the region around a cutscore in which either decision will do."""
        return 0.0

    @property
    def target_se(self) -> float:
        """The standard error that the rule itself stops at, or 0."""
        return 0.0

    def bounds(self, answers: int) -> Bounds:
        """The bounds in force after so many scored answers."""
        return Bounds(-inf, 0.0, inf)

    def completed(self, balanced: int, compatible: int) -> Self:
        """Return a copy with the length limits filled in, as the blueprint and enemies allow."""
        longest = self.max_items or max(balanced, self.min_items or 1)
        shortest = self.min_items or min(self.usual_min_items, longest, compatible)
        rule = self.model_copy(update={"min_items": shortest, "max_items": longest})
        return rule.model_copy(update={"min_items": rule.shortest})  # a rule may demand more


class LikelihoodRatio(Rule):
    """Wald's SPRT, and the generalized likelihood ratio, which shares its bounds."""

    statistic = "log likelihood ratio"
    needs_estimate = False
    usual_aim = "cutscore"

    method: Literal["sprt", "glr"]
    delta: HalfWidth = USUAL_DELTA
    alpha: Proportion = 0.05
    beta: Proportion = 0.05

    def check_as_written(self) -> None:
        super().check_as_written()
        if self.alpha + self.beta >= 1:
            raise ValueError("alpha + beta must be below 1, or the two bounds cross")

    @property
    def indifference(self) -> float:
        return self.delta

    def bounds(self, answers: int) -> Bounds:
        lower = log(self.beta) - log(1 - self.alpha)  # Thompson, Eq. 11
        upper = log(1 - self.beta) - log(self.alpha)  # Thompson, Eq. 12
        return Bounds(lower, (lower + upper) / 2, upper)


class ConfidenceInterval(Rule):
    # Early intervals are mostly prior, and would pass a lucky guesser at a low cutscore.
    usual_min_items = ENOUGH_ITEMS

    method: Literal["aci"]
    confidence: Proportion = 0.95

    def bounds(self, answers: int) -> Bounds:
        z = -NormalDist().inv_cdf((1 - self.confidence) / 2)
        return Bounds(-z, 0.0, z)


class FixedLength(Rule):
    needs_cutscores = False

    method: Literal["fixed"]
    max_items: Length

    def check_as_written(self) -> None:
        super().check_as_written()
        for key in self.other_endings:
            raise ValueError(f"a fixed test never stops early, so it takes no {key}")

    @property
    def shortest(self) -> int:
        return max(self.min_items or 0, self.max_items)


class Precision(Rule):
    needs_cutscores = False

    method: Literal["precision"]
    se: Positive

    @property
    def other_endings(self) -> dict[str, float]:
        return {key: value for key, value in super().other_endings.items() if key != "se"}

    @property
    def target_se(self) -> float:
        return self.se


class Optimal(Rule):
    """Bounds on the posterior probability of passing. Preparation finds them from the two costs."""

    statistic = "probability of being above the cutscore"
    needs_estimate = False
    needs_posterior = True
    usual_min_items = ENOUGH_ITEMS  # early on, the posterior is mostly prior

    method: Literal["optimal"]
    population: Prior | None = None  # the posterior's prior; with none, that of the estimator
    false_pass_cost: Cost | None = None  # in items
    false_fail_cost: Cost | None = None
    threshold: Proportion | None = None  # of a forced decision
    boundaries: tuple[tuple[Probability, Probability], ...] | None = None  # by scored answers

    def check_as_written(self) -> None:
        super().check_as_written()
        costs = {self.false_pass_cost is None, self.false_fail_cost is None}
        found = {self.threshold is None, self.boundaries is None}
        if costs & found:
            raise ValueError(
                "give either false_pass_cost and false_fail_cost, or threshold and boundaries"
            )
        for answers, (lower, upper) in enumerate(self.boundaries or (), 1):
            if not lower <= (self.threshold or 0) <= upper:
                raise ValueError(f"boundaries: pair {answers} must lie either side of threshold")

    def bounds(self, answers: int) -> Bounds:
        fp, ff = self.false_pass_cost or 1, self.false_fail_cost or 1
        lower, upper = -inf, inf
        if self.boundaries and 0 < answers <= len(self.boundaries):
            lower, upper = self.boundaries[answers - 1]
        return Bounds(lower, self.threshold or fp / (fp + ff), upper)


_BASES: dict[str, type[Rule]] = {
    "sprt": LikelihoodRatio,
    "glr": LikelihoodRatio,
    "aci": ConfidenceInterval,
    "posterior": Optimal,
}


def _as_in_basis(name: str) -> Any:
    return property(lambda rule: getattr(_BASES[rule.on], name))


class CustomBounds(Rule):
    """A user's own bounds at each length, on the statistic of another rule."""

    statistic = _as_in_basis("statistic")
    needs_estimate = _as_in_basis("needs_estimate")
    needs_posterior = _as_in_basis("needs_posterior")
    usual_aim = _as_in_basis("usual_aim")
    usual_min_items = _as_in_basis("usual_min_items")

    method: Literal["custom"]
    name: Name
    on: Literal["sprt", "glr", "aci", "posterior"]
    delta: HalfWidth | None = None
    population: Prior | None = None  # as for `Optimal`
    threshold: Number | None = None  # of a forced decision
    boundaries: tuple[tuple[Number, Number], ...] = ()  # by scored answers
    function: SkipJsonSchema[Callable[..., Any] | None] = Field(None, exclude=True)  # until loaded

    def check_as_written(self) -> None:
        super().check_as_written()
        if self.delta and _BASES[self.on] is not LikelihoodRatio:
            raise ValueError(f"bounds on {self.on} take no delta; only those on sprt and glr do")
        if self.population and not self.needs_posterior:
            raise ValueError(f"bounds on {self.on} take no population; only those on posterior do")

    @property
    def label(self) -> str:
        return f"custom {self.name}"

    @property
    def basis(self) -> str:
        return self.on

    @property
    def indifference(self) -> float:
        return self.delta or 0.0

    def bounds(self, answers: int) -> Bounds:
        is_listed = 0 < answers <= len(self.boundaries)
        lower, upper = self.boundaries[answers - 1] if is_listed else (-inf, inf)
        return Bounds(lower, self.threshold or 0.0, upper)

    def completed(self, balanced: int, compatible: int) -> Self:
        even = 0.5 if self.needs_posterior else 0.0
        usual = {
            "delta": self.delta or USUAL_DELTA if _BASES[self.on] is LikelihoodRatio else None,
            "threshold": even if self.threshold is None else self.threshold,
        }
        return super().completed(balanced, compatible).model_copy(update=usual)


Stopping = Annotated[
    LikelihoodRatio | ConfidenceInterval | FixedLength | Precision | Optimal | CustomBounds,
    Field(discriminator="method"),
]
