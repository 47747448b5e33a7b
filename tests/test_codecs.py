"""Every codec against other implementations, in both directions, through one real mount.

zarr-python writes each array, and the mount must show what zarr-python reads. Then the mount
writes new values, and zarr-python and TensorStore must read what they would had zarr-python
written them. Sizes are chosen to give edge chunks, several Blosc blocks and several zstd blocks.
"""

import itertools
import json
import lzma
from dataclasses import dataclass, field

import numcodecs
import numpy as np
import pytest
import tensorstore as ts
import zarr

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:Combining a `shard")

SMALL, LARGE = ((50, 70), (32, 40)), ((400, 600), (301, 403))
LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}
CRC = {"name": "crc32c"}


@dataclass
class Case:
    codecs: list
    dtype: str = "<f4"
    sizes: tuple = SMALL
    tensorstore: bool = False  # whether it has these codecs
    zarr_python: bool = True  # whether it reads them
    noise: bool = False
    extra: dict = field(default_factory=dict)

    def metadata(self):
        shape, chunks = self.sizes
        if "name" in self.codecs[0]:
            return "zarr.json", {
                "zarr_format": 3,
                "node_type": "array",
                "shape": shape,
                "data_type": np.dtype(self.dtype).name,
                "chunk_grid": named("regular", chunk_shape=chunks),
                "chunk_key_encoding": named("default"),
                "fill_value": 0,
                "codecs": self.codecs,
            }
        return ".zarray", {
            "zarr_format": 2,
            "shape": shape,
            "chunks": chunks,
            "dtype": self.dtype,
            "order": "C",
            "fill_value": None,
            "filters": self.codecs[:-1] or None,
            "compressor": self.codecs[-1],
            **self.extra,
        }

    def values(self, seed):
        rng = np.random.default_rng(seed)
        shape, dtype = self.sizes[0], np.dtype(self.dtype)
        if self.noise:
            return rng.random(shape).astype(dtype)
        if dtype.kind == "U":
            return rng.choice(["a", "ƒö", "?"], shape).astype(dtype)
        # Rows repeat, so that there are matches near and far.
        rows = np.cumsum(rng.normal(0, 0.3, (17, shape[1])), axis=1) + 50
        values = rows[rng.integers(0, 17, shape[0])]
        values[:16, :20] = 0
        return values > 50 if dtype.kind == "b" else values.astype(dtype)


def named(name, **configuration):
    return {"name": name, "configuration": configuration}


def shards(shape, *codecs, **more):
    settings = {"chunk_shape": shape, "codecs": codecs, "index_codecs": [LITTLE, CRC]}
    return named("sharding_indexed", **settings | more)


def blosc_cases():
    names = ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]
    for cname, (shuffle, word) in itertools.product(
        names, enumerate(["noshuffle", "shuffle", "bitshuffle"])
    ):
        has_it = cname in numcodecs.blosc.list_compressors()
        settings = {"cname": cname, "clevel": 5, "blocksize": 0}
        v2 = {"id": "blosc", "shuffle": shuffle, **settings}
        v3 = named("blosc", shuffle=word, typesize=2, **settings)
        yield f"blosc_{cname}_{word}_v2", Case([v2], "<f4", LARGE, True, has_it)
        yield f"blosc_{cname}_{word}_v3", Case([LITTLE, v3], "<u2", SMALL, True, has_it)
    lz4 = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": -1, "blocksize": 0}
    yield "blosc_stored", Case([lz4 | {"clevel": 0}], tensorstore=True)
    yield "blosc_tiny", Case([lz4], "|u1", ((5, 5), (3, 3)), True)
    yield "blosc_noise", Case([lz4 | {"shuffle": 0}], tensorstore=True, noise=True)
    yield (
        "blosc_zstd_noise",
        Case([lz4 | {"cname": "zstd", "clevel": 2}], "<f8", LARGE, True, noise=True),
    )


def compressor_cases():
    for name, level in [*itertools.product(["gzip", "zlib", "bz2", "zstd"], [1, 9]), ("zstd", 19)]:
        yield f"{name}_{level}", Case([{"id": name, "level": level}], "<f4", LARGE, True)
    for checksum, noise in itertools.product([False, True], repeat=2):
        zstd = named("zstd", level=3, checksum=checksum)
        yield f"zstd_{checksum}_{noise}", Case([LITTLE, zstd], "<f4", LARGE, True, noise=noise)
    yield "zstd_tiny", Case([{"id": "zstd", "level": 3}], "|u1", ((5, 5), (3, 3)), True)
    yield "gzip_v3", Case([BIG, named("gzip", level=5), CRC], tensorstore=True)
    yield (
        "fortran",
        Case([{"id": "zlib", "level": 1}], ">f8", tensorstore=True, extra={"order": "F"}),
    )


def numcodecs_cases():
    delta = {"id": lzma.FILTER_DELTA, "dist": 4}
    lzma1 = {"id": lzma.FILTER_LZMA1, "lc": 1, "lp": 2, "dict_size": 4096}
    byte_codecs = {
        "lz4": {"id": "lz4", "acceleration": 3},
        "xz": {"id": "lzma"},
        "xz_sha256": {"id": "lzma", "check": lzma.CHECK_SHA256},
        "xz_unchecked": {"id": "lzma", "check": lzma.CHECK_NONE},
        "lzma_alone": {"id": "lzma", "format": 2},
        "lzma2_raw": {"id": "lzma", "format": 3, "filters": [delta, {"id": lzma.FILTER_LZMA2}]},
        "lzma1_raw": {"id": "lzma", "format": 3, "filters": [lzma1]},
        "shuffle": {"id": "shuffle", "elementsize": 4},
        "crc32_end": {"id": "crc32", "location": "end"},
        **{name: {"id": name} for name in ["crc32", "crc32c", "adler32", "fletcher32"]},
        **{name: {"id": name} for name in ["jenkins_lookup3", "blosc", "bz2", "zlib"]},
    }
    filters = {
        "delta_int": ("<i4", {"id": "delta", "dtype": "<i4"}),
        "delta_narrow": ("<i4", {"id": "delta", "dtype": "<i4", "astype": "|i1"}),
        "delta_float": ("<f4", {"id": "delta", "dtype": "<f4"}),
        "astype": ("<f8", {"id": "astype", "decode_dtype": "<f8", "encode_dtype": "<f2"}),
        "bitround": ("<f4", {"id": "bitround", "keepbits": 7}),
        "quantize": ("<f8", {"id": "quantize", "dtype": "<f8", "digits": 2}),
        "fixedscaleoffset": (
            "<f4",
            {"id": "fixedscaleoffset", "dtype": "<f4", "astype": "<i2", "scale": 10, "offset": 50},
        ),
        "packbits": ("|b1", {"id": "packbits"}),
        "categorize": ("<U2", {"id": "categorize", "dtype": "<U2", "labels": ["ƒö", "a"]}),
    }

    def v3(config):
        return named("numcodecs." + config["id"], **{k: v for k, v in config.items() if k != "id"})

    for name, config in byte_codecs.items():
        yield f"{name}_compressor", Case([config])
        yield f"{name}_filter", Case([config, {"id": "zstd", "level": 1}])
        yield f"{name}_v3", Case([LITTLE, v3(config)])
    for name, (dtype, config) in filters.items():
        yield f"{name}_compressor", Case([config], dtype)
        yield f"{name}_filter", Case([config, {"id": "blosc"}], dtype)
        if config["id"] not in ("packbits", "categorize"):  # zarr-python cannot write those in v3
            yield f"{name}_v3", Case([v3(config), LITTLE], dtype)


def shard_cases():
    zstd, flip = named("zstd", level=1, checksum=False), named("transpose", order=[1, 0])
    for name, codecs in {
        "plain": [shards([16, 20], LITTLE, zstd)],
        "index_first": [shards([16, 20], flip, BIG, index_location="start", index_codecs=[BIG])],
        "nested": [shards([16, 40], shards([8, 10], LITTLE, zstd))],
        "transposed": [flip, shards([4, 8], LITTLE, zstd)],
    }.items():
        yield f"shards_{name}", Case(codecs, tensorstore=True, zarr_python=name != "nested")
    yield "shards_wrapped", Case([shards([16, 20], LITTLE), zstd])


CASES = dict(itertools.chain(blosc_cases(), compressor_cases(), numcodecs_cases(), shard_cases()))


def open_tensorstore(path):
    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    return ts.open({"driver": driver, "kvstore": {"driver": "file", "path": str(path)}}).result()


def write_reference(path, case, values):
    """Create the array with another implementation, and return what that reads back."""
    name, document = case.metadata()
    path.mkdir()
    (path / name).write_text(json.dumps(document))
    array = zarr.open_array(path) if case.zarr_python else open_tensorstore(path)
    array[...] = values
    return np.asarray(array[...])


@pytest.fixture(scope="module")
def arrays(tmp_path_factory, module_mount):
    store = tmp_path_factory.mktemp("codecs")
    held = {name: write_reference(store / name, c, c.values(0)) for name, c in CASES.items()}
    return store, module_mount(store, "--rw", "--allow-lossy").path, held


@pytest.mark.parametrize("name", CASES)
def test_both_directions(arrays, tmp_path, name):
    store, mounted, held = arrays
    case, view = CASES[name], mounted / f"{name}.npy"
    np.testing.assert_array_equal(np.load(view), held[name])

    values = case.values(1)
    np.save(view, values.astype(values.dtype.newbyteorder("<")))
    expected = write_reference(tmp_path / "reference", case, values)
    if case.zarr_python:
        np.testing.assert_array_equal(zarr.open_array(store / name)[...], expected)
    if case.tensorstore:
        np.testing.assert_array_equal(open_tensorstore(store / name).read().result(), expected)
    np.testing.assert_array_equal(np.load(view), expected)
