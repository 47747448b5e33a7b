"""The open files of one array."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from zarrfs._protocol import Handle


class Files:
    """A handle for each thread that is reading, all of one array that at most has grown."""

    def __init__(self, path: str) -> None:
        # Handles that no thread is using. Lists append and pop atomically, and a lock could be
        # inherited by a fork while held.
        self._idle: list[Handle] = []
        self._path, self._closed = path, False
        self._idle.append(first := Handle(path, writable=False))
        self.description, self.shape = first.description, first.shape

    @contextmanager
    def reading(self) -> Iterator[Handle]:
        try:
            # A fork's parent has the same open files, and so the same selections.
            while (handle := self._idle.pop()).pid != os.getpid() or handle.shape < self.shape:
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
        handle = Handle(self._path, writable=writable)
        shrunk = any(now < then for now, then in zip(handle.shape, self.shape, strict=False))
        if shrunk or _identity(handle.description) != _identity(self.description):
            handle.close()
            raise OSError(errno.ESTALE, "the shape or type has changed; open it again", self._path)
        return handle

    def refresh(self) -> None:
        """Take the shape that the array has now."""
        handle = self.open(writable=False)
        self.description, self.shape = handle.description, handle.shape
        self._idle.append(handle)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.close()


def _identity(description: dict[str, Any]) -> tuple[Any, ...]:
    return len(description["metadata"]["shape"]), description["descr"], description["extension"]
