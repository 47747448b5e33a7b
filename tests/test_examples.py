"""The programs under examples/, each process with its own mount of one MinIO bucket."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from buckets import new_bucket

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with new_bucket(tmp_path_factory) as bucket:
        yield bucket


@pytest.fixture
def run_example(bucket, zarrfs_bin, tmp_path):
    def run(name, *command):
        (tmp_path / "zarrfs").symlink_to(zarrfs_bin)
        env = os.environ | {
            "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TMPDIR": str(tmp_path),
            "AWS_ENDPOINT_URL": bucket.endpoint,
            "UCX_TLS": "self,sm",  # MPI stays off the network.
        }
        command = [*command, EXAMPLES / f"{name}.py", bucket.url(name)]
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
        expected = np.arange(600_000, dtype="f4").reshape(1000, 600)
        np.testing.assert_array_equal(bucket.read(name), expected)
        return done.stdout

    return run


def test_mpi(run_example):
    pytest.importorskip("mpi4py")
    ranks = ["mpiexec", "-hosts", "127.0.0.1", "-n", "4", sys.executable, "-m", "mpi4py"]
    assert "4 of 4 ranks" in run_example("mpi_write", *ranks)


def test_dask(run_example):
    pytest.importorskip("distributed")
    assert "3 of 3 workers" in run_example("dask_write", sys.executable)
