"""A design's settings: the one shape that its author writes and that is stored."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationInfo, field_validator, model_validator

from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.blueprint import Assembly, Blueprint, Sets, Stages
from cutscore_schemas.design.constraints import Content, Exposure, Pretest, Time
from cutscore_schemas.design.estimation import Estimation, Scale
from cutscore_schemas.design.selection import FOUND, Selection, with_function_named
from cutscore_schemas.design.stopping import Stopping
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_schemas.validation import MAX_THETA, Name, Section, Theta, validate

DESIGN_FORMAT = 1
MAX_CUTSCORES = 20


class Settings(Section):
    """Every table of a design but `[bank]`."""

    name: Name = "exam"
    cutscores: Annotated[tuple[Theta, ...], Field(max_length=MAX_CUTSCORES)] = ()
    labels: tuple[Name, ...] = ()
    selection: Selection = Selection()
    estimation: Estimation = Estimation()
    stopping: Stopping
    content: Content = Content()
    blueprint: Blueprint | None = None
    sets: Sets | None = None
    stages: Stages | None = None
    pretest: Pretest | None = None
    exposure: Exposure | None = None
    time: Time = Time()
    scale: Scale | None = None
    assembly: Assembly | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_cutscores_on_theta(cls, table: Any) -> Any:
        given = table.get("cutscores") if isinstance(table, Mapping) else None
        for cutscore in given if isinstance(given, list | tuple) else ():
            if isinstance(cutscore, int | float) and abs(cutscore) > MAX_THETA:
                raise ValueError(
                    f"cutscores: {cutscore:g} is not on the θ scale, which ends at ±{MAX_THETA}; "
                    "give a reported score as scale.cutscores"
                )
        return table

    @field_validator(*FOUND, mode="before")
    @classmethod
    def _may_be_a_function(cls, section: Any, info: ValidationInfo) -> Any:
        return with_function_named(section, FOUND[str(info.field_name)])


class DesignFile(Settings):
    """A design as its author writes it."""

    bank: BankSource


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse_written(model: type[SettingsT], table: Mapping[str, Any], source: str) -> SettingsT:
    """Check settings as their author wrote them, and fill in the defaults of a new design.

    Stored designs never come this way, so a default that is given here changes none of them.
    """
    table = {key: _with_plain_method(section) for key, section in table.items()}
    return validate(model, _with_lengths(table, source), source)


def check_format(stored: Mapping[str, Any]) -> None:
    """Refuse an unpacked design whose format this release does not know."""
    if (version := stored["format"]) != DESIGN_FORMAT:
        raise NewerReleaseError(f"its design has format {version!r:.20}; upgrade cutscore")


def _with_plain_method(section: Any) -> Any:
    """Take a method in any letter case, since the field writes SPRT and EAP in capitals."""
    method = section.get("method") if isinstance(section, Mapping) else None
    return {**section, "method": method.lower()} if isinstance(method, str) else section


def _with_lengths(table: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    """Fill in the limits on length that a blueprint gives, so that they need not be repeated."""
    stopping, pretest, given = table.get("stopping"), table.get("pretest"), table.get("blueprint")
    if not (given or table.get("sets")) or not isinstance(stopping, Mapping):
        return table
    try:
        blueprint = validate(Blueprint, given, source) if given else Blueprint()
        unscored = validate(Pretest, pretest, source).count if pretest else 0
    except CutscoreError:  # it is reported under its own key
        return table
    if not (counts := blueprint.lengths):
        if stopping.get("max_items") is None and not (table.get("stages") or blueprint.file):
            raise CutscoreError(
                f"{source}: stopping.max_items is required with a blueprint or sets, "
                "unless a rule counts all the items"
            )
        return table
    limits = {"max_items": min(most for _, most in counts) + unscored}
    if stopping.get("method") != "fixed" and (fewest := max(least for least, _ in counts)):
        limits["min_items"] = fewest + unscored
    return {**table, "stopping": limits | {k: v for k, v in stopping.items() if v is not None}}
