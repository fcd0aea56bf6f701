"""Each way of writing an item's parameters, converted to a, b or its thresholds, c and u."""

from itertools import pairwise
from math import inf, tanh

from cutscore.files.banks.items import (
    ANY_MODEL,
    POLYTOMOUS,
    RATING_SCALES,
    CellError,
    Item,
    Parameter,
    Row,
    RowReader,
)
from cutscore_schemas.errors import Setting, joined

_SIGNS = {"add": 1, "subtract": -1}
_AS_THRESHOLDS = (Setting("steps", "thresholds"), " if these are the thresholds themselves")
_HOW_STEPS_JOIN = (
    (Setting("steps", "subtract"), " if each threshold is the location minus its step (TIMSS, "),
    ("NAEP, PARSCALE), ", Setting("steps", "add"), " if it is their sum (TAM, Winsteps, "),
    ("ConQuest), or ", _AS_THRESHOLDS),
)
_NO_LOCATION = "needs a location in the column b; or set "


def by_name(reader: RowReader, row: Row, upper: str = "u") -> Item:
    """Read a, c, u and either b, the thresholds, or a location with steps."""
    b = _thresholds(reader, row) if reader.numbered else [reader.number(row, "b")]
    model = reader.model(row, len(b))
    if model in RATING_SCALES and reader.steps is None and len(b) > 1:
        raise CellError(b[0].column, f"the model {model} {_NO_LOCATION}", _AS_THRESHOLDS)
    model = RATING_SCALES.get(model, model)
    a = reader.number(row, "a", absent=None if model[:1] in ("2", "3", "4") else 1)
    return Item(model, a, b, reader.number(row, "c"), reader.number(row, upper))


def catr(reader: RowReader, row: Row) -> Item:
    """Read by name, with d as the upper asymptote."""
    item = by_name(reader, row, upper="d")
    if (d := item.u.otherwise(1)) <= 0 or d > 1:
        cause = f"beside b, d is an upper asymptote, which {d:g} cannot be; if it is not, set "
        reader.faults.append(CellError(item.u.column, cause, Setting("columns.d", "")))
    return item


def slope_intercept(reader: RowReader, row: Row) -> Item:
    """Read mirt's a1 and its intercepts d, or d1, d2, …, for which b = −d/a1."""
    a, one, d0 = (reader.number(row, role) for role in ("a", "d", "d0"))
    intercepts = reader.unpadded(reader.series(row, "d"), least=one.value is None)
    if intercepts and one.value is not None:
        raise CellError(intercepts[0].column, f"give this or {one.column}, not both")
    intercepts = intercepts or [one if "d" in reader.roles else reader.number(row, "d1")]
    model, weights = reader.model(row, len(intercepts)), reader.series(row, "ak")
    if d0.value is not None or weights or POLYTOMOUS.get(model) == "GPCM":
        # Partial credit: each intercept is the sum of those of the steps up to it.
        for k, (column, weight) in enumerate(weights, 1):
            if weight != k:
                raise CellError(column, "a nominal item, which is not supported")
        model = "GPCM"
        intercepts = [
            Parameter(column, None if above is None or below is None else above - below)
            for (_, below), (column, above) in pairwise([("d0", d0.otherwise(0)), *intercepts])
        ]
    elif len(intercepts) > 1 and not model:
        model = "GRM"
        if any(d.otherwise(-inf) > before.otherwise(inf) for before, d in pairwise(intercepts)):
            cause = "graded intercepts must fall; if the items are partial credit, set "
            raise CellError(intercepts[0].column, cause, Setting("model", "GPCM"))
    b = _difficulties(a, intercepts)
    return Item(model, a, b, reader.number(row, "c"), reader.number(row, "u"))


def shifted_steps(reader: RowReader, row: Row) -> Item:
    """Read mirt's rating scale, where the log odds of step k are a·(θ − bk) + c."""
    a, shift, steps = reader.number(row, "a"), reader.number(row, "c"), reader.series(row, "b")
    # mirt's graded rating scale has the same columns, but its b are intercepts, which fall.
    is_rasch = a.value == 1 and len(steps) > 1 and steps[0].otherwise(0) < steps[-1].otherwise(0)
    if reader.polytomous_model == "GRM" or not (reader.polytomous_model or is_rasch):
        advice = Setting("model", "GPCM"), "; its grsm cannot be read"
        raise CellError(shift.column, "if mirt fitted rsm or gpcmIRT, set ", advice)
    b = _from_location(-shift.otherwise(0) / (a.value or 1), 1, steps)
    return Item("GPCM", a, b or [reader.number(row, "b1")])


