"""Fixtures for the end-to-end tests, which drive the real binary through real mounts.

ZARRFS_BIN names a binary to test instead of building one. ZARRFS_TEST_FLAGS holds flags for every
mount, such as "--device gpu"; a test's own flags come later and win.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 120
NOT_MOUNTED = 6  # exit code

# Without this, a client that finds no credentials asks the cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = os.environ["NO_GCE_CHECK"] = "true"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, only the lack of a GPU excuses a test."""
    report = yield
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = str(report.longrepr[2])
        if "GPU" not in reason:
            report.outcome = "failed"
            report.longrepr = f"CI may not skip this test. {reason}"
    return report


@pytest.fixture(scope="session")
def zarrfs_bin(tmp_path_factory):
    if given := os.environ.get("ZARRFS_BIN"):
        return Path(given).resolve()
    binary = tmp_path_factory.mktemp("bin") / "zarrfs"
    subprocess.run(["go", "build", "-o", binary, "./cmd/zarrfs"], cwd=ROOT, check=True)
    return binary


@pytest.fixture(scope="session")
def cli(zarrfs_bin):
    """Run zarrfs. Keywords go to subprocess.run, except that `env` adds to the environment."""

    def run(*args, check=True, env=None, **options):
        command = [str(word) for word in (zarrfs_bin, *args)]
        options = {"text": True, "timeout": TIMEOUT, "stdin": subprocess.DEVNULL, **options}
        environment = {**os.environ, **(env or {})}
        done = subprocess.run(command, capture_output=True, check=False, env=environment, **options)
        if check:
            assert done.returncode == 0, f"{shlex.join(command)}: {done.returncode}\n{done.stderr}"
        return done

    return run


class Mount:
    """A background mount. `stderr` is what `zarrfs mount` told the user."""

    def __init__(self, cli, store, flags, path, log, env):
        self._cli = cli
        self.path = path
        self.log = log
        common = shlex.split(os.environ.get("ZARRFS_TEST_FLAGS", ""))
        self.stderr = cli("mount", store, path, "--log-file", log, *common, *flags, env=env).stderr
        self._mounted = True
        self.pid = self.status()["pid"]

    def status(self):
        return json.loads(self._cli("status", self.path, "--json").stdout)

    def unmount(self, check=True, *, force=False):
        flags = ["--force"] if force else []
        done = self._cli("unmount", self.path, *flags, check=check)
        self._mounted = self._mounted and done.returncode != 0
        return done

    def discard(self):
        """End the mount, whatever state the test left it in."""
        if self._mounted:
            self.unmount(check=False, force=True)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind is None and self._mounted:
            done = self.unmount(check=False)
            assert done.returncode in (0, NOT_MOUNTED), done.stderr


def _mounter(cli, tmp_path_factory):
    mounts = []

    def start(store, *flags, at=None, env=None):
        home = tmp_path_factory.mktemp("mount")
        path = Path(at or home / "mnt")
        if at is None:
            path.mkdir()
        mounts.append(Mount(cli, store, flags, path, home / "zarrfs.log", env))
        return mounts[-1]

    yield start
    for each in reversed(mounts):
        each.discard()


@pytest.fixture
def mount(cli, tmp_path_factory):
    """`mount(store, *flags, at=None, env=None)` returns a Mount that ends with the test."""
    yield from _mounter(cli, tmp_path_factory)


@pytest.fixture(scope="module")
def module_mount(cli, tmp_path_factory):
    """Like `mount`, for a mount that all tests of a file share."""
    yield from _mounter(cli, tmp_path_factory)
