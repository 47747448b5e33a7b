"""The libraries that zarrfs is measured against, behind one small interface."""

from __future__ import annotations

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorstore as ts

from bench.workloads import CORES, Dataset, Values

PLAIN = "plain file"
TENSORSTORE = "TensorStore"
ZARR = "zarr-python"
ZARR_DEFAULT = "zarr-python, not fused"


class Peer(ABC):
    """An open array that keeps no decoded chunk from one read to the next."""

    thread_counts: ClassVar[Sequence[int]]
    """The settings that are probed for the best."""

    @abstractmethod
    def __init__(self, data: Dataset, store: Path, threads: int) -> None:
        """Open a store of the dataset."""

    @abstractmethod
    def read(self, key: Any) -> Values:
        """Return a selection in host memory."""

    @abstractmethod
    def write(self, key: Any, values: Values) -> None:
        """Store a selection."""

    def read_many(self, keys: Sequence[Any]) -> Values:
        """Return selections of one shape, stacked."""
        return np.stack([self.read(key) for key in keys])

    def copy(self, store: Path, metadata: dict[str, Any]) -> None:
        """Make another array of the same values."""
        raise NotImplementedError

    def read_to_gpu(self, cupy: Any) -> Any:
        """Return the whole array in GPU memory."""
        return cupy.asarray(self.read(...))


class _TensorStore(Peer):
    thread_counts = sorted({max(1, CORES * 3 // 4), CORES, 2 * CORES})

    def __init__(self, data: Dataset, store: Path, threads: int) -> None:
        limits = {
            name: {"limit": threads} for name in ("data_copy_concurrency", "file_io_concurrency")
        }
        self._data, self._context = data, ts.Context(limits)
        self._array = ts.open(data.spec(store), context=self._context).result()

    def copy(self, store: Path, metadata: dict[str, Any]) -> None:
        spec = self._data.spec(store) | {"metadata": metadata}
        to = ts.open(spec, context=self._context, create=True).result()
        # From store to store, it would decode a chunk for each new one that needs it, all at once.
        to.write(self.read(...), can_reference_source_data_indefinitely=True).result()

    def read(self, key: Any) -> Values:
        values: Values = self._array[key].read().result()
        return values

    def write(self, key: Any, values: Values) -> None:
        self._array[key].write(values, can_reference_source_data_indefinitely=True).result()

    def read_many(self, keys: Sequence[Any]) -> Values:
        with ts.Batch() as batch:
            reads = [self._array[key].read(batch=batch) for key in keys]
        return np.stack([read.result() for read in reads])


class _ZarrPython(Peer):
    thread_counts = tuple(dict.fromkeys((CORES, 10, 2 * CORES)))  # 10 is its default
    pipeline = "BatchedCodecPipeline"

    def __init__(self, data: Dataset, store: Path, threads: int) -> None:
        self._zarr, self._store = importlib.import_module("zarr"), store
        self._zarr.config.set(
            {
                "async.concurrency": threads,
                "codec_pipeline.max_workers": threads,
                "codec_pipeline.path": f"zarr.core.codec_pipeline.{self.pipeline}",
            }
        )
        self._array = self._zarr.open_array(store, mode="r+", zarr_format=data.workload.zarr_format)

    def read(self, key: Any) -> Values:
        return np.asarray(self._array[key])

    def write(self, key: Any, values: Values) -> None:
        self._array[key] = values

    def read_to_gpu(self, cupy: Any) -> Any:
        with self._zarr.config.enable_gpu():
            return cupy.asarray(self._zarr.open_array(self._store, mode="r")[...])


class _FusedZarrPython(_ZarrPython):
    pipeline = "FusedCodecPipeline"

    def read_to_gpu(self, cupy: Any) -> Any:
        return Peer.read_to_gpu(self, cupy)


def _installed() -> dict[str, type[Peer]]:
    """No one version of Python has the newest of both libraries, so zarr-python may be absent."""
    peers: dict[str, type[Peer]] = {TENSORSTORE: _TensorStore}
    # In the repository, the Go package of that name is a namespace with no origin.
    if (found := importlib.util.find_spec("zarr")) and found.origin:
        peers |= {ZARR: _FusedZarrPython, ZARR_DEFAULT: _ZarrPython}
    return peers


PEERS = _installed()
# zarr-python's default pipeline is slower, but for the codecs that the fused one cannot run.
LIBRARIES = tuple(name for name in PEERS if name != ZARR_DEFAULT)
