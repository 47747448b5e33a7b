"""Mounts that the package makes, and the groups in them."""

import functools
import gc
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr
import zarrfs
from samples import (
    TESTS,
    assert_same,
    mounts_in,
    python_command,
    run_python,
    wait_until_nothing_is_left,
)

TEMP = np.arange(60, dtype="f4").reshape(5, 12)


@pytest.fixture(autouse=True)
def store(home):
    root = zarr.create_group(home / "s.zarr", attributes={"title": "weather"})
    root.create_array("temp", data=TEMP, chunks=(2, 5), attributes={"units": "K"})
    root.create_array("sub/deep/line", data=np.arange(4))
    yield root
    gc.collect()
    wait_until_nothing_is_left(home)


def test_a_mount_is_a_path_that_ends_with_its_block(home, cli):
    with zarrfs.mount("s.zarr", cache="64M", views=["npy"], strict=True, ref=None) as z:
        assert isinstance(z, Path)
        assert sorted(os.listdir(z)) == ["sub", "temp.npy"]
        assert_same(np.load(z / "temp.npy"), TEMP)
        status = json.loads(cli("status", z, "--json").stdout)
        assert (status["writable"], status["cache_budget_bytes"]) == (False, 64 << 20)
        array = zarrfs.open(z / "temp.npy")
        with pytest.raises(OSError, match=r"mode='r\+'"):
            array[0] = 1
    assert not z.exists()
    with pytest.raises(ValueError, match="mount has ended"):
        array[0]


def test_the_end_of_a_mount_stores_everything_or_raises(home, store):
    with zarrfs.mount("s.zarr", mode="r+") as z:
        np.save(z / "new.npy", TEMP)
        still_open = os.open(z / "temp.raw", os.O_WRONLY)
        os.write(still_open, np.float32(7).tobytes())
    with suppress(OSError):  # Its daemon has gone.
        os.close(still_open)
    assert_same(store["new"][:], TEMP)
    assert store["temp"][0, 0] == 7
    with (
        pytest.raises(OSError, match=r"notes\.txt.* is not saved"),
        zarrfs.mount("s.zarr", mode="r+", scratch=home / "bin") as z,
    ):
        (z / "notes.txt").write_text("no array")
    assert not z.exists()


def test_a_group_is_a_mapping(store):
    store.create_array("group", data=np.arange(2), attributes={"is": "array"})
    store.create_array("words", shape=(2,), dtype=str, attributes={"a": 1})
    store.create_array("waves", data=np.ones(2, "c8"))  # which group.nc leaves out
    store.create_group("temp.npy")
    store.create_group("temp.json")
    with zarrfs.open("s.zarr") as g:
        assert list(g) == sorted(store)
        assert (len(g), g.attrs, g["group"].attrs) == (7, {"title": "weather"}, {"is": "array"})
        assert {name: dict(m.attrs) for name, m in g.items()} == {
            name: dict(m.attrs) for name, m in store.members()
        }
        assert_same(g["temp"][:], TEMP)
        assert g["sub/deep/line"][3] == g["sub"]["deep"]["line"][3] == 3
        for missing in ("nothing", "sub/group", "_group", "temp/x", "..", "sub/../temp", "", 0):
            assert missing not in g
            with pytest.raises(KeyError):
                g[missing]
        assert g["words"].shape == (2,)
        with pytest.raises(OSError, match=r"words\.jsonl"):
            g["words"][:]
        assert list(zarrfs.open(f"{g.path}/sub")) == ["deep"]
        with pytest.raises(TypeError, match="'cache' is for a store"):
            zarrfs.open(g.path, cache="1G")
        with pytest.raises(FileNotFoundError):
            zarrfs.open(f"{g.path}/nothing")
    assert not os.path.exists(g.path)


def test_a_store_that_is_one_array_opens_as_that_array(home):
    with zarrfs.open("s.zarr/temp", mode="r+") as array:
        array[0] = 5
        assert array.attrs == {"units": "K"}
    assert not mounts_in(home)
    assert zarr.open_array("s.zarr/temp")[0, 3] == 5
    zarr.create_group("one.zarr").create_array("array", data=TEMP)
    with zarrfs.open("one.zarr") as group:
        assert list(group) == ["array"]


def test_a_url_mounts_itself_while_anything_of_it_is_in_use(home):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=home)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            array = zarrfs.open(f"http://127.0.0.1:{server.server_port}/s.zarr")["temp"]
            gc.collect()
            assert_same(array[[4, 0], 3:], TEMP[[4, 0], 3:])
            with pytest.raises(OSError, match="read-only"):
                array[0] = 1
            del array
            gc.collect()
            wait_until_nothing_is_left(home)
        finally:
            server.shutdown()


