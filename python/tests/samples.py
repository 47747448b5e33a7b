"""Arrays written by zarr-python, and random keys into them."""

import os
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import zarr

TESTS = Path(__file__).resolve().parent
RECORD = np.dtype([("id", "<u2"), ("tag", "S3"), ("xy", "<f4")])

# By name: shape, chunks, type and further options.
LAYOUTS = {
    "cube": ((23, 17, 30), (5, 4, 7), "<f4", {"attributes": {"units": "K", "levels": [1, 2]}}),
    "sharded": ((40, 50), (4, 5), "<u2", {"shards": (16, 20)}),
    "line": ((5000,), (64,), "u1", {}),
    "swapped": ((9, 11), (4, 4), ">i8", {"zarr_format": 2, "order": "F"}),
    "wide": ((12, 3, 3000), (5, 2, 700), "<c16", {}),
    "records": ((7, 60), (3, 8), RECORD, {"zarr_format": 2}),
    "scalar": ((), (), "<f8", {}),
    "empty": ((0, 5), (2, 2), "<i4", {}),
}


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.names:
        return rng.integers(1, 60, (*shape, dtype.itemsize), "u1").view(dtype).reshape(shape)
    return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 250, shape)).astype(dtype)


def write_array(path, values, chunks, **options):
    array = zarr.create_array(
        path, shape=values.shape, chunks=chunks, dtype=values.dtype, **options
    )
    array[...] = values
    return array


def write_samples(store):
    """Write every layout, and return their little-endian values."""
    rng, models = np.random.default_rng(1), {}
    for name, (shape, chunks, dtype, options) in LAYOUTS.items():
        values = random_values(rng, shape, dtype)
        write_array(store / name, values, chunks, **options)
        models[name] = values.astype(values.dtype.newbyteorder("<"))
    return models


def random_key(rng, shape):
    """Return a key of numpy's basic indexing."""

    def bound(length):
        return None if rng.random() < 0.5 else int(rng.integers(-length - 2, length + 3))

    def item(length):
        if length and rng.random() < 0.25:
            return int(rng.integers(-length, length))
        step = [None, None, 1, -1, 2, -3, 5, 9, -70][rng.integers(9)]
        return slice(bound(length), bound(length), step)

    items = [item(length) for length in shape]
    start, stop = sorted(rng.integers(len(shape) + 1, size=2))
    if (chance := rng.random()) < 0.2:
        items[start:stop] = [...]
    elif chance < 0.4:
        del items[stop:]
    while rng.random() < 0.2:
        items.insert(rng.integers(len(items) + 1), None)
    return items[0] if len(items) == 1 else tuple(items)


def random_indices(rng, length, shape):
    """Return indices with repeats and either sign, as a list or an array of any integer type."""
    if not length:
        return np.zeros((*shape[1:], 0), int)
    low, high = (
        sorted(rng.integers(length, size=2)) if rng.random() < 0.5 else (-length, length - 1)
    )
    indices = rng.integers(low, high + 1, shape)
    if rng.random() < 0.3:
        return indices.tolist()
    return indices.astype(rng.choice(["i2", ">i4", "i8"] if low < 0 else ["u2", "u8"]))


def random_mask(rng, shape):
    return np.asarray(rng.random(shape) < rng.choice([0.02, 0.3, 0.9]))


def random_array_key(rng, model):
    """Return a key with arrays of integers or booleans that numpy takes."""
    while True:
        common, items, rest = rng.choice([1, 2, 3, 12], rng.integers(1, 3)), [], list(model.shape)
        while rng.random() < 0.9 and len(items) < 6:
            kind, taken = rng.integers(7), int(rng.integers(len(rest) + 1))
            if kind < 2 and rest:
                shape = [1 if rng.random() < 0.2 else n for n in common[rng.integers(2) :]]
                items.append(random_indices(rng, rest.pop(0), shape))
            elif kind < 4 and rest:
                item = random_key(rng, (rest.pop(0),))
                items.append(item if isinstance(item, int | slice) else slice(None))
            elif kind == 4 and (taken or rng.random() < 0.2):
                items.append(random_mask(rng, rest[:taken]))
                del rest[:taken]
            elif kind == 5 and rng.random() < 0.3:
                items.append(None)
            elif kind == 6 and not any(item is ... for item in items):
                items.append(...)
                del rest[:taken]
        if any(isinstance(item, list | np.ndarray) for item in items):
            with suppress(IndexError, DeprecationWarning), warnings.catch_warnings():
                warnings.simplefilter("error")
                model[tuple(items)]
                return items[0] if len(items) == 1 else tuple(items)


def random_orthogonal_key(rng, shape):
    def item(length):
        choices = (
            random_indices(rng, length, [rng.choice([1, 3, 20])]),
            random_mask(rng, length),
            slice(int(rng.integers(length // 2 + 1)), None, int(rng.choice([1, 2, 9]))),
            int(rng.integers(length)) if length else slice(None),
        )
        return choices[rng.choice([0, 0, 1, 2, 3])]

    return tuple(map(item, shape))


def orthogonal(key, shape):
    """Return numpy's key for one of oindex, and the shape without the axes of integers."""
    chosen = [np.arange(length)[item] for item, length in zip(key, shape, strict=True)]
    return np.ix_(*map(np.atleast_1d, chosen)), tuple(len(c) for c in chosen if c.ndim)


def padded_crops(model, origins, shape, value):
    margin = int(np.abs(origins).max()) + max(shape)
    return crops(np.pad(model, margin, constant_values=value), np.add(origins, margin), shape)


def crops(model, origins, shape):
    ends = np.add(origins, shape)
    return np.stack([model[tuple(map(slice, *box))] for box in zip(origins, ends, strict=True)])


def assert_same(got, want, note=""):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), note
    assert got.tobytes() == want.tobytes(), note


def python_command(code, *args, **env):
    """Return the arguments of subprocess for a script that can import the package and this."""
    path = [str(TESTS.parent), str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(path), **env}
    return {"args": [sys.executable, "-c", code, *map(str, args)], "env": env, "text": True}


def run_python(code, *args, **env):
    options = python_command(code, *args, **env)
    return subprocess.run(**options, capture_output=True, timeout=120, check=False)


def mounts_in(home):
    return [
        line for line in Path("/proc/self/mounts").read_text().splitlines() if f" {home}/" in line
    ]


def wait_until_nothing_is_left(home):
    deadline = time.monotonic() + 120
    while left := mounts_in(home) or list(home.glob("tmp/zarrfs-*")):
        assert time.monotonic() < deadline, left
        time.sleep(0.02)
