"""Moves elements between an open file and a view of host or GPU memory.

Boxes go straight to or from the view where it has their packed layout and the daemon can reach
it. Otherwise they pass through a staging buffer of bounded size, and a strided copy.
"""

from __future__ import annotations

import errno
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from zarrfs import _threads
from zarrfs._cuda import CudaError, Device
from zarrfs._indexing import Selection
from zarrfs._plan import CACHED, Grid, Part, Tile, clip
from zarrfs._protocol import READ_GPU, WRITE_GPU, Boxes, Handle
from zarrfs._view import Integers, View, c_strides

# Host tiles are small so that several threads share a read. The GPU is quick only in large batches.
_HOST_TILE = 8 << 20
_GPU_TILE = 512 << 20
# numpy gathers into a copy of its own, which should stay in the processor's cache.
_GATHERED = 1 << 20


class Transfer(NamedTuple):
    """One read or write."""

    handle: Callable[[], AbstractContextManager[Handle]]
    grid: Grid
    device: Device | None  # None for the host
    writes: bool

    def move_selection(self, selection: Selection, view: View) -> None:
        """Move the selected elements. The view has the selection's shape."""
        if view.nbytes == 0:
            return
        axes = selection.axes
        # Most calls are for one box, and a small one would take longer to plan than to read.
        if not self.writes and not selection.points and all(r.step == 1 for r in axes):
            origins = np.array([[r.start for r in axes]], np.int64)
            if self._send([Boxes(origins, tuple(map(len, axes)), view.itemsize)], view.address):
                return
        tile = Tile.of(selection, view, self.grid, writes=self.writes)
        if not (tile.is_simple and self._send_packed(tile.parts())):
            cached = math.inf if self.device or self.writes else CACHED
            tiles = tile.split(self.grid.chunks, self._tile_bytes, cached)
            self._move_all(each.parts() for each in tiles)

    def read_boxes(self, boxes: Boxes, view: View, pad: View | None) -> None:
        """Read boxes that lie along the view's first axis. With `pad`, some cross the edge."""
        if view.nbytes == 0 or (pad is None and self._send([boxes], view.address)):
            return
        if pad is not None:
            self._fill(view, pad)

        def parts(first: int, group: Boxes) -> list[Part]:
            place = view.cut(0, first, first + len(group.origins))
            if pad is not None:
                return clip(group, place, self.grid.shape)
            return [Part(group, place, c_strides(place.shape, place.itemsize))]

        groups = boxes.groups(max(1, self._tile_bytes // boxes.box_bytes))
        self._move_all(parts(*each) for each in groups)

    @property
    def _tile_bytes(self) -> int:
        return _GPU_TILE if self.device else _HOST_TILE

    def _move_all(self, batches: Iterable[list[Part]]) -> None:
        threads = 1 if self.device or self.writes else _threads.count()
        _threads.each(self._move, filter(None, batches), threads)

    def _move(self, parts: list[Part]) -> None:
        if self._send_packed(parts):
            return
        boxes = [part.boxes for part in parts]
        size = sum(each.nbytes for each in boxes)
        block = (
            self.device.allocate((size,), 1) if self.device else View.of(np.empty(size, np.uint8))
        )
        if self.writes:
            self._copy_parts(parts, block.address)
        if not self._send(boxes, block.address, alone=False):
            raise CudaError("this GPU or driver cannot share memory between processes (CUDA IPC)")
        if not self.writes:
            self._copy_parts(parts, block.address)

    def _copy_parts(self, parts: list[Part], address: int) -> None:
        """Copy between the parts' views and their boxes, which are packed at an address."""
        copy = self.device.copy if self.device else _copy_on_host
        for boxes, view, strides, tables in parts:
            packed = View(address, view.shape, strides, view.itemsize)
            if self.writes:
                copy(packed, view, [(t.packed, t.in_view) for t in tables])
            else:
                copy(view, packed, tables)
            address += boxes.nbytes

    def _fill(self, view: View, element: View) -> None:
        if self.device is None:
            _copy_on_host(view, element.broadcast(view.shape), ())
            return
        uploaded = self.device.allocate((), element.itemsize)
        self.device.upload(uploaded.address, element)
        self.device.copy(view, uploaded.broadcast(view.shape), ())

    def _send_packed(self, parts: list[Part]) -> bool:
        part = parts[0]
        return len(parts) == 1 and part.is_packed and self._send([part.boxes], part.view.address)

    def _send(self, batch: list[Boxes], address: int, *, alone: bool = True) -> bool:
        """Move packed boxes, unless the daemon cannot be given that memory."""
        with self.handle() as handle:
            if self.device is not None:
                return self._send_to_gpu(self.device, handle, batch, address)
            if self.writes:
                handle.write(batch, address)
            else:
                handle.read(batch, address, threaded=alone)
            return True

    def _send_to_gpu(self, gpu: Device, handle: Handle, batch: list[Boxes], address: int) -> bool:
        if (exported := gpu.export(address, sum(boxes.nbytes for boxes in batch))) is None:
            return False
        try:
            handle.transfer(WRITE_GPU if self.writes else READ_GPU, batch, exported)
        except OSError as error:
            if error.errno == errno.ENODEV:
                raise CudaError(f"the mount cannot use this GPU: {error.strerror}") from None
            raise
        return True


def _copy_on_host(dst: View, src: View, tables: Sequence[tuple[Integers, Integers]]) -> None:
    """Copy as `Device.copy` does."""
    dtype = np.dtype(f"{'u' if dst.itemsize in (1, 2, 4, 8) else 'V'}{dst.itemsize}")
    if not tables:
        dst.as_numpy(dtype)[...] = src.as_numpy(dtype)
        return
    outer, inner = np.array(tables[0]), np.zeros((2, 1), np.int64)
    for table in tables[1:]:
        inner = _sums(inner, np.array(table))
    step = max(1, _GATHERED // (inner.shape[1] * (dst.nbytes + 16)))
    for start in range(0, outer.shape[1], step):
        dst_offsets, src_offsets = _sums(outer[:, start : start + step], inner)
        to, to_key = _indexed(dst, dst_offsets, dtype)
        source, source_key = _indexed(src, src_offsets, dtype)
        to[to_key] = source[source_key]


def _sums(outer: Integers, inner: Integers) -> Integers:
    return (outer[:, :, None] + inner[:, None]).reshape(2, -1)


def _indexed(view: View, offsets: Integers, dtype: np.dtype[Any]) -> tuple[Any, Integers]:
    """Return an array, and the key that finds in it the view at each of some offsets."""
    unit = math.gcd(8, int(np.bitwise_or.reduce(offsets)))
    key = offsets // unit
    wide = view._replace(shape=(int(key.max()) + 1, *view.shape), strides=(unit, *view.strides))
    return wide.as_numpy(dtype), key
