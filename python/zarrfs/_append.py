"""Lengthens an array by writing past the end of its NAME.raw."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from zarrfs._buffers import Buffer
from zarrfs._protocol import read_only

_BLOCK = 64 << 20  # the most that is made contiguous at a time, unless one step is more


def append(path: str, size: int, values: Buffer) -> None:
    """Store some steps after the end of an array that has at least `size` bytes, or store none."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
            # The values would take the place of what another program has cut off.
            if (end := os.fstat(file.fileno()).st_size) < size:
                raise OSError(errno.EBUSY, "the file is truncated")
            try:
                for block in _blocks(values):
                    while block:
                        block = block[file.write(block) :]
            except BaseException:
                with suppress(OSError):
                    file.truncate(end)
                raise
    except OSError as error:
        if error.errno == errno.EROFS:
            raise read_only(path) from None
        reason = f"{error.strerror}: the values are not appended; `zarrfs status` says why"
        if error.errno == errno.EFBIG:
            reason = "the array cannot grow: mount with --allow-grow"
        raise OSError(error.errno, reason, path) from None


def _blocks(values: Buffer) -> Iterator[memoryview]:
    view, device = values.view, values.device
    count, dtype = view.shape[0], np.dtype(f"V{view.itemsize}")
    steps = max(1, _BLOCK * count // view.nbytes)
    for first in range(0, count, steps):
        part = view.cut(0, first, min(first + steps, count))
        if device:
            packed, block = device.allocate(part.shape, part.itemsize), np.empty(part.shape, dtype)
            device.copy(packed, part, ())
            device.download(block.ctypes.data, packed)
        else:
            block = np.ascontiguousarray(part.as_numpy(dtype))
        yield block.reshape(-1).view(np.uint8).data
