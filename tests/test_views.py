"""The views of one array, and group.safetensors, as their usual readers see them."""

import io
import json
import xml.etree.ElementTree as ET

import ml_dtypes
import nrrd
import numpy as np
import pytest
import safetensors
import tifffile
import zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.UnstableSpecificationWarning", "ignore:Stored array in format"
)

NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
IMAGE = np.arange(2 * 3 * 4 * 5 * 6, dtype="u2").reshape(2, 3, 4, 5, 6)
LABELS = ["DAPI", 'GFP <"&">', "Cy5 µ"]
AXES = {
    "t": ({"type": "time", "unit": "second"}, 30),
    "c": ({"type": "channel"}, 1),
    "z": ({"type": "space", "unit": "micrometer"}, 2),
    "y": ({"type": "space", "unit": "micrometer"}, 0.25),
    "x": ({"type": "space", "unit": "nanometer"}, 125),
}
# The names of the last ones cross the alignment at each possible length.
HEADERS = [
    np.zeros(()),
    np.zeros((0, 3), "U3"),
    np.full((1,) * 30, "NaT", "M8[10ms]"),
    np.zeros(2, [("é", "f4"), ("it's", "S2")]),
    np.zeros(2, [("温度", "f4")]),
    np.zeros(1, [("x" * 70_000, "u1")]),
    *(np.zeros(3, [("x" * n, "u1")]) for n in range(1, 66)),
]
WORDS = np.array([f'{i} "é"\n' * (i % 3) for i in range(7 * 9)], object).reshape(7, 9)


def sample(dtype):
    return (np.arange(24).reshape(2, 3, 4) % 7).astype(dtype)


def write_image(path, version, order="tczyx"):
    """Write IMAGE, and a half-size level, as OME-Zarr with its axes in some order."""
    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for level in (0, 1):
        data = IMAGE[..., :: level + 1, :: level + 1].transpose(["tczyx".index(a) for a in order])
        group.create_array(str(level), data=data, chunks=(1, 2, 3, 4, 4))
        scale = [AXES[a][1] * (level + 1 if a in "yx" else 1) for a in order]
        transformations = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(level), "coordinateTransformations": transformations})
    ome = {
        "multiscales": [{"axes": [{"name": a} | AXES[a][0] for a in order], "datasets": datasets}],
        "omero": {"channels": [{"label": label, "color": "00FF00"} for label in LABELS]},
    }
    group.attrs.update(ome if version == "0.4" else {"ome": {"version": version} | ome})


@pytest.fixture(scope="module")
def mounted(tmp_path_factory, module_mount):
    path = tmp_path_factory.mktemp("views")
    root = zarr.create_group(path)
    for version in ("0.4", "0.5"):
        write_image(path / version, version)
    write_image(path / "reordered", "0.5", "zctyx")
    root.create_array("colour", data=sample("u1")[..., :3], dimension_names=["y", "x", "c"])
    root.create_array("plane", data=sample("f4")[0])
    root.create_array("words", shape=(9, 9), chunks=(4, 2), dtype=str, fill_value="-")[:7] = WORDS

    numbers = root.create_group("numbers", attributes={"step": 7, "name": "é"})
    for dtype in NUMBERS:
        numbers.create_array(np.dtype(dtype).name, data=sample(dtype), chunks=(1, 2, 3))
    numbers.create_array("scalar", data=np.array(2.5))
    numbers.create_array("bfloat16", data=sample(ml_dtypes.bfloat16).view("u2"))
    document = path / "numbers/bfloat16/zarr.json"
    document.write_text(document.read_text().replace("uint16", "bfloat16"))

    headers = zarr.create_group(path / "headers", zarr_format=2)
    for i, a in enumerate(HEADERS):
        headers.create_array(str(i), shape=a.shape, dtype=a.dtype, fill_value=None)

    for name, planes in {"large": 2500, "small": 20}.items():
        shape = (planes, 1000, 1000)
        a = root.create_array(f"{name}/a", shape=shape, chunks=(1, 1000, 1000), dtype="u2")
        a[0], a[-1, -1, -1] = 1, 4242
    return module_mount(path)


