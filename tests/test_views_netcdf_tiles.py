"""How tiled.nc is cut, and what reading parts of it costs."""

import math
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)

# Small likenesses of common layouts: dimensions, type, shape, chunks and shards.
LAYOUTS = {
    "era": ("time lat lon", "f4", (48, 181, 360), (12, 31, 60), None),
    "arco": ("time level lat lon", "f4", (3, 7, 181, 360), (1, 7, 181, 360), None),
    "slide": ("y x", "u2", (2000, 3000), (256, 256), None),
    "brain": ("z y x", "u2", (192, 192, 288), (96, 96, 96), (192, 192, 192)),
}
PARTS = [
    ("era", np.s_[:, 100, 200]),
    ("era", np.s_[:, 40:70, 100:150]),
    ("era", np.s_[17]),
    ("era", np.s_[:, -1, -1]),
    ("arco", np.s_[:, 3, 100, 200]),
    ("arco", np.s_[:, 6]),
    ("arco", np.s_[1, 6]),
    ("slide", np.s_[700:1212, 900:1412]),
    ("slide", np.s_[512:768, 512:768]),
    ("slide", np.s_[:, 1000]),
    ("brain", np.s_[:, :, 100]),
    ("brain", np.s_[95]),
    ("brain", np.s_[:96, 96:, 96:192]),
]


def values(name):
    _, dtype, shape, *_ = LAYOUTS[name]
    return (np.arange(math.prod(shape)) % 65521).astype(dtype).reshape(shape)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("layouts")
    root = zarr.create_group(path)
    for name, (dims, _, _, chunks, shards) in LAYOUTS.items():
        root.create_array(
            f"{name}/a",
            data=values(name),
            chunks=chunks,
            shards=shards,
            dimension_names=dims.split(),
        )
    return path


def decoded(mount):
    status = mount.status()
    return status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"]


def touched(name, key):
    """The bytes of the chunks that hold a part."""
    _, dtype, shape, chunks, _ = LAYOUTS[name]
    key = np.index_exp[key] + np.s_[:,] * len(shape)
    counts = [
        len(np.unique(np.arange(n)[k] // c)) for n, c, k in zip(shape, chunks, key, strict=False)
    ]
    return math.prod(counts) * math.prod(chunks) * np.dtype(dtype).itemsize


def read(reader, file, key):
    if reader == "h5py":
        with h5py.File(file) as f:
            return f["a"][key]
    with xr.open_dataset(file, engine=reader) as ds:
        return ds.a[key].values


@pytest.mark.parametrize("reader", ["h5py", "netcdf4", "h5netcdf"])
@pytest.mark.parametrize(("name", "key"), PARTS, ids=str)
def test_a_part_decodes_the_chunks_that_it_touches(store, mount, name, key, reader):
    mounted = mount(store)
    got = read(reader, mounted.path / name / "a.tiled.nc", key)
    np.testing.assert_array_equal(got, values(name)[key])
    assert 0 < decoded(mounted) <= 1.5 * touched(name, key)


@pytest.mark.parametrize("name", ["era", "arco"])
def test_cdo_decodes_the_array_once(store, mount, name, tmp_path):
    mounted = mount(store)
    file, mean = mounted.path / name / "group.tiled.nc", tmp_path / "mean.nc"
    subprocess.run(["cdo", "-s", "timmean", file, mean], check=True, timeout=120)
    np.testing.assert_allclose(xr.load_dataset(mean).a[0], values(name).mean(0, "f8"), rtol=1e-6)
    assert 0 < decoded(mounted) <= 1.5 * values(name).nbytes


def test_libhdf5_finds_every_tile(tmp_path, mount):
    """Walking the index takes another way through it than looking for one tile."""
    root = zarr.create_group(tmp_path)
    shapes = [(1, 1), (8, 8), (5, 13), (64, 64), (17, 241)]  # around the sizes of full trees
    for i, shape in enumerate(shapes):
        root.create_array(f"a{i}", shape=shape, chunks=(1, 1), dtype="u2")[-1, -1] = 7
    with h5py.File(mount(tmp_path).path / "group.tiled.nc") as f:
        for i, shape in enumerate(shapes):
            a, found = f[f"a{i}"], []
            a.id.chunk_iter(found.append)
            assert [tile.chunk_offset for tile in found] == list(np.ndindex(shape))
            assert a.id.get_storage_size() == a.nbytes
            assert (a[-1, -1], a[:].sum()) == (7, 7)


@pytest.mark.parametrize("reader", ["h5py", "netcdf4", "h5netcdf"])
def test_billions_of_chunks(tmp_path, mount, reader):
    shape, dims = (1_000_000, 7210, 14400), ["time", "lat", "lon"]
    a = zarr.create_group(tmp_path).create_array(
        "a", shape=shape, chunks=(10, 50, 50), dtype="f4", dimension_names=dims
    )
    points = [(0, 0, 0), (654_321, 1234, 5678), (-1, -1, -1)]
    for i, point in enumerate(points):
        a[point] = i + 1
    assert a.nchunks > 4e9
    mounted = mount(tmp_path)
    assert [read(reader, mounted.path / "a.tiled.nc", point) for point in points] == [1, 2, 3]
    assert mounted.status()["bytes_served"] < 50e6


def test_which_dimensions_are_unlimited(tmp_path, mount):
    def dates(n):
        return xr.date_range("2001-01-01", periods=n)

    rng = np.random.default_rng(0)
    root = xr.Dataset(
        {
            "forecast": (("issued", "time", "x"), rng.random((2, 3, 4))),
            "monthly": (("month", "x"), rng.random((5, 4))),
            "lagged": (("lag", "x"), rng.random((2, 4))),
        },
        {"issued": dates(2), "time": dates(3), "month": dates(5), "lag": np.array([1, 2], "m8[s]")},
    )
    tree = xr.DataTree.from_dict(
        {
            "/": root,
            "/inherits": xr.Dataset({"a": (("month", "y"), rng.random((5, 2)))}),
            "/bare": xr.Dataset({"a": (("T", "y"), rng.random((7, 2)))}),
            "/empty": xr.Dataset({"a": (("t", "y"), np.zeros((0, 2)))}, {"t": np.zeros(0)}),
        }
    )
    tree.to_zarr(tmp_path, consolidated=False)
    file = mount(tmp_path).path / "group.tiled.nc"
    with netCDF4.Dataset(file) as f:
        unlimited = {
            (group.name, name, len(d))
            for group in [f, *f.groups.values()]
            for name, d in group.dimensions.items()
            if d.isunlimited()
        }
    assert unlimited == {("/", "issued", 2), ("/", "month", 5), ("bare", "T", 7), ("empty", "t", 0)}
    for engine in ("netcdf4", "h5netcdf"):
        with xr.open_datatree(file, engine=engine) as got:
            xr.testing.assert_identical(got.load(), tree)


def test_damaged_chunk_fails_only_its_tiles(tmp_path, mount):
    data = np.arange(64).reshape(8, 8)
    zarr.create_array(tmp_path, data=data, chunks=(4, 4))
    (tmp_path / "c/0/1").write_bytes(b"damaged")
    with h5py.File(mount(tmp_path).path / "array.tiled.nc") as f:
        np.testing.assert_array_equal(f["array"][:, :4], data[:, :4])
        with pytest.raises(OSError, match="Input/output error"):
            f["array"][0, 4]
