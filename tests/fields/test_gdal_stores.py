"""Stores that GDAL wrote, with options spelled as they were typed, take writes that it reads."""

import numpy as np
import pytest
from osgeo import gdal

gdal.UseExceptions()

CELLS = np.arange(3500, dtype="i2").reshape(50, 70)
OPTIONS = [
    "COMPRESS=ZSTD",
    "COMPRESS=ZSTD ZSTD_CHECKSUM=on",
    "COMPRESS=BLOSC BLOSC_SHUFFLE=bit",
    "COMPRESS=BLOSC BLOSC_SHUFFLE=0 BLOSC_CNAME=zstd",
    "COMPRESS=LZMA LZMA_DELTA=2",
    "COMPRESS=LZ4",
    "COMPRESS=GZIP FILTER=DELTA",
    "FORMAT=ZARR_V3",
    "FORMAT=ZARR_V3 COMPRESS=GZIP CHUNK_MEMORY_LAYOUT=F",
    "FORMAT=ZARR_V3 COMPRESS=BLOSC BLOSC_SHUFFLE=BIT",
]


@pytest.mark.parametrize("options", OPTIONS)
def test_both_ways(mount, tmp_path, options):
    store, driver = tmp_path / "v.zarr", gdal.GetDriverByName("Zarr")
    with driver.Create(
        store, 70, 50, 1, gdal.GDT_Int16, ["BLOCKSIZE=32,32", *options.split()]
    ) as ds:
        ds.WriteArray(CELLS)
    with mount(store, "--rw") as mounted:
        np.testing.assert_array_equal(np.load(mounted.path / "v.npy"), CELLS)
        np.save(mounted.path / "v.npy", -CELLS)
    with gdal.Open(store) as ds:
        np.testing.assert_array_equal(ds.ReadAsArray(), -CELLS)
