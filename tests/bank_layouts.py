"""One bank, written as each program writes it, and a user who answers the reader's questions."""

import re
import tomllib
from math import log
from typing import NamedTuple

from cutscore.files.banks.reader import load_bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError


class Written(NamedTuple):
    """A layout's columns, each with the roles that it could truly be given, and true settings."""

    columns: dict[str, tuple[str, list]]
    settings: dict


def right_wrong(ids, a, b, c):
    """Each layout of 3PL items."""
    n, d = len(ids), [-slope * place for slope, place in zip(a, b, strict=True)]
    ones, names = [1] * n, ("id", ids)

    def named(*headings):
        return dict(zip(headings, [names, ("a", a), ("b", b), ("c", c)], strict=True))

    def numbered(stem):
        roles = [("par1 a", a), ("par2 b", b), ("par3 c", c)]
        return {f"{stem}{k}": column for k, column in enumerate(roles, 1)}

    by_intercept = {"id": names, "a1": ("a", a), "d": ("d", d), "g": ("c", c), "u": ("u", ones)}
    irtpro = {"Item": names, "Label": ("", ["V"] * n), "c": ("", d)}
    irtpro |= {"a": ("a", a), "b": ("b", b), "g": ("c", c)}
    irtpro["logit g"] = "", [log(guess / (1 - guess)) for guess in c]
    concerto = {"id": names, "trait": ("", ["x"] * n), **numbered("p"), "p4": ("par4 u", ones)}
    rscat = named("Item ID", "A-Param", "B-Param", "C-Param") | {"D-Constant": ("", [1.7] * n)}
    timss = named("Item", "Slope (aj)", "Location (bj)", "Guessing (cj)")
    irtq = {"id": names, "cats": ("cats", [2] * n), "model": ("model", ["3PLM"] * n)}
    testdesign = {"ID": names, "MODEL": ("model", ["3PL"] * n), **numbered("PAR")}
    return {
        "table": Written(named("id", "a", "b", "c"), {"D": 1.7}),
        "catr": Written(named("id", "a", "b", "c") | {"d": ("u d", ones)}, {"D": 1}),
        "mirt": Written(by_intercept, {"D": 1, "layout": "mirt"}),
        "irtpro": Written(irtpro, {"D": 1, "layout": "irtpro"}),
        "bilog": Written(named("ITEM", "SLOPE", "THRESHOLD", "ASYMPTOTE"), {"D": 1.7}),
        "concerto": Written(concerto, {"D": 1}),
        "rscat": Written(rscat, {"D": 1.7}),
        "timss": Written(timss, {"D": 1.7}),
        "irtq": Written(irtq | numbered("par."), {"D": 1.7}),
        "testdesign": Written(testdesign, {"D": 1}),
    }


def polytomous(ids, a, thresholds, model):
    """Each layout of graded or of partial-credit items."""
    n, names, slopes = len(ids), ("id", ids), ("a", a)
    places = [sum(b) / len(b) for b in thresholds]
    by_step = list(enumerate(zip(*thresholds, strict=True), 1))
    location, models = ("b", places), ("model", [model] * n)

    def absolute(heading, first=1):
        return {heading.format(k + first - 1): (f"b{k} par{k + 1}", b) for k, b in by_step}

    def steps(heading, sign):
        return {
            heading.format(k): (
                f"tau{k} b{k} d{k}",
                [sign * (one - place) for one, place in zip(b, places, strict=True)],
            )
            for k, b in by_step
        }

    def written(columns, D=1, **settings):
        return Written(columns, {"D": D, "model": model, **settings})

    def intercept(slope, b, k):
        return -slope * (b[k - 1] if model == "GRM" else sum(b[:k]))

    mirt = {"id": names, "a1": slopes} | ({"d0": ("d0", [0] * n)} if model == "GPCM" else {})
    for k, _ in by_step:
        mirt[f"d{k}"] = f"d{k}", [intercept(*item, k) for item in zip(a, thresholds, strict=True)]
    plain = {"id": names, "model": models, "a": slopes}
    testdesign = {"ID": names, "MODEL": models, "PAR1": ("par1 a", a), **absolute("PAR{}", 2)}
    layouts = {
        "table": written(plain | absolute("b{}")),
        "added": written(plain | {"location": location} | steps("step{}", 1), steps="add"),
        "subtracted": written(plain | {"b": location} | steps("tau{}", -1), steps="subtract"),
        "mirt": written(mirt, layout="mirt"),
        "testdesign": written(testdesign),
    }
    if model == "GRM":
        mgrm = {"id": names, "alphaj": slopes, "bj": location, **steps("c{}", -1)}
        return layouts | {
            "promis": written({"item_id": names, "a": slopes, **absolute("cb{}")}),
            "catr": written({"id": names, "alphaj": slopes, **absolute("betaj{}")}),
            "catr mgrm": written(mgrm, steps="subtract"),
        }
    timss = {"Item": names, "Slope (aj)": slopes, "Location (bj)": location}
    tam = {"item": names, "alpha": slopes, "beta": location, **steps("tau.Cat{}", 1)}
    naep = {"NAEPid": names, "a": slopes, "b": location, **steps("d{}", -1)}
    return layouts | {
        "timss": written(timss | steps("Step {0} (dj{0})", -1), 1.7, steps="subtract"),
        "tam": written(tam, steps="add"),
        "naep": written(naep, 1.7, steps="subtract"),
        "catr": written({"id": names, "alphaj": slopes, **absolute("deltaj{}")}),
    }


