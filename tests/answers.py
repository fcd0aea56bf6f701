"""One set of answers in every shape, and a user who follows the advice in a refusal."""

import re
import tomllib

import pandas as pd

from cutscore.files.answers.reader import read_responses
from cutscore.files.banks.reader import load_bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings
from tests.tables import save

ADVICE = re.compile(rf'\b(?:{"|".join(AnswerSettings.model_fields)}) = (?:\[.*?\]|".*?"|\d)')


def bank_with(**tops):
    """A bank of items with these ids and top scores."""
    items = [
        {"id": item, "b": list(range(top)), "model": "GRM" if top > 1 else "2PL", "a": 1}
        for item, top in tops.items()
    ]
    return load_bank(BankSource(items=items, D=1), None)


def scores_of(responses):
    return responses.block(0, len(responses)).tolist()


def advice_in(error):
    """Each setting that a message suggests, as a dict."""
    return [tomllib.loads(text) for text in ADVICE.findall(str(error))]


def follow_advice(path, bank, is_true, **settings):
    """Read a file, taking up whichever advice `is_true` of it. Raise if none is."""
    while True:
        try:
            return read_responses(path, bank, AnswerSettings(**settings))
        except CutscoreError as error:
            taken = next((one for one in advice_in(error) if is_true(**one)), None)
            if taken is None:
                raise
            assert settings | taken != settings, f"the advice was taken already: {error}"
            settings |= taken


# Each writer takes {person: {item: cell}}, a column's name for the ids, and further columns.


def _shuffled(rows, random):
    order = random.permutation(len(rows[0]))
    return [[row[at] for at in order] for row in rows]


def wide_rows(answers, id_name, extras, random):
    items = list(next(iter(answers.values())))
    rows = [
        [person, *(extra(n) for extra in extras.values()), *cells.values()]
        for n, (person, cells) in enumerate(answers.items())
    ]
    return _shuffled([[id_name, *extras, *items], *rows], random)


def long_rows(answers, id_name, extras, random):
    rows = [
        [person, item, cell, *(extra(n) for extra in extras.values())]
        for n, (person, cells) in enumerate(answers.items())
        for item, cell in cells.items()
    ]
    return _shuffled([[id_name, "Item", "Response", *extras], *rows], random)


def item_rows(answers, id_name, extras, random):
    items = list(random.permutation(list(next(iter(answers.values())))))
    corner = random.choice(["item", "", "Aufgabe"])
    rows = [[item, *(cells[item] for cells in answers.values())] for item in items]
    if extras:
        return [[corner, *answers, "area"], *([*row, "algebra"] for row in rows)]
    return [[corner, *answers], *rows]


def as_text(rows_of):
    def write(folder, answers, id_name, extras, random):
        style = random.choice(["plain", "windows", "tabs", "semicolons", "title", "workbook"])
        rows = [list(map(str, row)) for row in rows_of(answers, id_name, extras, random)]
        return save(folder, rows, style)

    return write


def as_parquet(rows_of):
    def write(folder, answers, id_name, extras, random):
        header, *rows = rows_of(answers, id_name, extras, random)
        frame = pd.DataFrame(rows, columns=list(map(str, header)))
        for name in frame:
            if frame[name].str.fullmatch(r"\d?").all():
                frame[name] = pd.to_numeric(frame[name])
        frame.to_parquet(folder / "answers.parquet")
        return folder / "answers.parquet"

    return write


def as_strings(folder, answers, id_name, extras, random):
    gap, blank = random.choice(["  ", "\t", ",", "; "]), random.choice([".", "-", "*"])
    lines = [
        person + gap + "".join(cell or blank for cell in cells.values())
        for person, cells in answers.items()
    ]
    (folder / "answers.dat").write_text(
        "\n".join([f"{id_name}{gap}answers"] * bool(extras) + lines)
    )
    return folder / "answers.dat"


SHAPES = {
    "wide": as_text(wide_rows),
    "long": as_text(long_rows),
    "items in rows": as_text(item_rows),
    "wide Parquet": as_parquet(wide_rows),
    "long Parquet": as_parquet(long_rows),
    "Parquet with items in rows": as_parquet(item_rows),
    "strings": as_strings,
}


def as_moodle(folder, bank, scores, random):
    """A grades report in English or German, with an unequal weight for each question."""
    is_german, weights = random.random() < 0.5, random.choice([0.5, 1, 2, 3.33], len(bank))

    def shown(number):
        return f"{number:.2f}".replace(".", "," if is_german else ".")

    about = ["Nachname", "Vorname", "E-Mail-Adresse", "Status", "Bewertung/10,00"]
    if not is_german:
        about = ["Last name", "First name", "Email address", "State", "Grade/10.00"]
    word, marks = "F" if is_german else "Q.", scores / bank.top_scores * weights
    rows = [
        [*about, *(f"{word} {k} /{shown(weight)}" for k, weight in enumerate(weights, 1))],
        *(
            ["Same", "Name", f"p{n}@example.org", "Finished", "5"]
            + [shown(mark) if mark > 0 else random.choice(["-", shown(0)]) for mark in row]
            for n, row in enumerate(marks)
        ),
        ["Mittel aller" if is_german else "Overall average", "", "", "", "5"]
        + [shown(mark) for mark in marks.clip(0).mean(axis=0)],
    ]
    return save(folder, _shuffled(rows, random), random.choice(["plain", "windows", "workbook"]))
