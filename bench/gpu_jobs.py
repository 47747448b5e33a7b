"""The pieces of work that end in GPU memory. They need CuPy and the zarrfs Python package."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs import Job
from bench.peers import Peer
from bench.workloads import Dataset, Values, WrongBytesError


class ToGPU(Job):
    """The whole array into GPU memory."""

    verb = "into GPU memory"

    def prepare(self, scratch: Path) -> Path:
        self._cupy = importlib.import_module("cupy")
        self._zarrfs = importlib.import_module("zarrfs")
        self._finished(self._cupy.asarray(np.zeros(1)))  # starts CUDA
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        with self._zarrfs.open(directory / "array.npy", device="cuda") as array:
            return self._finished(self._cupy.from_dlpack(array[...]))

    def with_peer(self, peer: Peer) -> Any:
        return self._finished(peer.read_to_gpu(self._cupy))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        super().check(result.get(), store, mount, thorough=thorough)

    def _finished(self, result: Any) -> Any:
        self._cupy.cuda.runtime.deviceSynchronize()
        return result


class Crops(ToGPU):
    """Batches of 256 chunk-sized boxes at random places, into GPU memory."""

    verb = "batches of 256 crops"

    def __init__(self, data: Dataset, batches: int) -> None:
        """Choose the boxes."""
        super().__init__(data)
        self._shape = data.workload.chunks
        room = np.subtract(data.shape, self._shape) + 1
        self._batches = np.random.default_rng(7).integers(room, size=(batches, 256, len(room)))
        self.nbytes = batches * 256 * int(np.prod(self._shape)) * data.tile.itemsize

    def with_files(self, directory: Path) -> Any:
        with self._zarrfs.open(directory / "array.npy", device="cuda") as array:
            batches = (array.read_boxes(origins, self._shape) for origins in self._batches)
            return self._finished([self._cupy.from_dlpack(batch) for batch in batches])

    def with_peer(self, peer: Peer) -> Any:
        batches = (peer.read_many(self._keys(origins)) for origins in self._batches)
        return self._finished([self._cupy.asarray(batch) for batch in batches])

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store, mount, thorough
        for batch, origins in zip(result, self._batches, strict=True):
            if not np.array_equal(
                batch.get(), [self.data.tile[key] for key in self._keys(origins)]
            ):
                raise WrongBytesError(f"a crop of {self.data.name} is wrong")

    def _keys(self, origins: Values) -> Sequence[tuple[slice, ...]]:
        ends = (origins + self._shape).tolist()
        return [tuple(map(slice, lo, hi)) for lo, hi in zip(origins.tolist(), ends, strict=True)]
