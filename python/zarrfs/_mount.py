"""Mounts that belong to a process.

Each has a keeper: a shell, in a session of its own, that waits on a pipe which only the owner has
open. However the owner ends, the pipe closes, and the keeper unmounts and removes the directory.
"""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import tempfile
import threading
import warnings
import weakref
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

Mode = Literal["r", "r+"]
_Done = subprocess.CompletedProcess[str]
Location = str | os.PathLike[str]

# The first unmount waits for the store as long as it takes; the second is for a busy mount.
_KEEPER = """exec 3<&0
{
    read -r word <&3
    [ "$word" = ended ] && exit
    "$0" unmount "$1" || "$0" unmount --force "$1"
    command -p rmdir "$1"
} &"""

_USAGE, _NO_FUSE, _NOT_MOUNTED, _BUSY = 2, 4, 6, 7  # exit codes
_WITHOUT_FUSE = "`zarrfs doctor` checks this machine, and `zarrfs cat` reads an array without FUSE"


def mount(store: Location, mode: Mode = "r", **flags: object) -> Mount:
    """Mount a store on a new directory until the `with` block, or else this process, ends.

    The flags are those of `zarrfs mount`: `anonymous=True, cache="8G", views=["npy", "nc"]`.
    """
    made = Mount(Source.of(store, mode, flags))
    _kept.add(made)
    return made


def check_mode(mode: str) -> None:
    if mode not in ("r", "r+"):
        raise ValueError(f"the mode is 'r' or 'r+', not {mode!r}")


class Source(NamedTuple):
    """All that another process needs to make a like mount."""

    store: str
    flags: tuple[str, ...]

    @staticmethod
    def of(store: Location, mode: Mode, keywords: Mapping[str, object]) -> Source:
        check_mode(mode)
        if refused := keywords.keys() & {"rw", "foreground", "help"}:
            raise TypeError(f"{min(refused)!r} is not a keyword; mode='r+' allows writes")
        if not (location := os.fspath(store)):
            raise ValueError("the store's name is empty")
        if "://" not in location:
            location = os.path.abspath(location)
        given = {"rw": True, "allow_grow": True, **keywords} if mode == "r+" else keywords
        flags = (
            f"--{name.replace('_', '-')}={_spell(value)}"
            for name, value in given.items()
            if value is not None
        )
        return Source(location, tuple(flags))


