"""The grounds of a result in sentences, for whoever hears an appeal. Nothing is decided here."""

from bisect import bisect_right
from collections.abc import Sequence

from cutscore.appeals.summary import cause, is_precise
from cutscore.design.design import Design
from cutscore.kernels.stopping import ROUNDING
from cutscore.outcome import Outcome, has_too_few, score_text, shown_score
from cutscore.state import Ending, State
from cutscore.wording import (
    counted,
    duration,
    exact,
    local_time,
    number,
    number_beside,
    telling_digits,
)
from cutscore_schemas.errors import some_of
from cutscore_schemas.session.events import EstimateUpdated, ResultAmended


def decision(
    design: Design, state: State, closure: str, amendments: Sequence[ResultAmended] = ()
) -> str:
    """State the result of record if it was amended, and then the log's own, with its evidence."""
    answered = counted(len(state.answers[0]), "item")
    if (outcome := state.outcome) is None:
        status = "still open" if state.clock.is_running else "paused"
        return f"There is no decision yet: the session is {status}, after {answered}."
    result = _decided(outcome.label, "No category was given")
    if outcome.theta is not None and not design.cutscores:
        result = f"θ is estimated at {number(outcome.theta)}"
    for last in amendments[-1:]:
        now, when = _decided(last.label, "There is no category"), local_time(last.time_ms)
        result = f"{now}, by an amendment of {when}. It replaces what the log says: {result}"
    why = _precision(design, state, outcome) or cause(design, outcome.reason, closure)
    return " ".join([f"{result}, after {answered}: {why}.", *_grounds(design, state, outcome)])


def _decided(label: str | None, otherwise: str) -> str:
    return otherwise if label is None else f"The decision is “{label}”"


def amendment_grounds(event: ResultAmended) -> str:
    """Say who made an amendment, and what its result rests on."""
    listed = {
        "Dropped": event.dropped,
        "Scores corrected": [f"{item} to {score}" for item, score in event.scores],
        "New parameters for": [item for item, *_ in event.parameters],
        "Cutscores": [f"θ = {exact(cutscore)}" for cutscore in event.cutscores],
    }
    said = [f"{what}: {some_of(each)}." for what, each in listed.items() if each]
    if event.needs_more:
        then = "it was decided on those" if event.needs_more == "decide" else "it may be continued"
        said.append(f"The answers ran out before the rule stopped, so {then}.")
    if event.theta is not None and not event.set_aside:
        answers = counted(event.answers, "item")
        said.append(f"That gives θ = {number(event.theta)}, after {answers}.")
    return " ".join([f"By {event.by}.", *said])


def cutscore_name(design: Design, k: int) -> str:
    """Name a cutscore by the category that it opens, since a number could be read as its θ."""
    return f"the cutscore for “{design.labels[k + 1]}” (θ = {exact(design.cutscores[k])})"


def score_notes(design: Design, state: State, outcome: Outcome) -> list[str]:
    """Say where the score is not simply θ on the scale, and why."""
    theta, score, category = outcome.theta, outcome.score, outcome.category
    if theta is None or score is None:
        return []
    scale, cutscores = design.reporting_scale, design.cutscores
    plain = float(scale.model_copy(update={"range": None}).scores(theta, -1, cutscores))
    gives = f"θ = {number_beside(theta, cutscores)} gives a score of {score_text(design, plain)}"
    notes, by_theta = [], bisect_right(cutscores, theta + ROUNDING)
    if category is not None and category != by_theta:
        notes.append(
            f"On its own, θ would fall in “{design.labels[by_theta]}”, but the decision rests on "
            f"the {design.stopping.statistic}, not on θ."
        )
    if score != plain:
        is_out_of_range = score == scale.scores(theta, -1, cutscores)
        nearest = "the scale's range" if is_out_of_range else f"“{outcome.label}”"
        why = "" if is_out_of_range else " A score never contradicts the decision."
        notes.append(
            f"{gives}.{why} The score is reported as {shown_score(design, state)}, "
            f"the nearest within {nearest}."
        )
    return notes


def _precision(design: Design, state: State, outcome: Ending) -> str:
    """Give the figures behind an ending by information or by the standard error."""
    rule, reason = design.stopping, outcome.reason
    if reason == "min-information":
        least = f"{rule.min_information or 0:g}"
        return f"no item left had information of at least {least} at the estimate"
    if state.estimate and rule.se and is_precise(design, reason):
        return f"the standard error, {number(state.estimate.se, 3)}, met its target of {rule.se:g}"
    return ""


