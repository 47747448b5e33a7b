"""Stores on a web server and on MinIO, through real mounts."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pytest
import zarr
from buckets import new_bucket

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))
from bench.remote import chunk_requests, make_large_stores  # noqa: E402
from bench.web import serving  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.random.default_rng(1).integers(1, 1000, (240, 200), dtype="<i4")
VALUES[:20] = 7  # The fill value: these chunks are missing.
NAMES = ["plain", "sub/é +%41&#?温度"]


def make_group(path, zarr_format=3):
    group = zarr.create_group(path, zarr_format=zarr_format)
    shards = (80, 100) if zarr_format == 3 else None
    for name, extra in zip(NAMES, ({}, {"shards": shards}), strict=True):
        group.create_array(name, data=VALUES, chunks=(20, 20), fill_value=7, **extra)
    return path


def assert_group(mounted):
    for name in NAMES:
        np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), VALUES)
    assert mounted.status()["errors"] == []


def assert_listed(mounted):
    assert {"plain.npy", "sub"} <= set(os.listdir(mounted.path))
    assert f"{Path(NAMES[1]).name}.npy" in os.listdir(mounted.path / "sub")


def assert_eio(file):
    with pytest.raises(OSError) as caught:
        file.read_bytes()
    assert caught.value.errno == errno.EIO


def assert_secret(mounted, *secrets):
    public = {
        "log": mounted.log.read_text(),
        "stderr": mounted.stderr,
        "status": json.dumps(mounted.status()),
        "mount table": Path("/proc/self/mountinfo").read_text(),
    }
    assert [(where, s) for where, text in public.items() for s in secrets if s in text] == []


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path) as server:
        yield server


def test_sparse_keys_with_an_undeclared_separator(mount, web, tmp_path):
    nested = {"name": "v2", "separator": "/"}
    options = {"chunks": (10, 10), "zarr_format": 2, "chunk_key_encoding": nested}
    array = zarr.create_array(tmp_path / "a", shape=(100, 100), dtype="u1", **options)
    document = json.loads((tmp_path / "a/.zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / "a/.zarray").write_text(json.dumps(document))
    file = mount(f"{web.url}/a").path / "array.npy"
    assert not np.load(file).any()
    array[40:60, 40:60] = 7
    np.testing.assert_array_equal(np.load(file), array[...])


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        yield bucket


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_http_with_consolidated_metadata_and_failing_requests(web, mount, zarr_format):
    zarr.consolidate_metadata(make_group(web.root / "s", zarr_format))
    web.failure_rate = 0.05
    mounted = mount(f"{web.url}/s")
    assert_listed(mounted)
    assert_group(mounted)
    assert len(set(web.faults)) == 4


def test_http_without_a_listing_opens_known_paths(web, mount, cli):
    make_group(web.root / "s")
    assert_group(mount(f"{web.url}/s"))
    assert cli("cat", f"{web.url}/s/plain", text=False).stdout == VALUES.tobytes()


def test_neighbouring_ranges_in_a_shard_are_merged(web, cli):
    zarr.create_array(web.root / "s", data=VALUES, chunks=(10, 10), shards=VALUES.shape)
    assert cli("cat", f"{web.url}/s", text=False).stdout == VALUES.tobytes()
    assert len(chunk_requests(web)) < 480 / 10


def test_a_refused_chunk_is_eio_and_the_url_stays_secret(web, mount):
    zarr.consolidate_metadata(make_group(web.root / "s"))
    web.required = "sig=hush-token"
    web.refused = {"s/plain/c/3/0": HTTPStatus.FORBIDDEN, f"s/{NAMES[1]}/c/1/0": HTTPStatus.OK}
    mounted = mount(web.url.replace("//", "//me:hush-password@") + f"/s?{web.required}")
    for name in NAMES:
        assert_eio(mounted.path / f"{name}.raw")
    errors = "\n".join(mounted.status()["errors"])
    assert "403" in errors and "c/3/0" in errors and "web page" in errors
    assert_secret(mounted, "hush")


def test_a_change_on_the_server_shows_at_the_next_open(web, mount):
    array = zarr.create_array(web.root / "s", data=VALUES, chunks=(20, 20), shards=(80, 100))
    file = mount(f"{web.url}/s").path / "array.npy"
    np.testing.assert_array_equal(np.load(file), VALUES)
    array[...] = VALUES[::-1]
    np.testing.assert_array_equal(np.load(file), VALUES[::-1])


def test_mounting_large_stores_reads_no_chunk(mount):
    # Removing 10,000 directories from a disk takes much longer than the test.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root, serving(Path(root)) as web:
        make_large_stores(web.root, 10_000)
        assert (mount(f"{web.url}/huge.zarr").path / "array.raw").stat().st_size == 10**13
        assert (mount(f"{web.url}/many.zarr").path / "a9999.raw").stat().st_size == 1000
    assert chunk_requests(web) == []
    assert len(web.requests) < 50


def test_the_benchmark_runs(zarrfs_bin, tmp_path):
    flags = ["--zarrfs", zarrfs_bin, "--dir", tmp_path, "--scale", "0.005", "--repeats", "1"]
    command = [
        sys.executable,
        "-m",
        "bench.remote",
        *flags,
        "--arrays",
        "10",
        "--workloads",
        "volume",
    ]
    assert "bytes right" in subprocess.check_output(command, cwd=ROOT, text=True, timeout=300)


def test_mistakes_fail_at_mount(web, bucket, cli, tmp_path):
    (at := tmp_path / "mnt").mkdir()
    wrong = {"AWS_SECRET_ACCESS_KEY": "hush-wrong"}
    for store, flags, env, cause in [
        (f"{web.url}/s", ["--rw"], {}, "read-only"),
        ("s3://no-such-bucket/s", bucket.flags, {}, "NoSuchBucket"),
        (bucket.url("typo"), bucket.flags, {}, "nothing"),
        (bucket.url("s"), bucket.flags, wrong, "SignatureDoesNotMatch"),
        (bucket.url("s"), [*bucket.flags, "--anonymous"], {}, "403"),
    ]:
        done = cli("mount", store, at, *flags, env=env, check=False)
        if done.returncode == 0:
            cli("unmount", at)
        assert done.returncode != 0 and cause in done.stderr and "hush" not in done.stderr, store


def test_s3_read_edit_create_and_delete(bucket, mount, tmp_path):
    bucket.upload(make_group(tmp_path / "before"), "edit")
    mounted = mount(bucket.url("edit"), "--rw", "--allow-delete", *bucket.flags)
    assert_listed(mounted)
    assert_group(mounted)
    for name in (*NAMES, "new"):
        np.save(mounted.path / f"{name}.npy", VALUES[::-1])
    np.save(mounted.path / "gone.npy", VALUES)
    (mounted.path / "gone.npy").unlink()
    assert_secret(mounted, os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["AWS_ACCESS_KEY_ID"])
    mounted.unmount()

    group = zarr.open_group(bucket.download("edit", tmp_path / "after"), mode="r")
    for name in (*NAMES, "new"):
        np.testing.assert_array_equal(group[name][...], VALUES[::-1])
    np.testing.assert_array_equal(bucket.read("edit/new"), VALUES[::-1])
    assert bucket.keys("edit/gone") == []
    # MinIO ignores a DELETE's condition, so one that came late could take newer data.
    assert bucket.keys("edit/plain/c/11") != [], "chunks of fill values are stored"


@pytest.mark.parametrize("shards", [None, (64,)])
def test_two_mounts_share_a_chunk_on_s3(bucket, mount, tmp_path, shards):
    """Each half keeps returning to the fill value, which tempts a mount to delete the other."""
    name = f"shared-{bool(shards)}"
    chunks = (16,) if shards else (64,)
    zarr.create_array(tmp_path / "s", shape=(64,), dtype="u1", chunks=chunks, shards=shards)
    bucket.upload(tmp_path / "s", name)
    files = [mount(bucket.url(name), "--rw", *bucket.flags).path / "array.raw" for _ in range(2)]
    halves = [slice(0, 24), slice(24, 64)]

    def write(file, half):
        for value in [n * (n % 2) for n in range(30)]:
            data = bytes([value]) * (half.stop - half.start)
            with file.open("r+b") as opened:
                opened.seek(half.start)
                opened.write(data)
            assert file.read_bytes()[half] == data

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, files, halves))
    assert bucket.read(name).tolist() == [29] * 64
    assert [file.read_bytes() for file in files] == [bytes([29]) * 64] * 2
