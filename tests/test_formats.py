"""Stores from other implementations read through a mount, and ours read by them."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import netCDF4
import numpy as np
import pytest
import tensorstore as ts
import zarr

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
SHAPE = (5, 6, 7)
SPEC = ("--transposed-shards", "spec")
RECORD = np.dtype([("id", ">u2"), ("at", "<M8[s]"), ("größe", "<f4"), ("tag", "S3")])

pytestmark = pytest.mark.filterwarnings("ignore")


def values(dtype, shape=SHAPE):
    return (np.arange(int(np.prod(shape))) * 37 % 101).reshape(shape).astype(dtype)


def tensorstore(path, version, **options):
    spec = {"driver": "zarr3" if version == 3 else "zarr", "kvstore": f"file://{path}"}
    return ts.open(spec | options).result()


def assert_same(got, want):
    """Equal bit for bit, whatever the byte order."""
    got, want = (np.asarray(x) for x in (got, want))
    got, want = (x.astype(x.dtype.newbyteorder("<")) for x in (got, want))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def test_freshly_generated_fixtures(mount, tmp_path):
    subprocess.run([sys.executable, TESTDATA / "generate.py", tmp_path], check=True, timeout=600)
    rows = json.loads((tmp_path / "manifest.json").read_text())
    assert rows == json.loads((TESTDATA / "manifest.json").read_text())
    mounts = {name: mount(tmp_path / name, *SPEC).path for name in ("v2.zip", "v3.zip")}
    for row in (row for row in rows if "sha256" in row):
        stem = f"{mounts[row['store']]}/{row['array']}"
        loaded, described = np.load(f"{stem}.npy"), json.loads(Path(f"{stem}.json").read_text())
        assert hashlib.sha256(loaded.tobytes()).hexdigest() == row["sha256"], row
        assert list(loaded.shape) == described["shape"]
        if loaded.dtype.kind != "V":
            assert loaded.dtype == np.dtype(described["dtype"])


def test_stores_from_tensorstore(mount, tmp_path):
    big = {"name": "bytes", "configuration": {"endian": "big"}}
    rotate = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
    reverse = {"name": "transpose", "configuration": {"order": [2, 1, 0]}}

    def sharded(*codecs, **more):
        configuration = {"chunk_shape": [1, 2, 4], "codecs": list(codecs), **more}
        return {"name": "sharding_indexed", "configuration": configuration}

    chains = [
        [big, "gzip"],
        [rotate, big, "blosc", "crc32c"],
        [sharded(rotate, big, "zstd", index_location="start")],
        [reverse, sharded(big)],
        [sharded(sharded(big, "zstd"))],
    ]
    grid = {"name": "regular", "configuration": {"chunk_shape": [4, 4, 4]}}
    forms = [(3, {"data_type": "float32", "chunk_grid": grid, "codecs": c}) for c in chains]
    for compressor in ("blosc", "zstd", "zlib", "bz2"):
        v2 = {"dtype": ">f4", "chunks": [4, 2, 6], "order": "F", "dimension_separator": "/"}
        forms.append((2, v2 | {"compressor": {"id": compressor}}))
    want = values("float32")
    want[2:, 4:] = -7
    for i, (version, metadata) in enumerate(forms):
        metadata |= {"shape": SHAPE, "fill_value": -7}
        tensorstore(tmp_path / f"no group/{i}", version, create=True, metadata=metadata)[...] = want
    path = mount(tmp_path).path
    for i in range(len(forms)):
        assert_same(np.load(path / f"no group/{i}.npy"), want)


def transposed(*order):
    return {"name": "transpose", "configuration": {"order": order}}


def shards_of(chunk, *codecs):
    little = {"name": "bytes", "configuration": {"endian": "little"}}
    configuration = {"chunk_shape": chunk, "codecs": codecs or [little], "index_codecs": [little]}
    return {"name": "sharding_indexed", "configuration": configuration}


ROTATE = transposed(2, 0, 1)
AMBIGUOUS = {
    "cubes": (SHAPE, [4, 4, 4], [ROTATE, shards_of([2, 2, 2])]),
    "bricks": (SHAPE, [4, 4, 4], [transposed(1, 2, 0), shards_of([1, 2, 4])]),
    "twice": (SHAPE, [4, 4, 4], [ROTATE, ROTATE, shards_of([1, 2, 4])]),
    "nested": (SHAPE, [4, 4, 4], [shards_of([4, 4, 4], ROTATE, shards_of([1, 2, 4]))]),
    "both": (SHAPE, [4, 4, 4], [ROTATE, shards_of([2, 2, 2], ROTATE, shards_of([1, 2, 2]))]),
    "overhang": ((4, 3, 4), [4, 6, 8], [ROTATE, shards_of([2, 2, 2])]),
    "four axes": ((3, 5, 6, 7), [2, 4, 4, 4], [transposed(0, 3, 1, 2), shards_of([1, 1, 2, 4])]),
}


@pytest.mark.parametrize("layout", ["spec", "tensorstore"])
def test_transposed_shards_need_their_layout(cli, mount, tmp_path, layout):
    def theirs(name):
        path = tmp_path / name
        return zarr.open_array(path) if layout == "spec" else tensorstore(path, 3)

    for name, (shape, shard, codecs) in AMBIGUOUS.items():
        grid = {"name": "regular", "configuration": {"chunk_shape": shard}}
        metadata = {"shape": shape, "data_type": "int32", "chunk_grid": grid, "codecs": codecs}
        tensorstore(tmp_path / name, 3, create=True, metadata=metadata)
        theirs(name)[...] = values("int32", shape)

    refusing, flag = mount(tmp_path), ("--transposed-shards", layout)
    assert cli("ls", tmp_path).stdout.count("--transposed-shards spec") == len(AMBIGUOUS)
    assert "--transposed-shards" in cli("verify", tmp_path, check=False).stdout
    assert "cannot be read" not in cli("ls", tmp_path, *flag).stdout
    cli("verify", tmp_path, *flag)
    with mount(tmp_path, "--rw", *flag) as m:
        for name, (shape, _, _) in AMBIGUOUS.items():
            assert not (refusing.path / f"{name}.npy").exists()
            assert "--transposed-shards" in cli("cat", tmp_path, name, check=False).stderr
            want = values("int32", shape)
            assert cli("cat", tmp_path, name, *flag, text=False).stdout == want.tobytes(), name
            assert_same(np.load(m.path / f"{name}.npy"), want)
            want.flat[5:30] = -np.arange(25)
            with open(m.path / f"{name}.raw", "r+b") as file:
                file.seek(5 * want.itemsize)
                file.write(want.flat[5:30].tobytes())
            assert_same(theirs(name)[...], want)


def test_a_null_fill_value_is_zarr_pythons(mount, tmp_path):
    types = ["M8[s]", ">M8[ns]", "m8[ms]", "?", "i4", "f4", "c8", "S3", "U2", "V3", "M8[s],f4"]
    arrays = [
        zarr.create_array(
            tmp_path / str(i),
            shape=(4,),
            chunks=(2,),
            dtype=np.dtype(t),
            fill_value=None,
            zarr_format=2,
        )
        for i, t in enumerate(types)
    ]
    with mount(tmp_path, "--rw") as m:
        for i, array in enumerate(arrays):
            want = array[...]
            assert json.loads((tmp_path / f"{i}/.zarray").read_text())["fill_value"] is None
            assert_same(np.load(m.path / f"{i}.npy"), want)
            with open(m.path / f"{i}.raw", "r+b") as file:
                file.write(bytes(want.itemsize))
            want[:1] = np.zeros(1, want.dtype)
            assert_same(array[...], want)


def test_shuffled_stores_from_netcdf_c(mount, tmp_path):
    modes, want = ("nczarr", "zarr"), values("f4", (50,))
    for mode in modes:
        with netCDF4.Dataset(f"file://{tmp_path}/{mode}#mode={mode},file", "w") as dataset:
            dataset.createDimension("x", len(want))
            dataset.createVariable("v", "f4", ("x",), zlib=True, shuffle=True)[:] = want
    path = mount(tmp_path).path
    for mode in modes:
        assert_same(np.load(path / mode / "v.npy"), want)


FILLS = [
    ("bool", "true", True),
    ("int8", "-128", -128),
    (">i2", "-2", -2),
    ("uint64", "18446744073709551614", 2**64 - 2),
    ("float16", "0.1", 0.1),
    ("float32", "NaN", np.nan),
    (">f8", "-inf", -np.inf),
    ("float64", "-0.0", -0.0),
    ("complex64", "1-2.5j", 1 - 2.5j),
    ("datetime64[ns]", "NaT", "NaT"),
    (">m8[10ms]", "-3", -3),
    ("S5", "n/a", b"n/a"),
    (">U3", "é", "é"),
    ("V2", "[1,2]", b"\1\2"),
]
LAYOUTS = {
    "default": [],
    "none": ["--codec", "none"],
    "gzip": ["--codec", "gzip:1", "--chunks", "2,4,3"],
    "blosc": ["--codec", "blosc:zstd:9:bitshuffle", "--chunks", "9,9,9"],
    "zlib": ["--codec", "zlib"],
    "bz2": ["--codec", "bz2"],
    "lz4": ["--codec", "lz4"],
    "shards": ["--chunks", "2,2,3", "--shards", "4,4,6"],
    "only shards": ["--shards", "3,6,7"],
}
# TensorStore has no such codec.
ONLY_ZARR_PYTHON = {(2, "lz4"), (3, "lz4"), (3, "zlib"), (3, "bz2")}


@pytest.mark.parametrize("version", [2, 3])
def test_created_arrays_hold_their_fill_value(cli, tmp_path, version):
    def create(name, dtype, text, shape="3,2"):
        flags = ["--shape", shape, "--dtype", dtype, f"--fill={text}", "--format", version]
        cli("create", tmp_path, name, *flags)

    for i, (dtype, text, fill) in enumerate(FILLS):
        create(f"g/{i}", dtype, text)
        want = np.full((3, 2), np.array(fill, dtype))
        assert_same(zarr.open_group(tmp_path, mode="r")[f"g/{i}"][...], want)
        if want.dtype.kind in "biufc":
            assert_same(tensorstore(tmp_path / f"g/{i}", version).read().result(), want)
    for name in ("bfloat16", "float8_e4m3fn"):
        create(name, name, "-0.3")
        got = tensorstore(tmp_path / name, version).read().result()
        assert got.tobytes() == np.full((3, 2), -0.3, getattr(ml_dtypes, name)).tobytes()
    for name, shape in (("scalar", ()), ("empty", (0, 4))):
        create(name, "int32", "9", ",".join(map(str, shape)))
        want = np.full(shape, 9, "int32")
        assert_same(zarr.open_array(tmp_path / name, mode="r")[...], want)
        assert_same(tensorstore(tmp_path / name, version).read().result(), want)


@pytest.mark.parametrize("version", [2, 3])
def test_created_layouts_go_both_ways(cli, mount, tmp_path, version):
    names = [name for name in LAYOUTS if version == 3 or "shards" not in name]
    for name in names:
        flags = ["--shape", "5,6,7", "--dtype", ">f4", "--format", version, *LAYOUTS[name]]
        cli("create", tmp_path, name, *flags)
        zarr.open_array(tmp_path / name, mode="r+")[...] = values("f4")
    with mount(tmp_path, "--rw") as m:
        for name in names:
            assert_same(np.load(m.path / f"{name}.npy"), values("f4"))
            np.save(m.path / f"{name}.npy", -values("f4"))
    for name in names:
        assert_same(zarr.open_array(tmp_path / name, mode="r")[...], -values("f4"))
        if (version, name) not in ONLY_ZARR_PYTHON:
            assert_same(tensorstore(tmp_path / name, version).read().result(), -values("f4"))


@pytest.mark.parametrize("version", [2, 3])
def test_saved_types_are_read_by_zarr_python(mount, tmp_path, version):
    arrays = {str(i): values(dtype) for i, (dtype, _, _) in enumerate(FILLS) if dtype != "V2"}
    arrays["record"] = values(RECORD)
    arrays["nested"] = values([("a", "u1"), ("b", [("c", "<i4"), ("d", "<U2")])])
    arrays["fortran"] = np.asfortranarray(values(">i4"))
    with mount(tmp_path, "--rw", "--format", version) as m:
        for name, data in arrays.items():
            np.save(m.path / f"{name}.npy", data)
    for name, data in arrays.items():
        assert_same(zarr.open_array(tmp_path / name, mode="r", zarr_format=version)[...], data)


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_stays_true(mount, tmp_path, version):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=version, attributes={"n": float("inf")})
    for name in ("a/x", "a/doomed", "b/x", "top"):
        root.create_array(name, data=values("int16"))
    zarr.consolidate_metadata(tmp_path, path="a")
    zarr.consolidate_metadata(tmp_path)
    root.create_group("late", attributes={"kept": True})

    with mount(tmp_path, "--rw", "--allow-delete") as m:
        (m.path / "b/new").mkdir()
        for name in ("a/y", "b/y", "b/new/z", "late/z", "a/z"):
            np.save(m.path / f"{name}.npy", values("int16"))
        (m.path / "a/doomed.npy").unlink()

    def members(path, consolidated):
        group = zarr.open_group(path, mode="r", use_consolidated=consolidated)
        return {name: (type(n), dict(n.attrs)) for name, n in group.members(max_depth=None)}

    assert sorted(members(tmp_path / "a", True)) == ["x", "y", "z"]
    assert members(tmp_path, True) == members(tmp_path, False)
    copy = zarr.open_consolidated(tmp_path, mode="r")
    assert copy.attrs["n"] == float("inf")
    assert_same(copy["b/new/z"][...], values("int16"))


def test_undeclared_separator_is_kept_when_writing(mount, tmp_path):
    nested = {"name": "v2", "separator": "/"}
    options = {"chunks": (2, 2, 2), "zarr_format": 2, "chunk_key_encoding": nested}
    zarr.create_array(tmp_path, data=values("int16"), **options)
    declared = (tmp_path / ".zarray").read_text()
    silent = {k: v for k, v in json.loads(declared).items() if k != "dimension_separator"}
    (tmp_path / ".zarray").write_text(json.dumps(silent))
    with mount(tmp_path, "--rw") as m:
        np.save(m.path / "array.npy", np.load(m.path / "array.npy") + 1)
    assert m.log.read_text().count("dimension_separator") == 1
    (tmp_path / ".zarray").write_text(declared)
    assert_same(zarr.open_array(tmp_path, mode="r")[...], values("int16") + 1)


def test_an_unsupported_codec_fails_one_array(cli, mount, tmp_path):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    for name in ("good", "bad"):
        root.create_array(name, data=values("int16"))
    document = tmp_path / "bad/.zarray"
    foreign = json.loads(document.read_text()) | {"compressor": {"id": "nvcomp_LZ4"}}
    document.write_text(json.dumps(foreign))
    m = mount(tmp_path)
    described = json.loads((m.path / "bad.json").read_text())
    assert "nvcomp_LZ4" in described["error"] and described["shape"] == list(SHAPE)
    assert "nvcomp_LZ4" in m.log.read_text()
    assert "nvcomp_LZ4" in cli("ls", tmp_path, check=False).stdout
    assert_same(np.load(m.path / "good.npy"), values("int16"))


def test_a_killed_copy_never_becomes_a_later_arrays_data(cli, mount, tmp_path):
    first = mount(tmp_path, "--rw", "--chunks", "1024")
    with open(first.path / "a.npy", "wb", buffering=0) as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (8192,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(b"\7" * 4096)
        os.fsync(file.fileno())
        create = ["create", tmp_path, "a", "--shape", "8192", "--dtype", "u1", "--chunks", "1024"]
        assert "being created" in cli(*create, check=False).stderr
        assert (tmp_path / "a/c/0").exists()
        os.kill(first.pid, signal.SIGKILL)
        with pytest.raises(OSError):
            file.close()
    deadline = time.monotonic() + 60
    while cli(*create, check=False).returncode and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["zarr.json"]
    assert not zarr.open_array(tmp_path / "a", mode="r")[...].any()