def test_npy_is_what_numpy_saves(mounted):
    for i, array in enumerate(HEADERS):
        saved = io.BytesIO()
        np.save(saved, array)
        assert (mounted.path / f"headers/{i}.npy").read_bytes() == saved.getvalue(), i


def test_jsonl(mounted):
    lines = (mounted.path / "words.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [*WORDS.flat, *"-" * 18]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("level", [0, 1])
def test_tiff_of_ome_zarr(mounted, version, level):
    with tifffile.TiffFile(mounted.path / version / f"{level}.ome.tif") as tif:
        assert tif.is_ome and not tif.is_bigtiff
        assert tif.series[0].axes == "TCZYX"
        np.testing.assert_array_equal(tif.asarray(), IMAGE[..., :: level + 1, :: level + 1])
        per_centimetre = (80_000 / (level + 1), 40_000 / (level + 1))
        assert tif.pages[0].resolution == pytest.approx(per_centimetre)
        pixels = ET.fromstring(tif.ome_metadata).find(".//{*}Pixels")
    assert [c.get("Name") for c in pixels.findall("{*}Channel")] == LABELS
    names = ["PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement"]
    assert [(float(pixels.get(name)), pixels.get(name + "Unit")) for name in names] == [
        (125 * (level + 1), "nm"),
        (0.25 * (level + 1), "µm"),
        (2, "µm"),
        (30, "s"),
    ]


@pytest.mark.parametrize(
    ("name", "axes", "want"),
    [
        ("reordered/0", "ZCTYX", IMAGE.transpose(2, 1, 0, 3, 4)),
        ("colour", "YXS", sample("u1")[..., :3]),
        ("plane", "YX", sample("f4")[0]),
        ("numbers/bfloat16", "ZYX", sample("f4")),
        ("numbers/uint8", "YXS", sample("u1")),
        *((f"numbers/{np.dtype(t).name}", "ZYX", sample(t)) for t in NUMBERS if t != "u1"),
    ],
)
def test_tiff_axes_and_types(mounted, name, axes, want):
    for extension, kind in {"ome.tif": "ome", "tif": "shaped"}.items():
        with tifffile.TiffFile(mounted.path / f"{name}.{extension}") as tif:
            assert (tif.series[0].kind, tif.series[0].axes) == (kind, axes)
            np.testing.assert_array_equal(tif.asarray(), want)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_image_lists_its_pyramid(mounted, version):
    assert [p.name for p in (mounted.path / version).glob("*.tif")] == ["group.ome.tif"]
    assert not (mounted.path / "numbers/group.ome.tif").exists()
    with tifffile.TiffFile(mounted.path / version / "group.ome.tif") as tif:
        assert (tif.series[0].kind, tif.series[0].axes) == ("ome", "TCZYX")
        fine, coarse = tif.series[0].levels
        np.testing.assert_array_equal(fine.asarray(), IMAGE)
        np.testing.assert_array_equal(coarse.asarray(), IMAGE[..., ::2, ::2])
        pixels = ET.fromstring(tif.ome_metadata).find(".//{*}Pixels")
    assert [c.get("Name") for c in pixels.findall("{*}Channel")] == LABELS
    assert pixels.get("PhysicalSizeY") == "0.25"


@pytest.mark.parametrize("name", ["small", "large"])
def test_opening_a_tiff_decodes_no_pixels(mounted, name):
    def decoded():
        status = mounted.status()
        return status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"]

    before = decoded()
    with tifffile.TiffFile(mounted.path / name / "a.ome.tif") as tif:
        assert tif.series[0].shape == (len(tif.pages), 1000, 1000)
        assert decoded() == before
        assert tif.is_bigtiff == (name == "large")
        assert tif.pages[-1].asarray()[-1, -1] == 4242


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_nrrd_of_ome_zarr(mounted, version):
    data, header = nrrd.read(str(mounted.path / version / "0.nhdr"), index_order="C")
    np.testing.assert_array_equal(data, IMAGE)
    assert header["spacings"].tolist() == [125, 0.25, 2, 1, 30]
    assert header["labels"] == list("xyzct")
    assert header["units"] == ["nanometer", "micrometer", "micrometer", "", "second"]


@pytest.mark.parametrize("dtype", [t for t in NUMBERS if t not in ("f2", "c8", "c16")])
def test_nrrd_types(mounted, dtype):
    data, _ = nrrd.read(str(mounted.path / f"numbers/{np.dtype(dtype).name}.nhdr"), index_order="C")
    np.testing.assert_array_equal(data, sample(dtype))
    assert data.dtype == ("u1" if dtype == "?" else dtype)


def test_safetensors(mounted):
    want = {np.dtype(t).name: sample(t) for t in [*NUMBERS[:-1], ml_dtypes.bfloat16]}
    want["scalar"] = np.array(2.5)
    with safetensors.safe_open(mounted.path / "numbers/group.safetensors", "numpy") as f:
        assert sorted(f.keys()) == sorted(want)
        for name, array in want.items():
            np.testing.assert_array_equal(f.get_tensor(name), array, strict=True)
        metadata = f.metadata()
    assert "complex128" in metadata.pop("zarrfs_omitted")
    assert metadata == {"step": "7", "name": "é"}


def test_safetensors_has_sub_groups_and_group_json_has_omissions(mounted):
    with safetensors.safe_open(mounted.path / "group.safetensors", "numpy") as f:
        np.testing.assert_array_equal(f.get_tensor("numbers/int16"), sample("i2"), strict=True)
        lines = f.metadata()["zarrfs_omitted"].splitlines()
    omitted = json.loads((mounted.path / "group.json").read_text())["zarrfs_omitted"]
    assert omitted["group.safetensors"] == lines
    assert '"/numbers/complex128": safetensors has no type for "<c16"' in lines
    assert '"/numbers/complex64": netCDF has no type for "<c8"' in omitted["group.nc"]


def test_safetensors_has_every_float8(tmp_path, mount):
    want = {"e4m3fn": "F8_E4M3", "e5m2": "F8_E5M2", "e8m0fnu": "F8_E8M0"}
    want |= {"e4m3fnuz": "F8_E4M3FNUZ", "e5m2fnuz": "F8_E5M2FNUZ"}
    root = zarr.create_group(tmp_path)
    for name in want:
        root.create_array(name, shape=(2,), dtype="u1", fill_value=2)
        document = tmp_path / name / "zarr.json"
        document.write_text(document.read_text().replace("uint8", f"float8_{name}"))
    with safetensors.safe_open(mount(tmp_path).path / "group.safetensors", "numpy") as f:
        assert {name: f.get_slice(name).get_dtype() for name in want} == want


def test_new_ome_attributes_are_seen_at_the_next_open(tmp_path, mount):
    write_image(tmp_path, "0.5")
    header = mount(tmp_path).path / "0.nhdr"
    assert "nanometer" in header.read_text()
    document = tmp_path / "zarr.json"
    document.write_text(document.read_text().replace("nanometer", "angstrom"))
    assert "angstrom" in header.read_text()


def test_last_element_beyond_4_gib(mounted):
    directory = mounted.path / "large"
    assert np.load(directory / "a.npy", mmap_mode="r")[-1, -1, -1] == 4242
    assert tifffile.memmap(directory / "a.ome.tif", mode="r")[-1, -1, -1] == 4242
    with safetensors.safe_open(directory / "group.safetensors", "numpy") as f:
        assert f.get_slice("a")[2499:, 999:, 998:].tolist() == [[[0, 4242]]]
    header = nrrd.read_header(str(directory / "a.nhdr"))
    last = 2 * (int(np.prod(header["sizes"])) - 1)
    assert last > 2**32
    assert np.fromfile(directory / header["data file"], "u2", offset=last).tolist() == [4242]
