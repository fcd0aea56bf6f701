"""Read 1EdTech's messages as our own: a candidate's as a start, and results as answers."""

import json
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from pydantic import Field, TypeAdapter, ValidationError

from cutscore_schemas.design.constraints import MINUTE_MS
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import MAX_WHOLE_NUMBER, Answer
from cutscore_schemas.http.ims import (
    MAX_RESULTS,
    Candidate,
    ItemResult,
    Outcomes,
    ResponseVariable,
    Results,
)
from cutscore_schemas.session.commands import MAX_TIME_FACTOR, YEAR_MS
from cutscore_schemas.session.events import MAX_RESPONSE_CHARACTERS
from cutscore_schemas.validation import validate

# For reading a candidate
PROFILE = "personalNeedsAndPreferences"
TIME_KEYS = ("time_factor", "extra_minutes")
AMOUNTS = {"timemultiplier": "time_factor", "fixedminutes": "extra_minutes"}
UNLIMITED = (("time_factor", MAX_TIME_FACTOR), ("extra_minutes", YEAR_MS // MINUTE_MS))

Term = tuple[str, float]  # a field of `NewSession`, and its value


# For reading results
ENDED = "ended"
FINAL = "final"
UNMARKED = {"initial", "pendingsubmission", "pendingresponseprocessing", "pendingexternalscoring"}

_AWAITED: TypeAdapter[dict[str, int]] = TypeAdapter(
    Annotated[dict[str, int], Field(min_length=1, max_length=MAX_RESULTS, fail_fast=True)]
)
_DURATION: TypeAdapter[float | timedelta] = TypeAdapter(float | timedelta)  # seconds, or ISO 8601


def session_terms(candidate: Candidate, is_timed: bool) -> dict[str, float]:
    """Return the fields of `NewSession` that a candidate's data sets: a starting θ and extra time.

    Extra time comes as prior data, or in a profile of Personal Needs and Preferences (PNP). One
    that cannot be understood is refused, since the examinee would lose time that they are owed.
    """
    priors = candidate.priorData or ()
    given = [(p.key, _number(p.value, f"priorData: {p.key}")) for p in priors if p.key in TIME_KEYS]
    if is_timed and candidate.personalNeedsAndPreferences:
        given += _testing_time(_read_profile(candidate.personalNeedsAndPreferences), bool(given))
    terms: dict[str, float] = {}
    for key, value in given:
        if terms.setdefault(key, value) != value:
            raise CutscoreError(f"{key} is given as both {terms[key]:g} and {value:g}; send one")
    for prior in priors:
        if prior.key == "initialEstimatedAbility":  # the first, since TAO appends its own 0
            return terms | {"start": _number(prior.value, f"priorData: {prior.key}")}
    return terms


def _read_profile(profile: Any) -> Element:
    with suppress(ParseError, TypeError, ValueError, LookupError):
        xml = b64decode(profile)
        if b"<!DOCTYPE" not in xml.replace(b"\0", b""):  # whose entities could expand without end
            return fromstring(xml)
    raise CutscoreError(
        f"{PROFILE}: expected Base64 of an XML profile with no DOCTYPE. It may grant extra time, "
        "so it is not passed over; leave it out, and send time_factor or extra_minutes in priorData"
    )


def _testing_time(profile: Element, is_in_priors: bool) -> list[Term]:
    """Return the extra time in a profile. Its sets only name a need; the amount is elsewhere."""
    needs = _named(profile, "additionaltestingtime")
    unassigned = {need for need in needs if _text(need, "assignedsupport") in ("false", "0")}
    prohibited = {need for group in _named(profile, "prohibitset") for need in group} & {*needs}
    terms = [term for need in needs if need not in unassigned for term in _amounts(need)]
    if terms and prohibited:
        raise CutscoreError(f"{PROFILE}: additional testing time is both granted and prohibited")
    if {*needs} - unassigned and not (terms or prohibited or is_in_priors):
        raise CutscoreError(
            f"{PROFILE}: additional testing time needs a time-multiplier, fixed-minutes or "
            "unlimited; or send time_factor or extra_minutes in priorData"
        )
    return terms


def _amounts(need: Element) -> Iterator[Term]:
    for part in need:
        name, text = _name(part), (part.text or "").strip()
        if name == "unlimited" or (name in AMOUNTS and text == "unlimited"):
            yield from UNLIMITED
        elif name in AMOUNTS:
            yield AMOUNTS[name], _number(text, f"{PROFILE}: additional testing time")


def _name(element: Element) -> str:
    """Return one spelling for PNP 3.0's `time-multiplier` and APIP's `timeMultiplier`."""
    return element.tag.rpartition("}")[2].replace("-", "").lower()


def _named(root: Element, name: str) -> list[Element]:
    return [element for element in root.iter() if _name(element) == name]


def _text(parent: Element, name: str) -> str:
    return next(((part.text or "").strip() for part in parent if _name(part) == name), "")


def _number(value: Any, what: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    raise CutscoreError(f"{what} must be a number, not {value!r:.60}")


def session_state(awaited: dict[str, int]) -> str:
    """Write the awaited items' positions, which is all that their answers need."""
    if len(awaited) > 1:
        return json.dumps(awaited, separators=(",", ":"))
    return next((f"{position}:{item}" for item, position in awaited.items()), ENDED)


def marked_answers(results: Results) -> list[Answer]:
    """Return an answer for each awaited item whose latest result has been marked."""
    awaited, attempts = _awaited(results.sessionState), defaultdict(list)
    for result in results.assessmentResult.itemResult:
        if result.identifier in awaited:
            attempts[result.identifier].append(result)
    if awaited and not attempts:
        raise CutscoreError(f"itemResult has no entry for a pending item: {[*awaited]!r:.200}")
    return [
        validate(Answer, _answer(result) | {"position": awaited[result.identifier]}, "sessionState")
        for result in map(_latest, attempts.values())
        if _is_marked(result)
    ]


def _awaited(state: str) -> dict[str, int]:
    if state == ENDED:
        return {}
    if not state.startswith("{"):
        position, _, item = state.partition(":")
        return {item: int(position)}
    try:
        return _AWAITED.validate_json(state, strict=True)
    except ValidationError:
        raise CutscoreError("sessionState: send it back as the last reply gave it") from None


def _latest(attempts: list[ItemResult]) -> ItemResult:
    """Choose by datestamp. Of results in one second, a marked one follows, and then the last."""
    if len(attempts) == 1 or all(result.datestamp is None for result in attempts):
        return attempts[-1]
    return max(reversed(attempts), key=lambda result: (_datestamp(result), _is_marked(result)))


def _datestamp(result: ItemResult) -> datetime:
    try:
        time = datetime.fromisoformat(result.datestamp)
    except (TypeError, ValueError):
        raise CutscoreError(
            f"{result.identifier!r:.80} has several results, so each needs a datestamp in "
            f"ISO 8601, not {result.datestamp!r:.60}"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _is_marked(result: ItemResult) -> bool:
    status = re.sub("[_-]", "", str(result.sessionStatus or FINAL).lower())  # TAO sends FINAL
    if status != FINAL and status not in UNMARKED:
        raise CutscoreError(
            f"the sessionStatus of {result.identifier!r:.80} must be final, initial, "
            f"pendingSubmission or pendingResponseProcessing, not {result.sessionStatus!r:.60}"
        )
    return status == FINAL


def _answer(result: ItemResult) -> dict[str, Any]:
    recorded = {"duration_ms": _duration_ms(result), "response": _response(result)}
    return {"item": result.identifier, "score": _score(result), **recorded}


def _score(result: ItemResult) -> int | None:
    """Return the SCORE, or None for a skip: it is absent, null or empty."""
    variables = validate(Outcomes, vars(result), "itemResult").outcomeVariables or ()
    entries = (
        entry for v in variables if v.identifier.upper() == "SCORE" for entry in v.value or ()
    )
    values = [entry.value for entry in entries if entry.value is not None]
    if not any(str(value).strip() for value in values):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        (score,) = map(float, values)
        if score.is_integer() and 0 <= score <= MAX_WHOLE_NUMBER:
            return int(score)
    raise CutscoreError(
        f"the SCORE of {result.identifier!r:.80} must be one whole number, not {values!r:.60}"
    )


def _variable(result: ItemResult, identifier: str) -> tuple[ResponseVariable | None, list[Any]]:
    """Return a variable that is only recorded, and its values. A bad one costs no answer."""
    with suppress(TypeError, ValueError, AttributeError, StopIteration):
        given: list[Any] = [*(result.responseVariables or ()), *(result.outcomeVariables or ())]
        found = next(one for one in given if one.get("identifier") == identifier)
        variable = ResponseVariable.model_validate(found)
        entries = (variable.candidateResponse or variable).value or []
        return variable, [entry.value for entry in entries if entry.value is not None]
    return None, []


def _response(result: ItemResult) -> str | None:
    """Return QTI's `RESPONSE`, with a + between several choices, unless it is a long text."""
    variable, values = _variable(result, "RESPONSE")
    choices = list(map(str, values))
    is_unordered = variable and str(variable.cardinality).lower() == "multiple"
    text = "+".join(sorted(choices) if is_unordered else choices)
    return text if text.isprintable() and 0 < len(text) <= MAX_RESPONSE_CHARACTERS else None


def _duration_ms(result: ItemResult) -> int | None:
    """Return QTI's `duration`, if it can be read."""
    with suppress(TypeError, ValueError, OverflowError):
        (duration,) = map(_DURATION.validate_python, _variable(result, "duration")[1])
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        if 0 <= (duration_ms := round(1000 * seconds)) <= YEAR_MS:
            return duration_ms
    return None
