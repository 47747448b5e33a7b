"""Rasters: GDAL must see through group.nc what it sees in the original."""

import json
import os
import sys

# What activating the environment would set. Nothing may be fetched or written beside a file.
os.environ |= {
    "PROJ_DATA": f"{sys.prefix}/share/proj",
    "GDAL_DATA": f"{sys.prefix}/share/gdal",
    "GDAL_DRIVER_PATH": f"{sys.prefix}/lib/gdalplugins",
    "PROJ_NETWORK": "OFF",
    "GDAL_PAM_ENABLED": "NO",
}

import numpy as np
import pytest
import rioxarray
import xarray as xr
import zarr
from osgeo import gdal, osr

gdal.UseExceptions()
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
formats = pytest.mark.parametrize("version", [2, 3])

CELLS = np.arange(24, dtype="i2").reshape(4, 6)
UTM = (400000, 10, 0, 5300000, 0, -10)
GLOBE = (-30, 0.5, 0, 60, 0, -0.25)
SOUTH_UP = (400000, 10, 0, 5300000, 0, 10)
ROTATED = (400000, 10, 1, 5300000, 2, -10)


def crs(code):
    reference = osr.SpatialReference()
    reference.SetFromUserInput(code)
    return reference


def seen(name):
    """What GDAL finds, with north up: its netCDF driver turns a raster that way."""
    with gdal.Open(str(name)) as ds:
        band, t = ds.GetRasterBand(1), list(ds.GetGeoTransform())
        cells, mask = ds.ReadAsArray(), band.GetMaskBand().ReadAsArray()
        if t[5] > 0:
            cells, mask, t[3], t[5] = cells[::-1], mask[::-1], t[3] + t[5] * len(cells), -t[5]
        reference = ds.GetSpatialRef()
        return cells.tolist(), t, reference and reference.Clone(), mask.tolist()


def assert_same(got, want):
    assert got[0] == want[0]
    assert got[1] == pytest.approx(want[1], abs=1e-6)
    if want[2] is None:
        assert got[2] is None
    else:
        assert got[2].IsSame(want[2], ["IGNORE_DATA_AXIS_TO_SRS_AXIS_MAPPING=YES"])
    assert got[3] == want[3]


def through(mounted, variable, directory="."):
    return seen(f'NETCDF:"{mounted.path / directory}/group.nc":{variable}')


def reference(path, transform, code, nodata=None):
    """Write CELLS as a GeoTIFF, which has no doubt about its meaning."""
    with gdal.GetDriverByName("GTiff").Create(str(path), 6, 4, 1, gdal.GDT_Int16) as ds:
        ds.SetGeoTransform(transform)
        if code:
            ds.SetSpatialRef(crs(code))
        if nodata is not None:
            ds.GetRasterBand(1).SetNoDataValue(nodata)
        ds.WriteArray(CELLS)
    return path


@formats
@pytest.mark.parametrize(
    ("transform", "code", "nodata"),
    [
        (UTM, "EPSG:32633", 7),
        (UTM, "EPSG:32633", 0),
        (GLOBE, "EPSG:4326", None),
        (SOUTH_UP, "+proj=laea +lat_0=52 +lon_0=11 +datum=WGS84", 7),
        (UTM, None, 7),
    ],
)
def test_written_by_gdal(tmp_path, mount, version, transform, code, nodata):
    source, store = reference(tmp_path / "a.tif", transform, code, nodata), tmp_path / "dem.zarr"
    options = [f"FORMAT=ZARR_V{version}"]
    gdal.Translate(str(store), str(source), format="Zarr", creationOptions=options).Close()
    got = through(mount(store), "dem")
    assert_same(got, seen(store))
    assert_same(got, seen(source))


