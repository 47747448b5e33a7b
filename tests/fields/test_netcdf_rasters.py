"""GDAL must find a raster and its place in each netCDF view."""

import numpy as np
import pytest
import xarray as xr
from test_rasters import SOUTH_UP, UTM, assert_same, crs, gdal, reference, seen

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
files = pytest.mark.parametrize("file", ["dem.nc", "dem.tiled.nc", "group.tiled.nc"])


@files
@pytest.mark.parametrize("transform", [UTM, SOUTH_UP])
def test_written_by_gdal(tmp_path, mount, transform, file):
    source, store = reference(tmp_path / "a.tif", transform, "EPSG:32633", 7), tmp_path / "dem.zarr"
    gdal.Translate(
        str(store), str(source), format="Zarr", creationOptions=["BLOCKSIZE=3,4"]
    ).Close()
    assert_same(seen(mount(store).path / file), seen(source))


@files
def test_times_are_bands(tmp_path, mount, file):
    cells = np.arange(5 * 7 * 9, dtype="f4").reshape(5, 7, 9)
    coords = {
        "time": xr.date_range("2001-01-01", periods=5),
        "y": 5299995.0 - 10 * np.arange(7),
        "x": 400005.0 + 10 * np.arange(9),
    }
    ds = xr.Dataset({"dem": (list(coords), cells, {"grid_mapping": "crs"})}, coords)
    ds["crs"] = ((), 0, {"crs_wkt": crs("EPSG:32633").ExportToWkt()})
    ds.to_zarr(tmp_path, encoding={"dem": {"chunks": (2, 3, 4)}}, consolidated=False)
    with gdal.Open(str(mount(tmp_path).path / file)) as got:
        np.testing.assert_array_equal(got.ReadAsArray(), cells)
        assert got.GetGeoTransform() == UTM
        assert got.GetSpatialRef().GetAuthorityCode(None) == "32633"
