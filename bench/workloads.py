"""The workloads: their values, their stores, and checks against them.

A workload's values are one tile, kept as a plain .npy file that is both the uncompressed
contender and the reference. A larger dataset repeats the tile along the first axis.
"""

from __future__ import annotations

import importlib
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import tensorstore as ts

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))
# A larger store links to its tile's chunks, to fit in RAM. No rate is measured on one.
_MOST_COPIES = 20

Values = npt.NDArray[Any]
Shape = tuple[int, ...]
Generate = Callable[[np.random.Generator, range, Shape], Values]


class WrongBytesError(Exception):
    """A contender returned or stored something other than the reference."""


def in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int = CORES) -> list[Any]:
    """Map `work` over `items` concurrently."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def _waves(planes: range, shape: Shape) -> Values:
    """Return a smooth pattern in [-1, 1] that drifts from one plane to the next."""
    if len(shape) == 2:  # the planes are the rows of one image
        rows = np.array(planes, np.float32)[:, None] / 700
        image: Values = np.sin(rows) * np.cos(np.arange(shape[1], dtype=np.float32) / 900)
        return image
    levels = np.arange(math.prod(shape[1:-2]), dtype=np.float32) / 9
    phase = np.add.outer(np.array(planes, np.float32) / 40, levels)[..., None, None]
    y = np.linspace(0, 9, shape[-2], dtype=np.float32)[:, None]
    x = np.linspace(0, 17, shape[-1], dtype=np.float32)
    pattern: Values = np.sin(y + phase) * np.cos(x - phase)
    return pattern.reshape(len(planes), *shape[1:])


def _uniform(rng: np.random.Generator, planes: range, shape: Shape) -> Values:
    return rng.random((len(planes), *shape[1:]), np.float32)


def _temperature(rng: np.random.Generator, planes: range, shape: Shape) -> Values:
    smooth = 280 + 25 * _waves(planes, shape)
    noisy = (smooth + 0.1 * rng.standard_normal(smooth.shape, np.float32)).astype(np.float32)
    return np.asarray(noisy.view(np.uint32) & np.uint32(0xFFFFFF00)).view(np.float32)


def _photons(rng: np.random.Generator, planes: range, shape: Shape) -> Values:
    return np.asarray(rng.poisson(100 + 400 * _waves(planes, shape) ** 4), np.uint16)


def _noisy(dtype: str, mean: float, height: float, noise: float) -> Generate:
    def generate(rng: np.random.Generator, planes: range, shape: Shape) -> Values:
        smooth = mean + height * _waves(planes, shape)
        return np.asarray(smooth + noise * rng.standard_normal(smooth.shape, np.float32), dtype)

    return generate


def _blosc(name: str, shuffle: str, typesize: int) -> dict[str, Any]:
    options = {"cname": name, "clevel": 5, "shuffle": shuffle, "typesize": typesize, "blocksize": 0}
    return {"name": "blosc", "configuration": options}


_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 3, "checksum": False}}


@dataclass(frozen=True)
class Workload:
    """An array's layout, and the function that makes its values."""

    name: str
    dtype: str
    shape: Shape
    chunks: Shape
    codec: dict[str, Any]
    generate: Generate
    chunks_per_shard: Shape = ()
    dimensions: tuple[str, ...] = ()
    zarr_format: Literal[2, 3] = 3

    def scaled(self, scale: float) -> Workload:
        """Return a workload of about `scale` times the bytes, cut into chunks in the same way."""
        factor = scale ** (1 / len(self.shape))
        chunks = tuple(max(1, round(size * factor)) for size in self.chunks)
        shape = tuple(
            max(1, round(length * factor)) if old == 1 else round(length / old * new)
            for length, old, new in zip(self.shape, self.chunks, chunks, strict=True)
        )
        return replace(self, shape=shape, chunks=chunks)

    def metadata(self, shape: Shape) -> dict[str, Any]:
        """Return the metadata of an array of this layout, as TensorStore takes it."""
        common: dict[str, Any] = {"shape": shape, "fill_value": 0}
        if self.zarr_format == 2:
            dtype = np.dtype(self.dtype).str
            return common | {"dtype": dtype, "chunks": self.chunks, "compressor": self.codec}
        codecs = [_BYTES, self.codec]
        if self.chunks_per_shard:
            index = [_BYTES, {"name": "crc32c"}]
            options = {"chunk_shape": self.chunks, "codecs": codecs, "index_codecs": index}
            codecs = [{"name": "sharding_indexed", "configuration": options}]
        objects = np.multiply(self.chunks, self.chunks_per_shard or 1).tolist()
        grid = {"name": "regular", "configuration": {"chunk_shape": objects}}
        if self.dimensions:
            common["dimension_names"] = self.dimensions
        return common | {"data_type": self.dtype, "chunk_grid": grid, "codecs": codecs}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("seed", "float32", (10000, 10000), (1000, 1000), _ZSTD, _uniform),
        Workload(
            "field",
            "float32",
            (480, 721, 1440),
            (1, 721, 1440),
            _blosc("lz4", "shuffle", 4),
            _temperature,
        ),
        Workload(
            "volume",
            "uint16",
            (256, 2048, 2048),
            (64, 64, 64),
            _blosc("zstd", "bitshuffle", 2),
            _photons,
            chunks_per_shard=(4, 4, 4),
        ),
        Workload(
            "series",
            "float32",
            (2000, 360, 720),
            (2000, 10, 10),
            {"id": "zstd", "level": 3},
            _temperature,
            zarr_format=2,
        ),
        Workload(
            "era",
            "float32",
            (480, 721, 1440),
            (24, 121, 240),
            _blosc("zstd", "shuffle", 4),
            _noisy("float32", 280, 25, 0.1),
            dimensions=("time", "lat", "lon"),
        ),
        Workload(
            "arco",
            "float32",
            (12, 37, 721, 1440),
            (1, 37, 721, 1440),
            _blosc("lz4", "shuffle", 4),
            _noisy("float32", 280, 25, 0.1),
            dimensions=("time", "level", "lat", "lon"),
        ),
        Workload(
            "slide", "uint16", (24576, 40960), (512, 512), _ZSTD, _noisy("uint16", 2000, 1500, 20)
        ),
        Workload(
            "brain",
            "uint16",
            (384, 1536, 1536),
            (96, 96, 96),
            _ZSTD,
            _noisy("uint16", 2000, 1500, 20),
            chunks_per_shard=(4, 4, 4),
        ),
        Workload(
            "samples",
            "uint8",
            (98304, 3, 64, 64),
            (1, 3, 64, 64),
            _ZSTD,
            _noisy("uint8", 128, 90, 4),
            chunks_per_shard=(4096, 1, 1, 1),
        ),
    )
}
# What people have: reanalyses by tile and by step, a slide, a volume, and training samples.
LAYOUTS = ("era", "arco", "slide", "brain", "samples")

