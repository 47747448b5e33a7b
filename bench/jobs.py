"""The pieces of work that are timed: each through files and through a peer, with its check.

A check is never timed. It covers all that the work returned. Where the work keeps no bytes or
stores them, a thorough check reads everything again and a quick one reads a part.
"""

from __future__ import annotations

import importlib
import mmap
import os
import statistics
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers import Peer
from bench.workloads import MIB, Dataset, Values, WrongBytesError, in_threads

# A peer streams in calls of whole slabs, because a smaller call would decode chunks again.
_PEER_CALL_BYTES = 16 * MIB


class Job(ABC):
    """One piece of work on one dataset."""

    verb: str
    writes = False
    streams = True  # whether bytes a second describe it
    mounts = True  # otherwise with_command does zarrfs's part
    _open_seconds: float | None = None

    def __init__(self, data: Dataset, *flags: str) -> None:
        """Describe the work. `flags` are what its mounts need."""
        self.data, self.nbytes = data, data.nbytes
        self.name = " ".join([f"{self.verb}, {data.name}", *flags])
        self.flags = (*flags, "--rw") if self.writes else flags

    def prepare(self, scratch: Path) -> Path:
        """Do what must not be timed, and return the store for one run."""
        del scratch
        _ = self.data.tile  # made before the threads of a check ask for it
        return self.data.store

    @abstractmethod
    def with_files(self, directory: Path) -> Any:
        """Do the work on array.npy or array.raw."""

    def with_command(self, command: list[str], store: Path) -> Any:
        """Do the work with zarrfs's command, given with its flags."""
        raise NotImplementedError

    def with_peer(self, peer: Peer) -> Any:
        """Do the same work with a library."""
        return peer.read(...)

    def seconds(self, result: Any, elapsed: float) -> float:
        """Return the time that counts, for a job that keeps its own clock."""
        del result
        own, self._open_seconds = self._open_seconds, None
        return own or elapsed

    @contextmanager
    def opened(self, directory: Path, **options: str) -> Iterator[Any]:
        """Open the array with the Python package. As with a library, that is not timed."""
        with importlib.import_module("zarrfs").open(directory / "array.npy", **options) as array:
            start = time.perf_counter()
            yield array
            self._open_seconds = time.perf_counter() - start

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        """Raise unless the run was right. `mount` is None after a peer's run."""
        del store, mount, thorough
        self.data.check_array(result)


class Load(Job):
    """The whole array into memory."""

    verb = "np.load"

    def with_files(self, directory: Path) -> Any:
        return np.load(directory / "array.npy")


class Whole(Job):
    """The whole array into memory, through the Python package."""

    verb = "whole array, package"

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory) as array:
            return array[...]


class Hdf5(Job):
    """The whole variable of a netCDF file into memory."""

    verb = "h5py"

    def prepare(self, scratch: Path) -> Path:
        self._h5py, plain = importlib.import_module("h5py"), self.data.plain / "array.nc"
        if not plain.exists():
            with self._h5py.File(plain, "w") as file:
                file["array"] = self.data.tile
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        with self._h5py.File(directory / "array.nc") as file:
            return file["array"][...]


class Dd(Job):
    """One reader, front to back."""

    verb = "dd bs=1M"

    def with_files(self, directory: Path) -> Any:
        command = ["dd", f"if={directory}/array.npy", "of=/dev/null", "bs=1M"]
        env = os.environ | {"LC_ALL": "C"}
        return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stderr

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        if mount is None:
            super().check(result, store, mount, thorough=thorough)
            return
        if f"\n{(self.data.plain / 'array.npy').stat().st_size} bytes" not in result:
            raise WrongBytesError(f"dd copied another size: {result}")
        _check_raw(self.data, mount, 1, thorough=thorough)


# In a process of its own, because a failed read of a mapping is SIGBUS.
_SUM_MAPPED = """
import sys, time, numpy as np
start = time.perf_counter()
data = np.load(sys.argv[1], mmap_mode="r").reshape(-1).view(np.uint8)
total = data[: len(data) // 8 * 8].view(np.uint64).sum()
print(time.perf_counter() - start, int(total))
"""


class Mapped(Job):
    """One reader that adds up every byte of a mapping."""

    verb = "mmap"

    def with_files(self, directory: Path) -> Any:
        command = [sys.executable, "-c", _SUM_MAPPED, str(directory / "array.npy")]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()

    def seconds(self, result: Any, elapsed: float) -> float:
        return float(result[0]) if isinstance(result, list) else elapsed

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        if mount is None:
            super().check(result, store, mount, thorough=thorough)
        elif result[1] != self._total:
            raise WrongBytesError(f"the mapping of {self.data.name} has the wrong sum")
        else:
            _check_raw(self.data, mount, 1, thorough=thorough)

    @cached_property
    def _total(self) -> str:
        return str(self.with_files(self.data.plain)[1])


class Readers(Job):
    """Threads that each stream their own run of slabs."""

    def __init__(self, data: Dataset, count: int, *flags: str) -> None:
        """Describe the work of `count` readers."""
        self.verb, self._count = f"{count} readers", count
        super().__init__(data, *flags)

    def with_files(self, directory: Path) -> Any:
        def read(rows: range) -> Any:
            return _stream(directory, _byte_range(self.data, rows), lambda *_: None)

        return in_threads(read, self.data.shares(self._count), self._count)

    def with_peer(self, peer: Peer) -> Any:
        def read(rows: range) -> Any:
            *steps, last = self.data.steps(rows, _PEER_CALL_BYTES)
            for step in steps:
                peer.read(step)
            return peer.read(last), last.start * self.data.row_bytes

        return in_threads(read, self.data.shares(self._count), self._count)

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store
        in_threads(lambda last: self.data.check_bytes(*last), result)
        if mount and thorough:
            _check_raw(self.data, mount, self._count, thorough=True)


