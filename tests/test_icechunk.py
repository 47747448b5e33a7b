"""Repositories that Icechunk's own package wrote, through real mounts."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
import zarr
from buckets import new_bucket
from numcodecs import Zstd
from writers import assert_fails, assert_refused, assert_values, objects_of, write_repository

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))
from bench.web import serving  # noqa: E402

VALUES = np.random.default_rng(1).integers(1, 1 << 30, (120, 100), dtype="<i4")
VALUES[:20] = 7  # The fill value: these chunks are missing.
ARRAYS = {
    "native": VALUES,
    "inline": VALUES[20:26, :4],
    "single": np.array(5, "<i4"),
    "sub/é +%41/sharded": VALUES,
    "sub-b": VALUES[20],
}
CHANGED = np.concatenate([VALUES[:100] + 1, np.full((20, 100), 7, "<i4")])
EACH_TWO_ROWS = [[{"path_matches": {"regex": ".*"}}, [{"condition": {"Axis": 0}, "num_chunks": 2}]]]
SPLIT = {"manifest": {"splitting": {"split_sizes": EACH_TWO_ROWS}}}
ODD_TAG = "é v#1%+~[x]"
HEADER = 39


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        yield bucket


@pytest.fixture(scope="module")
def commits(tmp_path_factory):
    home = tmp_path_factory.mktemp("plain")
    group = zarr.create_group(home)
    for name, values in ARRAYS.items():
        layout = {"chunks": (20, 20) if values.size > 100 else (2,) * values.ndim}
        if "sharded" in name:
            layout["shards"] = (60, 100)
        group.create_array(name, data=values, fill_value=7, **layout)
    first = objects_of(home)
    group["native"][:] = CHANGED
    second = objects_of(home)
    changed = {key: data for key, data in second.items() if first.get(key) != data}
    change = {"set": changed, "delete": [key for key in first if key not in second]}
    side = {"branch": "side", "from_main": True, "delete": ["inline/zarr.json"], "tags": ["side"]}
    return [
        {"set": first, "tags": ["v1", "gone", ODD_TAG], "delete_tags": ["gone"]},
        change,
        side,
        {"branch": "side", "delete": ["single/zarr.json"]},
        {"branch": "old", "from_main": True, "delete": ["sub-b/zarr.json"]},
    ]


@pytest.fixture(scope="module", params=[1, 2])
def repo(request, commits, tmp_path_factory):
    path = tmp_path_factory.mktemp("parent") / "repo.icechunk"
    ids = write_repository(path, commits, request.param, SPLIT)
    assert len(list((path / "manifests").iterdir())) > 2 * len(ARRAYS)
    return SimpleNamespace(path=path, ids=ids, format=request.param)


def test_main(repo, mount, cli):
    mounted = mount(repo.path)
    assert_values(mounted, ARRAYS | {"native": CHANGED})
    assert {"native.npy", "sub", "sub-b.npy"} <= set(os.listdir(mounted.path))
    assert not {"chunks", "snapshots", "refs"} & set(os.listdir(mounted.path))
    cli("verify", repo.path)


def test_refs(repo, mount, cli):
    for name in ("v1", ODD_TAG, repo.ids[0], repo.ids[0].lower()):
        assert_values(mount(repo.path, "--ref", name), ARRAYS)
    listed = cli("ls", repo.path, "--ref", "old").stdout
    assert "inline" in listed and "sub-b" not in listed
    for name, causes in {
        "gone": ["deleted"],
        "typo": ["no branch or tag", "v1", ODD_TAG],
        "../../repo": ["no branch or tag"],
        "side": ["both", repo.ids[2], repo.ids[3]],
        "0" * 20: ["snapshots/00"],
    }.items():
        assert_refused(cli("ls", repo.path, "--ref", name, check=False), *causes)


@pytest.mark.parametrize("format", [1, 2])
def test_on_s3(format, commits, bucket, mount, cli, tmp_path):
    name = f"parent/repo{format}"
    write_repository(name, commits[:2], format, SPLIT, bucket)
    assert_values(mount(bucket.url(name), *bucket.flags), ARRAYS | {"native": CHANGED})
    assert_values(mount(bucket.url(name), *bucket.flags, "--ref", ODD_TAG), ARRAYS)
    before = bucket.keys("parent")
    assert_unwritable(cli, mount, bucket.url("parent"), f"repo{format}", tmp_path, *bucket.flags)
    assert bucket.keys("parent") == before


def test_over_http(repo, mount, cli, tmp_path):
    with serving(repo.path.parent) as server:
        url = f"{server.url}/{repo.path.name}"
        mounted = mount(url, "--consolidated")
        assert "native.npy" in os.listdir(mounted.path)
        assert_values(mounted, ARRAYS | {"native": CHANGED})
        assert_values(mount(url, "--ref", "v1"), ARRAYS)
        assert_refused(cli("mount", url, tmp_path, "--ref", "gone", check=False), "deleted")


def assert_unwritable(cli, mount, parent, name, empty, *flags):
    new = ["--shape", "2", "--dtype", "int8"]
    for command in (
        ["mount", f"{parent}/{name}", empty, "--rw"],
        ["mount", f"{parent}/{name}/chunks", empty, "--rw"],
        ["create", f"{parent}/{name}", "new", *new],
        ["create", f"{parent}/{name}/a/new.zarr", *new],
        ["create", parent, name, *new],
        ["create", parent, f"{name}/a/new", *new],
    ):
        assert_refused(cli(*command, *flags, check=False), "Icechunk")
    with mount(parent, "--rw", *flags) as mounted, pytest.raises(OSError, match="Read-only"):
        (mounted.path / name).mkdir()


def test_nothing_is_written(repo, cli, mount, tmp_path):
    before = sorted(repo.path.parent.rglob("*"))
    assert_unwritable(cli, mount, repo.path.parent, repo.path.name, tmp_path)
    assert sorted(repo.path.parent.rglob("*")) == before


@pytest.mark.parametrize("folder", ["chunks", "manifests"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 50)])
def test_a_lost_file_is_not_fill(repo, folder, damage, mount, tmp_path):
    path = shutil.copytree(repo.path, tmp_path / "copy")
    for file in (path / folder).iterdir():
        damage(file)
    mounted = mount(path)
    assert "native.npy" in os.listdir(mounted.path)
    assert_fails(mounted, "native", f"{folder}/")
    assert_fails(mounted, "sub/é +%41/sharded", f"{folder}/")


def test_migrated(commits, mount, tmp_path):
    """A migration adds only the file `repo`. The package has no call for it, so that file is
    taken from a new repository, and the old snapshot is given the id that it names."""
    path, donor = tmp_path / "migrated", tmp_path / "donor"
    (old,) = write_repository(path, [{"set": commits[0]["set"]}], 1, SPLIT)
    (new,) = write_repository(donor, [commits[0]], 2, SPLIT)
    file = (path / "snapshots" / old).read_bytes()
    payload = bytes(Zstd().decode(file[HEADER:])).replace(id_bytes(old), id_bytes(new))
    (path / "snapshots" / new).write_bytes(file[:HEADER] + Zstd().encode(payload))
    shutil.copy(donor / "repo", path)
    write_repository(path, [commits[1]])
    assert {file.read_bytes()[HEADER - 3] for file in (path / "manifests").iterdir()} == {1, 2}
    assert_values(mount(path), ARRAYS | {"native": CHANGED})
    assert_values(mount(path, "--ref", "v1"), ARRAYS)


def id_bytes(text):
    digits = str.maketrans("0123456789ABCDEFGHJKMNPQRSTVWXYZ", "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")
    return base64.b32decode(text.translate(digits) + "====")


ROWS = np.arange(1200 * 4, dtype="<i4").reshape(-1, 4)


def virtual_commit(home, sources):
    """Make an array of each name, with a chunk a row. A source has its references' fields."""
    group = zarr.create_group(home)
    virtual = {}
    for name, source in sources.items():
        rows = source.pop("rows", 3)
        group.create_array(name, shape=(rows, 4), chunks=(1, 4), dtype="<i4", compressors=None)
        for i in range(rows):
            virtual[f"{name}/c/{i}/0"] = {"offset": 4 + 16 * i, "length": 16} | source
    return {"set": objects_of(home), "virtual": virtual}


