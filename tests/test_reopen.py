"""A process that holds an HDF5 view open, and opens it again."""

import contextlib
import fcntl
import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

READERS = {
    "netCDF4": ("group.nc", netCDF4.Dataset, lambda file: file.title),
    "h5py-nc": ("group.nc", h5py.File, lambda file: file.attrs["title"].decode()),
    "h5py": ("group.h5", h5py.File, lambda file: file.attrs["title"]),
}
readers = pytest.mark.parametrize(("name", "open_file", "title_of"), READERS.values(), ids=READERS)
names = pytest.mark.parametrize("name", ["group.nc", "group.h5"])


@pytest.fixture(params=["dated", "undated"])
def group(request, tmp_path):
    group = zarr.open_group(tmp_path / "store", mode="w", attributes={"title": "old"})
    group.create_array("t", data=np.arange(4), chunks=(2,), dimension_names=["time"])
    if request.param == "undated":  # too many chunks to find the last change
        group.create_array("many", shape=(5000,), chunks=(1,), dtype="u1")
    return group


@readers
@pytest.mark.parametrize("io", ["direct", "cached"])
def test_each_open_sees_every_change(group, tmp_path, mount, io, name, open_file, title_of):
    path = mount(tmp_path / "store", "--io", io).path / name
    held = []

    def look():
        with ThreadPoolExecutor(1) as passing_thread:
            file = passing_thread.submit(open_file, path).result()
        held.append((file, file["t"]))  # An open dataset keeps its elements.
        return title_of(file), file["t"][:].tolist()

    try:
        assert look() == ("old", [0, 1, 2, 3])
        group["t"].append(np.array([4]))
        assert look() == ("old", [0, 1, 2, 3, 4])
        group.attrs["title"] = "new"
        assert look() == ("new", [0, 1, 2, 3, 4])
        for value in range(5, 10):
            group["t"][0] = value
            assert look() == ("new", [value, 1, 2, 3, 4])
        assert held[0][1][1:].tolist() == [1, 2, 3]
    finally:
        for file, _ in held:
            file.close()


@names
def test_a_write_through_the_mount_is_seen(group, tmp_path, mount, name):
    mounted = mount(tmp_path / "store", "--rw").path
    with h5py.File(mounted / name) as first, open(mounted / "t.raw", "r+b", buffering=0) as raw:
        held = first["t"]
        assert held[0] == 0
        raw.write(b"\7")
        with h5py.File(mounted / name) as second:
            assert second["t"][0] == 7


def exit_with_length(path):
    with h5py.File(path) as file:
        os._exit(len(file["t"]))


@names
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_sees_the_new_shape(group, tmp_path, mount, name):
    path = mount(tmp_path / "store").path / name
    with h5py.File(path):
        group["t"].append(np.array([4]))
        child = multiprocessing.get_context("fork").Process(target=exit_with_length, args=[path])
        child.start()
        child.join()
    assert child.exitcode == 5


@names
def test_others_see_the_usual_number_and_the_locks(group, tmp_path, mount, name):
    path = mount(tmp_path / "store").path / name
    usual = path.stat().st_ino
    with open(path) as first:
        fcntl.flock(first, fcntl.LOCK_EX)
        group["t"].append(np.array([4]))
        with open(path) as second:
            assert os.fstat(first.fileno()).st_ino == usual != os.fstat(second.fileno()).st_ino
            assert int(subprocess.check_output(["stat", "-c", "%i", path])) == usual
            subprocess.run(["cp", path, tmp_path / "copy"], check=True)
            with pytest.raises(BlockingIOError):
                fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)


@names
@pytest.mark.parametrize("group", ["dated"], indirect=True)
def test_an_unchanged_file_keeps_its_number(group, tmp_path, mount, name):
    path, other = (mount(tmp_path / "store").path / name for _ in range(2))
    time.sleep(0.05)  # the tick of the last change
    with open(path) as first, open(path) as second:
        assert {os.fstat(f.fileno()).st_ino for f in (first, second)} == {other.stat().st_ino}


def test_overwritten_strings_are_seen(group, tmp_path, mount):
    words = group.create_array("words", shape=(2,), dtype=str)
    path = mount(tmp_path / "store").path / "group.h5"
    with contextlib.ExitStack() as held:
        for want in (["a", "bc"], ["de", "f"], ["g" * 5000, ""]):
            words[:] = want
            assert held.enter_context(h5py.File(path))["words"].asstr()[:].tolist() == want
