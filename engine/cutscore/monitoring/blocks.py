"""Sessions as arrays, a few hundred at a time. Real and simulated sessions take the same form."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from tempfile import TemporaryFile
from typing import Generic, NamedTuple, TypeVar
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from cutscore.kernels.data import NONE, REASONS
from cutscore.monitoring.exam import NO_ANSWER, NO_RESPONSE, Exam, Singles
from cutscore.records.transcripts import Transcript
from cutscore_schemas.arrays import Flags, Floats, Ints

T = TypeVar("T")

BLOCK_SESSIONS = 250  # who are taken to come from one population


class DiskList(Generic[T]):
    """A list in a temporary file, so that many passes can be made in memory that does not grow.

    The file is this process's alone, so pickle is safe.
    """

    def __init__(self, values: Iterable[T]) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._ends = [0]
        finalize(self, self._file.close)
        for value in values:
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._ends.append(self._file.tell())

    def __iter__(self) -> Iterator[T]:
        for start in self._ends[:-1]:
            self._file.seek(start)
            yield pickle.load(self._file)


class SessionBlock(NamedTuple):
    """Sessions that started one after another."""

    rows: NDArray[np.int32]  # [session, position]: each answer's row in the `Exam`
    log_seconds: Singles  # [session, position]; NaN where there is no time
    moments_ms: Floats  # [session, position]: when each answer came
    responses: NDArray[np.int32]  # [session, position], as the `Exam` numbers them
    version: Ints
    category: Ints  # NONE if there is none
    reason: Ints
    theta: Floats  # the last estimate; NaN if nothing was answered
    se: Floats
    minutes: Floats
    has_extra_time: Flags
    sessions: Sequence[str] = ()  # simulated ones lack these
    references: Sequence[str | None] = ()
    started_ms: Sequence[int] = ()
    remarked: NDArray[np.int8] | int = 0  # what amendments added to answers that have a response

    def as_first_marked(self) -> "SessionBlock":
        """Return it without amendments' new marks, which would hide a wrong key.

        The key can still be wrong on the platform, and for those whom an amendment left alone.
        """
        return self._replace(rows=self.rows - self.remarked, remarked=0)

    @property
    def lengths(self) -> Ints:
        return np.asarray(np.count_nonzero(self.rows != NO_ANSWER, axis=1))


def block_bounds(sessions: int) -> Iterator[tuple[int, int]]:
    """Cut the sessions into blocks of about one size."""
    count = max(round(sessions / BLOCK_SESSIONS), 1)
    return pairwise(sessions * k // count for k in range(count + 1))


def recorded_blocks(
    transcripts: Iterable[Transcript], count: int, exam: Exam
) -> Iterator[SessionBlock]:
    """Turn `count` transcripts, which are in order of start, into blocks."""
    remaining = iter(transcripts)
    versions = {design.digest: number for number, design in enumerate(exam.versions)}
    for first, last in block_bounds(count):
        some = list(islice(remaining, last - first))
        version = np.array([versions[transcript.design] for transcript in some])
        shape = len(some), max(1, *(len(transcript.scores) for transcript in some))
        rows, responses = (np.full(shape, blank, np.int32) for blank in (NO_ANSWER, NO_RESPONSE))
        times_ms, moments_ms = np.full(shape, np.nan, np.float32), np.zeros(shape)
        remarked = np.zeros(shape, np.int8)
        for at, transcript in enumerate(some):
            design, items = exam.versions[version[at]], np.frombuffer(transcript.items, np.int32)
            own, scores = np.s_[at, : len(items)], np.frombuffer(transcript.scores, np.uint8)
            rows[own] = exam.first_rows[version[at]][items] + scores
            times_ms[own] = np.frombuffer(transcript.times_ms, np.float32)
            moments_ms[own] = transcript.moments_ms[: len(items)]
            if texts := transcript.responses:
                ids = (design.item_ids[item] for item in items.tolist())
                responses[own] = [exam.response_number(texts.get(item, "")) for item in ids]
            if texts and transcript.adjusted:
                remarked[own] = np.subtract(scores, transcript.state(design).recorded_scores)
        endings = filter(None, (transcript.ending for transcript in some))  # they all have one
        categories, _, reasons, thetas, errors = zip(*endings, strict=True)
        yield SessionBlock(
            rows,
            np.log(times_ms / 1000),
            moments_ms,
            responses,
            version,
            np.array([NONE if category is None else category for category in categories]),
            np.array([REASONS.index(reason) for reason in reasons]),
            np.array(thetas, float),
            np.array(errors, float),
            np.array([transcript.used_ms / 60_000 for transcript in some]),
            np.array([transcript.has_extra_time for transcript in some]),
            sessions=[transcript.session for transcript in some],
            references=[transcript.reference for transcript in some],
            started_ms=[transcript.started_ms for transcript in some],
            remarked=remarked * (responses != NO_RESPONSE),
        )
