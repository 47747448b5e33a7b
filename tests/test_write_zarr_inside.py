"""A Zarr library that is pointed into a mount fails, since it would store nothing."""

import errno
import os
import subprocess

import numpy as np
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from writing import METADATA, fails_with, make

DATA = np.arange(9.0) + 1
REASON = "a Zarr store cannot be written inside a mount"


def with_zarr(path, zarr_format):
    zarr.create_array(path, data=DATA, zarr_format=zarr_format)


def with_zarr_group(path, zarr_format):
    zarr.open_group(path, mode="a", zarr_format=zarr_format)["t"] = DATA


def with_xarray(path, zarr_format):
    xr.Dataset({"t": ("x", DATA)}).to_zarr(path, zarr_format=zarr_format, mode="a")


def with_tensorstore(path, zarr_format):
    spec = {"driver": {2: "zarr", 3: "zarr3"}[zarr_format], "kvstore": f"file://{path}/"}
    array = ts.open(spec, create=True, dtype=DATA.dtype, shape=DATA.shape).result()
    array.write(DATA).result()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("write", [with_zarr, with_zarr_group, with_xarray, with_tensorstore])
def test_a_library_is_refused(mount, tmp_path, write, zarr_format):
    mounted = mount(tmp_path, "--rw")
    with pytest.raises((PermissionError, ValueError), match="not permitted"):
        write(mounted.path / "new.zarr", zarr_format)
    assert REASON in mounted.log.read_text()
    assert list(zarr.open_group(tmp_path / "new.zarr", mode="r").members()) == []
    mounted.unmount()


def test_no_call_makes_a_metadata_name(mount, tmp_path):
    mounted = mount(tmp_path, "--rw")
    staged = mounted.path / "staged"
    staged.write_text("{}")
    for name in METADATA:
        fails_with(errno.EPERM, open, mounted.path / name, "w")
        fails_with(errno.EPERM, os.rename, staged, mounted.path / name)
        fails_with(errno.EPERM, os.link, staged, mounted.path / name)
        fails_with(errno.EINVAL, os.mkdir, mounted.path / name)
    fails_with(errno.EOPNOTSUPP, os.link, staged, mounted.path / "other")
    assert staged.read_text() == "{}"
    staged.unlink()
    assert os.listdir(tmp_path) == ["zarr.json"]


def test_moving_a_store_in_keeps_the_original(mount, tmp_path):
    make(tmp_path / "a", DATA)
    (tmp_path / "s").mkdir()
    mounted = mount(tmp_path / "s", "--rw")
    assert subprocess.run(["mv", tmp_path / "a", mounted.path], check=False).returncode != 0
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a", mode="r"), DATA)