def write_source(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"head" + ROWS.tobytes())
    os.utime(file, (1.7e9, 1.7e9))
    return file


@pytest.mark.parametrize("format", [1, 2])
def test_virtual_chunks(format, mount, tmp_path, monkeypatch):
    path, source = tmp_path / "repo", write_source(tmp_path / "sources" / "a b%.bin")
    stat, url = source.stat(), source.as_uri()
    etag = f"{stat.st_ino:x}-{stat.st_mtime_ns // 1000:x}-{stat.st_size:x}"
    sources = {
        "many": {"location": url, "rows": len(ROWS)},  # So many locations are compressed.
        "dated": {"location": url, "time": stat.st_mtime},
        "tagged": {"location": url, "etag": etag},
        "inside": {"location": (path / "own.bin").as_uri()},
        "linked": {"location": (path / "link.bin").as_uri()},
        "missing": {"location": (path / "none.bin").as_uri()},
        "relative": {"location": "vcc://near/a%20b%25.bin"},
    }
    write_repository(path, [virtual_commit(tmp_path / "plain", sources)], format)
    write_source(path / "own.bin")
    (path / "link.bin").symlink_to(source)
    manifests = [Zstd().decode(f.read_bytes()[HEADER:]) for f in (path / "manifests").iterdir()]
    assert (max(bytes(m).count(b"file://") for m in manifests) < len(ROWS)) == (format == 2)

    mounted = mount(path)
    assert_values(mounted, {"inside": ROWS[:3]})
    assert_fails(mounted, "dated", "--allow-references", "dated/c/")
    assert_fails(mounted, "linked", "--allow-references")
    assert_fails(mounted, "missing", "none.bin", "no such file")
    assert_fails(mounted, "relative", "no virtual chunk container")

    monkeypatch.chdir(tmp_path)
    mounted = mount(path, "--allow-references", "sources")
    assert_values(mounted, {"many": ROWS} | dict.fromkeys(["dated", "tagged", "linked"], ROWS[:3]))
    source.write_bytes(b"head" + (ROWS + 1).tobytes())
    assert_values(mounted, {"many": ROWS + 1})
    assert_fails(mounted, "dated", "has changed")
    assert_fails(mounted, "tagged", "has changed")


