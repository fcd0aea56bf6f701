"""Clean answers load with no question asked, and noise is read or refused but never crashes."""

import os
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from cutscore.files.answers.corrections import read_scores
from cutscore.files.answers.forms import read_forms, read_key
from cutscore.files.answers.reader import read_responses
from cutscore.files.banks.reader import load_bank
from cutscore.files.settings.examinees import read_thetas
from cutscore.files.settings.standard import read_old_form, read_ratings
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings
from cutscore_schemas.study.settings import ExamineeSource
from tests.answers import SHAPES, bank_with, scores_of
from tests.reference import category_probabilities

SEEDS = int(os.environ.get("CUTSCORE_ANSWER_FILES", "2"))  # of each model
MODELS = ["Rasch", "2PL", "3PL", "GRM", "GPCM", "PCM", "3PL GRM GPCM"]
SURNAMES = ["Sum", "Max", "Min", "Key", "Mean", "Count", "Lee", "Roe"]


def drawn_bank(random, models):
    items = []
    for n, model in enumerate(random.choice(models, random.integers(10, 61)), 1):
        steps = 1 if model in MODELS[:3] else random.integers(2, 5)
        b = np.sort(random.normal(0, 0.8, steps)) + 0.3 * np.arange(steps) + random.normal(0, 0.8)
        a = 1 if model in ("Rasch", "PCM") else random.lognormal(0.1, 0.3)
        item = {"id": f"Q{n}", "model": str(model), "a": a, "b": b.tolist()}
        items.append(item | ({"c": 0.2} if model == "3PL" else {}))
    return load_bank(BankSource(items=items, D=1, layout="table"), None)


@pytest.mark.parametrize("models", MODELS)
def test_clean_answers_load_with_no_question_asked(tmp_path, models):
    for seed in range(SEEDS):
        random = np.random.default_rng([seed, MODELS.index(models)])
        bank, n = drawn_bank(random, models.split()), int(np.exp(random.uniform(2.3, 6.2)))
        thetas = random.normal(random.uniform(-1, 1.5), 1, n)
        reached = (category_probabilities(bank, at, thetas).cumsum(0) for at in range(len(bank)))
        scores = np.transpose([(random.random(n) > at[:-1]).sum(axis=0) for at in reached])
        scores[random.random(scores.shape) < random.choice([0, 0.05])] = -1
        people = random.permutation([*SURNAMES, *(f"P{k}" for k in range(n))])[:n].tolist()
        cells = np.where(scores < 0, "", scores.astype(str)).tolist()
        rows = (dict(zip(bank.ids, row, strict=True)) for row in cells)
        shape = random.choice(list(SHAPES))
        path = SHAPES[shape](tmp_path, dict(zip(people, rows, strict=True)), "name", {}, random)
        read = read_responses(path, bank)
        assert (read.ids, scores_of(read)) == (people, scores.tolist()), (seed, shape)
        if "wide" in shape or "long" in shape:
            sheets = read_forms([path], AnswerSettings())
            order = [bank.index[item] for item in sheets.items]
            assert sheets.forms[0].scores.T.tolist() == scores[:, order].tolist(), (seed, shape)


HEADINGS = [
    "id",
    "item",
    "score",
    "judge",
    "rating",
    "key",
    "theta",
    "n",
    "form",
    "A",
    "B",
    "C",
    "V1",
    "1",
    "2",
    "Total",
    "Q.1/1",
    "Grade/2",
    "Mean",
]
CELLS = [*"0011012ABC-.", "", "", "Sum", "KEY", "Max", "0.5", "70%", "1e308", "#REF!", '"', "101"]


SOUND = [
    "id,A,B,C p,1,0,2 q,0,,1 Sum,1,1,0 Total,2,1,3",
    "id,item,score,form p,A,1,x p,C,2,x q,A,0,y",
    "item,p1,p2 A,1,0 B,0,1 C,2,0",
    "name,email,Grade/2,A1/1,Q.2/1 p,p@x,1,1,- Total,,1,1,0",
    "p*102 q*0.1",
    "item,Ann,Bo,Mean A,50,70,60 B,40,60,50",
    "judge,item,rating Ann,A,0.5 Bo,A,0.7",
    "item,key A,B B,C",
    "name,theta p,0.5 q,1.5 Mean,1",
    "session,item,score s,A,1",
]


def noise(random):
    """A sound table with a few cells or rows changed."""
    rows = [row.split(",") for row in random.choice(SOUND).split()]
    for _ in range(random.integers(5)):
        row, change = rows[random.integers(len(rows))], random.random()
        if change < 0.75:
            row[random.integers(len(row))] = random.choice(HEADINGS if row is rows[0] else CELLS)
        elif change < 0.9 or len(rows) == 1:
            rows.append(row[:] if change < 0.87 else row[:1])
        else:
            rows.remove(row)
    return "\n".join(map(random.choice([",", ",", ";", "\t", " "]).join, rows))


def test_noise_is_read_or_refused_within_little_memory(tmp_path):
    bank, path, plain = bank_with(A=1, B=1, C=2), tmp_path / "noise.csv", AnswerSettings()
    readers = [
        lambda: read_responses(path, bank).block(0, 9),
        lambda: read_forms([path], plain),
        lambda: read_forms([path], plain, {"A": "B", "B": "", "C": "1"}),
        lambda: read_forms([path], plain, group="form"),
        lambda: read_key(path),
        lambda: read_scores(path),
        lambda: read_ratings(path, bank, plain),
        lambda: read_old_form(path, bank, plain, None),
        lambda: read_thetas(path, ExamineeSource(file=path)),
    ]
    accepted = 0
    tracemalloc.start()
    try:
        for seed in range(10 * SEEDS):
            path.write_text(noise(np.random.default_rng(seed)))
            for read in readers:
                with suppress(CutscoreError):
                    accepted += read() is not None
        assert accepted and tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
