"""Fixtures for the Python package's tests, on top of the mount fixtures of ../../tests."""

import importlib.util
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT)]

_spec = importlib.util.spec_from_file_location("mount_fixtures", ROOT / "tests" / "conftest.py")
_shared = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_shared)

pytest_runtest_makereport = _shared.pytest_runtest_makereport
zarrfs_bin, cli = _shared.zarrfs_bin, _shared.cli
mount, module_mount = _shared.mount, _shared.module_mount
