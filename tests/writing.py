"""What the write tests share: arrays that zarr-python makes, and two readers of the result."""

import os
import re
import signal
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorstore as ts
import zarr

METADATA = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"}


def sample(shape, dtype, seed=0):
    """Random values that compress a little and are never zero."""
    values = np.random.default_rng(seed).integers(1, 100, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j / values
    return np.asarray(values).astype(dtype)


def make(path, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numcodecs in v3 is "unstable"
        array = zarr.create_array(path, shape=data.shape, dtype=data.dtype, **options)
        array[...] = data
    return array


def little(data):
    return data.astype(data.dtype.newbyteorder("<"))


def with_zarr(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(zarr.open_array(path, mode="r")[...])


def with_tensorstore(path):
    driver = "zarr3" if (Path(path) / "zarr.json").exists() else "zarr"
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/"}}
    return ts.open(spec, read=True).result().read().result()


def assert_stored(path, want, *, only=None):
    """Both implementations read exactly `want`, or the `only` one that knows the codecs."""
    for read in [only] if only else [with_zarr, with_tensorstore]:
        got = read(path)
        assert got.shape == want.shape, read.__name__
        np.testing.assert_array_equal(got, want, err_msg=read.__name__)
        assert little(got).tobytes() == little(want).tobytes(), read.__name__


def files(root):
    """Each file's content and identity, so that even a rewrite with equal bytes shows."""
    found = (path for path in Path(root).rglob("*") if path.is_file())
    return {
        str(path.relative_to(root)): (path.read_bytes(), path.stat().st_mtime_ns) for path in found
    }


def assert_no_leftovers(root):
    names = (name for _, _, names in os.walk(root) for name in names)
    assert [n for n in names if n not in METADATA and not re.fullmatch(r"c|(c\.)?[\d.]+", n)] == []


def eventually(check):
    """For mapped writes, which the kernel may deliver after the program has ended."""
    for _ in range(300):
        try:
            return check()
        except AssertionError:
            time.sleep(0.1)
    return check()


def fails_with(errno, call, *args):
    with pytest.raises(OSError) as failure:
        call(*args)
    assert failure.value.errno == errno, failure.value


def kill_while_writing(mounted, writers, rng):
    """Start some named threads, and kill the daemon soon after all of them are writing."""
    for writer in writers.values():
        writer.start()
    started = all(writer.writing.wait(60) for writer in writers.values())
    time.sleep(rng.random() * 0.05)
    os.kill(mounted.pid, signal.SIGKILL)
    for writer in writers.values():
        writer.join()
    mounted.discard()
    assert started
