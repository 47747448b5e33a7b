"""Keys, as numpy and zarr-python read them."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from zarrfs._view import Integers, Shape


class Points(NamedTuple):
    """Places that index arrays choose along some axes together."""

    axes: tuple[int, ...]
    coords: Integers  # a row for each axis, and a column for each place
    dims: range  # the axes of the result along which they lie, in C order


class Selection(NamedTuple):
    """Every combination of some indices, and the shape of the result."""

    axes: tuple[range, ...]  # range(1) for an axis of `points`
    shape: Shape
    points: tuple[Points, ...] = ()
    is_scalar: bool = False


def select(key: Any, shape: Shape, *, orthogonal: bool = False) -> Selection:
    """Interpret the key of `array[key]`, or of `array.oindex[key]`."""
    items = _items(key)
    ellipses = sum(item is ... for item in items)
    used = sum(map(_axes_used, items))
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices: the array has {len(shape)} axes, but {used} were indexed"
        )
    axes: list[range] = []
    result: list[int] = []
    points: list[Points] = []
    arrays: list[tuple[int | None, Any]] = []
    places: dict[int, int] = {}  # from an integer's or array's place in the key to the result's
    for place, item in enumerate(items if ellipses else (*items, ...)):
        axis = len(axes)
        if item is None:
            result.append(1)
        elif item is ...:
            whole = shape[axis:][: len(shape) - used]
            axes += map(range, whole)
            result += whole
        elif isinstance(item, slice):
            axes.append(range(shape[axis])[item])
            result.append(len(axes[-1]))
        elif isinstance(item, int):
            _check(item, axis, shape[axis])
            axes.append(range(item % shape[axis], item % shape[axis] + 1))
            places[place] = len(result)
        elif orthogonal:
            if item.ndim != 1:
                raise IndexError(f"an array in oindex has one axis, not {item.ndim}")
            indices = _arrays(item, axis, shape)
            points.append(_points(indices, shape, len(result)))
            axes.append(range(1))
            result.append(points[-1].coords.shape[1])
        else:
            arrays += _arrays(item, axis, shape)
            axes += [range(1)] * _axes_used(item)
            places[place] = len(result)
    if arrays:
        adjacent = max(places) - min(places) < len(places)
        at = min(places.values()) if adjacent else 0
        result[at:at] = _broadcast(arrays)
        if (chosen := _points(arrays, shape, at)).axes:
            points.append(chosen)
    return Selection(tuple(axes), tuple(result), tuple(points), not result and not ellipses)


def select_points(key: Any, shape: Shape) -> Selection:
    """Interpret the key of `array.vindex[key]`."""
    items = [np.array([item]) if isinstance(item, int) else item for item in _items(key)]
    kinds = [item.dtype.kind if isinstance(item, np.ndarray) else "" for item in items]
    whole = sum(map(_axes_used, items)) == len(shape)
    if not whole or not (kinds == ["b"] or set(kinds) <= {"i", "u"}):
        raise IndexError("vindex takes an array of integers for each axis, or one whole mask")
    return select(tuple(items), shape)


def _items(key: Any) -> list[Any]:
    return [_item(item) for item in key] if isinstance(key, tuple) else [_item(key)]


def _item(item: Any) -> Any:
    """Return None, `...`, a slice, an int, or an array of integers or booleans."""
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    array = np.asarray(item)
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.dtype.kind == "b":
        return array
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind == "O" and not array.ndim and hasattr(item, "__index__"):
        return operator.index(item)
    raise IndexError(
        "only integers, slices, `...`, None, and arrays of integers or booleans are valid indices"
    )


def _axes_used(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype.kind == "b":
        return int(item.ndim)
    return int(item is not None and item is not ...)


def _check(index: int, axis: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _arrays(item: Any, axis: int, shape: Shape) -> list[tuple[int | None, Any]]:
    """Return arrays of integers, each after its axis. That of a lone boolean has none."""
    if item.dtype.kind != "b":
        return [(axis, item)]
    if item.shape != (covered := shape[axis : axis + item.ndim]):
        raise IndexError(f"a mask of shape {item.shape} cannot index axes of shape {covered}")
    return list(enumerate(item.nonzero(), axis)) if item.ndim else [(None, np.arange(int(item)))]


def _broadcast(arrays: list[tuple[int | None, Any]]) -> Shape:
    shapes = [array.shape for _, array in arrays]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} cannot be broadcast together") from None


def _points(arrays: list[tuple[int | None, Any]], shape: Shape, at: int) -> Points:
    common = _broadcast(arrays)
    named = {axis: array for axis, array in arrays if axis is not None}
    coords = np.empty((len(named), *common), np.int64)
    for row, (axis, array) in enumerate(named.items() if coords.size else ()):
        _check(int(array.min()), axis, shape[axis])
        _check(int(array.max()), axis, shape[axis])
        coords[row] = array
        coords[row] %= shape[axis]
    flat = coords.reshape(len(named), coords.size // max(len(named), 1))
    return Points(tuple(named), flat, range(at, at + len(common)))
