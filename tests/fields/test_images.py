"""Images that ome-zarr-py writes, as tifffile, ImageJ, ITK, pynrrd and nibabel see our views."""

import json
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from ome_zarr import format as ome_format
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from ome_zarr.writer import write_multiscale

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

LENGTH = {"t": 2, "c": 3, "z": 4, "y": 5, "x": 6}
SCALE = {"t": 30, "c": 1, "z": 4, "y": 0.25, "x": 0.5}
ORIGIN = {"t": 0, "c": 0, "z": 100, "y": 20, "x": -30}
TYPE = {"t": "time", "c": "channel"}
UNIT = {"t": {"unit": "second"}, "c": {}}
VERSIONS = {f"0.{i}": getattr(ome_format, f"FormatV0{i}")() for i in range(1, 6)}
WRITTEN = [(v, "tczyx") for v in VERSIONS] + [("0.5", a) for a in ("zyx", "czyx", "tzyx", "cyx")]
BY_HAND = ["xyz", "zyxc", "yczx", "tzcyx"]


def voxels(order):
    shape = [LENGTH[a] for a in order]
    return np.arange(np.prod(shape), dtype="u2").reshape(shape)


def arranged(data, order, wanted):
    """The same voxels with their axes in another order, which may have more."""
    order += "".join(a for a in wanted if a not in order)
    data = data.reshape(data.shape + (1,) * (len(order) - data.ndim))
    return data.transpose([order.index(a) for a in wanted])


def axes(order, unit="micrometer"):
    return [{"name": a, "type": TYPE.get(a, "space")} | UNIT.get(a, {"unit": unit}) for a in order]


def transformations(order):
    return [
        {"type": "scale", "scale": [SCALE[a] for a in order]},
        {"type": "translation", "translation": [ORIGIN[a] for a in order]},
    ]


def write_by_hand(group, order, image, steps=None):
    """ome-zarr-py writes neither these orders of axes, nor 0.6, nor orientations."""
    group.create_array("s0", data=voxels(order), chunks=(2,) * len(order))
    level = {"path": "s0", "coordinateTransformations": steps or transformations(order)}
    group.attrs["ome"] = {"multiscales": [image | {"datasets": [level]}]}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("images")
    root = zarr.create_group(path)
    for version, order in WRITTEN:
        fmt = VERSIONS[version]
        group = zarr.create_group(path / f"{version}{order}", zarr_format=fmt.zarr_format)
        options = {"axes": axes(order), "coordinate_transformations": [transformations(order)]}
        if version < "0.4":
            options = {"axes": list(order)} if version == "0.3" else {}
        write_multiscale([voxels(order)], group, fmt=fmt, **options)
    for order in BY_HAND:
        write_by_hand(root.create_group(order), order, {"axes": axes(order, "um")})

    oriented = axes("zyx", "mm")
    words = ["anterior-to-posterior", "inferior-to-superior", "right-to-left"]
    for axis, word in zip(oriented, words, strict=True):
        axis["orientation"] = {"type": "anatomical", "value": word}
    write_by_hand(root.create_group("oriented"), "zyx", {"axes": oriented})

    systems = [{"name": name, "axes": axes("zyx", "mm")} for name in ("stage", "own")]
    turn = {"type": "rotation", "rotation": [[1, 0, 0], [0, 0.8, 0.6], [0, -0.6, 0.8]]}
    turn |= {"input": {"name": "own"}, "output": {"name": "stage"}}
    steps = [{"type": "sequence", "transformations": transformations("zyx"), "output": "own"}]
    image = {"coordinateSystems": systems, "coordinateTransformations": [turn]}
    write_by_hand(root.create_group("turned"), "zyx", image, steps)

    for n in (3, 4):
        root.create_array(f"colour{n}", data=np.arange(30 * n, dtype="u1").reshape(5, 6, n))
    packing = {"scale_factor": 0.5, "add_offset": "10", "_FillValue": 7}
    root.create_array("packed", data=voxels("zyx"), attributes=packing)
    root.create_array("long", data=np.arange(80_000, dtype="f4").reshape(2, -1))
    return path


