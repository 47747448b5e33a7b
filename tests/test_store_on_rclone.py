"""Stores on a file system with poor semantics: an rclone mount, in each cache mode."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock
from types import SimpleNamespace
from zipfile import BadZipFile

import numpy as np
import pytest
import zarr
from writing import assert_no_leftovers, assert_stored, eventually, make, sample

pytestmark = pytest.mark.skipif(not shutil.which("rclone"), reason="needs rclone")
OLD = np.arange(1, 9, dtype="<i8")


@pytest.fixture(params=["off", "minimal", "writes", "full"])
def rclone(request, tmp_path):
    """`front` shows `back`, which holds the store `s` and its copy `s.zip`."""
    back, front, config = tmp_path / "back", tmp_path / "front", tmp_path / "rclone.conf"
    zarr.create_group(back / "s")
    make(back / "s/a", OLD, chunks=(4,))
    make(back / "s/sharded", OLD, chunks=(2,), shards=(8,))
    shutil.make_archive(back / "s", "zip", back / "s")
    front.mkdir()
    config.touch()
    command = ["rclone", "mount", back, front, "--config", config, "--vfs-write-back", "1s"]
    command += ["--cache-dir", tmp_path / "cache", "--vfs-cache-mode", request.param]

    def check_mounted():
        assert os.path.ismount(front)

    with open(tmp_path / "rclone.log", "w") as log, subprocess.Popen(command, stderr=log) as daemon:
        try:
            eventually(check_mounted)
            yield SimpleNamespace(back=back, front=front, mode=request.param)
        finally:
            subprocess.run(["fusermount3", "-uz", front], check=False)
            daemon.kill()


def once_uploaded(check):
    """With a cache, rclone stores a file some time after its close, and bit by bit."""

    def patient():
        try:
            check()
        except (OSError, RuntimeError, ValueError, BadZipFile) as error:
            raise AssertionError from error

    eventually(patient)


def assert_arrives(path, want):
    def check():
        assert_no_leftovers(path)
        assert_stored(path, want)

    once_uploaded(check)


def test_saves_land_and_read_back(rclone, mount):
    with mount(rclone.front / "s", "--rw") as mounted:
        for want in (OLD * 10, OLD * 0, OLD * 20, OLD * 30):
            for name in ("a", "sharded", "new"):
                np.save(mounted.path / f"{name}.npy", want)
                np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), want)
    for name in ("a", "sharded", "new"):
        assert_arrives(rclone.back / "s" / name, want)


def test_create(rclone, cli):
    cli("create", rclone.front / "made", "--shape", "3", "--dtype", "u1", "--fill", "4")
    assert_arrives(rclone.back / "made", np.full(3, 4, "u1"))


def test_saves_land_in_a_zip_file(rclone, mount):
    with mount(rclone.front / "s.zip", "--rw") as mounted:
        for name, want in (("a", OLD * 10), ("new", OLD * 20), ("a", OLD * 20)):
            np.save(mounted.path / f"{name}.npy", want)
            np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), want)

    def check():
        assert sorted(os.listdir(rclone.back)) == ["s", "s.zip"]
        with zarr.storage.ZipStore(rclone.back / "s.zip") as archive:
            stored = {name: a[:].tolist() for name, a in zarr.open(archive, mode="r").arrays()}
        assert stored == {"a": want.tolist(), "new": want.tolist(), "sharded": OLD.tolist()}

    once_uploaded(check)


def test_two_mounts_share_a_chunk(rclone, mount):
    # rclone's cache can fail a read that overlaps a rename over the file.
    turn = Lock() if rclone.mode in ("writes", "full") else nullcontext()

    def count(at, mounted):
        for value in range(100, 120):
            with turn, open(mounted.path / "a.raw", "r+b", buffering=0) as f:
                seen = np.frombuffer(f.read(), "<i8")
                assert seen[at] == (value - 1 if value > 100 else OLD[at])
                np.testing.assert_array_equal(seen[2:], OLD[2:])
                os.pwrite(f.fileno(), bytes([value]), 8 * at)

    mounts = [mount(rclone.front / "s", "--rw") for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, range(2), mounts))
    assert_arrives(rclone.back / "s/a", np.array([119, 119, *OLD[2:]], "<i8"))


def test_a_dead_writers_files_are_cleared(rclone, mount):
    for name in ("0.__lock", "0.__lock.__lock"):
        (rclone.back / "s/a/c" / name).touch()
        os.utime(rclone.back / "s/a/c" / name, (1e9, 1e9))
    with mount(rclone.front / "s", "--rw") as mounted:
        np.save(mounted.path / "a.npy", OLD * 10)
    assert_arrives(rclone.back / "s/a", OLD * 10)


def test_a_large_shard_is_edited_while_it_is_being_uploaded(rclone, mount):
    want = sample(1 << 20, "<i8")
    make(rclone.back / "s/large", want, chunks=(1 << 16,), shards=want.shape, compressors=None)
    with mount(rclone.front / "s", "--rw") as mounted:
        for at in (0, 1 << 19):
            want[at] = 200
            with open(mounted.path / "large.raw", "r+b", buffering=0) as f:
                os.pwrite(f.fileno(), bytes([200]), 8 * at)
        np.testing.assert_array_equal(np.load(mounted.path / "large.npy"), want)
    assert_arrives(rclone.back / "s/large", want)
