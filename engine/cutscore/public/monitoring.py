"""Watch a live exam from its exports, and return what is found as data."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.arguments import (
    FileName,
    OneOrMany,
    file_errors,
    file_or_table,
    file_path,
    listed,
    milliseconds,
)
from cutscore.audit.findings import Finding
from cutscore.audit.seals import PublicKeys, read_trust
from cutscore.design.design import Design
from cutscore.files.banks.attributes import AttributeFile
from cutscore.files.disk import refuse_overwriting, refuse_read_only
from cutscore.monitoring.fairness import Groups
from cutscore.monitoring.next_version import BANK_FILE, DESIGN_FILE
from cutscore.monitoring.review import TABLES, InUse, Request, Review, Sources, write_tables
from cutscore.public.results import TabularResult, first_findings
from cutscore.records.archives import Archives
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter, name_or_digest
from cutscore.reports.monitoring import headlines, monitoring_page
from cutscore.table import Table
from cutscore.wording import printable
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import expect

REPORT = "report.html"


class MonitorResult(TabularResult):
    """What `monitor` found.

    Attributes:
        items, figures, groups, dif: Tables, with the columns of the files of the same names.
        pretest: A bank of the pretest items that were calibrated; None if none was.
        next_bank, next_design: What to publish next. The design is None if it cannot take that
            bank as it stands, and the summary then says why.
        faults: The findings on the sessions that failed audit, and on a damaged export.
        is_sound: Whether there was no fault, so that no ended session was left out.
    """

    def __init__(self, review: Review) -> None:
        self.review = review
        self.items: Table = review.items
        self.figures: Table = review.figures_table
        self.groups: Table = review.analysis.fairness.groups
        self.dif: Table = review.analysis.fairness.dif
        self.pretest: Bank | None = review.analysis.estimates.pretest
        self.next_bank: Bank | None = review.next.bank
        self.next_design: Design | None = review.next.design
        self.faults: list[Finding] = review.faults
        self.is_sound = not review.faults

    @cached_property
    def sessions(self) -> Table:
        """A row for each session. It is read from disk when first asked for."""
        return Table.stacked([table.columns for table in self.review.session_tables()])

    @property
    def flagged_items(self) -> Table:
        """The rows of `items` that have a flag."""
        return self.items[: np.count_nonzero(self.items["flag"] != "")]

    def page(self) -> str:
        """Return the report as HTML."""
        return monitoring_page(self.review)

    def write(self, out: FileName) -> None:
        """Write all the files into a folder. Only its owner can read a new one."""
        folder = output_folder(out)
        with file_errors():
            write_tables(self.review, folder)
            (folder / REPORT).write_text(self.page(), "utf-8")
            self.review.next.write(folder)

    def _summary(self) -> str:
        review = self.review
        lines = [headline.text for headline in headlines(review)]
        has_effect = review.remedies.together.total() > review.remedies.spared
        commands = {
            "To stop issuing the leaked and miskeyed items:": filter(None, [review.withdraw]),
            "To amend those results (add --dry-run to see them first):": review.amend * has_effect,
        }
        lines += (f"{why} {command}" for why, own in commands.items() for command in own)
        return "\n".join([*first_findings(self.faults), *map(printable, lines)])

    def _table(self) -> Table:
        return self.items


def monitor(
    path: OneOrMany[FileName],
    design: str | Design | None = None,
    *,
    since: str | date | None = None,
    before: str | date | None = None,
    groups: FileName | Any = None,
    compromised: OneOrMany[str] = None,
    attributes: FileName | Any = None,
    public_key: PublicKeys = None,
    out: FileName | None = None,
) -> MonitorResult:
    """Check a live exam's items and sessions, give its figures, and make its next bank.

    Args:
        path: A file that `cutscore export` or `cutscore archive` wrote, or a list of them.
        design: A name, for all its versions, or one version or its hash. It can be left out
            if the files hold only one name.
        since: Take only sessions that started at or after this: ISO 8601 text, a date or a
            datetime, in UTC unless it says otherwise.
        before: Take only sessions that started before this.
        groups: A file or a data frame, with the column `reference` and columns of groups.
        compromised: The id of an item that is known to have leaked, or a list of them.
        attributes: Likewise, `id` and the bank's other columns, for pretest items that lack them.
        public_key: A PEM file of keys to trust, or a list of them.
        out: A folder for `report.html`, the tables, `next_bank.csv` and `next_design.toml`.

    Returns:
        A `MonitorResult`. A session that fails audit is left out, so check `is_sound`.

    Raises:
        CutscoreError: If a file is missing or of the wrong kind, no session is left to watch, or
            the versions do not share a scale.
    """
    request = read_request(design, since, before, groups, compromised, attributes)
    files, keys = [file_path(entry, "path") for entry in listed(path)], listed(public_key)
    if not files:
        raise CutscoreError("path: give at least one export")
    trust = read_trust(keys)
    exports = Archives([ExportFile(file, trust) for file in dict.fromkeys(files)])
    key_files = [("public-key", Path(key)) for key in keys if not isinstance(key, bytes)]
    return monitor_sources([exports], files, request, key_files, out)


def read_request(
    design: Any, since: Any, before: Any, groups: Any, compromised: Any, attributes: Any
) -> Request:
    """Check these arguments of `monitor`, and read the tables that they name."""
    name = None if design is None else name_or_digest(design)
    wanted = SessionFilter(name, milliseconds(since, "since"), milliseconds(before, "before"))
    for item in (known := listed(compromised)):
        expect(str, item, "give each compromised id as text")
    groups, attributes = file_or_table(groups, "groups"), file_or_table(attributes, "attributes")
    files = [given for given in (groups, attributes) if isinstance(given, Path)]
    with file_errors():
        members = None if groups is None else Groups(groups)
        columns = None if attributes is None else AttributeFile(attributes)
    return Request(wanted, members, known, columns, files)


def monitor_sources(
    sources: Sources,
    files: Sequence[Path],
    request: Request,
    keys: Sequence[tuple[str, Path]],
    out: FileName | None,
    in_use: InUse | None = None,
) -> MonitorResult:
    """Do as `monitor` does, on sources that are already open, and that read `files`.

    The report's commands give these `keys` as options, so that they trust what the sources did.
    """
    if out is not None:  # before the work, so that a wrong name costs no wait
        output_folder(out, [*files, *request.files, *(file for _, file in keys)])
    options = [f"--{option}={file.resolve()}" for option, file in keys]
    result = MonitorResult(Review(sources, request, options, in_use))
    if out is not None:
        result.write(out)
    return result


def output_folder(out: FileName, inputs: Sequence[Path | None] = ()) -> Path:
    """Make the folder, and refuse one in which a file to be written must be kept."""
    folder = file_path(out, "out")
    names = REPORT, BANK_FILE, DESIGN_FILE, *(f"{table}.csv" for table in TABLES)
    outputs = [folder / name for name in names]
    refuse_overwriting(outputs, inputs)
    for output in outputs:
        refuse_read_only(output)
    with file_errors():
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder
