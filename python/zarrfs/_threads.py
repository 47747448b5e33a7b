"""Work shared among threads that last one call, so that a fork never inherits half a pool."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")

# The kernel copies one thread's replies in turn. On 16 cores, 8 threads filled a new array at
# 8 GB/s and 16 at 11.
_MOST = 16


def count() -> int:
    return min(_MOST, 2 * len(os.sched_getaffinity(0)))


def each(work: Callable[[Item], None], items: Iterable[Item], threads: int) -> None:
    """Start the work in the items' order. However this ends, none is still running."""
    rest = iter(items)
    first = list(islice(rest, threads))
    queue, lock = chain(first, rest), threading.Lock()
    failures: list[BaseException] = []

    def serve() -> None:
        try:
            while not failures:
                with lock:
                    taken = list(islice(queue, 1))
                if not taken:
                    return
                work(taken.pop())
        except BaseException as error:
            failures.append(error)

    def help_out(busy: threading.Lock) -> None:
        with busy:
            serve()

    # An interrupted Thread.join can take a running thread for ended; a lock cannot be fooled.
    helpers = [threading.Lock() for _ in first[1:]]
    try:
        for busy in helpers:
            threading.Thread(target=help_out, args=(busy,)).start()
    except RuntimeError:
        pass  # There are no more threads to be had.
    except BaseException as error:
        failures.append(error)
    serve()
    while helpers:
        try:
            with helpers[-1]:
                helpers.pop()
        except BaseException as error:  # The helpers are still writing to the caller's memory.
            failures.append(error)
    if failures:
        raise failures[0]
