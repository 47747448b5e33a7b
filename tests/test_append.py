"""Appends through real mounts, read back by other programs."""

import contextlib
import errno
import io
import itertools
import os
import random
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from buckets import new_bucket
from writing import (
    assert_no_leftovers,
    assert_stored,
    files,
    kill_while_writing,
    make,
    sample,
    with_tensorstore,
)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

GROW = ("--rw", "--allow-grow")
STEP = (30, 50)
LAYOUTS = {
    "v2": {"chunks": (4, 16, 32), "zarr_format": 2, "order": "F"},
    "v3": {"chunks": (4, 16, 32)},
    "shards": {"chunks": (2, 8, 16), "shards": (6, 16, 32)},
}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        yield bucket


class Place:
    """A local store, or a copy of it in a bucket."""

    def __init__(self, home, bucket):
        self.path, self._bucket = home / "store", bucket
        self._names = (home / f"copy{n}" for n in itertools.count())
        self._key = secrets.token_hex(4)

    def publish(self):
        """Return the words that mount it."""
        if not self._bucket:
            return [self.path]
        self._bucket.upload(self.path, self._key)
        return [self._bucket.url(self._key), *self._bucket.flags]

    def fetch(self):
        return self._bucket.download(self._key, next(self._names)) if self._bucket else self.path


@pytest.fixture(params=["directory", "s3"])
def place(request, tmp_path):
    return Place(tmp_path, request.getfixturevalue("bucket") if request.param == "s3" else None)


def cat(data, path, check=True):
    command = ["sh", "-c", 'cat >> "$0"', path]
    return subprocess.run(command, input=data, check=check, capture_output=True, timeout=120)


def header_of(array):
    np.save(saved := io.BytesIO(), array)
    return saved.getvalue()[: -array.nbytes]


def by_cat(file, data, old):
    cat(data[old:].tobytes(), file.with_suffix(".raw"))


def by_save(file, data, _):
    np.save(file, data)


def by_header(file, data, old):
    with open(file, "r+b") as npy:
        npy.seek(0, os.SEEK_END)
        npy.write(data[old:].tobytes())
        npy.seek(0)
        npy.write(header_of(data))


def by_tofile_and_header(file, data, old):
    with open(file, "ab") as npy:
        data[old:].tofile(npy)
    with open(file, "r+b") as npy:
        npy.write(header_of(data))


def by_memmap(file, data, old):
    mapped = np.memmap(file.with_suffix(".raw"), data.dtype, "r+", shape=data.shape)
    mapped[old:] = data[old:]
    mapped.flush()


WAYS = [by_cat, by_save, by_header, by_tofile_and_header, by_memmap]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_way_to_append_goes_over_what_a_shrink_left(mount, place, layout):
    data = sample((23, *STEP), "<f4")
    data[5:7] = 0  # the fill value
    array = make(place.path / "a", sample(data.shape, ">f4", seed=1), **LAYOUTS[layout])
    array[:5] = data[:5]
    zarr.core.sync.sync(array.async_array.resize((5, *STEP), delete_outside_chunks=False))
    with mount(*place.publish(), *GROW) as mounted:
        file = mounted.path / "a.npy"
        for way, (old, new) in zip(WAYS, itertools.pairwise([5, 7, 8, 17, 18, 22]), strict=True):
            way(file, data[:new], old)
            np.testing.assert_array_equal(np.load(file), data[:new])
        assert mounted.status()["errors"] == []
    assert_stored((stored := place.fetch()) / "a", data[:22])
    assert_no_leftovers(stored)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_consolidated_dataset_gains_a_day(mount, place, layout):
    temp = (("time", "y", "x"), sample((4, *STEP), "<f4"))
    days = xr.Dataset({"temp": temp}, {"time": xr.date_range("2024-01-01", periods=4)})
    chunking = {key: size for key, size in LAYOUTS[layout].items() if key in ("chunks", "shards")}
    encoding = {"temp": chunking | {"compressors": None}, "time": {"compressors": None}}
    version = LAYOUTS[layout].get("zarr_format", 3)
    days.isel(time=slice(3)).to_zarr(place.path, zarr_format=version, encoding=encoding)
    with mount(*place.publish(), *GROW) as mounted:
        cat(days.temp.values[3].tobytes(), mounted.path / "temp.raw")
        cat(np.int64(3).tobytes(), mounted.path / "time.raw")
        with xr.open_dataset(mounted.path / "group.nc", engine="netcdf4") as viewed:
            xr.testing.assert_equal(viewed, days)
    stored = place.fetch()
    xr.testing.assert_equal(xr.open_zarr(stored, consolidated=True, chunks=None), days)
    if version == 2:  # netCDF-C reads no other
        with netCDF4.Dataset(f"file://{stored}#mode=zarr,file") as read:
            np.testing.assert_array_equal(read["temp"][:], days.temp)


