"""An open NAME.raw or NAME.npy, and the requests that it takes. See docs/ioctl.md."""

from __future__ import annotations

import ctypes
import errno
import json
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from zarrfs._view import Shape, c_strides

_VERSION = 1
_DESCRIBE, _SELECT, READ_GPU, WRITE_GPU, _WRITE = range(1, 6)
_HEADER = struct.Struct("<IIIIqq16s64s")
_REASON, _PAYLOAD, _PAYLOAD_BYTES = 128, 512, 1968 * 8
_SIZE = _PAYLOAD + _PAYLOAD_BYTES
_COMMAND = 3 << 30 | _SIZE << 16 | ord("Z") << 8 | 0xA0
_SELECTION = 1 << 62
_LARGEST_CALL = 1 << 30  # Linux moves under 2 GiB in one read or write

# fcntl.ioctl would hold the GIL for a request of this size.
_ioctl: Any = ctypes.CDLL(None, use_errno=True).ioctl
_ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]


@dataclass(frozen=True)
class Boxes:
    """Boxes of one shape. Packed, each is in C order and follows the one before."""

    origins: npt.NDArray[np.int64]  # one row a box
    shape: Shape
    itemsize: int

    @property
    def box_bytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def nbytes(self) -> int:
        return len(self.origins) * self.box_bytes

    def groups(self, count: int) -> Iterator[tuple[int, Boxes]]:
        """Yield runs of at most `count` boxes, each after the number of its first."""
        for first in range(0, len(self.origins), count):
            yield first, Boxes(self.origins[first : first + count], self.shape, self.itemsize)

    def requests(self, room: int = _PAYLOAD_BYTES) -> Iterator[tuple[int, Boxes]]:
        """Yield equal runs of boxes that fit a request, each after its packed offset."""
        needed = math.ceil(len(self.origins) / (room // (16 * max(len(self.shape), 1))))
        for first, group in self.groups(math.ceil(len(self.origins) / needed)):
            yield first * self.box_bytes, group

    def encode(self) -> bytes:
        shapes = np.broadcast_to(np.array(self.shape, np.int64), self.origins.shape)
        return np.hstack([self.origins, shapes]).astype("<i8").tobytes()


_NO_BOXES = Boxes(np.empty((0, 0), np.int64), (), 0)


@dataclass(frozen=True)
class Exported:
    """A place in GPU memory, as another process can find it."""

    device: bytes
    handle: bytes
    offset: int


class Handle:
    """One open file. It has one selection, so one thread of one process uses it at a time."""

    _fd = -1

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path, self.pid = path, os.getpid()
        try:
            self._fd = os.open(path, (os.O_RDWR if writable else os.O_RDONLY) | os.O_DIRECT)
        except OSError as error:
            if error.errno == errno.EROFS:
                raise OSError(
                    errno.EROFS, "the array is read-only: mount with --rw", path
                ) from None
            raise self._foreign() if error.errno == errno.EINVAL else error from None
        try:
            text = ctypes.create_string_buffer(self._request(_DESCRIBE, _NO_BOXES))
            self._read_selection(ctypes.addressof(text), len(text))
        except BaseException:
            self.close()
            raise
        self.description: dict[str, Any] = json.loads(text.raw)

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

    def read(self, boxes: Boxes, address: int) -> None:
        """Pack boxes into host memory."""
        for start, group in boxes.requests():
            self._request(_SELECT, group)
            self._read_selection(address + start, group.nbytes)

    def write(self, boxes: Boxes, address: int) -> None:
        """Write boxes that are packed in host memory."""
        shape = self.description["metadata"]["shape"]
        outer = max((axis for axis, n in enumerate(boxes.shape) if n != shape[axis]), default=0)
        run = math.prod(boxes.shape[outer:]) * boxes.itemsize
        for start, group in boxes.requests(_PAYLOAD_BYTES // 2):
            if run > _PAYLOAD_BYTES // 2:
                self._write_runs(group, address + start, outer, run)
            else:
                self._write_in_requests(group, address + start)

    def transfer(self, operation: int, boxes: Boxes, buffer: Exported) -> None:
        """Read or write boxes that are packed in GPU memory."""
        for start, group in boxes.requests():
            offset = buffer.offset + start
            self._request(operation, group, offset, group.nbytes, buffer.device, buffer.handle)

    def _write_runs(self, boxes: Boxes, address: int, outer: int, run: int) -> None:
        # A plain write would lengthen a truncated file, where a request is refused.
        self._request(_SELECT, boxes)
        strides = c_strides(self.description["metadata"]["shape"], boxes.itemsize)
        for origin in boxes.origins.tolist():
            base = self.description["offset"] + _dot(origin, strides)
            for index in np.ndindex(*boxes.shape[:outer]):
                offset, done = base + _dot(index, strides), 0
                while done < run:
                    done += os.pwrite(self._fd, _memory(address + done, run - done), offset + done)
                address += run

    def _write_in_requests(self, boxes: Boxes, address: int) -> None:
        room = (_PAYLOAD_BYTES - 2 * boxes.origins.nbytes) // boxes.itemsize * boxes.itemsize
        for offset in range(0, boxes.nbytes, room):
            data = ctypes.string_at(address + offset, min(room, boxes.nbytes - offset))
            self._request(_WRITE, boxes, offset, len(data), data=data)

    def _read_selection(self, address: int, size: int) -> None:
        done = 0
        while done < size:
            try:
                count = os.preadv(
                    self._fd, [_memory(address + done, size - done)], _SELECTION + done
                )
            except OSError as error:
                reason = f"{error.strerror}; `zarrfs status` says why"
                raise OSError(error.errno, reason, self.path) from None
            if count == 0:
                raise OSError(errno.EIO, "the selection ended early", self.path)
            done += count

    def _request(
        self,
        operation: int,
        boxes: Boxes,
        offset: int = 0,
        length: int = 0,
        device: bytes = b"",
        handle: bytes = b"",
        data: bytes = b"",
    ) -> int:
        """Send one request, and return the length in its reply."""
        rank, count = len(boxes.shape), len(boxes.origins)
        header = _HEADER.pack(_VERSION, operation, rank, count, offset, length, device, handle)
        message = header.ljust(_PAYLOAD, b"\0") + boxes.encode() + data
        request = ctypes.create_string_buffer(message, _SIZE)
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


def _memory(address: int, size: int) -> memoryview:
    window = (ctypes.c_char * _LARGEST_CALL).from_address(address)
    return memoryview(window)[:size]


def _dot(index: Any, strides: Shape) -> int:
    return int(sum(i * stride for i, stride in zip(index, strides, strict=False)))
