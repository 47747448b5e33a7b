"""Every type goes from zarr-python through a mount into a new array, and back to zarr-python."""

import json

import numpy as np
import pytest
import tensorstore as ts
import zarr
from writing import little, make, sample, with_zarr
from zarr.codecs import BytesCodec, ScaleOffset

pytestmark = pytest.mark.filterwarnings("ignore")

SCALARS = ["?", "i1", "u1", "S5", "V3", "<U3", ">U3", "<M8[ns]", ">M8[10ms]", "<m8[D]", ">m8[us]"]
SCALARS += [
    order + kind
    for order in "<>"
    for kind in ("i2", "i4", "i8", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
]
TYPES = {f"t{i}": np.dtype(spelling) for i, spelling in enumerate(SCALARS)}
TYPES["record"] = np.dtype([(name + " é", dtype) for name, dtype in TYPES.items()])
TYPES["nested"] = np.dtype([("a", "u1"), ("b", [("c", ">i4"), ("d", [("e", "<U2")])])])


def values(dtype):
    if dtype.names:
        data = np.zeros((5, 3), dtype)
        for name in dtype.names:
            data[name] = values(dtype[name])
        return data
    return sample((5, 3), "S3").view(dtype) if dtype.kind == "V" else sample((5, 3), dtype)


def assert_same(got, want, name=""):
    got, want = little(got), little(want)
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), name


@pytest.mark.parametrize("version", [2, 3])
def test_both_ways(mount, tmp_path, version):
    zarr.create_group(tmp_path, zarr_format=version)
    arrays = {name: values(dtype) for name, dtype in TYPES.items()}
    for name, data in arrays.items():
        big = {"serializer": BytesCodec(endian="big")} if name == "record" and version == 3 else {}
        # The last chunk is left to a fill value that is not zero.
        theirs = zarr.create_array(
            tmp_path / name,
            shape=data.shape,
            dtype=data.dtype,
            chunks=(2, 3),
            fill_value=data[0, 0],
            zarr_format=version,
            compressors=None,  # numcodecs compresses no record that holds a time.
            **big,
        )
        theirs[:4] = data[:4]
    with mount(tmp_path, "--rw") as mounted:
        for name, data in arrays.items():
            assert_same(np.load(mounted.path / f"{name}.npy"), with_zarr(tmp_path / name), name)
            np.save(mounted.path / f"{name}.npy", little(data[::-1]))
            np.save(mounted.path / f"new {name}.npy", data)
            np.save(mounted.path / f"zero {name}.npy", np.zeros_like(data))
    for name, data in arrays.items():
        assert_same(with_zarr(tmp_path / name), data[::-1], name)
        assert_same(with_zarr(tmp_path / f"new {name}"), data, name)
        assert_same(with_zarr(tmp_path / f"zero {name}"), np.zeros_like(data), name)


def test_a_new_record_is_declared_as_zarr_python_does(mount, tmp_path):
    data = np.zeros(3, [("x", "<f4"), ("in", [("n", "<i2"), ("ok", "?"), ("z", "<c8")])])
    make(tmp_path / "theirs", data)
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "ours.npy", data)
    ours, theirs = (
        json.loads((tmp_path / n / "zarr.json").read_text()) for n in ("ours", "theirs")
    )
    assert ours["data_type"]["name"] == "struct"
    assert (ours["data_type"], ours["fill_value"]) == (theirs["data_type"], theirs["fill_value"])


def test_a_records_padding_has_names_only_in_the_store(mount, tmp_path):
    data = values(np.dtype([("a", "u1"), ("b", "<f8"), ("c", "<i2")], align=True))
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "a.npy", data)
    served, stored = np.load(mount(tmp_path).path / "a.npy"), with_zarr(tmp_path / "a")
    assert served.dtype == data.dtype
    assert stored.dtype.names == ("a", "<padding 1>", "b", "c", "<padding 4>")
    assert served.tolist() == stored[["a", "b", "c"]].tolist() == data.tolist()


def test_a_shaped_field_is_saved_in_a_v2_group(mount, tmp_path):
    data = np.zeros(4, [("a", "<f4", (2, 3)), ("b", "<i2")])
    data["a"], data["b"] = sample((4, 2, 3), "<f4"), sample(4, "<i2")
    for version in (2, 3):
        zarr.create_group(tmp_path / f"v{version}", zarr_format=version)
    with mount(tmp_path, "--rw") as mounted:
        np.save(mounted.path / "v2/r.npy", data)
        with pytest.raises(OSError):
            np.save(mounted.path / "v3/r.npy", data)
    assert "only Zarr v2" in mounted.log.read_text()
    assert not (tmp_path / "v3/r").exists()
    for field in "ab":  # zarr-python 3 has no shaped fields.
        spec = {"driver": "zarr", "kvstore": f"file://{tmp_path}/v2/r/", "field": field}
        np.testing.assert_array_equal(ts.open(spec).result().read().result(), data[field])


def test_scale_offset_and_rectilinear_grids(mount, tmp_path):
    data = sample((5, 3), "<f8")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        make(tmp_path / "scaled", data, filters=ScaleOffset(offset=5, scale=0.25))
        make(tmp_path / "uneven", data, chunks=[[1, 4], [2, 1]])
        with mount(tmp_path, "--rw", "--allow-lossy") as mounted:
            for name in ("scaled", "uneven"):
                assert_same(np.load(mounted.path / f"{name}.npy"), data)
                np.save(mounted.path / f"{name}.npy", -data)
                assert_same(with_zarr(tmp_path / name), -data)
