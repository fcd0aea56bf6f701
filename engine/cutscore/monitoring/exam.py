"""An exam's items and sessions as arrays, and what the answers say of θ.

One table has a row for each score of each item of every version. An answer is then just a row, and
is always held against the parameters that its own session used. Sessions come in blocks of a few
hundred, and real and simulated ones take the same form.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice, pairwise
from math import ceil, sqrt
from tempfile import TemporaryFile
from typing import Any, Generic, NamedTuple, Self, TypeVar
from weakref import finalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.kernels.data import NONE, REASONS
from cutscore.records.transcripts import Transcript
from cutscore.studies.versions import scored_ids
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.design.bank import Bank

NO_ANSWER = 0  # the row that pads a short session; it favours no θ
NO_RESPONSE = 0
MOST_RESPONSES = 100_000  # different texts; free text must not fill the memory
WIDEST_SPACING = 0.125  # of the grid of θ
MOST_INTERVALS = 400
MARGIN = 1.0  # of θ beyond the design's range, since people's abilities do not end there
REACH = 2.5  # of θ beyond that, at which a shifted curve can be read
LEAST_LOG_P = -25.0

BLOCK_SESSIONS = 250  # who are taken to come from one population
MOST_NORMAL_STEPS = 60
HISTOGRAM_STEPS = 5  # few, so that the histogram follows the people and not their noise

Singles = NDArray[np.float32]
T = TypeVar("T")

_OFFSETS = np.arange(-2, 3)
_TO_POWERS = np.linalg.inv(np.vander(_OFFSETS, increasing=True))  # [power, node]


class Exam:
    """The versions of a design that were sat, with a row for each score of each of their items.

    For each row it has the item, the score, the top score, and the curve on a grid of θ.
    """

    def __init__(self, versions: Sequence[Design]) -> None:
        """`versions` are in the order of their first sessions."""
        self.versions, self.latest = versions, versions[-1]
        self.ids = tuple(dict.fromkeys(item for design in versions for item in design.item_ids))
        self.index = {item: number for number, item in enumerate(self.ids)}
        self.responses = {"": NO_RESPONSE}  # a number for each text that has been met
        self._lay_grid()
        self._lay_rows()

    def response_number(self, text: str) -> int:
        if len(self.responses) >= MOST_RESPONSES:
            return self.responses.get(text, NO_RESPONSE)
        return self.responses.setdefault(text, len(self.responses))

    def _lay_grid(self) -> None:
        """Choose the grid of θ. Nodes about one SD of the narrowest posterior apart suffice."""
        design = self.latest
        low, high = design.estimation.range
        information = np.sort(models.information(design.bank, np.linspace(low, high, 33)), axis=0)
        narrowest = 1 / sqrt(information[-design.stopping.longest :].sum(axis=0).max() + 1e-9)
        intervals = min(ceil((high - low) / min(WIDEST_SPACING, 1.3 * narrowest)), MOST_INTERVALS)
        self.spacing = (high - low) / intervals
        margin, self.reach = max(ceil(MARGIN / self.spacing), 2), ceil(REACH / self.spacing)
        self.in_range = slice(margin, margin + intervals + 1)
        beyond = margin + self.reach
        self.wide_nodes = low + self.spacing * np.arange(-beyond, intervals + beyond + 1)
        self.nodes: Floats = self.wide_nodes[self.reach : -self.reach]

    def _lay_rows(self) -> None:
        """Give rows to each bank's scored items, and to the pretest items, which have no curves."""
        pools = [_entries(design) for design in self.versions]
        entries = dict.fromkeys(entry for pool in pools for entry in pool)
        self._sizes = np.array([1, *(top + 1 for _, _, top in entries)])
        self._first = np.cumsum(self._sizes) - self._sizes
        self._starts = dict(zip(entries, self._first[1:].tolist(), strict=True))
        # [version][item of its pool]
        self.first_rows = [np.array([self._starts[entry] for entry in pool]) for pool in pools]
        self.item = self._by_row([0, *(self.index[item] for _, item, _ in entries)])
        self.top = self._by_row(self._sizes - 1)
        self.score = np.arange(len(self.top)) - self._by_row(self._first)
        self.is_pretest = self._by_row([False, *(bank is None for bank, _, _ in entries)])
        self.is_scored = np.zeros(len(self.top), np.bool_)
        # The top score of each pretest item, as it last stood.
        self.pretest = {self.index[item]: top for bank, item, top in entries if bank is None}
        self.slope = np.zeros(len(self.ids))  # [item], likewise
        self.wide_p = np.ones((len(self.top), len(self.wide_nodes)), np.float32)
        self.log_p, self.gradient = np.zeros((2, len(self.top), len(self.nodes)), np.float32)
        for bank in dict.fromkeys(design.bank for design in self.versions):
            self._fill(bank, bank.only([item for own, item, _ in entries if own == bank]))

    def _fill(self, owner: Bank | None, items: Bank) -> None:
        """Give curves to the rows of these items, in a bank or as pretest items."""
        tops = zip(items.ids, items.top_scores.tolist(), strict=True)
        rows = [self._starts[owner, item, top] + k for item, top in tops for k in range(top + 1)]
        log_p, gradient = models.curves(items, self.wide_nodes)
        log_p, inner = log_p.clip(LEAST_LOG_P), slice(self.reach, -self.reach)
        self.wide_p[rows], self.log_p[rows] = np.exp(log_p), log_p[:, inner]
        self.gradient[rows], self.is_scored[rows] = gradient[:, inner], True
        self.slope[[self.index[item] for item in items.ids]] = items.D * items.a

    def with_pretest(self, bank: Bank) -> Self:
        """Return a copy in which the pretest items of `bank` count as scored."""
        filled = copy(self)
        for name in ("wide_p", "log_p", "gradient", "slope", "is_scored"):
            setattr(filled, name, getattr(self, name).copy())
        for name in ("score_moments", "fit_moments"):
            vars(filled).pop(name, None)
        filled._fill(None, bank)
        return filled

    def shares_below(self, thetas: Floats) -> Floats:
        """Return the share of each node's interval that lies below each θ, as [node, θ]."""
        return np.asarray(((thetas - self.nodes[:, None]) / self.spacing + 0.5).clip(0, 1))

    @cached_property
    def score_moments(self) -> tuple[Singles, Singles]:
        """The mean and the mean square of the score of each row's item, as [row, node]."""
        score = self.score[:, None]
        return self._expected(score).astype(np.float32), self._expected(score**2).astype(np.float32)

    @cached_property
    def fit_moments(self) -> Singles:
        """ln P less its mean, its variance, its covariance with ℓ′, and I: [row, node, those 4]."""
        centred, gradient = self.log_p - self._expected(self.log_p), self.gradient
        products = [self._expected(x) for x in (centred**2, centred * gradient, gradient**2)]
        return np.stack([centred, *products], axis=2, dtype=np.float32)

    def _expected(self, values: ArrayLike) -> Floats:
        terms = np.exp(self.log_p, dtype=float) * np.asarray(values)
        return self._by_row(np.add.reduceat(terms, self._first))

    def _by_row(self, values: ArrayLike) -> NDArray[Any]:
        return np.repeat(values, self._sizes, axis=0)


