"""A selection as boxes that touch no chunk without a selected element. Nothing here does I/O.

The daemon moves whole boxes, packed one after another. A `Part` says where the wanted elements lie
among those bytes, and where in the caller's memory. A `Tile` is a selection on its way to becoming
parts. Tiles are cut only between chunks, so each chunk belongs to one batch.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from zarrfs._indexing import Points, Selection
from zarrfs._protocol import MAX_BOXES, Boxes
from zarrfs._view import Integers, Shape, View, c_strides

# A box of its own for each index costs about as much as moving this many unwanted bytes. A guess.
_BOX_COST = 64 << 10
# How much of the mount's cache each thread counts on.
CACHED = 16 << 20


class Grid(NamedTuple):
    """An array's shape, and for each axis a size that no chunk is below."""

    shape: Shape
    chunks: Shape
    is_regular: bool


class Table(NamedTuple):
    """The byte offset of each index along an axis, where no stride can give it."""

    in_view: Integers
    packed: Integers


class Part(NamedTuple):
    """Boxes, a view, and the strides of the view's elements within the packed boxes."""

    boxes: Boxes
    view: View
    strides: Shape
    tables: tuple[Table, ...] = ()  # for further axes, which come ahead of the view's

    @property
    def is_packed(self) -> bool:
        """Report whether the view's memory, from its address on, is just the packed boxes."""
        count = math.prod(len(table.packed) for table in self.tables)
        return (
            count * self.view.nbytes == self.boxes.nbytes
            and self.view.has_strides(self.strides)
            and all(np.array_equal(*table) for table in self.tables)
        )


