"""Record stores as a released zarrfs writes them, and beside them the values that numpy gave it.

usage: python testdata/released/record.py BINARY testdata/released/NAME
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray

Array = NDArray[Any]

SHAPE = (23, 37)  # The last chunk of each axis is partial.
CHUNKS = ("--chunks", "16,20")
SHARDS = ("--chunks", "4,10", "--shards", "16,20")
CODECS = ["none", "zstd", "gzip", "zlib", "bz2", "lz4", "blosc:lz4:shuffle", "blosc:lz4hc"]
CODECS += ["blosc:zstd:bitshuffle", "blosc:zlib:noshuffle", "blosc:blosclz"]
TYPES = ["bool", "int8", "uint64", "float16", "complex64", "U3", "S3", "datetime64[s]"]
FILLS = {"nan": ("float32", "NaN", math.nan), "negative": (">i2", "-7", -7)}
# Layouts that zarrfs writes into but does not create.
FOREIGN: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "lzma": {"compressors": numcodecs.LZMA()},
        "delta": {"filters": [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)]},
        "fletcher32": {"compressors": numcodecs.Fletcher32()},
        "slashes": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    },
    3: {
        "crc32c": {"compressors": [{"name": "crc32c"}]},
        "index_first": {
            "chunks": (4, 10),
            "shards": {"shape": (16, 20), "index_location": "start"},
        },
    },
}


def values(dtype: str, salt: int, shape: tuple[int, ...] = SHAPE) -> Array:
    """Return elements that compress, with no two rows alike."""
    index = np.arange(math.prod(shape)).reshape(shape)
    numbers = (index * 7 + salt) % 101 + index // 300
    return np.asarray(numbers % 3 if dtype == "bool" else numbers).astype(dtype)


def plain(data: Array) -> Array:
    """Return data as a mount shows it."""
    return data.astype(data.dtype.newbyteorder("<"), order="C")


class Recorder:
    """Drives one binary in a directory, and notes what each array should hold."""

    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary, work
        self.stores, self.point = work / "stores", work / "mnt"
        self.expected: dict[str, Array] = {}
        self.stores.mkdir()
        self.point.mkdir()

    def run(self, *args: object) -> bytes:
        """Run a command that must succeed."""
        return subprocess.check_output([self.binary, *map(str, args)])

    @contextlib.contextmanager
    def mounted(self, store: str, *flags: str) -> Iterator[int]:
        """Mount a store for writing, and yield the daemon's process id."""
        common = ["--rw", "--device", "cpu", "--log-file", self.work / "log"]
        self.run("mount", self.stores / store, self.point, *common, *flags)
        try:
            yield json.loads(self.run("status", self.point, "--json"))["pid"]
        finally:
            self.run("unmount", self.point)

    def create(self, store: str, name: str, dtype: str, *flags: str) -> None:
        """Make an empty array."""
        shape = ",".join(map(str, SHAPE))
        self.run("create", self.stores / store, name, "--shape", shape, "--dtype", dtype, *flags)

    def save(self, store: str, name: str, data: Array) -> None:
        """Write a whole array through the mount."""
        np.save(self.point / f"{name}.npy", data)
        self.expected[f"{store}/{name}"] = plain(data)

    def directory(self, version: Any) -> None:
        """Record one store with every codec and layout of a format."""
        store = f"v{version}.zarr"
        root = zarr.open_group(self.stores / store, mode="w", zarr_format=version)
        for name, layout in FOREIGN[version].items():
            options: dict[str, Any] = {"chunks": (16, 20), **layout}
            root.create_array(f"foreign/{name}", shape=SHAPE, dtype="<i4", **options)
        zarr.consolidate_metadata(self.stores / store)

        whole = {f"foreign/{name}": "<i4" for name in FOREIGN[version]}
        for codec in CODECS:
            name = "codecs/" + codec.replace(":", "_")
            self.create(store, name, "<f4", *CHUNKS, "--codec", codec)
            whole[name] = "<f4"
        for dtype in TYPES:
            name = "types/" + dtype.partition("[")[0]
            self.create(store, name, dtype, *CHUNKS)
            whole[name] = dtype
        layouts = {"chunks": CHUNKS, "shards": SHARDS} if version == 3 else {"chunks": CHUNKS}
        for kind, flags in layouts.items():
            self.create(store, f"{kind}/full", "<u2", *flags)
            whole[f"{kind}/full"] = "<u2"
            for name, (dtype, fill, _) in FILLS.items():
                self.create(store, f"{kind}/{name}", dtype, *flags, f"--fill={fill}")

        with self.mounted(store, *CHUNKS, "--allow-delete"):
            for salt, (name, dtype) in enumerate(whole.items()):
                self.save(store, name, values(dtype, salt))
            for kind in layouts:
                for name, (dtype, _, value) in FILLS.items():
                    want = plain(np.full(SHAPE, value, dtype))
                    want[2, 3:30] = values(dtype, 1, (27,))
                    with (self.point / f"{kind}/{name}.raw").open("r+b") as raw:
                        raw.seek((2 * SHAPE[1] + 3) * want.itemsize)
                        raw.write(want[2, 3:30].tobytes())
                    self.expected[f"{store}/{kind}/{name}"] = want
            (self.point / "saved/deep/er").mkdir(parents=True)
            self.save(store, "saved/fortran", np.asfortranarray(values("<f8", 1)))
            self.save(store, "saved/deep/er/big_endian", values(">i4", 2))
            np.save(self.point / "saved/deleted.npy", values("u1", 3))
            (self.point / "saved/deleted.npy").unlink()
        with self.mounted(store):
            self.save(store, "saved/scalar", values("<f8", 4, ()))
            self.save(store, "saved/cube", values("<u2", 5, (5, 6, 7)))

    def archive(self, version: int) -> None:
        """Record a zip file that has been rewritten several times."""
        store = f"v{version}.zip"
        with zipfile.ZipFile(self.stores / store, "w") as archive:
            if version == 2:
                archive.writestr(".zgroup", '{"zarr_format": 2}')
            else:
                archive.writestr("zarr.json", '{"zarr_format": 3, "node_type": "group"}')
        with self.mounted(store, *(SHARDS if version == 3 else CHUNKS)):
            (self.point / "group").mkdir()
            for salt, name in enumerate(["a", "group/b", "a"]):
                self.save(store, name, values("<i4", salt))

    def crash(self, version: int) -> None:
        """Record what a kill leaves: half of the array `new`, and a lock file in `locked`."""
        store = f"killed_v{version}.zarr"
        layout = ["--chunks", ",".join(map(str, SHAPE)), "--format", str(version)]
        self.create(store, "locked", "<i4", *layout)
        new = self.stores / store / "new"
        lock = self.stores / store / "locked" / ("0.0.__lock" if version == 2 else "c/0/0.__lock")
        with self.mounted(store, "--chunks", "1,37") as pid, contextlib.suppress(OSError):
            np.save(self.work / "new.npy", values("<i4", 9))
            with (self.point / "new.npy").open("wb", buffering=0) as unfinished:
                unfinished.write((self.work / "new.npy").read_bytes()[:2000])
                while not (new / ("5.0" if version == 2 else "c/5/0")).exists():
                    time.sleep(0.01)
                self.save(store, "locked", values("<i4", 0))
                while not self.killed_while_writing(pid, lock):
                    self.save(store, "locked", values("<i4", 0))
        assert has_data(lock)
        claim = json.loads((new / ".zarrfs-claim").read_text())
        claim["process"] |= {
            "host": "example",
            "space": "boot pid:[1]",
            "pid": 1234,
            "started": "1",
        }
        claim["renewed"] = "2020-01-01T00:00:00Z"
        (new / ".zarrfs-claim").write_text(json.dumps(claim, separators=(",", ":")))

    def killed_while_writing(self, pid: int, lock: Path) -> bool:
        """Try to kill the daemon after it has written new content, and before the rename."""

        def write() -> None:
            with contextlib.suppress(OSError), (self.point / "locked.raw").open("r+b") as raw:
                raw.write(values("<i4", 50).tobytes())

        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive() and not has_data(lock):
            pass
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.2)  # for calls in progress to end
        caught = has_data(lock)
        os.kill(pid, signal.SIGKILL if caught else signal.SIGCONT)
        writer.join()
        return caught


def has_data(path: Path) -> bool:
    """Report whether a file exists and is not empty."""
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Leave out who recorded an entry, and when."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    """Write NAME.tar.xz and NAME.npz."""
    binary, name = sys.argv[1:]
    warnings.simplefilter("ignore")  # Consolidated metadata is not in the v3 specification.
    with tempfile.TemporaryDirectory() as work:
        recorder = Recorder(Path(binary).resolve(), Path(work))
        for version in (2, 3):
            recorder.directory(version)
            recorder.archive(version)
            recorder.crash(version)
        with tarfile.open(f"{name}.tar.xz", "w:xz") as archive:
            for store in sorted(recorder.stores.iterdir()):
                archive.add(store, store.name, filter=anonymous)
    expected: dict[str, Any] = recorder.expected
    np.savez_compressed(f"{name}.npz", **expected)


if __name__ == "__main__":
    main()
