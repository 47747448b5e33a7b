"""Damaged chunks and a killed GPU worker change no healthy byte, and never end the mount."""

import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr

ROWS, ROW = 48, 2**18
VALUES = np.random.default_rng(5).integers(0, 16, (ROWS, ROW), dtype="u1")


def cut(data, _):
    return data[: len(data) // 2]


def flip(data, row):
    at = len(data) * (1 + row) // (2 + ROWS)
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def make(path, compressor):
    options = {"chunks": (1, ROW), "zarr_format": 2, "compressors": compressor}
    zarr.create_array(path, data=VALUES, **options)
    return path


@pytest.mark.parametrize("damage", [cut, flip])
@pytest.mark.parametrize(
    ("compressor", "checksummed"),
    [
        (numcodecs.Zstd(checksum=True), True),
        (numcodecs.GZip(), True),
        (numcodecs.Zlib(), True),
        (numcodecs.Zstd(), False),
        (numcodecs.LZ4(), False),
        (numcodecs.Blosc("lz4", shuffle=2), False),
        (numcodecs.Blosc("zstd"), False),
    ],
    ids=str,
)
def test_damage_stays_in_its_chunk(tmp_path, mount, compressor, checksummed, damage):
    store, damaged = make(tmp_path / "a", compressor), range(5, ROWS, 11)
    for row in damaged:
        chunk = store / f"{row}.0"
        chunk.write_bytes(damage(chunk.read_bytes(), row))
    mounted = mount(store)
    with (mounted.path / "array.raw").open("rb") as f:
        for row in range(ROWS):
            try:
                got = os.pread(f.fileno(), ROW, row * ROW)
            except OSError as error:
                assert (error.errno, row in damaged) == (errno.EIO, True)
                assert f"{row}.0" in mounted.log.read_text()
            else:
                unseen = row in damaged and damage is flip and not checksummed
                assert unseen or got == VALUES[row].tobytes()
    assert mounted.status()["errors"] or (damage is flip and not checksummed)
    mounted.unmount()


def test_readers_outlive_a_killed_worker(tmp_path, mount):
    store = make(tmp_path / "a", numcodecs.Zstd())
    try:
        mounted = mount(store, "--device", "gpu", "--cache", "8M", "--io", "direct")
    except AssertionError as error:
        if "no usable GPU" not in str(error) or os.environ.get("ZARRFS_REQUIRE_GPU") == "1":
            raise
        pytest.skip(f"needs a GPU: {error}")

    def read_until(done):
        """Read the whole array again and again, until the GPU's status satisfies `done`."""
        give_up = time.monotonic() + 60
        while not done(status := mounted.status()["gpu"]):
            assert time.monotonic() < give_up, status
            assert (mounted.path / "array.raw").read_bytes() == VALUES.tobytes()
        return status

    def at_work(gpu):
        return gpu["state"] == "ready" and gpu["batches"] > batches and gpu["worker_pid"] != killed

    batches, killed = 0, None
    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read_until, lambda gpu: gpu["restarts"] >= 2) for _ in range(4)]
        for _ in range(2):
            gpu = read_until(at_work)
            batches, killed = gpu["batches"], gpu["worker_pid"]
            os.kill(killed, signal.SIGKILL)
        for reader in readers:
            reader.result()
    read_until(at_work)
    assert mounted.status()["errors"] == []
    mounted.unmount()
