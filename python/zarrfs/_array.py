"""An array in a mount."""

from __future__ import annotations

import ast
import errno
import importlib
import math
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from types import MappingProxyType
from typing import Any, Generic, Literal, TypeVar, cast, overload

import numpy as np
import numpy.typing as npt

from zarrfs import _buffers, _cuda
from zarrfs._gpu_array import GPUArray
from zarrfs._indexing import Selection, select
from zarrfs._protocol import Boxes, Handle
from zarrfs._transfer import Transfer
from zarrfs._view import Shape, View

Result = TypeVar("Result")
Target = TypeVar("Target")
Mode = Literal["r", "r+"]
Path = str | os.PathLike[str]


@overload
def open(
    path: Path, device: Literal["cpu"] = "cpu", mode: Mode = "r+"
) -> Array[npt.NDArray[Any]]: ...
@overload
def open(path: Path, device: Literal["cuda"], mode: Mode = "r+") -> Array[GPUArray]: ...
@overload
def open(path: Path, device: object, mode: Mode = "r+") -> Array[Any]: ...
def open(path: Path, device: object = "cpu", mode: Mode = "r+") -> Array[Any]:
    """Open NAME.npy or NAME.raw in a zarrfs mount.

    `device` is where results go: "cpu", "cuda" for the current GPU, or "cuda:N". With the mode
    "r+", assignments work wherever the mount allows them; "r" refuses them all.
    """
    return Array(path, device, mode)


