"""Making and deleting arrays and groups through a mount."""

import contextlib
import io
import json
import os
import subprocess

import numpy as np
import pytest
import zarr
from writing import assert_no_leftovers, assert_stored, eventually, files, little, make, sample

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

NEW = {
    "plain": sample((300, 200), "<f4"),
    "chunked": sample((40, 500, 600), "u1"),
    "fortran": np.asfortranarray(sample((30, 40, 50), "<i2")),
    "big": sample((30, 40), ">f8"),
    "big-fortran": np.asfortranarray(sample((1500, 1100), ">i4")),
    "bool": sample(100, "i4") > 50,
    "complex": sample((5, 6), ">c8"),
    "scalar": np.array(3.5),
    "empty": np.zeros((0, 4), "i4"),
}
DATA = NEW["plain"]


def npy(data):
    out = io.BytesIO()
    np.save(out, data)
    return out.getvalue()


@pytest.fixture(scope="module")
def served(module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("new")
    with module_mount(store, "--rw", "--dirty", "8M") as mounted:
        yield store, mounted.path
    assert_no_leftovers(store)


@pytest.mark.parametrize("tool", ["save", "cp", "mv", "rsync", "open_memmap"])
@pytest.mark.parametrize("kind", NEW)
def test_new_array(served, tmp_path, kind, tool):
    store, root = served
    name, data = f"{kind}-{tool}", NEW[kind]
    target = root / f"{name}.npy"
    if tool == "save":
        np.save(target, data)
    elif tool == "open_memmap":
        fortran = data.ndim > 1 and not data.flags.c_contiguous
        mapped = np.lib.format.open_memmap(target, "w+", data.dtype, data.shape, fortran)
        mapped[...] = data
        mapped.flush()
        del mapped
    else:
        np.save(tmp_path / target.name, data)
        subprocess.run([tool, tmp_path / target.name, root], check=True, timeout=60)
    assert_stored(store / name, data)
    assert name in zarr.open_group(store, mode="r")
    np.testing.assert_array_equal(np.load(target), data)
    assert (root / f"{name}.raw").read_bytes() == little(data).tobytes()


def test_defaults_are_zstd_with_checksums_in_moderate_chunks(served):
    store, root = served
    np.save(root / "defaults.npy", np.ones((4000, 4000), "f4"))
    array = zarr.open_array(store / "defaults", mode="r")
    assert [(type(c).__name__, c.checksum) for c in array.compressors] == [("ZstdCodec", True)]
    assert 256 << 10 <= np.prod(array.chunks) * 4 <= 16 << 20


def test_mkdir_makes_groups(served):
    store, root = served
    (root / "a" / "b c").mkdir(parents=True)
    np.save(root / "a" / "b c" / "x.npy", DATA)
    assert isinstance(zarr.open_group(store, mode="r")["a/b c"], zarr.Group)
    assert_stored(store / "a" / "b c" / "x", DATA)


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        (["--format", "2", "--codec", "blosc:lz4:5:shuffle"], (2, None, "Blosc")),
        (["--chunks", "50,50", "--shards", "100,200", "--codec", "gzip"], (3, (100, 200), "Gzip")),
    ],
)
def test_mount_flags_set_other_defaults(mount, tmp_path, flags, want):
    with mount(tmp_path, "--rw", *flags) as mounted:
        np.save(mounted.path / "x.npy", DATA)
    array = zarr.open_group(tmp_path, mode="r")["x"]
    codec = type(array.compressors[0]).__name__.removesuffix("Codec")
    assert (array.metadata.zarr_format, array.shards, codec) == want
    assert_stored(tmp_path / "x", DATA)


@pytest.mark.filterwarnings("ignore:Object at x is not recognized")
def test_unfinished_copy_leaves_nothing(mount, tmp_path):
    zarr.create_group(tmp_path)
    before = files(tmp_path)
    mounted = mount(tmp_path, "--rw", "--chunks", "10,200")
    (mounted.path / "x.npy").write_bytes(npy(DATA)[:-1])
    assert list(zarr.open_group(tmp_path, mode="r")) == []
    assert any("x.npy" in line for line in mounted.status()["unsaved"])
    done = mounted.unmount(check=False, force=True)
    assert done.returncode != 0
    assert "x.npy" in done.stderr
    assert files(tmp_path) == before


def test_killed_copy_does_not_show_in_a_later_array(mount, tmp_path):
    def assert_has_a_chunk():
        assert (tmp_path / "x/c/0/0").exists()

    mounted = mount(tmp_path, "--rw", "--chunks", "10,200")
    (mounted.path / "x.npy").write_bytes(npy(DATA)[:-1])
    eventually(assert_has_a_chunk)
    os.kill(mounted.pid, 9)
    mounted.discard()
    assert_has_a_chunk()
    assert "x" not in zarr.open_group(tmp_path, mode="a")
    with mount(tmp_path, "--rw", "--chunks", "10,200") as mounted:
        np.save(mounted.path / "x.npy", np.zeros_like(DATA))
    assert_stored(tmp_path / "x", np.zeros_like(DATA))


