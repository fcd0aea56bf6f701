"""One run of monitoring, from its sources to its tables and their files."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cutscore.appeals.rescoring import Change
from cutscore.audit.findings import Finding
from cutscore.design.design import Design
from cutscore.files.banks.attributes import AttributeFile
from cutscore.files.banks.writer import write_bank
from cutscore.files.csv_writer import write_blocks, write_columns
from cutscore.kernels.data import NONE
from cutscore.monitoring import drift, session_checks
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.exam import DiskList, Exam, SessionBlock, recorded_blocks
from cutscore.monitoring.fairness import Groups
from cutscore.monitoring.figures import LENGTH, Figure, Value
from cutscore.monitoring.next_version import ACTION, next_version
from cutscore.monitoring.remedies import Remedies, withdrawal
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter, SessionSource, Sittings, sittings_on_disk
from cutscore.records.transcripts import Keep
from cutscore.studies.versions import Succession, scored_ids
from cutscore.table import Table
from cutscore.wording import number, timestamp
from cutscore_schemas.errors import CutscoreError, NewerReleaseError, some_of
from cutscore_schemas.validation import suggest

SESSION_COLUMNS = (
    *("session", "flag", "reference", "started", "version", "label", "items", "theta", "minutes"),
    *(column for column, _ in session_checks.CHECKS.values()),
    *("chance_too_high", "if_corrected"),
)
IN_USE = "in use"
LISTED_SESSIONS = 25
MAX_FAULTS_KEPT = 1000
TABLES = ("items", "sessions", "pretest", "responses", "figures", "groups", "dif")

Sources = Sequence[SessionSource]


class Request(NamedTuple):
    """What the user has asked of a run, and told it."""

    wanted: SessionFilter
    groups: Groups | None
    compromised: Sequence[str]
    attributes: AttributeFile | None
    files: Sequence[Path]  # that those were read from


class InUse(NamedTuple):
    """What a store is now issuing."""

    design: Design
    withdrawn: Collection[str]
    options: Sequence[str] = ()  # that name the store in a command
    archives: Sequence[ExportFile] = ()  # that were read with it


class Review:
    """Audits the sources, analyses the sessions that pass, and holds the tables of findings.

    With `in_use`, the first source is that store. `key_options` name the keys that this run
    trusted, so that its commands count the same sessions.
    """

    def __init__(
        self, sources: Sources, request: Request, key_options: Sequence[str], in_use: InUse | None
    ) -> None:
        self.wanted, groups, compromised, attributes, _ = request
        self.groups, self.compromised = groups, compromised
        self.sources = [source.description for source in sources]
        self.faults: list[Finding] = []
        # The matrix products are small, so more threads would only spin.
        with sittings_on_disk() as sittings, threadpool_limits(1, "blas"):
            read = {source: self._read(source, sittings) for source in sources}
            sittings.finish()
            self.left_out = dict(sittings.left_out)
            self.versions, self.amended = Counter[str](), 0  # in order of first use
            self.first_used_ms, lasts = dict[str, int](), {}
            for last in sittings.by_start():
                self.versions[last.design] += 1
                self.first_used_ms.setdefault(last.design, last.started_ms)
                self.amended += bool(last.amendments)
                lasts[last.design] = last
            designs = {digest: design for own in read.values() for digest, design in own.items()}
            versions = [designs[digest] for digest in self.versions]
            self.exam = exam = self._exam(versions, sources)
            self.name = exam.latest.name
            blocks = DiskList(recorded_blocks(sittings.by_start(), sittings.count, exam))
            self.unlisted = sum(groups.unlisted(b.references) for b in blocks) if groups else 0
            if groups and self.unlisted == sittings.count:
                raise CutscoreError(f"{groups.path}: lists the reference of none of the sessions")
            starts = {digest: own.state(designs[digest]).started for digest, own in lasts.items()}
            admissions = {digest: start.admission for digest, start in starts.items() if start}
            self.analysis = Analysis(exam, blocks, sittings.count, groups, compromised, admissions)
            self.remedies = Remedies(self.analysis, sittings.as_read())
        self.rescore, self.amend = self._corrections(read, key_options, in_use)
        # Of an export, the last session knows best. So too if the scale has since been moved.
        self.in_use = in_use = in_use or InUse(designs[last.design], last.withdrawn)
        current = in_use.design if _share_scale(exam.latest, in_use.design) else exam.latest
        self.next = next_version(current, self.analysis, in_use.withdrawn, compromised, attributes)
        self.in_service = [c for c in self.analysis.changes if self.status(c) == IN_USE]
        unusable = [exam.ids[change.item] for change in self.in_service if change.is_fault]
        self.withdraw = withdrawal(self.name, unusable, in_use.options)
        self.first_ms, self.last_ms = min(self.first_used_ms.values()), last.started_ms
        self._count_flags()

    def _read(self, source: SessionSource, sittings: Sittings) -> dict[str, Design]:
        """Add a source's sessions, and return the designs of those that have ended, by digest."""
        digests = set()
        for audited in source.read(self.wanted, Keep.TIMES):
            sittings.add(audited)
            if audited.transcript and audited.transcript.ending:
                digests.add(audited.transcript.design)
            elif not audited.finding.verdict.is_sound and len(self.faults) < MAX_FAULTS_KEPT:
                self.faults.append(audited.finding)
        return {digest: source.designs(digest) for digest in digests}

    def status(self, change: drift.ItemChange) -> str:
        """Say whether a changed item is still scored as it was then, or how it was dealt with."""
        item, design = self.exam.ids[change.item], self.in_use.design
        if item not in design.item_ids:
            return "out of the bank"
        if item in self.in_use.withdrawn:
            return "withdrawn"
        if item not in scored_ids(design):
            return "on trial"
        begun = [v for v in self.exam.versions if self.first_used_ms[v.digest] <= change.since_ms]
        banks = begun[-1].bank, design.bank
        difficulties = {bank.b[bank.index[item], 0] for bank in banks if item in bank.index}
        is_unmended = change.is_lasting and (change.is_fault or len(difficulties) == 1)
        return IN_USE if is_unmended else "mended, and kept"

    def _corrections(
        self, read: dict[SessionSource, dict[str, Design]], keys: Sequence[str], store: InUse | None
    ) -> tuple[list[str], list[str]]:
        """Return a `rescore` for each source, and an `amend` for the store and for each archive."""
        command, versions = self.remedies.command, self.exam.versions
        design = f"--design={self.wanted.design or self.name}"
        tried = [
            command("rescore", [*source.options, *keys, design], own.values())
            for source, own in read.items()
        ]
        own_key = (option for option in keys if option.startswith("--key="))
        options = [*(store.options if store else ()), *own_key, design]
        made = [command("amend", options, next(iter(read.values())).values())]
        for archive in store.archives if store else ():
            own = (version for version in versions if version.digest in archive.design_names())
            made += [command("amend", [*archive.options, *options], own)]
        return list(filter(None, tried)), list(filter(None, made))

    def _exam(self, versions: list[Design], sources: Sources) -> Exam:
        """Gather the versions' items, unless they are of no exam or of several."""
        if not versions:
            for unread in (fault for fault in self.faults if fault.is_of_unread_export):
                raise NewerReleaseError(str(unread))
            design = self.wanted.design
            which = f" of the design {design!r:.80}" if design else ""
            which += " in that span of time" if self.wanted.has_span else ""
            others = "".join(f"; {count:,} {why}" for why, count in self.left_out.items())
            known = [name for source in sources for name in source.design_names()]
            if design and known and design not in known:
                others += f"; {suggest(design, known)}"
            fault = f". {self.faults[0]}" if self.faults else ""
            raise CutscoreError(f"there is no ended session{which} to monitor{others}{fault}")
        if len(names := sorted({design.name for design in versions})) > 1:
            raise CutscoreError(f"the sessions are of {some_of(names)}; name one design")
        self._require_one_scale(versions)
        exam = Exam(versions)
        for item in (item for item in self.compromised if item not in exam.index):
            hint = suggest(item, exam.ids)
            raise CutscoreError(f"compromised: {item!r:.80} is not in the bank; {hint}")
        return exam

    def _require_one_scale(self, versions: list[Design]) -> None:
        """Refuse versions whose θ differ in meaning, since every check would pass over that."""
        firsts = {design.bank: design for design in reversed(versions)}.values()
        for later, earlier in combinations(firsts, 2):
            if not _share_scale(earlier, later):
                shift = Succession(earlier, later).link.shift_at
                theta = max(later.cutscores or (-1, 0, 1), key=lambda at: abs(shift(at)))
                moment = timestamp(self.first_used_ms[later.digest])
                raise CutscoreError(
                    f"the versions of {later.name} do not share a scale: the common items moved "
                    f"together by {number(shift(theta))} at θ = {number(theta)} in the one first "
                    f"sat at {moment}. If its cutscore did not move too, the standard has. Monitor "
                    f"each by its hash, in place of the name: {earlier.digest} and {later.digest}"
                )

    def _count_flags(self) -> None:
        """Count the flagged sessions, and keep those that most need a look.

        Cheating can only have raised a result. So first come those whom the compromised items most
        likely lifted over a cutscore, flagged or not; then the rest who are above one.
        """
        self.flagged_sessions, self.flags = 0, Counter[str]()
        worst: list[tuple[tuple[float, ...], dict[str, Any]]] = []
        limits = self.analysis.session_limits
        for table, values in zip(self.session_tables(), self.analysis.statistics, strict=True):
            flags, too_high = table["flag"], table["chance_too_high"]
            self.flagged_sessions += int(np.count_nonzero(flags != ""))
            self.flags.update(name for flag in flags if flag for name in flag.split("; "))
            excess = np.nan_to_num(session_checks.past_limits(values, limits), nan=-np.inf)
            is_lifted = (excess[:, 0] > 0) | ((table["preknowledge"] > 0) & (too_high > 0.5))
            ranks = np.nan_to_num(too_high * is_lifted, nan=-1)
            for at in np.flatnonzero((flags != "") | is_lifted).tolist():
                worst.append(((ranks[at], excess[at].max()), table[at]))
            worst = sorted(worst, key=lambda entry: entry[0], reverse=True)[:LISTED_SESSIONS]
        self.worst_sessions = [row for _, row in worst]

    def session_tables(self) -> Iterator[Table]:
        """Yield a row for each session, a block at a time."""
        analysis, versions = self.analysis, self.exam.versions
        for (block, posterior), values in zip(
            analysis.posteriors, analysis.statistics, strict=True
        ):
            designs = [versions[version] for version in block.version.tolist()]
            placed = list(zip(designs, block.category.tolist(), strict=True))
            texts = (
                block.sessions,
                session_checks.flags(session_checks.past_limits(values, analysis.session_limits)),
                block.references,
                list(map(timestamp, block.started_ms)),
                [design.digest[:12] for design in designs],
                [None if at == NONE else design.labels[at] for design, at in placed],
            )
            numbers = block.lengths, block.theta, block.minutes.round(2), *values.round(3).T
            reached = np.array([d.cutscores[at - 1] if at > 0 else np.nan for d, at in placed])
            too_high = (posterior * self.exam.shares_below(reached).T).sum(axis=1).round(3)
            names = zip(block.sessions, block.started_ms, strict=True)
            corrected = np.array([str(self.remedies.sessions.get(n, "")) for n in names], object)
            columns = [*(np.array(text, object) for text in texts), *numbers, too_high, corrected]
            yield Table(dict(zip(SESSION_COLUMNS, columns, strict=True)))

    @cached_property
    def items(self) -> Table:
        """A row for each item of any version: first those that are flagged, the surest on top."""
        analysis, exam, screen = self.analysis, self.exam, self.analysis.screen
        size, observed = len(exam.ids), analysis.observed
        flag, since, until, key = np.full((4, size), "", object)
        shift, known_to = np.full((2, size), np.nan)
        tested = np.flatnonzero(screen.is_tested).tolist()
        shift[tested] = [screen.explain(item).shift for item in tested]
        evidence, changes = screen.evidence.copy(), {c.item: c for c in analysis.changes}
        changes |= {c.item: c for c in analysis.estimates.changes if c.item not in changes}
        for at, change in changes.items():
            flag[at], since[at] = change.flag, timestamp(int(change.since_ms))
            until[at] = timestamp(int(change.until_ms)) if change.has_ended else ""
            shift[at], known_to[at], evidence[at] = change.shift, change.known_to, change.evidence
            key[at] = change.key or ""
        shift[flag == drift.MISKEYED] = known_to[flag == drift.EASIER] = np.nan
        rescored = np.full((2, size), None)
        for item, counts in self.remedies.alone.items():
            rescored[:, exam.index[item]] = counts[Change.CHANGED], counts[Change.NEEDS_MORE]
        is_pretest = np.zeros(size, np.bool_)
        for rows in exam.first_rows:  # so the last version that has an item decides
            is_pretest[exam.item[rows]] = exam.is_pretest[rows]
        # Pretest answers are outside the cap, so none counts for an item that is now scored.
        in_last_role = exam.is_pretest == is_pretest[exam.item]
        answers = np.bincount(exam.item, given := observed.answers * in_last_role, size)
        points = given * exam.score / exam.top.clip(1)
        with np.errstate(invalid="ignore"):
            figures = {
                "shift": shift,
                "known_to": known_to,
                "evidence": evidence.astype(float),
                "mean_score": np.bincount(exam.item, points, size) / answers,
                "expected_score": screen.totals[drift.EXPECTED] / screen.totals[drift.COUNT],
                "exposure": observed.rates(in_last_role),
                "predicted_exposure": analysis.predicted.rates(in_last_role),
                "seconds": np.full(size, np.nan),
            }
        if times := analysis.times:
            figures["seconds"] = np.exp(times.intensity - times.median_speed)
        notes = {item: f"not calibrated: {why}" for item, why in analysis.estimates.notes.items()}
        table = Table(
            {
                "item": np.array(exam.ids, object),
                "flag": flag,
                "since": since,
                "is_pretest": is_pretest,
                "answers": answers.astype(int),
                **{name: values.round(4) for name, values in figures.items()},
                "decisions_changed": rescored[0],
                "need_more_items": rescored[1],
                "note": np.array([notes.get(item, "") for item in exam.ids], object),
                "until": until,
                "likely_key": key,
                ACTION: np.array([self.next.actions.get(item, "") for item in exam.ids], object),
            }
        )
        return table[np.array([*changes, *np.flatnonzero(flag == "")])]

    @cached_property
    def figures(self) -> dict[Figure, tuple[Value, Value]]:
        """Each figure as observed and as predicted, by section."""
        observed, predicted = self.analysis.observed.values(), self.analysis.predicted.values()
        pairs = ((figure, own, predicted.get(figure, Value())) for figure, own in observed.items())
        # A way of ending that neither happened nor was predicted is not worth a line.
        return {f: (o, p) for f, o, p in pairs if f.section != LENGTH or o.value or p.value > 0}

    @property
    def figures_table(self) -> Table:
        """The annual figures, each with its count and its margins."""
        types: dict[str, type] = {"section": object, "figure": object, "observed": float}
        types |= {"predicted": float, "count": int, "margin": float, "predicted_margin": float}
        rows = (
            (*figure[:2], seen.value, predicted.value, seen.based_on, seen.margin, predicted.margin)
            for figure, (seen, predicted) in self.figures.items()
        )
        return Table.typed(types, rows)


