"""What a mount has accepted is stored, kept or reported, and stays as private as it was."""

import io
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
import zarr
from test_cli_mount import ending
from writing import assert_stored, make, sample

UNSAVED = 8  # exit code


@pytest.fixture
def store(tmp_path):
    zarr.open_group(tmp_path / "store", mode="w")
    return tmp_path / "store"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@contextmanager
def umask(mask):
    old = os.umask(mask)
    try:
        yield
    finally:
        os.umask(old)


def npy(data):
    out = io.BytesIO()
    np.save(out, data)
    return out.getvalue()


def kept(scratch):
    files = (path for path in scratch.rglob("*") if path.is_file())
    return {"/".join(path.relative_to(scratch).parts[1:]): path.read_bytes() for path in files}


UNFINISHED = {
    "results.csv": b"x,y\n" + b"1,2\n" * 1000,
    "short.npy": npy(np.arange(1_000_000))[:5_000_001],
    "columns.npy": npy(np.asfortranarray(sample((300, 400), ">u4")))[:200_002],
    "header.npy": npy(np.arange(9))[:40],
}


@pytest.mark.parametrize("end", ["unmount", "kill"])
def test_a_moved_file_survives_under_its_name(mount, store, scratch, tmp_path, end):
    m = mount(store, "--rw", "--scratch", scratch)
    (m.path / "g").mkdir()
    for name, content in UNFINISHED.items():
        (tmp_path / name).write_bytes(content)
        subprocess.run(["mv", tmp_path / name, m.path / "g"], check=True)
    if end == "kill":
        with ending(m.pid):
            os.kill(m.pid, signal.SIGKILL)
        assert "dead" in m.unmount().stderr
    else:
        done = m.unmount(check=False)
        assert done.returncode == UNSAVED
        assert all(str(path) in done.stderr for path in scratch.glob("*/g/*"))
    assert kept(scratch) == {f"g/{name}": content for name, content in UNFINISHED.items()}
    again = mount(store, "--scratch", scratch)
    assert all(str(path) in again.stderr for path in scratch.glob("*/g/*"))
    assert "unsaved" not in mount(store / "g", "--scratch", scratch).stderr


def test_what_is_kept_follows_the_file(mount, store, scratch):
    data = sample((100, 1000), "u2")
    content = npy(data)
    with mount(store, "--rw", "--scratch", scratch) as m:
        (m.path / "a.part").write_bytes(content[:1000])
        (m.path / "a.part").rename(m.path / "a.npy")
        for end in (1000, 50_000, 120_000):
            with open(m.path / "a.npy", "ab") as out:
                out.write(content[out.tell() : end])
            assert kept(scratch) == {"a.npy": content[:end]}
        with open(m.path / "a.npy", "r+b") as out:
            out.truncate(2000)
            out.seek(3000)
            out.write(b"x")
        assert kept(scratch) == {"a.npy": content[:2000] + bytes(1000) + b"x"}
        assert "earlier mount" not in mount(store, "--scratch", scratch).stderr
        with open(m.path / "a.npy", "r+b") as out:
            out.write(content)
        (m.path / "gone.txt").write_text("x")
        (m.path / "gone.txt").unlink()
    assert_stored(store / "a", data)
    assert list(scratch.iterdir()) == []


def test_a_staged_file_needs_no_room_for_a_second_copy(mount, store, scratch):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=10M", "tmpfs", scratch], check=True)
    try:
        content = os.urandom(8 << 20)
        m = mount(store, "--rw", "--scratch", scratch)
        (m.path / "model.npz").write_bytes(content)
        assert m.unmount(check=False).returncode == UNSAVED
        assert kept(scratch) == {"model.npz": content}
    finally:
        subprocess.run(["umount", "-l", scratch], check=True)


@pytest.mark.parametrize("view", ["raw", "npy"])
def test_an_overwrite_that_stops_short_is_unsaved(mount, store, view):
    make(store / "t", sample((10, 100), "f4"), chunks=(1, 100))
    new = sample((10, 100), "f4", seed=1)
    content = npy(new) if view == "npy" else new.tobytes()
    m = mount(store, "--rw")
    path = m.path / f"t.{view}"
    subprocess.run(f"false > {path}", shell=True, check=False)
    assert m.status()["unsaved"] == []
    path.write_bytes(content[:-400])
    path.touch()
    assert "only partly overwritten" in m.status()["unsaved"][0]
    with open(path, "ab") as out:
        out.write(content[-400:])
    assert m.status()["unsaved"] == []
    assert_stored(store / "t", new)
    path.write_bytes(content[:-400])
    done = m.unmount(check=False)
    assert done.returncode == UNSAVED
    assert path.name in done.stderr


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_new_array_is_as_private_as_its_file(mount, store, tmp_path):
    data = np.arange(9)
    with umask(0o022):
        m = mount(store, "--rw")
        for name, mode in [("moved", 0o600), ("public", 0o644)]:
            np.save(tmp_path / f"{name}.npy", data)
            (tmp_path / f"{name}.npy").chmod(mode)
            subprocess.run(["mv", tmp_path / f"{name}.npy", m.path], check=True)
        with tempfile.NamedTemporaryFile(dir=m.path, delete=False) as out:
            np.save(out, data)
        os.rename(out.name, m.path / "renamed.npy")
        np.save(m.path / "later.npy", data)
        (m.path / "later.npy").chmod(0o600)
        with umask(0o077):
            np.save(m.path / "saved.npy", data)
            (m.path / "group").mkdir()
            with open(m.path / "slow.npy", "wb", buffering=0) as slow:
                slow.write(npy(data)[:-8])
                assert is_private(store / "slow")
                slow.write(npy(data)[-8:])
        private = ["group", "later", "moved", "renamed", "saved", "slow"]
        assert sorted(p.name for p in store.iterdir() if is_private(p)) == private
        assert stat.S_IMODE((store / "public").stat().st_mode) == 0o755

        # Copies out of a mount are as private, and a copy into one opens nothing.
        other = mount(store, "--rw")
        shutil.copy2(other.path / "saved.npy", tmp_path / "out.npy")
        shutil.copy2(other.path / "public.npy", other.path / "saved.npy")
        assert is_private(tmp_path / "out.npy")
        assert is_private(store / "saved")


def test_a_private_array_stays_out_of_a_public_archive(mount, tmp_path):
    archive = tmp_path / "store.zip"
    with zipfile.ZipFile(archive, "w") as out:
        out.writestr("zarr.json", '{"zarr_format": 3, "node_type": "group"}')
    archive.chmod(0o644)
    m = mount(archive, "--rw")
    with umask(0o077), pytest.raises(PermissionError), open(m.path / "secret.npy", "wb") as out:
        out.write(npy(np.arange(9)))
    (m.path / "secret.npy").unlink()
    m.unmount()
    assert zipfile.ZipFile(archive).namelist() == ["zarr.json"]
