"""An open NAME.raw or NAME.npy, and the requests that it takes. See docs/ioctl.md."""

from __future__ import annotations

import ctypes
import errno
import functools
import io
import json
import math
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zarrfs import _threads
from zarrfs._view import Integers, Shape, c_strides

_VERSION = 1
_DESCRIBE, _SELECT, READ_GPU, WRITE_GPU, _WRITE, _LIST, _READ = range(1, 8)
MAX_BOXES = 1 << 16
_HEADER = struct.Struct("<IIIIqq16s64s12xI384x")
_REASON, _PAYLOAD, _PAYLOAD_BYTES = 128, 512, 1968 * 8
_SIZE = _PAYLOAD + _PAYLOAD_BYTES
_COMMAND = 3 << 30 | _SIZE << 16 | ord("Z") << 8 | 0xA0
_SELECTION = 1 << 62
_LARGEST_CALL = 1 << 30  # Linux moves under 2 GiB in one read or write
# A thread's share of a large transfer. It is a huge page, which two threads would both fault in.
_SEGMENT = 2 << 20

# fcntl.ioctl would hold the GIL for a request of this size.
_ioctl: Any = ctypes.CDLL(None, use_errno=True).ioctl
_ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]


class Boxes(NamedTuple):
    """Boxes of one shape. Packed, each is in C order and follows the one before."""

    origins: Integers  # one row a box
    shape: Shape
    itemsize: int

    @property
    def box_bytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def nbytes(self) -> int:
        return len(self.origins) * self.box_bytes

    def groups(self, most: int) -> Iterator[tuple[int, Boxes]]:
        """Yield runs of at most so many boxes, each after the number of its first."""
        for first in range(0, len(self.origins), most):
            yield first, self._replace(origins=self.origins[first : first + most])

    def rows(self) -> Integers:
        """Return the boxes as a request has them."""
        rank = len(self.shape)
        rows = np.empty((len(self.origins), 2 * rank), np.int64)
        rows[:, :rank], rows[:, rank:] = self.origins, self.shape
        return rows


class Exported(NamedTuple):
    """A place in GPU memory, as another process can find it."""

    device: bytes
    handle: bytes
    offset: int


_NOWHERE = Exported(b"", b"", 0)


