"""An array in a mount."""

from __future__ import annotations

import ast
import functools
import importlib
import math
import operator
import os
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np
import numpy.typing as npt

from zarrfs import _append, _buffers, _cuda, _names
from zarrfs._attributes import Attributes
from zarrfs._files import Files, changed
from zarrfs._gpu_array import GPUArray
from zarrfs._indexing import Selection, select, select_points
from zarrfs._mount import Location, Mode, Mount, Place, check_mode
from zarrfs._protocol import Boxes, read_only
from zarrfs._transfer import Transfer
from zarrfs._view import Shape, View

Result = TypeVar("Result")
Target = TypeVar("Target")

# A delivery by the daemon's GPU worker took over 5 ms on an H100, however small, and over 10 ms for
# zstd chunks of 1 MiB. Up to this size, it is quicker to read to the host and copy up.
_UPLOADED = 8 << 20


class Array(Generic[Result]):
    """An array in a mount. It may be shared by threads, inherited by a fork, and pickled."""

    def __init__(self, path: Location | Place, device: object = "cpu", mode: Mode = "r+") -> None:
        check_mode(mode)
        self._gpu, self.device = _parse_device(str(device)), device_name(device)
        place = path if isinstance(path, Place) else Place.of(path)
        self.path, self.mode = place.path, mode
        # Attributes are released in this order: the files must not keep their mount busy.
        self._files, self._place = Files(self.path), place
        self._owned: Mount | None = None
        place.close_with_mount(self._files)
        self.dtype = _dtype(self._files.description)
        self._type_name: str = self._files.description["extension"] or str(self.dtype)

    @functools.cached_property
    def attrs(self) -> Attributes:
        """The attributes, as they were when the array was opened. Changes are stored."""
        directory, name = self._name()
        path = os.path.join(directory, _names.of_array(directory, name))
        return Attributes.of_array(self._files.description["metadata"], path, self.mode)

    @property
    def oindex(self) -> Indexer[Result]:
        """Keys in which each array of integers or booleans chooses along its own axis."""
        return Indexer(self, functools.partial(select, orthogonal=True))

    @property
    def vindex(self) -> Indexer[Result]:
        """Keys that choose single elements: an array of integers for each axis, or a mask."""
        return Indexer(self, select_points)

    @property
    def shape(self) -> Shape:
        """As it was when the array was opened, or last appended to."""
        return self._files.grid.shape

    @property
    def chunks(self) -> tuple[Any, ...]:
        """As in NAME.json."""
        return self._files.chunks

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
        """Read by numpy's indexing. Only chunks with a selected element are decoded."""
        return self._get(select(key, self.shape))

    def __setitem__(self, key: Any, values: Any) -> None:
        """Write from host or GPU memory. The values are in the store when this returns."""
        self._set(select(key, self.shape), values)

    @overload
    def read_boxes(
        self, origins: npt.ArrayLike, shape: Sequence[int], *, pad: Any = None
    ) -> Result: ...
    @overload
    def read_boxes(
        self, origins: npt.ArrayLike, shape: Sequence[int], out: Target, *, pad: Any = None
    ) -> Target: ...
    def read_boxes(
        self, origins: npt.ArrayLike, shape: Sequence[int], out: Any = None, *, pad: Any = None
    ) -> Any:
        """Return boxes of one shape, stacked along a new first axis, in `out` if it is given.

        With `pad`, boxes may cross the array's edge, and have that value beyond it.
        """
        boxes, crosses = self._boxes(origins, shape, may_cross=pad is not None)
        padding = None if pad is None else self._values(pad)
        if padding and (padding.view.shape or padding.device):
            raise ValueError("`pad` is one value, on the host")
        stacked = (len(boxes.origins), *boxes.shape)
        if out is None:
            (out, view), device = self._empty(stacked, self._gpu), self._gpu
        else:
            view, _, _, device = self._target(out)
            if view.shape != stacked:
                raise ValueError(f"the boxes have shape {stacked}, but `out` has {view.shape}")
        element = padding.view if padding and crosses else None
        self._read(view, device, lambda reader, to: reader.read_boxes(boxes, to, element))
        return out

    def read_into(self, target: Target, origin: Sequence[int] | None = None) -> Target:
        """Fill a contiguous array, in host or GPU memory, with the box of its shape at `origin`.

        A target with fewer axes takes one index of the first ones.
        """
        view, _, _, device = self._target(target)
        shape = (1,) * (self.ndim - len(view.shape)) + view.shape
        box, _ = self._boxes([(0,) * self.ndim if origin is None else origin], shape)
        starts = box.origins[0].tolist()
        axes = tuple(range(start, start + n) for start, n in zip(starts, shape, strict=True))
        selection = Selection(axes, view.shape)
        self._read(view, device, lambda reader, to: reader.move_selection(selection, to))
        return target

    def append(self, values: Any) -> Shape:
        """Add steps along the first axis, and return the new shape. They are stored, or none is."""
        if self.mode == "r":
            raise read_only(self.path)
        buffer = self._values(values)
        shape = buffer.view.shape
        if not shape or len(shape) != self.ndim or shape[1:] != self.shape[1:] or 0 in shape[1:]:
            raise ValueError(f"cannot append values of shape {shape} to shape {self.shape}")
        self._files.refresh()  # Bytes would fit an array of another type too.
        if self.shape[1:] != shape[1:]:
            raise changed(self.path)
        if shape[0]:
            size = math.prod(self.shape) * self.dtype.itemsize
            _append.append(os.path.join(*self._name()) + ".raw", size, buffer)
            self._files.refresh()
        return self.shape

    def close(self) -> None:
        """Close the files, which keep the mount busy. End the mount, if opening this made it."""
        self._files.close()
        if self._owned:
            self._owned.close()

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
        return Array, (self._place, self.device, self.mode)

    def __repr__(self) -> str:
        return f"<zarrfs.Array {self.path!r} {self.shape} {self._type_name} on {self.device}>"

    def _empty(self, shape: Shape, device: _cuda.Device | None) -> tuple[Any, View]:
        if device is None:
            result = np.empty(shape, self.dtype)
            return result, View.of(result)
        view = device.allocate(shape, self.dtype.itemsize)
        return GPUArray(view, self.dtype, self._type_name, device), view

    def _name(self) -> tuple[str, str]:
        """Return the directory, and the name that the array's files have unless they collide."""
        directory, stem = os.path.split(os.path.splitext(os.path.realpath(self.path))[0])
        name = os.path.basename(self._files.description["path"])
        return directory, name if name and stem.lstrip("_") == name.lstrip("_") else stem

    def _get(self, selection: Selection) -> Result:
        result, view = self._empty(selection.shape, self._gpu)
        self._read(view, self._gpu, lambda reader, to: reader.move_selection(selection, to))
        return cast(Result, result[()] if selection.is_scalar and not self._gpu else result)

    def _set(self, selection: Selection, values: Any) -> None:
        if self.mode == "r":
            raise read_only(self.path)
        buffer = self._values(values)
        view = buffer.view.broadcast(selection.shape)
        with closing(self._files.open(writable=True)) as handle:
            writer = Transfer(
                lambda: nullcontext(handle), self._files.grid, buffer.device, writes=True
            )
            writer.move_selection(selection, view)

    def _read(
        self, view: View, device: _cuda.Device | None, read: Callable[[Transfer, View], None]
    ) -> None:
        """Have `read` fill a contiguous view, or a small one's double on the host."""
        if device and 0 < view.nbytes <= _UPLOADED:
            _, on_host = self._empty(view.shape, None)
            self._read(on_host, None, read)
            device.upload(view.address, on_host)
        else:
            read(Transfer(self._files.reading, self._files.grid, device, writes=False), view)

    def _boxes(
        self, origins: Any, shape: Sequence[int], *, may_cross: bool = False
    ) -> tuple[Boxes, bool]:
        """Return the boxes, and whether any crosses the array's edge."""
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
        if starts.dtype == np.uint64:
            starts = np.minimum(starts, np.uint64(2**63 - 1))
        starts = starts.astype(np.int64)
        room = np.array([n - size for n, size in zip(self.shape, sizes, strict=True)], np.int64)
        outside = starts[((starts < 0) | (starts > room)).any(axis=1)]
        if len(outside):
            if not may_cross:
                where = f"the box of shape {sizes} at {tuple(outside[0].tolist())}"
                raise IndexError(f"{where} is outside the array of shape {self.shape}")
            starts = starts.clip(np.negative(sizes), self.shape)  # so that no sum overflows
        return Boxes(starts, sizes, self.dtype.itemsize), len(outside) > 0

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


class Indexer(Generic[Result]):
    """An array's `oindex` or `vindex`."""

    def __init__(self, array: Array[Result], select: Callable[[Any, Shape], Selection]) -> None:
        self._array, self._select = array, select

    def __getitem__(self, key: Any) -> Result:
        return self._array._get(self._select(key, self._array.shape))

    def __setitem__(self, key: Any, values: Any) -> None:
        self._array._set(self._select(key, self._array.shape), values)


def device_name(device: object) -> str:
    """Return "cpu" or "cuda:N", which means the same to every thread."""
    gpu = _parse_device(str(device))
    return f"cuda:{gpu.ordinal}" if gpu else "cpu"


def _parse_device(name: str) -> _cuda.Device | None:
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return None
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise ValueError(f"the device is 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    return _cuda.device(int(number) if number else None)


def _dtype(description: dict[str, Any]) -> np.dtype[Any]:
    """Return the type. One that numpy lacks comes from ml_dtypes, or else is opaque bytes."""
    if description["extension"]:
        with suppress(ImportError, AttributeError):
            scalar: type = getattr(importlib.import_module("ml_dtypes"), description["extension"])
            return np.dtype(scalar)
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(description["descr"]))
    return dtype
