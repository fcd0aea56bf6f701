"""What an examinee is told: the recorded ending, with a score and results by area."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import sqrt
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import cached

from cutscore.design.adjusted import adjusted_design
from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.state import Ending, State
from cutscore.wording import number, number_beside
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.constraints import MAX_AREAS
from cutscore_schemas.session.commands import MAX_TIME_FACTOR
from cutscore_schemas.session.events import Reason, ResultAmended
from cutscore_schemas.validation import MAX_THETA

FEWEST_IN_AREA = 5  # items, for a result
NEAR_Z = 1.5  # standard errors either side of the standard


class AreaResult(NamedTuple):
    area: str
    items: int  # scored items that were answered
    result: Literal["below", "near", "above"] | None  # None if there were too few


class Outcome(NamedTuple):
    """How a test ended.

    Attributes:
        category, label: The decision, counted from 0 and by name. None if none was earned.
        reason: Why the test ended, such as "rule" or "max-items".
        theta, se: The final estimate, and its standard error. None if nothing was answered.
        score: The score to report, which always lies within the category. None unless the
            answers gave the result: so with no result, or with a fail for too few answers.
        areas: For each content `area`, the number of scored `items` and the `result`.
    """

    category: int | None
    label: str | None
    reason: Reason
    theta: float | None
    se: float | None
    score: float | None
    areas: tuple[AreaResult, ...]


def outcome_of(design: Design, state: State) -> Outcome | None:
    """Return a session's outcome of record, or None while it is open."""
    if (ending := state.outcome) is None:
        return None
    areas = area_results(design_of_record(design, state), state)
    return Outcome(*ending, score_of_record(design, state), areas)


def score_of_record(design: Design, state: State) -> float | None:
    """Return a session's score, which it has only if its answers gave its result of record.

    Any other score would be read as a result, or as a near miss.
    """
    if state.outcome is None or is_by_default(design, state, state.outcome) or was_set_aside(state):
        return None
    return reported_score(design_of_record(design, state), state.outcome)


def is_by_default(design: Design, state: State, ending: Ending | Outcome | None) -> bool:
    """Whether the time-out rule gave the lowest category, whatever the answers were."""
    if ending is None or ending.category is None:
        return False
    return ending.reason == "time-limit" and has_too_few(design, state)


def is_set_aside(amendment: ResultAmended) -> bool:
    """Whether an amendment leaves no result, for the sitting to be continued."""
    return amendment.set_aside or amendment.needs_more == "continue"


def was_set_aside(state: State) -> bool:
    """Whether a session's result of record has been set aside."""
    return bool(state.amendments) and is_set_aside(state.amendments[-1])


def has_too_few(design: Design, state: State) -> bool:
    """Whether a session has fewer answers than its time-out rule asks for."""
    return design.pool.count_scored(state.answers[0]) < (design.time.min_answers or 0)


def design_of_record(design: Design, state: State) -> Design:
    """Return a session's design, with any cutscores and parameters that amendments have set."""
    return adjusted_design(design, state.adjustments.parameters, state.adjustments.cutscores)


def reported_score(design: Design, ending: Ending) -> float | None:
    """Return the score that goes with an ending; an int if the scale has no decimals."""
    return reported_scores(design, [ending])[0]


def reported_scores(design: Design, endings: Sequence[Ending | None]) -> list[float | None]:
    """Do as `reported_score` does for many endings, in little more time than for one."""
    scored = {
        at: (ending.theta, -1 if ending.category is None else ending.category)
        for at, ending in enumerate(endings)
        if ending and ending.theta is not None and _is_possible(design, ending)
        if ending.category is not None or not design.cutscores
    }
    if not scored:
        return [None] * len(endings)
    scale, (thetas, categories) = design.reporting_scale, zip(*scored.values(), strict=True)
    scores = scale.scores(thetas, categories, design.cutscores).tolist()
    found = dict(zip(scored, scores if scale.decimals else map(int, scores), strict=True))
    return list(map(found.get, range(len(endings))))


def passing_scores(design: Design) -> list[float]:
    """Return the lowest score that is reported at or above each cutscore."""
    return [lowest for lowest, _ in design.reporting_scale.bands(design.cutscores)[1:]]


