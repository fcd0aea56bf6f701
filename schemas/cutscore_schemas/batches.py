"""Take many things a batch at a time."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
Staged = Generator[None, None, T]  # work that yields between its stages, and returns its result


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Do as `itertools.batched` does from Python 3.12 on."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def in_step(works: Iterable[Staged[T]]) -> list[T]:
    """Take all the works through one stage before the next, and return their results in order.

    That is quicker than one work after another, since a stage's code stays in the CPU's caches.
    """
    going, results = deque(enumerate(works)), dict[int, T]()
    while going:
        number, work = going.popleft()
        try:
            next(work)
            going.append((number, work))
        except StopIteration as end:
            results[number] = end.value
    return [results[number] for number in range(len(results))]
