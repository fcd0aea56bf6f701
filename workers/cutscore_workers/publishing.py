"""Publish a version of a design: say how it differs, and refuse to move the standard unasked.

The command line, `serve` and the API all publish through here.
"""

from functools import cache

from cutscore.design.design import Design
from cutscore.reports.standard import changes, moved_standard
from cutscore.studies.versions import Succession
from cutscore.wording import counted, printable
from cutscore_schemas.errors import ConflictError, Setting, some_of
from cutscore_workers.store.designs import DesignFile, DesignStore


def publish(
    designs: DesignStore,
    design: Design,
    source: DesignFile | None = None,
    accept_shift: bool = False,
    restore: bool = False,
) -> list[str]:
    """Publish a prepared design, and return sentences on how it differs from the version in use.

    Raises ConflictError if it would move the standard, unless that is accepted.
    """

    @cache  # the store asks again if anything is published or withdrawn meanwhile
    def compare(in_use: Design) -> list[str]:
        succession = Succession(in_use, design)
        said, moved = changes(succession), moved_standard(succession)
        if moved and not accept_shift:
            raise ConflictError(
                f"{design.name} was not published, since its standard would move. {moved} "
                "If you mean it to move, publish with ",
                Setting("accept_shift", True),
                "".join(f"\n{printable(sentence)}" for sentence in said),
            )
        return [*said, f"The standard moves, as you accepted. {moved}"] if moved else said

    replaced, inherited, restored = designs.publish(design, source, restore, compare)
    said = list(compare(replaced)) if replaced else []
    for name, items in inherited.items():
        said += [f"Withdrawn here too, as from {name}, which has the same bank: {_listed(items)}."]
    return said + [f"No longer withdrawn: {_listed(restored)}."] * bool(restored)


def _listed(items: set[str]) -> str:
    return f"{counted(len(items), 'item')} ({some_of(sorted(items))})"
