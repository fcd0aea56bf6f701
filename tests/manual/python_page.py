"""Write docs/python.md from the docstrings: python -m tests.manual.python_page"""

import inspect
import re
from pkgutil import resolve_name

from tests.manual.examples import DOCS

PAGE = DOCS / "python.md"
INTRODUCTION = """\
<!-- Made from the docstrings. To change it, edit them and run `make manual`. -->

# Python reference

A name with no module before it is the type of a result, which you need not import. For examples,
see the [tutorial](tutorial.md), [Studies](studies.md#from-python),
[Tuning](tuning.md#from-python),
[Audit](audit.md#from-python) and [Monitoring](monitoring.md#from-python)."""

# After a class come the members to show, or * for all that are public.
SECTIONS = {
    "Calibration": ["cutscore.calibrate", "cutscore.public.calibration:CalibrateResult *"],
    "Banks and designs": [
        "cutscore.load_bank",
        "cutscore.public.banks:LoadedBank items page to_pandas",
        "cutscore.load_design",
        "cutscore.save_design",
        "cutscore.Design",
        "cutscore.irt.items.Items __getitem__ probabilities information",
    ],
    "Giving and scoring a test": [
        "cutscore.Session *",
        "cutscore.outcome:Outcome",
        "cutscore.export_sessions",
        "cutscore.score",
        "cutscore.scoring:Score",
        "cutscore.warm_up",
    ],
    "Studies and tuning": [
        "cutscore.load_study",
        "cutscore.design.study:Study",
        "cutscore.simulate",
        "cutscore.public.studies:Results summary conditional pass_rates standards exposure"
        " categories content rules caps differences matches compare page",
        "cutscore.examinee_results",
        "cutscore.examinee_items",
        "cutscore.examinee_log",
        "cutscore.tune",
        "cutscore.tuning.tuning:Tuning is_met design tuned present",
    ],
    "Audit and appeals": [
        "cutscore.audit_export",
        "cutscore.public.auditing:AuditResult *",
        "cutscore.explain",
        "cutscore.public.appeals:ExplainResult *",
        "cutscore.rescore",
        "cutscore.public.appeals:RescoreResult *",
        "cutscore.state.replay",
        "cutscore.state:State pending answers",
    ],
    "Monitoring": [
        "cutscore.monitor",
        "cutscore_workers.monitor",
        "cutscore.public.monitoring:MonitorResult *",
    ],
    "The HTTP client": ["cutscore_workers.client.Client *", "cutscore_workers.client.ApiError"],
    "Tables and errors": ["cutscore.table:Table where records to_pandas", "cutscore.CutscoreError"],
}


def page():
    contents = [
        f"| [{title}](#{_anchor(title)}) | {', '.join(map(_link, entries))} |"
        for title, entries in SECTIONS.items()
    ]
    parts = [INTRODUCTION, "\n".join(["| For | Names |", "|---|---|", *contents])]
    for title, entries in SECTIONS.items():
        parts += [f"## {title}", *(part for entry in entries for part in _entry(*entry.split()))]
    return "\n\n".join(parts) + "\n"


def _entry(name, *members):
    found = resolve_name(name)
    yield f"### {_heading(name)}"
    if inspect.isfunction(found) or (members == ("*",) and ":" not in name):
        yield f"`{found.__name__}{_parameters(found)}`"
    if members == ("*",):
        members = [member for member in _names_in(found) if _is_public(found, member)]
    rows = [_member_row(found, member) for member in members]
    for paragraph in _docstring(found).split("\n\n"):
        match paragraph.split("\n", 1):
            case ["Args:", entries]:
                yield _table("Argument", _rows(entries))
            case ["Attributes:", entries]:
                rows = _rows(entries) + rows
            case ["Returns:", text]:
                yield f"**Returns:** {_one_line(text)}"
            case ["Raises:", text]:
                yield "**Raises** `{}`: {}".format(*_one_line(text).split(": ", 1))
            case _:
                yield paragraph
    if rows:
        yield _table("Member", rows)


def _names_in(owner):
    """List what a class defines, in its order, and then what it inherits."""
    return dict.fromkeys(name for base in owner.__mro__ for name in vars(base))


def _is_public(owner, name):
    return not name.startswith("_") and hasattr(getattr(owner, name, None), "__get__")


def _member_row(owner, name):
    member = getattr(owner, name)
    shown = name + _parameters(member) if inspect.isfunction(member) else name
    shown = re.sub(r"__getitem__\((.*)\)", r"[\1]", shown)
    return f"`{shown}`", _one_line(_docstring(member))


def _docstring(found):
    assert found.__doc__, f"{found} has no docstring"
    return inspect.cleandoc(found.__doc__)


def _parameters(function):
    """Give the signature without its types, which the docstring puts in words."""
    parameters = inspect.signature(function).parameters.values()
    plain = [_plain(parameter) for parameter in parameters if parameter.name != "self"]
    return str(inspect.Signature(plain)).replace("'", '"').replace('"..."', "...")


def _plain(parameter):
    default = parameter.default
    is_long = default is not parameter.empty and len(repr(default)) > 10
    return parameter.replace(annotation=parameter.empty, default="..." if is_long else default)


def _rows(entries):
    pairs = (entry.split(": ", 1) for entry in re.split(r"\n {4}(?=\S)", entries.strip()))
    return [(f"`{names.replace(', ', '`, `')}`", _one_line(text)) for names, text in pairs]


def _table(heading, rows):
    lines = (f"| {name} | {text.replace('|', '&#124;')} |" for name, text in rows)
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def _one_line(text):
    return " ".join(text.split())


def _heading(name):
    return name.split(":")[-1]


def _anchor(heading):
    return heading.lower().replace(".", "").replace(" ", "-")


def _link(entry):
    heading = _heading(entry.split()[0])
    return f"[`{heading.removeprefix('cutscore.')}`](#{_anchor(heading)})"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
