"""Write vectors.jsonl.gz: chunks as numcodecs and zarr-python store them, one to a line.

Run it with those two installed. The Go tests need only its output.
"""

import base64
import gzip
import itertools
import json
import lzma
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import numpy.typing as npt
import zarr
from zarr.buffer import default_buffer_prototype

Array = npt.NDArray[Any]
Config = dict[str, Any]

NUMBERS = ["|b1", "|i1", "|u1", "<i2", ">u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", ">f8"]
FLOATS = ["<f2", "<f4", "<f8"]
rng = np.random.default_rng(0)


def text(data: Any) -> str:
    return base64.b64encode(bytes(memoryview(data))).decode()


def elements(array: Array) -> str:
    return text(array.astype(array.dtype.newbyteorder("<")).tobytes())


def v2(array: Array, *configs: Config, exact: bool = True, order: Any = "C") -> Config:
    """`exact` says that our encoder must give the very same bytes."""
    codecs = [numcodecs.get_codec(dict(config)) for config in configs]
    stored = array.ravel(order) if array.dtype != object else np.asarray(array, order=order)
    for codec in codecs:
        stored = codec.encode(stored)
    vector = {
        "dtype": array.dtype.str,
        "shape": array.shape,
        "fortran": order == "F",
        "filters": configs,
        "stored": text(stored.tobytes() if isinstance(stored, np.ndarray) else stored),
    }
    if array.dtype == object:
        return vector | {"values": [spell(item) for item in array.flat]}
    for codec in reversed(codecs):
        stored = codec.decode(stored)
    back = np.frombuffer(stored, array.dtype).reshape(array.shape, order=order)
    vector |= {"input": elements(array), "exact": exact}
    if elements(back) != vector["input"]:
        vector["decoded"] = elements(back)
    return vector


def spell(item: Any) -> Any:
    if isinstance(item, float) and not np.isfinite(item):
        return json.dumps(item)
    if isinstance(item, bytes):
        return text(item)
    return item.tolist() if isinstance(item, np.ndarray) else item


def v3(array: Array, fill: Any, *codecs: Any, exact: bool = False) -> Config:
    is_text = array.dtype == object
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": "string" if is_text else array.dtype.name,
        "chunk_grid": named("regular", chunk_shape=array.shape),
        "chunk_key_encoding": named("default"),
        "fill_value": fill,
        "codecs": codecs,
    }
    buffer = default_buffer_prototype().buffer
    store: dict[str, Any] = {"zarr.json": buffer.from_bytes(json.dumps(document).encode())}
    zarr.open_array(zarr.storage.MemoryStore(store))[...] = array
    del store["zarr.json"]
    (stored,) = store.values()
    vector = {"dtype": array.dtype.str, "shape": array.shape, "fill": fill, "codecs": codecs}
    vector["stored"] = text(stored.to_bytes())
    if is_text:
        return vector | {"values": array.ravel().tolist()}
    return vector | {"input": elements(array), "exact": exact}


def named(name: str, **configuration: Any) -> Config:
    return {"name": name, "configuration": configuration}


