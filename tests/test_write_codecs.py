"""Arrays that zarr-python made are rewritten and edited with their own codecs."""

import itertools
import json
import warnings

import numcodecs as nc
import numpy as np
import pytest
from writing import (
    METADATA,
    assert_no_leftovers,
    assert_stored,
    files,
    little,
    make,
    sample,
    with_tensorstore,
    with_zarr,
)
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)
from zarr.codecs import numcodecs as v3nc

SHAPE, CHUNKS, SHARDS = (9, 70, 50), (4, 32, 20), (8, 64, 40)
CASES = {}


def case(name, dtype="<i4", *, only=None, **options):
    CASES[name] = (dtype, only, {"chunks": CHUNKS, **options})


def v2(name, dtype="<i4", **options):
    case(f"v2-{name}", dtype, zarr_format=2, **options)


for cname, (number, shuffle) in itertools.product(
    ["lz4", "lz4hc", "blosclz", "zstd", "zlib"], enumerate(["noshuffle", "shuffle", "bitshuffle"])
):
    v2(f"blosc-{cname}-{shuffle}", compressors=nc.Blosc(cname, shuffle=number))
    case(f"v3-blosc-{cname}-{shuffle}", "<u2", compressors=BloscCodec(cname=cname, shuffle=shuffle))
v2("blosc-auto-bytes", "u1", compressors=nc.Blosc(shuffle=-1))
v2("blosc-level-0", compressors=nc.Blosc(clevel=0))
v2("blosc-small-blocks", "<f8", compressors=nc.Blosc("zstd", blocksize=1000))
v2("none", compressors=None)
for codec in (nc.Zstd(), nc.Zlib(), nc.GZip(), nc.BZ2()):
    v2(codec.codec_id, compressors=codec)
for codec in (nc.LZ4(), nc.LZMA()):
    v2(codec.codec_id, compressors=codec, only=with_zarr)
v2("lzma-alone", compressors=nc.LZMA(format=2), only=with_zarr)
for codec in (
    nc.Delta("<i4"),
    nc.Shuffle(4),
    nc.AsType("<i8", "<i4"),
    nc.CRC32(),
    nc.CRC32C(),
    nc.Adler32(),
    nc.Fletcher32(),
    nc.JenkinsLookup3(),
):
    v2(f"filter-{codec.codec_id}", filters=[codec], only=with_zarr)
v2("filter-packbits", "?", filters=[nc.PackBits()], only=with_zarr)
v2("delta-F-big", ">i4", order="F", filters=[nc.Delta(">i4")], only=with_zarr)
for dtype, order in itertools.product(["<f4", ">f4", ">i2", ">c16"], "CF"):
    v2(
        f"{np.dtype(dtype).name}-{'big' if dtype[0] == '>' else 'little'}-{order}",
        dtype,
        order=order,
    )
v2("null-fill", fill_value=None)
v2("nested-keys", chunk_key_encoding={"name": "v2", "separator": "/"})
for name, dtype in {"bytes": "S5", "text": ">U3", "time": ">M8[s]"}.items():
    v2(name, dtype, only=with_zarr)
v2("record", [("a", ">i2"), ("b", "<f8")], only=with_zarr)

case("v3-none", compressors=None)
case("v3-zstd", compressors=ZstdCodec())
case("v3-zstd-checksum", compressors=ZstdCodec(level=9, checksum=True))
case("v3-gzip", compressors=GzipCodec())
case("v3-zstd-crc32c", compressors=[ZstdCodec(), Crc32cCodec()])
case("v3-big", "<f8", serializer=BytesCodec(endian="big"))
case("v3-transpose", filters=TransposeCodec(order=(1, 2, 0)))
case("v3-dotted-keys", chunk_key_encoding={"name": "default", "separator": "."})
case("v3-nan-fill", "<f4", fill_value=np.nan)
for dtype in ("?", "i1", "<u8", "<f2", "<c8"):
    case(f"v3-{np.dtype(dtype).name}", dtype)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for codec in (
        v3nc.LZ4(),
        v3nc.Zlib(),
        v3nc.BZ2(),
        v3nc.LZMA(),
        v3nc.Blosc(),
        v3nc.Fletcher32(),
    ):
        case(f"v3-{codec.codec_name}", compressors=codec, only=with_zarr)
    case("v3-numcodecs.delta", filters=v3nc.Delta(dtype="<i4"), only=with_zarr)


def sharded(name, inner, *, location="end", chunk_shape=CHUNKS, **options):
    serializer = ShardingCodec(chunk_shape=chunk_shape, codecs=inner, index_location=location)
    case(f"shard-{name}", chunks=SHARDS, serializer=serializer, **{"compressors": None, **options})


sharded("zstd", [BytesCodec(), ZstdCodec()], fill_value=42)
sharded("index-first", [BytesCodec(), BloscCodec(cname="lz4")], location="start")
sharded("inner-transpose", [TransposeCodec(order=(2, 0, 1)), BytesCodec(endian="big"), GzipCodec()])
sharded(
    "nested",
    [ShardingCodec(chunk_shape=(2, 16, 10), codecs=[BytesCodec(), ZstdCodec()])],
    only=with_tensorstore,
)
sharded(
    "outer-transpose",
    [BytesCodec()],
    chunk_shape=(4, 8, 2),
    filters=TransposeCodec(order=(2, 1, 0)),
)
sharded("compressed-whole", [BytesCodec()], compressors=ZstdCodec(), only=with_zarr)