def _entries(design: Design) -> list[tuple[Bank | None, str, int]]:
    """Return the bank, id and top score of each item of the pool. A pretest item has no bank."""
    banks = dict.fromkeys(scored_ids(design), design.bank)
    items = zip(design.item_ids, design.pool.top_scores, strict=True)
    return [(banks.get(item), item, top) for item, top in items]


def log_likelihoods(exam: Exam, rows: NDArray[np.int32]) -> Floats:
    """Return ℓ as [session, node]."""
    total = np.zeros((len(rows), len(exam.nodes)))
    for column in rows.T:  # quicker than gathering them all, since the sum stays in the cache
        total += exam.log_p[column]
    return total


def normalised(log_density: NDArray[Any]) -> Floats:
    """Turn each row of logarithms into weights that add up to 1."""
    weights = np.exp((log_density - log_density.max(axis=1, keepdims=True)).clip(-50))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def posteriors(exam: Exam, log_likelihood: Floats) -> Floats:
    """Return each session's posterior, under the population that these sessions came from.

    Each block has its own, so a change in who sits the exam is not taken for a change in items.
    It is found by EM: first the best normal curve, and from there a histogram.
    """
    nodes, likelihood = exam.nodes, normalised(log_likelihood)

    def step(prior: Floats) -> Floats:
        return np.asarray(prior * ((1 / (likelihood @ prior)) @ likelihood) / len(likelihood))

    stated = exam.latest.estimation.population
    mean, sd = stated.mean, stated.sd
    for _ in range(MOST_NORMAL_STEPS):
        prior = step(np.exp(-0.5 * ((nodes - mean) / sd) ** 2) + 1e-12)
        before, mean = (mean, sd), float(prior @ nodes)
        sd = max(float(np.sqrt(prior @ (nodes - mean) ** 2)), exam.spacing)
        if abs(mean - before[0]) + abs(sd - before[1]) < 1e-3:
            break
    for _ in range(HISTOGRAM_STEPS - 1):
        prior = step(prior)
    return np.asarray(likelihood * prior / (likelihood @ prior)[:, None])


class Peaks:
    """Each session's ML estimate of θ within the design's range, from a quartic at its peak."""

    def __init__(self, exam: Exam, log_likelihood: Floats) -> None:
        within = exam.in_range
        node = log_likelihood[:, within].argmax(axis=1) + within.start
        self.nodes: Ints = node[:, None] + _OFFSETS
        near = np.take_along_axis(log_likelihood, self.nodes, axis=1)
        _, c1, c2, c3, c4 = _TO_POWERS @ near.T
        low, high = np.maximum(within.start - node, -1), np.minimum(within.stop - 1 - node, 1)
        x = np.zeros(len(node))
        for _ in range(4):
            slope = c1 + x * (2 * c2 + x * (3 * c3 + x * 4 * c4))
            bend = np.minimum(2 * c2 + x * (6 * c3 + x * 12 * c4), -1e-9)
            x = (x - slope / bend).clip(low, high)
        self.weights: Floats = np.vander(x, 5, increasing=True) @ _TO_POWERS  # of those nodes
        self.theta: Floats = exam.nodes[node] + x * exam.spacing
        self.height: Floats = (self.weights * near).sum(axis=1)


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
                remarked[own] = np.subtract(scores, list(transcript.recorded_scores))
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
