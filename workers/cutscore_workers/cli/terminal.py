"""Results go to stdout; progress and messages go to stderr."""

import sys

DIFFERENCE_FOUND = 1
BAD_INPUT = 2
PIPE_CLOSED = 141  # as a shell reports SIGPIPE


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