def bilog(items, subtests=("MATH",)):
    """A .PAR file of (id, a, b, c) items, dealt to the subtests in turn."""
    lines = ["A made-up calibration", "", f"{len(subtests):4}{len(items):4}", f"{len(items):4}"]
    for n, (name, a, b, c) in enumerate(items):
        fields = [-a * b, 0.11, a, 0.12, b, 0.13, 1 / a, 0.14, c, 0.15, 0, 0]
        lines.append(f"{name:8}{subtests[n % len(subtests)]:8}{_fields(fields)}{n + 1:14}10")
    return "\n".join(lines) + "\n"


def parscale(blocks, code):
    """A .PAR file. Each block is its (id, a, location, c) items and its category parameters."""
    sizes = [len(items) for items, _ in blocks]
    lines = ["A made-up calibration", "", f"SCALE1  {len(sizes):5}{sum(sizes):5}{code:5}    0    1"]
    lines += ["".join(f"{size:5}" for size in sizes), "GROUP 01"]
    for items, categories in blocks:
        for name, a, b, c in items:
            lines.append(f"BLOCK   {len(categories):5}{name:4}{_fields([a, 0.12, b, 0.13, c, 0])}")
        lines += [_fields(categories), _fields([0] * len(categories))]
    return "\r\n".join(lines) + "\r\n"


def _fields(values):
    return "".join(f"{value:10.5f}" for value in values)


def load_by_advice(path, roles, truths):
    """Load a bank, adding each advised setting that is true. Raises once there is none to add.

    `roles` has the roles that each column could be given, and `truths` the other settings.
    """
    settings, columns, keep = {}, {}, []
    while True:
        try:
            source = BankSource(file=path.name, columns=columns, keep=keep, **settings)
            return load_bank(source, path.parent)
        except CutscoreError as error:
            before = len(settings), len(columns), len(keep)
            for key, text in re.findall(r'([\w.]+) = (".*?"|\[.*\]|[\d.]*\d)', str(error)):
                value, role = tomllib.loads(f"x = {text}")["x"], key.removeprefix("columns.")
                if key == "keep":
                    keep += [name for name in value if not roles[name] and name not in keep]
                    offered = re.search(r"its role \((.*?)\)|$", str(error))[1] or ""
                    stems = re.findall("[a-z]+(?:1…)?", f"model {offered}")
                    for name in set(value) - set(columns.values()):
                        true = [r for r in roles[name].split() if re.sub(r"\d+", "1…", r) in stems]
                        columns |= dict.fromkeys(true[:1], name)
                elif role != key:
                    for name in roles if value == "…" else {value} & roles.keys():
                        if role in roles[name].split() and name not in columns.values():
                            columns[role] = name
                elif key == "bank.D":
                    settings["D"] = truths["D"]
                elif key != "D" and truths.get(key) == value:
                    settings[key] = value
            if before == (len(settings), len(columns), len(keep)):
                raise
