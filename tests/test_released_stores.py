"""Stores that a released zarrfs wrote are read whole, and edited, by this one."""

import json
import tarfile
import warnings
import zipfile
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
import zarr
from writing import assert_no_leftovers, assert_stored, files, with_zarr

RELEASED = Path(__file__).resolve().parent.parent / "testdata/released"
STORES = {"v2.zarr": 30, "v3.zarr": 31, "v2.zip": 2, "v3.zip": 2}
KILLED = ["killed_v2.zarr", "killed_v3.zarr"]


@pytest.fixture(params=["96f6441"])
def unpack(request, tmp_path):
    """`unpack(store)` gives a copy's path, and each of its arrays' values."""

    def run(store):
        with tarfile.open(RELEASED / f"{request.param}.tar.xz") as archive:
            members = [m for m in archive if m.name.partition("/")[0] == store]
            archive.extractall(tmp_path, members, filter="data")
        with np.load(RELEASED / f"{request.param}.npz") as values:
            keys = [key for key in values if key.startswith(f"{store}/")]
            return tmp_path / store, {key.partition("/")[2]: values[key] for key in keys}

    return run


def assert_same(got, want, name):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), name


def listed(cli, store):
    return {line.split()[0] for line in cli("ls", store).stdout.splitlines()[1:]}


def consolidated(store):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        members = zarr.open_consolidated(store, mode="r").members(max_depth=None)
    return {name for name, node in members if isinstance(node, zarr.Array)}


@pytest.mark.parametrize("name", [*STORES, *KILLED])
def test_every_array_is_read_whole(unpack, mount, cli, tmp_path, name):
    store, arrays = unpack(name)
    before = files(tmp_path)
    assert len(arrays) == STORES.get(name, 1)
    assert listed(cli, store) == arrays.keys()
    assert " 0 bad" in cli("verify", store).stdout
    with mount(store) as mounted:
        for array, want in arrays.items():
            assert_same(np.load(mounted.path / f"{array}.npy"), want, array)
            assert (mounted.path / f"{array}.raw").read_bytes() == want.tobytes(), array
        assert mounted.status()["errors"] == []
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", [*STORES, *KILLED])
def test_every_array_takes_an_edit_across_its_chunks(unpack, mount, tmp_path, name):
    store, arrays = unpack(name)
    with mount(store, "--rw") as mounted:
        for array, want in arrays.items():
            flat = want.reshape(-1)
            start, new = flat.size * 2 // 3, np.arange(1, flat.size // 10 + 2).astype(want.dtype)
            flat[start : start + new.size] = new
            with (mounted.path / f"{array}.raw").open("r+b") as raw:
                raw.seek(start * want.itemsize)
                raw.write(new.tobytes())
    if store.is_file():
        with zipfile.ZipFile(store) as archive:
            archive.extractall(store := tmp_path / "unzipped")
    for array, want in arrays.items():
        assert_stored(store / array, want, only=with_zarr)


@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr"])
def test_consolidated_metadata_goes_on_being_updated(unpack, mount, name):
    store, arrays = unpack(name)
    assert consolidated(store) == arrays.keys()
    with mount(store, "--rw", "--allow-delete") as mounted:
        np.save(mounted.path / "saved/deep/new.npy", np.arange(5))
        (mounted.path / "saved/cube.npy").unlink()
    assert consolidated(store) == arrays.keys() - {"saved/cube"} | {"saved/deep/new"}


@pytest.mark.parametrize("name", KILLED)
def test_what_a_kill_left_is_cleared_and_never_read(unpack, mount, name):
    store, arrays = unpack(name)
    (lock,) = store.glob("locked/**/*.__lock")
    assert lock.read_bytes() not in (b"", lock.with_suffix("").read_bytes())
    assert len(files(store / "new")) > 1, "the claim has no chunks beside it"
    zeros = np.zeros_like(arrays["locked"])
    with mount(store, "--rw", "--chunks", "1,37") as mounted:
        np.save(mounted.path / "new.npy", zeros)
        np.save(mounted.path / "locked.npy", arrays["locked"] + 1)
    assert_stored(store / "new", zeros)
    assert_stored(store / "locked", arrays["locked"] + 1)
    assert_no_leftovers(store)


@pytest.mark.parametrize("name", KILLED)
def test_a_claim_that_is_still_renewed_is_respected(unpack, cli, name):
    store, _ = unpack(name)
    claim = store / "new/.zarrfs-claim"
    now = datetime.now(timezone.utc).isoformat()
    claim.write_text(json.dumps(json.loads(claim.read_text()) | {"renewed": now}))
    before = files(store)
    refused = cli("create", store, "new", "--shape", "4", "--dtype", "u1", check=False)
    assert 'process 1234 on "example"' in refused.stderr
    assert files(store) == before