def test_netcdf_c_reads_its_own_store_after_an_append(mount, tmp_path):
    url, data = f"file://{tmp_path}/store#mode=nczarr,file", sample((4, 5), "<f4")
    with netCDF4.Dataset(url, "w") as made:
        made.createDimension("time", None)
        made.createDimension("x", 5)
        made.createVariable("temp", "f4", ("time", "x"), chunksizes=(2, 5))[:3] = data[:3]
    with mount(tmp_path / "store", *GROW) as mounted:
        cat(data[3].tobytes(), mounted.path / "temp.raw")
    with netCDF4.Dataset(url) as read:
        np.testing.assert_array_equal(read["temp"][:], data)


def test_an_empty_array_and_a_new_one_grow(mount, cli, tmp_path):
    store, data = tmp_path / "store", sample((3, *STEP), "<i2")
    cli("create", store, "empty", "--shape", "0,30,50", "--dtype", "int16")
    with mount(store, *GROW) as mounted:
        cat(data.tobytes(), mounted.path / "empty.raw")
        np.save(mounted.path / "new.npy", data[:1])
        by_header(mounted.path / "new.npy", data, 1)
    assert_stored(store / "empty", data)
    assert_stored(store / "new", data)


def test_what_is_refused_changes_nothing(mount, tmp_path):
    store, data = tmp_path / "store", sample((5, *STEP), "<i2")
    make(store / "a", data[:3], **LAYOUTS["v3"])
    before, added = files(store), data[3:].tobytes()
    with mount(store, "--rw") as mounted:
        assert b"File too large" in cat(added, mounted.path / "a.raw", check=False).stderr
        with pytest.raises(OSError):
            np.save(mounted.path / "a.npy", data)
        assert "--allow-grow" in mounted.log.read_text()

    mounted = mount(store, *GROW, "--scratch", tmp_path)
    assert b"Invalid argument" in cat(added[:-1], mounted.path / "a.raw", check=False).stderr
    np.testing.assert_array_equal(np.load(mounted.path / "a.npy"), data[:3])
    done = mounted.unmount(check=False)
    assert done.returncode == 8 and "the last step has 2999 of its 3000 bytes" in done.stderr
    assert next(tmp_path.glob("zarrfs-unsaved-*/a.raw.appended")).read_bytes() == added[:-1]
    assert files(store) == before


def numbered(*numbers):
    """Steps that each hold one number."""
    return np.broadcast_to(np.array(numbers, "<i4")[:, None, None], (len(numbers), *STEP)).copy()


def numbers_in(steps):
    assert not np.ptp(steps, axis=(1, 2)).any(), "a step is mixed"
    return steps[:, 0, 0].tolist()


