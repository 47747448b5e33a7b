"""Rasters: GDAL must see through group.nc and the GeoTIFFs what it sees in the original."""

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


def omitted(name):
    with gdal.Open(str(name)) as ds:
        return json.loads(ds.GetMetadataItem("TIFFTAG_IMAGEDESCRIPTION")).get("zarrfs_omitted", "")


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
    mounted = mount(store)
    for got in (through(mounted, "dem"), seen(mounted.path / "dem.tif")):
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
    mounted = mount(tmp_path / "s")
    assert_same(through(mounted, "dem"), seen(source))
    assert_same(seen(mounted.path / "dem.tif"), seen(source))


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
        if name == "projjson":
            assert "its CRS" in omitted(mounted.path / "projjson.tif")
            want = (*want[:2], None, want[3])
        assert_same(seen(mounted.path / f"{name}.tif"), want)
        assert_same(seen(mounted.path / f"of_{name}/dem.tif"), want)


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


def test_geotiff_has_any_crs(tmp_path, mount):
    odd = "+proj=lcc +lat_0=38 +lon_0=-97 +lat_1=33 +lat_2=45 +R=6371229"
    cases = [({"proj:code": c}, c) for c in ("EPSG:4269", "EPSG:7844", "EPSG:4647", "EPSG:3857")]
    cases.append(({"proj:code": "OGC:CRS84"}, "EPSG:4326"))
    for code in ("EPSG:4258", "EPSG:2263", "EPSG:7405", "ESRI:54009", odd):
        for form in ("WKT1", "WKT2"):
            wkt = crs(code).ExportToWkt([f"FORMAT={form}", "MULTILINE=YES"])
            cases.append(({"proj:wkt2": wkt}, code))
    root = zarr.create_group(tmp_path)
    for i, (attributes, _) in enumerate(cases):
        add(root, str(i), attributes | spatial(GLOBE))
    mounted = mount(tmp_path)
    for i, (attributes, code) in enumerate(cases):
        got = seen(mounted.path / f"{i}.tif")[2]
        assert got.IsSame(crs(code), ["IGNORE_DATA_AXIS_TO_SRS_AXIS_MAPPING=YES"]), attributes


def test_geotiff_has_a_band_for_each_time(tmp_path, mount):
    values = np.arange(5 * 40 * 70).reshape(5, 40, 70) / 2 + 10
    values[2, 3, 4] = np.nan
    lat, lon = (np.arange(40) / 10 + 45).astype("f4"), (np.arange(70) / 10 + 170).astype("f4")
    dims = ("time", "lat", "lon")
    ds = xr.Dataset({"t": (dims, values, {"units": "K"})}, {"lat": lat, "lon": lon})
    ds["turned"] = ds.t.transpose("lon", "time", "lat")
    packed = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -1}
    encoding = {name: packed | {"chunks": (2, 16, 33)} for name in ds}
    ds.to_zarr(tmp_path / "s", encoding=encoding, consolidated=False)
    mounted = mount(tmp_path / "s")
    for name in ds:
        with rioxarray.open_rasterio(mounted.path / f"{name}.tif", mask_and_scale=True) as got:
            np.testing.assert_array_equal(got, values)
            np.testing.assert_allclose(got.y, lat, atol=1e-4)
            np.testing.assert_allclose(got.x, lon, atol=1e-4)
            assert got.rio.crs is None and set(np.atleast_1d(got.attrs["units"])) == {"K"}

    lat[20] += 0.03
    zarr.open_array(tmp_path / "s/lat")[:] = lat
    with gdal.Open(str(mounted.path / "t.tif")) as got:
        assert got.GetGeoTransform(can_return_null=True) is None
    assert "evenly spaced" in omitted(mounted.path / "t.tif")


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("u1", 255),
        ("i8", -(2**63) + 1),
        ("u8", 2**64 - 1),
        ("f2", 0.1),
        ("f4", 1e20),
        ("f8", -np.inf),
    ],
)
def test_geotiff_masks_every_type(tmp_path, mount, dtype, nodata):
    cells = np.array([[1, nodata, 2]], dtype)
    zarr.create_array(tmp_path / "a", data=cells, fill_value=cells[0, 1], zarr_format=2)
    with gdal.Open(str(next(mount(tmp_path / "a").path.glob("*.npy")).with_suffix(".tif"))) as ds:
        np.testing.assert_array_equal(ds.ReadAsArray(), cells)
        assert ds.GetRasterBand(1).GetMaskBand().ReadAsArray().tolist() == [[255, 0, 255]]


@pytest.mark.parametrize("asset", ["{}", "{}/dem"])
def test_levels_are_overviews(tmp_path, mount, asset):
    cells, steps = np.arange(2 * 90 * 130, dtype="i2").reshape(2, 90, 130), (4, 1, 2)
    layout = [
        {"asset": asset.format(n)} | spatial((400000, 10 * n, 0, 5300000, 0, -10 * n))
        for n in steps
    ]
    attributes = {"multiscales": {"layout": layout}, "proj:code": "EPSG:32633"}
    root = zarr.create_group(
        tmp_path, attributes=attributes | {"spatial:dimensions": ["row", "col"]}
    )
    options = {"chunks": (1, 32, 32), "fill_value": 7, "dimension_names": ["band", "row", "col"]}
    for n in steps:
        root.create_array(f"{n}/dem", data=cells[:, ::n, ::n], **options)
    mounted = mount(tmp_path)
    assert "group.ome.tif" not in os.listdir(mounted.path)
    with gdal.Open(str(mounted.path / "group.tif")) as ds:
        assert (ds.GetGeoTransform(), ds.GetSpatialRef().GetAuthorityCode(None)) == (UTM, "32633")
        np.testing.assert_array_equal(ds.ReadAsArray(), cells)
        band = ds.GetRasterBand(2)
        assert band.GetOverviewCount() == 2
        for i, n in enumerate((2, 4)):
            np.testing.assert_array_equal(band.GetOverview(i).ReadAsArray(), cells[1, ::n, ::n])
            assert band.GetOverview(i).GetNoDataValue() == 7


@pytest.mark.parametrize("rows", ["1:3", "2"])
def test_a_selection_keeps_its_place(tmp_path, mount, rows):
    source = reference(tmp_path / "a.tif", UTM, "EPSG:32633", 7)
    dem = rioxarray.open_rasterio(source).squeeze(drop=True)
    dem.to_dataset(name="dem").to_zarr(tmp_path / "s", consolidated=False)
    window = [1, 1, 4, 2] if rows == "1:3" else [1, 2, 4, 1]
    gdal.Translate(str(tmp_path / "cut.tif"), str(source), srcWin=window).Close()
    got = seen(mount(tmp_path / "s").path / f"dem@y={rows},x=1:5.tif")
    assert_same(got, seen(tmp_path / "cut.tif"))
