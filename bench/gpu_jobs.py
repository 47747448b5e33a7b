"""The pieces of work that end in GPU memory. They need CuPy and the zarrfs Python package."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs import Assign, Job
from bench.parts import Batch, Part, Parts
from bench.peers import Peer
from bench.workloads import Dataset, Values, WrongBytesError


class ToGPU(Job):
    """The whole array into GPU memory."""

    verb = "into GPU memory"

    def prepare(self, scratch: Path) -> Path:
        self._cupy = _started()
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, device="cuda") as array:
            return _finished(self._cupy.from_dlpack(array[...]))

    def with_peer(self, peer: Peer) -> Any:
        return _finished(peer.read_to_gpu(self._cupy))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        super().check(result.get(), store, mount, thorough=thorough)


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
        with self.opened(directory, device="cuda") as array:
            batches = (array.read_boxes(origins, self._shape) for origins in self._batches)
            return _finished([self._cupy.from_dlpack(batch) for batch in batches])

    def with_peer(self, peer: Peer) -> Any:
        batches = (peer.read_many(self._keys(origins)) for origins in self._batches)
        return _finished([self._cupy.asarray(batch) for batch in batches])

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


class PartsToGPU(Parts):
    """Boxes into GPU memory, a call for each."""

    way = "into GPU memory"

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, device="cuda") as array:
            return [array[key] for key in self.keys]

    def prepare(self, scratch: Path) -> Path:
        _started()
        return super().prepare(scratch)

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        super().check(
            [_started().from_dlpack(x).get() for x in result], store, mount, thorough=True
        )


class BatchToGPU(Batch):
    """Samples into GPU memory, in one call."""

    way = "in one call, into GPU memory"

    def prepare(self, scratch: Path) -> Path:
        self._cupy = _started()
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, device="cuda") as array:
            return _finished(self._cupy.from_dlpack(array[self.rows]))

    def with_peer(self, peer: Peer) -> Any:
        return _finished(self._cupy.asarray(super().with_peer(peer)))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        super().check(result.get(), store, mount, thorough=thorough)


class Epoch(Parts):
    """An epoch of a PyTorch DataLoader that fetches a batch of boxes a call, onto the GPU."""

    way = "DataLoader"

    def __init__(self, data: Dataset, part: Part) -> None:
        """Choose the boxes."""
        super().__init__(data, part)
        self._torch = importlib.import_module("torch")
        self._torch.zeros(1, device="cuda")

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, device="cuda") as array:

            def fetch(keys: Sequence[Any]) -> Any:
                shape = [s.stop - s.start for s in keys[0]]
                return array.read_boxes([[s.start for s in key] for key in keys], shape)

            return self._epoch(lambda keys: self._torch.from_dlpack(fetch(keys)))

    def with_peer(self, peer: Peer) -> Any:
        return self._epoch(lambda keys: self._torch.from_numpy(peer.read_many(keys)).cuda())

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        boxes = [box for batch in result for box in batch.cpu().numpy()]
        super().check(boxes, store, mount, thorough=thorough)

    def _epoch(self, fetch: Callable[[Sequence[Any]], Any]) -> list[Any]:
        batches = list(self._torch.utils.data.DataLoader(self.keys, 32, collate_fn=fetch))
        self._torch.cuda.synchronize()
        return batches


class AssignFromGPU(Assign):
    """The whole array from GPU memory. A library first copies it to the host."""

    verb = "assign from GPU memory"

    def prepare(self, scratch: Path) -> Path:
        self._on_gpu = _finished(_started().asarray(self.data.tile))
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        with self.opened(directory, mode="r+", device="cuda") as array:
            array[...] = self._on_gpu

    def with_peer(self, peer: Peer) -> Any:
        peer.write(..., self._on_gpu.get())


@functools.cache
def _started() -> Any:
    """Return CuPy, with CUDA started."""
    cupy = importlib.import_module("cupy")
    cupy.zeros(1)
    return cupy


def _finished(result: Any) -> Any:
    _started().cuda.runtime.deviceSynchronize()
    return result