class _Write(Job):
    """Values from memory into an array that exists and has no chunks yet."""

    writes = True
    _values: Values | None = None

    def prepare(self, scratch: Path) -> Path:
        if self._values is None:
            self._values = np.array(self.data.tile)
        self._create(scratch / "out.zarr")
        return scratch / "out.zarr"

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del result, mount
        self.data.check_store(store, thorough=thorough)

    def _create(self, store: Path) -> None:
        self.data.create_empty(store)

    def _rows(self, step: slice) -> Values:
        assert self._values is not None
        return self._values[self.data.in_tile(step)]


class Save(_Write):
    """The whole array at once, in the workload's own chunks and codec."""

    verb = "np.save"

    def with_files(self, directory: Path) -> Any:
        np.save(directory / "array.npy", self._rows(slice(0, self.data.shape[0])))

    def with_peer(self, peer: Peer) -> Any:
        peer.write(..., self._rows(slice(0, self.data.shape[0])))


class Assign(Save):
    """The same through the Python package."""

    verb = "assign, package"

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, mode="r+") as array:
            array[...] = self._rows(slice(0, self.data.shape[0]))


class SaveNew(Save):
    """The whole array at once, as a new array whose chunks and codec zarrfs chooses."""

    verb = "np.save to a new name"

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        super().check(result, store / "array", mount, thorough=thorough)

    def _create(self, store: Path) -> None:
        store.mkdir()


class Writers(_Write):
    """Threads that each write their own run of slabs, and close the file."""

    def __init__(self, data: Dataset, count: int, *flags: str) -> None:
        """Describe the work of `count` writers."""
        self.verb, self._count = f"{count} writers", count
        super().__init__(data, *flags)

    def with_files(self, directory: Path) -> Any:
        def write(rows: range) -> None:
            with (directory / "array.raw").open("r+b", buffering=0) as file:
                file.seek(rows.start * self.data.row_bytes)
                for step in self.data.steps(rows, self.nbytes):
                    rest = self._rows(step).data.cast("B")
                    while rest:
                        rest = rest[file.write(rest[:MIB]) :]

        in_threads(write, self.data.shares(self._count), self._count)

    def with_peer(self, peer: Peer) -> Any:
        def write(rows: range) -> None:
            for step in self.data.steps(rows, _PEER_CALL_BYTES):
                peer.write(step, self._rows(step))

        in_threads(write, self.data.shares(self._count), self._count)


class Element(Job):
    """One element from each of some chunks. Its time is the median of those reads."""

    verb = "one element"
    streams = False

    def __init__(self, data: Dataset, count: int) -> None:
        """Choose `count` different chunks, and an element in each."""
        super().__init__(data)
        rng, chunks = np.random.default_rng(7), np.array(data.workload.chunks)
        grid = data.shape // chunks
        total = int(grid.prod())
        chosen = rng.choice(total, min(count, total), replace=False)
        origins = np.transpose(np.unravel_index(chosen, grid)) * chunks
        self._points = [
            tuple(p) for p in (origins + rng.integers(chunks, size=origins.shape)).tolist()
        ]

    def with_files(self, directory: Path) -> Any:
        tile = self.data.tile
        offsets = {point: int(np.dot(point, tile.strides)) for point in self._points}
        with (directory / "array.raw").open("rb", buffering=0) as file:
            return self._each(lambda point: os.pread(file.fileno(), tile.itemsize, offsets[point]))

    def with_peer(self, peer: Peer) -> Any:
        return self._each(lambda point: peer.read(point).tobytes())

    def seconds(self, result: Any, elapsed: float) -> float:
        del elapsed
        return float(statistics.median(seconds for _, seconds in result))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store, mount, thorough
        if [value for value, _ in result] != [self.data.tile[p].tobytes() for p in self._points]:
            raise WrongBytesError(f"an element of {self.data.name} is wrong")

    def _each(self, read: Callable[[Any], bytes]) -> list[tuple[bytes, float]]:
        timed = []
        for point in self._points:
            start = time.perf_counter()
            timed.append((read(point), time.perf_counter() - start))
        return timed


def _byte_range(data: Dataset, rows: range) -> range:
    return range(rows.start * data.row_bytes, rows.stop * data.row_bytes)


def _stream(directory: Path, span: range, use: Callable[[Values, int], None]) -> tuple[Values, int]:
    """Read part of array.raw in 1 MiB calls, and return the last block with its offset."""
    buffer = np.frombuffer(
        mmap.mmap(-1, MIB, mmap.MAP_PRIVATE), np.uint8
    )  # page-aligned, as dd's is
    with (directory / "array.raw").open("rb", buffering=0) as file:
        file.seek(span.start)
        for offset in span[::MIB]:
            block = buffer[: span.stop - offset]
            if file.readinto(block.data) != len(block):
                raise WrongBytesError(f"a short read at byte {offset}")
            use(block, offset)
    return block, offset


def _check_raw(data: Dataset, directory: Path, readers: int, *, thorough: bool) -> None:
    """Compare all of array.raw, read as the timed readers read it, or else its last MiB."""
    spans = [_byte_range(data, rows) for rows in data.shares(readers)]
    chosen = spans if thorough else [spans[-1][-MIB:]]
    in_threads(lambda span: _stream(directory, span, data.check_bytes), chosen, readers)
