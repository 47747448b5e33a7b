"""References that Kerchunk wrote for netCDF files, through real mounts."""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from buckets import new_bucket
from writers import assert_fails, assert_refused, assert_values, run_kerchunk

sys.path.append(str(Path(__file__).resolve().parent.parent))
from bench.web import serving

VALUES = np.random.default_rng(1).normal(size=(50, 70))
FILTERS = {
    "plain": {},
    "deflated": {"zlib": True, "shuffle": False},
    "shuffled": {"zlib": True, "shuffle": True},
    "summed": {"fletcher32": True},
    "all": {"zlib": True, "shuffle": True, "fletcher32": True},
}
TYPES = ["f8", "f4", "i2"]
ARRAYS = {f"{name}_{kind}": (100 * VALUES).astype(kind) for name in FILTERS for kind in TYPES}
ARRAYS |= {"y": np.arange(50.0), "sub/whole": VALUES, "sub/single": np.array(3, "i4")}

WRITE = """
import json
import numcodecs
from kerchunk.combine import MultiZarrToZarr
from kerchunk.hdf import SingleHdf5ToZarr

# Kerchunk 0.2.9 refuses fletcher32. This names it, in its place among HDF5's filters, and keeps
# the 4 bytes that Kerchunk goes on to cut from each chunk.
class WithFletcher(SingleHdf5ToZarr):
    def _decode_filters(self, dataset):
        if not dataset.fletcher32:
            return super()._decode_filters(dataset)
        shuffle = numcodecs.Shuffle(dataset.dtype.itemsize)
        codecs = {1: numcodecs.Zlib(), 2: shuffle, 3: numcodecs.Fletcher32()}
        pipeline = dataset.id.get_create_plist()
        return [codecs[pipeline.get_filter(i)[0]] for i in range(pipeline.get_nfilters())]

    def _storage_info(self, dataset):
        chunks = super()._storage_info(dataset)
        for chunk in chunks.values():
            chunk["size"] += 4 * dataset.fletcher32
        return chunks

def translate(file, url, **options):
    with open(file, "rb") as source:
        return WithFletcher(source, url, error="raise", **options).translate()

def save(name, references):
    with open(name, "w") as file:
        json.dump(references, file)

for name, url in URLS.items():
    save(name, translate("a.nc", url))
save("v0.json", translate("a.nc", URLS["v1.json"])["refs"])
save("inline.json", translate("a.nc", "nowhere.nc", inline_threshold=1 << 20))
days = [translate(f"day{i}.nc", f"day{i}.nc", inline_threshold=100) for i in range(2)]
save("days.json", MultiZarrToZarr(days, concat_dims=["time"]).translate())
"""


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("y", 50)
        file.createDimension("x", 70)
        file.createVariable("y", "f8", "y")[:] = ARRAYS["y"]
        for name, filters in FILTERS.items():
            for kind in TYPES:
                options = {"chunksizes": (15, 33), **filters}
                variable = file.createVariable(f"{name}_{kind}", kind, ("y", "x"), **options)
                variable[:] = ARRAYS[variable.name]
        sub = file.createGroup("sub")
        sub.createVariable("whole", "f8", ("y", "x"), contiguous=True)[:] = VALUES
        sub.createVariable("single", "i4")[...] = 3
        file.createVariable("sparse", "i4", "y", chunksizes=[10], fill_value=-9)[:10] = 1


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        yield bucket


@pytest.fixture(scope="module")
def home(tmp_path_factory, bucket):
    home = tmp_path_factory.mktemp("kerchunk")
    write_netcdf(home / "a.nc")
    for i in range(2):
        day = xr.Dataset({"temp": (("time", "y", "x"), [VALUES + i])}, {"time": [i + 1]})
        day.to_netcdf(home / f"day{i}.nc", encoding={"temp": {"zlib": True}})
    urls = {"v1.json": str(home / "a.nc"), "near.json": "a.nc", "s3.json": bucket.url("k/a.nc")}
    run_kerchunk(f"URLS = {urls}" + WRITE, home)
    text = (home / "v1.json").read_bytes()
    (home / "marked").write_bytes(b"\xef\xbb\xbf" + text)
    (home / "v1.json.gz").write_bytes(gzip.compress(text))
    bucket.upload(home, "k")
    return home


