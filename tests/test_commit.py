"""Replacing a chunk beside TensorStore, and on a file system that dates files in seconds."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import tensorstore as ts
import zarr


def edit_under_a_lock_file(chunk, index, value):
    """As TensorStore's "lockfile" mode does, which older releases lack: it takes no fcntl lock."""
    while True:
        with suppress(FileExistsError), open(f"{chunk}.__lock", "xb", buffering=0) as lock:
            data = bytearray(chunk.read_bytes())
            data[index] = value
            lock.write(data)
            os.fsync(lock.fileno())
            os.rename(lock.name, chunk)
            return


def test_a_writer_with_lock_files_and_a_mount_write_one_chunk_together(mount, tmp_path):
    store, size = tmp_path / "s", 200
    zarr.create_array(store, shape=(size,), chunks=(size,), dtype="u1", compressors=None)[...] = 9
    file = mount(store, "--rw").path / "array.raw"

    def write_odd():
        for index in range(1, size, 2):
            edit_under_a_lock_file(store / "c/0", index, 2)

    with ThreadPoolExecutor() as pool:
        other = pool.submit(write_odd)
        for index in range(0, size, 2):
            with file.open("r+b") as opened:
                opened.seek(index)
                opened.write(b"\1")
        other.result()
    assert zarr.open_array(store, mode="r")[...].tolist() == [1, 2] * (size // 2)
    assert list(store.rglob("*.__lock")) == []


def has_unfinished_data(directory):
    try:
        return any(file.stat().st_size for file in directory.glob("*.__lock"))
    except FileNotFoundError:
        return False


def stop(pid):
    """Returns once no thread of the process runs."""
    os.kill(pid, signal.SIGSTOP)
    states = ["ps", "-L", "-o", "state=", "-p", str(pid)]
    while set(subprocess.check_output(states, text=True).split()) != {"T"}:
        pass


def kill_in_mid_write(mounted, size, chunks):
    """Writes until the daemon is caught between writing a shard and renaming it."""
    command = ["dd", "if=/dev/urandom", f"of={mounted.path}/array.raw", f"bs={size}", "count=1"]
    for _ in range(100):
        with subprocess.Popen([*command, "conv=notrunc", "status=none"]) as writer:
            while writer.poll() is None and not has_unfinished_data(chunks):
                pass
            stop(mounted.pid)
            caught = has_unfinished_data(chunks)
            os.kill(mounted.pid, signal.SIGKILL if caught else signal.SIGCONT)
        if caught:
            return
    pytest.fail("no write was caught")


@pytest.mark.parametrize("successor", ["tensorstore", "zarrfs"])
def test_a_killed_writer_leaves_nothing_in_the_way(mount, tmp_path, successor):
    store, size = tmp_path / "s", 16 << 20
    array = zarr.create_array(store, shape=(size,), chunks=(1 << 20,), shards=(size,), dtype="u1")
    (store / "c").mkdir()
    kill_in_mid_write(mount(store, "--rw"), size, store / "c")
    want = np.full(size, 3, "u1")
    if successor == "tensorstore":
        ts.open({"driver": "zarr3", "kvstore": f"file://{store}/"}).result().write(want).result()
    else:
        (mount(store, "--rw").path / "array.raw").write_bytes(want.tobytes())
        assert os.listdir(store / "c") == ["0"]
    np.testing.assert_array_equal(array[...], want)


@pytest.fixture
def coarse_disk(tmp_path):
    """ext4 with inodes too small for fractions of a second."""
    if os.geteuid() != 0:
        pytest.skip("mounting an image needs root")
    image, disk = tmp_path / "image", tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-I", "128", image, "16M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_writes_within_one_second_are_told_apart(coarse_disk, mount):
    store = coarse_disk / "s"
    array = zarr.create_array(store, shape=(2,), chunks=(2,), dtype="u1", compressors=None)
    array[...] = 99
    file = mount(store, "--rw").path / "array.raw"
    for value in range(1, 20):
        (store / "c/0").write_bytes(bytes([value, 0]))
        assert file.read_bytes() == bytes([value, 0])
        array[...] = 99  # the second rename brings the first inode number back
        array[...] = value
        assert file.read_bytes() == bytes([value, value])
        with file.open("r+b") as opened:
            opened.write(b"\xff")
        assert array[...].tolist() == [255, value]
