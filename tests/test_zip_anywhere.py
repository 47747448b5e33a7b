"""Zipped stores on servers and in mounted directories."""

import errno
import functools
import os
import subprocess
import sys
import threading
import zipfile
import zlib
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr
from buckets import new_bucket

sys.path.append(str(Path(__file__).resolve().parent.parent))
from bench.web import serving

VALUES = np.random.default_rng(2).integers(1, 1 << 30, (600, 500), dtype="<i4")
VALUES[:100] = 0  # These chunks are missing.


def write_group(path, values=VALUES):
    group = zarr.create_group(path, overwrite=True)
    group.create_array("plain", data=values, chunks=(100, 500))
    group.create_array("sub/sharded", data=values, chunks=(100, 100), shards=(300, 500))
    return path


def pack(directory, archive, method=zipfile.ZIP_STORED, top=""):
    """Each entry's header has zip64 fields, which the directory lacks."""
    archive.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(aside := archive.with_name("aside"), "w", method) as packed:
        for file in filter(Path.is_file, directory.rglob("*")):
            with packed.open(f"{top}{file.relative_to(directory)}", "w", force_zip64=True) as entry:
                entry.write(file.read_bytes())
    return aside.replace(archive)


def assert_group(path, values=VALUES):
    assert {"plain.npy", "sub"} <= set(os.listdir(path))
    for name in ("plain", "sub/sharded"):
        np.testing.assert_array_equal(np.load(path / f"{name}.npy"), values)


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize(
    ("method", "top"), [(zipfile.ZIP_STORED, ""), (zipfile.ZIP_DEFLATED, "data.zarr/")]
)
def test_over_http_and_replaced(web, mount, tmp_path, method, top):
    archive = pack(write_group(tmp_path / "s"), tmp_path / "a b.zarr.zip", method, top)
    web.required = "sig=1"
    mounted = mount(f"{web.url}/a%20b.zarr.zip?sig=1")
    assert_group(mounted.path)
    pack(write_group(tmp_path / "s", VALUES[::-1]), archive, method, top)
    assert_group(mounted.path, VALUES[::-1])
    assert set(web.requests) == {archive.name}
    assert mounted.status()["errors"] == []


def test_deflate64(web, mount, tmp_path):
    # Rows repeat at distances that plain Deflate cannot reach.
    values = np.tile(VALUES[100:125] % 50, (12, 1))
    group = zarr.create_group(tmp_path / "s")
    options = {"data": values, "compressors": None}
    group.create_array("plain", chunks=(300, 500), **options)
    group.create_array("sub/sharded", chunks=(25, 500), shards=(150, 500), **options)
    archive = tmp_path / "a.zip"
    command = ["7zz", "a", "-tzip", "-mm=Deflate64", archive, "."]
    subprocess.run(command, cwd=tmp_path / "s", check=True, capture_output=True, timeout=120)
    with zipfile.ZipFile(archive) as packed:
        entry = packed.getinfo("plain/c/0/0")
    assert entry.compress_type == 9
    assert entry.compress_size < len(zlib.compress(values.tobytes())) / 4

    assert_group(mount(f"{web.url}/a.zip").path, values)
    with mount(archive, "--rw") as mounted:
        np.save(mounted.path / "new.npy", values[:2])
        assert_group(mounted.path, values)
    subprocess.run(["7zz", "t", archive], check=True, capture_output=True, timeout=120)


def test_in_a_bucket(mount, cli, tmp_path, tmp_path_factory):
    parent = pack(write_group(tmp_path / "s"), tmp_path / "parent/a.zip").parent
    write_group(parent / "true.zip")
    (parent / "broken.zip").write_bytes(b"PK")
    with new_bucket(tmp_path_factory) as bucket:
        bucket.upload(parent, "p")
        for name in ("a.zip", "true.zip"):
            assert_group(mount(bucket.url(f"p/{name}"), *bucket.flags).path)
        root = mount(bucket.url("p"), *bucket.flags, "--rw").path
        assert sorted(os.listdir(root)) == ["a.zip", "group.json", "true.zip"]
        assert_group(root / "a.zip")
        with pytest.raises(OSError) as caught:
            (root / "a.zip/new").mkdir()
        assert caught.value.errno == errno.EROFS
        done = cli("mount", bucket.url("p/a.zip"), tmp_path, *bucket.flags, "--rw", check=False)
        assert "only a zip file on a disk can be written" in done.stderr


def test_a_server_without_ranges(cli, tmp_path):
    pack(write_group(tmp_path / "true.zip"), tmp_path / "a.zip")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        refused = cli("ls", f"{url}/a.zip", check=False)
        directory = cli("cat", f"{url}/true.zip", "plain", check=False, text=False)
        server.shutdown()
    assert "does not send ranges" in refused.stderr
    assert directory.stdout == VALUES.tobytes()


def test_beside_other_stores(mount, tmp_path):
    parent = write_group(tmp_path / "parent/plain.zarr").parent
    archive = pack(parent / "plain.zarr", parent / "a.zarr.zip", top="a.zarr/")
    pack(parent / "plain.zarr/plain", parent / "one.zip")
    pack(parent / "plain.zarr/plain/c", parent / "other.zip")
    (parent / "cut.zip").write_bytes(archive.read_bytes()[:-30])
    before = {file: (file.read_bytes(), file.stat().st_mode) for file in parent.glob("*.zip")}
    mounted = mount(parent, "--rw", "--allow-delete", "--views", "npy")
    root, inside = mounted.path, mounted.path / "a.zarr.zip"
    assert sorted(os.listdir(root)) == ["a.zarr.zip", "one.zip.npy", "plain.zarr"]
    assert_group(inside)
    assert (inside / "plain.npy").stat().st_mode & 0o044 == archive.stat().st_mode & 0o044
    for change in (
        lambda: (inside / "plain.npy").open("r+b"),
        lambda: os.truncate(inside / "plain.npy", 0),
        lambda: np.save(inside / "new.npy", VALUES),
        (inside / "plain.npy").unlink,
        (inside / "new").mkdir,
        (root / "one.zip.npy").unlink,
        (root / "other.zip").mkdir,
    ):
        with pytest.raises(OSError) as caught:
            change()
        assert caught.value.errno == errno.EROFS
    inside.chmod(0o700)
    np.testing.assert_array_equal(np.load(root / "one.zip.npy"), VALUES)
    np.save(root / "plain.zarr/new.npy", VALUES)
    mounted.unmount()
    assert {file: (file.read_bytes(), file.stat().st_mode) for file in before} == before
