"""Each program's layout of a bank: how to recognise it, its names for columns, what it fixes."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cutscore.files.banks import conversions
from cutscore.files.banks.attributes import decimals_of
from cutscore.files.banks.columns import NO_PARAMETER, Columns, OwnNames, plain_name, ranked_role
from cutscore.files.banks.items import PLAIN_TABLE, POLYTOMOUS, RATING_SCALES, Conversion
from cutscore.files.banks.winsteps import check_measures
from cutscore.files.table import TextTable
from cutscore_schemas.cells import is_missing, parse_number
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import Message, Setting, some_of

_BY_NAME = r"[abcu]|(b|d|tau)[1-9]\d*"
_BY_POSITION = r"par[1-9]\d*"

Recognise = Callable[[Columns], bool]  # tells whether a table has some layout


def named(*patterns: str) -> Recognise:
    """Recognise a table that has a column for each pattern of plain names."""
    return lambda seen: all(any(map(re.compile(p).fullmatch, seen.names)) for p in patterns)


def is_testdesign(seen: Columns) -> bool:
    """Look for a model beside numbered parameters."""
    return {"par1", "model"} <= seen.roles.keys() and not seen.has_difficulty


def is_irtq(seen: Columns) -> bool:
    """Look for TestDesign's columns with `cats`, or with models named such as 3PLM."""
    models = {model.upper() for model in seen.cells("model")} - RATING_SCALES.keys()
    return is_testdesign(seen) and ("cats" in seen.roles or any(m[-1:] == "M" for m in models))


def is_mirt_by_intercept(seen: Columns) -> bool:
    """Look for intercepts beside mirt's names. `a` and `d` alone could be anyone's."""
    has_intercept = bool({"d", "d1"} & seen.roles.keys()) and not seen.has_difficulty
    return has_intercept and ("a1" in seen.players or {"a", "g", "u"} <= seen.players)


def is_mirt_rating_scale(seen: Columns) -> bool:
    """Look for a c beside several thresholds, where it cannot be an asymptote."""
    is_named = {"a1", "b1", "b2", "c"} <= seen.players and not {"b", "model"} & seen.roles.keys()
    return is_named and any(abs(seen.numbers("c")[abs(seen.numbers("b2")) >= 0]) > 0)


def is_concerto(seen: Columns) -> bool:
    """Look for p1 and p2 beside another of Concerto's columns, and no named parameter."""
    is_named = named("p1", "p2", "question|trait|responseoptions|fixedindex")(seen)
    return is_named and not {"a", "difficulty", "b1"} & seen.players and "b" not in seen.names


class Layout(NamedTuple):
    """One way in which a program writes its items."""

    key: str  # as the setting `layout` names it; a program may have several entries
    title: str
    meaning: str
    fits: Recognise | None = None  # None where the form of the file tells it
    read: Conversion = conversions.by_name
    takes: str = _BY_NAME  # a pattern for the roles that are its parameters
    own: OwnNames | None = None
    D: float | None = None
    steps: str | None = None
    model: str | None = None  # of items with several thresholds
    has_statistics: bool = False  # whether every other column of numbers is one
    unused: tuple[str, ...] = ()  # columns that say nothing about an item
    tidy: Callable[[TextTable], TextTable] = lambda table: table  # before roles are assigned
    check: Callable[[TextTable, BankSource], Iterable[Message]] = lambda *_: ()  # of the rows kept

    def has_use_for(self, role: str) -> bool:
        """Tell whether a role is one that this layout reads."""
        return role in NO_PARAMETER or bool(re.fullmatch(self.takes, role))

    def conflicts(self, seen: Columns) -> Iterator[Message]:
        """Ask about the settings and the columns that do not agree with this layout."""
        source, otherwise = seen.source, "" if self.key == "table" else ("; or set ", PLAIN_TABLE)
        unwanted = f"this is {self.title}'s layout, where {self.meaning}. Leave out "
        if self.steps and source.steps and source.steps != self.steps:
            yield unwanted, Setting("steps", source.steps), otherwise
        if self.steps and len({POLYTOMOUS[m] for m in (source.model, self.model) if m}) > 1:
            yield unwanted, Setting("model", source.model or ""), otherwise
        for role in seen.roles if self.key != "table" or seen.has_difficulty else ():
            name, none = seen.name(role), Setting(f"columns.{role}", "")
            own, rank = ranked_role(name, self.own)
            if role in source.columns and rank < 0 and own not in ("", role):
                yield unwanted, Setting(f"columns.{role}", name), otherwise
            elif not self.has_use_for(role) and any(map(parse_number, seen.cells(role))):
                cause = f"looks like a parameter, but has no meaning in {self.title}"
                if re.fullmatch(r"a\d+", role):
                    cause = "is a slope on a further dimension, and only one dimension is supported"
                yield f"column {name} {cause}. If it is no parameter, set ", none, otherwise
            elif (
                role in {"c", "d"} - {*source.columns}
                and not source.layout
                and seen.is_intercept(role)
            ):
                yield (
                    f"column {name} is −a·b for every item. If it is the intercept, set ",
                    Setting("layout", "irtpro") if role == "c" else none,
                    ("; if it is an asymptote, ", Setting("layout", self.key)),
                )


