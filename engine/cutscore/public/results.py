"""What the results have in common: a few lines of text, and a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any

from cutscore.audit.findings import Finding
from cutscore.pages import render_page
from cutscore.table import SHOWN_ROWS, Table

SHOWN_FINDINGS = 10


class TabularResult(ABC):
    """Prints as its summary, and shows in a notebook as that summary above its table."""

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _table(self) -> Table: ...

    def to_pandas(self) -> Any:
        """Return the result's table as a data frame."""
        return self._table().to_pandas()

    def __repr__(self) -> str:
        return self._summary()

    def _repr_html_(self) -> str:
        text, table = self._summary(), self._table()
        return render_page(
            __package__, "result.html", text=text, table=table, shown=table[:SHOWN_ROWS]
        )


def framed(page: str, title: str) -> str:
    """Put a whole page in a frame, so that its styles and a notebook's leave each other alone."""
    page = '<base href="about:srcdoc">' + page  # else a link within it would open the notebook
    style = "width: 100%; height: 80vh; border: 0"
    return (
        f'<iframe sandbox title="{escape(title)}" style="{style}" srcdoc="{escape(page)}"></iframe>'
    )


def first_findings(findings: Sequence[Finding]) -> list[str]:
    """Return a line for each of the first few findings, and one that counts the rest."""
    rest = len(findings) - SHOWN_FINDINGS
    return [*map(str, findings[:SHOWN_FINDINGS]), *[f"And {rest:,} more faults."] * (rest > 0)]
