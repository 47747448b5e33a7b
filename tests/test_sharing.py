"""A mount beside zarr-python, with real tools and real mappings."""

import os
import subprocess
import time

import numpy as np
import pytest
import zarr
from writing import assert_stored, make, sample


@pytest.fixture
def store(tmp_path):
    zarr.open_group(tmp_path / "store", mode="w")
    return tmp_path / "store"


@pytest.mark.parametrize("io", ["auto", "cached"])
def test_mapped_writers_may_share_pages(mount, store, io):
    want = sample((4, 300), "f4")
    array = make(store / "t", want, chunks=(1, 300))
    one, other = (mount(store, "--rw", "--io", io) for _ in range(2))
    mappings = [
        np.load(one.path / "t.npy", mmap_mode="r+"),
        np.load(other.path / "t.npy", mmap_mode="r+"),
        np.memmap(one.path / "t.raw", "f4", "r+", shape=want.shape),
    ]
    for seed in (1, 2):
        want = sample(want.shape, "f4", seed)
        for row, mapping in enumerate(mappings):
            mapping[row] = want[row]
        array[3] = want[3]
        for mapping in mappings:
            mapping.flush()
        assert_stored(store / "t", want)


def test_a_viewer_does_not_bring_old_bytes_back(mount, store):
    array = make(store / "t", np.ones(8 << 20, "u1"), chunks=(1 << 20,))
    m = mount(store, "--rw")
    viewer = np.memmap(m.path / "t.raw", "u1", "r")
    assert viewer[0] == 1
    array[:] = 2
    editor = np.memmap(m.path / "t.raw", "u1", "r+")
    assert viewer[0] == 2
    editor[0] += 10
    editor.flush()
    assert_stored(store / "t", np.r_[12, np.full((8 << 20) - 1, 2)].astype("u1"))


@pytest.mark.parametrize("axis", [0, 1])
def test_writes_outlast_an_append(mount, store, axis):
    want = sample((10, 10), "u1")
    array = make(store / "t", want, chunks=(4, 4), shards=(8, 8))
    with mount(store, "--rw") as m, open(m.path / "t.raw", "r+b", buffering=0) as out:
        want[8:] = 200
        os.pwrite(out.fileno(), want[8].tobytes(), 80)
        array.append(want, axis)
        grown = np.concatenate([want, want], axis)
        assert np.load(m.path / "t.npy").shape == grown.shape
        os.pwrite(out.fileno(), want[9].tobytes(), 90)
    assert_stored(store / "t", grown)


def test_a_repair_ends_a_truncation(mount, store):
    array = make(store / "t", np.ones(4000, "u1"), chunks=(1000,))
    with mount(store, "--rw") as m:
        (m.path / "t.raw").write_bytes(b"\2" * 1500)
        array[:] = 7
        command = ["dd", f"of={m.path}/t.raw", "bs=1", "seek=3990", "conv=notrunc", "status=none"]
        subprocess.run(command, input=b"\7", check=True)
    assert_stored(store / "t", np.full(4000, 7, "u1"))


@pytest.mark.parametrize("chunk", [1000, 1])
def test_backups_see_changed_data_and_tar_sees_none(mount, store, tmp_path, chunk):
    array = zarr.create_array(store / "t", shape=(5000,), chunks=(chunk,), dtype="u1")
    m = mount(store)
    for value in (1, 2):
        array[4999] = value
        subprocess.run(["rsync", "-a", f"{m.path}/", tmp_path / "copy"], check=True)
        assert np.load(tmp_path / "copy/t.npy")[4999] == value
        assert (tmp_path / "copy/group.nc").read_bytes() == (m.path / "group.nc").read_bytes()
        time.sleep(1.1)  # rsync compares whole seconds
    done = subprocess.run(["tar", "cf", tmp_path / "t.tar", "."], cwd=m.path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_cat_fails_when_its_array_is_removed(zarrfs_bin, store):
    make(store / "t", np.full(600 << 20, 5, "u1"), chunks=(1 << 20,))
    command = [zarrfs_bin, "cat", store, "t", "--device", "cpu", "--cache", "64M"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cat:
        cat.stdout.read(1)
        (store / "t").rename(store / "moved")
        rest = cat.stdout.read()
        assert b"gone" in cat.stderr.read()
    assert cat.returncode != 0
    assert rest.strip(b"\5") == b""
