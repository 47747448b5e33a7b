"""group.h5, as h5py, HDF5's own tools and anndata see it.

ZARRFS_ANNDATA_PYTHON names the Python that has anndata, if this one does not.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from zarr.dtype import VariableLengthBytes

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
formats = pytest.mark.parametrize("version", ["v2", "v3"])

ANNDATA_PYTHON = os.environ.get("ZARRFS_ANNDATA_PYTHON", sys.executable)
OMITTED = "zarrfs_omitted"
WORDS = ["", "a", 'größe "😀"\\\n']
POINT = np.dtype([("id", "<u2"), ("ok", "?"), ("z", "<c8"), ("tag", "S3")])
FIXED = {
    **{t: np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in ["i1", "u2", "i4", "u8"]},
    **{t: np.array([[np.nan, -np.inf, 6e-8]], t) for t in ["f2", "f4", "f8"]},
    **{t: np.array([1 + 2j, -3.5j], t) for t in ["c8", "c16"]},
    "flag": np.array([[True, False], [False, False]]),
    "bytes": np.array([b"", b"a\0b", b"\xffbcd"]),
    "void": np.array([b"\0\1\2", b"abc"], "V3"),
    "when": np.array(["1999-12-31T23:59:59.5", "NaT"], "M8[ns]"),
    "lasting": np.array([1, -90], "m8[D]"),
    "record": np.array([(1, True, 2j, b"ab"), (7, False, 1, b"abc")], POINT),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "i2"),
}
ATTRIBUTES = {
    "text": "größe",
    "blank": "",
    "yes": True,
    "int": -3,
    "large": 2**63,
    "float": 1.0,
    "nan": float("nan"),
    "one": [1],
    "nothing": [],
    "flags": [True, False],
    "numbers": [1, 2.5],
    "matrix": [[1, 2, 3], [4, 5, 6]],
    "words": WORDS,
    "table": [["a"], ["b"]],
    "long": list(range(10000)),
}
AS_JSON = {"object": {"a": [1, None]}, "mixed": [1, "a"], "ragged": [[1], []], "huge": 2**64 + 1}
NESTED = np.dtype([("name", "U4"), ("", "V2"), ("in", [("x", ">f4", (2, 3)), ("w", "U2", (2,))])])


def many_words():
    lengths = np.random.default_rng(0).integers(0, 200, 90000)
    return np.array([f"{i}{'é' * (n // 2)}" for i, n in enumerate(lengths)], object).reshape(-1, 3)


def nested_records():
    records = np.zeros(3000, NESTED)
    records["name"] = [f"ü{i % 1000}" for i in range(len(records))]
    records["in"]["x"] = np.arange(6 * len(records)).reshape(-1, 2, 3)
    records["in"]["w"] = ["😀😀", ""]
    return records


def add(group, name, data, dtype=None, **options):
    group.create_array(name, shape=data.shape, dtype=dtype or data.dtype, **options)[...] = data


def add_by_hand(path, data, **fields):
    """Store an array of a type that zarr cannot write, in one chunk."""
    path.mkdir()
    document = {"zarr_format": 2, "order": "C", "shape": data.shape, "chunks": data.shape}
    document |= dict.fromkeys(["compressor", "filters", "fill_value"])
    (path / ".zarray").write_text(json.dumps(document | fields))
    (path / "0").write_bytes(data.tobytes())


def every_value(name):
    size = np.dtype(getattr(ml_dtypes, name)).itemsize
    return np.arange(256**size).astype(f"u{size}").view(getattr(ml_dtypes, name))


SMALL_FLOATS = ["bfloat16", "float8_e5m2", "float8_e4m3", "float8_e3m4"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("h5")
    for version in (2, 3):
        group = zarr.open_group(path / f"v{version}", mode="w", zarr_format=version)
        group.attrs.update(ATTRIBUTES | AS_JSON | {"null": None})
        for name, data in FIXED.items():
            add(group, f"fixed/{name}", data)
        add(group, "unicode", np.array([WORDS] * 700), chunks=(300, 2))
        add(group, "text", many_words(), str, chunks=(7000, 2))
        add(group, "word", np.array("é"), str)
        add(group, "none", np.zeros(0, object), str)
        add(group, "blobs", np.array([b"", b"\xff"], object), VariableLengthBytes())
        add(group, "binary", np.array([b"", b"a\0"], object), VariableLengthBytes())
        group.create_array("unwritten", shape=(2,), dtype=str, fill_value="?")
        group.create_array("filled", shape=(2,), dtype="i2", fill_value=7, attributes=ATTRIBUTES)
    add(zarr.open_group(path / "v3"), "named", np.zeros((1, 2)), dimension_names=[None, "x"])
    zarr.open_group(path / "rare", mode="w", zarr_format=2)
    add_by_hand(path / "rare/nested", nested_records(), dtype=[["name", "<U4"], ["", "|V2"], [
        "in", [["x", ">f4", [2, 3]], ["w", "<U2", [2]]]]])  # fmt: skip
    for name in SMALL_FLOATS:
        add_by_hand(path / "rare" / name, every_value(name), dtype=name)

    awkward = zarr.open_group(path / "awkward", mode="w", zarr_format=2)
    awkward.attrs.update({"": 1, "nul": "\0", OMITTED: "nothing", "kept": 1})
    add(awkward, "good", np.arange(3), attributes={"DIMENSION_LIST": "x"})
    add(awkward, "sub/nul", np.array(["a\0b"], object), str)
    add(awkward, "damaged", np.array(["a"], object), str)
    (path / "awkward/damaged/0").write_bytes(b"?")
    awkward.create_array("endless", shape=(10**9,), chunks=(10**6,), dtype=str)
    add_by_hand(path / "awkward/finite", np.zeros(1, "u1"), dtype="float8_e4m3fn")
    add_by_hand(path / "awkward/broken", np.zeros(1, "u1"), dtype="<q7")
    return path


@pytest.fixture(scope="module")
def mounted(store, module_mount):
    return module_mount(store)


def view(mounted, directory):
    return h5py.File(mounted.path / directory / "group.h5")


@pytest.fixture(scope="module")
def anndata_python():
    if sys.executable == ANNDATA_PYTHON:
        pytest.importorskip("anndata")
    return ANNDATA_PYTHON


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_with_h5py(path):
    with h5py.File(path, "w") as file:
        for name, data in FIXED.items():
            if data.dtype.kind in "mM":
                data = data.astype(h5py.opaque_dtype(data.dtype))
            file[f"fixed/{name}"] = data
        file.attrs.update(ATTRIBUTES | {"long": 0})
    return path


@formats
def test_is_what_h5py_would_write(mounted, version, tmp_path):
    with view(mounted, version) as file, h5py.File(write_with_h5py(tmp_path / "own.h5")) as own:
        assert list(file["fixed"]) == list(own["fixed"])
        for name, data in FIXED.items():
            got = file["fixed"][name]
            assert got.id.get_type() == own["fixed"][name].id.get_type(), name
            assert (got.shape, got.dtype, dict(got.attrs)) == (data.shape, data.dtype, {}), name
            assert got[...].tobytes() == data.tobytes(), name
        for attributes in (file.attrs, file["filled"].attrs):
            for name, value in ATTRIBUTES.items():
                np.testing.assert_equal(attributes[name], value, name)
                if name != "long":
                    got, want = attributes.get_id(name), own.attrs.get_id(name)
                    assert (got.shape, got.get_type()) == (want.shape, want.get_type()), name
        assert {name: json.loads(file.attrs[name]) for name in AS_JSON} == AS_JSON
        assert isinstance(file.attrs["null"], h5py.Empty)
        assert OMITTED not in file.attrs
        assert (file["filled"].fillvalue, file["filled"][:].tolist()) == (7, [7, 7])


@formats
def test_strings(mounted, version):
    with view(mounted, version) as file:
        for name, want in {
            "unicode": [WORDS] * 700,
            "text": many_words().tolist(),
            "word": "é",
            "none": [],
            "unwritten": ["?", "?"],
        }.items():
            assert h5py.check_string_dtype(file[name].dtype) == ("utf-8", None)
            assert np.asarray(file[name].asstr()[()]).tolist() == want, name
        assert file["blobs"][:].tolist() == [b"", b"\xff"]
        assert [item.tobytes() for item in file["binary"][:]] == [b"", b"a\0"]


def test_dimension_names_are_labels(mounted):
    with view(mounted, "v3") as file:
        assert [dimension.label for dimension in file["named"].dims] == ["", "x"]


def test_nested_records(mounted):
    with view(mounted, "rare") as file:
        got, want = file["nested"][:], nested_records()
    assert got.dtype.names == ("name", "in")
    assert got["name"].tolist() == np.char.encode(want["name"]).tolist()
    assert got["in"]["w"].tolist() == np.char.encode(want["in"]["w"]).tolist()
    assert got["in"]["x"].tolist() == want["in"]["x"].tolist()


@pytest.mark.parametrize("name", SMALL_FLOATS)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_floats_that_numpy_lacks(mounted, name):
    with view(mounted, "rare") as file:
        np.testing.assert_array_equal(file[name][:].astype("f8"), every_value(name).astype("f8"))


def test_what_cannot_be_shown_is_named(mounted):
    with view(mounted, "awkward") as file:
        assert (list(file), list(file["sub"])) == (["good", "sub"], [])
        assert sorted(file.attrs) == ["kept", OMITTED]
        lines = file.attrs[OMITTED].splitlines()
    assert len(lines) == 9
    summary = json.loads((mounted.path / "awkward/group.json").read_text())
    assert summary[OMITTED]["group.h5"] == lines
    for what, why in {
        "sub/nul": "NUL",
        "damaged": "chunk",
        "endless": "limit",
        "finite": "float8_e4m3fn",
        "broken": "<q7",
        "DIMENSION_LIST": "reserved",
    }.items():
        assert any(what in line and why in line for line in lines), what


def test_listed_only_on_request(store, mounted, mount):
    assert "group.h5" not in os.listdir(mounted.path / "rare")
    assert os.listdir(mount(store, "--views", "h5").path / "rare") == ["group.h5"]


def test_store_that_is_one_array(tmp_path, mount):
    zarr.create_array(tmp_path / "a", data=np.arange(3), attributes={"a": 1})
    with h5py.File(mount(tmp_path / "a").path / "group.h5") as file:
        assert (file["array"][:].tolist(), dict(file["array"].attrs)) == ([0, 1, 2], {"a": 1})
        assert not file.attrs


@pytest.mark.parametrize("directory", ["v3", "rare", "awkward"])
def test_hdf5_tools(mounted, directory, tmp_path):
    tools, file = Path(sys.executable).parent, mounted.path / directory / "group.h5"
    run(tools / "h5dump", "--enable-error-stack", file)
    run(tools / "h5stat", file)
    run(tools / "h5repack", "--latest", file, tmp_path / "copy.h5")
    run(tools / "h5diff", file, tmp_path / "copy.h5")


def test_anndata(anndata_python, tmp_path, mount):
    script = Path(__file__).with_name("anndata_stores.py")
    run(anndata_python, script, "write", tmp_path)
    run(anndata_python, script, "compare", tmp_path, mount(tmp_path).path)
