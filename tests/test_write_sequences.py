"""Sequences of ordinary commands: saving and renaming, removing trees, adding to a dataset."""

import errno
import os
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
import zarr
from writing import assert_no_leftovers, assert_stored, eventually, fails_with, files, make, sample

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

OLD, NEW = sample((700, 500), "<i4", 1), sample((700, 500), "<i4", 2)


@pytest.mark.parametrize("order", ["C", "F"])
def test_save_then_rename(mount, tmp_path, order):
    make(tmp_path / "x", OLD, chunks=(100, 100), attributes={"units": "K"})
    document = files(tmp_path)["x/zarr.json"]
    with mount(tmp_path, "--rw") as mounted:
        (mounted.path / "g").mkdir()
        for name in ("x.npy", "g/y.npy"):
            np.save(mounted.path / "tmp.npy", NEW.copy(order))
            os.replace(mounted.path / "tmp.npy", mounted.path / name)
            np.testing.assert_array_equal(np.load(mounted.path / name), NEW)
            assert not (mounted.path / "tmp.npy").exists()
        os.replace(mounted.path / "g/y.npy", mounted.path / "z.npy")
        assert_stored(tmp_path / "x", NEW)
        assert_stored(tmp_path / "z", NEW)
    assert files(tmp_path)["x/zarr.json"] == document
    assert {name for name, _ in zarr.open_group(tmp_path).members(None)} == {"g", "x", "z"}
    assert_no_leftovers(tmp_path)


def test_a_rename_that_would_lose_something_is_refused(mount, tmp_path):
    make(tmp_path / "x", OLD[:5])
    with mount(tmp_path, "--rw", "--allow-delete") as mounted:
        old, new, free = (mounted.path / f"{name}.npy" for name in "xyz")
        np.save(new, NEW)
        fails_with(errno.EPERM, os.replace, old, free)
        fails_with(errno.EPERM, os.replace, new, mounted.path / "y.bak")
        fails_with(errno.EINVAL, os.replace, new, old)
        mapped = np.load(new, mmap_mode="r+")
        fails_with(errno.EBUSY, os.replace, new, free)
        del mapped
        zarr.open_array(tmp_path / "y").attrs["units"] = "K"
        fails_with(errno.EPERM, os.replace, new, free)
    assert_stored(tmp_path / "x", OLD[:5])
    assert_stored(tmp_path / "y", NEW)
    assert not (tmp_path / "z").exists()


def test_a_staged_file_does_not_hide_a_later_array(mount, tmp_path):
    mounted = mount(tmp_path, "--rw")
    (mounted.path / "x.raw").write_bytes(b"too early")
    make(tmp_path / "x", OLD)
    NEW.tofile(mounted.path / "x.raw")
    assert_stored(tmp_path / "x", NEW)
    assert (mounted.path / "_x.raw").read_bytes() == b"too early"
    (mounted.path / "_x.raw").unlink()
    mounted.unmount()


def test_a_file_that_was_moved_in_outlasts_the_mount(mount, tmp_path, tmp_path_factory):
    scratch, content = tmp_path_factory.mktemp("scratch"), bytes(1 << 20) + b"only" + bytes(9000)
    mounted = mount(tmp_path, "--rw", "--scratch", scratch)
    (mounted.path / "g").mkdir()
    (scratch / "run.h5").write_bytes(content)
    subprocess.run(["mv", scratch / "run.h5", mounted.path / "g"], check=True, timeout=60)
    done = mounted.unmount(check=False)
    (kept,) = scratch.glob("*/g/run.h5")
    assert kept.read_bytes() == content
    assert done.returncode != 0
    assert str(kept) in done.stderr


@pytest.mark.parametrize("tool", ["rm -r", "find", "rmtree"])
def test_removing_a_tree(mount, tmp_path, tool):
    root = zarr.create_group(tmp_path)
    group = root.create_group("g", attributes={"title": "gone"})
    group.create_array("labels", shape=(2,), dtype=str)[...] = np.array(["a", "b"])
    for parent in (root, group, group.create_group("h")):
        parent.create_array("x", data=OLD[:5])

    def remove(path):
        if tool == "rmtree":
            return shutil.rmtree(path)
        command = ["find", path, "-delete"] if tool == "find" else ["rm", "-r", path]
        return subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=60)

    before = files(tmp_path)
    with mount(tmp_path, "--rw") as mounted, pytest.raises((OSError, subprocess.SubprocessError)):
        remove(mounted.path / "g")
    assert files(tmp_path) == before
    with mount(tmp_path, "--rw", "--allow-delete") as mounted:
        remove(mounted.path / "g")
    assert sorted(os.listdir(tmp_path)) == ["x", "zarr.json"]
    assert_stored(tmp_path / "x", OLD[:5])


def test_a_listing_that_is_still_open_does_not_revive_a_deleted_array(mount, tmp_path):
    make(tmp_path / "x", OLD)
    with mount(tmp_path, "--rw", "--allow-delete") as mounted, os.scandir(mounted.path) as listing:
        next(listing)
        (mounted.path / "x.raw").unlink()
        fails_with(errno.ENOENT, (mounted.path / "x.json").read_bytes)
        np.save(mounted.path / "x.npy", NEW[:5])
    assert_stored(tmp_path / "x", NEW[:5])


@pytest.mark.parametrize("change", ["removed", "retyped"])
def test_an_open_file_does_not_read_what_took_its_arrays_place(mount, tmp_path, change):
    make(tmp_path / "x", OLD[:5])
    mounted = mount(tmp_path)
    with (mounted.path / "x.raw").open("rb") as file:
        shutil.rmtree(tmp_path / "x")
        if change == "retyped":
            make(tmp_path / "x", OLD[:5].astype("f4"))
        with pytest.raises(OSError) as failure:
            file.read()
    assert failure.value.errno in (errno.ESTALE, errno.EIO)
    assert "changed by another program" in mounted.log.read_text()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_still_opens_a_dataset_with_new_arrays(mount, cli, tmp_path, zarr_format):
    dataset = xr.Dataset({"t": (("y", "x"), OLD)}, coords={"x": np.arange(500)})
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, consolidated=True)
    added = {"mask": NEW % 2, "scalar": np.array(0.0), "cube": np.zeros((2, 3, 4), "f4")}
    with mount(tmp_path, "--rw") as mounted:
        for name, data in added.items():
            np.save(mounted.path / f"{name}.npy", data)
    cli("create", tmp_path, "made", "--shape", "7", "--dtype", "int16")
    for consolidated in (True, False):
        opened = xr.open_zarr(tmp_path, consolidated=consolidated)
        assert opened["t"].identical(dataset["t"])
        assert opened["mask"].dims == ("mask_dim_0", "mask_dim_1")
        for name, data in (added | {"made": np.zeros(7, "i2")}).items():
            np.testing.assert_array_equal(opened[name].values, data, strict=True)
    assert_stored(tmp_path / "mask", added["mask"])
    assert_no_leftovers(tmp_path)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_forked_writers_share_a_mapping(mount, tmp_path):
    want = np.arange(1, 5, dtype="u1").repeat(8192).reshape(4, -1)
    with mount(tmp_path, "--rw") as mounted:
        mapped = np.lib.format.open_memmap(mounted.path / "x.npy", "w+", want.dtype, want.shape)
        for row in range(4):
            if (child := os.fork()) == 0:
                mapped[row] = want[row]
                os._exit(0)
            os.waitpid(child, 0)
        del mapped
        eventually(lambda: assert_stored(tmp_path / "x", want))