def shown_score(design: Design, state: State) -> str:
    """Format a session's score for a person, or return "" if it has none."""
    if (score := score_of_record(design, state)) is None:
        return ""
    design = design_of_record(design, state)
    passing = passing_scores(design)
    # With no scale, the nearest score below a cutscore differs from it in the sixth decimal.
    if not design.scale and (above := round(score + 1e-6, 6)) in passing:
        return f"just under {score_text(design, above)}"
    return score_text(design, score)


def standards_text(design: Design) -> dict[str, str]:
    """Return, for each category but the lowest, the least score that earns it."""
    lowest = (score_text(design, score) for score in passing_scores(design))
    return dict(zip(design.labels[1:], lowest, strict=True))


def score_text(design: Design, score: float) -> str:
    """Format a score. θ gets as many decimals as it needs to be on the side of its decision."""
    if design.scale:
        return number(score, design.scale.decimals)
    return number_beside(score, passing_scores(design))


def time_taken(design: Design, state: State) -> tuple[int, int | None]:
    """Return the ms used up to the last event, and those allowed if there is a limit.

    A time-out is recorded some time after the limit, and that time was of no use to anyone.
    """
    clock, limit_ms = state.clock, design.limits_ms[0]
    if limit_ms is None or not 1 <= clock.time_factor <= MAX_TIME_FACTOR:
        return clock.used_ms, None
    return min(clock.used_ms, allowed_ms := clock.allowed_ms(limit_ms)), allowed_ms


def standard_of(design: Design, ending: Ending | None) -> float:
    """Return the cutscore that areas are held against: the highest passed, or else the lowest."""
    return design.cutscores[max((ending and ending.category) or 0, 1) - 1]


def area_results(design: Design, state: State) -> tuple[AreaResult, ...]:
    """Place each area's answers below, near or above the standard, by z = ℓ′/√I at the standard.

    That score test needs no estimate, so neither a prior nor a perfect pattern distorts it.
    """
    names, areas = _areas(design)
    if not (names and design.cutscores and _is_possible(design, state.outcome)):
        return ()
    first_row, gradient, information = _at_standard(design.bank, standard_of(design, state.outcome))
    answered = defaultdict(list)
    if dropped := state.adjustments.dropped:
        areas = {item: area for item, area in areas.items() if item not in dropped}
    for item, score in zip(*state.answers, strict=False):
        if item in areas and 0 <= score <= design.bank.top_scores[row := design.bank.index[item]]:
            answered[areas[item]].append((gradient[first_row[row] + score], information[row]))
    return tuple(_area_result(name, answered[name]) for name in names)


def _is_possible(design: Design, ending: Ending | None) -> bool:
    """Whether the design could give this ending. A log that is not yet audited may hold any."""
    return ending is None or (
        0 <= (ending.category or 0) <= len(design.cutscores) and abs(ending.theta or 0) <= MAX_THETA
    )


def _area_result(area: str, terms: list[tuple[float, float]]) -> AreaResult:
    if len(terms) < FEWEST_IN_AREA:
        return AreaResult(area, len(terms), None)
    slope, information = map(sum, zip(*terms, strict=True))
    if abs(slope) <= NEAR_Z * sqrt(information):
        return AreaResult(area, len(terms), "near")
    return AreaResult(area, len(terms), "above" if slope > 0 else "below")


@cached(WeakKeyDictionary(), key=lambda design: design)
def _areas(design: Design) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the areas, and each scored item's. With no targets, the bank's column names them."""
    pool, bank = design.pool, design.bank
    scored = [item for item, area in enumerate(pool.areas.tolist()) if area >= 0]
    if design.content.targets:
        return pool.area_names, {bank.ids[i]: pool.area_names[pool.areas[i]] for i in scored}
    column = bank.attributes.get(design.content.attribute.lower(), ("",) * len(bank))
    spelling: dict[str, str] = {}
    areas = {
        bank.ids[i]: spelling.setdefault(column[i].casefold(), column[i])
        for i in scored
        if column[i]
    }
    return (tuple(spelling.values()), areas) if len(spelling) <= MAX_AREAS else ((), {})


@lru_cache(maxsize=32)
def _at_standard(bank: Bank, theta: float) -> tuple[list[int], list[float], list[float]]:
    """Return each item's first row, each row's term of ℓ′, and each item's information."""
    gradient, information = models.curves(bank, theta).gradient, models.information(bank, theta)
    return models.first_rows(bank).tolist(), gradient[:, 0].tolist(), information[:, 0].tolist()
