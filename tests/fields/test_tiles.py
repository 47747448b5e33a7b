"""Tiled TIFFs: GDAL, libvips and OpenSlide get the right window, and pay for little else."""

import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import zarr
from ome_zarr.writer import write_multiscale
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
tools = pytest.mark.parametrize("tool", ["gdal", "vips", "openslide"])

ENVIRONMENT = os.environ | {"PROJ_DATA": f"{sys.prefix}/share/proj", "GDAL_PAM_ENABLED": "NO"}
# A child inherits its parent's peak of memory, so a small process starts the tool.
MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(status != 0)"""
SLIDE = np.random.default_rng(1).integers(0, 256, (3, 300, 500), "u1")


def window(tool, file, out, x, y, width, height, level=0, step=1):
    """Return the pixels of a level that is `step` times smaller, and the tool's peak of memory."""
    box = [x, y, width, height]
    if tool == "gdal":
        opened = ["-oo", f"OVERVIEW_LEVEL={level - 1}"] if level else []
        command = [f"{sys.prefix}/bin/gdal_translate", "-q", *opened, "-srcwin", *box]
        command += [file, out := out / "window.tif"]
    elif tool == "vips":
        option = f"subifd={level - 1}" if file.name.endswith("ome.tif") else f"page={level}"
        command = ["vips", "crop", f"{file}[{option}]", out := out / "window.tif", *box]
    else:
        command = ["openslide-write-png", file, x * step, y * step, level, width, height]
        command.append(out := out / "window.png")
    command = [sys.executable, "-Sc", MEASURE, *map(str, command)]
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    if tool == "openslide":
        with Image.open(out) as png:
            return np.asarray(png)[..., :3], int(done.stdout)
    with tifffile.TiffFile(out) as tif:
        pixels = np.atleast_3d(tif.asarray())
        if tif.series[0].axes == "SYX":
            pixels = np.moveaxis(pixels, 0, 2)
    return pixels, int(done.stdout)


@pytest.fixture(scope="module")
def slide(tmp_path_factory, module_mount):
    path = tmp_path_factory.mktemp("slide")
    levels = [SLIDE[:, ::n, ::n] for n in (1, 2, 4)]
    scales = [[{"type": "scale", "scale": [1, n / 4, n / 4]}] for n in (1, 2, 4)]
    options = {"coordinate_transformations": scales, "storage_options": {"chunks": (1, 64, 50)}}
    write_multiscale(levels, zarr.create_group(path), axes="cyx", **options)
    return module_mount(path).path


@tools
@pytest.mark.parametrize("level", [0, 1, 2])
def test_levels_of_a_slide(slide, tmp_path, tool, level):
    step = 2**level
    want = SLIDE[:, ::step, ::step].transpose(1, 2, 0)[7:, 30:]
    got, _ = window(tool, slide / "group.tif", tmp_path, 30, 7, *want.shape[1::-1], level, step)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("tool", ["gdal", "vips"])
def test_sub_directories_of_an_ome_slide(slide, tmp_path, tool):
    got, _ = window(tool, slide / "group.ome.tif", tmp_path, 30, 7, 80, 60, level=2)
    np.testing.assert_array_equal(got[..., 0], SLIDE[0, ::4, ::4][7:67, 30:110])


def test_a_selection_of_a_slide_has_its_levels(slide, tmp_path):
    got, _ = window("openslide", slide / "group@c=1,x=200:400.tif", tmp_path, 0, 0, 50, 75, level=2)
    np.testing.assert_array_equal(got[..., 0], SLIDE[1, ::4, 200:400:4])


@pytest.mark.parametrize("name", ["group.tif", "group.ome.tif"])
def test_tifffile_finds_the_levels(slide, name):
    with tifffile.TiffFile(slide / name) as tif:
        for level, n in zip(tif.series[0].levels, (1, 2, 4), strict=True):
            pixels = level.asarray()
            got = np.moveaxis(pixels, 2, 0) if level.axes == "YXS" else pixels
            np.testing.assert_array_equal(got, SLIDE[:, ::n, ::n])


@pytest.fixture(scope="module", params=[(512, 512), (121, 240), (2, 96, 96)], ids=str)
def huge(request, tmp_path_factory):
    """A plane of 8 GiB. Its stored chunks are all alike, and reach far past the window."""
    path, chunks = tmp_path_factory.mktemp("huge"), request.param
    chunk = np.random.default_rng(2).integers(0, 256, chunks, "u1")
    options = {"chunks": chunks, "dtype": "u1", "chunk_key_encoding": {"name": "v2"}}
    array = zarr.create_group(path).create_array("a", shape=(*chunks[:-2], 2**16, 2**17), **options)
    array[tuple(map(slice, chunks))] = chunk
    prefix = "0." * (len(chunks) - 2)
    for y, x in itertools.product(range(3500 // chunks[-2]), range(7000 // chunks[-1])):
        if y or x:
            os.link(path / f"a/{prefix}0.0", path / f"a/{prefix}{y}.{x}")
    return path, chunk


@tools
def test_a_window_costs_its_chunks(huge, mount, tmp_path, tool):
    path, chunk = huge
    mounted, rows, columns = mount(path), np.arange(700, 1724), np.arange(1300, 2324)
    got, memory = window(tool, mounted.path / "a.tif", tmp_path, columns[0], rows[0], 1024, 1024)
    height, width = chunk.shape[-2:]
    want = chunk.reshape(-1, height, width)[0][np.ix_(rows % height, columns % width)]
    np.testing.assert_array_equal(got[..., 0], want)
    touched = math.prod([len(set(rows // height)), len(set(columns // width)), chunk.nbytes])
    status = mounted.status()
    assert touched <= status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"] <= 1.5 * touched
    assert memory < 200e6
