"""netCDF-C, NCO and xarray must see through the netCDF views what they see in the original."""

import re
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
formats = pytest.mark.parametrize("version", [2, 3])

CDL = """netcdf all {
dimensions: x = 3; n = 2; time = 2;
variables:
  float x(x); x:units = "m";
  int time(time); time:units = "hours since 2001-01-01";
  double alone; alone:tiny = 200UB; alone:vast = Infinityf; alone:big = 18446744073709551615ULL;
    alone:digits = "1.50"; alone:truth = "true"; alone:list = "[1,2]"; alone:none = "";
    string alone:words = "a", "b";
  short packed(time, x); packed:scale_factor = 0.5f; packed:add_offset = 1.f;
    packed:_FillValue = -5s; packed:valid_range = 0s, 100s;
  float albedo(x); albedo:valid_max = 0.7f;
  byte flags(x); flags:_Unsigned = "true"; flags:flag_masks = 1b, -128b;
  char letters(x, n);
  string names(n);
  :revision = "7"; :count = 7s;
data:
  x = 10, 20, 30; time = 0, 6; alone = 2.5; packed = 0, 1, _, 101, 4, 5; albedo = 0.25, 0.7, 0.75;
  flags = 1, -128, 0; letters = "ab", "c", ""; names = "Oslo", "Zürich";
group: inner {
  dimensions: n = 4;
  variables: int field(x, n); int single; :level = 1b;
  data: field = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12; single = 3;
  }
}
"""


def run(tool, *args):
    command = [tool if tool == "cdo" else f"{sys.prefix}/bin/{tool}", *map(str, args)]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


def contents(group, but=()):
    """Everything that netCDF4-python finds, with its type."""

    def attributes(owner):
        # The view spells out the fill value, which netCDF-C leaves unsaid if it is the default.
        names = set(owner.ncattrs()) - {"_FillValue"}
        values = {name: np.asarray(owner.getncattr(name)) for name in names}
        return {name: (value.dtype, value.tolist()) for name, value in values.items()}

    variables = {
        name: (v.dimensions, v.dtype, attributes(v), np.ma.asarray(v[...]).tolist())
        for name, v in group.variables.items()
        if name not in but
    }
    dimensions = {name: len(d) for name, d in group.dimensions.items()}
    groups = {name: contents(g) for name, g in group.groups.items()}
    return variables, dimensions, attributes(group), groups


def test_written_by_netcdf_c(tmp_path, mount):
    (tmp_path / "all.cdl").write_text(CDL)
    url = f"file://{tmp_path}/all.zarr#mode=nczarr,file"
    run("ncgen", "-4", "-o", url, tmp_path / "all.cdl")
    run("ncgen", "-4", "-o", tmp_path / "all.nc", tmp_path / "all.cdl")
    file = mount(tmp_path / "all.zarr").path / "group.nc"
    with netCDF4.Dataset(tmp_path / "all.nc") as want, netCDF4.Dataset(file) as got:
        assert contents(got) == contents(want)
    with netCDF4.Dataset(url) as want, netCDF4.Dataset(file) as got:
        # netCDF-C misreads its own text attributes if they look like a number or a boolean.
        assert contents(got, but={"alone", "flags"}) == contents(want, but={"alone", "flags"})
        assert got["packed"][:].mask.tolist() == [[False, False, True], [True, False, False]]
    assert "nczarr" not in run("ncdump", file).lower()
    for name in ("group.json", "inner/field.json"):
        assert "_nczarr" not in (file.parent / name).read_text()