_PICTURE = Workload(
    "", "uint8", (8192, 16384), (512, 512), {}, _noisy("uint8", 128, 90, 4), zarr_format=2
)
_FIELD = replace(WORKLOADS["era"], shape=(48, 721, 1440), zarr_format=2)
# Arrays in the codecs that zarrfs only reads. imagecodecs writes them.
IMAGECODECS = {
    name: replace(like, name=name, codec={"id": f"imagecodecs_{name}", **options})
    for name, like, options in (
        ("blosc2", _FIELD, {}),
        ("zfp", _FIELD, {"mode": 4, "level": 0.01}),  # to an accuracy
        ("jpeg", _PICTURE, {"level": 90}),
        ("jpeg2k", replace(_PICTURE, shape=(4096, 8192)), {}),
        ("jpegxl", replace(_PICTURE, shape=(4096, 8192)), {}),
        ("png", _PICTURE, {}),
    )
}


class Dataset:
    """Copies of a workload's tile. Its files are made at first use and kept under `root`."""

    def __init__(self, root: Path, workload: Workload, copies: int = 1) -> None:
        """Describe the dataset. `root` must hold workloads of one scale only."""
        self.root, self.workload, self.copies = root, workload, copies
        self.name = workload.name + (f" x {copies}" if copies > 1 else "")
        self.shape = (workload.shape[0] * copies, *workload.shape[1:])
        self.row_bytes = math.prod(self.shape[1:]) * np.dtype(workload.dtype).itemsize
        self.nbytes = self.shape[0] * self.row_bytes

    @cached_property
    def plain(self) -> Path:
        """The directory that holds the tile as array.npy."""
        return self._kept(f"{self.workload.name}.plain", self._generate)

    @cached_property
    def tile(self) -> Values:
        """The reference values, mapped read-only."""
        return np.asarray(np.load(self.plain / "array.npy", mmap_mode="r"))

    @cached_property
    def store(self) -> Path:
        """The Zarr store, which is one array."""
        return self._kept(f"{self.workload.name}-{self.copies}.zarr", self._encode)

    def spec(self, store: Path) -> dict[str, Any]:
        """Return what TensorStore needs to open a store of this dataset."""
        driver = "zarr3" if self.workload.zarr_format == 3 else "zarr"
        return {"driver": driver, "kvstore": {"driver": "file", "path": f"{store}/"}}

    def create_empty(self, store: Path) -> Any:
        """Make the array with no chunks, and return it open in TensorStore."""
        spec = self.spec(store) | {"metadata": self.workload.metadata(self.shape)}
        return ts.open(spec, create=True).result()

    def shares(self, count: int) -> list[range]:
        """Cut the first axis into at most `count` near-equal runs of whole slabs."""
        slab = self.workload.chunks[0]
        slabs = -(-self.shape[0] // slab)
        cuts = [min(slabs * i // count * slab, self.shape[0]) for i in range(count + 1)]
        return [range(start, stop) for start, stop in itertools.pairwise(cuts) if stop > start]

    def steps(self, rows: range, at_least: int) -> list[slice]:
        """Cut rows into runs of whole slabs of about `at_least` bytes, each within one tile."""
        slab, period = self.workload.chunks[0], self.workload.shape[0]
        height = max(1, at_least // (slab * self.row_bytes)) * slab
        steps, start = [], rows.start
        while start < rows.stop:
            steps.append(
                slice(start, min(start + height, rows.stop, (start // period + 1) * period))
            )
            start = steps[-1].stop
        return steps

    def in_tile(self, step: slice) -> slice:
        """Return the rows of the tile that a step repeats."""
        start = step.start % self.workload.shape[0]
        return slice(start, start + step.stop - step.start)

    def check_bytes(self, got: Values, offset: int) -> None:
        """Compare values with the dataset's C-order bytes from `offset` on."""
        rest, reference = got.reshape(-1).view(np.uint8), self.tile.reshape(-1).view(np.uint8)
        while len(rest):
            want = reference[offset % len(reference) :][: min(len(rest), MIB)]
            if not np.array_equal(rest[: len(want)], want):
                raise WrongBytesError(f"{self.name} differs within 1 MiB after byte {offset}")
            rest, offset = rest[len(want) :], offset + len(want)

    def check_array(self, got: Values) -> None:
        """Compare an array with the whole dataset."""
        if got.shape != self.shape or got.dtype != self.workload.dtype:
            raise WrongBytesError(f"{self.name} came back as {got.dtype} of shape {got.shape}")
        self._check_steps(got.__getitem__, self.steps(range(self.shape[0]), 16 * MIB))

    def check_store(self, store: Path, *, thorough: bool) -> None:
        """Read a store with TensorStore and compare all of it, or else a tenth."""
        array = ts.open(self.spec(store)).result()
        steps = self.steps(range(self.shape[0]), 16 * MIB)
        self._check_steps(
            lambda step: array[step].read().result(), steps[:: -1 if thorough else -10]
        )

    def _check_steps(self, read: Callable[[slice], Values], steps: list[slice]) -> None:
        in_threads(lambda step: self.check_bytes(read(step), step.start * self.row_bytes), steps)

    def _kept(self, name: str, make: Callable[[Path], None]) -> Path:
        """Make a directory once. An interrupted attempt never passes for a finished one."""
        path, draft = self.root / name, self.root / f"{name}.draft"
        if not path.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            make(draft)
            draft.rename(path)
        return path

    def _generate(self, directory: Path) -> None:
        workload, height = self.workload, max(1, 4 * MIB // self.row_bytes)
        with (directory / "array.npy").open("wb") as file:
            descr = np.dtype(workload.dtype).str
            header = {"descr": descr, "fortran_order": False, "shape": workload.shape}
            write_header: Callable[..., None] = np.lib.format.write_array_header_1_0
            write_header(file, header)
            base = file.tell()
            file.flush()

            def fill(start: int) -> None:
                planes = range(start, min(start + height, workload.shape[0]))
                values = workload.generate(np.random.default_rng(start), planes, workload.shape)
                if (
                    os.pwrite(file.fileno(), values.data, base + start * self.row_bytes)
                    < values.nbytes
                ):
                    raise OSError(f"{directory} is full")

            in_threads(fill, range(0, workload.shape[0], height))

    def _encode(self, store: Path) -> None:
        array = self.create_empty(store)
        if self.copies == 1:
            array.write(self.tile).result()
            return
        # Copying encoded chunks is many times quicker than encoding them again.
        rows = list((Dataset(self.root, self.workload).store / "c").iterdir())
        copy: Callable[[str, str], object] = os.link if self.copies > _MOST_COPIES else shutil.copy

        def repeat(n: int) -> None:
            row = rows[0].with_name(str(n % len(rows)))
            shutil.copytree(row, store / "c" / str(n), copy_function=copy)

        in_threads(repeat, range(len(rows) * self.copies))


class ImagecodecsDataset(Dataset):
    """A dataset that zarr-python writes. A codec may be lossy, so its tile is what that reads."""

    def __init__(self, root: Path, workload: Workload) -> None:
        """Describe the dataset, and teach zarr-python its codec."""
        super().__init__(root, workload)
        importlib.import_module("imagecodecs.numcodecs").register_codecs(verbose=False)

    def _generate(self, directory: Path) -> None:
        array = importlib.import_module("zarr").open_array(self.store, mode="r")
        np.save(directory / "array.npy", array[...])

    def _encode(self, store: Path) -> None:
        w, codec = (
            self.workload,
            importlib.import_module("numcodecs").get_codec(self.workload.codec),
        )
        array = importlib.import_module("zarr").create_array(
            store, shape=w.shape, chunks=w.chunks, dtype=w.dtype, compressors=codec, zarr_format=2
        )
        for step in self.steps(range(w.shape[0]), 16 * MIB):
            rng = np.random.default_rng(step.start)
            array[step] = w.generate(rng, range(step.start, step.stop), w.shape)