def _several_subtests(table: TextTable, source: BankSource) -> Iterator[Message]:
    """Ask for one of BILOG-MG's subtests, since each has a scale of its own."""
    for at, name in enumerate(table.names):
        subtests = sorted(set(table.column(at))) if plain_name(name) == "subtest" else []
        if len(subtests) > 1 and "subtest" not in (source.where or "").lower():
            cause = f"the subtests {some_of(subtests)} were calibrated apart; choose, as with "
            yield cause, Setting("where", f'subtest == "{subtests[0]}"')


def _name_timss_columns(table: TextTable) -> TextTable:
    """Name the columns under merged headings: the item's block and id, and standard errors."""
    names = table.names.copy()
    slope = next((at for at, name in enumerate(names) if plain_name(name).startswith("slope")), 0)
    for at, name in enumerate(table.names):
        if not name and at > slope:
            names[at] = f"SE of {names[at - 1]}"
        elif not name and at > 0:
            names[at] = "id" if at == slope - 1 else "block"
    return replace(table, names=names)


_MOMENTS = ("means", "cov", "f", "f1")  # from mirt's whole coef() list
_MIRT = partial(Layout, "mirt", "mirt", D=1, own=dict.fromkeys(_MOMENTS, ""), unused=_MOMENTS)
_CATR = partial(Layout, "catr", "catR")

# The first that fits is taken.
LAYOUTS = (
    Layout(
        "timss", "TIMSS", "each threshold is the location minus its step",
        named("slopea[ij]", "locationb[ij]"),
        own={"slopea[ij]": "a", "locationb[ij]": "b", "guessingc[ij]": "c",
             r"step(\d)d[ij]\d": r"tau\1"},
        D=1.7, steps="subtract", model="GPCM", tidy=_name_timss_columns,
    ),
    Layout(
        "naep", "NAEP", "each threshold is b minus its d", named("naepid", "a", "b"),
        own={"naepid": "id"}, D=1.7, steps="subtract", model="GPCM",
    ),
    Layout(
        "tam", "TAM", "alpha is a, and each threshold is beta plus its tau",
        named("alpha", "beta", "taucat1"),
        own={"alpha": "a", "beta": "b", r"taucat([1-9]\d?)": r"tau\1"},
        D=1, steps="add", model="GPCM",
    ),
    Layout(
        "promis", "PROMIS", "cb1… are the thresholds", named("a|slope", "cb1"),
        own={r"cb([1-9]\d?)": r"b\1", "ncat": "cats"}, D=1, model="GRM",
    ),
    Layout(
        "concerto", "Concerto", "p1… are a, b, c and u or, given a model, a and the thresholds",
        is_concerto, conversions.concerto, _BY_POSITION,
        own={r"p([1-9]\d?)": r"par\1"},
    ),
    Layout(
        "bilog", "BILOG-MG", "THRESHOLD is b, and ASYMPTOTE is c",
        named("slope", "threshold", "asymptote"),
        own={"asymptote": "c", "intercept|dispersion|loading|drift": ""},
        check=_several_subtests,
    ),
    Layout("parscale", "PARSCALE", "each threshold is the location minus its category parameter",
           steps="subtract"),
    Layout(
        "winsteps", "Winsteps", "Rasch items, and MEASURE is b in logits",
        takes=r"b|tau\d+", own={"discrim|lower|upper": ""},  # statistics of fit
        D=1, steps="add", model="PCM", has_statistics=True, check=check_measures,
    ),
    Layout("flexmirt", "flexMIRT", "b = −intercept/slope, and c is from its logit",
           None, conversions.flexmirt, _BY_POSITION, D=1),
    Layout("irtpro", "IRTPRO", "c is the intercept, and g the lower asymptote",
           lambda seen: {"item", "label", "c"} <= seen.names and seen.is_intercept("c"),
           own={r"c\d*|logitg": ""}, D=1),
    Layout("irtq", "irtQ", "par.1… are a, b, c, or a and the thresholds", is_irtq,
           partial(conversions.by_position, rasch_has_slope=True), _BY_POSITION),
    Layout(
        "testdesign", "TestDesign",
        "PAR1… are a, b, c, or a and the thresholds; 1PL and PC have no a",
        is_testdesign, partial(conversions.by_position, rasch_has_slope=False),
        _BY_POSITION, D=1,
    ),
    _MIRT("c shifts a rating scale, so each threshold is b − c/a1",
          is_mirt_rating_scale, conversions.shifted_steps, r"[ac]|b[1-9]\d*"),
    _MIRT("g is the lower asymptote; an intercept d gives b = −d/a1",
          is_mirt_by_intercept, conversions.slope_intercept, r"[acu]|d\d*|ak\d+"),
    _MIRT("b is the difficulty, and g the lower asymptote",
          lambda seen: seen.has_difficulty and {"a", "g", "u"} <= seen.players,  # IRTpars = TRUE
          takes=r"[abcu]|b[1-9]\d*"),
    _CATR("betaj1… are graded thresholds", named("alphaj", "betaj1"),
          own={"alphaj": "a", r"betaj([1-9]\d?)": r"b\1"}, model="GRM"),
    _CATR("each graded threshold is bj minus its c", named("alphaj", "bj", "c1"),
          own={"alphaj": "a", "bj": "b", r"c([1-9]\d?)": r"tau\1"}, steps="subtract", model="GRM"),
    _CATR("deltaj1… are partial-credit thresholds", named("deltaj1"),
          own={"alphaj": "a", r"deltaj([1-9]\d?)": r"b\1"}, model="GPCM"),
    _CATR("each threshold is lambdaj plus its delta", named("lambdaj", "delta1"),
          own={"lambdaj": "b", r"delta([1-9]\d?)": r"tau\1"}, steps="add", model="PCM"),
    _CATR("d is the upper asymptote",
          lambda seen: seen.has_difficulty and "d" in seen.players and "u" not in seen.roles,
          conversions.catr, r"[abcd]|(b|tau)[1-9]\d*"),
    Layout("table", "a plain table", "b is the difficulty", named()),
)  # fmt: skip

