"""Strided blocks of memory, by address, so that host and GPU memory share their arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Shape = tuple[int, ...]
Integers = npt.NDArray[np.int64]


def c_strides(shape: Sequence[int], itemsize: int) -> Shape:
    """Return the byte strides of a C-order block."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    """Elements at an address. Strides are in bytes, and may be zero or negative."""

    address: int
    shape: Shape
    strides: Shape
    itemsize: int
    owner: object = None  # keeps the memory alive

    @staticmethod
    def of(array: npt.NDArray[Any]) -> View:
        return View(array.ctypes.data, array.shape, array.strides, array.itemsize, array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def is_contiguous(self) -> bool:
        return self.has_strides(c_strides(self.shape, self.itemsize))

    def has_strides(self, strides: Shape) -> bool:
        """Report whether these strides would put every element where it is."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return self.nbytes == 0 or all(n == 1 or a == b for n, a, b in pairs)

    def offsets(self, axes: range) -> Integers:
        """Return the distance from the address of each place along some axes, in C order."""
        total = np.zeros(1, np.int64)
        for axis in axes:
            total = (total[:, None] + np.arange(self.shape[axis]) * self.strides[axis]).ravel()
        return total

    def cut(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._replace(address=self.address + start * self.strides[axis], shape=shape)

    def flip(self, axis: int) -> View:
        stride = self.strides[axis]
        strides = (*self.strides[:axis], -stride, *self.strides[axis + 1 :])
        return self._replace(
            address=self.address + (self.shape[axis] - 1) * stride, strides=strides
        )

    def with_ones(self, shape: Shape) -> View:
        """Return the view in a shape that differs only by axes of length one."""
        kept = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
        return self._replace(shape=shape, strides=tuple(0 if n == 1 else next(kept) for n in shape))

    def broadcast(self, shape: Shape) -> View:
        """Repeat the elements to fill a shape, as an assignment in numpy does."""
        rank = max(len(shape), len(self.shape))
        have, want = ((1,) * (rank - len(s)) + s for s in (self.shape, shape))
        if any(n not in (1, m) for n, m in zip(have, want, strict=True)):
            raise ValueError(f"could not broadcast values of shape {self.shape} into shape {shape}")
        strides = self.with_ones(have).strides[rank - len(shape) :]
        return self._replace(shape=shape, strides=strides)

    def as_numpy(self, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
        """Wrap the address, reading nothing. The array keeps the owner alive."""
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": dtype.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))
