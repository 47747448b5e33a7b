"""flock and fcntl locks, within a mount and between two."""

import errno
import fcntl
import mmap
import os
import shutil
import signal
import struct
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr
from buckets import new_bucket
from stalling import stalling
from writing import assert_no_leftovers, assert_stored, eventually, fails_with, make

HEADER = {"raw": 0, "npy": 128}
ZEROS = np.zeros(8, "<i8")
SH, EX, NB, UN = fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_NB, fcntl.LOCK_UN
FLOCK = struct.Struct("hhqqi4x")

# Each kind as a function of a file and an operation, for the programs below.
KINDS = """
import fcntl, mmap, os, struct, sys
def ofd(f, operation):
    kind = fcntl.F_UNLCK if operation == fcntl.LOCK_UN else fcntl.F_WRLCK
    fcntl.fcntl(f, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, 0, 0, 0))
lock = {"flock": fcntl.flock, "lockf": fcntl.lockf, "ofd": ofd}[sys.argv[1]]
"""
COUNT = """
f = os.open(sys.argv[2], os.O_RDWR)
at, pages = int(sys.argv[3]), sys.argv[4] == "mapped" and mmap.mmap(f, 0)
print(flush=True), input()
for _ in range(25):
    lock(f, fcntl.LOCK_EX)
    if pages:
        pages[at] += 1
    else:
        os.pwrite(f, bytes([os.pread(f, 1, at)[0] + 1]), at)
    lock(f, fcntl.LOCK_UN)
"""
LOCK_BEHIND_A_READ = """
f = os.open(sys.argv[2], os.O_RDONLY)
os.posix_fadvise(f, 0, 0, os.POSIX_FADV_WILLNEED)
print(flush=True), input()
lock(f, fcntl.LOCK_SH)
"""
HOLD = """
f = os.open(sys.argv[2], os.O_RDWR)
lock(f, fcntl.LOCK_EX)
os.pwrite(f, b"\\7", 0)
print(flush=True), input()
"""


@pytest.fixture
def store(tmp_path):
    zarr.create_group(tmp_path / "s")
    make(tmp_path / "s/a", ZEROS, chunks=(4,), dimension_names=["x"])
    return tmp_path / "s"


@pytest.fixture
def two(mount, store):
    return [mount(store, "--rw") for _ in range(2)]


@pytest.fixture
def opened(mount):
    """Opens files that are closed before the mounts end."""
    with ExitStack() as stack:
        yield lambda path, mode="r+b": stack.enter_context(open(path, mode, buffering=0))