def _share_scale(earlier: Design, later: Design) -> bool:
    return earlier.bank == later.bank or Succession(earlier, later).link.is_shared(later.cutscores)


def write_tables(review: Review, folder: Path) -> None:
    """Write every table, even if empty, so that none is left over from an earlier run."""
    analysis, path = review.analysis, {name: folder / f"{name}.csv" for name in TABLES}
    write_columns(path["items"], review.items.columns)
    blocks = (list(table.columns.values()) for table in review.session_tables())
    write_blocks(path["sessions"], SESSION_COLUMNS, blocks)
    if bank := analysis.estimates.pretest:
        write_bank(path["pretest"], bank)
    else:
        write_blocks(path["pretest"], ("id", "a", "b"), ())
    _write_responses(review, path["responses"])
    write_columns(path["figures"], review.figures_table.columns)
    write_columns(path["groups"], analysis.fairness.groups.columns)
    write_columns(path["dif"], analysis.fairness.dif.columns)


def _write_responses(review: Review, path: Path) -> None:
    """Write a row for each session and a column for each item that anyone answered."""
    exam = review.exam
    (items,) = np.nonzero(review.analysis.observed.rates())
    column = np.where(exam.top > 0, np.searchsorted(items, exam.item), -1)  # padding goes last
    texts = exam.score.astype(str).astype(object)

    def columns(block: SessionBlock) -> list[Any]:
        table = np.full((len(block.rows), len(items) + 1), "", object)
        np.put_along_axis(table, column[block.rows], texts[block.rows], axis=1)
        return [block.sessions, *table.T[:-1]]

    header = ["session", *(exam.ids[item] for item in items)]
    write_blocks(path, header, map(columns, review.analysis.blocks))
