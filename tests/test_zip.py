"""Zip files that other programs wrote, through real mounts."""

import errno
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore as ts
import zarr
from writing import files
from zarr.storage import ZipStore

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")

VALUES = np.random.default_rng(2).integers(1, 1000, (120, 100), dtype="<i4")
LAYOUTS = {"plain": {}, "sub/sharded é": {"shards": (60, 100)}}


def fill(store, values=VALUES):
    group = zarr.create_group(store)
    for name, layout in LAYOUTS.items():
        group.create_array(name, data=values, chunks=(20, 20), **layout)
    return group


def write_zip(path, values=VALUES, **options):
    with ZipStore(path, mode="w", **options) as store:
        fill(store, values)
    return path


def assert_arrays(mounted, values):
    for name in LAYOUTS:
        np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), values)


def assert_saved(path, name, values, top=""):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert len(set(archive.namelist())) == len(archive.namelist())
    with ZipStore(path, mode="r") as store:
        np.testing.assert_array_equal(zarr.open_array(store, path=top + name, mode="r"), values)
    kvstore = {"driver": "zip", "base": f"file://{path}", "path": f"{top}{name}/"}
    array = ts.open({"driver": "zarr3", "kvstore": kvstore}).result()
    np.testing.assert_array_equal(array.read().result(), values)


@pytest.mark.parametrize("kind", ["stored", "deflated", "zip64", "top folder"])
def test_read_edit_and_create(kind, mount, tmp_path, monkeypatch):
    path, top = tmp_path / "zips" / "s.zip", ""
    path.parent.mkdir()
    with monkeypatch.context() as patch:
        if kind == "zip64":
            patch.setattr(zipfile, "ZIP64_LIMIT", 100)  # Sizes and offsets go in extra fields.
        if kind == "top folder":
            top = "s.zarr/"
            fill(tmp_path / top)
            shutil.make_archive(path.with_suffix(""), "zip", tmp_path, top)
        else:
            method = zipfile.ZIP_DEFLATED if kind == "deflated" else zipfile.ZIP_STORED
            write_zip(path, compression=method)

    edited = VALUES.copy()
    edited[30:35] = -1
    with mount(path, "--rw") as mounted:
        assert_arrays(mounted, VALUES)
        for name in LAYOUTS:
            with (mounted.path / f"{name}.raw").open("r+b") as file:
                file.seek(edited[:30].nbytes)
                file.write(edited[30:35].tobytes())
            assert_saved(path, name, edited, top)
        np.save(mounted.path / "new.npy", VALUES.T)
        assert_arrays(mounted, edited)
    assert_saved(path, "new", VALUES.T, top)
    assert os.listdir(path.parent) == ["s.zip"]


SPELLINGS = {
    "all": lambda array, key: f"{array}/{key}".replace("/", "\\"),
    "in chunk keys": lambda array, key: array + "/" + key.replace("/", "\\"),
    "ahead of chunk keys": lambda array, key: f"{array}\\{key}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_backslashes_from_a_program_that_claims_unix(spelling, mount, tmp_path):
    fill(tmp_path / "s")
    with zipfile.ZipFile(path := tmp_path / "s.zip", "w") as archive:
        archive.write(tmp_path / "s/zarr.json", "zarr.json")
        for name in LAYOUTS:
            for key, (data, _) in files(tmp_path / "s" / name).items():
                archive.writestr(SPELLINGS[spelling](name, key), data)
    with mount(path, "--rw") as mounted:
        assert_arrays(mounted, VALUES)
        for name in LAYOUTS:
            with (mounted.path / f"{name}.raw").open("r+b") as file:
                file.write((-VALUES[:10]).tobytes())
    assert_arrays(mount(path), np.concatenate([-VALUES[:10], VALUES[10:]]))


def test_a_backslash_in_an_arrays_own_name(mount, tmp_path):
    with mount(path := write_zip(tmp_path / "s.zip"), "--rw") as mounted:
        np.save(mounted.path / "plain\\c.npy", -VALUES)
    mounted = mount(path)
    np.testing.assert_array_equal(np.load(mounted.path / "plain\\c.npy"), -VALUES)
    assert_arrays(mounted, VALUES)


def test_another_programs_changes_show_at_the_next_open(mount, tmp_path):
    path = write_zip(tmp_path / "s.zip")
    mounted = mount(path)
    assert_arrays(mounted, VALUES)
    write_zip(tmp_path / "next.zip", VALUES + 1).replace(path)
    assert_arrays(mounted, VALUES + 1)
    with ZipStore(path, mode="a") as store:  # This appends duplicates.
        for name in LAYOUTS:
            zarr.open_array(store, path=name)[...] = VALUES + 2
    assert_arrays(mounted, VALUES + 2)


def test_a_flipped_bit_is_eio_for_that_array_alone(mount, tmp_path):
    with ZipStore(path := tmp_path / "s.zip", mode="w") as store:
        fill(store).create_array("bare", data=VALUES, chunks=VALUES.shape, compressors=None)
    data = bytearray(path.read_bytes())
    data[data.index(VALUES.tobytes()) + 100] ^= 1
    path.write_bytes(data)
    mounted = mount(path)
    with pytest.raises(OSError) as caught:
        (mounted.path / "bare.raw").read_bytes()
    assert caught.value.errno == errno.EIO
    assert_arrays(mounted, VALUES)


def test_two_mounts_share_the_chunks_of_one_archive(mount, tmp_path):
    path = write_zip(tmp_path / "s.zip")
    files = [mount(path, "--rw").path / "plain.raw" for _ in range(2)]

    def write(file, first):
        for row in range(first, 20, 2):
            with file.open("r+b") as opened:
                opened.seek(VALUES[:row].nbytes)
                opened.write((-VALUES[row]).tobytes())

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, files, (0, 1)))
    assert_saved(path, "plain", np.concatenate([-VALUES[:20], VALUES[20:]]))
