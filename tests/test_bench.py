"""The benchmark runs, at a scale where its times mean nothing, and its checks can fail."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr

REPOSITORY = Path(__file__).resolve().parent.parent
SCALE = "0.0002"


def python(*args):
    command = [sys.executable, "-m", *map(str, args)]
    return subprocess.run(
        command, cwd=REPOSITORY, capture_output=True, text=True, timeout=600, check=False
    )


@pytest.fixture
def data():
    """In tmpfs, because the workloads are thousands of chunks that would each be synced."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


@pytest.fixture
def bench(zarrfs_bin, data, tmp_path):
    def run(works, *more):
        options = ["--zarrfs", zarrfs_bin, "--dir", data, "--json", tmp_path / "out.json"]
        options += ["--scale", SCALE, "--repeats", 1, "--works", ",".join(works), *more]
        done = python("bench", *options)
        assert (tmp_path / "out.json").exists(), done.stderr
        return done, json.loads((tmp_path / "out.json").read_text())

    return run


def test_every_work_that_needs_no_gpu_runs_and_is_drawn(bench, data, tmp_path, zarrfs_bin):
    works = ["whole", "parts", "batch", "load", "scan", "readers", "element", "sparse", "epochs"]
    works += [
        "selections",
        "tiled",
        "codecs",
        "save",
        "writers",
        "copy",
        "slabs",
        "cost",
        "devices",
    ]
    done, report = bench(works, "--earlier", zarrfs_bin, "--only", "seed,era,brain,samples,png")
    assert report["failures"] == {}
    assert done.returncode == 0
    assert {line["of"] for line in report["lines"]} == set(works)
    assert not list(data.glob("run-*"))

    drawn = python("bench.chart", tmp_path / "out.json", tmp_path / "chart.svg")
    assert drawn.returncode == 0, drawn.stderr
    assert "12 writers, seed x 20" in (tmp_path / "chart.svg").read_text()


def test_one_wrong_element_fails_its_works_and_no_others(bench, data):
    bench(["load", "readers"], "--only", "seed")
    for copies in (1, 20):
        array = zarr.open_array(data / f"scale-{SCALE}" / f"seed-{copies}.zarr")
        array[1, 2] = np.float32(7)
    done, report = bench(["load", "readers", "save"], "--only", "seed")
    assert done.returncode == 1
    assert set(report["failures"]) == {"load", "readers"}
    assert all("WrongBytesError" in text for text in report["failures"].values())
    assert {line["of"] for line in report["lines"]} == {"save"}