@pytest.mark.parametrize(
    "name", ["v0.json", "v1.json", "inline.json", "near.json", "marked", "v1.json.gz"]
)
def test_values(name, home, mount):
    mounted = mount(home / name)
    assert {"all_f8.npy", "sub"} <= set(os.listdir(mounted.path))
    assert_values(mounted, ARRAYS | {"sparse": [1] * 10 + [-9] * 40})


def test_combined_files(home, mount, cli):
    with xr.open_dataset(mount(home / "days.json").path / "group.nc") as days:
        np.testing.assert_array_equal(days.temp, [VALUES, VALUES + 1])
        np.testing.assert_array_equal(days.time, [1, 2])
    cli("verify", home / "days.json")


def test_on_s3(home, bucket, mount):
    for name in ("s3.json", "near.json"):
        assert_values(mount(bucket.url(f"k/{name}"), *bucket.flags), ARRAYS)
    assert_fails(mount(bucket.url("k/v1.json"), *bucket.flags), "all_f4", "--allow-references")
    assert_fails(mount(home / "s3.json", *bucket.flags), "all_f4", "--allow-references")
    allowed = ["--allow-references", bucket.url("k")]
    assert_values(mount(home / "s3.json", *bucket.flags, *allowed), ARRAYS)


def test_over_http(home, mount):
    with serving(home.parent) as server:
        mounted = mount(f"{server.url}/{home.name}/near.json")
        assert "all_f8.npy" in os.listdir(mounted.path)
        assert_values(mounted, ARRAYS)


def test_a_bad_file_is_not_fill(home, mount, tmp_path):
    mounted = mount(shutil.copy(home / "near.json", tmp_path))
    assert_fails(mounted, "plain_f8", "a.nc", "no such file")
    data = bytearray((home / "a.nc").read_bytes())
    (tmp_path / "a.nc").write_bytes(data[:1000])
    assert_fails(mounted, "plain_f4", "a.nc")
    _, offset, _ = json.loads((home / "near.json").read_text())["refs"]["summed_f4/0.0"]
    data[offset] ^= 1
    (tmp_path / "a.nc").write_bytes(data)
    assert_fails(mounted, "summed_f4", "letcher")


def test_references_that_are_made_again(home, mount, tmp_path):
    for name in ("days.json", "day0.nc", "day1.nc"):
        shutil.copy(home / name, tmp_path)
    mounted = mount(tmp_path / "days.json")
    assert_values(mounted, {"temp": [VALUES, VALUES + 1]})
    document = json.loads((home / "days.json").read_text())
    document["refs"]["temp/0.0.0"] = document["refs"]["temp/1.0.0"]
    (tmp_path / "days.json").write_text(json.dumps(document))
    assert_values(mounted, {"temp": [VALUES + 1, VALUES + 1]})


def test_refusals(home, cli, bucket, tmp_path):
    before = (home / "v1.json").read_bytes()
    for location in (home / "v1.json", bucket.url("k/s3.json")):
        for command in (
            ["mount", location, tmp_path, "--rw"],
            ["create", location, "new", "--shape", "2", "--dtype", "int8"],
        ):
            assert_refused(cli(*command, *bucket.flags, check=False), "Kerchunk", "read-only")
    assert (home / "v1.json").read_bytes() == before
    zarr.create_group(tmp_path / "plain")
    for location in (home / "v1.json", tmp_path / "plain"):
        assert_refused(cli("ls", location, "--ref", "main", check=False), "--ref", "Icechunk")


@pytest.mark.parametrize("kind", ["N5", "OCDBT", "Parquet"])
def test_other_formats_are_named(kind, home, cli, tmp_path):
    path, empty = tmp_path / "store", tmp_path / "mnt"
    empty.mkdir()
    if kind == "Parquet":
        code = "from kerchunk.df import refs_to_dataframe as save\n"
        code += f"import json; save(json.load(open('days.json')), '{path}')"
        run_kerchunk(code, home)
        assert_refused(cli("ls", next(path.rglob("*.parq")), check=False), kind)
    else:
        spec = {"driver": "n5", "kvstore": f"file://{path}/"}
        if kind == "OCDBT":
            spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": spec["kvstore"]}}
        ts.open(spec, create=True, shape=[4], dtype=ts.int8).result().write(1).result()
    with serving(tmp_path) as server:
        for flags in ([path], [path, "--rw"], [f"{server.url}/store"]):
            assert_refused(cli("mount", flags[0], empty, *flags[1:], check=False), kind)
