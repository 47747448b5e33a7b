"""What the netCDF views hold, as netCDF-C, libhdf5, xarray and CDO see it."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
CLIMATE = [
    "georust-gdal/cf_nasa_4326.zarr.zip",
    "netcdf-c/ref_oldformat.zarr",
    "netcdf-c/ref_power_901_constants_orig.zip",
    "netcdf-c/ref_quotes_orig.zip",
    "pizzarr/bcsd_v2.zarr",
    "pizzarr/bcsd_v3.zarr",
    "titiler/zarr_5d.zarr",
    "xcube/cube-level2.zarr",
]
OMITTED = "zarrfs_omitted"
ODD_NAMES = ["with space", "trailing ", "温度", "1st", "a:b;c", "q\"uo'te", "-x", "%s%n", "x" * 240]
BAD_NAMES = [" leading", "tab\there", "e\u0301", "x" * 241, "_nc4_non_coord_x"]

engines = pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
formats = pytest.mark.parametrize("version", ["v2", "v3"])
layouts = pytest.mark.parametrize("nc", ["nc", "tiled.nc"])


def climate():
    rng = np.random.default_rng(0)
    dims = ("time", "lat", "lon")
    temp = rng.normal(280, 5, (6, 4, 5)).astype("f4")
    temp[:, 1, 2] = np.nan
    ds = xr.Dataset(
        {
            "temp": (dims, temp, {"units": "K"}),
            "packed": (dims, temp.astype("f8")),
            "marked": (dims, temp),
            "count": (dims, rng.integers(0, 3, temp.shape, dtype="i4")),
        },
        coords={
            "time": pd.date_range("2001-01-01", periods=6),
            "lat": ("lat", [-30.0, -10, 10, 30], {"units": "degrees_north"}),
            "lon": ("lon", np.arange(5) * 72.0, {"units": "degrees_east"}),
        },
        attrs={"Conventions": "CF-1.8"},
    )
    ds.temp.encoding = {"_FillValue": -9999.0, "chunks": (4, 3, 2)}
    ds.packed.encoding = dict(dtype="i2", scale_factor=0.01, add_offset=280.0, _FillValue=-32768)  # noqa: C408
    ds.marked.encoding = {"missing_value": 1e20, "_FillValue": None}
    return ds


def every_type():
    words = ["", "a", "größe 😀"]
    ds = xr.Dataset(
        {
            t: ("n", np.array([0, 1, np.iinfo(t).max], t))
            for t in ["i1", "u1", "i2", "u4", "i8", "u8"]
        }
        | {
            "half": ("n", np.array([np.nan, 6e-8, -65504], "f2")),
            "flag": ("n", [True, False, True]),
            "bytes": ("n", np.array([b"", b"a", b"abcd"])),
            "unicode": ("n", np.array(words)),
            "objects": (("n", "station"), np.array([words, words[::-1]], object).T),
            "when": ("n", np.array(["1999-12-31T23:59:59.5", "NaT", "2100-01-01"], "M8[ns]")),
            "lasting": ("n", np.array([1, 90, 7200], "m8[s]").astype("m8[ns]")),
            "scalar": 2.5,
            "scalar_text": "alone",
            "empty": (("n", "none", "nothing"), np.zeros((3, 0, 0))),
            "big_endian": ("n", np.array([1, 2, 3], ">i4")),
        },
        coords={
            "station": ["Oslo", "Zürich"],
            "model": np.array(["one", "another"], object),
            "height": ("station", [23.0, 408.0]),
            "noleap": xr.date_range("2000-02-27", periods=3, calendar="noleap", use_cftime=True),
        },
    )
    ds.objects.encoding = {"chunks": (2, 1)}
    return ds


def many_attributes():
    attrs = {
        "empty": "",
        "letter": "K",
        "text": 'zwölf <&> "quoted"\nlines',
        "integer": -(2**62),
        "unsigned": 2**64 - 1,
        "real": 0.1,
        "nan": float("nan"),
        "flag": True,
        "mixed": [1, 2.5],
        "words": ["a", "", "größe"],
        "none": [],
        "a/b": 1,
    } | dict.fromkeys(ODD_NAMES, 7)
    large = attrs | {"history": "é" * 100_000, "table": list(range(20_000)), "names": ["n"] * 5000}
    numerous = {f"key{i}": i for i in range(1000)}
    variables = {"small": attrs, "large": large, "numerous": numerous}
    return xr.Dataset({name: ("x", [1, 2], a) for name, a in variables.items()}, attrs=large)


def odd_names():
    return xr.Dataset({name: (name[:100] + " d", [1, 2]) for name in ODD_NAMES})


def tree():
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset({"a": ("y", [1, 2])}, {"x": [10, 20, 30]}),
            "/one": xr.Dataset({"b": (("x", "z"), np.ones((3, 2)))}, {"z": [5, 6]}, {"k": "v"}),
            "/one/deep": xr.Dataset({"c": (("z", "y"), np.eye(2))}),
            "/two": xr.Dataset({"d": ("z", [1.0, 2, 3, 4])}),
        }
    )


def timed():
    """Every type along time, in chunks that overhang each axis."""
    ds = every_type().rename(n="time").drop_vars("noleap")
    ds["cube"] = (("time", "row", "column"), np.arange(3 * 25 * 17, dtype="i4").reshape(3, 25, -1))
    ds["words"] = (("time", "station"), np.array([["é", "😀😀"], ["", "ab"], ["c", "d"]]))
    for variable in ds.values():
        variable.encoding["chunks"] = (2, 3, 2)[: variable.ndim]
    return ds


DATASETS = {f.__name__: f for f in (climate, every_type, timed, many_attributes, odd_names)}


def add(group, name, data, dims=None, attributes=None, **options):
    """Write an array as a program other than xarray would."""
    data = np.asarray(data)
    attributes = dict(attributes or {})
    if group.metadata.zarr_format == 3:
        options["dimension_names"] = dims
    else:
        options.setdefault("fill_value", None)
        attributes |= {"_ARRAY_DIMENSIONS": dims} if dims else {}
    return group.create_array(name, data=data, attributes=attributes, **options)


def edit(document, **fields):
    document.write_text(json.dumps(json.loads(document.read_text()) | fields))


def write_by_hand(group):
    add(group, "x", [1, 2, 3], ["x"])
    add(group, "zeros", np.array([0, 1, 0], "i2"), ["x"], fill_value=0)
    add(group, "half", np.array([1, -2, 3], "f2"), ["x"], fill_value=-2)
    add(group, "dates", np.array(["2020-01-01", "NaT", "1960-01-01"], "M8[s]"), ["x"])
    add(group, "spans", np.array([1, -5, 7], "m8[ms]"), ["x"])
    add(group, "letters", np.array([[b"a", b"b"]] * 3), ["x", "letter"])
    add(group, "bytes", np.array([b"ab", b"?", b""]), ["x"], fill_value=b"?")
    add(group, "from_hdf5", np.ones((2, 3)), ["phony_dim_0", "phony_dim_1"])
    add(group, "y", np.ones((2, 3)), ["y", "x"])
    add(group, "z", np.ones(3), ["x"])
    add(group, "along_z", np.ones(4), ["z"])


def write_awkward(group, path):
    attributes = {"nested": {"a": [1, None]}, "CLASS": "x", "nul": "a\0b", "e\u0301": 1, "": 2}
    add(group, "good", [1.0, 2.0], ["x"], attributes | {"scale_factor": None, "vast": 10**30 + 1})
    add(group, "longer", [1, 2, 3], ["x"])
    add(group, "unnamed", np.eye(4))
    add(group, "converted", [1, 2], attributes={"_ARRAY_DIMENSIONS": ["x"]})
    add(group, "slashed", [1, 2], ["a/b"])
    add(group, "complex", [1j], ["c"])
    add(group, "records", np.zeros(2, "i2,f4"), ["x"])
    add(group, "unreadable", [1, 2], ["x"])
    edit(path / "unreadable/zarr.json", codecs=[{"name": "bytes"}, {"name": "no-such-codec"}])
    add(group, "brain", np.array([1.5, -3], ml_dtypes.bfloat16).view("u2"), ["x"])
    edit(path / "brain/zarr.json", data_type="bfloat16")
    for name in BAD_NAMES:
        add(group, name, [1, 2], ["x"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("netcdf")
    for version in (2, 3):
        path = root / f"v{version}"
        for name, make in DATASETS.items():
            make().to_zarr(path / name, zarr_format=version, consolidated=False)
        tree().to_zarr(path / "tree", zarr_format=version, consolidated=False)
        write_by_hand(zarr.create_group(path / "by_hand", zarr_format=version))
    write_awkward(zarr.create_group(root / "awkward"), root / "awkward")

    add(zarr.create_group(root / "crowd"), "v0", np.arange(3), ["x"])
    for i in range(1, 400):
        shutil.copytree(root / "crowd/v0", root / f"crowd/v{i}")
        edit(root / f"crowd/v{i}/zarr.json", attributes={"number": i})

    sparse = zarr.create_group(root / "sparse").create_array(
        "a",
        shape=(5000, 1000, 1000),
        chunks=(1, 1000, 1000),
        dtype="u2",
        dimension_names=list("tyx"),
    )
    sparse[0], sparse[-1, -1, -1] = 1, 4242
    return root


@pytest.fixture(scope="module")
def mounted(store, module_mount):
    return module_mount(store)


def run(*command):
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


def assert_same_as_zarr(file, store, engine, group=None):
    want = xr.open_zarr(store, group=group, consolidated=False, chunks=None).load()
    with xr.open_dataset(file, engine=engine, group=group) as got:
        xr.testing.assert_identical(got.load(), want)
    for name, variable in want.variables.items():
        if variable.dtype.kind in "biuf" and variable.dtype != "f2":
            assert got[name].dtype == variable.dtype.newbyteorder("="), name


@engines
@formats
@layouts
@pytest.mark.parametrize("name", [*DATASETS, "by_hand"])
def test_equals_open_zarr(store, mounted, name, nc, version, engine):
    file = mounted.path / version / name / f"group.{nc}"
    assert_same_as_zarr(file, store / version / name, engine)


@pytest.mark.parametrize(
    ("group", "nc", "engine"),
    [
        ("v2/climate", "nc", "h5netcdf"),
        ("v3/climate", "tiled.nc", "netcdf4"),
        ("v3/every_type", "nc", "netcdf4"),
        ("v2/timed", "tiled.nc", "h5netcdf"),
        ("v3/by_hand", "tiled.nc", "netcdf4"),
    ],
)
def test_each_array_alone(store, mounted, group, nc, engine):
    ds = xr.open_zarr(store / group, consolidated=False, chunks=None).load()
    for name in ds.data_vars:
        got = xr.load_dataset(mounted.path / group / f"{name}.{nc}", engine=engine)
        assert list(got.data_vars) == [name]
        assert got.attrs == ds.attrs
        # To xarray, y(y, x) and z(x) are coordinates of all arrays just for their names.
        xr.testing.assert_identical(got[name], ds[name].drop_vars(["y", "z"], errors="ignore"))


@layouts
def test_array_brings_what_places_it(tmp_path, mount, nc):
    root = zarr.create_group(tmp_path, attributes={"title": "all"})
    times = np.array([["2001-01-01", "2001-01-02T06"]], "M8[ns]")
    places = {"coordinates": "height lost sub ../x", "grid_mapping": "crs: x y rotated: lat"}
    add(root, "a", np.ones((1, 2, 3)), ["time", "y", "x"], places)
    add(root, "time", times[:, 0], ["time"], {"bounds": "cells"})
    add(root, "cells", times, ["time", "side"])
    add(root, "side", [0, 1], ["side"])
    add(root, "x", [1.0, 2, 3], ["x"], {"bounds": "x"})
    add(root, "lat", np.ones((2, 3)), ["y", "x"])
    for name in ("height", "crs", "rotated", "stranger", "group", "sub/b"):
        add(root, name, 2.0)
    mounted = mount(tmp_path)
    with netCDF4.Dataset(mounted.path / f"a.{nc}") as f:
        assert " ".join(sorted(f.variables)) == "a cells crs height lat rotated side time x"
        assert (f.groups, f.__dict__) == ({}, {"title": "all"})
        span = f["cells"][0, 1] - f["time"][0], f["time"].units.split()[0]
        assert span == {"nc": (30, "hours"), "tiled.nc": (30 * 3600, "seconds")}[nc]
    with netCDF4.Dataset(mounted.path / f"group.{nc}") as f:
        assert {"group", "stranger"} < set(f.variables)
    with netCDF4.Dataset(mounted.path / f"_group.{nc}") as f:
        assert list(f.variables) == ["group"]

    add(root, "lost", 3.0)
    root["x"].attrs["units"] = "m"
    with netCDF4.Dataset(mounted.path / f"a.{nc}") as f:
        assert (f["lost"][...], f["x"].units) == (3, "m")


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ([], "group.nc"),
        (["--views", "array.nc"], "a.nc"),
        (["--views", "tiled.nc"], "a.tiled.nc group.tiled.nc"),
    ],
)
def test_which_files_are_listed(tmp_path, mount, flags, names):
    root = zarr.create_group(tmp_path)
    add(root, "a", [1, 2])
    add(root, "complex", [1j])
    assert sorted(file.name for file in mount(tmp_path, *flags).path.glob("*.nc")) == names.split()


@engines
@formats
@layouts
def test_nested_groups(store, mounted, nc, version, engine):
    file = mounted.path / version / f"tree/group.{nc}"
    assert_same_as_zarr(file, store / version / "tree", engine, group="two")
    with xr.open_datatree(file, engine=engine) as got:
        xr.testing.assert_identical(got.load(), tree())


@engines
def test_many_variables(store, mounted, engine):
    assert_same_as_zarr(mounted.path / "crowd/group.nc", store / "crowd", engine)


@layouts
@pytest.mark.parametrize("directory", ["v2", "v3", "awkward", "crowd"])
def test_command_line_tools_read_everything(mounted, directory, nc):
    file = mounted.path / directory / f"group.{nc}"
    assert run("ncdump", file).endswith("}\n")
    assert "DIMENSION_SCALE" in run("h5dump", file)


@pytest.mark.parametrize("group", ["v2/climate", "v3/timed"])
def test_ncdump_prints_the_same_from_tiles(mounted, group):
    flat, tiled = (run("ncdump", mounted.path / group / f"group.{nc}") for nc in ("nc", "tiled.nc"))
    tiled, count = re.subn(r"time = UNLIMITED ; // \((\d+) currently\)", r"time = \1 ;", tiled)
    assert count == 1
    assert tiled.split()[2:] == flat.split()[2:]


@formats
def test_ncdump_shows_dimensions_and_times(mounted, version):
    text = run("ncdump", "-t", "-v", "time", mounted.path / version / "climate/group.nc")
    for line in ["float temp(time, lat, lon) ;", "temp:_FillValue = -9999.f ;", '"2001-01-06"']:
        assert line in text


@formats
def test_h5py(mounted, version):
    with h5py.File(mounted.path / version / "group.nc") as f:
        temp = f["climate/temp"]
        np.testing.assert_array_equal(temp, climate().temp.fillna(-9999))
        assert [d[0].name for d in temp.dims] == ["/climate/time", "/climate/lat", "/climate/lon"]
        assert temp.fillvalue == -9999
        assert len(f["many_attributes/numerous"].attrs) >= 1000


@formats
def test_netcdf4_masks_as_xarray_does(mounted, version):
    with netCDF4.Dataset(mounted.path / version / "climate/group.nc") as f:
        for name in ("temp", "packed", "marked"):
            np.testing.assert_array_equal(f[name][:].mask, climate().temp.isnull())
        assert not np.ma.is_masked(f["count"][:])


def cdo_time_mean(file, name, tmp_path):
    run("cdo", "-s", "-b", "F64", "timmean", f"-selname,{name}", file, tmp_path / f"{name}.nc")
    return xr.load_dataset(tmp_path / f"{name}.nc")[name].squeeze("time")


@formats
@pytest.mark.parametrize("name", ["temp", "packed", "marked", "count"])
@pytest.mark.parametrize("file", ["group.nc", "{}.tiled.nc"])
def test_cdo_time_mean(store, mounted, version, name, file, tmp_path):
    got = cdo_time_mean(mounted.path / version / "climate" / file.format(name), name, tmp_path)
    want = xr.open_zarr(store / version / "climate", consolidated=False)[name].mean("time")
    np.testing.assert_allclose(got, want, rtol=1e-6)


@engines
def test_what_cannot_be_shown_is_named(mounted, engine):
    ds = xr.load_dataset(mounted.path / "awkward/group.nc", engine=engine)
    assert {name: v.dims for name, v in ds.items()} == {
        "brain": ("x",),
        "converted": ("x",),
        "good": ("x",),
        "longer": ("x_3",),
        "slashed": ("dim_2",),
        "unnamed": ("dim_4", "dim_4_2"),
    }
    assert ds.brain.values.tolist() == [1.5, -3]
    assert ds.good.attrs == {"nested": '{"a":[1,null]}', "vast": str(10**30 + 1)}
    names = ["complex", "records", "no-such-codec", "longer", "leading", "tab", "CLASS", "nul"]
    for name in names:
        assert name in ds.attrs[OMITTED]
        assert name in mounted.log.read_text()


def decoded(mount):
    status = mount.status()
    return status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"]


@engines
def test_large_array_opens_without_decoding(mounted, engine):
    before = decoded(mounted)
    with xr.open_dataset(mounted.path / "sparse/group.nc", engine=engine) as ds:
        assert decoded(mounted) == before
        assert ds.a.nbytes > 2**32
        assert ds.a[-1, -1, -2:].values.tolist() == [0, 4242]


def test_damaged_chunk_fails_only_its_variable(tmp_path, mount):
    climate().to_zarr(tmp_path, consolidated=False)
    (tmp_path / "temp/c/0/0/0").write_bytes(b"damaged")
    with xr.open_dataset(mount(tmp_path).path / "group.nc") as ds:
        xr.testing.assert_identical(ds.marked, climate().marked)
        with pytest.raises(RuntimeError, match="HDF error"):
            ds.temp.load()


def test_open_file_keeps_the_unit_of_its_times(tmp_path, mount):
    """The two units have names of one length, so the file's size does not change."""
    times = np.array([0, 60], "M8[s]")
    array = add(zarr.create_group(tmp_path), "when", times, ["n"])
    file = mount(tmp_path).path / "group.nc"
    with netCDF4.Dataset(file) as old:
        assert old["when"].units.startswith("minutes")
        array[1] = np.datetime64(61, "s")
        with netCDF4.Dataset(file) as new:
            assert (new["when"].units.split()[0], new["when"][1]) == ("seconds", 61)
        assert old["when"][1] == 1


