"""A mount's life: starting, being found, logging and ending."""

import contextlib
import json
import mmap
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import zarr

AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="mount and umount need root")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.zarr"
    zarr.open_group(path, mode="w").create_array("a", data=np.ones(8192, "u1"), chunks=(1000,))
    return path


@pytest.fixture
def point(tmp_path, cli):
    """A mount point for tests that run `zarrfs mount` themselves."""
    path = tmp_path / "mnt"
    path.mkdir()
    yield path
    cli("unmount", "--force", path, check=False)


def is_mounted(path):
    return f" {path} " in Path("/proc/mounts").read_text()


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    return False


@contextlib.contextmanager
def ending(pid):
    """Wait, after the block, for a process to end."""
    assert is_running(pid)
    yield
    deadline = time.monotonic() + 60
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_daemon_holds_nothing_of_its_caller(store, point, cli, tmp_path):
    reader, writer = os.pipe()
    state = {"XDG_STATE_HOME": str(tmp_path / "state")}
    cli("mount", store.name, point.name, cwd=tmp_path, pass_fds=[writer], env=state)
    os.close(writer)
    assert select.select([reader], [], [], 0)[0], "the daemon kept our pipe open"
    os.close(reader)
    status = json.loads(cli("status", point, "--json").stdout)
    assert os.readlink(f"/proc/{status['pid']}/cwd") == "/"
    assert os.getsid(status["pid"]) == status["pid"]
    log = Path(status["log"])
    assert log.parent == tmp_path / "state/zarrfs"
    assert log.stat().st_mode & 0o777 == 0o600
    assert "msg=mounted" in log.read_text()
    assert str(log) in cli("status", point).stdout


def test_any_spelling_and_environment(store, mount, cli, zarrfs_bin, tmp_path):
    point = tmp_path / "a b\\,温"
    point.mkdir()
    (tmp_path / "link").symlink_to(point.name)
    mounted = mount(store, at=tmp_path / "link", env={"XDG_RUNTIME_DIR": "/none", "HOME": "/none"})
    for spelling in (point, "link/", f"store.zarr/../{point.name}/.", "link/../link"):
        assert f"process {mounted.pid}," in cli("status", spelling, cwd=tmp_path).stdout
    subprocess.run([zarrfs_bin, "unmount", "."], cwd=point, env={}, check=True, timeout=60)
    assert list(point.iterdir()) == []


def test_without_a_gpu(store, point, mount, cli, tmp_path):
    flags = ["--device", "gpu", "--log-file", tmp_path / "log"]
    refused = cli("mount", store, point, *flags, env=NO_GPU, check=False)
    assert refused.returncode == 5
    assert "GPU" in refused.stderr
    assert not is_mounted(point)

    mounted = mount(store, "--device", "auto", env=NO_GPU)
    assert (mounted.path / "a.raw").read_bytes() == b"\1" * 8192
    assert mounted.status()["bytes_decoded_cpu"] >= 8192
    assert mounted.log.read_text().count("using the CPU") == 1
    assert mounted.stderr.count("using the CPU") <= 1  # a driver may take a while to refuse
    assert mount(store, "--device", "cpu").stderr == ""


def test_only_doctor_says_at_length_that_there_is_no_gpu(store, mount, cli):
    def about_the_gpu(done):
        lines = (done.stdout + done.stderr).splitlines()
        return [line for line in lines if "GPU" in line and not line.startswith("Decoded")]

    mounted = mount(store, "--device", "auto", env=NO_GPU)
    while (gpu := mounted.status()["gpu"])["state"] == "starting":
        time.sleep(0.02)
    short = "GPU      unavailable: using the CPU (`zarrfs doctor` says why)"
    assert about_the_gpu(cli("status", mounted.path)) == [short]
    assert about_the_gpu(cli("demo", env=NO_GPU)) in ([short], ["GPU      starting"])
    assert gpu["state"] == "unavailable"
    assert "install NVIDIA's driver" in gpu["reason"]
    assert "install NVIDIA's driver" in cli("doctor", env=NO_GPU).stdout


def test_status_metrics_and_json_logs(store, mount):
    mounted = mount(store, "--metrics", "0", "--log-format", "json", "--cache", "1.5G")
    (mounted.path / "a.raw").read_bytes()
    status = mounted.status()
    assert status["cache_budget_bytes"] == 3 << 29
    assert status["errors"] == status["unsaved"] == status["warnings"] == []
    manual = (Path(__file__).parent.parent / "docs/commands.md").read_text()
    for field in [*status.keys() - {"gpu"}, *(f"gpu.{name}" for name in status["gpu"])]:
        assert f"`{field}`" in manual

    assert status["metrics"].startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(status["metrics"], timeout=60) as response:
        assert "\nzarrfs_bytes_served_total 8192\n" in response.read().decode()
    mounted.unmount()
    messages = [json.loads(line)["msg"] for line in mounted.log.read_text().splitlines()]
    assert messages[-2:] == ["mounted", "unmounted"]