@formats
def test_written_by_xarray(tmp_path, mount, version):
    """The same dataset as netCDF, where attributes have types, says what the store means."""
    f4, i2, i1 = np.float32, np.int16, np.int8
    variables = {
        "limited": (f4([0.1, 0.7, 0.8]), {"valid_range": f4([0.1, 0.7])}),
        "marked": (f4([1e20, 1, 2]), {"missing_value": f4([1e20, 2])}),
        "packed": (i2([1, 2, 300]), {"scale_factor": 0.1, "valid_max": i2(200)}),
        "whole": (f4([0.25, 1.5, 2]), {"scale_factor": f4(2), "add_offset": f4(0)}),
        "flags": (i1([1, 2, 4]), {"flag_values": i1([1, 2, 4]), "flag_meanings": "a b c"}),
        "unsigned": (i1([1, -56, -1]), {"_Unsigned": "true", "_FillValue": i1(-1)}),
    }
    ds = xr.Dataset({name: ("n", *parts) for name, parts in variables.items()})
    ds.to_netcdf(tmp_path / "a.nc")
    ds.to_zarr(tmp_path / "s", zarr_format=version, consolidated=False)
    file = mount(tmp_path / "s").path / "group.nc"
    with netCDF4.Dataset(tmp_path / "a.nc") as want, netCDF4.Dataset(file) as got:
        assert contents(got) == contents(want)


@formats
@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize(
    ("step", "units"), [("48h", "days"), ("6h", "hours"), ("90s", "seconds"), ("1500ms", "milli")]
)
def test_times(tmp_path, mount, version, encoded, step, units):
    count, unit = re.fullmatch(r"(\d+)(\w+)", step).groups()
    edges = np.datetime64("2021-03-01", "ns") + np.arange(4) * np.timedelta64(int(count), unit)
    arrays = {
        "time": (edges[:3], ["time"], {"bounds": "cells"}),
        "cells": (np.stack([edges[:3], edges[1:]], 1), ["time", "side"], {}),
        "a": (np.arange(6.0).reshape(3, 2), ["time", "side"], {}),
    }
    root = zarr.create_group(tmp_path, zarr_format=version)
    for name, (data, dims, attributes) in arrays.items():
        if encoded and name != "a":
            data = data.view("i8")
            attributes |= {"units": "nanoseconds since 1970-01-01"} if name == "time" else {}
        names = {"dimension_names": dims} if version == 3 else {}
        attributes |= {} if names else {"_ARRAY_DIMENSIONS": dims}
        root.create_array(name, data=data, attributes=attributes, **names)
    file = mount(tmp_path).path / "group.nc"

    with netCDF4.Dataset(file) as ds:
        assert ds["time"].units.startswith(units)
        for name in ("time", "cells"):
            dates = netCDF4.num2date(ds[name][:], ds["time"].units, only_use_cftime_datetimes=False)
            np.testing.assert_array_equal(np.array(dates, "M8[ns]"), arrays[name][0])
    with xr.open_dataset(file) as ds:
        np.testing.assert_array_equal(ds.cells, arrays["cells"][0])
    if units != "milli":  # These count whole seconds.
        stamps = [str(t) for t in edges[:3].astype("M8[s]")]
        assert run("cdo", "-s", "showtimestamp", file).split() == stamps
        later = run("ncks", "-H", "--trd", "-C", "-v", "a", "-d", f"time,{stamps[2]}", file)
        assert re.findall(r"a\[\d+\]=(\d)", later) == ["4", "5"]


def stored(path, ds, chunks):
    for name, variable in ds.items():
        ds[name].encoding["chunks"] = chunks[: variable.ndim]
    ds.to_zarr(path, consolidated=False)
    return path


