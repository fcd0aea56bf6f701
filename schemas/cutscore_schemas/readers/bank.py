"""Turn a design's `[bank]` table into a bank."""

import csv
from pathlib import Path

import numpy as np

from cutscore_schemas.bank import Bank
from cutscore_schemas.bank_source import BankSource, Recipe
from cutscore_schemas.errors import CutscoreError


def load_bank(source: BankSource, folder: Path | None) -> Bank:
    """Files are found from `folder`. With no folder, as over HTTP, none may be named."""
    if source.D is None:
        raise CutscoreError("bank.D is required: 1 for the logistic metric, 1.702 for the normal")
    if source.recipe:
        return _draw(source.recipe, source.D)
    rows = source.items or ()
    if source.file:
        if folder is None:
            raise CutscoreError("bank.file: no file can be named here; give bank.items")
        rows = tuple(csv.DictReader((folder / source.file).read_text().splitlines()))
    a, b, c, u = (
        np.array([float(row.get(name, default)) for row in rows])
        for name, default in (("a", 1), ("b", np.nan), ("c", 0), ("u", 1))
    )
    ids = tuple(row["id"] for row in rows)
    return Bank(ids, ("logistic",) * len(ids), a, b[:, None], c, u, source.D)


def _draw(recipe: Recipe, D: float) -> Bank:
    # RandomState's stream is frozen, so a recipe gives the same bank under every numpy.
    random = np.random.RandomState([recipe.seed >> 32, recipe.seed & 0xFFFFFFFF])
    n = recipe.n
    a = np.maximum(random.normal(recipe.a.mean, recipe.a.sd, n), 0.1).round(4)
    b = random.normal(recipe.b.mean, recipe.b.sd, (n, 1)).round(4)
    ids = tuple(f"I{number:0{len(str(n))}}" for number in range(1, n + 1))
    return Bank(ids, ("logistic",) * n, a, b, np.full(n, recipe.c), np.ones(n), D)
