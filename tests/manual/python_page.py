"""Write docs/python.md from the docstrings: python -m tests.manual.python_page"""

import inspect
import re
from pkgutil import resolve_name

from tests.manual.examples import DOCS

PAGE = DOCS / "python.md"
INTRODUCTION = """\
<!-- Made from the docstrings. To change it, edit them and run `make manual`. -->

# Python reference

From Python you can calibrate, design, simulate, give and audit a test, with no server:

```python
import cutscore

bank = cutscore.load_bank([{"id": f"Q{n}", "a": 1.2, "b": n / 20 - 1} for n in range(40)], D=1)
design = cutscore.load_design({"bank": bank, "cutscores": [0], "stopping": {"method": "sprt"}})
session = cutscore.Session(design)
while session.item:
    session.respond(1)
print(session.outcome.label)
```

Bad input raises `CutscoreError`, and a result with a table has `to_pandas()`. A name with no module
before it is the type of a result. `help()` on any name says more."""

# After a class come the members to show, or * for all that are public. Those after a / are only
# named, since their names or another page explain them.
SECTIONS = {
    "Calibration": ["cutscore.calibrate", "cutscore.public.calibration:CalibrateResult *"],
    "Banks and designs": [
        "cutscore.load_bank",
        "cutscore.public.banks:LoadedBank items page",
        "cutscore.load_design",
        "cutscore.save_design",
        "cutscore.Design",
        "cutscore.irt.items.Items __getitem__ probabilities information",
    ],
    "Giving and scoring a test": [
        "cutscore.Session * / paused break_minutes start_break end_break pause resume extend",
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
        "cutscore.public.studies:Results matches compare page / summary conditional pass_rates"
        " standards exposure categories content rules caps differences",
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
        "cutscore.public.appeals:ExplainResult * / used_ms allowed_ms timeline amendments",
        "cutscore.rescore",
        "cutscore.public.appeals:RescoreResult *",
        "cutscore.state.replay",
        "cutscore.state:State pending answers / interventions amendments earlier_amendments",
    ],
    "Monitoring": [
        "cutscore.monitor",
        "cutscore_workers.monitor",
        "cutscore.public.monitoring:MonitorResult *",
    ],
    "The HTTP client": [
        "cutscore_workers.client.Client * / start_break end_break pause_session resume_session"
        " extend_session continue_session pause_design resume_design extend_design close_session"
        " events sessions results publish designs withdraw simulate",
        "cutscore_workers.client.ApiError",
    ],
    "Tables and errors": ["cutscore.table:Table where records to_pandas", "cutscore.CutscoreError"],
}


def page():
    contents = [
        f"| [{title}](#{_anchor(title)}) | {', '.join(map(_link, entries))} |"
        for title, entries in SECTIONS.items()
    ]
    parts = [INTRODUCTION, "\n".join(["| For | Names |", "|---|---|", *contents])]
    for title, entries in SECTIONS.items():
        parts += [f"## {title}", *(part for entry in entries for part in _entry(entry))]
    return "\n\n".join(parts) + "\n"


def _entry(entry):
    shown, _, only_named = entry.partition(" / ")
    (name, *members), only_named = shown.split(), only_named.split()
    found = resolve_name(name)
    yield f"### {_heading(name)}"
    if inspect.isfunction(found) or (members == ["*"] and ":" not in name):
        yield f"`{found.__name__}{_parameters(found)}`"
    if members == ["*"]:
        members = [member for member in _names_in(found) if _is_public(found, member)]
        members = [member for member in members if member not in {*only_named, "to_pandas"}]
    rows = [(_shown(found, each), _one_line(_docstring(getattr(found, each)))) for each in members]
    for paragraph in _docstring(found).split("\n\n"):
        match paragraph.split("\n", 1):
            case ["Args:", entries]:
                yield _list(_rows(entries))
            case ["Attributes:", entries]:
                rows = [row for row in _rows(entries) if row[0][1:-1] not in only_named] + rows
            case ["Returns:", text]:
                yield f"**Returns:** {_one_line(text)}"
            case ["Raises:", text]:
                assert text.split()[0] == "CutscoreError:", "the introduction names no other"
            case _:
                yield paragraph
    if rows:
        if "Args:" in _docstring(found):
            yield "Its members are:"
        yield _list(rows)
    if only_named:
        yield f"Also {', '.join(_shown(found, member) for member in only_named)}."


def _names_in(owner):
    """List what a class defines, in its order, and then what it inherits."""
    return dict.fromkeys(name for base in owner.__mro__ for name in vars(base))


def _is_public(owner, name):
    return not name.startswith("_") and hasattr(getattr(owner, name, None), "__get__")


def _shown(owner, name):
    member = getattr(owner, name, None)
    assert member or f" {name}: " in owner.__doc__, f"{owner} has no {name}"
    shown = name + _parameters(member) if inspect.isfunction(member) else name
    return "`" + re.sub(r"__getitem__\((.*)\)", r"[\1]", shown) + "`"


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


def _list(rows):
    return "\n".join(f"- {name}: {text}" for name, text in rows)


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