def steps(count: int, dtype: str) -> Array:
    """Data that compresses well, but differs from place to place."""
    return (np.arange(count) // 7 % 61 * 1021 + np.arange(count) // 1500).astype(dtype)


def sample(dtype: str, extremes: bool) -> Array:
    kind = np.dtype(dtype).kind
    if kind == "b":
        return rng.random(12) < 0.5
    if kind == "f":
        values = rng.uniform(0, 100, 12)
        values[:4] = [0.5, 1.5, 2.5, 1e-6]
        return (np.append(values, [-0.0, -3.5, -100.25]) if extremes else values).astype(dtype)
    if extremes:
        return np.frombuffer(rng.bytes(12 * np.dtype(dtype).itemsize), dtype)
    return rng.integers(10, 40, 12).astype(dtype)


def compressors() -> Iterator[Config]:
    data = steps(1200, "<i4").reshape(30, 40)
    for name in ["zstd", "gzip", "zlib", "bz2"]:
        for level in [1, 9]:
            yield v2(data, {"id": name, "level": level}, exact=False)
    yield v2(data, {"id": "zstd", "level": 3, "checksum": True}, exact=False)
    yield v2(steps(70_000, "<i4"), {"id": "zstd", "level": 19}, exact=False)
    yield v2(rng.random(17_000, np.float32), {"id": "zstd"}, exact=False)
    yield v2(data, {"id": "lz4", "acceleration": 1})
    delta = {"id": lzma.FILTER_DELTA, "dist": 4}
    settings: Config
    for settings in (
        {},
        {"preset": 9, "check": lzma.CHECK_SHA256},
        {"check": lzma.CHECK_CRC32},
        {"check": lzma.CHECK_NONE},
        {"format": 2},
        {"format": 3, "filters": [delta, {"id": lzma.FILTER_LZMA2, "preset": 1}]},
        {"format": 3, "filters": [{"id": lzma.FILTER_LZMA1, "lc": 1, "lp": 2, "pb": 0}]},
    ):
        yield v2(data, {"id": "lzma", **settings}, exact=False)
    # numcodecs writes this, but only Python's lzma reads it back.
    filters = [delta, {"id": lzma.FILTER_LZMA2}]
    stored = text(lzma.compress(data.tobytes(), filters=filters))
    yield v2(data, {"id": "lzma"}, exact=False) | {"stored": stored}
    yield v2(data, {"id": "zlib"}, {"id": "zstd"}, exact=False)
    yield v2(data, {"id": "zlib"}, {"id": "delta", "dtype": "|u1"}, exact=False)
    for dtype, order in itertools.product([">i2", ">f8", ">c8", ">U2"], "CF"):
        swapped = steps(60, dtype).reshape(3, 4, 5)
        yield v2(swapped, {"id": "shuffle", "elementsize": 2}, {"id": "lz4"}, order=order)


def bloscs() -> Iterator[Config]:
    numcodecs.blosc.use_threads = False
    for cname, shuffle in itertools.product(["blosclz", "lz4", "lz4hc", "zlib", "zstd"], [0, 1, 2]):
        config = {"id": "blosc", "cname": cname, "clevel": 5, "shuffle": shuffle}
        for count, dtype in [(5, "<i4"), (1001, "<i2"), (1000, "<i8"), (17_000, "<i4")]:
            yield v2(steps(count, dtype), config | {"blocksize": 1024}, exact="lz4" in cname)
    lz4 = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    for level in range(10):
        yield v2(np.arange(70_000, dtype="<u2") // 999, lz4 | {"clevel": level})
    for dtype in ["|u1", "|S3", "|S17", "|S300"]:
        yield v2(steps(304, dtype), lz4 | {"shuffle": -1})
    yield v2(rng.integers(0, 1 << 32, 300, "<u4"), lz4)
    yield v2(rng.integers(0, 1 << 8, 500, "<u4"), lz4)
    yield v2(steps(999, "<i8"), {"id": "delta", "dtype": "<i8", "astype": "<i4"}, lz4)
    yield v2(steps(999, "<i4"), {"id": "shuffle"}, lz4)
    far = np.tile(rng.integers(0, 16, 9000, "u1"), 3)
    yield v2(far, lz4 | {"cname": "blosclz", "clevel": 9}, exact=False)


def checksums() -> Iterator[Config]:
    for length in [1, 12, 13, 721]:
        data = rng.integers(200, 256, length, "u1")
        for name in ["crc32", "adler32", "crc32c", "fletcher32", "jenkins_lookup3"]:
            yield v2(data, {"id": name})
    for name, location in itertools.product(["crc32", "adler32", "crc32c"], ["start", "end"]):
        yield v2(data, {"id": "lz4"}, {"id": name, "location": location})
    yield v2(data, {"id": "jenkins_lookup3", "initval": 4_000_000_000})


def filters() -> Iterator[Config]:
    for dtype, astype in itertools.product(NUMBERS, NUMBERS):
        types = {"dtype": dtype, "astype": astype}
        # C leaves a float's cast to an integer type that cannot hold it undefined.
        extremes = ("f" in dtype) == ("f" in astype)
        cast = {"id": "astype", "decode_dtype": dtype, "encode_dtype": astype}
        yield v2(sample(dtype, extremes), cast)
        wide = extremes and "f" not in dtype and "<u8" not in (dtype, astype)
        data = sample(dtype, True) if wide else np.sort(sample(dtype, False))
        yield v2(data, {"id": "delta", **types})
        if "b" not in dtype + astype:
            scaling = {"id": "fixedscaleoffset", "offset": -3.3, "scale": 1.1, **types}
            yield v2(sample(dtype, False), scaling)
    scaling = {"id": "fixedscaleoffset", "offset": 1000, "scale": 10}
    yield v2(np.array([np.nan, 990.04, 1e3]), scaling | {"dtype": "<f8", "astype": "<i2"})
    for dtype, astype, digits in itertools.product(FLOATS, FLOATS, [-1, 0, 2]):
        config = {"id": "quantize", "digits": digits, "dtype": dtype, "astype": astype}
        yield v2(sample(dtype, True), config)
    for dtype, keepbits in itertools.product(FLOATS, [0, 3, 10]):
        yield v2(sample(dtype, True), {"id": "bitround", "keepbits": keepbits}, {"id": "lz4"})
    waves = np.exp(1j * np.arange(9))
    yield v2(waves, {"id": "delta", "dtype": "<c16"})
    yield v2(waves, {"id": "astype", "decode_dtype": "<c16", "encode_dtype": "<c8"})
    yield v2(steps(9, "<M8[s]"), {"id": "delta", "dtype": "<i8"})
    for length in [1, 8, 21]:
        yield v2(rng.random(length) < 0.5, {"id": "packbits"})
    for dtype in ["<U3", ">U3"]:
        words = np.array(["ƒöõ", "b", "", "zz", "b"], dtype)
        yield v2(words, {"id": "categorize", "labels": ["b", "ƒöõ"], "dtype": dtype})


def objects(*items: Any) -> Array:
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array.reshape(2, -1)


WORDS = objects("", 'a"\\', "line\nend\u2028\x00\x85", "😀", "<&>", "x" * 70_000)


def variable() -> Iterator[Config]:
    for order in "CF":
        yield v2(WORDS, {"id": "vlen-utf8"}, {"id": "blosc"}, order=order)
        yield v2(WORDS, {"id": "json2", "ensure_ascii": False}, {"id": "zlib"}, order=order)
    yield v2(objects(b"", b"\xff\0", b"abc", b"\n"), {"id": "vlen-bytes"}, {"id": "lz4"})
    mixed = objects(None, 2**63 - 1, float("nan"), -float("inf"), {"a": [1, "]NaN"]}, True)
    yield v2(mixed, {"id": "json2", "indent": 2})
    ragged = objects(*(np.arange(n, dtype="<i2") - 1 for n in range(4)))
    yield v2(ragged, {"id": "vlen-array", "dtype": "<i2"})
    yield v2(objects("a", "b", "", "a"), {"id": "categorize", "labels": ["a", "b"], "dtype": "|O"})


def version3() -> Iterator[Config]:
    little, big, crc = (
        named("bytes", endian="little"),
        named("bytes", endian="big"),
        named("crc32c"),
    )
    turn, flip = named("transpose", order=[2, 0, 1]), named("transpose", order=[0, 2, 1])
    zstd = named("zstd", level=0, checksum=False)

    def shards(shape: list[int], *codecs: Config, **more: Any) -> Config:
        settings = {"chunk_shape": shape, "codecs": codecs, "index_codecs": [little, crc]}
        return named("sharding_indexed", **settings | more)

    data = np.arange(4 * 6 * 10, dtype="<i4").reshape(4, 6, 10)
    data[:2, :3] = 42
    yield v3(data, 42, turn, big, crc, exact=True)
    yield v3(data, 42, turn, flip, little, zstd, crc)
    yield v3(data, 42, shards([2, 3, 5], little, zstd))
    yield v3(data, 42, shards([2, 3, 5], turn, big, index_location="start", index_codecs=[big]))
    yield v3(data, 42, shards([2, 6, 10], shards([1, 3, 5], little)))
    yield v3(data, 42, shards([2, 3, 5], little), named("gzip", level=1))
    cube = np.arange(6**3, dtype="<i2").reshape(6, 6, 6)
    yield v3(cube, 42, turn, shards([1, 2, 3], flip, little, zstd))
    yield v3(cube, 42, turn, shards([3, 2, 6], flip, shards([3, 1, 2], little)))
    narrow = named("numcodecs.astype", decode_dtype="int32", encode_dtype="int16")
    yield v3(data, 42, narrow, shards([2, 3, 5], little))
    # zarr-python scrambles strings whose axes are all reversed, so one axis stays.
    words = np.array(list("abcdefghijkl"), object).reshape(2, 3, 2)
    yield v3(words, "", flip, named("vlen-utf8"), zstd)
    yield v3(WORDS, "😀", shards([1, 1], named("vlen-utf8"), zstd))


def main() -> None:
    warnings.simplefilter("ignore")
    groups = (compressors(), bloscs(), checksums(), filters(), variable(), version3())
    lines = "".join(json.dumps(vector) + "\n" for vector in itertools.chain(*groups))
    packed = gzip.compress(lines.encode(), mtime=0)
    Path(__file__).with_name("vectors.jsonl.gz").write_bytes(packed)


if __name__ == "__main__":
    main()
