"""Moves elements between an open file and a view of host or GPU memory.

Boxes go straight to or from the view where it has their packed layout and the daemon can reach
it. Otherwise they pass through a staging buffer of bounded size, and a strided copy.
"""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from zarrfs._cuda import CudaError, Device
from zarrfs._indexing import Selection, Tile
from zarrfs._protocol import READ_GPU, WRITE_GPU, Boxes, Handle
from zarrfs._view import Shape, View, c_strides

# Host tiles are small so that several threads share a read. The GPU is quick only in large batches.
_HOST_TILE = 8 << 20
_GPU_TILE = 512 << 20
_HOST_THREADS = 8


@dataclass(frozen=True)
class _Part:
    """Boxes, a view, and the strides of the view's elements within the packed boxes."""

    boxes: Boxes
    view: View
    strides: Shape

    @staticmethod
    def of(tile: Tile) -> _Part:
        return _Part(tile.boxes(), tile.view, tile.packed_strides())

    @property
    def is_packed(self) -> bool:
        return self.view.nbytes == self.boxes.nbytes and self.view.has_strides(self.strides)


@dataclass(frozen=True)
class Transfer:
    """One read or write."""

    handle: Callable[[], AbstractContextManager[Handle]]
    chunks: Shape
    device: Device | None  # None for the host
    writes: bool

    def move_selection(self, selection: Selection, view: View) -> None:
        """Move the selected elements. The view has the selection's shape."""
        if view.nbytes == 0:
            return
        tile = Tile.of(selection, view, None if self.writes else self.chunks)
        if math.prod(tile.counts) == 1 and self._goes_whole(whole := _Part.of(tile)):
            self._move(whole)
        else:
            self._move_all(map(_Part.of, tile.split(self.chunks, self._tile_bytes)))

    def move_boxes(self, boxes: Boxes, view: View) -> None:
        """Move boxes that lie along the view's first axis."""
        if view.nbytes == 0:
            return
        strides = c_strides(view.shape, view.itemsize)
        if self._goes_whole(whole := _Part(boxes, view, strides)):
            self._move(whole)
        else:
            groups = boxes.groups(max(1, self._tile_bytes // boxes.box_bytes))
            self._move_all(_Part(g, view.cut(0, i, i + len(g.origins)), strides) for i, g in groups)

    @property
    def _tile_bytes(self) -> int:
        return _GPU_TILE if self.device else _HOST_TILE

    def _goes_whole(self, part: _Part) -> bool:
        """Report whether cutting the part up would gain nothing."""
        if self.device is None:
            return part.is_packed and self.writes
        return (
            part.is_packed and self.device.export(part.view.address, part.view.nbytes) is not None
        )

    def _move_all(self, parts: Iterable[_Part]) -> None:
        rest = iter(parts)
        first = list(islice(rest, 2))
        if self.device or self.writes or len(first) == 1:
            for part in chain(first, rest):
                self._move(part)
            return
        threads = min(_HOST_THREADS, 2 * len(os.sched_getaffinity(0)))
        with ThreadPoolExecutor(threads) as pool:
            running: set[Future[None]] = set()
            for part in chain(first, rest):
                if len(running) == threads:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
                running.add(pool.submit(self._move, part))
            for future in running:
                future.result()

    def _move(self, part: _Part) -> None:
        if part.is_packed and self._send(part.boxes, part.view.address):
            return
        size, itemsize = part.boxes.nbytes, part.view.itemsize
        block = (
            self.device.allocate((size,), 1) if self.device else View.of(np.empty(size, np.uint8))
        )
        staging = replace(block, shape=part.view.shape, strides=part.strides, itemsize=itemsize)
        copy = self.device.copy if self.device else _copy_on_host
        if self.writes:
            copy(staging, part.view)
        if not self._send(part.boxes, staging.address):
            raise CudaError("this GPU or driver cannot share memory between processes (CUDA IPC)")
        if not self.writes:
            copy(part.view, staging)

    def _send(self, boxes: Boxes, address: int) -> bool:
        """Move packed boxes, unless the daemon cannot be given that memory."""
        with self.handle() as handle:
            if self.device is None:
                (handle.write if self.writes else handle.read)(boxes, address)
                return True
            if (exported := self.device.export(address, boxes.nbytes)) is None:
                return False
            try:
                handle.transfer(WRITE_GPU if self.writes else READ_GPU, boxes, exported)
            except OSError as error:
                if error.errno == errno.ENODEV:
                    raise CudaError(f"the mount cannot use this GPU: {error.strerror}") from None
                raise
            return True


def _copy_on_host(dst: View, src: View) -> None:
    dtype = np.dtype(f"{'u' if dst.itemsize in (1, 2, 4, 8) else 'V'}{dst.itemsize}")
    dst.as_numpy(dtype)[...] = src.as_numpy(dtype)