@pytest.fixture(scope="module")
def mounted(store, module_mount):
    return module_mount(store).path


@pytest.fixture(params=[*WRITTEN, *((None, order) for order in BY_HAND)], ids=str)
def image(request, store, mounted):
    """Where an image's views are, its axes and voxels, and each axis's scale and origin."""
    version, order = request.param
    if version is None:
        return f"{mounted}/{order}/s0", order, voxels(order), SCALE, ORIGIN
    node = next(iter(Reader(parse_url(store / f"{version}{order}"))()))
    steps = (node.metadata.get("coordinateTransformations") or [[]])[0] or []
    found = {t["type"]: dict(zip(order, t[t["type"]], strict=True)) for t in steps}
    assert len(found) == (2 if version >= "0.4" else 0)
    level = next((mounted / f"{version}{order}").glob("*0.npy")).with_suffix("")
    return level, order, np.asarray(node.data[0]), found.get("scale"), found.get("translation")


def test_tiff(image):
    name, order, data, scale, origin = image
    with tifffile.TiffFile(f"{name}.ome.tif") as tif:
        found = tif.series[0].axes.lower().replace("s", "c")
        np.testing.assert_array_equal(tif.asarray(), arranged(data, order, found))
        pixels = ET.fromstring(tif.ome_metadata).find(".//{*}Pixels")
    for a in set(order) & set("xyz") if scale else ():
        size = f"PhysicalSize{a.upper()}"
        assert (float(pixels.get(size)), pixels.get(size + "Unit")) == (scale[a], "µm")
        assert float(pixels.find("{*}Plane").get(f"Position{a.upper()}")) == origin[a]


@pytest.mark.parametrize("view", ["{level}.tif", "group.tif", "group.ome.tif"])
def test_tiled_tiff(image, view):
    name, order, data, _, _ = image
    with tifffile.TiffFile(Path(name).with_name(view.format(level=Path(name).name))) as tif:
        assert tif.pages[0].is_tiled
        got, found = tif.asarray(), tif.series[0].axes
        if bands := tif.is_shaped and tif.shaped_metadata[0].get("bands"):
            got, found = got.reshape(*bands["shape"], *got.shape[1:]), bands["axes"] + found[1:]
    np.testing.assert_array_equal(got, arranged(data, order, found.lower().replace("s", "c")))


def test_imagej(mounted):
    want = {
        "0.5zyx": [1, 4, 1, 0.5, 0.25, 4, 0, voxels("zyx")[2, 2, 1]],
        "0.5tzyx": [1, 4, 2, 0.5, 0.25, 4, 30, voxels("tzyx")[1, 2, 2, 1]],
        "tzcyx": [3, 4, 2, 0.5, 0.25, 4, 30, voxels("tzcyx")[1, 3, 1, 2, 1]],
        "xyz": [1, 4, 1, 0.5, 0.25, 4, 0, voxels("xyz")[1, 2, 2]],
        "0.5czyx": [1, 12, 1, 0.5, 0.25, 4, 0, voxels("czyx")[2, 2, 2, 1]],
    }
    files = [f"{next((mounted / d).glob('*0.npy')).with_suffix('')}.ome.tif" for d in want]
    program = Path(__file__).with_name("Calibration.java")
    command = ["java", "-Djava.awt.headless=true", "-cp", "/usr/share/java/ij.jar", program, *files]
    done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    for line, numbers in zip(done.stdout.splitlines(), want.values(), strict=True):
        assert json.loads(line) == pytest.approx(numbers)


