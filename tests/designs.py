"""Small designs for tests."""

from cutscore_schemas.readers.design import load_design

SPRT = {"method": "sprt", "delta": 0.3, "max_items": 30}
ACI = {"method": "aci", "min_items": 1, "max_items": 30}


def make_design(**settings):
    """A pass/fail SPRT on 60 items from Thompson's recipe, with any top-level key replaced."""
    usual = {"cutscores": [0.5], "bank": {"recipe": {"n": 60}, "D": 1.702}, "stopping": SPRT}
    return load_design(usual | settings)


def inline_bank(*items, D=1.0):
    """The `[bank]` table for items given as dicts, named M1, M2, … unless they have an id."""
    return {"items": [{"id": f"M{n}", **item} for n, item in enumerate(items, 1)], "D": D}
