"""Audit an export, and return the verdicts as data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cutscore.arguments import FileName
from cutscore.audit.findings import AuditSummary, Finding, Verdict
from cutscore.audit.seals import PublicKeys, Receipts
from cutscore.public.results import TabularResult, first_findings
from cutscore.records.archives import as_source
from cutscore.table import Table

COLUMNS = {
    "session": object,
    "verdict": object,
    "detail": object,
    "answers": int,
    "near_ties": int,
    "signer": object,
}


@dataclass(frozen=True, repr=False)
class AuditResult(TabularResult):
    """What `audit_export` found.

    Attributes:
        sessions: A table with each `session`, its `verdict`, `detail`, `answers`, `near_ties`
            and `signer`.
        faults: The findings on the sessions that failed.
        manifest: The finding on the export as a whole. A store has none.
    """

    sessions: Table
    faults: list[Finding]
    manifest: Finding | None
    summary: AuditSummary

    @property
    def is_sound(self) -> bool:
        """Whether the export and every session in it passed, as when the command exits with 0."""
        return self.summary.is_sound

    @property
    def counts(self) -> dict[str, int]:
        """How many sessions got each verdict."""
        return {verdict.value: n for verdict in Verdict if (n := self.summary.verdicts[verdict])}

    def _summary(self) -> str:
        lines = [*first_findings(self.faults), self.manifest, self.summary]
        return "\n".join(str(line) for line in lines if line)

    def _table(self) -> Table:
        return self.sessions


def audit_export(
    path: FileName,
    public_key: PublicKeys = None,
    receipts: Receipts = None,
    *,
    on_finding: Callable[[Finding], object] | None = None,
) -> AuditResult:
    """Check the chain and seal of each session in an export, and decide each again.

    Args:
        path: A file that `cutscore export` or `cutscore archive` wrote.
        public_key: A PEM file of keys to trust, or a list of them. With neither keys nor
            receipts, the best verdict is "consistent, signer not checked".
        receipts: A JSON or JSON Lines file of receipts, a receipt as a dict, or a list of either.
        on_finding: Called with each finding as it is made. The result then keeps only counts,
            so that memory does not grow with the export.

    Returns:
        An `AuditResult`. A session that fails audit raises nothing, so check `is_sound`.

    Raises:
        CutscoreError: If a file is missing, or is not of the kind expected.
    """
    return collect_findings(as_source(path, public_key, receipts).audit(), on_finding)


def collect_findings(
    findings: Iterable[Finding], on_finding: Callable[[Finding], object] | None = None
) -> AuditResult:
    """Count the findings of any audit, and keep them or else hand each to `on_finding`."""
    summary, kept, manifest = AuditSummary(), list[Finding](), None
    for finding in findings:
        summary.add(finding)
        if finding.session is None:
            manifest = finding
        if on_finding:
            on_finding(finding)
        elif finding.session is not None:
            kept.append(finding)
    rows = ((f.session, f.verdict.value, f.detail, f.answers, f.near_ties, f.signer) for f in kept)
    faults = [finding for finding in kept if not finding.verdict.is_sound]
    return AuditResult(Table.typed(COLUMNS, rows), faults, manifest, summary)