def test_the_cores_are_counted_as_gos_runtime_counts_them(store, mount):
    for cores in ("1", "37"):
        assert f" cores={cores} " in mount(store, env={"GOMAXPROCS": cores}).log.read_text()


def test_profile(store, mount, tmp_path):
    mount(store, env={"ZARRFS_PROFILE": str(tmp_path / "cpu.prof")}).unmount()
    assert (tmp_path / "cpu.prof").read_bytes().startswith(b"\x1f\x8b")


def test_an_idle_daemon_does_not_wake(store, mount):
    mounted = mount(store, "--rw", "--device", "cpu")
    (mounted.path / "a.raw").write_bytes(b"\2" * 8192)

    def wakings():
        threads = Path(f"/proc/{mounted.pid}/task").glob("*/status")
        return [re.findall(r"ctxt_switches:\s*\d+", thread.read_text()) for thread in threads]

    for _ in range(20):
        before = wakings()
        time.sleep(1.5)
        if wakings() == before:
            return
    pytest.fail("the daemon never rested")


def test_busy_names_each_holder(store, mount):
    mounted = mount(store)
    sleeper = subprocess.Popen(["sleep", "600"], cwd=mounted.path)
    try:
        with (mounted.path / "a.raw").open("rb"):
            done = mounted.unmount(check=False)
        assert done.returncode == 7
        assert f"process {sleeper.pid} (sleep) has its working directory in" in done.stderr
        assert re.search(rf"process {os.getpid()} .* has .*/a\.raw open", done.stderr)
        with ending(mounted.pid):
            mounted.unmount(force=True)
        assert not is_mounted(mounted.path)
    finally:
        sleeper.kill()
        sleeper.wait()


def test_an_active_writer_is_busy_not_a_failure(store, mount):
    mounted = mount(store, "--rw")
    loop = (
        "f = open(sys.argv[1], 'r+b'); print(flush=True)\nwhile 1: os.pwrite(f.fileno(), b'x', 5)"
    )
    command = [sys.executable, "-c", "import os, sys; " + loop, mounted.path / "a.raw"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        done = mounted.unmount(check=False)
        writer.kill()
    assert done.returncode == 7
    assert f"process {writer.pid} " in done.stderr
    mounted.unmount()


@AS_ROOT
def test_bind_mounts_end_too(store, mount, point):
    mounted = mount(store)
    subprocess.run(["mount", "--bind", mounted.path, point], check=True)
    mounted.unmount()
    assert not is_mounted(point)
    assert not is_running(mounted.pid)


@AS_ROOT
@pytest.mark.parametrize("way", ["umount", "fusermount3 -u", "umount --lazy"])
def test_unmounting_from_outside_saves_late_writes(store, mount, way):
    mounted = mount(store, "--rw")
    # No close follows the write, so nothing but the release of the mapping commits it.
    late = np.memmap(mounted.path / "a.raw", "u1", "r+")
    with ending(mounted.pid):
        if "lazy" in way:
            subprocess.run([*way.split(), mounted.path], check=True, timeout=60)
        late[5000] = 7
        del late
        if "lazy" not in way:
            subprocess.run([*way.split(), mounted.path], check=True, timeout=60)
    assert zarr.open_array(store / "a")[4999:5002].tolist() == [1, 7, 1]
    assert "unmounted" in mounted.log.read_text()


def test_sigterm_saves_the_pages_of_a_live_mapping(store, mount):
    mounted = mount(store, "--rw")
    descriptor = os.open(mounted.path / "a.raw", os.O_RDWR)
    with mmap.mmap(descriptor, 0) as mapped:
        os.close(descriptor)
        mapped[5000] = 7
        with ending(mounted.pid):
            # At logout, systemd sends both at once.
            os.kill(mounted.pid, signal.SIGTERM)
            os.kill(mounted.pid, signal.SIGHUP)
        assert not is_mounted(mounted.path)
        assert zarr.open_array(store / "a")[4999:5002].tolist() == [1, 7, 1]


def test_what_can_never_be_saved_is_reported_and_unmounted(store, mount, tmp_path):
    mounted = mount(store, "--rw", "--scratch", tmp_path)
    (mounted.path / "notes.txt").write_text("not an array")
    done = mounted.unmount(check=False)
    assert done.returncode == 8
    assert "notes.txt" in done.stderr
    assert not is_mounted(mounted.path)


def test_interrupting_mount_leaves_nothing(point, zarrfs_bin, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/store"
        command = [zarrfs_bin, "mount", url, point, "--log-file", tmp_path / "log"]
        parent = subprocess.Popen(command)
        server.settimeout(60)
        with server.accept()[0]:
            daemon = subprocess.check_output(["pgrep", "--oldest", "-P", str(parent.pid)])
            with ending(int(daemon)):
                parent.terminate()
        parent.wait()
    assert not is_mounted(point)
