"""What an audit finds, for one session and for many."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cutscore.wording import counted, printable

MAX_SIGNERS_SHOWN = 20
IF_ALTERED = (
    "Issue no result from what is altered, and keep it as evidence. Check that you gave every "
    "public key, and then audit the same sessions in an earlier export, archive or backup."
)


class Verdict(StrEnum):
    """What an audit concludes. docs/audit.md says what each means."""

    VERIFIED = "verified"
    CONSISTENT = "consistent, signer not checked"
    OPEN = "still open"
    ALTERED = "altered"
    MISSING = "missing"
    DIFFERENT = "decided differently"
    OTHER_REVISION = "made by another algorithm revision"
    NEWER_RELEASE = "made by a newer release"
    TOO_LARGE = "too large to decide again"

    @property
    def is_sound(self) -> bool:
        return self in (Verdict.VERIFIED, Verdict.CONSISTENT, Verdict.OPEN)

    @property
    def is_intact(self) -> bool:
        """Whether the log can be read and is as it was written, however it was decided."""
        return self not in (Verdict.ALTERED, Verdict.MISSING, Verdict.NEWER_RELEASE)


class Finding(NamedTuple):
    """A verdict, with its cause if it is a fault."""

    session: str | None  # None for an export as a whole
    verdict: Verdict
    detail: str = ""
    answers: int = 0
    near_ties: int = 0
    signer: str | None = None  # the id of the key that sealed the log, or its last amendment
    amendments: int = 0
    first_signer: str | None = None  # that of the log's own seal

    @property
    def is_of_unread_export(self) -> bool:
        """Whether this is about an export of a later format, of which no session was read."""
        return self.session is None and self.verdict is Verdict.NEWER_RELEASE

    @property
    def meaning(self) -> str:
        """The verdict's grounds, in sentences."""
        if not self.verdict.is_sound:
            advice = f" {IF_ALTERED}" if self.verdict is Verdict.ALTERED else ""
            return f"{self.detail[:1].upper()}{self.detail[1:]}.{advice}"
        ties = f", with {counted(self.near_ties, 'near-tie')}" if self.near_ties else ""
        sealed = f"It is sealed by key {self.signer}." if self.signer else "It has no seal."
        if (first := self.first_signer) not in (None, self.signer):
            sealed = f"It is sealed by key {first}, and its last amendment by key {self.signer}."
        sealed += " Its amendments work out the same way again." * bool(self.amendments)
        return f"The log is unbroken, and deciding again gives the same steps{ties}. {sealed}"

    def __str__(self) -> str:
        whole = "The manifest" if self.verdict.is_sound else "The export"
        subject = whole if self.session is None else f"Session {self.session:.200}"
        return printable(": ".join(filter(None, [subject, self.verdict, self.detail])))


@dataclass
class AuditSummary:
    """Counts only, so that memory does not grow with the number of sessions."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    unchecked_signers: set[str] = field(default_factory=set)
    answers: int = 0
    near_ties: int = 0
    amended: int = 0
    is_sound: bool = True
    is_altered: bool = False  # a session, or the export as a whole

    def add(self, finding: Finding) -> None:
        self.is_sound &= finding.verdict.is_sound
        self.is_altered |= finding.verdict is Verdict.ALTERED
        self.answers += finding.answers
        self.near_ties += finding.near_ties
        self.amended += finding.amendments > 0
        if finding.session is not None:
            self.verdicts[finding.verdict] += 1
        is_unchecked = finding.verdict is Verdict.CONSISTENT
        if finding.signer and is_unchecked and len(self.unchecked_signers) < MAX_SIGNERS_SHOWN:
            self.unchecked_signers.add(finding.signer)

    def __str__(self) -> str:
        sessions = counted(self.verdicts.total(), "session")
        lines = [f"Checked {sessions}, {counted(self.answers, 'answer')}."]
        lines += (f"{self.verdicts[v]:>9,} {v}" for v in Verdict if self.verdicts[v])
        if self.near_ties:
            lines.append(f"Accepted {counted(self.near_ties, 'near-tie')}.")
        if self.amended:
            lines.append(f"Amended: {counted(self.amended, 'session')}.")
        lines += (f"Sealed by key {key}." for key in sorted(self.unchecked_signers))
        return "\n".join(lines + [IF_ALTERED] * self.is_altered)
