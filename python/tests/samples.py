"""Arrays written by zarr-python, and random keys into them."""

import os
import subprocess
import sys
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
