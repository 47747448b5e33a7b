"""Truncation, the fixed shape, and changes by other programs, as docs/semantics.md has them."""

import contextlib
import errno
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from writing import assert_stored, eventually, fails_with, files, make, sample

OLD = sample((100, 100), "<i4")


@pytest.fixture
def a(mount, tmp_path):
    array = make(tmp_path / "a", OLD, chunks=(30, 30), fill_value=42)
    mounted = mount(tmp_path, "--rw")
    return SimpleNamespace(
        zarr=array,
        stored=tmp_path / "a",
        before=files(tmp_path / "a"),
        mount=mounted,
        raw=mounted.path / "a.raw",
        npy=mounted.path / "a.npy",
    )


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR):
    """Ignores what close returns, for tests in which it may fail."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def has_length(path, length):
    assert path.stat().st_size == length


def test_truncation_alone_destroys_nothing(a):
    subprocess.run(["sh", "-c", 'false > "$0"', a.raw], check=False)
    eventually(lambda: has_length(a.raw, OLD.nbytes))
    assert a.raw.read_bytes() == OLD.tobytes()
    a.mount.unmount()
    assert files(a.stored) == a.before


def test_unreached_tail_keeps_its_data_and_is_reported(a):
    a.raw.write_bytes(bytes(400))
    has_length(a.raw, 400)
    assert any("a.raw" in line for line in a.mount.status()["unsaved"])
    done = a.mount.unmount(check=False)
    assert (done.returncode, "a.raw" in done.stderr) == (8, True)
    assert_stored(a.stored, np.concatenate([np.zeros((1, 100), "<i4"), OLD[1:]]))


def test_gaps_are_zeros_and_not_the_fill_value(a):
    want = np.zeros_like(OLD)
    want[0], want[50, 0] = OLD[0], 9
    with open(a.raw, "r+b", buffering=0) as raw:
        raw.truncate(400)
        os.pwrite(raw.fileno(), want[50, :1].tobytes(), 50 * 400)
        raw.truncate(OLD.nbytes)
        assert raw.read() == want.tobytes()
    assert_stored(a.stored, want)


def test_past_the_end_is_too_large(a):
    with opened(a.raw) as raw:
        fails_with(errno.EFBIG, os.pwrite, raw, b"x", OLD.nbytes)
        fails_with(errno.EFBIG, os.ftruncate, raw, OLD.nbytes + 1)
    with opened(a.raw, os.O_WRONLY | os.O_APPEND) as raw:
        fails_with(errno.EFBIG, os.write, raw, b"x")
    assert files(a.stored) == a.before


@pytest.mark.parametrize(
    "other",
    [OLD.reshape(50, 200), OLD[:10], OLD.astype("<f4"), OLD.astype(">i4"), OLD.T],
    ids=["shape", "size", "type", "byte-order", "order"],
)
def test_another_header_is_refused(a, other):
    with pytest.raises(OSError):
        np.save(a.npy, other)
    np.testing.assert_array_equal(np.load(a.npy), OLD)
    a.mount.unmount()
    assert files(a.stored) == a.before


def test_views_see_each_other_and_other_programs(a):
    want = OLD.copy()
    np.testing.assert_array_equal(np.load(a.npy), want)
    want[3] = -1
    want.tofile(a.raw)
    np.testing.assert_array_equal(np.load(a.npy), want)
    a.zarr[4] = want[4] = -2
    np.testing.assert_array_equal(np.load(a.npy), want)


def test_merge_uses_the_store_and_not_the_cache(a):
    want = OLD.copy()
    with opened(a.raw) as raw:
        os.pread(raw, 400, 0)
        os.pwrite(raw, bytes(4), 0)
        want[0, 0] = 0
        a.zarr[0, 1] = want[0, 1] = -1
        os.fsync(raw)
    assert_stored(a.stored, want)


def test_replaced_array_is_stale(a):
    with opened(a.raw) as raw:
        os.write(raw, b"mine")
        make(a.stored, OLD.astype("<f4"), chunks=(30, 30), overwrite=True)
        theirs = files(a.stored)
        fails_with(errno.ESTALE, os.fsync, raw)
    assert a.mount.unmount(check=False, force=True).returncode != 0
    assert files(a.stored) == theirs


def test_appended_rows_survive_a_write_to_the_edge(a):
    extra = sample((15, 100), "<i4", 2)
    with opened(a.raw) as raw:
        a.zarr.append(extra)
        os.pwrite(raw, OLD[:10].tobytes(), 90 * 400)
        os.fsync(raw)
    assert_stored(a.stored, np.concatenate([OLD[:90], OLD[:10], extra]))


def test_damaged_chunk_is_not_merged_with(a):
    chunk = a.stored / "c" / "0" / "0"
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[:-9])
    with opened(a.raw) as raw:
        os.write(raw, bytes(4))
        for _ in range(2):
            fails_with(errno.EIO, os.fsync, raw)
        assert chunk.read_bytes() == sound[:-9]
        assert "c/0/0" in a.mount.log.read_text()
        chunk.write_bytes(sound)
        os.fsync(raw)
    want = OLD.copy()
    want[0, 0] = 0
    assert_stored(a.stored, want)


def test_mount_without_rw_is_read_only(mount, tmp_path):
    make(tmp_path / "a", OLD)
    root = mount(tmp_path).path
    fails_with(errno.EROFS, np.save, root / "a.npy", OLD)
    fails_with(errno.EROFS, np.save, root / "new.npy", OLD)