class Handle:
    """One open file. It has one selection, so one thread of one process uses it at a time."""

    _fd = -1

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path, self.pid = path, os.getpid()
        self._buffer = ctypes.create_string_buffer(_SIZE)
        try:
            self._fd = os.open(path, (os.O_RDWR if writable else os.O_RDONLY) | os.O_DIRECT)
        except OSError as error:
            if error.errno == errno.EROFS:
                raise read_only(path) from None
            raise self._foreign() if error.errno == errno.EINVAL else error from None
        try:
            text = ctypes.create_string_buffer(self._request(_DESCRIBE, np.empty((0, 0), int)))
            self._read_selection(ctypes.addressof(text), 0, len(text))
        except BaseException:
            self.close()
            raise
        self.description: dict[str, Any] = json.loads(text.raw)
        self.shape: Shape = tuple(self.description["metadata"]["shape"])

    def close(self) -> None:
        """Close the file, which stores what was written or raises."""
        fd, self._fd = self._fd, -1
        try:
            if fd >= 0:
                os.close(fd)
        except OSError as error:
            reason = f"{error.strerror}: the data is not stored; `zarrfs status` says why"
            raise OSError(error.errno, reason, self.path) from None

    def __del__(self) -> None:
        self.close()

    def read(self, batch: list[Boxes], address: int, *, threaded: bool) -> None:
        """Pack boxes into host memory."""
        if sum(boxes.nbytes for boxes in batch) <= _PAYLOAD_BYTES:
            (rows,) = _batches(batch)
            payload = ctypes.addressof(self._buffer) + _PAYLOAD
            ctypes.memmove(address, payload, self._request(_READ, rows))
            return
        for rows in _batches(batch):
            size = self._request(_SELECT, rows)
            if threaded and size > _SEGMENT // 2:
                # In order, the segments are one scan to the daemon.
                threads = _threads.count()
                step = _SEGMENT if size >= threads * _SEGMENT // 2 else _SEGMENT // 4
                read = functools.partial(self._read_segment, address)
                _threads.each(read, _segments(address, size, step), threads)
            else:
                self._read_selection(address, 0, size)
            address += size

    def write(self, batch: list[Boxes], address: int) -> None:
        """Write boxes that are packed in host memory."""
        for boxes in batch:
            cut = [axis for axis, n in enumerate(boxes.shape) if n != self.shape[axis]]
            outer = max(cut, default=0)
            run = math.prod(boxes.shape[outer:]) * boxes.itemsize
            for _, group in boxes.groups(_boxes_in_request(len(boxes.shape)) // 2):
                if run > _PAYLOAD_BYTES // 2:
                    self._write_runs(group, address, outer, run)
                else:
                    self._write_in_requests(group, address)
                address += group.nbytes

    def transfer(self, operation: int, batch: list[Boxes], place: Exported) -> None:
        """Read or write boxes that are packed in GPU memory."""
        for rows in _batches(batch):
            size = int(rows[:, len(self.shape) :].prod(axis=1).sum()) * batch[0].itemsize
            self._request(operation, rows, place, size)
            place = place._replace(offset=place.offset + size)

    def _write_runs(self, boxes: Boxes, address: int, outer: int, run: int) -> None:
        # A plain write would lengthen a truncated file, where a request is refused.
        self._request(_SELECT, boxes.rows())
        strides = c_strides(self.shape, boxes.itemsize)
        starts = (
            self.description["offset"] + _dot(origin, strides) + _dot(index, strides)
            for origin in boxes.origins.tolist()
            for index in np.ndindex(*boxes.shape[:outer])
        )
        segments = (
            (address + number * run + lo, hi - lo, start + lo)
            for number, start in enumerate(starts)
            for lo, hi in _segments(address + number * run, run, _SEGMENT)
        )
        # Boxes may overlap, and then the last one counts.
        threaded = len(boxes.origins) == 1 and boxes.nbytes > _SEGMENT
        _threads.each(self._write_segment, segments, _threads.count() if threaded else 1)

    def _write_segment(self, segment: tuple[int, int, int]) -> None:
        (address, size, offset), done = segment, 0
        while done < size:
            done += os.pwrite(self._fd, _memory(address + done, size - done), offset + done)

    def _write_in_requests(self, boxes: Boxes, address: int) -> None:
        rows = boxes.rows()
        room = (_PAYLOAD_BYTES - rows.nbytes) // boxes.itemsize * boxes.itemsize
        for offset in range(0, boxes.nbytes, room):
            data = ctypes.string_at(address + offset, min(room, boxes.nbytes - offset))
            self._send(_WRITE, rows, 0, Exported(b"", b"", offset), len(data), data)

    def _read_segment(self, address: int, segment: tuple[int, int]) -> None:
        self._read_selection(address, *segment)

    def _read_selection(self, address: int, start: int, stop: int) -> None:
        while start < stop:
            try:
                memory = _memory(address + start, stop - start)
                count = os.preadv(self._fd, [memory], _SELECTION + start)
            except OSError as error:
                reason = f"{error.strerror}; `zarrfs status` says why"
                raise OSError(error.errno, reason, self.path) from None
            if count == 0:
                raise OSError(errno.EIO, "the selection ended early", self.path)
            start += count

    def _request(
        self, operation: int, rows: Integers, place: Exported = _NOWHERE, length: int = 0
    ) -> int:
        """Send one batch, and return the length in the reply."""
        most, listed = _boxes_in_request(rows.shape[1] // 2), 0
        while len(rows) - listed > most:
            self._send(_LIST, rows[listed : listed + most], listed, _NOWHERE, 0)
            listed += most
        return self._send(operation, rows[listed:], listed, place, length)

    def _send(
        self,
        operation: int,
        rows: Integers,
        listed: int,
        place: Exported,
        length: int,
        data: bytes = b"",
    ) -> int:
        request, (count, words) = self._buffer, rows.shape
        header = (_VERSION, operation, words // 2, count, place.offset, length)
        request.raw = _HEADER.pack(*header, *place[:2], listed) + rows.tobytes() + data
        if _ioctl(self._fd, _COMMAND, request) == 0:
            return int(_HEADER.unpack_from(request)[5])
        code = ctypes.get_errno()
        reason = request.raw[_REASON:_PAYLOAD].partition(b"\0")[0].decode(errors="replace")
        if not reason and code in (errno.ENOTTY, errno.EINVAL):
            raise self._foreign()
        raise OSError(code, reason or os.strerror(code), self.path)

    def _foreign(self) -> OSError:
        return OSError(
            errno.ENOTTY, "not an array's .npy or .raw file in a zarrfs mount", self.path
        )


def read_only(path: str) -> OSError:
    """Return the error of a refused change, which is also a ValueError."""
    reason = "it is read-only: open it with mode='r+', in a mount that has mode='r+' or --rw"
    return io.UnsupportedOperation(errno.EROFS, reason, path)


def _segments(address: int, size: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut memory at the addresses that are multiples of `step`.

    A segment that began within a page would take a request more, and share its huge pages.
    """
    starts = range(-(address % step), size, step)
    return ((max(start, 0), min(start + step, size)) for start in starts)


def _boxes_in_request(rank: int) -> int:
    return _PAYLOAD_BYTES // (16 * max(rank, 1))


def _batches(batch: list[Boxes]) -> list[Integers]:
    rows = batch[0].rows() if len(batch) == 1 else np.concatenate([b.rows() for b in batch])
    return [rows[first : first + MAX_BOXES] for first in range(0, len(rows), MAX_BOXES)]


def _memory(address: int, size: int) -> memoryview:
    window = (ctypes.c_char * _LARGEST_CALL).from_address(address)
    return memoryview(window)[:size]


def _dot(index: Any, strides: Shape) -> int:
    return int(sum(i * stride for i, stride in zip(index, strides, strict=False)))