def report(group, inherited, answers):
    with inherited:  # A worker's `close` leaves the mount to its owner.
        answers.put((group.path, group["temp"][1, 2]))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_their_owners_mount(home, method):
    context = multiprocessing.get_context(method)
    answers = context.Queue()
    with zarrfs.open("s.zarr", mode="r+") as group:
        worker = context.Process(target=report, args=(group, group, answers))
        worker.start()
        assert answers.get(timeout=120) == (group.path, TEMP[1, 2])
        worker.join()
        assert (worker.exitcode, len(mounts_in(home))) == (0, 1)
        assert_same(group["temp"][:], TEMP)


def test_a_worker_that_cannot_see_the_mount_makes_one_for_itself(home):
    with zarrfs.open("s.zarr", cache="64M") as group:
        (home / "task").write_bytes(pickle.dumps(group["sub/deep/line"]))
    code = """if True:
        import os, pathlib, pickle
        task = pathlib.Path("task").read_bytes()
        os.chdir("/")
        first = pickle.loads(task).path
        print(pickle.loads(task)[3], pickle.loads(task).path == first)
    """
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("3 True\n", "")


@pytest.mark.parametrize("end", ["exit", "kill", "kill the group", "kill the daemon too"])
def test_a_mount_ends_with_its_owner(home, store, cli, end):
    code = """if True:
        import os, sys, zarrfs
        g = zarrfs.open("s.zarr", mode="r+")
        g["temp"][0] = 9
        if os.fork() == 0:  # A worker that outlives the owner does not keep the mount.
            os.close(1)
            os.read(int(sys.argv[1]), 1)
            os._exit(0)
        print(g.path, flush=True)
        input()
    """
    theirs, ours = os.pipe()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [theirs]}
    owner = subprocess.Popen(**python_command(code, theirs), **pipes, start_new_session=True)
    try:
        status = json.loads(cli("status", owner.stdout.readline().strip(), "--json").stdout)
        if end == "kill the daemon too":
            os.kill(status["pid"], signal.SIGKILL)
        if end != "exit":
            (os.killpg if end == "kill the group" else os.kill)(owner.pid, signal.SIGKILL)
        owner.communicate("\n", timeout=120)
        assert end != "exit" or (owner.returncode, mounts_in(home)) == (0, [])
        wait_until_nothing_is_left(home)
        assert store["temp"][0, 0] == 9
    finally:
        owner.kill()
        os.close(ours)
        os.close(theirs)


def test_errors_say_what_to_do(home, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"nothing\.zarr"):
        zarrfs.open("nothing.zarr")
    with pytest.raises(ValueError, match="unknown flag: --cash"):
        zarrfs.mount("s.zarr", cash="1G")
    with pytest.raises(TypeError, match="mode="):
        zarrfs.mount("s.zarr", rw=True)
    with pytest.raises(ValueError, match="'w'"):
        zarrfs.open("s.zarr", mode="w")
    with pytest.warns(RuntimeWarning, match="looks empty"):
        (home / "empty").mkdir()
        zarrfs.open("empty").close()

    # As in a container that was given no FUSE device.
    options = python_command("import zarrfs; zarrfs.open('s.zarr')")
    hide = 'mount -t tmpfs none /dev && touch /dev/null && exec "$@"'
    as_root = ["--map-root-user"] if os.geteuid() else []
    options["args"][:0] = ["unshare", "--mount", *as_root, "sh", "-c", hide, "sh"]
    done = subprocess.run(**options, capture_output=True, timeout=120, check=False)
    assert "--device /dev/fuse" in done.stderr
    assert "zarrfs doctor" in done.stderr

    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(FileNotFoundError, match="install a wheel"):
        zarrfs.open("s.zarr")


def test_without_go_the_package_installs_and_uses_the_command_on_path(home):
    source = home / "clone/python"
    shutil.copytree(TESTS.parent, source, ignore=shutil.ignore_patterns("build", "tests"))
    (home / "clone/cmd/zarrfs").mkdir(parents=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    without_go = {**os.environ, "PATH": str(home / "bin")}
    subprocess.run([*pip, "--no-deps", "--target", "site", source], env=without_go, check=True)
    assert {"py.typed", "strided.ptx"} <= set(os.listdir("site/zarrfs"))
    assert not os.path.exists("site/bin/zarrfs")
    code = "import zarrfs; print(zarrfs.__file__, zarrfs.open('s.zarr')['temp'][0, 7])"
    done = run_python(code, PYTHONPATH=str(home / "site"))
    assert done.stdout == f"{home}/site/zarrfs/__init__.py 7.0\n", done.stderr
