"""The table of commands that stop, start or end a session in a running service.

The routes, the client, the command line, the console's forms and the live workers are all made
from it. Starts and answers are not here, since a worker must look things up to make those.

It imports no model, so that the command line can list its commands without loading pydantic.
"""

from typing import Literal, NamedTuple


class Proctoring(NamedTuple):
    """What a proctor's command has besides. Its event records who sent it, and a note."""

    help: str  # on the command line
    done: str  # in a sentence such as "Paused 3 open sessions."
    minutes: Literal["required", "optional"] | None = None  # the time that it adds
    for_all: str | None = None  # describes the route that sends it to a design or a room


class CommandRow(NamedTuple):
    name: str  # of its requests to a worker and, for a proctor, on the command line
    type: str  # its class in `cutscore_schemas.session.commands`
    path: str  # after /v1/sessions/{session}/, or /v1/designs/
    operation: str  # names its route in the metrics, the log and the OpenAPI description
    description: str
    proctoring: Proctoring | None = None  # None for a delivery platform's command
    starts_session: bool = False  # so the reply is about the new session


_ROWS = (
    CommandRow(
        "close",
        "CloseSession",
        path="close",
        operation="close_session",
        description="End the session early, with no category. One that has ended keeps its "
        "outcome.",
    ),
    CommandRow(
        "break",
        "StartBreak",
        path="break",
        operation="start_break",
        description="Take the break that is on offer. The clock stops, and starts again when the "
        "break is over.",
    ),
    CommandRow(
        "end break",
        "EndBreak",
        path="break/end",
        operation="end_break",
        description="Come back from a break early.",
    ),
    CommandRow(
        "pause",
        "PauseSession",
        path="pause",
        operation="pause",
        description="Stop a session's clock. It takes no answer until it is resumed.",
        proctoring=Proctoring(
            help="Stop the clock of a session, or of all in a room or on a design.",
            done="Paused",
            for_all="Pause all the open sessions of a room or a design.",
        ),
    ),
    CommandRow(
        "resume",
        "ResumeSession",
        path="resume",
        operation="resume",
        description="End a session's own pause. A pause of its room or design goes on.",
        proctoring=Proctoring(
            help="Start the clock again after a pause.",
            done="Resumed",
            for_all="End the pause of a room or a design. A session that was paused singly "
            "stays so.",
        ),
    ),
    CommandRow(
        "extend",
        "ExtendTime",
        path="extend",
        operation="extend",
        description="Add to a session's time, or with negative `minutes` take back what a proctor "
        "added. Requests with one `Idempotency-Key` count once.",
        proctoring=Proctoring(
            help="Add time to a session, a room or a design. Negative minutes take it back.",
            done="Extended",
            minutes="required",
            for_all="Add to the time of all the open sessions of a room or a design.",
        ),
    ),
    CommandRow(
        "continue",
        "ContinueSession",
        path="continue",
        operation="continue_session",
        description="Go on, in a new session, from one that timed out or was closed with no "
        "category.",
        proctoring=Proctoring(
            help="Go on from a session that ended with no category, and print the new session's "
            "id.",
            done="Continued",
            minutes="optional",
        ),
        starts_session=True,
    ),
)

COMMANDS = {row.name: row for row in _ROWS}
PROCTOR_COMMANDS = {row.name: row.proctoring for row in _ROWS if row.proctoring}
