"""Read stores from a loopback server that delays every request, beside TensorStore; time mounts.

Each workload is streamed front to back by one reader of a cold mount, and read whole by TensorStore
at its best request limit; the median run of each counts. It is also read into a new array, and
again while 5% of the requests fail; every byte of those runs is checked. The exit status is 1 if
any byte is wrong; a missed target is only reported.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorstore as ts

from bench import memory
from bench.web import Server, serving
from bench.workloads import MIB, WORKLOADS, Dataset

# With chunks as small as those of `tiles`, requests cost more than bytes.
_WORKLOADS = WORKLOADS | {"tiles": replace(WORKLOADS["seed"], name="tiles", chunks=(200, 200))}
_RATE_TARGET = 0.9
_MOUNT_TARGET_SECONDS = 1.0
_FAILURE_RATE = 0.05
_REQUEST_LIMITS = (32, 128)  # 32 is TensorStore's default
_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


@contextmanager
def _slow_server(parent: str, delay: float) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir=parent) as root, serving(Path(root)) as server:
        server.delay = delay
        yield server


@contextmanager
def _mounted(binary: str, store: str) -> Iterator[tuple[Path, float]]:
    """Yield a mount with default flags, and the seconds that it took to make."""
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "mnt")
        path.mkdir()
        start = time.perf_counter()
        command = [binary, "mount", store, str(path), "--log-file", f"{home}/log"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SystemExit(done.stderr)
        try:
            yield path, time.perf_counter() - start
        finally:
            subprocess.run([binary, "unmount", path], check=True)


def _read_zarrfs(binary: str, url: str, data: Dataset, *, keep: bool) -> float:
    """Read in 1 MiB calls: into one buffer as `dd` does, or with `keep` into a new array."""
    with _mounted(binary, url) as (path, _), (path / "array.raw").open("rb", buffering=0) as file:
        memory.refresh(data.nbytes)
        start = time.perf_counter()
        values = np.empty(data.nbytes if keep else MIB, np.uint8)
        for offset in range(0, data.nbytes, MIB):
            count = file.readinto(values[offset if keep else 0 :][:MIB].data)
        seconds = time.perf_counter() - start
    data.check_bytes(*((values, 0) if keep else (values[:count], offset)))
    return seconds


def _read_tensorstore(url: str, data: Dataset, limit: int) -> float:
    spec = data.spec(data.store) | {
        "kvstore": {"driver": "http", "base_url": f"{url}/"},
        "context": {"http_request_concurrency": {"limit": limit}},
    }
    array = ts.open(spec).result()
    memory.refresh(data.nbytes)
    start = time.perf_counter()
    values = array.read().result()
    seconds = time.perf_counter() - start
    data.check_array(values)
    return seconds


def _compare(binary: str, server: Server, data: Dataset, repeats: int) -> None:
    url = f"{server.url}/{data.store.name}"
    runs = [
        [_read_zarrfs(binary, url, data, keep=keep) for keep in (False, True)]
        + [_read_tensorstore(url, data, limit) for limit in _REQUEST_LIMITS]
        for _ in range(repeats)
    ]
    medians = (statistics.median(seconds) for seconds in zip(*runs, strict=True))
    ours, kept, *theirs = (data.nbytes / 1e6 / seconds for seconds in medians)
    server.faults.clear()
    server.failure_rate = _FAILURE_RATE
    flaky = data.nbytes / 1e6 / _read_zarrfs(binary, url, data, keep=True)
    server.failure_rate = 0
    ratio = ours / max(theirs)
    print(
        f"{data.name:7} {data.nbytes / 1e6:5.0f} MB  zarrfs {ours:5.0f} MB/s  "
        f"TensorStore {max(theirs):5.0f} MB/s  {ratio:.2f}x {_verdict(ratio >= _RATE_TARGET)}  "
        f"at its default limit {theirs[0]:.0f} MB/s; "
        f"into a new array {kept:.0f} MB/s, {kept / max(theirs):.2f}x; "
        f"with {len(server.faults)} failed requests {flaky:.0f} MB/s, bytes right",
        flush=True,
    )


def _array(shape: list[int]) -> dict[str, object]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "uint8",
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1000] * len(shape)}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "bytes"}],
    }


def _write_node(directory: Path, metadata: dict[str, object]) -> None:
    directory.mkdir(parents=True)
    (directory / "zarr.json").write_text(json.dumps(metadata))


def make_large_stores(root: Path, arrays: int) -> dict[str, str]:
    """Write the metadata of two stores, and return their descriptions by name."""
    _write_node(root / "huge.zarr", _array([10**7, 10**6]))
    members = {f"a{n}": _array([1000]) for n in range(arrays)}
    copies = {"kind": "inline", "must_understand": False, "metadata": members}
    group = {"zarr_format": 3, "node_type": "group", "consolidated_metadata": copies}
    _write_node(root / "many.zarr", group)
    for name, metadata in members.items():
        _write_node(root / "many.zarr" / name, metadata)
    return {"huge.zarr": "one 10 TB array", "many.zarr": f"{arrays} arrays"}


def chunk_requests(server: Server) -> list[str]:
    """Return the requests that were not for metadata, Icechunk's included."""
    names = {*_METADATA, "repo", "ref.json"}
    return [key for key in server.requests if key.rpartition("/")[2] not in names]


def _time_mounts(binary: str, server: Server, arrays: int, repeats: int) -> None:
    for name, description in make_large_stores(server.root, arrays).items():
        for place, base in (("local", server.root), ("HTTP", server.url)):
            times = []
            for _ in range(repeats):
                with _mounted(binary, f"{base}/{name}") as (_path, seconds):
                    times.append(seconds)
            median = statistics.median(times)
            verdict = _verdict(median < _MOUNT_TARGET_SECONDS)
            print(f"mount {description}, {place}: {median:.2f} s {verdict}", flush=True)
    print(f"chunks requested by those mounts over HTTP: {len(chunk_requests(server))}")


def _verdict(met: bool) -> str:
    return "ok" if met else "MISSED"


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser("python -m bench.remote", description=__doc__)
    add = parser.add_argument
    add("--zarrfs", default=os.environ.get("ZARRFS_BIN", "zarrfs"), help="the binary to measure")
    add("--workloads", nargs="*", choices=_WORKLOADS, default=["tiles", "seed", "field", "volume"])
    add("--scale", type=float, default=1.0, help="fraction of the data")
    add("--delay", type=float, default=0.03, help="seconds added to a request (default: 0.03)")
    add("--repeats", type=int, default=5, help="runs of each measurement (default: 5)")
    add("--arrays", type=int, default=10_000, help="in the group whose mount is timed")
    add("--dir", default="/dev/shm", help="takes the workloads while they are measured")
    options = parser.parse_args()
    for name in options.workloads:
        with _slow_server(options.dir, options.delay) as server:
            data = Dataset(server.root, _WORKLOADS[name].scaled(options.scale))
            _compare(options.zarrfs, server, data, options.repeats)
    with _slow_server(options.dir, options.delay) as server:
        _time_mounts(options.zarrfs, server, options.arrays, options.repeats)


if __name__ == "__main__":
    main()