def test_virtual_chunks_on_s3(bucket, mount, tmp_path):
    source = write_source(tmp_path / "sources" / "a b.bin")
    bucket.upload(source.parent, "sources")
    other = type(bucket)(bucket.endpoint)
    other.upload(source.parent, "sources")
    location, etag = bucket.url("sources/a%20b.bin"), hashlib.md5(source.read_bytes()).hexdigest()
    sources = {
        "tagged": {"location": location, "etag": etag},
        "early": {"location": location, "time": 1.7e9},
        "private": {"location": other.url("sources/a%20b.bin")},
    }
    write_repository("virtual", [virtual_commit(tmp_path / "plain", sources)], bucket=bucket)
    assert_fails(mount(bucket.url("virtual"), *bucket.flags), "tagged", "--allow-references")
    allowed = f"{bucket.url('sources')},{other.url('')}"
    mounted = mount(bucket.url("virtual"), *bucket.flags, "--allow-references", allowed)
    assert_values(mounted, {"tagged": ROWS[:3]})
    assert_fails(mounted, "early", "has changed")
    assert_fails(mounted, "private", "403")  # The credentials would have opened it.
    source.write_bytes(source.read_bytes()[::-1])
    bucket.upload(source.parent, "sources")
    assert_fails(mounted, "tagged", "has changed")


def test_recipe(zarrfs_bin, cli, tmp_path):
    section = (ROOT / "docs/references.md").read_text().split("\n## Recipe")[1].split("\n## ")[0]
    script, expected = re.findall(r"^```\w+\n(.*?)^```$", section, re.M | re.S)
    commits = []
    for start in (280, 290):
        temp = xr.Variable(("time", "lat"), start + np.arange(6.0).reshape(3, 2), {"units": "K"})
        xr.Dataset({"temp": temp}).to_zarr(tmp_path / str(start), consolidated=False)
        commits.append({"set": objects_of(tmp_path / str(start)), "tags": [f"v{len(commits) + 1}"]})
    write_repository(tmp_path / "climate.icechunk", commits)
    for folder in ("bin", "mnt"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/zarrfs").symlink_to(zarrfs_bin)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    command = ["bash", "-eu", "-c", script.replace("/mnt/z", "mnt")]
    try:
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=120)
    finally:
        cli("unmount", tmp_path / "mnt", "--force", check=False)
    assert done.stdout.decode().split() == expected.split(), done.stderr