def _grounds(design: Design, state: State, outcome: Ending) -> list[str]:
    """Say which of the design's rules gave the category, and what that rule saw."""
    time, estimate = design.time, state.estimate
    if outcome.reason != "time-limit" or not design.cutscores:
        return _evidence(design, state, outcome)
    if time.at_limit == "no-category":
        return ["The design gives no category to a test that runs out of time."]
    if state.clock.is_interrupted:
        return ["The service was interrupted in or before the test, so no time-out rule applies."]
    had = f"With {counted(_scored(design, state), 'scored answer')}"
    if has_too_few(design, state):
        gives = "the lowest category" if time.too_few == "fail" else "no category"
        return [
            f"{had}, fewer than the {time.min_answers} required, the time-out rule gives "
            f"{gives}, whatever the answers were. So there is no score, and θ decides nothing."
        ]
    rule = f"{had}, where {time.min_answers} are required, the time-out rule decides on"
    if time.at_limit == "decide":
        return [f"{rule} the evidence so far.", *_evidence(design, state, outcome)]
    return [f"{rule} the final estimate.", *_standing(design, estimate, outcome)]


def _standing(design: Design, estimate: EstimateUpdated | None, outcome: Ending) -> list[str]:
    """Say how θ stood to the cutscores on either side of the category."""
    if estimate is None:
        return []
    theta, cutscores = estimate.theta, design.cutscores
    sides = " and ".join(
        f"at or above {cutscore_name(design, k)}"
        if is_passed
        else f"below {cutscore_name(design, k)}{_narrowly(theta, cutscores[k])}"
        for k, is_passed in _neighbours(design, outcome)
    )
    return [f"θ was {number_beside(theta, cutscores)}, {sides}."] if sides else []


def _evidence(design: Design, state: State, outcome: Ending) -> list[str]:
    """Say how the statistic stood at the cutscores on either side of the category."""
    rule, estimate, sentences = design.stopping, state.estimate, []
    for k, is_passed in _neighbours(design, outcome):
        if estimate is None or k >= len(estimate.statistics):
            break
        if outcome.reason == "rule" and not rule.target_se:
            bound = estimate.upper if is_passed else estimate.lower
            side = "above the upper bound" if is_passed else "below the lower bound"
        else:
            bound = rule.bounds(_scored(design, state)).middle
            side = f"{'at or above' if is_passed else 'below'} the dividing value"
        value, has_several = estimate.statistics[k], len(design.cutscores) > 1
        where = f"At {cutscore_name(design, k)}, the" if has_several else "The"
        bounds = [] if bound is None else [bound]
        digits = telling_digits([value], bounds, fewest=3)
        margin = "" if bound is None or "at or" in side else _narrowly(value, bound)
        sentences.append(
            f"{where} {rule.statistic} was {number(value, digits)}, "
            f"{side} of {number(bound, digits)}{margin}."
        )
    return sentences


def _neighbours(design: Design, outcome: Ending) -> list[tuple[int, bool]]:
    """Return the cutscores that bound the category, by number, and whether each was passed."""
    if (category := outcome.category) is None:
        return []
    return [(k, k < category) for k in (category - 1, category) if 0 <= k < len(design.cutscores)]


def _narrowly(value: float, bound: float) -> str:
    """Explain why two numbers look equal, when the log's six decimals cannot tell them apart."""
    return ", by less than 0.000001" if round(value, 6) == round(bound, 6) else ""


def _scored(design: Design, state: State) -> int:
    return design.pool.count_scored(state.answers[0])


def particulars(design: Design, state: State) -> list[str]:
    """List what set this session apart: its start, exclusions, withdrawals and the like."""
    started, notes = state.started, []
    assert started
    if started.start is not None:
        notes.append(f"The session began from θ = {number(started.start)}.")
    extras = [f"{started.time_factor:g} times the usual time"] * (started.time_factor != 1)
    if extras := extras + [f"{duration(started.extra_ms)} more"] * bool(started.extra_ms):
        notes.append(f"Extra time was given from the start: {', and '.join(extras)}.")
    known, barred = design.pool.index, dict.fromkeys(started.excluded + started.seen)
    went_back = any(amendment.void_from for amendment in state.earlier_amendments)
    withdrawn = "Withdrawn from the design" + ", or seen in the part left out" * went_back
    issued = zip(state.withdrawn, state.withdrawn_at, strict=True)
    given = [item for item, length in issued if item in state.items[:length]]
    listed = {
        "Excluded for this examinee": [item for item in started.excluded if item in known],
        "Excluded as seen in earlier sessions": [item for item in started.seen if item in known],
        "Excluded, but no longer in the bank": [item for item in barred if item not in known],
        withdrawn: [*state.withdrawn, *state.kept],
        "Given before it was withdrawn, and so counted": given,
    }
    notes += (f"{what}: {some_of(items)}." for what, items in listed.items() if items)
    if state.estimate and state.estimate.at_bound:
        notes.append("The estimate is at an end of the θ range, so its interval means little.")
    return notes
