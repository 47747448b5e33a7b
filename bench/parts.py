"""The pieces of work that want a part of an array, in each way that there is to get it."""

from __future__ import annotations

import importlib
import math
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs import Job
from bench.mapper import total
from bench.peers import Peer
from bench.workloads import Dataset, Shape, Values, WrongBytesError

Key = tuple[slice, ...]


@dataclass(frozen=True)
class Part:
    """So many boxes at random places."""

    layout: str
    name: str
    count: int
    shape: Callable[[Shape, Shape], Shape]  # given the array's and a chunk's


PARTS = (
    Part("era", "series", 1, lambda s, _: (s[0], 1, 1)),
    Part("era", "region", 1, lambda s, c: (s[0], c[1] * 100 // 121, c[2] * 200 // 240)),
    Part("era", "plane", 1, lambda s, _: (1, *s[1:])),
    Part("arco", "level", 1, lambda s, _: (s[0], 1, *s[2:])),
    Part("slide", "20 windows", 20, lambda _, c: (2 * c[0], 2 * c[1])),
    Part("brain", "plane", 1, lambda s, _: (*s[:2], 1)),
    Part("brain", "32 crops", 32, lambda _, c: c),
    Part("samples", "2000 samples", 2000, lambda _, c: c),
)


class Parts(Job):
    """Boxes through the Python package, a call for each."""

    way = "package"
    streams = False

    def __init__(self, data: Dataset, part: Part, *flags: str) -> None:
        """Choose the boxes."""
        self.verb = f"{part.name}, {self.way}"
        super().__init__(data, *flags)
        shape = np.clip(part.shape(data.shape, data.workload.chunks), 1, data.shape)
        room = np.asarray(data.shape - shape + 1, np.int64)
        origins = np.random.default_rng(7).integers(room, size=(part.count, len(shape)))
        self.keys = [tuple(map(slice, lo.tolist(), (lo + shape).tolist())) for lo in origins]
        self.nbytes = part.count * int(shape.prod()) * data.tile.itemsize

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory) as array:
            return [array[key] for key in self.keys]

    def with_peer(self, peer: Peer) -> Any:
        return [peer.read(key) for key in self.keys]

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store, mount, thorough
        for key, got in zip(self.keys, result, strict=True):
            if not np.array_equal(got.reshape(-1), self.data.tile[key].reshape(-1)):
                raise WrongBytesError(f"{self.name} is wrong at {key}")

    def touched(self, within: int = 0) -> int:
        """Return the size of the chunks that have a byte within so many of a box's."""
        shape, chunks, item = self.data.shape, self.data.workload.chunks, self.data.tile.itemsize
        across = -(-shape[-1] // chunks[-1])

        def cell(element: Values) -> Values:  # a chunk's part of one line along the last axis
            line, x = np.divmod(element.clip(0, math.prod(shape) - 1), shape[-1])
            return np.asarray(line * across + x // chunks[-1])

        edges = np.zeros(math.prod(shape[:-1]) * across + 1, np.int32)
        for key in self.keys:
            starts = self.lines(key)
            np.add.at(edges, cell(starts - within // item), 1)
            np.add.at(
                edges, cell(starts + key[-1].stop - key[-1].start - 1 + within // item) + 1, -1
            )
        marked = (edges.cumsum(dtype=np.int32)[:-1] > 0).reshape(*shape[:-1], across)
        for axis, size in enumerate(chunks[:-1]):
            marked = np.logical_or.reduceat(marked, range(0, shape[axis], size), axis)
        return int(marked.sum()) * math.prod(chunks) * int(item)

    def lines(self, key: Key) -> Values:
        """Return the number of the first element in each of a box's lines."""
        axes = [np.arange(s.start, s.stop) for s in key[:-1]] + [np.array([key[-1].start])]
        return np.asarray(np.ravel_multi_index(np.ix_(*axes), self.data.shape)).reshape(-1)


class Batch(Parts):
    """Samples through the package, in one call."""

    way = "in one call"

    @property
    def rows(self) -> list[int]:
        """The samples' numbers."""
        return [key[0].start for key in self.keys]

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory) as array:
            return array[self.rows]

    def with_peer(self, peer: Peer) -> Any:
        return peer.read(self.rows)


class Preads(Parts):
    """A system call for each run of the flat file."""

    way = "pread"

    def with_files(self, directory: Path) -> Any:
        tile, boxes = self.data.tile, []
        with (directory / "array.raw").open("rb", buffering=0) as file:
            for key in self.keys:
                starts, length = self.lines(key), key[-1].stop - key[-1].start
                runs = np.split(starts, np.flatnonzero(np.diff(starts) != length) + 1)
                spans = [(len(r) * length * tile.itemsize, int(r[0]) * tile.itemsize) for r in runs]
                data = b"".join(os.pread(file.fileno(), *span) for span in spans)
                boxes.append(np.frombuffer(data, tile.dtype))
        return boxes


class Selections(Parts):
    """np.load of a file that is just the box."""

    way = "selection"

    def prepare(self, scratch: Path) -> Path:
        for key in self.keys:
            np.save(self.data.plain / _selected(key), self.data.tile[key])
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        return [np.load(directory / _selected(key)) for key in self.keys]


def _selected(key: Key) -> str:
    return f"array@{','.join(f'{s.start}:{s.stop}' for s in key)}.npy"


class Tiled(Parts):
    """h5py on the tiled netCDF file."""

    way = "tiled.nc"

    def with_files(self, directory: Path) -> Any:
        with importlib.import_module("h5py").File(directory / "array.tiled.nc") as file:
            return [file["array"][key] for key in self.keys]


class Xarray(Parts):
    """xarray on the same."""

    way = "tiled.nc, xarray"

    def with_files(self, directory: Path) -> Any:
        with importlib.import_module("xarray").open_dataset(directory / "array.tiled.nc") as file:
            return [file["array"][key].to_numpy() for key in self.keys]


class Mapping(Parts):
    """numpy's mapping of the flat file. Its time is that of the epochs after the first, if any."""

    way = "mapping"
    processes, epochs, reopens = 1, 1, False

    def with_files(self, directory: Path) -> Any:
        shares = [self.keys[n :: self.processes] for n in range(self.processes)]
        task = pickle.dumps((directory / "array.npy", shares, self.epochs, self.reopens))
        # In a process of its own, because a failed read of a mapping is SIGBUS.
        command = [sys.executable, str(Path(__file__).with_name("mapper.py"))]
        return pickle.loads(subprocess.check_output(command, input=task))

    def seconds(self, result: Any, elapsed: float) -> float:
        del elapsed
        return float(statistics.median(result[0][1:] or result[0]))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store, mount, thorough
        keys = [key for n in range(self.processes) for key in self.keys[n :: self.processes]]
        if result[1] != [total(self.data.tile[key]) for key in keys]:
            raise WrongBytesError(f"{self.name} has a wrong sum")


class Epochs(Mapping):
    """Workers that each map the file anew for every epoch."""

    way = "later epochs"
    processes, epochs = 12, 4


class Reopening(Mapping):
    """One reader that opens and maps the file for each box."""

    way = "each opened and mapped"
    epochs, reopens = 4, True
