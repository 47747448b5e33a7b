"""A selection lies where the same part of the whole does, as GDAL, NCO and nibabel cut it."""

import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import rioxarray
import xarray as xr
import zarr
from test_rasters import CELLS, ROTATED, UTM, add, assert_same, gdal, reference, seen, spatial

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def window(source, *box):
    cut = source.with_name("cut.tif")
    gdal.Translate(str(cut), str(source), srcWin=list(box)).Close()
    return seen(cut)


@pytest.mark.parametrize("writer", ["gdal", "rioxarray", "no coordinates", "rotated", "spatial"])
def test_a_raster(writer, tmp_path, mount, cli):
    transform = ROTATED if writer == "rotated" else UTM
    source, store = reference(tmp_path / "a.tif", transform, "EPSG:32633", 7), tmp_path / "dem.zarr"
    y, x = "y", "x"
    if writer == "gdal":
        gdal.Translate(str(store), str(source), format="Zarr").Close()
        y, x = "Y", "X"
    elif writer == "spatial":
        group = zarr.create_group(store, attributes={"proj:code": "EPSG:32633"} | spatial(UTM))
        add(group, "dem", {}, fill=7)
        y, x = "row", "col"
    else:
        dem = rioxarray.open_rasterio(source, parse_coordinates=writer == "rioxarray")
        dem.squeeze(drop=True).to_dataset(name="dem").to_zarr(store, consolidated=False)
    want, path = window(source, 2, 1, 3, 3), mount(store).path
    names = [
        f"{path}/dem@1:,2:5.tif",
        f"{path}/dem@1:,2:5.nc",
        f"{path}/dem@{x}=2:5,{y}=1:.tiled.nc",
    ]
    names.append(f'NETCDF:"{path}/group@{x}=2:5,{y}=1:.nc":dem')
    if writer != "rotated":
        names.append(f"{path}/dem@{y}=5299960.0:5299990.0,{x}=400020.0:400050.0.tif")
    for name in names:
        assert_same(seen(name), want)

    # With a step, each cell keeps its centre.
    with gdal.Open(f"{path}/dem@1::2,::3.tif") as ds:
        assert np.array_equal(ds.ReadAsArray(), CELLS[1::2, ::3])
        got = gdal.ApplyGeoTransform(ds.GetGeoTransform(), 1.5, 1.5)
    assert got == pytest.approx(gdal.ApplyGeoTransform(transform, 3.5, 3.5), abs=1e-6)

    # Attributes that are passed on as they are must place the part too.
    cli("copy", store, tmp_path / "part.zarr", f"@{x}=2:5,{y}=1:")
    assert_same(seen(mount(tmp_path / "part.zarr").path / "dem.tif"), want)


def test_coordinates_mean_what_they_do_to_ncks(tmp_path, mount):
    coords = {"lat": np.linspace(90, -90, 19), "lon": np.arange(12, dtype="f4") * 0.1}
    values = np.arange(19 * 12.0).reshape(19, 12)
    xr.Dataset({"t": (("lat", "lon"), values)}, coords).to_zarr(tmp_path / "s", consolidated=False)
    path = mount(tmp_path / "s").path
    for keys in ["lat=48.1,lon=0.25:0.75", "lat=-25.0:40.0", "lat=15.0:,lon=:0.45", "lon=99.0"]:
        limits = [f"-d{key.replace('=', ',').replace(':', ',')}" for key in keys.split(",")]
        command = [f"{sys.prefix}/bin/ncks", "-O", *limits, path / "group.nc", tmp_path / "cut.nc"]
        subprocess.run(command, check=True, timeout=60)
        want = xr.load_dataset(tmp_path / "cut.nc")
        xr.testing.assert_equal(xr.load_dataset(path / f"group@{keys}.nc"), want)


def test_a_volume_and_its_pyramid(tmp_path, mount):
    volume = np.arange(6 * 40 * 64, dtype="u2").reshape(6, 40, 64)
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    levels = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [3, 2 << level, 1 << level]},
                {"type": "translation", "translation": [10, 20, 30]},
            ],
        }
        for level in (0, 1)
    ]
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": levels}]}
    group = zarr.create_group(tmp_path / "s", attributes={"ome": ome})
    group.create_array("0", data=volume, chunks=(2, 16, 16))
    group.create_array("1", data=volume[:, ::2, ::2], chunks=(2, 16, 16))
    path = mount(tmp_path / "s").path

    got = nibabel.load(path / "0@2:5,7::3,10:20.nii")
    want = nibabel.load(path / "0.nii").slicer[10:20, 7::3, 2:5]
    assert np.array_equal(got.dataobj, want.dataobj) and np.allclose(got.affine, want.affine)

    with gdal.Open(str(path / "group@z=4,y=8:24,x=32:.tif")) as ds:
        band = ds.GetRasterBand(1)
        assert np.array_equal(band.ReadAsArray(), volume[4, 8:24, 32:])
        assert np.array_equal(band.GetOverview(0).ReadAsArray(), volume[4, 8:24:2, 32::2])
    attributes = json.loads((path / "group@y=8:24.json").read_text())
    for level in attributes["ome"]["multiscales"][0]["datasets"]:
        assert level["coordinateTransformations"][1]["translation"] == [10, 36, 30]
