"""Audit beside merely reading, hashing and decoding the same logs; and its memory."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from cutscore.audit.findings import Tally
from cutscore_schemas.log import decode
from cutscore_workers.appeal.export_file import ExportFile
from cutscore_workers.appeal.exporting import ExportWriter
from cutscore_workers.store.connection import in_memory
from cutscore_workers.store.events import EventStore, StoredLog
from tests.benchmarks.harness import Row, command_cost, cpu_seconds
from tests.designs import make_design
from tests.logs import SIGNER, TRUST, changed, log_of, real_exam, sit

BANK = {"recipe": {}, "D": 1}
DESIGNS = {
    "W1": make_design(bank=BANK, stopping={"method": "sprt", "max_items": 200}),
    "W2": make_design(bank=BANK, stopping={"method": "aci", "min_items": 1, "max_items": 200}),
    "W3": make_design(
        bank=BANK, stopping={"method": "fixed", "max_items": 25}, estimation={"method": "eap"}
    ),
    "blueprint, pretest, randomesque": real_exam(exposure={"method": "randomesque"}),
}


def run() -> Iterable[Row]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "export")
        for name, design in DESIGNS.items():
            write(path, design, (sit(design, seed) for seed in range(300)))
            yield speed(name, ExportFile(path))
        design = make_design(bank=BANK, stopping={"method": "sprt", "max_items": 3})
        events = sit(design)
        for count in (10_000, 100_000):
            write(path, design, (changed(events, 0, session=f"s{n}") for n in range(count)))
            cost = command_cost("audit", path)
            yield Row(
                f"`cutscore audit`, {count:,} short sessions",
                f"{cost.wall_s:.1f} s",
                "",
                cost.peak_mib,
            )


def speed(name, export):
    def audit():
        tally = Tally()
        for finding in export.audit(TRUST):
            tally.add(finding)
        assert tally.is_sound
        return tally.answers

    def read():
        for log in export.logs():
            deque(decode(log.records), maxlen=0)

    answers, auditing, reading = audit(), cpu_seconds(audit, 5), cpu_seconds(read, 5)
    against = f"{auditing / reading:.1f} × the time to read, hash and decode"
    return Row(name, f"{answers / auditing:,.0f} answers/s", against)


def write(path, design, sessions):
    designs = EventStore(in_memory()).designs
    designs.put(design)
    with path.open("wb") as file:
        ExportWriter(file, designs).write((StoredLog(*log_of(s)) for s in sessions), SIGNER)
