"""The names and numbers that a released manual shows. Lists may grow; nothing may leave them."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import zarr

ROOT = Path(__file__).resolve().parent.parent
STORE_FLAGS = "--anonymous --endpoint"
READ_FLAGS = f"{STORE_FLAGS} --device --cache --scratch --gpu-memory --strict"
LAYOUT_FLAGS = "--chunks --shards --codec --fill --format"
COMMANDS = {
    "mount": f"""{READ_FLAGS} {LAYOUT_FLAGS} -f --foreground --rw --views --allow-other --dirty --io
        --allow-delete --allow-lossy --log-file --log-level --log-format --metrics""",
    "unmount": "--force",
    "status": "--json",
    "ls": STORE_FLAGS,
    "cat": READ_FLAGS,
    "create": f"{STORE_FLAGS} {LAYOUT_FLAGS} --shape --dtype --overwrite",
    "verify": STORE_FLAGS,
    "doctor": "",
    "demo": "",
    "completion": "",
}
CHOICES = {
    "--io": "auto direct cached",
    "--device": "auto cpu",
    "--log-level": "debug info warn error",
    "--log-format": "text json",
    "--cache": "512M 4G 4GiB 4GB",
}
LISTED = "a.raw a.npy a.json group.json group.nc"
UNLISTED = "a.ome.tif a.nhdr group.safetensors"
DESCRIPTION = "shape dtype chunks shards dimension_names fill_value attributes zarr_format codecs"
COUNTERS = """bytes_served bytes_written bytes_fetched bytes_decoded_gpu bytes_decoded_cpu
    bytes_encoded_gpu bytes_encoded_cpu bytes_downloaded bytes_uploaded bytes_delivered
    bytes_spilled error_count gpu.batches gpu.fallback_batches gpu.restarts"""
GAUGES = """cache_bytes cache_budget_bytes dirty_bytes dirty_budget_bytes goroutines
    gpu.memory_bytes gpu.pinned_bytes"""
STATUS = {
    int: f"{COUNTERS} {GAUGES} pid",
    str: "store mount_point version log metrics gpu.state",
    bool: "writable",
    list: "errors unsaved warnings",
}
VALUES = np.arange(1, 25, dtype="u1").reshape(4, 6)

# It spells out the numbers that programs have been compiled with.
C_PROGRAM = r"""
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>
#include <zarrfs.h>

typedef struct zarrfs_request R;
#define AT(field, byte) static_assert(offsetof(R, field) == byte, #field)
AT(version, 0); AT(operation, 4); AT(rank, 8); AT(box_count, 12); AT(offset, 16); AT(length, 24);
AT(device, 32); AT(handle, 48); AT(reserved, 112); AT(reason, 128); AT(payload, 512);
static_assert(ZARRFS_IOCTL == 0xFF805AA0 && ZARRFS_VERSION == 1, "");
static_assert(ZARRFS_PAYLOAD_WORDS == 1968, "");
static_assert(ZARRFS_DESCRIBE == 1 && ZARRFS_SELECT == 2 && ZARRFS_READ_GPU == 3, "");
static_assert(ZARRFS_WRITE_GPU == 4 && ZARRFS_WRITE == 5 && ZARRFS_SELECTION == 1LL << 62, "");

static R r;
static int ask(int fd, R request) { return r = request, ioctl(fd, ZARRFS_IOCTL, &r) ? errno : 0; }
static void show(int fd) {
    char text[4096];
    assert(pread(fd, text, r.length, ZARRFS_SELECTION) == r.length);
    fwrite(text, 1, r.length, stdout);
}

int main(void) {
    int fd = open("a.npy", O_RDWR | O_DIRECT);
    R write = {1, ZARRFS_WRITE, 2, 1, .length = 2, .payload = {1, 2, 1, 2, 'h' | 'i' << 8}};
    assert(ask(open("a.json", O_RDONLY), write) == ENOTTY);
    assert(ask(open("a.raw", O_RDONLY), write) == EBADF);
    assert(ask(fd, (R){2, ZARRFS_DESCRIBE}) == EPROTO && r.reason[0]);
    assert(ask(fd, (R){1, ZARRFS_SELECT, 2, 1, .payload = {0, 0, 5, 1}}) == EINVAL);
    assert(ask(fd, (R){1, ZARRFS_READ_GPU, 2, 1, .length = 1, .payload = {0, 0, 1, 1}}) == ENODEV);
    assert(ask(fd, write) == 0);
    assert(ask(fd, (R){1, ZARRFS_SELECT, 2, 1, .payload = {1, 2, 1, 2}}) == 0);
    show(fd);
    assert(ask(fd, (R){1, ZARRFS_DESCRIBE}) == 0);
    show(fd);
    return close(fd);
}
"""
PYTHON_PROGRAM = """
import numpy as np, zarrfs
assert issubclass(zarrfs.CudaError, Exception) and zarrfs.GPUArray.get
with zarrfs.open(path="a.npy", device="cpu", mode="r+") as a:
    assert (a.shape, a.dtype, a.chunks, a.attrs) == ((4, 6), "u1", (2, 3), {"unit": "K"})
    a[0, :2] = 7
    out = np.empty((1, 1, 3), "u1")
    assert a.read_boxes(origins=[(0, 0)], shape=(1, 3), out=out).tolist() == [[[7, 7, 3]]]
    assert a.read_into(target=np.empty(2, "u1"), origin=(1, 0)).tolist() == [7, 8]
    assert a[..., ::-1][0, 0] == 6