@pytest.mark.parametrize("file", ["group.nc", "array.nc", "array.tiled.nc"])
def test_store_that_is_one_array(tmp_path, mount, file):
    zarr.create_array(tmp_path, data=np.arange(3), dimension_names=["x"], attributes={"a": "b"})
    got = xr.load_dataset(mount(tmp_path).path / file)
    xr.testing.assert_identical(got, xr.Dataset({"array": ("x", np.arange(3), {"a": "b"})}))


if CORPUS.is_dir():

    @pytest.mark.parametrize("name", CLIMATE)
    def test_corpus(name, mount, tmp_path):
        store = CORPUS / name
        file = mount(store).path / "group.nc"
        if "bcsd_v3" in name:  # xarray needs a copy with the dimensions named in v3's way
            store = shutil.copytree(store, tmp_path / "copy")
            for document in store.glob("*/zarr.json"):
                attrs = json.loads(document.read_text())["attributes"]
                edit(document, dimension_names=attrs.pop("_ARRAY_DIMENSIONS"), attributes=attrs)
        if store.suffix == ".zip":
            with zipfile.ZipFile(store) as archive:
                archive.extractall(tmp_path)
            store = min(tmp_path.rglob(".zgroup"), key=lambda p: len(p.parts)).parent
        for engine in ("netcdf4", "h5netcdf"):
            assert_same_as_zarr(file, store, engine)
            assert_same_as_zarr(file.with_name("group.tiled.nc"), store, engine)
        assert run("ncdump", file).endswith("}\n")
        if "bcsd" in name:
            want = xr.open_zarr(store, consolidated=False).tas.mean("time")
            np.testing.assert_allclose(cdo_time_mean(file, "tas", tmp_path), want, rtol=1e-5)
