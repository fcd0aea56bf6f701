"""Commands on the designs in a store."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from cutscore.wording import printable
from cutscore_schemas.errors import some_of
from cutscore_workers.cli.options import StoreOptions, advice_as_options, require_csv_name
from cutscore_workers.cli.terminal import say

Published = Annotated[str, typer.Argument(help="A published name, or a design's whole hash.")]
MOST_USED = 10


def publish(
    at: StoreOptions,
    designs: Annotated[list[Path], typer.Argument(help="Design files.")],
    accept_shift: Annotated[
        bool, typer.Option("--accept-shift", help="Publish even if the passing standard moves.")
    ] = False,
    restore: Annotated[
        bool, typer.Option("--restore", help="Give the withdrawn items that it is refused for.")
    ] = False,
) -> None:
    """Publish designs, and say what changes. Open sessions keep the version they started on."""
    from cutscore_workers.cli.board import say_standard
    from cutscore_workers.cli.serving import load_designs

    loaded = load_designs(designs)
    with at.open(writes=True) as store, advice_as_options():
        for design in loaded:
            published = design.publish(store.designs, accept_shift=accept_shift, restore=restore)
            say_standard(published)
            print(published.digest, published.name)


def withdraw(
    at: StoreOptions,
    design: Published,
    items: Annotated[list[str] | None, typer.Argument(help="Item ids.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Give them to new sessions again.")] = False,
    only_this_name: Annotated[
        bool, typer.Option("--only-this-name", help="Spare other designs with the same bank.")
    ] = False,
) -> None:
    """Stop issuing items at once, in open sessions too, and print all that are withdrawn."""
    with at.open(writes=True) as store, advice_as_options():
        found = store.designs.resolve(design)
        others = store.withdrawals.withdraw(found, items or [], undo, only_this_name)
        withdrawn = store.withdrawals.items(found)
    say(f"Items now withdrawn from every version of {found.name}: {len(withdrawn)}")
    for item in withdrawn:
        print(item)
    if others:
        done = "restored to" if undo else "withdrawn from"
        say(printable(f"Also {done} the designs with the same bank: {some_of(others)}"))


def rates(
    at: StoreOptions,
    design: Published,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write every item's rate.")
    ] = None,
) -> None:
    """Show a live design's pass rates and item exposure, over its ended sessions."""
    from cutscore.files.csv_writer import write_rows

    require_csv_name(out)
    with at.open() as store:
        found = store.designs.resolve(design)
        used = store.usage.read(found.digest)
    ended = max(used.ended, 1)
    exposure = [(item, used.items.get(item, 0)) for item in found.item_ids]
    if out:
        write_rows(out, ("item", "sessions", "rate"), ((i, n, n / ended) for i, n in exposure))

    print(f"{found.name} ({found.digest[:12]}): {used.started:,} started, {used.ended:,} ended")
    outcomes = [(label, used.labels.get(label, 0)) for label in found.labels]
    outcomes.append(("no category", used.ended - sum(used.labels.values())))
    most_used = Counter(used.items).most_common(MOST_USED)
    width = max(len(name) for name, _ in outcomes + most_used)
    in_use = f"Most exposed of the {len(used.items):,} items used, out of {len(exposure):,}"
    for title, rows in (("Outcomes", outcomes), (in_use, most_used)) if used.ended else ():
        print(f"\n{title}")
        for name, count in rows:
            print(f"  {name:{width}}  {count:9,}  {count / ended:6.1%}")
