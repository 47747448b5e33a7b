"""A request gives up only when its caller is being killed."""

import signal
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager

import pytest
from stalling import stalling
from writing import make, sample

DATA = sample(1 << 20, "u1")
# np.fromfile takes a failed read for a short one, and returns memory that it never filled.
READER = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Another thread would take the signals.
import numpy, resource, signal, sys, zlib
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
for number, interrupts in [(signal.SIGCHLD, False), (signal.SIGALRM, True)]:
    signal.signal(number, lambda *_: None)
    signal.siginterrupt(number, interrupts)
print(zlib.crc32(numpy.fromfile(sys.argv[1], "u1")))
"""
# Well under the time after which the mount gives up on a server, which ends any read.
PROMPTLY = 15


@pytest.fixture(params=["direct", "cached"])
def stalled_reader(request, mount, tmp_path):
    make(tmp_path / "a", DATA, chunks=(1 << 18,))

    @contextmanager
    def start():
        with stalling(tmp_path) as server:
            mounted = mount(f"http://{server.address}/a", "--io", request.param)
            command = [sys.executable, "-c", READER, mounted.path / "array.raw"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
                try:
                    assert server.stalled.wait(60)
                    yield reader, server
                finally:
                    reader.kill()
                    server.resume.set()
            assert mounted.status()["errors"] == []

    return start


def test_harmless_signals_leave_a_read_whole(stalled_reader):
    with stalled_reader() as (reader, server):
        for number in (signal.SIGCHLD, signal.SIGALRM, signal.SIGSTOP, signal.SIGCONT):
            reader.send_signal(number)
            time.sleep(0.4)  # a chance to give up
        assert reader.poll() is None, "the read did not wait through the signals"
        server.resume.set()
        assert int(reader.communicate(timeout=60)[0]) == zlib.crc32(DATA)


# In the kernel's own wait for a page, as on a disk, only SIGKILL is sure to be felt.
@pytest.mark.parametrize(
    ("stalled_reader", "fatal"),
    [
        ("cached", signal.SIGKILL),
        ("direct", signal.SIGKILL),
        ("direct", signal.SIGTERM),
        ("direct", signal.SIGQUIT),
    ],
    indirect=["stalled_reader"],
)
def test_a_kill_after_a_harmless_signal_ends_a_read(stalled_reader, fatal):
    with stalled_reader() as (reader, _):
        reader.send_signal(signal.SIGALRM)
        time.sleep(0.2)
        reader.send_signal(fatal)
        assert reader.wait(PROMPTLY) == -fatal
