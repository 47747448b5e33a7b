"""The pieces of work that a command does: other people's on the tiled views, and zarrfs copy."""

from __future__ import annotations

import importlib
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs import Job
from bench.parts import Part, Parts
from bench.peers import Peer
from bench.workloads import Dataset, Shape, WrongBytesError

WINDOW_TOOLS = {
    "gdal_translate": "-q -of ENVI -srcwin {x} {y} {width} {height} {image} {out}",
    "vips": "crop {image} {out} {x} {y} {width} {height}",
    "openslide-write-png": "{image} {x} {y} 0 {width} {height} {out}",  # takes no floats
}
MEAN_TOOLS = {"cdo": "-s timmean", "ncra": "-O"}


def _run(command: list[str]) -> int:
    """Return the most memory that the command had."""
    # GNU time, because a child that we fork inherits our own peak.
    done = subprocess.run(["time", "-f", "%M", *command], check=True, capture_output=True)
    return int(done.stderr.split()[-1]) << 10


class Window(Parts):
    """One window of the tiled TIFF of a plane."""

    def __init__(self, data: Dataset, tool: str) -> None:
        """Choose the window."""
        self.way, self.peak_bytes = tool, 0
        super().__init__(data, Part("", "window", 1, lambda s, _: (*[1] * len(s[2:]), 1024, 1024)))

    def prepare(self, scratch: Path) -> Path:
        self._out = scratch / "window.raw"
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        ((*plane, y, x),) = self.keys
        name = "array@" + ",".join(str(s.start) for s in plane) if plane else "array"
        values = {"x": x.start, "y": y.start, "width": x.stop - x.start, "height": y.stop - y.start}
        values |= {"image": directory / f"{name}.tif", "out": self._out}
        words = [word.format(**values) for word in WINDOW_TOOLS[self.way].split()]
        self.peak_bytes = _run([self.way, *words])
        return self._out.read_bytes()

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        if "png" not in self.way:
            window = np.frombuffer(result, self.data.tile.dtype)
            super().check([window], store, mount, thorough=thorough)
            return
        red = importlib.import_module("imagecodecs").png_decode(result)[..., 0]
        if not np.array_equal(red, self.data.tile[self.keys[0]].reshape(red.shape) >> 8):
            raise WrongBytesError(f"{self.name} does not show the high bytes")


class Mean(Job):
    """The mean over time of the tiled netCDF file."""

    def __init__(self, data: Dataset, tool: str) -> None:
        """Describe the work of one of MEAN_TOOLS."""
        self.verb = tool
        super().__init__(data)

    def prepare(self, scratch: Path) -> Path:
        self._out = scratch / "mean.nc"
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        words = [self.verb, *MEAN_TOOLS[self.verb].split(), directory / "array.tiled.nc", self._out]
        subprocess.run(list(map(str, words)), check=True, capture_output=True)
        with importlib.import_module("h5py").File(self._out) as file:
            return file["array"][0]

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del store, mount, thorough
        if not np.allclose(result, self.data.tile.mean(0, np.float64), rtol=1e-5):
            raise WrongBytesError(f"{self.name} gives a wrong mean")


class Copy(Job):
    """The array into other chunks, with no shards, and into Blosc LZ4."""

    verb = "rechunk and recompress"
    mounts = False

    def __init__(self, data: Dataset, chunks: Shape) -> None:
        """Describe the copy."""
        super().__init__(data)
        options = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
        codec = {"name": "blosc", "configuration": options | {"typesize": data.tile.itemsize}}
        self._to = replace(data.workload, chunks=chunks, codec=codec, chunks_per_shard=())

    def prepare(self, scratch: Path) -> Path:
        self._out = scratch / "out.zarr"
        return super().prepare(scratch)

    def with_files(self, directory: Path) -> Any:
        raise NotImplementedError

    def with_command(self, command: list[str], store: Path) -> Any:
        program, *flags = command
        flags += ["--chunks", ",".join(map(str, self._to.chunks)), "--shards", "none"]
        flags += ["--codec", "blosc:lz4:5:shuffle"]
        subprocess.run([program, "copy", *flags, store, self._out], check=True)

    def with_peer(self, peer: Peer) -> Any:
        peer.copy(self._out, self._to.metadata(self.data.shape))

    def check(self, result: Any, store: Path, mount: Path | None, *, thorough: bool) -> None:
        del result, store, mount
        self.data.check_store(self._out, thorough=thorough)
