"""What a tuned design must achieve, as requirements on a cell's summary."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cutscore.design.design import Design
from cutscore.design.study import Examinees
from cutscore.studies.posterior import rate_name
from cutscore.studies.standard import STANDARD
from cutscore.studies.strata import Z_95
from cutscore.table import Row
from cutscore.wording import stated, stated_percent
from cutscore_schemas.design.selection import SECONDS
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import Proportion, Section, Theta

ERROR_NAMES = {"false_pass": "False passes", "false_fail": "False fails"}
MOST_THETAS = 20
NEAR, FEWEST_NEAR = 0.75, 0.01  # the share of examinees who must lie this near each cutscore
FLOOR = 0.1  # of a ceiling: keeps the log of a rate finite, and rates far below it from mattering

Ceilings = Annotated[dict[Theta, Proportion], Field(max_length=MOST_THETAS)]


@dataclass(frozen=True)
class RateRequirement:
    """A floor or a ceiling on one of a summary's rates."""

    column: str
    limit: float
    name: str
    is_floor: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.bound}"

    @property
    def bound(self) -> str:
        return f"{'≥' if self.is_floor else '≤'} {stated_percent(self.limit)}"

    def excess(self, row: Row) -> float:
        """Return how far the figure lies on the wrong side of the limit."""
        return float(row[self.column] - self.limit) * (-1 if self.is_floor else 1)

    def shortfall(self, row: Row, margin: float = 0.0, inset: float = 0.0) -> float:
        """Return about log(errors made / errors allowed), with `margin` standard errors added.

        `inset` tightens the limit by so much.
        """
        allowed = 1 - self.limit if self.is_floor else self.limit
        excess = self.excess(row) + inset + margin * row[f"{self.column}_se"]
        return log(1 + max(excess / allowed, -1) / (1 + FLOOR))

    def is_met(self, row: Row) -> bool:
        """Return whether the figure meets the limit, within Monte Carlo error."""
        return bool(self.excess(row) <= Z_95 * row[f"{self.column}_se"])


class Target(Section):
    """The user's limits on errors, and the passing standard that goes with a PCC."""

    pcc: Proportion | None = None
    false_pass: Proportion | None = None
    false_fail: Proportion | None = None
    false_pass_at: Ceilings = Field(default_factory=dict)
    false_fail_at: Ceilings = Field(default_factory=dict)

    minimise: Literal["items", "minutes"] = "items"
    cutscores: tuple[float, ...] = ()  # the design's
    yields_to: tuple[str, ...] = ()  # the errors whose ceilings may move the passing standard
    leeway: float | None = None  # how far they may move its limit; by default, any distance

    @model_validator(mode="after")
    def _limits_both_errors(self) -> Self:
        passes, fails = map(self.ceilings, ERROR_NAMES)
        if not (self.pcc or (passes and fails)):
            why = f", or a test that {'fails' if passes else 'passes'} everyone would do"
            raise ValueError(
                "give a PCC, or ceilings on both false passes and false fails"
                + (why if passes or fails else "")
            )
        return self

    def ceilings(self, error: str) -> list[RateRequirement]:
        """List the ceilings on one kind of error: overall, and then at each θ."""
        name, overall = ERROR_NAMES[error], getattr(self, error)
        return ([RateRequirement(error, overall, name)] if overall else []) + [
            RateRequirement(rate_name(error, theta), limit, f"{name} at θ = {stated(theta)}")
            for theta, limit in sorted(getattr(self, f"{error}_at").items())
        ]

    @property
    def cost(self) -> str:
        """The column of a summary that is to be least."""
        return "minutes" if self.minimise == "minutes" else "atl"

    @property
    def thetas(self) -> tuple[float, ...]:
        """The θ values at which a trial must measure rates."""
        return tuple(sorted({*self.false_pass_at, *self.false_fail_at, *self.cutscores}))

    @cached_property
    def requirements(self) -> list[RateRequirement]:
        return self.accuracy + self.standard

    @cached_property
    def standard(self) -> list[RateRequirement]:
        """The requirements that keep the passing standard: about half pass at each cutscore.

        A PCC is otherwise bought by favouring the commoner category. Ceilings with no PCC set the
        balance of errors themselves.
        """
        limits = []
        for limit, pushed_by, way in zip(STANDARD, ERROR_NAMES, (-1, 1), strict=True):
            if pushed_by not in self.yields_to:
                limits.append(limit)
            elif self.leeway is not None:
                limits.append(limit + way * self.leeway)
        return [
            RateRequirement(
                rate_name("pass_rate", cut), limit, f"Pass rate at θ = {stated(cut)}", limit < 0.5
            )
            for cut in (self.cutscores if self.pcc else ())
            for limit in limits
        ]

    @cached_property
    def accuracy(self) -> list[RateRequirement]:
        """The requirements that the user asked for."""
        needs = [RateRequirement("pcc", self.pcc, "PCC", is_floor=True)] if self.pcc else []
        return needs + [need for error in ERROR_NAMES for need in self.ceilings(error)]

    def check(self, design: Design, examinees: Examinees) -> None:
        """Refuse a target that cannot be measured for this design and these examinees."""
        examinees.check_posterior(design, "tuning")
        (low, high), cutscores = design.estimation.range, design.cutscores
        for theta in self.thetas:
            if not low <= theta <= high:
                raise CutscoreError(f"target: θ = {theta:g} is outside [{low:g}, {high:g}]")
            if theta in self.false_pass_at and theta >= cutscores[-1]:
                raise CutscoreError(f"target: a false pass needs a θ below {cutscores[-1]:g}")
            if theta in self.false_fail_at and theta < cutscores[0]:
                raise CutscoreError(f"target: a false fail needs a θ of at least {cutscores[0]:g}")
        shares = [examinees.share_between(cutscore, inf) for cutscore in cutscores]
        if shares[0] == 0 or shares[-1] == 1:
            raise CutscoreError("tuning needs examinees on both sides of a cutscore")
        for cutscore in cutscores:
            if examinees.share_between(cutscore - NEAR, cutscore + NEAR) < FEWEST_NEAR:
                raise CutscoreError(
                    f"tuning needs examinees near the cutscore {cutscore:g}, to see who passes "
                    f"there, and under {FEWEST_NEAR:.0%} of these lie within {NEAR:g} of it"
                )
        if self.minimise == "minutes" and SECONDS not in design.bank.attributes:
            raise CutscoreError(f"minimising minutes needs a bank with a column {SECONDS}")
