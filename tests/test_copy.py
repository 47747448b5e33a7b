"""`zarrfs copy`, read back by zarr-python, TensorStore, xarray and netCDF-C."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import imagecodecs.numcodecs
import imagecodecs.zarr
import netCDF4
import numcodecs
import numpy as np
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from buckets import new_bucket
from writers import objects_of, write_repository

sys.path.append(str(Path(__file__).resolve().parent.parent))
from bench.web import serving

imagecodecs.numcodecs.register_codecs(verbose=False)
imagecodecs.zarr.register_codecs(verbose=False)

USAGE, BAD_DATA = 2, 9
VALUES = np.random.default_rng(0).integers(1, 1000, (30, 21, 17)).astype("<i4")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def copy(cli):
    return lambda *args, **options: cli("copy", *args, "--device", "cpu", **options)


def dataset():
    temp = (VALUES / 10).astype("f4")
    temp[:10] = np.nan
    dims = ("time", "lat", "lon")
    data = xr.Dataset(
        {
            "temp": (dims, temp, {"units": "K", "big": 2**63 + 1}),
            "packed": (dims, temp.astype("f8")),
            "count": (dims, VALUES % 3),  # Its zeros are not missing.
            "flag": ("lat", np.arange(21) % 2 == 0),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
            "label": ("lon", np.array([f"é{i}" * (i % 3) for i in range(17)], object)),
        },
        {"time": xr.date_range("2024-01-01", periods=30), "lat": np.linspace(50, 30, 21)},
        {"title": "a sample"},
    )
    for name in ("temp", "packed", "count"):
        data[name].encoding["chunks"] = (5, 21, 17)
    data.packed.encoding |= {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -9}
    return data


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    home = tmp_path_factory.mktemp("datasets")
    with warnings.catch_warnings(action="ignore"):
        for version in (2, 3):
            dataset().to_zarr(home / f"v{version}", zarr_format=version)
    return {version: home / f"v{version}" for version in (2, 3)}


@pytest.fixture
def array(tmp_path):
    zarr.create_array(tmp_path / "src", data=VALUES, chunks=(4, 8, 8))
    return tmp_path / "src"


def opened(path, **options):
    return xr.open_zarr(path, chunks=None, **options).load()


def by_tensorstore(path):
    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    return ts.open({"driver": driver, "kvstore": f"file://{path}"}).result().read().result()


@pytest.mark.parametrize("start", [2, 3])
@pytest.mark.parametrize("flags", [[], ["--chunks", "time=-1,lat=4,lon=5", "--codec", "gzip"]])
def test_xarray_sees_the_same_dataset_there_and_back(copy, datasets, tmp_path, start, flags):
    there, back, want = tmp_path / "there", tmp_path / "back", opened(datasets[start])
    copy(datasets[start], there, "--format", 5 - start, *flags)
    copy(there, back, "--format", start)
    for path in (there, back):
        for consolidated in (True, False):
            got = opened(path, consolidated=consolidated)
            xr.testing.assert_identical(got, want)
            assert got.dtypes == want.dtypes
        assert got.temp.encoding["chunks"] == ((30, 4, 5) if flags else (5, 21, 17))
        assert got.packed.encoding["scale_factor"] == 0.1
        np.testing.assert_array_equal(by_tensorstore(path / "temp"), want.temp)
        assert not list(path.rglob(".zarrfs-*"))
    assert zarr.open_group(there).metadata.zarr_format == 5 - start


def test_attributes_keep_their_spelling(copy, array, tmp_path):
    attributes = {"odd": [float("nan"), -float("inf"), 1.0, 10**30], "é": {"z": None, "a": "NaN"}}
    zarr.open_array(array).attrs.update(attributes)
    copy(array, tmp_path / "dst", "--format", 2)
    assert repr(dict(zarr.open_array(tmp_path / "dst").attrs)) == repr(attributes)


def test_shards_by_dimension(copy, datasets, tmp_path):
    flags = ["--format", 3, "--chunks", "lat=4,lon=4", "--shards", "time=-1,lat=8"]
    copy(datasets[2], tmp_path / "dst", *flags)
    xr.testing.assert_identical(opened(tmp_path / "dst"), opened(datasets[2]))
    count = zarr.open_array(tmp_path / "dst/count")
    assert (count.chunks, count.shards) == ((5, 4, 4), (30, 8, 20))
    np.testing.assert_array_equal(by_tensorstore(tmp_path / "dst/count"), VALUES % 3)


def test_selections(copy, datasets, tmp_path):
    want = opened(datasets[3])
    copy(datasets[3], tmp_path / "group", "@time=10:23,lat=35.0:45.0,lon=1::3")
    part = want.isel(time=slice(10, 23), lon=slice(1, None, 3)).sel(lat=slice(45, 35))
    xr.testing.assert_identical(opened(tmp_path / "group"), part)
    copy(datasets[3], tmp_path / "array", "temp@12,:,2:")
    np.testing.assert_array_equal(by_tensorstore(tmp_path / "array"), want.temp[12, :, 2:])
    assert zarr.open_array(tmp_path / "array").metadata.dimension_names == ("lat", "lon")


def test_netcdf_c_reads_copies_and_its_own_stores_are_copied(copy, datasets, tmp_path):
    def url(name, mode):
        return f"file://{tmp_path / name}#mode={mode},file"

    with netCDF4.Dataset(url("own", "nczarr"), "w") as own:
        for name, length in zip("tyx", VALUES.shape, strict=True):
            own.createDimension(name, length)
        own.createVariable("v", "i4", tuple("tyx"), chunksizes=(1, 21, 17))[:] = VALUES
        own["v"].units = "K"
    copy(tmp_path / "own", tmp_path / "whole", "--chunks", "t=-1,y=5")
    copy(tmp_path / "own", tmp_path / "part", "@t=3:9")
    copy(tmp_path / "own", tmp_path / "v3", "--format", 3, "--shards", "t=10")
    copy(tmp_path / "v3", tmp_path / "v2", "--format", 2)
    for name, mode, want in [
        ("whole", "nczarr", VALUES),
        ("part", "zarr", VALUES[3:9]),
        ("v2", "zarr", VALUES),
    ]:
        with netCDF4.Dataset(url(name, mode)) as got:
            assert (got["v"].dimensions, got["v"].units) == (tuple("tyx"), "K")
            np.testing.assert_array_equal(got["v"][:], want)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "order": "F", "dtype": ">i4", "compressors": numcodecs.BZ2()},
        {"zarr_format": 2, "filters": [numcodecs.Delta("<i4")], "compressors": numcodecs.LZMA()},
        {
            "zarr_format": 2,
            "dtype": "f8",
            "filters": [numcodecs.FixedScaleOffset(3, 7, "f8", "i4")],
        },
        {
            "zarr_format": 2,
            "dtype": "M8[s]",
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
        {"zarr_format": 2, "dtype": "U4"},
        {"dtype": str, "shards": (8, 8, 16)},
        {"dtype": "c8", "filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]},
        {"serializer": zarr.codecs.ShardingCodec(chunk_shape=(2, 4, 4)), "shards": (8, 8, 8)},
        {"serializer": zarr.codecs.ShardingCodec(chunk_shape=(2, 4, 4), index_location="start")},
    ],
)
def test_unusual_layouts(copy, tmp_path, layout):
    layout = {"dtype": "<i4", "shape": VALUES.shape, "chunks": (4, 8, 8)} | layout
    source = zarr.create_array(tmp_path / "src", **layout)
    source[4:9] = VALUES[4:9].astype(layout["dtype"])
    want, other = source[:12], 5 - source.metadata.zarr_format
    for i, flags in enumerate([[], ["--format", other], ["--chunks", "12,7,17"], ["@:11"]]):
        copy(tmp_path / "src", tmp_path / str(i), *flags)
        np.testing.assert_array_equal(zarr.open_array(tmp_path / str(i))[:11], want[:11])


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "compressors": imagecodecs.numcodecs.Jpeg()},
        {"serializer": imagecodecs.zarr.Png(), "compressors": None, "shards": (4, 21, 17)},
    ],
)
def test_an_array_that_can_only_be_read_becomes_writable(copy, tmp_path, mount, layout):
    src, dst = tmp_path / "src", tmp_path / "dst"
    want = zarr.create_array(src, data=VALUES[:6].astype("u1"), chunks=(1, 21, 17), **layout)[...]
    assert "encoded anew" in copy(src, dst, env={"CONDA_PREFIX": sys.prefix}).stderr
    with mount(dst, "--rw") as m, open(m.path / "array.raw", "r+b") as file:
        file.write(b"\1\2")
    want.flat[:2] = 1, 2
    np.testing.assert_array_equal(by_tensorstore(dst), want)


def test_a_repository_and_references_become_plain_zarr(copy, datasets, tmp_path):
    commits = [{"set": objects_of(datasets[3]), "tags": ["v1"]}, {"delete": ["temp/zarr.json"]}]
    write_repository(tmp_path / "repository", commits)
    copy(tmp_path / "repository", tmp_path / "a", "--ref", "v1", "--chunks", "time=-1,lat=7")
    references = {
        key: data.decode() if "/." in f"/{key}" else [str(datasets[2] / key), 0, len(data)]
        for key, data in objects_of(datasets[2]).items()
    }
    (tmp_path / "refs.json").write_text(json.dumps(references))
    copy(tmp_path / "refs.json", tmp_path / "b", "--format", 3, "--allow-references", datasets[2])
    for name in "ab":
        xr.testing.assert_identical(opened(tmp_path / name), opened(datasets[3]))


def test_memory_does_not_grow_with_the_array(zarrfs_bin, tmp_path):
    plane = np.random.default_rng(2).integers(1, 255, (1, 1024, 1024), dtype="u1")
    src, values = tmp_path / "src", np.broadcast_to(plane, (192, 1024, 1024))
    zarr.create_array(src, data=values, chunks=plane.shape, compressors=None)
    # A child's peak includes its parent's size, so the parent is a small one.
    peak = "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ); "
    peak += (
        "_, status, used = os.wait4(child, 0); print(used.ru_maxrss >> 10); sys.exit(status > 0)"
    )
    command = [sys.executable, "-S", "-c", peak, zarrfs_bin, "copy", src, tmp_path / "dst"]
    command += ["--chunks", "-1,64,64", "--shards", "-1,128,128", "--codec", "lz4"]
    command += ["--cache", "24M", "--device", "cpu", "--scratch", tmp_path]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 150
    got = zarr.open_array(tmp_path / "dst")[:, 100:200, -70:]
    np.testing.assert_array_equal(got, values[:, 100:200, -70:])


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--format", 2], "format 3"),
        (["--format", 2, "--shards", "4,8,8"], "shards need"),
        (["--chunks", "tme=4"], 'no array has a dimension "tme"'),
        (["--chunks", "4,4"], "no array has 2 dimensions"),
        (["--chunks", "4,4,4", "--shards", "6,4,4"], "do not divide"),
        (["--codec", "zip"], "unknown codec"),
        (["a@99"], "out of range"),
        (["--resume", "--overwrite"], "one of them"),
    ],
)
def test_refusals_write_nothing(copy, tmp_path, words, why):
    group = zarr.create_group(tmp_path / "src")
    group.create_array("a", data=VALUES)
    group.create_array("z", shape=(1,), dtype="f4")
    document = tmp_path / "src/z/zarr.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | {"fill_value": "0x7fc00123"}))
    done = copy(tmp_path / "src", tmp_path / "new/dst", *words, check=False)
    assert (done.returncode, why in done.stderr) == (USAGE, True), done.stderr
    assert not (tmp_path / "new").exists()


def test_an_existing_destination(copy, array, tmp_path):
    dst = tmp_path / "dst"
    zarr.create_group(dst, zarr_format=2).create_array("old", data=VALUES)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/1").write_text("mine")
    before = objects_of(tmp_path)
    for words in ([dst], [dst, "--resume"], [tmp_path / "papers", "--overwrite"]):
        assert "already exists" in copy(array, *words, check=False).stderr
    assert objects_of(tmp_path) == before
    copy(array, dst, "--overwrite")
    assert objects_of(dst).keys() == objects_of(array).keys()


def test_overlaps_are_refused(copy, tmp_path):
    src, other, zipped = tmp_path / "top/src", tmp_path / "other", tmp_path / "a.zip"
    zarr.create_group(src.parent).create_group("src").create_array("a", data=VALUES)
    copy(src, zipped)
    copy(src, other)
    for name in ("linked", "holder", "chunk"):
        zarr.create_group(tmp_path / name)
    copy(src / "a", tmp_path / "chunk/a")
    (tmp_path / "chunk/a/c/0/0/0").unlink()
    links = {"link": src, "link.zip": zipped, "linked/a": other / "a", "holder/a": src / "a"}
    for name, target in (links | {"chunk/a/c/0/0/0": other / "a/c/0/0/0"}).items():
        (tmp_path / name).symlink_to(target)
    os.link(zipped, tmp_path / "hard.zip")
    references = {"zarr.json": (src / "a/zarr.json").read_text(), "c/0/0/0": ["top/src/a/c/0/0/0"]}
    (tmp_path / "refs.json").write_text(json.dumps({"version": 1, "refs": references}))
    before = objects_of(tmp_path)
    with serving(tmp_path) as web:
        for pair in [
            *[(src, dst) for dst in (src, src / "new", src / "a", src.parent, f"file://{src}/")],
            *[("top/src", dst) for dst in ("link", "link/new", "link/../src/.", "holder")],
            *[(zipped, dst) for dst in ("link.zip", "hard.zip", "a.zip/new")],
            *[(name, other) for name in ("linked", "chunk")],
            ("refs.json", src),
            *[(f"{web.url}/top/src/a", dst) for dst in (src / "a", src.parent)],
            ("s3://bucket/a", "S3://bucket//a/b/", "--endpoint", web.url, "--anonymous"),
        ]:
            done = copy(*pair, "--overwrite", check=False, cwd=tmp_path)
            assert done.returncode and "overlaps the source" in done.stderr, (pair, done.stderr)
    assert objects_of(tmp_path) == before


def test_between_kinds_of_store(copy, array, tmp_path, tmp_path_factory):
    with serving(tmp_path) as web:
        copy(f"{web.url}/src", tmp_path / "a.zip", "--shards", "8,16,16")
    with zarr.storage.ZipStore(tmp_path / "a.zip") as archive:
        np.testing.assert_array_equal(zarr.open_array(archive, mode="r"), VALUES)
    with new_bucket(tmp_path_factory) as bucket:
        one, two = bucket.url("one"), bucket.url("one-two")
        copy(tmp_path / "a.zip", one, *bucket.flags)
        copy(one, two, "--chunks", "-1,5,5", "--shards", "30,10,10", *bucket.flags)
        np.testing.assert_array_equal(bucket.read("one-two"), VALUES)
        assert "already exists" in copy(one, two, *bucket.flags, check=False).stderr
        copy(one, two, "@:4", "--overwrite", *bucket.flags)
        assert bucket.keys("one-two") == [
            *(f"c/0/{y}/{x}" for y in "01" for x in "01"),
            "zarr.json",
        ]
        same_server = ["--to-endpoint", bucket.endpoint + "/", "--overwrite"]
        assert "overlaps" in copy(one, one, *bucket.flags, *same_server, check=False).stderr
        copy(one, tmp_path / "back", "--format", 2, *bucket.flags)
    np.testing.assert_array_equal(by_tensorstore(tmp_path / "back"), VALUES)


def test_a_bad_chunk_is_named_and_nothing_looks_whole(copy, array, tmp_path):
    chunk = array / "c/3/1/1"
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[:-9])
    words = [array, tmp_path / "dst", "--codec", "gzip"]
    done = copy(*words, check=False)
    assert (done.returncode, "c/3/1/1" in done.stderr) == (BAD_DATA, True), done.stderr
    assert not (tmp_path / "dst/zarr.json").exists()
    chunk.write_bytes(sound)
    assert "has changed" in copy(*words, "--resume").stderr
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "dst"), VALUES)


def test_progress_shows_on_a_terminal_only(copy, array, tmp_path, zarrfs_bin):
    screen, terminal = pty.openpty()
    subprocess.run([zarrfs_bin, "copy", array, tmp_path / "a"], stderr=terminal, check=True)
    os.close(terminal)
    assert b"copying" in os.read(screen, 65536)
    os.close(screen)
    assert copy(array, tmp_path / "b").stderr == ""


@pytest.mark.parametrize("version", [2, 3])
def test_a_killed_copy_is_resumed(copy, zarrfs_bin, tmp_path, version):
    values = np.random.default_rng(1).integers(1, 99, (64, 160, 160), dtype="u2")
    src, dst = tmp_path / "src", tmp_path / "dst"
    zarr.create_group(src, zarr_format=version).create_array("a", data=values, chunks=(1, 160, 160))
    words = [src, dst, "--chunks", "-1,8,8", "--cache", "2M", "--scratch", tmp_path, "--resume"]
    words += ["--shards", "64,8,16"] if version == 3 else []

    def stored():
        files = (Path(at, name) for at, _, names in os.walk(dst) for name in names)
        return [file for file in files if file.name.replace(".", "").isdigit()]

    kept = {}
    for count, how in [
        (0, signal.SIGKILL),
        (9, signal.SIGKILL),
        (60, signal.SIGINT),
        (120, signal.SIGKILL),
    ]:
        with subprocess.Popen([zarrfs_bin, "copy", *words, "--device", "cpu"]) as running:
            while running.poll() is None and not (dst.exists() and len(stored()) >= count):
                time.sleep(0.001)
            running.send_signal(how)
        kept = {file: file.stat().st_mtime_ns for file in stored()} | kept
        if (dst / ".zgroup").exists() or (dst / "zarr.json").exists():
            break  # It was faster than this test.
    if (dst / ".zarrfs-copy").exists():
        copy(*words)
    np.testing.assert_array_equal(zarr.open_group(dst, mode="r")["a"], values)
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert not [*dst.glob("a/**/*__lock"), *tmp_path.glob(".zarrfs-*")]