def _spell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_spell, value))
    if isinstance(value, os.PathLike):
        return str(os.path.abspath(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Closable(Protocol):
    def close(self) -> None: ...


class _Lease:
    """What it takes to end a mount. It outlives the Mount, whose collection ends it."""

    def __init__(self, writable: bool) -> None:
        self.command, self.writable = _command(), writable
        self.users: weakref.WeakValueDictionary[int, Closable] = weakref.WeakValueDictionary()
        self.path = os.path.realpath(tempfile.mkdtemp(prefix="zarrfs-"))
        with _forking:
            theirs, self.pipe = os.pipe()
            _leases.add(self)
        try:
            subprocess.run(
                ["/bin/sh", "-c", _KEEPER, self.command, self.path],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
                check=True,
            )
        except BaseException:
            self.let_go(ended=False)
            raise
        finally:
            os.close(theirs)

    def start(self, source: Source) -> None:
        # While the command has the pipe, the keeper does not look for a mount that is yet to come.
        done = self._run("mount", *source.flags, "--", source.store, self.path, stdin=self.pipe)
        if done.returncode == _USAGE:
            raise ValueError(_said(done))
        if done.returncode == _NO_FUSE:
            raise OSError(f"{_said(done)}; {_WITHOUT_FUSE}")
        if done.returncode:
            missing = os.path.isabs(source.store) and not os.path.exists(source.store)
            raise (FileNotFoundError if missing else OSError)(_said(done))
        for line in done.stderr.splitlines():
            # It is no news that a machine without a GPU uses its CPU.
            if "no usable GPU" not in line or os.path.exists("/dev/nvidiactl"):
                warnings.warn(line, RuntimeWarning, stacklevel=4)

    def end(self) -> None:
        """Unmount, and raise if anything was not saved. A fork's copy does nothing."""
        if self not in _leases:
            return
        for reference in self.users.valuerefs():
            if user := reference():
                user.close()
        done = self._run("unmount", self.path)
        if done.returncode and (done.returncode == _BUSY or is_in_mount(self.path)):
            done = self._run("unmount", "--force", self.path)
        with suppress(OSError):
            os.rmdir(self.path)
        self.let_go(ended=not os.path.lexists(self.path))
        if done.returncode not in (0, _NOT_MOUNTED):
            raise OSError(errno.EIO, _said(done))
        if done.stderr and not done.returncode:
            warnings.warn(_said(done), RuntimeWarning, stacklevel=3)

    def drop(self) -> None:
        """End the mount, and wait for that only if it may have something to save."""
        if self.writable:
            self.end()
        self.let_go(ended=False)

    def let_go(self, *, ended: bool) -> None:
        with _forking:
            if self in _leases:
                _leases.remove(self)
                with suppress(BrokenPipeError):
                    os.write(self.pipe, b"ended\n" if ended else b"\n")
                os.close(self.pipe)

    def _run(self, *words: str, stdin: int = subprocess.DEVNULL) -> _Done:
        command = [self.command, *words]
        return subprocess.run(
            command, stdin=stdin, capture_output=True, text=True, errors="replace", check=False
        )


def _said(done: _Done) -> str:
    return done.stderr.strip() or f"zarrfs ended with code {done.returncode}"


class Mount:
    """What `mount` returns. `with` gives its `path`."""

    def __init__(self, source: Source, borrowed: Path | None = None) -> None:
        self._source, self._lease = source, None
        if borrowed is None:
            self._lease = lease = _Lease("--rw=true" in source.flags)
            try:
                lease.start(source)
            except BaseException:
                with suppress(OSError):
                    os.rmdir(lease.path)
                lease.let_go(ended=False)
                raise
            # Unlike atexit, this runs after worker processes are joined, and in those too.
            Finalize(self, lease.drop, exitpriority=-1)
            borrowed = Path(lease.path)
        self.path = borrowed
        _mounts[str(self.path)] = self

    def close(self) -> None:
        """Store what was written, or raise, and unmount. In a worker that shares it, do nothing."""
        if self._lease:
            try:
                self._lease.end()
            finally:
                _kept.discard(self)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def __fspath__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        _kept.add(self)  # There is no telling when the receiver is done with it.
        return _share, (self._source, self.path)

    def __repr__(self) -> str:
        return f"<zarrfs.Mount on {str(self.path)!r}>"

    def _close_with(self, user: Closable) -> None:
        if self._lease:
            self._lease.users[id(user)] = user


class Place(NamedTuple):
    """A path. In a mount of the package's, it keeps that alive and finds it after pickling."""

    mount: Mount | None
    inside: str

    @staticmethod
    def of(path: Location) -> Place:
        whole = Path(os.path.abspath(path))
        for directory in (whole, *whole.parents):
            if found := _mounts.get(str(directory)):
                return Place(found, str(whole.relative_to(directory)))
        return Place(None, str(whole))

    @property
    def path(self) -> str:
        return str(self.mount.path / self.inside) if self.mount else self.inside

    def child(self, name: str) -> Place:
        return Place(self.mount, os.path.join(self.inside, name))

    def close_with_mount(self, user: Closable) -> None:
        if self.mount:
            self.mount._close_with(user)


def _share(source: Source, path: Path) -> Mount:
    """Return the sender's mount if this process can see it, and otherwise one of its own."""
    with _sharing:
        if is_in_mount(path):
            return _mounts.get(str(path)) or Mount(source, path)
        own = _substitutes.get(path)
        if own is None or not is_in_mount(own.path):
            own = _substitutes[path] = Mount(source)
        return own


def is_in_mount(path: Location) -> bool:
    """Report whether a path exists in a live zarrfs mount."""
    try:
        device = os.stat(path).st_dev
        os.statvfs(path)  # The kernel never answers this from its cache.
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    entries = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    return any(e[2] == number and e[e.index(b"-", 6) + 1] == b"fuse.zarrfs" for e in entries)


def _command() -> str:
    """Return the zarrfs that was installed with the package, or else the one on PATH."""
    site = Path(__file__).absolute().parents[1]
    prefix = site.parents[2] if site.name in ("site-packages", "dist-packages") else site
    found = shutil.which("zarrfs", path=prefix / "bin") or shutil.which("zarrfs")
    if found is None:
        advice = "install a wheel, or install the package again where Go is on PATH"
        raise FileNotFoundError(errno.ENOENT, f"there is no zarrfs command: {advice}")
    return os.path.abspath(found)


_leases: set[_Lease] = set()  # whose pipes this process has open
_mounts: weakref.WeakValueDictionary[str, Mount] = weakref.WeakValueDictionary()  # by path
_kept: set[Mount] = set()  # even if nothing else refers to them
_substitutes: dict[Path, Mount] = {}  # for mounts that this process cannot see
_forking, _sharing = threading.RLock(), threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    _kept.update(filter(None, (reference() for reference in _mounts.valuerefs())))


def _in_child() -> None:
    global _sharing
    _sharing = threading.Lock()
    while _leases:
        os.close(_leases.pop().pipe)
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_forking.release, after_in_child=_in_child)
