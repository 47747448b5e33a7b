"""The commands that need no mount, checked against zarr-python and TensorStore."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
import tensorstore
import zarr
from zarr.codecs import Crc32cCodec

EVIL = "a\x1b[2J\nb\u202e"


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.zarr"
    group = zarr.open_group(path, mode="w")
    data = np.arange(1, 2401, dtype="<i4").reshape(40, 60)
    group.create_array("plain", data=data, chunks=(4, 6), compressors=None)
    group.create_array(
        "deep/sharded", data=data, chunks=(10, 10), shards=(20, 30), compressors=Crc32cCodec()
    )
    group.create_array("words", shape=(3,), dtype=str)[:] = ["a", "line\nbreak", "温"]
    return path


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_ls(store, cli):
    meta = json.loads((store / "plain/zarr.json").read_text())
    meta["codecs"].append({"name": "nvcomp_cascaded"})
    (store / "foreign").mkdir()
    (store / "foreign/zarr.json").write_text(json.dumps(meta))
    rows = {line.split()[0]: line.split()[1:] for line in cli("ls", store).stdout.splitlines()}
    assert list(rows) == ["ARRAY", "deep/sharded", "foreign", "plain", "words"]
    assert rows["deep/sharded"][:6] == ["40x60", "<i4", "9.4", "KiB", "10x10", "20x30"]
    assert "crc32c" in " ".join(rows["deep/sharded"])
    assert "nvcomp_cascaded" in " ".join(rows["foreign"])


def test_what_is_no_store_is_an_error(tmp_path, cli):
    for command in ("ls", "verify", "cat"):
        for path in (tmp_path, tmp_path / "missing"):
            assert cli(command, path, check=False).returncode == 3


def test_cat(store, cli):
    lines = cli("cat", store, "/words/").stdout.splitlines()
    assert [json.loads(line) for line in lines] == ["a", "line\nbreak", "温"]
    assert "not an array" in cli("cat", store, "deep", check=False).stderr
    assert 'no array "absent"' in cli("cat", store, "absent", check=False).stderr
    assert cli("cat", store, "../store.zarr/plain", check=False).returncode == 3
    os.truncate(store / "plain/c/9/9", 5)
    damaged = cli("cat", store, "plain", check=False, text=False)
    assert damaged.returncode == 9
    assert b"c/9/9" in damaged.stderr


def test_verify_names_every_bad_chunk(store, cli):
    assert "125 chunks in 3 arrays: 0 bad, 101 with no checksum" in cli("verify", store).stdout
    os.truncate(store / "plain/c/3/7", 5)
    os.truncate(store / "words/c/0", 5)
    (store / "plain/c/0/0").unlink()
    flip(store / "deep/sharded/c/1/0", 3)
    done = cli("verify", store, check=False)
    assert (done.returncode, done.stderr) == (9, "zarrfs: found 3 bad chunks\n")
    *faults, summary = done.stdout.splitlines()
    assert "124 chunks in 3 arrays: 3 bad, 98 with no checksum" in summary
    named = [("deep/sharded", "c/1/0"), ("plain", "c/3/7"), ("words", "c/0")]
    for line, (array, key) in zip(sorted(faults), named, strict=True):
        assert array in line and key in line

    flip(store / "deep/sharded/c/0/1", -9)  # the index
    lines = cli("verify", store, "deep", check=False).stdout.splitlines()
    assert "24 chunks in 1 array: 7 bad" in lines[-1]
    assert sum("c/0/1" in line for line in lines) == 6


def test_verify_shows_progress_on_a_terminal(store, zarrfs_bin):
    screen, terminal = pty.openpty()
    subprocess.run([zarrfs_bin, "verify", store], stderr=terminal, check=True, timeout=60)
    os.close(terminal)
    assert b"verifying" in os.read(screen, 65536)
    os.close(screen)


def test_stored_names_are_escaped(store, cli):
    (store / "plain").rename(store / EVIL)
    os.truncate(store / EVIL / "c/0/0", 5)
    for command in (["ls", store], ["verify", store], ["cat", store, EVIL]):
        done = cli(*command, check=False)
        assert r"a\x1b[2J\nb\u202e" in done.stdout + done.stderr
        assert not {"\x1b", "\u202e"} & set(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ("--shape 100,200 --dtype float32 --fill NaN", np.full((100, 200), np.nan, "f4")),
        (
            "--shape 9,8 --dtype int16 --fill -7 --chunks 2,2 --shards 4,4",
            np.full((9, 8), -7, "i2"),
        ),
        ("--shape 5 --dtype >u4 --format 2 --codec blosc:lz4:5:shuffle", np.zeros(5, "u4")),
        ("--shape= --dtype bool --fill true --codec none", np.array(True)),
    ],
)
def test_create(tmp_path, cli, flags, want):
    cli("create", tmp_path / "new/store.zarr", "g/a", *flags.split())
    array = zarr.open_group(tmp_path / "new/store.zarr", mode="r")["g/a"]
    np.testing.assert_array_equal(array[...], want)
    assert array.dtype.newbyteorder("=") == want.dtype
    assert array.shards == ((4, 4) if "--shards" in flags else None)
    driver = "zarr" if "--format 2" in flags else "zarr3"
    spec = {"driver": driver, "kvstore": f"file://{tmp_path}/new/store.zarr/g/a"}
    np.testing.assert_array_equal(tensorstore.open(spec).result().read().result(), want)


def test_create_in_a_new_zip(tmp_path, cli):
    cli("create", tmp_path / "a.zip", "--shape", "3", "--dtype", "u1", "--fill", "4")
    with zarr.storage.ZipStore(tmp_path / "a.zip") as archive:
        assert zarr.open_array(archive, mode="r")[:].tolist() == [4, 4, 4]


def test_create_replaces_only_on_request(store, cli):
    flags = ["--shape", "40,60", "--chunks", "4,6", "--dtype", "int32"]
    assert "--overwrite" in cli("create", store, "plain", *flags, check=False).stderr
    for place, extra in [("plain", ["--fill", "oops"]), ("deep", []), ("", []), ("plain/in", [])]:
        assert cli("create", store, place, *flags, *extra, "--overwrite", check=False).returncode
    group = zarr.open_group(store, mode="r")
    assert group["plain"][-1, -1] == group["deep/sharded"][-1, -1] == 2400
    cli("create", store, "plain", *flags, "--overwrite")
    assert not group["plain"][:].any()

    assert cli("create", store / "x", *flags, "--fill", "oops", check=False).returncode == 2
    assert not (store / "x").exists()


def test_doctor_and_version(cli):
    report = cli("doctor").stdout
    assert report.split()[:2] == ["FUSE", "ok"]
    assert "nvCOMP" in report
    assert cli("--version").stdout.startswith("zarrfs ")
