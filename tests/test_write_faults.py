"""Full disks, killed daemons and rival writers."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from writing import (
    assert_no_leftovers,
    assert_stored,
    fails_with,
    kill_while_writing,
    make,
    sample,
    with_tensorstore,
)

LAYOUTS = {"chunks": {"chunks": (32, 100)}, "shards": {"chunks": (16, 50), "shards": (32, 100)}}
SHAPE = (256, 250)


@pytest.fixture
def small_disk(tmp_path):
    """Two MiB. Ask for it before `mount`, so that it outlives the daemon."""
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if subprocess.run(command, check=False).returncode != 0:
        pytest.skip("mounting a tmpfs needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def incompressible(shape):
    return np.random.default_rng(0).integers(0, 256, shape, "u1")


def resize(disk, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)


def test_full_disk_fails_fsync_and_close_until_there_is_room(small_disk, mount):
    new = incompressible((40, 100_000))
    make(small_disk / "a", np.ones_like(new), chunks=(1, 100_000))
    mounted = mount(small_disk, "--rw")
    raw = os.open(mounted.path / "a.raw", os.O_WRONLY)
    assert os.write(raw, new.tobytes()) == new.nbytes
    fails_with(errno.ENOSPC, os.fsync, raw)
    fails_with(errno.ENOSPC, os.close, os.dup(raw))
    fails_with(errno.ENOSPC, os.close, raw)
    rows = with_tensorstore(small_disk / "a")
    assert ((rows == 1).all(axis=1) | (rows == new).all(axis=1)).all()
    assert mounted.status()["unsaved"]

    resize(small_disk, "16m")
    mounted.unmount()
    assert_stored(small_disk / "a", new)
    assert_no_leftovers(small_disk)


@pytest.mark.parametrize("dirty", ["1M", "64M"])
@pytest.mark.parametrize("name", ["a", "new"])
def test_full_disk_makes_np_save_raise(small_disk, mount, name, dirty):
    new = incompressible((80, 100_000))
    make(small_disk / "a", np.ones_like(new), chunks=(1, 100_000))
    mounted = mount(small_disk, "--rw", "--dirty", dirty)
    with pytest.raises(OSError):
        np.save(mounted.path / f"{name}.npy", new)
    assert "no space left" in str(mounted.status()), "something other than the disk failed"
    assert mounted.unmount(check=False, force=True).returncode != 0
    assert not (small_disk / "new" / "zarr.json").exists()
    assert_no_leftovers(small_disk)


def test_full_scratch_fails_the_write_and_keeps_the_earlier_ones(small_disk, mount, tmp_path):
    new, store = incompressible((80, 100_000)), tmp_path / "store"
    make(store / "a", np.zeros_like(new), chunks=(80, 10_000))
    rows = 0
    with (
        mount(store, "--rw", "--dirty", "1M", "--scratch", small_disk) as mounted,
        open(mounted.path / "a.raw", "r+b", buffering=0) as raw,
        pytest.raises(OSError) as failure,
    ):
        while raw.write(new[rows]) == new[rows].nbytes:
            rows += 1
        raw.write(new[rows])
    assert failure.value.errno == errno.ENOSPC
    assert rows > 10
    np.testing.assert_array_equal(with_tensorstore(store / "a")[:rows], new[:rows])


class Rewriter(threading.Thread):
    """Writes base + 1, base + 2... over an array until its mount dies."""

    def __init__(self, path, base, generation):
        super().__init__()
        self.path, self.base, self.generation = path, base, generation
        self.synced = np.zeros(len(base), int)  # each row's generation at its last fsync
        self.writing = threading.Event()

    def run(self):
        with contextlib.suppress(OSError), open(self.path, "r+b", buffering=0) as raw:
            while True:
                self.generation += 1
                raw.seek(0)
                for start in range(0, len(self.base), 128):
                    data = (self.base[start : start + 128] + self.generation).tobytes()
                    for at in range(0, len(data), 20_001):
                        raw.write(data[at : at + 20_001])
                    self.writing.set()
                    os.fsync(raw.fileno())
                    self.synced[start : start + 128] = self.generation


def test_200_kills_leave_whole_chunks_and_all_that_was_synced(mount, tmp_path):
    store, at, rng = tmp_path / "store", tmp_path / "mnt", random.Random(0)
    at.mkdir()
    base = sample(SHAPE, "<i4")
    for name, layout in LAYOUTS.items():
        make(store / name, base, **layout)
    stored = {name: np.zeros(SHAPE, int) for name in LAYOUTS}
    mixed = synced = 0
    for kill in range(200):
        # Starting a GPU takes longer than a round.
        mounted = mount(store, "--rw", *(["--device", "cpu"] if kill % 20 else []), at=at)
        writers = {n: Rewriter(at / f"{n}.raw", base, int(stored[n].max())) for n in LAYOUTS}
        kill_while_writing(mounted, writers, rng)

        for name, writer in writers.items():
            now = with_tensorstore(store / name) - base
            for row, column in itertools.product(range(0, 256, 32), range(0, 250, 100)):
                assert np.ptp(now[row : row + 32, column : column + 100]) == 0, "torn"
            assert (now >= np.maximum(stored[name], writer.synced[:, None])).all(), "lost"
            assert now.max() <= writer.generation
            stored[name] = now
            mixed += np.ptp(now[:128]) > 0 or np.ptp(now[128:]) > 0
            synced += writer.synced.any()
    assert mixed, "no kill fell among the commits of a write"
    assert synced

    # What the dead left behind blocks nobody.
    with mount(store, "--rw", at=at):
        for name in LAYOUTS:
            base.tofile(at / f"{name}.raw")
    for name in LAYOUTS:
        assert_stored(store / name, base)
    assert_no_leftovers(store)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("slice_bytes", [64_000 - 7, 1003], ids=["quarters", "interleaved"])
def test_four_mounts_share_chunks(mount, tmp_path, layout, slice_bytes):
    make(tmp_path / "a", np.zeros(SHAPE, "<i4"), **LAYOUTS[layout])
    mounts = [mount(tmp_path, "--rw") for _ in range(4)]
    together = threading.Barrier(4, timeout=60)

    def write(rank, data):
        with open(mounts[rank].path / "a.raw", "r+b", buffering=0) as raw:
            together.wait()
            for at in range(rank * slice_bytes, len(data), 4 * slice_bytes):
                os.pwrite(raw.fileno(), data[at : at + slice_bytes], at)
            together.wait()

    for seed in range(6):
        want = sample(SHAPE, "<i4", seed)
        if seed % 2:
            want[:, :200] = 0  # chunks are removed while rivals merge with them
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4), [want.tobytes()] * 4))
        assert_stored(tmp_path / "a", want)
        for mounted in mounts:
            np.testing.assert_array_equal(np.load(mounted.path / "a.npy"), want)
    for mounted in mounts:
        mounted.unmount()
    assert_no_leftovers(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_readers_never_see_a_torn_chunk(mount, tmp_path, layout):
    base = sample((32, 100), "<i4")
    make(tmp_path / "a", base, **LAYOUTS[layout])
    chunk = tmp_path / "a" / "c" / "0" / "0"
    copy = zarr.open_array(shutil.copytree(tmp_path / "a", tmp_path / "copy"), mode="r")
    with mount(tmp_path, "--rw") as mounted, ThreadPoolExecutor(1) as pool:
        writes = pool.submit(
            lambda: [(base + n).tofile(mounted.path / "a.raw") for n in range(100)]
        )
        seen = set()
        while not writes.done():
            # One read of the whole object: zarr-python's ranged reads could span two versions.
            (tmp_path / "copy" / "c" / "0" / "0").write_bytes(chunk.read_bytes())
            (generation,) = np.unique(copy[...] - base)
            seen.add(generation)
        writes.result()
    assert len(seen) > 1