# Every layout's names for its parameters, by which a header is found before its layout is known.
PARAMETER_NAMES = {name: role for one in LAYOUTS for name, role in (one.own or {}).items() if role}


def choose_layout(seen: Columns, key: str | None) -> Layout:
    """Find the layout that fits the table, among those with `key` if one is given."""
    entries = [layout for layout in LAYOUTS if key in (None, layout.key)]
    for layout in entries:
        if layout.fits and layout.fits(seen):
            return layout
    # None fits, so take the last entry that has a use for every parameter.
    return max(reversed(entries), key=lambda entry: all(map(entry.has_use_for, seen.roles)))


# Columns that a user might point to as the difficulty, and why they may be none.
_NO_DIFFICULTIES: dict[str, Message] = {
    "sexsi|axsicat1": "these are TAM's intercepts; write its item_irt, which has alpha and beta",
    "c2": "c1, c2, … are intercepts, and no thresholds; give IRTPRO's table with b1, b2, …",
    ".*easiness.*": "easiness is no difficulty; add a column b that holds −easiness / a",
    "beta": (
        "set ",
        Setting("layout", "tam"),
        " if TAM wrote it, or ",
        Setting("columns.b", "beta"),
    ),
}
_AS_INTERCEPT = (
    ("with no column b, d is ambiguous. Set ", Setting("layout", "mirt")),
    " if it is an intercept (b = −d/a, D = 1)",
)


def supposed_difficulty(seen: Columns, asked: list[Message]) -> Columns:
    """Ask for the difficulty. Suppose the likely answer, so as to find all else that is in the way.

    That is the one unknown column of decimals with some below 0. Every item has a difficulty, so
    one with more blanks than another is a step at most.
    """
    causes = [cause for name, cause in _NO_DIFFICULTIES.items() if named(name)(seen)]
    if seen.roles.keys() & {"d", "d1"}:
        is_d = plain_name(d := seen.name("d")) == "d"  # one named intercept is no difficulty
        other = (", or ", Setting("columns.b", d), " if it is the difficulty") if is_d else ""
        causes = [(_AS_INTERCEPT, other, ". Name thresholds b1, b2, …")]
    columns = {name: seen.table.column(at) for name, at in seen.unknown.items()}
    decimals = {name: found for name in columns if (found := decimals_of(name, columns[name]))}
    blanks = {name: sum(map(is_missing, columns[name])) for name in decimals}
    likely = [n for n in decimals if min(decimals[n]) < 0 and blanks[n] == min(blanks.values())]
    likely = [name for name in likely if name.endswith("1")] or likely
    if len(likely) == 1 and not causes:
        role = "b1" if f"{likely[0][:-1]}2" in decimals else "b"
        asked.append(
            (
                f"no difficulty; if {likely[0]!r} is that, set ",
                Setting(f"columns.{role}", likely[0]),
            )
        )
        supposed = {"columns": {**seen.source.columns, role: likely[0]}}
        return Columns(seen.table, seen.source.model_copy(update=supposed))
    asked += causes[:1] or [(
        f"no difficulty among the columns {some_of([*filter(None, seen.table.names)], 40):.1000}",
        ("; point to it with ", Setting("columns.b", "…")),
        (", or to the first of several thresholds with ", Setting("columns.b1", "…")),
    )]  # fmt: skip
    return seen
