"""The open files of one array."""

from __future__ import annotations

import errno
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from zarrfs._plan import Grid
from zarrfs._protocol import Handle

_RETRIES = 100


def _opened(path: str, *, writable: bool) -> Handle:
    """Open again if an append lands between the open and its description."""
    for _ in range(_RETRIES):
        try:
            return Handle(path, writable=writable)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return Handle(path, writable=writable)


class Files:
    """A handle for each thread that is reading, all of one array that at most has grown."""

    def __init__(self, path: str) -> None:
        # Handles that no thread is using. Lists append and pop atomically, and a lock could be
        # inherited by a fork while held.
        self._idle: list[Handle] = []
        self._path, self._closed = path, False
        self._adopt(_opened(path, writable=False))

    @contextmanager
    def reading(self) -> Iterator[Handle]:
        try:
            # A fork's parent has the same open files, and so the same selections.
            while (handle := self._idle.pop()).pid != os.getpid() or self._exceeds(handle):
                handle.close()
        except IndexError:
            handle = self.open(writable=False)
        try:
            yield handle
        finally:
            self._idle.append(handle)
            if self._closed:
                self.close()

    def open(self, *, writable: bool) -> Handle:
        if self._closed:
            raise ValueError("the array is closed, or its mount has ended")
        known = self.grid.shape  # first, since another thread may append during the open
        handle = _opened(self._path, writable=writable)
        shrunk = any(map(operator.gt, known, handle.shape))
        if shrunk or _identity(handle.description) != _identity(self.description):
            handle.close()
            raise changed(self._path)
        return handle

    def refresh(self) -> None:
        """Take the shape that the array has now."""
        handle = self.open(writable=False)
        if not self._exceeds(handle):  # Another thread may have seen a later shape meanwhile.
            self._adopt(handle)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.close()

    def _adopt(self, handle: Handle) -> None:
        self.description = handle.description
        self.chunks: tuple[Any, ...] = _tuples(self.description["metadata"]["chunks"])
        smallest = tuple(self.description["smallest_chunk"])
        self.grid = Grid(handle.shape, smallest, is_regular=smallest == self.chunks)
        self._idle.append(handle)

    def _exceeds(self, handle: Handle) -> bool:
        return any(map(operator.gt, self.grid.shape, handle.shape))


def changed(path: str) -> OSError:
    return OSError(errno.ESTALE, "the shape or type has changed; open it again", path)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _identity(description: dict[str, Any]) -> tuple[Any, ...]:
    return len(description["metadata"]["shape"]), description["descr"], description["extension"]