def test_objects_are_refused(mount, tmp_path):
    mounted = mount(tmp_path, "--rw")
    with pytest.raises(OSError):
        np.save(mounted.path / "x.npy", np.array([{}, None]))
    assert not (tmp_path / "x").exists()


def test_created_array_keeps_its_fill_value_where_unwritten(cli, mount, tmp_path):
    create = ["create", tmp_path, "x", "--shape", "300,200", "--dtype", "float32"]
    cli(*create, "--chunks", "64,64", "--fill", "NaN")
    with mount(tmp_path, "--rw") as mounted, open(mounted.path / "x.raw", "r+b") as raw:
        raw.write(DATA[:100].tobytes())
    want = np.concatenate([DATA[:100], np.full((200, 200), np.nan, "f4")])
    assert cli(*create, check=False).returncode != 0
    assert_stored(tmp_path / "x", want)
    cli(*create, "--chunks", "64,64", "--fill", "-1", "--overwrite")
    assert_stored(tmp_path / "x", np.full((300, 200), -1, "f4"))


@pytest.mark.parametrize("view", ["raw", "npy"])
def test_unlink_deletes_only_with_permission(mount, tmp_path, view):
    for name in ("x", "x2"):
        make(tmp_path / name, DATA, chunks=(100, 100))
    with mount(tmp_path, "--rw") as mounted, pytest.raises(PermissionError):
        (mounted.path / f"x.{view}").unlink()
    assert_stored(tmp_path / "x", DATA)

    with mount(tmp_path, "--rw", "--allow-delete") as mounted:
        with pytest.raises(OSError):
            (mounted.path / "x.json").unlink()
        (mounted.path / f"x.{view}").unlink()
        assert not (tmp_path / "x").exists()
        assert not [name for name in os.listdir(mounted.path) if name.startswith("x.")]
        np.save(mounted.path / "x.npy", np.arange(5))
    assert_stored(tmp_path / "x", np.arange(5))
    assert_stored(tmp_path / "x2", DATA)


def test_unsaved_writes_do_not_bring_a_deleted_array_back(mount, tmp_path):
    make(tmp_path / "x", DATA, chunks=(100, 100))
    mounted = mount(tmp_path, "--rw", "--allow-delete")
    raw = os.open(mounted.path / "x.raw", os.O_WRONLY)
    os.write(raw, b"unsaved")
    (mounted.path / "x.npy").unlink()
    with contextlib.suppress(OSError):
        os.close(raw)
    mounted.unmount()
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_stays_true(mount, tmp_path, zarr_format):
    root = zarr.create_group(tmp_path, zarr_format=zarr_format, attributes={"title": "kept"})
    root.create_group("g").create_array("old", data=DATA)
    root.create_array("gone", data=DATA)
    zarr.consolidate_metadata(tmp_path)
    with mount(tmp_path, "--rw", "--allow-delete") as mounted:
        (mounted.path / "g" / "h").mkdir()
        np.save(mounted.path / "g" / "h" / "deep.npy", DATA)
        np.save(mounted.path / "g" / "new.npy", DATA)
        (mounted.path / "gone.raw").unlink()

    def described(consolidated):
        group = zarr.open_group(tmp_path, mode="r", use_consolidated=consolidated)
        assert group.attrs["title"] == "kept"
        members = group.members(max_depth=None)
        return {name: isinstance(node, zarr.Array) and node.metadata for name, node in members}

    assert described(True) == described(False)
    assert described(True).keys() == {"g", "g/old", "g/new", "g/h", "g/h/deep"}
    np.testing.assert_array_equal(zarr.open_consolidated(tmp_path)["g/h/deep"], DATA)
    assert_no_leftovers(tmp_path)


def test_renamed_file_keeps_the_arrays_metadata(mount, tmp_path):
    make(tmp_path / "x", np.zeros_like(DATA), chunks=(7, 9), attributes={"units": "K"})
    document = tmp_path / "x" / "zarr.json"
    extension = {"custom": {"must_understand": False, "n": 1}}
    document.write_text(json.dumps(json.loads(document.read_text()) | extension))
    before = document.read_bytes()
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "x.npy", DATA[::-1])
        (mounted.path / "x.tmp").write_bytes(npy(DATA))
        (mounted.path / "x.tmp").rename(mounted.path / "x.npy")
    assert document.read_bytes() == before
    assert_stored(tmp_path / "x", DATA)