@pytest.mark.parametrize("layout", ["v2", "shards"])
def test_rivals_on_two_mounts_lose_and_mix_nothing(mount, place, layout, tmp_path):
    make(place.path / "a", numbered(1), **LAYOUTS[layout])
    words = [*place.publish(), *GROW, "--scratch", tmp_path]
    paths = [mount(*words).path / "a.raw" for _ in range(2)]
    ended = threading.Event()

    def write(rank):
        landed, mode = [], "ab" if rank < 4 else "r+b"
        for number in range(100 * (rank + 1), 100 * (rank + 1) + 3):
            data = numbered(number, -number).tobytes()
            try:
                with open(paths[rank % 2], mode, buffering=0) as raw:
                    raw.seek(0, os.SEEK_END)
                    raw.write(data[:7001])
                    raw.write(data[7001:])
            except OSError as failure:
                assert mode == "r+b" and failure.errno in (errno.ESTALE, errno.EBUSY)
            else:
                landed.append(number)
        return landed

    def read():
        seen = []
        while not ended.wait(0.02):
            seen.append(numbers_in(np.load(paths[0].with_suffix(".npy"))))
        return seen

    with ThreadPoolExecutor(7) as pool:
        reader = pool.submit(read)
        try:
            landed = list(itertools.chain(*pool.map(write, range(6))))
        finally:
            ended.set()
    stored = numbers_in(with_tensorstore(place.fetch() / "a"))
    assert sorted(stored[1::2]) == landed and stored[2::2] == [-n for n in stored[1::2]]
    assert all(len(seen) % 2 and seen == stored[: len(seen)] for seen in reader.result())


def test_a_reader_of_the_same_file_sees_no_step_before_its_close(mount, tmp_path):
    make(tmp_path / "store/a", numbered(1), **LAYOUTS["v3"])
    with mount(tmp_path / "store", *GROW) as mounted:
        file = mounted.path / "a.raw"
        with open(file, "rb") as earlier:
            with open(file, "ab", buffering=0) as raw:
                raw.write(numbered(2).tobytes())
                assert earlier.read() == file.read_bytes() == numbered(1).tobytes()
            assert earlier.read() == b""
        assert file.read_bytes() == numbered(1, 2).tobytes()


class Appender(threading.Thread):
    """Appends three steps at a time until its mount dies. The last is all fill value."""

    def __init__(self, path, number):
        super().__init__()
        self.path, self.next, self.closed = path, number, []
        self.writing = threading.Event()

    def run(self):
        with contextlib.suppress(OSError):
            while True:
                with open(self.path, "ab", buffering=0) as raw:
                    raw.write(numbered(*self.steps()).tobytes())
                self.closed += self.steps()
                self.next += 1
                self.writing.set()

    def steps(self):
        return [self.next, -self.next, 0]


def test_kills_leave_the_old_shape_or_the_new(mount, place, tmp_path):
    at, rng = tmp_path / "mnt", random.Random(0)
    at.mkdir()
    for name, layout in LAYOUTS.items():
        make(place.path / name, numbered(1), **layout)
    words, stored = place.publish(), {name: [1] for name in LAYOUTS}
    for kill in range(1, 7):
        mounted = mount(*words, *GROW, "--device", "cpu", "--scratch", tmp_path, at=at)
        writers = {name: Appender(at / f"{name}.raw", 1000 * kill) for name in LAYOUTS}
        kill_while_writing(mounted, writers, rng)
        for name, writer in writers.items():
            stored[name].append((writer.closed, writer.steps()))

    # A dead daemon's last request may land until the next append, so the verdict waits for one.
    with mount(*words, *GROW, "--scratch", tmp_path, at=at):
        for name in LAYOUTS:
            cat(numbered(*[0] * 12).tobytes(), at / f"{name}.raw")
    final = place.fetch()
    for name, (first, *rounds) in stored.items():
        got, want = numbers_in(with_tensorstore(final / name)), [first]
        for closed, cut_short in rounds:
            want += closed + (cut_short if cut_short[0] in got else [])
        assert_stored(final / name, numbered(*want, *[0] * 12))
    assert not list(final.rglob(".zarrfs-claim"))
