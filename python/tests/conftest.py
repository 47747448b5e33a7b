"""Fixtures for the Python package's tests, on top of the mount fixtures of ../../tests."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT)]

_spec = importlib.util.spec_from_file_location("mount_fixtures", ROOT / "tests" / "conftest.py")
_shared = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_shared)

pytest_runtest_makereport = _shared.pytest_runtest_makereport
zarrfs_bin, cli = _shared.zarrfs_bin, _shared.cli
mount, module_mount = _shared.mount, _shared.module_mount


@pytest.fixture
def home(zarrfs_bin, tmp_path, monkeypatch):
    """The working directory of a user who has zarrfs on PATH. Mounts are made in its `tmp`."""
    for name in ("bin", "tmp"):
        (tmp_path / name).mkdir()
    (tmp_path / "bin/zarrfs").symlink_to(zarrfs_bin)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    return tmp_path