zarrfs.open("a.raw", mode="r").close()
"""


@pytest.fixture
def store(tmp_path):
    group = zarr.open_group(tmp_path / "store.zarr", mode="w")
    group.create_array("a", data=VALUES, chunks=(2, 3), attributes={"unit": "K"})
    return tmp_path / "store.zarr"


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_and_flags(cli, command):
    assert re.search(rf"^  {command} ", cli("--help").stdout, re.MULTILINE)
    flags = cli(command, "--help").stdout.partition("Flags:")[2]
    offered = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", flags, re.MULTILINE)
    assert set(COMMANDS[command].split()) <= {flag for pair in offered for flag in pair}


def test_the_words_that_flags_take(cli, store, tmp_path):
    words = [f"{flag}={word}" for flag, choices in CHOICES.items() for word in choices.split()]
    words += ["--views=raw,npy,json,jsonl,nc,ome.tif,nhdr,safetensors", "--metrics=127.0.0.1:0"]
    assert cli("mount", store, tmp_path / "absent", *words, check=False).returncode == 4
    assert cli("--version").stdout.startswith("zarrfs ")
    for shell in ("bash", "zsh", "fish"):
        assert "zarrfs" in cli("completion", shell).stdout
    header = cli("ls", store).stdout.splitlines()[0]
    assert header.split() == ["ARRAY", "SHAPE", "TYPE", "SIZE", "CHUNKS", "SHARDS", "CODECS"]


def test_file_names(store, mount):
    zarr.open_group(store).create_array("g/words", shape=(1,), dtype=str)
    path = mount(store).path
    assert set(os.listdir(path)) == {*LISTED.split(), "g"}
    for name in [*LISTED.split(), *UNLISTED.split(), "g/words.jsonl"]:
        assert (path / name).read_bytes(), name
    assert set(DESCRIPTION.split()) <= json.loads((path / "a.json").read_text()).keys()
    assert (mount(store / "a").path / "array.raw").read_bytes() == VALUES.tobytes()


def test_status_fields_and_metrics(store, mount):
    mounted = mount(store, "--metrics", "0", "--device", "cpu")
    status = mounted.status()
    status |= {f"gpu.{name}": value for name, value in status["gpu"].items()}
    for kind, names in STATUS.items():
        assert [name for name in names.split() if type(status.get(name)) is not kind] == []
    assert status["gpu.state"] == "off"

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(status["metrics"], timeout=60) as response:
        served = set(re.findall(r"# TYPE zarrfs_(.*)", response.read().decode()))
    metrics = [f"{name}_total counter" for name in COUNTERS.split()]
    metrics += [f"{name} gauge" for name in [*GAUGES.split(), "unsaved", "gpu_ready"]]
    assert {metric.replace(".", "_") for metric in metrics} <= served


def test_exit_codes(store, mount, cli, tmp_path):
    def code(*args):
        return cli(*args, check=False, env={"CUDA_VISIBLE_DEVICES": ""}).returncode

    point, log = tmp_path / "mnt", ["--log-file", tmp_path / "log"]
    point.mkdir()
    assert code("doctor") == 0
    assert code("create", store, "a", "--shape", "1", "--dtype", "u1") == 1
    assert code("mount", store) == 2
    assert code("ls", tmp_path / "absent") == code("cat", store, "absent") == 3
    assert code("mount", store, tmp_path / "absent", *log) == 4
    assert code("mount", store, point, "--device", "gpu", *log) == 5
    assert code("status", point) == code("unmount", point) == 6
    mounted = mount(store, "--rw", "--scratch", tmp_path, at=point)
    with (point / "a.raw").open("rb"):
        assert code("unmount", point) == 7
    (point / "notes.txt").write_text("no array")
    assert mounted.unmount(check=False).returncode == 8
    assert list(tmp_path.glob("zarrfs-unsaved-*/notes.txt"))
    (store / "a/c/0/0").write_bytes(b"damaged")
    assert code("verify", store) == code("cat", store, "a") == 9


def test_environment_variables(store, cli, tmp_path):
    point = tmp_path / "mnt"
    point.mkdir()
    env = {"XDG_STATE_HOME": "state", "TMPDIR": "temp", "ZARRFS_PROFILE": "cpu.prof"}
    env = {name: str(tmp_path / path) for name, path in env.items()}
    (tmp_path / "temp").mkdir()
    cli("mount", store, point, "--rw", env=env)
    try:
        (point / "notes.txt").write_text("no array")
    finally:
        cli("unmount", point, check=False)
    assert list(tmp_path.glob("state/zarrfs/*mnt*"))
    assert list(tmp_path.glob("temp/zarrfs-unsaved-*/notes.txt"))
    assert (tmp_path / "cpu.prof").stat().st_size
    assert "elsewhere" in cli("doctor", env={"ZARRFS_NVCOMP": str(tmp_path / "elsewhere")}).stdout


def test_the_ioctl_from_c(store, mount, tmp_path):
    program = tmp_path / "program"
    command = ["gcc", "-I", ROOT / "include", "-o", program, "-x", "c", "-"]
    subprocess.run(command, input=C_PROGRAM, text=True, check=True)
    path = mount(store, "--rw", "--device", "cpu").path
    said = subprocess.check_output([program], cwd=path, text=True, timeout=60)
    assert said[:2] == "hi"
    description = {"descr": "'|u1'", "extension": "", "smallest_chunk": [2, 3], "offset": 128}
    description["metadata"] = json.loads((path / "a.json").read_text())
    assert description.items() <= json.loads(said[2:]).items()
    assert zarr.open_array(store / "a")[1, 2:4].tobytes() == b"hi"


def test_python_names(store, mount):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-c", PYTHON_PROGRAM]
    subprocess.run(command, cwd=mount(store, "--rw").path, env=env, check=True, timeout=60)