def test_itk_reads_nrrd(image):
    name, order, data, scale, origin = image
    got, domain = sitk.ReadImage(f"{name}.nhdr"), order.replace("c", "")
    wanted = domain + "c" * ("c" in order)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(got), arranged(data, order, wanted))
    if scale:
        assert got.GetSpacing() == pytest.approx([scale[a] for a in domain[::-1]])
        place = [origin[a] + scale[a] * (LENGTH[a] - 1) for a in "xyzt" if a in order]
        last = [n - 1 for n in got.GetSize()]
        assert got.TransformIndexToPhysicalPoint(last) == pytest.approx(place)
    kinds = [{"c": "list", "t": "time"}.get(a, "space") for a in order[::-1]]
    assert nrrd.read_header(f"{name}.nhdr")["kinds"] == kinds


def test_nifti(image):
    name, order, data, scale, origin = image
    got = nibabel.load(f"{name}.nii")
    np.testing.assert_array_equal(got.dataobj, arranged(data, order, "xyztc"[: got.ndim]))
    itk = sitk.ReadImage(f"{name}.nii")
    wanted = "tzyx"[-itk.GetDimension() :] + "c" * ("c" in order)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(itk), arranged(data, order, wanted))
    if scale:
        steps = [scale[a] if a in order else 1 for a in "xyz"]
        corner = [origin[a] if a in order else 0 for a in "xyz"]
        np.testing.assert_array_equal(got.affine[:3], np.c_[np.diag(steps), corner])
        assert got.header.get_xyzt_units() == ("micron", "sec" if "t" in order else "unknown")
        assert "t" not in order or got.header.get_zooms()[3] == scale["t"]
        millimetres = [step / 1000 for step in steps[: itk.GetDimension()]]
        assert itk.GetSpacing()[:3] == pytest.approx(millimetres)


def test_anatomical_orientation(mounted):
    assert nibabel.aff2axcodes(nibabel.load(mounted / "oriented/s0.nii").affine) == ("L", "S", "P")
    for view in ("nii", "nhdr"):
        got = sitk.ReadImage(mounted / f"oriented/s0.{view}")
        # ITK's world is left, posterior, superior.
        assert got.TransformIndexToPhysicalPoint((1, 2, 3)) == pytest.approx((-29.5, 112, 20.5))


def test_rotation(mounted):
    x, y, z = -29.5, 20.5, 112
    want = (0.8 * x - 0.6 * y, 0.6 * x + 0.8 * y, z)
    got = nibabel.load(mounted / "turned/s0.nii")
    assert nibabel.affines.apply_affine(got.affine, (1, 2, 3)) == pytest.approx(want)
    assert sitk.ReadImage(mounted / "turned/s0.nii").GetSpacing() == pytest.approx((0.5, 0.25, 4))
    got = sitk.ReadImage(mounted / "turned/s0.nhdr")
    assert got.TransformIndexToPhysicalPoint((1, 2, 3)) == pytest.approx(want)
    with tifffile.TiffFile(mounted / "turned/s0.ome.tif") as tif:
        assert "the directions of its axes" in tif.ome_metadata


@pytest.mark.parametrize("view", ["ome.tif", "nhdr", "nii"])
@pytest.mark.parametrize("n", [3, 4])
def test_colour(mounted, view, n):
    got = sitk.ReadImage(mounted / f"colour{n}.{view}")
    assert (got.GetSize(), got.GetNumberOfComponentsPerPixel()) == ((6, 5), n)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(got), np.load(mounted / f"colour{n}.npy"))


def test_packed_values(mounted):
    want, got = voxels("zyx") / 2 + 10, nibabel.load(mounted / "packed.nii")
    np.testing.assert_array_equal(got.get_fdata().T, want)
    assert b"missing values" in got.header.extensions[0].get_content()
    itk = sitk.ReadImage(mounted / "packed.nii")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(itk), want)
    assert "scale_factor" in sitk.ReadImage(mounted / "packed.nhdr").GetMetaData("zarrfs_omitted")


def test_long_axis_makes_nifti_2(mounted):
    got = nibabel.load(mounted / "long.nii")
    assert isinstance(got, nibabel.Nifti2Image)
    np.testing.assert_array_equal(got.get_fdata().T, np.load(mounted / "long.npy"))
    np.testing.assert_array_equal(got.affine, np.eye(4))