def values(name, seed):
    data = sample(SHAPE, CASES[name][0], seed)
    return data & (sample(SHAPE, "i4", seed) > 50) if data.dtype == bool else data


@pytest.fixture(scope="module")
def served(module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("codecs")
    for name, (_, _, options) in CASES.items():
        make(store / name, values(name, 1), **options)
    with module_mount(store, "--rw") as mounted:
        yield store, mounted
    assert_no_leftovers(store)


@pytest.mark.parametrize("name", CASES)
def test_edit_then_replace(served, name):
    store, mounted = served
    path, only = store / name, CASES[name][1]
    before = files(path)
    want, new = little(values(name, 1)), little(values(name, 2))

    with open(mounted.path / f"{name}.raw", "r+b") as raw:
        raw.seek((4 * 70 * 50 + 1234) * want.itemsize)
        raw.write(new.reshape(-1)[:4000].tobytes())
    want.reshape(-1)[4 * 70 * 50 + 1234 :][:4000] = new.reshape(-1)[:4000]
    assert_stored(path, want, only=only)
    after = files(path)
    rewritten = [key for key in before if after[key] != before[key]]
    assert rewritten
    # Planes 4 and 5 lie in the second row of chunks, and the first row of shards.
    row = "0" if name.startswith("shard") else "1"
    assert {key.lstrip("c/.")[0] for key in rewritten} == {row}

    np.save(mounted.path / f"{name}.npy", new)
    assert_stored(path, new, only=only)
    after = files(path)
    assert all(after[key] == before[key] for key in METADATA & before.keys())


@pytest.mark.parametrize("shards", [None, (8, 8)])
def test_fill_value_is_padding_and_is_not_stored(mount, tmp_path, shards):
    make(tmp_path / "a", sample((10, 10), "<i2"), chunks=(4, 4), shards=shards, fill_value=-7)
    new = sample((10, 10), "<i2", 2)
    new[:8] = -7
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "a.npy", new)
    assert_stored(tmp_path / "a", new)
    assert {key.split("/")[1] for key in files(tmp_path / "a") if key != "zarr.json"} == {
        "1" if shards else "2"
    }

    document = tmp_path / "a" / "zarr.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | {"shape": [12, 12]}))
    assert_stored(tmp_path / "a", np.pad(new, (0, 2), constant_values=-7))


def test_zeros_are_stored_when_the_fill_value_is_null(mount, tmp_path):
    make(tmp_path / "a", sample(8, "<i2"), chunks=(4,), zarr_format=2, fill_value=None)
    with mount(tmp_path, "--rw") as mounted:
        np.zeros(8, "<i2").tofile(mounted.path / "a.raw")
    assert {"0", "1"} <= files(tmp_path / "a").keys()
    assert_stored(tmp_path / "a", np.zeros(8, "<i2"))


def test_zero_dimensions(mount, tmp_path):
    make(tmp_path / "a", np.array(1.5))
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "a.npy", np.array(-2.25))
    assert_stored(tmp_path / "a", np.array(-2.25))


def test_lossy_filter_needs_permission(mount, tmp_path):
    data = np.random.default_rng(0).random(100, "f4")
    make(tmp_path / "a", np.ones(100, "f4"), zarr_format=2, filters=[nc.BitRound(5)])
    with mount(tmp_path, "--rw") as mounted, pytest.raises(OSError):
        data.tofile(mounted.path / "a.raw")
    assert_stored(tmp_path / "a", np.ones(100, "f4"), only=with_zarr)
    with mount(tmp_path, "--rw", "--allow-lossy") as mounted:
        data.tofile(mounted.path / "a.raw")
    rounded = nc.BitRound(5).encode(data.copy()).view("f4")
    assert_stored(tmp_path / "a", rounded, only=with_zarr)


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (4, 128, 256)},
        {"chunks": (320, 16, 16)},
        {"chunks": (16, 64, 64), "shards": (160, 128, 128)},
    ],
    ids=["slabs", "series", "shards"],
)
def test_ten_times_the_budget_is_encoded_once(mount, tmp_path, layout):
    new = sample((320, 256, 256), "<u2")
    make(tmp_path / "a", np.zeros_like(new), **layout)
    with mount(tmp_path, "--rw", "--dirty", "4M") as mounted:
        np.save(mounted.path / "a.npy", new)
        status = mounted.status()
    assert status["bytes_encoded_cpu"] + status["bytes_encoded_gpu"] == new.nbytes
    assert status["dirty_bytes"] == 0
    spills = layout["chunks"][0] > 4
    assert (status["bytes_spilled"] > 0) == spills
    assert mounted.log.read_text().count("--dirty exceeded") == spills
    assert_stored(tmp_path / "a", new)
