"""numpy's basic indexing, as boxes that touch no chunk without a selected element."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zarrfs._protocol import Boxes
from zarrfs._view import Shape, View, c_strides

# A box of its own for each index costs about as much as moving this many unwanted bytes. A guess.
_BOX_COST = 64 << 10


@dataclass(frozen=True)
class Selection:
    """The indices chosen along each axis of an array, and the shape that numpy gives them."""

    axes: tuple[range, ...]
    shape: Shape
    is_scalar: bool = False


def select(key: Any, shape: Shape) -> Selection:
    """Interpret the key of `array[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    ellipses = sum(item is ... for item in items)
    used = sum(item is not None for item in items) - ellipses
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices: the array has {len(shape)} axes, but {used} were indexed"
        )
    axes: list[range] = []
    result: list[int] = []
    for item in items if ellipses else (*items, ...):
        if item is None:
            result.append(1)
        elif item is ...:
            whole = shape[len(axes) :][: len(shape) - used]
            axes += map(range, whole)
            result += whole
        elif isinstance(item, slice):
            axes.append(range(shape[len(axes)])[item])
            result.append(len(axes[-1]))
        else:
            axes.append(_one(item, len(axes), shape[len(axes)]))
    return Selection(tuple(axes), tuple(result), is_scalar=not result and not ellipses)


def _one(item: Any, axis: int, length: int) -> range:
    try:
        if isinstance(item, bool | np.bool_) or (hasattr(item, "ndim") and item.ndim):
            raise TypeError
        index = operator.index(item)
    except TypeError:
        kinds = "integers, slices, `...` and None"
        raise IndexError(f"only {kinds} are valid indices; read_boxes reads many places") from None
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return range(index % length, index % length + 1)


@dataclass(frozen=True)
class Tile:
    """Ascending indices along each axis, and the memory that their elements move to or from.

    A stepped axis is either covered by each box, gaps included, or is `apart`: each of its indices
    has boxes of its own. Either way the elements are a strided view of the packed boxes.
    """

    axes: tuple[range, ...]
    apart: tuple[bool, ...]
    view: View

    @staticmethod
    def of(selection: Selection, view: View, chunks: Shape | None) -> Tile:
        """Plan a read from chunks of at least this shape or, without one, a write."""
        view = view.with_ones(tuple(map(len, selection.axes)))
        axes, apart, inner = list(selection.axes), [], view.itemsize
        for axis, indices in reversed(list(enumerate(axes))):
            if len(indices) == 1:
                indices = range(indices[0], indices[0] + 1)
            elif indices.step < 0:
                indices, view = indices[::-1], view.flip(axis)
            axes[axis], gap = indices, indices.step - 1
            apart.append(
                gap > 0 and (chunks is None or gap >= chunks[axis] or gap * inner > _BOX_COST)
            )
            inner *= 1 if apart[-1] else indices[-1] - indices[0] + 1
        return Tile(tuple(axes), tuple(reversed(apart)), view)

    @property
    def counts(self) -> Shape:
        """How many boxes lie along each axis."""
        return tuple(len(r) if apart else 1 for r, apart in zip(self.axes, self.apart, strict=True))

    @property
    def box_shape(self) -> Shape:
        pairs = zip(self.axes, self.apart, strict=True)
        return tuple(1 if apart else r[-1] - r[0] + 1 for r, apart in pairs)

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box_shape) * self.view.itemsize

    def boxes(self) -> Boxes:
        shape = (len(self.axes), math.prod(self.counts))
        origins = np.indices(self.counts, np.int64).reshape(shape).T
        steps, starts = ([getattr(r, part) for r in self.axes] for part in ("step", "start"))
        origins = origins * np.array(steps, np.int64) + np.array(starts, np.int64)
        return Boxes(origins, self.box_shape, self.view.itemsize)

    def packed_strides(self) -> Shape:
        """Return the strides of the selected elements within the packed boxes."""
        between = c_strides(self.counts, self.box_bytes)
        within = c_strides(self.box_shape, self.view.itemsize)
        return tuple(
            between[axis] if self.apart[axis] else within[axis] * indices.step
            for axis, indices in enumerate(self.axes)
        )

    def split(self, chunks: Shape, limit: int) -> Iterator[Tile]:
        """Cut between chunks, until each tile needs at most `limit` bytes or lies in one chunk."""
        needs = math.prod(self.counts) * (self.box_bytes + 8 * len(self.axes))
        for axis, (indices, size) in enumerate(zip(self.axes, chunks, strict=True)):
            first, last = indices[0] // size, indices[-1] // size
            if needs > limit and first < last:
                boundary = (first + last + 1) // 2 * size
                count = len(range(indices[0], boundary, indices.step))
                yield from self._cut(axis, 0, count).split(chunks, limit)
                yield from self._cut(axis, count, len(indices)).split(chunks, limit)
                return
        yield self

    def _cut(self, axis: int, start: int, stop: int) -> Tile:
        axes = (*self.axes[:axis], self.axes[axis][start:stop], *self.axes[axis + 1 :])
        return replace(self, axes=axes, view=self.view.cut(axis, start, stop))