def by_position(reader: RowReader, row: Row, rasch_has_slope: bool) -> Item:
    """Read `model, par1, par2, …`: the slope, then b and c, or the thresholds."""
    model = reader.model(row)
    if not model and not rasch_has_slope:
        raise CellError("model", "is needed to tell what the parameters are")
    return _positional(reader, row, model, rasch_has_slope or model not in ("1PL", "PCM"))


def concerto(reader: RowReader, row: Row) -> Item:
    """Read p1, p2, … as catR does. The model is a setting of the test, and not in the table."""
    if model := reader.polytomous_model:
        return _positional(reader, row, model, has_slope=model != "PCM")
    a, b, c, u = (reader.number(row, f"par{k}") for k in (1, 2, 3, 4))
    beyond = [cell for cell in reader.series(row, "par")[4:] if cell.value]
    if beyond or not 0 <= c.otherwise(0) < u.otherwise(1) <= 1:
        cause = "p3 and p4 are not a right/wrong item's asymptotes; for thresholds, set the test's "
        raise CellError(beyond[0].column if beyond else c.column, cause, ANY_MODEL)
    return Item("", a, [b], c, u)


def flexmirt(reader: RowReader, row: Row) -> Item:
    """Read the logit of c in model 1, then the intercepts, then the slope."""
    *intercepts, a = reader.series(row, "par") or [Parameter("par1")]
    kind = row[reader.roles["model"]]
    if kind not in ("1", "2"):
        raise CellError("model", f"flexMIRT's model {kind} is not supported, only 1 and 2")
    item = Item("GRM" if len(intercepts) > 1 else "", a, _difficulties(a, intercepts))
    if kind == "1" and intercepts:
        column, logit = intercepts[0]
        c = Parameter(column, None if logit is None else (1 + tanh(logit / 2)) / 2)
        item = Item("3PL", a, item.b[1:], c)
    return item if item.b else item._replace(b=[Parameter("par1")])


def _thresholds(reader: RowReader, row: Row) -> list[Parameter]:
    location = reader.number(row, "b")
    given = {
        stem: cells
        for stem in ("b", "tau", "d")
        if (cells := reader.unpadded(reader.series(row, stem), least=location.value is None))
    }
    if not given:
        return [location if "b" in reader.roles else reader.number(row, "b1")]
    (stem, steps), *others = given.items()
    if others:
        other, (rival, *_) = others[0]
        unused = joined(" and ", (Setting(f"columns.{r}", "") for r in reader.numbered[other]))
        cause = f"give this or {steps[0].column}, not both; to pass over it, set "
        raise CellError(rival.column, cause, unused)
    first = steps[0].column
    if first not in reader.table.names:
        advice = Setting(f"columns.{first}", location.column if location.value is not None else "…")
        raise CellError(first, "the first step has no column; point to it: set ", advice)
    if reader.steps == "thresholds" or (
        stem == "b" and location.value is None and not reader.steps
    ):
        return steps
    if location.value is None:
        raise CellError(first, f"a step {_NO_LOCATION}", _AS_THRESHOLDS)
    if reader.steps is None:
        reader.faults.append(CellError(first, f"beside {location.column}, set ", _HOW_STEPS_JOIN))
        return [Parameter(step.column, k) for k, step in enumerate(steps)]  # to find other faults
    if len(steps) == 1 and steps[0].value and reader.padding != "none":
        cause = "a step is missing, since a lone one would be 0; if none is, set "
        raise CellError(first, cause, Setting("padding", "none"))
    return _from_location(location.value, _SIGNS[reader.steps], steps)


def _from_location(location: float, sign: int, steps: list[Parameter]) -> list[Parameter]:
    return [Parameter(name, None if s is None else location + sign * s) for name, s in steps]


def _positional(reader: RowReader, row: Row, model: str, has_slope: bool) -> Item:
    given = reader.series(row, "par") or [reader.number(row, "par1")]
    if model in RATING_SCALES:
        raise CellError("model", f"for {model}, name the columns a, b, tau1, tau2, …")
    a, *rest = given if has_slope else [Parameter("a"), *given]
    rest = rest or [reader.number(row, "par2")]
    if model in POLYTOMOUS:
        return Item(model, a, reader.unpadded(rest))
    if len(rest) > 3:
        raise CellError(rest[-1].column, "too many parameters for a right/wrong item")
    c, u = [*rest[1:], reader.number(row, f"par{len(given) + 1}"), Parameter("u")][:2]
    return Item(model, a, rest[:1], c, u)


def _difficulties(a: Parameter, intercepts: list[Parameter]) -> list[Parameter]:
    slope = a.value or 1  # a blank or zero slope is reported when the item is checked
    return [Parameter(column, None if d is None else 0.0 - d / slope) for column, d in intercepts]
