"""A board's standard on the command line: turn options into cutscores, and say where half pass."""

from pathlib import Path

from cutscore.design.design import Design
from cutscore.files.answers.forms import read_key
from cutscore.files.settings.standard import (
    OldForm,
    form_of,
    read_old_form,
    read_ratings,
    whole_bank,
)
from cutscore.studies.standard_setting import (
    StandardSetting,
    from_angoff,
    from_pass_mark,
    standard_setting,
)
from cutscore.wording import printable
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, surprises
from cutscore_workers.cli.options import AnswerOptions, StandardOptions, advice_as_options
from cutscore_workers.cli.terminal import say

_NO_OPTION = {"sheet": "one apart, in a file of its own"}


def read_standard(options: StandardOptions, answers: AnswerOptions, bank: Bank) -> StandardSetting:
    """Return the cutscores that a command's options give, in whichever way they give them."""
    marks, angoff, path = options.pass_marks, options.angoff, options.form
    if sum(map(bool, (options.cutscores, marks, angoff))) > 1:
        raise CutscoreError("give only one of --cutscore, --pass-mark and --angoff")
    if path and not (marks or angoff):
        raise CutscoreError("--form needs the standard that was set on it: --pass-mark or --angoff")
    if options.answer_key and not path:
        raise CutscoreError("--answer-key marks the answers in --form; give that too")
    if options.group and not path:
        raise CutscoreError("--group picks from the answers in --form; give that too")
    if not (marks or angoff):
        return StandardSetting(sorted(options.cutscores or ()))
    form = _read_form(path, options, answers, bank) if path else None
    where = f"on {path.name}" if path else "on all the bank's items, as no --form was given"
    if angoff:
        with advice_as_options(**_NO_OPTION):
            ratings, note = read_ratings(angoff, bank, answers.settings())
        say(printable(note))
        form = form or form_of(bank, list(ratings))
        standards = [from_angoff(form, ratings)]
        where = f"in {angoff.name}" + f", {where}" * bool(path)
    else:
        if not form and "answers" in bank.attributes:
            say(
                "The pass mark is taken as on the bank's items alone. If calibration left any "
                "out, give the answers as --form, so that those count too."
            )
        form = form or whole_bank(bank)
        standards = [from_pass_mark(form, mark) for mark in marks or ()]
    return standard_setting(form, standards, printable(where), is_named=bool(path))


def _read_form(path: Path, options: StandardOptions, answers: AnswerOptions, bank: Bank) -> OldForm:
    with advice_as_options(**_NO_OPTION):
        key = read_key(options.answer_key) if options.answer_key else None
        form = read_old_form(path, bank, answers.settings(), key, options.group or "")
    for note in surprises(form.notes):
        say(printable(f"{path.name}: {note}"))
    return form


def say_standard(design: Design) -> None:
    """Say at what θ half of candidates pass, with a warning if that is not the cutscore."""
    from cutscore.reports.standard import standard_headline  # these load numba
    from cutscore.studies.standard import standards

    if design.cutscores:
        found = standard_headline(design, standards(design))
        say(printable(str(found._replace(text=f"{design.name}: {found.text}"))))