class Array(Generic[Result]):
    """What `open` returns. It may be shared by threads, inherited by a fork, and pickled."""

    def __init__(self, path: Path, device: object = "cpu", mode: Mode = "r+") -> None:
        if mode not in ("r", "r+"):
            raise ValueError(f"the mode is 'r' or 'r+', not {mode!r}")
        self._gpu = _parse_device(str(device))
        self.path, self.mode = os.path.abspath(path), mode
        self.device = f"cuda:{self._gpu.ordinal}" if self._gpu else "cpu"
        # Handles that no thread is using. Lists append and pop atomically, and a lock could be
        # inherited by a fork while held.
        self._idle, self._closed = [Handle(self.path, writable=False)], False
        description = self._idle[0].description
        metadata = description["metadata"]
        self._identity = _identity(description)
        self._smallest_chunk = tuple(description["smallest_chunk"])
        self.shape: Shape = tuple(metadata["shape"])
        self.dtype = _dtype(description)
        self._type_name: str = description["extension"] or str(self.dtype)
        self.chunks: tuple[Any, ...] = _tuples(metadata["chunks"])
        self._attrs: dict[str, Any] = metadata["attributes"] or {}

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes. They are read-only, since a change would not be stored."""
        return MappingProxyType(self._attrs)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the decoded elements."""
        return self.size * self.dtype.itemsize

    def __getitem__(self, key: Any) -> Result:
        """Read by numpy's basic indexing. Only chunks with a selected element are decoded."""
        selection = select(key, self.shape)
        result, view = self._empty(selection.shape, self._gpu)
        self._reader(self._gpu).move_selection(selection, view)
        return cast(Result, result[()] if selection.is_scalar and not self._gpu else result)

    def __setitem__(self, key: Any, values: Any) -> None:
        """Write from host or GPU memory. The values are in the store when this returns."""
        if self.mode == "r":
            raise ValueError("the array was opened with mode='r'")
        selection = select(key, self.shape)
        buffer = self._values(values)
        view = buffer.view.broadcast(selection.shape)
        with closing(self._open(writable=True)) as handle:
            writer = Transfer(
                lambda: nullcontext(handle), self._smallest_chunk, buffer.device, True
            )
            writer.move_selection(selection, view)

    @overload
    def read_boxes(self, origins: npt.ArrayLike, shape: Sequence[int]) -> Result: ...
    @overload
    def read_boxes(self, origins: npt.ArrayLike, shape: Sequence[int], out: Target) -> Target: ...
    def read_boxes(self, origins: npt.ArrayLike, shape: Sequence[int], out: Any = None) -> Any:
        """Return boxes of one shape, stacked along a new first axis, in `out` if it is given."""
        boxes = self._boxes(origins, shape)
        stacked = (len(boxes.origins), *boxes.shape)
        if out is None:
            (out, view), device = self._empty(stacked, self._gpu), self._gpu
        else:
            view, _, _, device = self._target(out)
            if view.shape != stacked:
                raise ValueError(f"the boxes have shape {stacked}, but `out` has {view.shape}")
        self._reader(device).move_boxes(boxes, view)
        return out

    def read_into(self, target: Target, origin: Sequence[int] | None = None) -> Target:
        """Fill a contiguous array, in host or GPU memory, with the box of its shape at `origin`.

        A target with fewer axes takes one index of the first ones.
        """
        view, _, _, device = self._target(target)
        shape = (1,) * (self.ndim - len(view.shape)) + view.shape
        starts = self._boxes([(0,) * self.ndim if origin is None else origin], shape).origins[0]
        axes = tuple(
            range(start, start + n) for start, n in zip(starts.tolist(), shape, strict=True)
        )
        self._reader(device).move_selection(Selection(axes, view.shape), view)
        return target

    def close(self) -> None:
        """Close the files, which otherwise keep the mount busy until the array is collected."""
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __enter__(self) -> Array[Result]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise ValueError("reading a Zarr array always makes a copy")
        return np.asarray(self.read_into(np.empty(self.shape, self.dtype)), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return open, (self.path, self.device, self.mode)

    def __repr__(self) -> str:
        return f"<zarrfs.Array {self.path!r} {self.shape} {self._type_name} on {self.device}>"

    def _empty(self, shape: Shape, device: _cuda.Device | None) -> tuple[Any, View]:
        if device is None:
            result = np.empty(shape, self.dtype)
            return result, View.of(result)
        view = device.allocate(shape, self.dtype.itemsize)
        return GPUArray(view, self.dtype, self._type_name, device), view

    def _boxes(self, origins: Any, shape: Sequence[int]) -> Boxes:
        sizes = tuple(map(operator.index, shape))
        starts = np.asarray(origins)
        if starts.shape == (0,):
            starts = starts.reshape(0, self.ndim)
        if len(sizes) != self.ndim or starts.shape[1:] != (self.ndim,) or min(sizes, default=0) < 0:
            raise ValueError(
                f"each origin, and the shape, needs one count for each of {self.ndim} axes"
            )
        if starts.size and starts.dtype.kind not in "iu":
            raise TypeError(f"origins must be integers, not {starts.dtype}")
        starts = starts.astype(np.int64)
        room = np.array([n - size for n, size in zip(self.shape, sizes, strict=True)], np.int64)
        if len(outside := starts[((starts < 0) | (starts > room)).any(axis=1)]):
            where = f"the box of shape {sizes} at {tuple(outside[0].tolist())}"
            raise IndexError(f"{where} is outside the array of shape {self.shape}")
        return Boxes(starts, sizes, self.dtype.itemsize)

    def _has_our_type(self, buffer: _buffers.Buffer) -> bool:
        return buffer.type_name in (self._type_name, str(self.dtype))

    def _target(self, target: Any) -> _buffers.Buffer:
        buffer = _buffers.borrow(target)
        if buffer is None:
            raise TypeError(f"a {type(target).__name__} is no numpy, DLPack or CUDA array")
        if not self._has_our_type(buffer):
            raise TypeError(f"the array holds {self._type_name}, but the target {buffer.type_name}")
        if buffer.read_only or not buffer.view.is_contiguous:
            raise ValueError("the target must be writable and C-contiguous")
        return buffer

    def _values(self, values: Any) -> _buffers.Buffer:
        """Return what is assigned. Host values are converted as numpy would, others never."""
        buffer = _buffers.borrow(values)
        if buffer and self._has_our_type(buffer):
            return buffer
        # numpy would cut any value's bytes down to an opaque type.
        opaque = self.dtype.type is np.void and not self.dtype.names
        if opaque or (buffer and buffer.device):
            given = buffer.type_name if buffer else type(values).__name__
            raise TypeError(f"the array holds {self._type_name}; convert the {given} first")
        converted = np.asarray(values, self.dtype)
        return _buffers.Buffer(View.of(converted), self._type_name, False, None)

    def _reader(self, device: _cuda.Device | None) -> Transfer:
        return Transfer(self._read_handle, self._smallest_chunk, device, False)

    @contextmanager
    def _read_handle(self) -> Iterator[Handle]:
        try:
            # A fork's parent has the same open files, and so the same selections.
            while (handle := self._idle.pop()).pid != os.getpid():
                handle.close()
        except IndexError:
            handle = self._open(writable=False)
        try:
            yield handle
        finally:
            self._idle.append(handle)
            if self._closed:
                self.close()

    def _open(self, *, writable: bool) -> Handle:
        if self._closed:
            raise ValueError("the array is closed")
        handle = Handle(self.path, writable=writable)
        if _identity(handle.description) != self._identity:
            handle.close()
            raise OSError(errno.ESTALE, "the shape or type has changed; open it again", self.path)
        return handle


def _parse_device(name: str) -> _cuda.Device | None:
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return None
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise ValueError(f"the device is 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    return _cuda.device(int(number) if number else None)


def _identity(description: dict[str, Any]) -> tuple[Any, ...]:
    return description["metadata"]["shape"], description["descr"], description["extension"]


def _dtype(description: dict[str, Any]) -> np.dtype[Any]:
    """Return the type. One that numpy lacks comes from ml_dtypes, or else is opaque bytes."""
    if description["extension"]:
        with suppress(ImportError, AttributeError):
            scalar: type = getattr(importlib.import_module("ml_dtypes"), description["extension"])
            return np.dtype(scalar)
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(description["descr"]))
    return dtype


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
