"""The daemon can always be killed, and a forced unmount frees whatever waits for it."""

import contextlib
import errno
import functools
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from test_cli_mount import ending, is_mounted

MIB = 2**20
PATIENCE = 60
MANY_CORES = {"GOMAXPROCS": "16"}
# The first read leaves pages locked on both sides of chunk 20's edge, for the scan to meet.
SCAN_INTO_A_STALLED_READ = """
import os, sys, threading
file = os.open(sys.argv[1], os.O_RDONLY)
threading.Thread(target=os.pread, args=(file, 128 << 10, (20 << 20) - (64 << 10))).start()
sys.stdin.read()
while os.read(file, 128 << 10):
    pass
"""


@pytest.fixture
def store(tmp_path):
    """An array of 256 chunks, none of them stored."""
    path = tmp_path / "store.zarr"
    (path / "a").mkdir(parents=True)
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    array = {"zarr_format": 2, "shape": [256 * MIB], "chunks": [MIB], "dtype": "|u1", "order": "C"}
    array |= {"fill_value": 9, "compressor": None, "filters": None, "dimension_separator": "."}
    (path / "a/.zarray").write_text(json.dumps(array))
    return path


@pytest.fixture
def stalling(store):
    """The URL of a server that never sends chunk 20, and the event of its being asked for."""
    asked, ended = threading.Event(), threading.Event()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith("/a/20"):
                asked.set()
                ended.wait()
            with contextlib.suppress(OSError):
                super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=store)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/", asked
        ended.set()
        server.shutdown()


def start_reading(path, *operands):
    command = ["dd", f"if={path}", "of=/dev/null", "bs=128k", *operands]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("way", ["kill", "force"])
def test_a_scan_that_meets_a_stalled_read_ends_with_the_daemon(stalling, mount, way):
    url, asked = stalling
    mounted = mount(url, "--io", "cached", env=MANY_CORES)
    command = [sys.executable, "-c", SCAN_INTO_A_STALLED_READ, mounted.path / "a.raw"]
    reader = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert asked.wait(PATIENCE)
    reader.stdin.close()
    wait_until(lambda: mounted.status()["bytes_served"] >= 8 * MIB)
    with ending(mounted.pid):
        if way == "kill":
            os.kill(mounted.pid, signal.SIGKILL)
        else:
            mounted.unmount(force=True)
    assert reader.wait(PATIENCE) == 1


def test_a_link_from_the_store_into_its_own_mount_is_an_error(store, mount):
    mounted = mount(store, "--rw")
    (store / "a/0").symlink_to(mounted.path / "a.raw")
    (store / "a/200").symlink_to(mounted.path / "a.json")
    (store / "loop").symlink_to(mounted.path)
    for chunk in (0, 200):
        reader = start_reading(mounted.path / "a.raw", f"skip={8 * chunk}", "count=1")
        assert reader.wait(PATIENCE) == 1
    assert "deadlock" in mounted.log.read_text()
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        os.listdir(mounted.path / "loop")
    assert "a.raw" in os.listdir(mounted.path)
    assert start_reading(mounted.path / "a.raw", "skip=800", "count=1").wait(PATIENCE) == 0
    mounted.unmount()


def test_force_frees_the_readers_of_a_daemon_that_does_not_answer(stalling, mount):
    url, asked = stalling
    mounted = mount(url)
    reader = start_reading(mounted.path / "a.raw")
    assert asked.wait(PATIENCE)
    with ending(mounted.pid):
        os.kill(mounted.pid, signal.SIGSTOP)
        try:
            wait_until(lambda: "stopped" in Path(f"/proc/{mounted.pid}/status").read_text())
            assert "does not answer" in mounted.unmount(force=True).stderr
            assert not is_mounted(mounted.path)
            assert reader.wait(PATIENCE) == 1
        finally:
            os.kill(mounted.pid, signal.SIGCONT)
