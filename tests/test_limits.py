"""Under the limits that batch systems set, a mount works or is refused with the cause."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

MIB = 2**20
LIMITS = {"-v": resource.RLIMIT_AS, "-d": resource.RLIMIT_DATA}


@pytest.fixture
def limited(cli, tmp_path):
    """Try to mount tmp_path/store on tmp_path/mnt under a limit in MiB."""
    zarr.create_group(tmp_path / "store")
    (tmp_path / "mnt").mkdir()

    def start(option, mib, *flags):
        def limit():
            resource.setrlimit(LIMITS[option], (mib * MIB, mib * MIB))

        words = ["mount", tmp_path / "store", tmp_path / "mnt", "--rw", "--device", "cpu"]
        words += ["--log-file", tmp_path / "log", "--scratch", tmp_path, *flags]
        return cli(*words, check=False, preexec_fn=limit)

    yield start
    cli("unmount", "--force", tmp_path / "mnt", check=False)


@pytest.mark.parametrize(("option", "too_low"), [("-v", 1800), ("-d", 600)])
def test_the_lowest_limit_that_is_accepted_suffices(cli, limited, tmp_path, option, too_low):
    store, mounted = tmp_path / "store", tmp_path / "mnt"
    values = np.random.default_rng(0).integers(0, 9, 64 * MIB, dtype="u1")
    zarr.create_array(store / "dense", data=values, chunks=(MIB,))
    sparse = zarr.create_array(
        store / "sparse", shape=(600, 2 * MIB), chunks=(1, 2 * MIB), dtype="u1"
    )
    zarr.create_array(store / "huge", shape=(1024 * MIB,), chunks=(1024 * MIB,), dtype="u1")

    mib = too_low
    while (done := limited(option, mib)).returncode:
        assert f"`ulimit {option} {mib * 1024}` is" in done.stderr
        mib += 50
    assert mib > too_low

    def copy(i):
        np.save(mounted / f"copy{i}.npy", np.load(mounted / "dense.npy"))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(copy, range(6)))
    with open(mounted / "sparse.raw", "r+b") as file:
        for row in range(600):
            os.pwrite(file.fileno(), b"\7", row * 2 * MIB)
    assert "ulimit" in json.loads((mounted / "huge.json").read_text())["error"]
    cli("unmount", mounted)
    np.testing.assert_array_equal(zarr.open_array(store / "copy5")[...], values)
    assert (sparse[::50, :2] == [7, 0]).all()


def test_budgets_beyond_the_limit_are_refused(limited):
    done = limited("-v", 8192, "--cache", "6G", "--dirty", "1G")
    assert done.returncode == 1 and "ulimit -v" in done.stderr