@dataclass(frozen=True)
class Cover:
    """Boxes, along some axes, that hold some points. Arrays have a column for each."""

    axes: tuple[int, ...]
    # Of the boxes. Those in one chunk are neighbours, and have the same `chunk`.
    origins: Integers
    extents: Integers
    chunk: Integers
    # Of the points, which are in the order of their boxes.
    box: Integers
    coords: Integers
    in_view: Integers

    @staticmethod
    def of(points: Points, in_view: Integers, grid: Grid, point_bytes: int | None) -> Cover:
        """Give each point a box or, given the cost of an unwanted one, perhaps each chunk."""
        axes, coords = points.axes, points.coords
        sizes = np.array([[grid.chunks[axis] if grid.is_regular else 1] for axis in axes])
        order, chunk = _group(coords // sizes)
        count = len(order)
        repeats = count - 1 - chunk[-1]
        # A few samples that were drawn twice are found in the cache.
        small = point_bytes is not None and count * point_bytes <= CACHED and sizes.prod() == 1
        if repeats <= (count // 8 if small and grid.is_regular else 0):
            each = np.arange(count)  # In the caller's order, the boxes may need no copy.
            return Cover(axes, coords, np.ones_like(coords), each, each, coords, in_view)
        coords, in_view = coords[:, order], in_view[order]
        firsts = np.flatnonzero(np.diff(chunk, prepend=-1))
        corners = coords[:, firsts] // sizes * sizes
        low = np.maximum(corners, coords.min(axis=1, keepdims=True))
        extents = np.minimum(corners + sizes, coords.max(axis=1, keepdims=True) + 1) - low
        whole = np.zeros(len(firsts), bool)
        if point_bytes is not None:
            held = np.diff(firsts, append=count)
            unwanted = (extents.prod(axis=0, dtype=float) - held) * point_bytes
            whole = unwanted <= (held - 1) * _BOX_COST
        begins = ~whole[chunk]
        begins[firsts] = True
        own = chunk[begins]
        origins = np.where(whole[own], low[:, own], coords[:, begins])
        extents = np.where(whole[own], extents[:, own], 1)
        return Cover(axes, origins, extents, own, np.cumsum(begins) - 1, coords, in_view)

    @property
    def is_sparse(self) -> bool:
        """Report whether no two points share a chunk."""
        return int(self.chunk[-1] - self.chunk[0]) + 1 == len(self.box)

    @property
    def weight(self) -> int:
        """How many points' worth of memory a copy takes."""
        return max(int(self.extents.prod(axis=0).sum()), len(self.box))

    def halves(self) -> tuple[Cover, Cover]:
        boxes = int(np.searchsorted(self.chunk, (self.chunk[0] + self.chunk[-1] + 1) // 2))
        points = int(np.searchsorted(self.box, boxes))
        return (
            self._keep(np.s_[:boxes], np.s_[:points], self.box[:points]),
            self._keep(np.s_[boxes:], np.s_[points:], self.box[points:] - boxes),
        )

    def by_extent(self) -> list[Cover]:
        """Divide into covers whose boxes have one shape. Only chunks at the edges add shapes."""
        if (self.extents == self.extents[:, :1]).all():
            return [self]
        covers = []
        for boxes in _alike(self.extents):
            number = np.full(len(self.chunk), -1)
            number[boxes] = np.arange(len(boxes))
            points = np.flatnonzero(number[self.box] >= 0)
            covers.append(self._keep(boxes, points, number[self.box[points]]))
        return covers

    def _keep(self, boxes: slice | Integers, points: slice | Integers, box: Integers) -> Cover:
        of_boxes = self.origins[:, boxes], self.extents[:, boxes], self.chunk[boxes]
        return Cover(self.axes, *of_boxes, box, self.coords[:, points], self.in_view[points])


@dataclass(frozen=True)
class Tile:
    """Ascending indices along each axis, and the memory that their elements move to or from.

    A stepped axis is either covered by each box, gaps included, or is `apart`: each of its indices
    has boxes of its own. Either way the elements are a strided view of the packed boxes. All of
    that is repeated for each combination of the covers' points, whose axes here are range(1).
    """

    axes: tuple[range, ...]
    apart: tuple[bool, ...]
    view: View
    covers: tuple[Cover, ...] = ()

    @staticmethod
    def of(selection: Selection, view: View, grid: Grid, *, writes: bool) -> Tile:
        """Plan a read or a write. The view has the selection's shape, and is not empty."""
        offsets = [view.offsets(points.dims) for points in selection.points]
        for dim in (dim for points in selection.points for dim in points.dims):
            view = view.cut(dim, 0, 1)
        view = view.with_ones(tuple(map(len, selection.axes)))
        axes, apart, inner = list(selection.axes), [], view.itemsize
        for axis, indices in reversed(list(enumerate(axes))):
            if len(indices) == 1:
                indices = range(indices[0], indices[0] + 1)
            elif indices.step < 0:
                indices, view = indices[::-1], view.flip(axis)
            axes[axis], gap = indices, indices.step - 1
            apart.append(
                gap > 0 and (writes or gap >= grid.chunks[axis] or gap * inner > _BOX_COST)
            )
            inner *= 1 if apart[-1] else indices[-1] - indices[0] + 1
        covers = tuple(
            Cover.of(points, in_view, grid, None if writes else inner)
            for points, in_view in zip(selection.points, offsets, strict=True)
        )
        return Tile(tuple(axes), tuple(reversed(apart)), view, covers)

    @property
    def counts(self) -> Shape:
        """How many boxes lie along each axis."""
        return tuple(len(r) if apart else 1 for r, apart in zip(self.axes, self.apart, strict=True))

    @property
    def box_shape(self) -> Shape:
        pairs = zip(self.axes, self.apart, strict=True)
        return tuple(1 if apart else r[-1] - r[0] + 1 for r, apart in pairs)

    @property
    def is_simple(self) -> bool:
        """Report whether there is one part, of whose boxes no two share a chunk."""
        covers = self.covers
        return not any(self.apart) and len(covers) < 2 and all(c.is_sparse for c in covers)

    def parts(self) -> list[Part]:
        return list(map(self._part, itertools.product(*(c.by_extent() for c in self.covers))))

    def split(self, chunks: Shape, limit: int, cached: float) -> Iterator[Tile]:
        """Cut between chunks, until each tile is a batch of at most `limit` bytes or one chunk.

        Boxes that come back to a chunk find it in the cache, which is trusted with `cached` bytes.
        """
        slices = math.prod(self.counts)
        boxes = slices * math.prod(len(cover.chunk) for cover in self.covers)
        elements = slices * math.prod(self.box_shape) * math.prod(c.weight for c in self.covers)
        halves = []
        if boxes > MAX_BOXES or elements * self.view.itemsize > limit:
            halves = self._halve_a_cover(0) or self._halve_an_axis(chunks)
        elif self._revisited(chunks) * math.prod(chunks) * self.view.itemsize > cached:
            halves = self._halve_an_axis(chunks) or self._halve_a_cover(1)
        if not halves:
            yield self
        for half in halves:
            yield from half.split(chunks, limit, cached)

    def _revisited(self, chunks: Shape) -> int:
        """Return at most how many chunks are read between two boxes that share one."""
        count, share = 1, False
        for indices, apart, size in zip(self.axes, self.apart, chunks, strict=True):
            count *= min(len(indices), indices[-1] // size - indices[0] // size + 1)
            share |= apart and indices.step < size
        for cover in self.covers:
            own = int(cover.chunk[-1] - cover.chunk[0]) + 1
            count *= 1 if cover is self.covers[0] else own  # The first one's never come back.
            share |= own < len(cover.chunk)
        return count if share else 0

    def _halve_a_cover(self, first: int) -> list[Tile]:
        for i, cover in enumerate(self.covers[first:], first):
            if cover.chunk[0] < cover.chunk[-1]:
                before, after = self.covers[:i], self.covers[i + 1 :]
                return [replace(self, covers=(*before, half, *after)) for half in cover.halves()]
        return []

    def _halve_an_axis(self, chunks: Shape) -> list[Tile]:
        for axis, (indices, size) in enumerate(zip(self.axes, chunks, strict=True)):
            first, last = indices[0] // size, indices[-1] // size
            if first < last:
                boundary = (first + last + 1) // 2 * size
                count = len(range(indices[0], boundary, indices.step))
                return [self._cut(axis, 0, count), self._cut(axis, count, len(indices))]
        return []

    def _cut(self, axis: int, start: int, stop: int) -> Tile:
        axes = (*self.axes[:axis], self.axes[axis][start:stop], *self.axes[axis + 1 :])
        return replace(self, axes=axes, view=self.view.cut(axis, start, stop))

    def _part(self, covers: tuple[Cover, ...]) -> Part:
        rank, itemsize, counts = len(self.axes), self.view.itemsize, self.counts
        shape = list(self.box_shape)
        for cover in covers:
            for axis, extent in zip(cover.axes, cover.extents[:, 0].tolist(), strict=True):
                shape[axis] = extent
        within, box_bytes = c_strides(shape, itemsize), math.prod(shape) * itemsize
        between = c_strides(counts, box_bytes)
        strides = tuple(
            between[axis] if self.apart[axis] else within[axis] * indices.step
            for axis, indices in enumerate(self.axes)
        )
        steps, starts = ([getattr(r, part) for r in self.axes] for part in ("step", "start"))
        origins = np.indices(counts, np.int64).reshape(rank, math.prod(counts)).T
        origins = origins * np.array(steps, np.int64) + np.array(starts, np.int64)
        address, tables = self.view.address, []
        for cover in reversed(covers):
            inside = cover.coords - cover.origins[:, cover.box]
            packed = np.array([within[axis] for axis in cover.axes]) @ inside
            packed += cover.box * (len(origins) * box_bytes)
            first = int(cover.in_view.min())
            address += first
            tables.append(Table(cover.in_view - first, packed))
            shifts = np.zeros((len(cover.chunk), 1, rank), np.int64)
            shifts[:, 0, list(cover.axes)] = cover.origins.T
            origins = (shifts + origins).reshape(-1, rank)
        view = self.view._replace(address=address)
        return Part(Boxes(origins, tuple(shape), itemsize), view, strides, tuple(tables[::-1]))


def clip(boxes: Boxes, view: View, shape: Shape) -> list[Part]:
    """Return what lies inside an array of some boxes, which lie along the view's first axis."""
    low = np.maximum(boxes.origins, 0)
    sizes = np.minimum(boxes.origins + np.array(boxes.shape), np.array(shape)) - low
    in_view = view.offsets(range(1)) + (low - boxes.origins) @ np.array(view.strides[1:])
    parts = []
    for alike in _alike(np.maximum(sizes, 0).T):
        inner = Boxes(low[alike], tuple(sizes[alike[0]].tolist()), boxes.itemsize)
        if min(inner.shape) > 0:
            table = Table(in_view[alike], np.arange(len(alike)) * inner.box_bytes)
            each = view._replace(shape=inner.shape, strides=view.strides[1:])
            parts.append(Part(inner, each, c_strides(inner.shape, boxes.itemsize), (table,)))
    return parts


def _group(columns: Integers) -> tuple[Integers, Integers]:
    """Return the stable order of some columns, and in that order the same number for equal ones."""
    sizes = (columns.max(axis=1) + 1).tolist()
    if math.prod(sizes) < 1 << 63:
        columns = np.array([c_strides(sizes, 1)]) @ columns
    order = np.lexsort(columns[::-1])
    ordered, numbers = columns[:, order], np.zeros(len(order), np.int64)
    np.cumsum((ordered[:, 1:] != ordered[:, :-1]).any(axis=0), out=numbers[1:])
    return order, numbers


def _alike(columns: Integers) -> list[Integers]:
    """Return the positions of each set of equal columns."""
    order, numbers = _group(columns)
    return np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
