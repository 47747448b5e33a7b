"""Reads boxes through numpy's mapping, in new processes for each epoch, as a data loader does.

It takes a pickled task on stdin, and pickles the epochs' times and the boxes' sums to stdout.
"""

from __future__ import annotations

import multiprocessing
import pickle
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def total(box: Any) -> int:
    """Copy a box, and add up its elements as integers."""
    copy = np.array(box)
    return int(copy.view(f"u{copy.itemsize}").sum(dtype=np.uint64))


def _read(path: Path, keys: list[Any], reopens: bool) -> list[int]:
    if reopens:
        return [total(np.load(path, mmap_mode="r")[key]) for key in keys]
    array = np.load(path, mmap_mode="r")
    return [total(array[key]) for key in keys]


def main() -> None:
    """Do the task."""
    path, shares, epochs, reopens = pickle.load(sys.stdin.buffer)
    times, sums = [], []
    for _ in range(epochs):
        with ProcessPoolExecutor(len(shares), multiprocessing.get_context("fork")) as pool:
            pool.submit(int).result()  # starts them all
            start = time.perf_counter()
            reads = [pool.submit(_read, path, keys, reopens) for keys in shares]
            sums = [each for read in reads for each in read.result()]
            times.append(time.perf_counter() - start)
    pickle.dump((times, sums), sys.stdout.buffer)


if __name__ == "__main__":
    main()
