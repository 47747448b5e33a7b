"""Icechunk's and Kerchunk's own packages, which live in an environment of their own.

ZARRFS_WRITERS names it. `need_writers` in .ci/run makes it.
"""

import base64
import errno
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


def environment():
    if not (home := os.environ.get("ZARRFS_WRITERS")):
        pytest.skip("needs ZARRFS_WRITERS")
    return Path(home)


def run(command, text, **options):
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_repository(path, commits, format=2, config=None, bucket=None):
    """Make or extend a repository, and return the ids of the commits.

    A commit may have `set`, `delete` and `virtual` by key; `branch`, which `from_main` makes; and
    `tags` and `delete_tags`.
    """
    plan = {"path": str(path), "format": format, "config": config, "commits": commits}
    if bucket:
        plan |= {"bucket": bucket.name, "endpoint": bucket.endpoint}
    home = environment()
    # The package needs a newer C library than Debian 12 has.
    libc = home / "x86_64-conda-linux-gnu/sysroot/lib64"
    command = [libc / "ld-linux-x86-64.so.2", "--library-path", f"{libc}:{home}/lib"]
    command += [home / "bin/node", Path(__file__).with_name("write_icechunk.cjs")]
    text = json.dumps(plan, default=lambda data: base64.b64encode(data).decode())
    env = os.environ | {"NODE_PATH": str(home / "npm/node_modules")}
    return json.loads(run(command, text, env=env))


def objects_of(directory):
    """Return the keys and bytes of a store, each node's document before what is below it."""
    files = [file for file in directory.rglob("*") if file.is_file()]
    files.sort(key=lambda file: (file.name != "zarr.json", len(file.parts)))
    return {str(file.relative_to(directory)): file.read_bytes() for file in files}


def run_kerchunk(code, cwd):
    return run([environment() / "bin/python", "-"], code, cwd=cwd)


def assert_values(mounted, arrays):
    for name, values in arrays.items():
        np.testing.assert_array_equal(np.load(mounted.path / f"{name}.npy"), values, err_msg=name)
    assert mounted.status()["errors"] == []


def assert_fails(mounted, name, *causes):
    with pytest.raises(OSError) as caught:
        (mounted.path / f"{name}.raw").read_bytes()
    assert caught.value.errno == errno.EIO
    lines = [line for line in mounted.log.read_text().splitlines() if f"{name}.raw" in line]
    assert any(all(cause in line for cause in causes) for line in lines), lines


def assert_refused(done, *causes):
    assert done.returncode != 0 and all(cause in done.stderr for cause in causes), done.stderr
