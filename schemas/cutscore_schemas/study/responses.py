"""Real answers. Whatever their shape on file, they come out a block of examinees at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import Field

from cutscore_schemas.arrays import Indexes, Scores
from cutscore_schemas.errors import Setting
from cutscore_schemas.validation import Section

MISSING = -1
BLOCK_CELLS = 2_000_000


class AnswerSettings(Section):
    """How to read real answers: the same in a study, on the command line and in Python."""

    lowest: Literal[0, 1] | None = Field(None, description="The code of an item's lowest score")
    missing_marks: tuple[str, ...] | None = Field(None, description="Further marks for no answer")
    wrong_marks: tuple[str, ...] | None = Field(None, description="Marks that are scored 0")
    ignore: tuple[str, ...] | None = Field(None, description="Columns, items or summaries to omit")
    people: tuple[str, ...] | None = Field(None, description="People whose names are like labels")
    id_column: str | None = Field(None, description='The column that names people; "" for none')
    sheet: str | None = Field(None, description="Which sheet of a workbook holds the responses")

    def also(self, key: str, *values: str) -> Setting:
        """Return the advice to add some values to those that a setting has."""
        return Setting(key, (*(getattr(self, key) or ()), *values))


@dataclass(frozen=True, eq=False, repr=False)
class Responses(ABC):
    """Real answers to a bank's items, read a block of examinees at a time."""

    ids: list[str]
    bank_size: int
    notes: tuple[str, ...]  # what was read and how
    groups: list[str] = field(default_factory=list, kw_only=True)  # each one's, if asked for

    def __len__(self) -> int:
        return len(self.ids)

    def block(self, start: int, stop: int) -> Scores:
        """Return scores as [examinee, bank item], with MISSING where there is no answer."""
        stop = min(stop, len(self))
        block = np.full((stop - start, self.bank_size), MISSING, dtype=np.int8)
        self._fill(block, start, stop)
        return block

    def spans(self) -> list[tuple[int, int]]:
        """Return starts and stops that cover everyone, in blocks of a few megabytes."""
        size = BLOCK_CELLS // self.bank_size
        return [(start, start + size) for start in range(0, len(self), size)]

    @abstractmethod
    def _fill(self, block: Scores, start: int, stop: int) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class WideResponses(Responses):
    items: Indexes  # each column's row in the bank
    scores: Scores  # [column, examinee]

    def _fill(self, block: Scores, start: int, stop: int) -> None:
        block.T[self.items] = self.scores[:, start:stop]


@dataclass(frozen=True, eq=False, repr=False)
class LongResponses(Responses):
    """An entry for each answer, sorted by examinee, so that a sparse file stays small."""

    examinees: Indexes
    items: Indexes
    scores: Scores

    def _fill(self, block: Scores, start: int, stop: int) -> None:
        answers = slice(*self.examinees.searchsorted(np.array([start, stop], dtype=np.int32)))
        block[self.examinees[answers] - start, self.items[answers]] = self.scores[answers]
