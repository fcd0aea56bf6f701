"""A bank as a user's selection criterion sees it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cutscore.irt import models
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import is_missing, parse_number, unclear_thousands
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.validation import suggest


class Items:
    """Every item of a bank. Each figure is a column, so with a row of θ it gives [item, θ].

    Attributes:
        a, b, c, u: The parameters. For an item with partial credit, `b` is its mean threshold.
        D: The bank's scaling constant, so that an item's slope is D·a.
        thresholds: As [threshold, item, 1], and NaN past an item's last.
        id, top_score: Each item's id, and its highest score.
    """

    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        self.D = bank.D
        self.a, self.c, self.u = bank.a[:, None], bank.c[:, None], bank.u[:, None]
        self.b = np.nanmean(bank.b, axis=1, keepdims=True)
        self.thresholds = bank.b.T[:, :, None]
        self.id, self.top_score = np.array(bank.ids)[:, None], np.array(bank.top_scores)[:, None]

    def __len__(self) -> int:
        return len(self._bank)

    def __getitem__(self, attribute: str) -> NDArray[Any]:
        """Return a column of the bank: as numbers if it holds only those, with NaN for a blank."""
        if (texts := self._bank.attributes.get(attribute.lower())) is None:
            known = self._bank.attributes
            advice = suggest(attribute, known) if known else "it has only parameters"
            raise LookupError(f"the bank has no attribute {attribute!r}; {advice}")
        numbers = [np.nan if is_missing(text) else parse_number(text) for text in texts]
        if None not in numbers and (unclear := unclear_thousands(texts)):
            raise ValueError(
                f"the bank's {attribute} holds {unclear!r}, whose mark may group thousands; give "
                "the decimal mark with decimal in [bank]"
            )
        return np.array(texts if None in numbers else numbers)[:, None]

    def probabilities(self, theta: ArrayLike) -> Floats:
        """Return P(score | θ) as [score, item, θ], and 0 past an item's top score.

        For right/wrong items, `q, p = items.probabilities(theta)`.
        """
        return models.probabilities(self._bank, _row(theta)).swapaxes(0, 1)

    def information(self, theta: ArrayLike) -> Floats:
        """Return Fisher information as [item, θ]."""
        return models.information(self._bank, _row(theta))


def _row(theta: ArrayLike) -> ArrayLike:
    if np.ndim(theta) > 1:
        raise ValueError(f"θ must be one number or a flat array, not of shape {np.shape(theta)}")
    return theta