@formats
@pytest.mark.parametrize("form", ["whole", "cut", "bare", "no coordinates", "rotated"])
def test_written_by_rioxarray(tmp_path, mount, version, form):
    transform = ROTATED if form == "rotated" else UTM
    source = reference(tmp_path / "a.tif", transform, "EPSG:32633", 7)
    dem = rioxarray.open_rasterio(source, parse_coordinates=form != "rotated").squeeze(drop=True)
    if form == "whole":
        dem = dem.rio.write_coordinate_system()
    elif form == "cut":  # which leaves GeoTransform stale
        dem = dem.rio.write_coordinate_system()[1:, 2:]
        source = tmp_path / "cut.tif"
        gdal.Translate(str(source), str(tmp_path / "a.tif"), srcWin=[2, 1, 4, 3]).Close()
    elif form == "no coordinates":
        dem = dem.drop_vars(["x", "y"])
    dem.to_dataset(name="dem").to_zarr(tmp_path / "s", zarr_format=version, consolidated=False)
    assert_same(through(mount(tmp_path / "s"), "dem"), seen(source))


def spatial(transform):
    x, a, b, y, d, e = transform
    return {"spatial:dimensions": ["row", "col"], "spatial:transform": [a, b, x, d, e, y]}


def add(group, name, attributes, fill=0):
    names = {"dimension_names": ["row", "col"]}
    if group.metadata.zarr_format == 2:
        attributes, names = attributes | {"_ARRAY_DIMENSIONS": ["row", "col"]}, {}
        fill = fill or None
    group.create_array(name, data=CELLS, attributes=attributes, fill_value=fill, **names)


@formats
def test_proj_and_spatial_conventions(tmp_path, mount, version):
    utm, odd = "EPSG:32633", "+proj=laea +lat_0=52 +lon_0=11 +datum=WGS84"
    code, wkt = {"proj:code": utm}, {"proj:wkt2": crs(utm).ExportToWkt(["FORMAT=WKT2"])}
    projjson = {"proj:projjson": json.loads(crs(odd).ExportToPROJJSON())}
    box = {"spatial:dimensions": ["row", "col"], "spatial:bbox": [400000, 5299960, 400060, 5300000]}
    nodes = spatial((400005, 10, 0, 5299995, 0, -10)) | {"spatial:registration": "node"}
    cases = {
        "code": (code | spatial(UTM), UTM, utm, 7),
        "wkt": (wkt | spatial(UTM), UTM, utm, 0),
        "projjson": (projjson | spatial(UTM), UTM, odd, 0),
        "globe": ({"proj:code": "EPSG:4326"} | spatial(GLOBE), GLOBE, "EPSG:4326", 0),
        "south_up": (code | spatial(SOUTH_UP), SOUTH_UP, utm, 0),
        "rotated": (wkt | spatial(ROTATED), ROTATED, utm, 0),
        "box": (code | box, UTM, utm, 0),
        "nodes": (code | nodes, UTM, utm, 0),
        "no_crs": (spatial(UTM), UTM, None, 0),
    }
    root = zarr.create_group(tmp_path / "s", zarr_format=version)
    for name, (attributes, _, _, fill) in cases.items():
        add(root, name, attributes, fill)
        add(root.create_group(f"of_{name}", attributes=attributes), "dem", {}, fill)
    mounted = mount(tmp_path / "s")
    for name, (_, transform, code, fill) in cases.items():
        want = seen(reference(tmp_path / f"{name}.tif", transform, code, fill or None))
        assert_same(through(mounted, name), want)
        assert_same(through(mounted, f"/of_{name}/dem"), want)
        assert_same(through(mounted, "dem", f"of_{name}"), want)


def test_levels_of_a_pyramid(tmp_path, mount):
    coarse = (400000, 20, 0, 5300000, 0, -20)
    layout = [{"asset": "fine"} | spatial(UTM), {"asset": "coarse"} | spatial(coarse)]
    attributes = {"multiscales": {"layout": layout}, "proj:code": "EPSG:32633"} | spatial(UTM)
    root = zarr.create_group(tmp_path / "s", attributes=attributes)
    for level in ("fine", "coarse"):
        add(root.create_group(level), "dem", {})
    mounted = mount(tmp_path / "s")
    want = seen(reference(tmp_path / "a.tif", coarse, "EPSG:32633"))
    assert_same(through(mounted, "dem", "coarse"), want)

    root.attrs["proj:code"] = "EPSG:32634"
    with xr.open_dataset(mounted.path / "coarse/group.nc") as ds:
        assert ds.col.values.tolist() == list(range(400010, 400120, 20))
    assert through(mounted, "dem", "coarse")[2].GetAuthorityCode(None) == "32634"
