"""What the MPI and Dask examples share: a private mount, and rows of one array in it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt

ROWS, COLUMNS = 1000, 600
CHUNKS = "128,256"  # The slices cut through chunks, so neighbours share some.
DTYPE = np.dtype("<f4")


def create(store: str) -> None:
    """Make the empty array. One process does this, before any other mounts the store."""
    layout = ["--shape", f"{ROWS},{COLUMNS}", "--chunks", CHUNKS, "--dtype", DTYPE.name]
    subprocess.run(["zarrfs", "create", store, *layout], check=True)


def mount(store: str) -> Path:
    """Mount the store at a new directory, with budgets that suit many mounts on a machine."""
    directory = tempfile.mkdtemp(prefix="zarrfs-")
    flags = ["--rw", "--cache", "256M", "--dirty", "256M"]
    subprocess.run(["zarrfs", "mount", store, directory, *flags], check=True)
    return Path(directory)


def unmount(directory: Path) -> None:
    """End a mount. This raises if anything written to it was not saved."""
    subprocess.run(["zarrfs", "unmount", directory], check=True)
    directory.rmdir()


def share(index: int, count: int) -> range:
    """Return the rows of one of `count` writers."""
    return range(ROWS * index // count, ROWS * (index + 1) // count)


def compute(rows: range) -> npt.NDArray[np.float32]:
    """Stand in for the real work: each element is its own position."""
    return np.arange(rows.start * COLUMNS, rows.stop * COLUMNS, dtype=DTYPE).reshape(-1, COLUMNS)


def write(directory: Path, rows: range) -> None:
    """Store some rows. Unlike a memory map, write() changes exactly the bytes it is given."""
    with (directory / "array.raw").open("r+b") as file:
        file.seek(rows.start * COLUMNS * DTYPE.itemsize)
        file.write(compute(rows).tobytes())
        file.flush()
        os.fsync(file.fileno())


def check(directory: Path) -> bool:
    """Read everybody's rows. An open sees all that was closed before it, on any mount."""
    return np.array_equal(np.load(directory / "array.npy"), compute(range(ROWS)))