@contextmanager
def running(program, *args):
    """Yields a program once it has printed a line."""
    command = [sys.executable, "-c", KINDS + program, *map(str, args)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


def ofd(f, kind, start=0, length=0, command=fcntl.F_OFD_SETLK):
    reply = FLOCK.unpack(fcntl.fcntl(f, command, FLOCK.pack(kind, 0, start, length, 0)))
    return SimpleNamespace(kind=reply[0], range=reply[2:4])


def busy(call, *args):
    fails_with(errno.EAGAIN, call, *args)


def granted(call, *args):
    """For a lock whose last holder's release may still be on its way."""

    def check():
        try:
            call(*args)
        except BlockingIOError as error:
            raise AssertionError from error

    eventually(check)


@pytest.mark.parametrize(
    ("kind", "access", "flag"),
    [
        ("flock", "calls", "--io=auto"),
        ("lockf", "calls", "--io=auto"),
        ("ofd", "calls", "--io=auto"),
        ("flock", "calls", "--io=cached"),
        ("flock", "mapped", "--io=auto"),
        ("lockf", "mapped", "--io=cached"),
        ("lockf", "calls", "--ttl=forever"),
        ("flock", "mapped", "--ttl=forever"),
    ],
)
def test_a_guarded_counter_loses_no_update(mount, store, kind, access, flag):
    mounts = [mount(store, "--rw", flag) for _ in range(2)]
    with ExitStack() as stack:
        children = [
            stack.enter_context(running(COUNT, kind, m.path / f"a.{view}", at, access))
            for m in mounts
            for view, at in [*HEADER.items(), ("raw", 0)]
        ]
        for child in children:
            os.write(child.stdin.fileno(), b"\n")
        assert [child.wait(120) for child in children] == [0] * 6
    for each in mounts:
        each.unmount()
    assert_stored(store / "a", np.array([150, *ZEROS[1:]], "<i8"))
    assert_no_leftovers(store)


def test_a_reader_sees_what_was_stored_before_its_lock(two, opened):
    writer = opened(two[0].path / "a.raw")
    readers = [opened(two[1].path / name, "rb") for name in ("a.raw", "a.npy")]
    computed = opened(two[1].path / "group.safetensors", "rb")
    with mmap.mmap(readers[0].fileno(), 0, prot=mmap.PROT_READ) as pages:
        for value in range(1, 4):
            fcntl.flock(writer, EX)
            os.pwrite(writer.fileno(), bytes([value]), 63)
            for reader in readers:
                busy(fcntl.flock, reader, SH | NB)
            fcntl.flock(writer, SH)
            for reader in readers:
                fcntl.flock(reader, SH | NB)
                assert os.pread(reader.fileno(), 4096, 0)[-1] == value
                fcntl.flock(reader, UN)
            assert pages[63] == value
            fcntl.flock(computed, SH | NB)
            assert os.pread(computed.fileno(), 1 << 20, 0)[-1] == value


@pytest.mark.parametrize("other", [0, 1], ids=["one mount", "two mounts"])
def test_ranges_are_of_elements_in_either_view(two, opened, other):
    raw, npy = opened(two[0].path / "a.raw"), opened(two[other].path / "a.npy")
    ofd(raw, fcntl.F_WRLCK, 8, 8)
    ofd(npy, fcntl.F_WRLCK, 0, 128 + 8)
    ofd(npy, fcntl.F_WRLCK, 128 + 16, 0)
    busy(ofd, npy, fcntl.F_RDLCK, 128 + 15, 1)
    found = ofd(npy, fcntl.F_RDLCK, command=fcntl.F_OFD_GETLK)
    assert (found.kind, found.range) == (fcntl.F_WRLCK, (128 + 8, 8))
    busy(ofd, opened(two[other].path / "a.json", "rb"), fcntl.F_RDLCK, 0, 1)
    fcntl.flock(npy, EX | NB)


def test_an_older_handle_gives_a_lock_holder_no_old_pages(two, opened):
    older = opened(two[1].path / "a.raw", "rb")
    holder = opened(two[1].path / "a.raw", "rb")
    assert older.read(1) == b"\0"
    fcntl.flock(holder, SH)
    fcntl.flock(holder, UN)
    with open(two[0].path / "a.raw", "r+b") as writer:
        writer.write(b"\7")
    fcntl.flock(holder, SH)
    os.pread(older.fileno(), 1, 0)
    assert holder.read(1) == b"\7"


def test_what_each_close_gives_up(two, opened):
    path, other = two[0].path / "a.raw", opened(two[1].path / "a.raw")
    f = opened(path)
    fcntl.lockf(f, EX, 8, 0)
    ofd(f, fcntl.F_WRLCK, 8, 8)
    fcntl.flock(f, EX)
    f.write(b"\7")
    opened(two[0].path / "a.npy").close()
    busy(ofd, other, fcntl.F_WRLCK, 0, 8)

    opened(path, "rb").close()
    ofd(other, fcntl.F_WRLCK, 0, 8)
    assert other.read(1) == b"\7"
    os.close(os.dup(f.fileno()))
    busy(ofd, other, fcntl.F_WRLCK, 8, 8)
    busy(fcntl.flock, other, EX | NB)

    f.close()
    granted(ofd, other, fcntl.F_WRLCK, 8, 8)
    granted(fcntl.flock, other, EX | NB)


@pytest.mark.parametrize("kind", ["flock", "lockf", "ofd"])
def test_a_killed_holder_frees_its_lock(two, opened, kind):
    f, lock = opened(two[1].path / "a.raw"), fcntl.flock if kind == "flock" else fcntl.lockf
    with running(HOLD, kind, two[0].path / "a.raw"):
        busy(lock, f, EX | NB)
    granted(lock, f, EX | NB)
    assert f.read(1) == b"\7"


def test_a_killed_mount_frees_its_locks(two, opened):
    f = opened(two[1].path / "a.raw")
    with running(HOLD, "flock", two[0].path / "a.raw"):
        busy(fcntl.flock, f, EX | NB)
        os.kill(two[0].pid, signal.SIGKILL)
        granted(fcntl.flock, f, EX | NB)


def test_a_mount_can_be_killed_while_a_lock_waits_for_a_page(mount, store):
    """The page is being read from a chunk that never arrives."""
    with stalling(store) as server:
        mounted = mount(f"http://{server.address}/a", "--io", "cached")
        with running(LOCK_BEHIND_A_READ, "flock", mounted.path / "array.raw") as child:
            assert server.stalled.wait(60)
            os.write(child.stdin.fileno(), b"\n")
            eventually(lambda: assert_reopening(mounted))
            os.kill(mounted.pid, signal.SIGKILL)
            child.wait(60)  # which takes the end of the daemon's last thread


def assert_reopening(mounted):
    command = ["pgrep", "-P", str(mounted.pid), "-f", "zarrfs-reopen"]
    assert subprocess.run(command, check=False).returncode == 0


def test_a_signal_ends_a_wait(two, opened):
    fcntl.flock(opened(two[0].path / "a.raw"), EX)
    command = ["flock", "--timeout", "0.3", "--conflict-exit-code", "9", two[1].path / "a.raw"]
    assert subprocess.run([*command, "true"], timeout=60, check=False).returncode == 9


def test_an_unlock_that_cannot_commit_fails_and_keeps_the_lock(two, store, opened):
    f, other = (opened(each.path / "a.raw") for each in two)
    fcntl.flock(f, EX)
    f.write(b"\7")
    (store / "a/c").mkdir(exist_ok=True)
    (store / "a/c/0").write_bytes(b"damaged")
    fails_with(errno.EIO, fcntl.flock, f, UN)
    busy(fcntl.flock, other, EX | NB)
    (store / "a/c/0").unlink()
    fcntl.flock(f, UN)
    fcntl.flock(other, EX | NB)
    assert other.read(1) == b"\7"


@pytest.mark.parametrize("name", ["b.npy", "staged, then b.npy", "staged, then a.npy"])
def test_a_lock_on_a_new_file_passes_to_its_array(two, opened, name):
    first, _, renamed = name.partition(", then ")
    f = opened(two[0].path / first, "wb")
    fcntl.flock(f, EX | NB)
    busy(fcntl.flock, opened(two[0].path / first, "rb"), SH | NB)
    np.save(f, ZEROS)
    os.fsync(f.fileno())
    if renamed:
        os.rename(two[0].path / first, two[0].path / renamed)
    other = opened(two[1].path / (renamed or first))
    busy(fcntl.flock, other, EX | NB)
    fcntl.flock(f, UN)
    fcntl.flock(other, EX | NB)


def test_a_rename_never_makes_two_holders(two, store, opened):
    staged, other = opened(two[0].path / "staged", "wb"), opened(two[1].path / "a.raw")
    fcntl.flock(staged, EX)
    fcntl.flock(other, EX)
    staged.write((ZEROS + 1).tobytes())
    fails_with(errno.EBUSY, os.rename, staged.name, two[0].path / "a.raw")
    assert_stored(store / "a", ZEROS)
    fcntl.flock(staged, UN)
    os.rename(staged.name, two[0].path / "a.raw")
    assert_stored(store / "a", ZEROS + 1)


def use_hdf5(mounted):
    with h5py.File(mounted.path / "group.nc") as group, h5py.File(mounted.path / "x", "w") as new:
        new["a"] = group["a"][:]
    with h5py.File(mounted.path / "x", "r+") as new:
        np.testing.assert_array_equal(new["a"], ZEROS)
    (mounted.path / "x").unlink()


def test_hdf5_works_beside_a_writer(two, opened):
    fcntl.flock(opened(two[0].path / "a.raw"), EX)
    for each in two:
        use_hdf5(each)


@pytest.fixture(params=["zip", "s3"])
def elsewhere(request, store, tmp_path_factory):
    """The arguments that mount a copy of the store that is not a directory."""
    if request.param == "zip":
        yield [shutil.make_archive(store, "zip", store), "--rw"]
        return
    with new_bucket(tmp_path_factory) as bucket:
        bucket.upload(store, "s")
        yield [bucket.url("s"), *bucket.flags, "--rw"]


def test_an_exclusive_lock_that_would_not_hold_is_refused(elsewhere, mount, opened):
    mounted = mount(*elsewhere)
    f = opened(mounted.path / "a.raw")
    for lock in (fcntl.flock, fcntl.lockf):
        fails_with(errno.ENOLCK, lock, f, EX)
        lock(f, SH | NB)
    assert "would not hold against other mounts" in mounted.log.read_text()
    use_hdf5(mounted)


def test_a_single_writer_locks_within_its_mount(elsewhere, mount, opened):
    mounted = mount(*elsewhere, "--single-writer")
    fcntl.flock(opened(mounted.path / "a.raw"), EX)
    busy(fcntl.flock, opened(mounted.path / "a.npy"), SH | NB)
