"""Everyday tools read the right bytes through a mount, in every --io mode."""

import hashlib
import io
import json
import mmap
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec, ZstdCodec

# Shape, type, and how zarr-python stores it. No chunk shape divides its array.
LAYOUTS = {
    "zstd": ((700, 1100), "<f4", {"chunks": (128, 300), "compressors": ZstdCodec(checksum=True)}),
    "sharded": (
        (40, 150, 170),
        "<u2",
        {
            "chunks": (8, 32, 32),
            "shards": (16, 64, 96),
            "compressors": BloscCodec(cname="zstd", shuffle="bitshuffle"),
        },
    ),
    "turned": (
        (300, 500),
        "<i8",
        {
            "chunks": (70, 90),
            "filters": TransposeCodec(order=(1, 0)),
            "serializer": BytesCodec(endian="big"),
            "compressors": GzipCodec(level=1),
        },
    ),
    "v2": (
        (90, 60, 50),
        ">f8",
        {"chunks": (90, 7, 9), "order": "F", "zarr_format": 2, "compressors": numcodecs.Blosc()},
    ),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The store, and each array as a little-endian numpy array."""
    store = tmp_path_factory.mktemp("read") / "store.zarr"
    rng = np.random.default_rng(1)
    arrays = {}
    for name, (shape, dtype, options) in LAYOUTS.items():
        data = (rng.random(shape) * 5000).astype(dtype)
        data[: shape[0] // 3] = 42  # whole chunks of it are not stored
        zarr.create_array(store / name, shape=shape, dtype=dtype, fill_value=42, **options)[:] = (
            data
        )
        arrays[name] = data.astype(data.dtype.newbyteorder("<"))
    for name, data in {"scalar": np.array(2.5), "empty": np.zeros((0, 3), "<i4")}.items():
        zarr.create_array(store / name, shape=data.shape, dtype=data.dtype)[...] = data
        arrays[name] = data
    return store, arrays


@pytest.fixture(scope="module", params=["auto", "direct", "cached"])
def files(request, stored, module_mount):
    """Each array with the path of its .raw file. The cache holds half of the store."""
    store, arrays = stored
    with module_mount(store, "--io", request.param, "--cache", "4M") as mounted:
        yield [(mounted.path / f"{name}.raw", data) for name, data in arrays.items()]
        assert mounted.status()["errors"] == []


def output(*command):
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout


def digest(data):
    return hashlib.sha256(data).hexdigest()


def test_shell_tools(files, tmp_path):
    for path, data in files:
        want = digest(data.tobytes())
        assert path.stat().st_size == data.nbytes
        assert digest(output("cat", path)) == want
        assert output("sha256sum", path).split()[0].decode() == want
        output("cp", "--force", path, tmp_path / "copy")
        assert digest((tmp_path / "copy").read_bytes()) == want


@pytest.mark.parametrize(
    ("block", "skip", "count", "flag"),
    [(2**20, 0, 9, "fullblock"), (4093, 211, 90, "fullblock"), (4096, 300, 70, "direct")],
)
def test_dd(files, block, skip, count, flag):
    for path, data in files:
        got = output(
            "dd", f"if={path}", f"bs={block}", f"skip={skip}", f"count={count}", f"iflag={flag}"
        )
        assert digest(got) == digest(data.tobytes()[skip * block : (skip + count) * block])


def test_numpy(files):
    for path, data in files:
        npy = path.with_suffix(".npy")
        saved = io.BytesIO()
        np.save(saved, data)
        assert digest(npy.read_bytes()) == digest(saved.getvalue())
        np.testing.assert_array_equal(np.load(npy), data, strict=True)
        np.testing.assert_array_equal(np.load(npy, mmap_mode="r"), data)
        meta = json.loads(path.with_suffix(".json").read_text())
        got = np.fromfile(path, meta["dtype"]).reshape(meta["shape"])
        np.testing.assert_array_equal(got, data, strict=True)


@pytest.mark.parametrize("sharing", [mmap.MAP_SHARED, mmap.MAP_PRIVATE])
def test_mmap_backwards(files, sharing):
    for path, data in files:
        if want := data.tobytes():
            with path.open("rb") as f, mmap.mmap(f.fileno(), 0, sharing, mmap.PROT_READ) as mapped:
                assert digest(mapped[::-1]) == digest(want[::-1])


def test_any_offset_and_length(files):
    rng = random.Random(2)
    for path, data in files:
        want = data.tobytes()
        with path.open("rb") as f:
            for _ in range(60):
                offset, length = rng.randrange(len(want) + 10), int(2 ** rng.uniform(0, 21))
                right = os.pread(f.fileno(), length, offset) == want[offset : offset + length]
                assert right, (path.name, offset, length)


def test_many_processes(files):
    def read(job):
        number, (path, data) = job
        start = number * 10007
        return output("tail", "-c", f"+{start + 1}", path) == data.tobytes()[start:]

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(read, enumerate(files * 4)))


def test_cat_command_gives_the_same_bytes(stored, cli):
    store, arrays = stored
    for name, data in arrays.items():
        assert digest(cli("cat", store, name, text=False).stdout) == digest(data.tobytes())
    assert cli("cat", store / "scalar", text=False).stdout == arrays["scalar"].tobytes()


@pytest.mark.parametrize("level", [-3, 1, 3, 9, 19])
def test_long_runs_from_the_reference_zstd(tmp_path, mount, level):
    """Such frames have a decoder of their own."""
    rng, size = np.random.default_rng(level + 3), 2**21
    values = np.zeros((12, size), "u1")
    for n, row in enumerate(values):
        lengths = rng.geometric(1 / (16 << n), size // (8 << n))
        row[:] = np.repeat(rng.integers(0, 2 << n % 8, len(lengths)), lengths)[:size]
        scattered = rng.integers(0, size - 300, 300)[:, None] + np.arange(rng.integers(1, 300))
        row[scattered] = rng.poisson(20, scattered.shape)
    compressor = ZstdCodec(level=level)
    zarr.create_array(tmp_path / "a", data=values, chunks=(1, size), compressors=compressor)
    np.testing.assert_array_equal(np.load(mount(tmp_path / "a").path / "array.npy"), values)