@pytest.mark.parametrize("file", ["group.tiled.nc", "temp.tiled.nc"])
def test_nco_steps_along_time(tmp_path, mount, file):
    edges = xr.date_range("2001-01-01", periods=12, freq="6h").values
    temp = np.random.default_rng(0).normal(280, 5, (11, 7, 9)).astype("f4")
    temp[3, 2, 1] = np.nan
    ds = xr.Dataset(
        {
            "temp": (("time", "lat", "lon"), temp),
            "cells": (("time", "side"), np.stack([edges[:-1], edges[1:]], 1)),
        },
        {"time": ("time", edges[:-1], {"bounds": "cells"}), "lat": np.arange(7.0)},
    )
    ds.temp.encoding["_FillValue"] = -999.0
    for name in ("time", "cells"):
        ds[name].encoding = {"units": "nanoseconds since 2001-01-01", "dtype": "i8"}
    stored(tmp_path / "s/early", ds.isel(time=slice(5)), (3, 4, 5))
    stored(tmp_path / "s/late", ds.isel(time=slice(5, None)), (4, 7, 2))
    files = [mount(tmp_path / "s").path / part / file for part in ("early", "late")]

    run("ncrcat", *files, tmp_path / "joined.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "joined.nc"), ds)
    run("ncra", *files, tmp_path / "mean.nc")
    mean = xr.load_dataset(tmp_path / "mean.nc").temp[0]
    np.testing.assert_allclose(mean, ds.temp.mean("time"), rtol=1e-6)


@pytest.mark.parametrize("unit", ["ns", "s", "h"])
def test_ncrcat_keeps_the_hours_that_follow_a_midnight(tmp_path, mount, unit):
    times = np.array(["2001-01-01", "2001-01-01T06", "2001-01-01T13"], f"M8[{unit}]")
    root = zarr.create_group(tmp_path / "s")
    for name, part in {"early": times[:1], "late": times[1:]}.items():
        root.create_array(f"{name}/time", data=part, dimension_names=["time"])
    files = sorted(part / "group.tiled.nc" for part in mount(tmp_path / "s").path.glob("*/"))
    run("ncrcat", *files, tmp_path / "joined.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "joined.nc").time, times)


def test_nco_takes_strings_groups_and_several_times(tmp_path, mount):
    root = xr.Dataset(
        {
            "label": ("time", np.array(["a", "größe", ""], object)),
            "code": ("time", np.array([b"ab", b"c", b"def"])),
            "wide": (("time", "x"), np.arange(6.0).reshape(3, 2)),
        },
        {"time": [1.0, 2, 3]},
    )
    inner = xr.Dataset({"a": ("t", [1.0, 2, 4, 9]), "b": ("time", [3.0, 4, 8])})
    xr.DataTree.from_dict({"/": root, "/inner": inner}).to_zarr(tmp_path / "s", consolidated=False)
    file = mount(tmp_path / "s").path / "group.tiled.nc"

    run("ncrcat", file, file, tmp_path / "twice.nc")
    got = xr.load_dataset(tmp_path / "twice.nc")
    xr.testing.assert_equal(got, xr.concat([root, root], "time"))
    run("ncra", "-v", "wide,a,b", file, tmp_path / "mean.nc")
    with netCDF4.Dataset(tmp_path / "mean.nc") as f:
        means = [f[name][:].tolist() for name in ("wide", "inner/a", "inner/b")]
    assert means == [[[2, 3]], [4], [5]]


def test_ncra_refuses_what_it_would_average_wrongly(tmp_path, mount):
    ds = xr.Dataset({"a": (("station", "time"), np.ones((2, 3))), "b": ("time", [1.0, 2, 6])})
    mounted = mount(stored(tmp_path / "s", ds, (2, 2)))
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run("ncra", mounted.path / "group.tiled.nc", tmp_path / "all.nc")
    assert b"record dimension" in refusal.value.stdout + refusal.value.stderr
    run("ncra", mounted.path / "b.tiled.nc", tmp_path / "b.nc")
    assert xr.load_dataset(tmp_path / "b.nc").b.values.tolist() == [3]


@pytest.mark.parametrize(
    ("dims", "shape", "chunks"),
    [
        ("time lat lon", (48, 181, 360), (12, 31, 60)),
        ("time lat lon", (48, 181, 360), (48, 20, 20)),
        ("time level lat lon", (3, 7, 181, 360), (1, 7, 181, 360)),
    ],
)
def test_ncra_reads_and_decodes_the_array_once(tmp_path, mount, dims, shape, chunks):
    data = (np.arange(np.prod(shape)) % 65521).astype("f4").reshape(shape)
    mounted = mount(stored(tmp_path / "s", xr.Dataset({"a": (dims.split(), data)}), chunks))
    run("ncra", mounted.path / "a.tiled.nc", tmp_path / "mean.nc")
    got = xr.load_dataset(tmp_path / "mean.nc").a[0]
    np.testing.assert_allclose(got, data.mean(0, "f8"), rtol=1e-6)
    status = mounted.status()
    assert 0 < status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"] <= 1.5 * data.nbytes
    assert status["bytes_served"] < 3 * data.nbytes
