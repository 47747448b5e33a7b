"""Damaged, hostile, changing and unreachable stores never take a mount or its readers down."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import zarr
from stalling import stalling
from writing import eventually

MIB = 2**20
HEALTHY = np.arange(12, dtype="u1")


def zarray(**changes):
    document = {"zarr_format": 2, "shape": [12], "chunks": [4], "dtype": "|u1", "fill_value": 0}
    return json.dumps({**document, "order": "C", "compressor": None, "filters": None, **changes})


def put(store, objects):
    for key, content in objects.items():
        (store / key).parent.mkdir(parents=True, exist_ok=True)
        (store / key).write_bytes(content.encode() if isinstance(content, str) else content)


def memory(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(field + ":")[1].split()[0]) * 1024


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("healthy", data=HEALTHY, chunks=(4,), compressors=None)
    return path


def test_hostile_metadata_fails_its_array_alone(store, mount, cli):
    hostile = {
        "overflow": zarray(shape=[2**40, 2**40], chunks=[1, 1]),
        "exabyte_chunk": zarray(shape=[2**59], chunks=[2**59]),
        "negative": zarray(shape=[-1]),
        "zero_chunk": zarray(chunks=[0]),
        "dimensions": zarray(shape=[1] * 100_000, chunks=[1] * 100_000),
        "wide_type": zarray(dtype=f"|S{2**62}"),
        "deep": '{"shape":' + "[" * 1_000_000,
        "pickle": zarray(dtype="|O", filters=[{"id": "pickle"}]),
        "enormous": "",
    }
    put(store, {f"{name}/.zarray": text for name, text in hostile.items()})
    os.truncate(store / "enormous/.zarray", 2**40)
    mounted = mount(store)
    listing = {line.split()[0]: line for line in cli("ls", store).stdout.splitlines()}
    for name in hostile:
        assert json.loads((mounted.path / f"{name}.json").read_text())["error"]
        assert "cannot be read" in listing[name]
        assert cli("cat", store, name, check=False).returncode == 3
    assert (mounted.path / "healthy.raw").read_bytes() == HEALTHY.tobytes()
    assert memory(mounted.pid, "RssAnon") < 256 * MIB


def test_bombs_are_eio_for_their_chunk_alone(store, mount):
    deflate = zlib.compressobj(1)
    zstd_run = (2 | 2**17 << 3).to_bytes(3, "little") + b"x"
    bombs = {
        "zlib": b"".join(deflate.compress(bytes(MIB)) for _ in range(300)) + deflate.flush(),
        # A frame that claims an exabyte, and one that gives a gigabyte without saying so.
        "zstd": b"\x28\xb5\x2f\xfd\xc0\x38" + (2**60).to_bytes(8, "little") + zstd_run,
        "zstd.unsized": b"\x28\xb5\x2f\xfd\x00\x38" + zstd_run * 8192 + b"\x01\x00\x00",
        "lz4": (2**31 - 1).to_bytes(4, "little") + b"\x10x",
        "blosc": b"\x02\x01\x21\x01" + (2**31 - 99).to_bytes(4, "little") * 2 + b"\x14\0\0\0" * 2,
    }
    for name, bomb in bombs.items():
        meta = zarray(shape=[4 * MIB], chunks=[2 * MIB], compressor={"id": name.split(".")[0]})
        put(store, {f"{name}/.zarray": meta, f"{name}/1": bomb})
    mounted = mount(store)
    for name in bombs:
        with (mounted.path / f"{name}.raw").open("rb") as f:
            with pytest.raises(OSError) as failure:
                os.pread(f.fileno(), 10, 2 * MIB)
            assert failure.value.errno == errno.EIO
            assert os.pread(f.fileno(), 2 * MIB, 0) == bytes(2 * MIB)
        assert any(f'"{name}"' in error for error in mounted.status()["errors"])
        assert name in mounted.log.read_text()
    assert memory(mounted.pid, "VmHWM") < 256 * MIB


def test_memory_stays_within_the_budget(tmp_path, mount):
    chunk = np.random.default_rng(3).random((1000, 1000), dtype="f4")
    array = zarr.create_array(tmp_path / "a", shape=(200_000, 1000), chunks=chunk.shape, dtype="f4")
    array[:1000] = chunk
    for row in range(1, 200):
        (tmp_path / f"a/c/{row}").symlink_to("0")
    mounted = mount(tmp_path / "a", "--cache", "64M")
    with (mounted.path / "array.raw").open("rb") as f:
        assert sum(f.read(chunk.nbytes) == chunk.tobytes() for _ in range(200)) == 200
    assert mounted.status()["cache_bytes"] <= 64 * MIB
    assert memory(mounted.pid, "VmHWM") < (64 + 256) * MIB


def test_changes_show_at_the_next_open(store, mount):
    mounted = mount(store)
    npy = mounted.path / "healthy.npy"
    np.testing.assert_array_equal(np.load(npy), HEALTHY)
    array = zarr.open_array(store / "healthy")
    array[5] = 99
    assert np.load(npy)[5] == 99
    for length in (30, 7):
        array.resize((length,))
        np.testing.assert_array_equal(np.load(npy), array[:])
    other = np.linspace(0, 1, 600).reshape(20, 30)
    zarr.create_array(store / "healthy", data=other, zarr_format=2, overwrite=True)
    np.testing.assert_array_equal(np.load(npy), other)


def test_symlink_loops_end(store, mount, cli):
    (store / "itself").symlink_to("itself")
    for name in ("here", "again"):
        (store / name).symlink_to(".")
    (store / "plain").mkdir()
    (store / "plain/up").symlink_to("..")
    assert "healthy" in cli("ls", store).stdout
    assert "0 bad" in cli("verify", store, check=False).stdout
    mounted = mount(store)
    found = subprocess.run(["find", mounted.path], capture_output=True, timeout=60, check=False)
    assert b"/healthy.raw" in found.stdout
    with (mounted.path / "group.nc").open("rb") as f:
        assert f.read(4) == b"\x89HDF"


@pytest.fixture
def stalling_server(store):
    """Serves metadata, and never answers for a chunk. Yields its address and an event for that."""
    with stalling(store) as server:
        yield server.address, server.stalled


@pytest.mark.parametrize("io_mode", ["direct", "cached"])
def test_a_reader_of_a_dead_server_can_be_interrupted(stalling_server, mount, io_mode):
    address, stalled = stalling_server
    mounted = mount(f"http://{address}/healthy", "--io", io_mode)
    reader = subprocess.Popen(["cat", mounted.path / "array.raw"], stdout=subprocess.DEVNULL)
    with contextlib.ExitStack() as stack:
        stack.callback(reader.kill)
        assert stalled.wait(60)
        assert mounted.status()["bytes_fetched"] == 0
        reader.terminate()
        assert reader.wait(20) == -signal.SIGTERM
    mounted.unmount()


def test_credentials_stay_private(stalling_server, mount):
    address, _ = stalling_server
    mounted = mount(f"http://me:hunter2@{address}/healthy?token=hunter2", "--log-level", "debug")
    assert json.loads((mounted.path / "array.json").read_text())["shape"] == [12]
    places = [mounted.log, Path("/proc/mounts"), Path(f"/proc/{mounted.pid}/cmdline")]
    for text in [json.dumps(mounted.status()), *(place.read_text() for place in places)]:
        assert address in text
        assert "hunter2" not in text


def test_no_command_shows_credentials(stalling_server, zarrfs_bin, cli, tmp_path):
    address, _ = stalling_server
    url, path = f"http://me:hunter2@{address}/healthy?token=hunter2", tmp_path / "mnt"
    path.mkdir()
    command = [zarrfs_bin, "mount", "-f", url, path, f"--endpoint={url}", "--log-level", "debug"]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log) as daemon:
        try:
            eventually(lambda: cli("status", path))
            assert (path / "array.json").read_text()
            shown = Path(f"/proc/{daemon.pid}/cmdline").read_text()
        finally:
            daemon.terminate()
    mistakes = [[url], ["mount", url, path, url], ["mount", url, path, "--cache", url]]
    mistakes += [["mount", path, url], ["status", url], ["cat", path, url], ["ls", url + "%"]]
    said = [cli(*words, check=False).stderr for words in mistakes]
    assert address in shown
    for text in (shown, (tmp_path / "log").read_text(), *said):
        assert "hunter2" not in text


def test_a_mistyped_url_is_pointed_out(stalling_server, mount):
    address, _ = stalling_server
    assert "looks empty" in mount(f"http://{address}/typo").stderr
    assert "looks empty" not in mount(f"http://{address}/healthy").stderr
