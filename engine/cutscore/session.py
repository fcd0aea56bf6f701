"""One examinee's test, held in memory."""

from numbers import Real

import numpy as np

from cutscore.reducer import decide
from cutscore.state import INITIAL, Outcome, replay
from cutscore_schemas.commands import CloseSession, Command, RecordResponse, StartSession
from cutscore_schemas.design import Design
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.events import EstimateUpdated, Event
from cutscore_schemas.validation import validate


class Session:
    """Ask for `item`, `respond` with its score, and repeat until there is an `outcome`."""

    def __init__(self, design: Design, seed: int = 0, *, examinee: int = 0) -> None:
        self.design = design
        self.state = INITIAL
        self._events: list[Event] = []
        seed, examinee = whole_number(seed, "seed"), whole_number(examinee, "examinee")
        start = {"session": f"{seed}-{examinee}", "seed": seed, "examinee": examinee}
        self._handle(validate(StartSession, start, "Session"))

    @property
    def item(self) -> str | None:
        """The id of the item to give now; None once the test has ended."""
        return self.state.item

    @property
    def estimate(self) -> EstimateUpdated:
        """θ and its standard error; before any answer, the starting θ and the prior's SD."""
        estimation = self.design.estimation
        return self.state.estimate or EstimateUpdated(
            time_ms=0, theta=estimation.first_theta, se=estimation.prior.sd
        )

    @property
    def outcome(self) -> Outcome | None:
        return self.state.outcome

    @property
    def events(self) -> list[Event]:
        return list(self._events)

    def respond(self, score: int) -> None:
        """Record the score on the current item: 0, 1, … up to its top category."""
        item, position = self.state.item, len(self.state.items)
        if item is None:
            raise ConflictError("the session has ended; it takes no answer")
        self._handle(RecordResponse(position=position, item=item, score=whole_number(score)))

    def close(self) -> None:
        """End the test early, with no category."""
        self._handle(CloseSession())

    def _handle(self, command: Command) -> None:
        events = decide(self.design, self.state, command)
        self.state = replay(events, self.state)
        self._events += events


def whole_number(value: object, what: str = "a score") -> int:
    """Takes True, 1.0 and numpy's numbers, as scores often come, but never rounds."""
    if isinstance(value, int | np.integer | np.bool_):
        return int(value)
    if isinstance(value, Real) and float(value).is_integer():
        return int(float(value))
    raise CutscoreError(f"{what} must be a whole number, got {value!r:.60}")
