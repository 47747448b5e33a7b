"""NAME@SELECTION.EXT, against numpy's indexing and xarray's isel and sel."""

import io
import json
import random
import subprocess
import time

import h5py
import nrrd
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tifffile
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)

RNG = np.random.default_rng(0)
WORDS = np.array([f"w{'é' * (i % 4)}{i}" for i in range(63)], dtype=np.dtypes.StringDType())
ARRAYS = {
    "cube": (RNG.integers(0, 60000, (13, 9, 11), dtype="u2"), {"chunks": (4, 5, 3)}),
    "sharded": (RNG.random((12, 3, 10, 7)), {"chunks": (2, 1, 3, 4), "shards": (6, 2, 6, 4)}),
    "fortran": (RNG.random((17, 8)).astype(">f4"), {"chunks": (5, 3), "order": "F"}),
    "line": (RNG.integers(-9, 9, 50, dtype="i1"), {"chunks": (7,)}),
    "words": (WORDS.reshape(7, 9), {"chunks": (3, 4)}),
}
CELLS = RNG.integers(0, 60000, (3, 4, 20, 30), dtype="u2")


def climate():
    lat = np.linspace(60.1, -59.9, 13, dtype="f4")
    times = pd.date_range("2001-01-01", periods=10, freq="6h")
    ds = xr.Dataset(
        {
            "temp": (("time", "lat", "lon"), RNG.normal(280, 5, (10, 13, 8)), {"units": "K"}),
            "height": (("lon", "lat"), RNG.integers(0, 999, (8, 13))),
            "note": ("time", np.array([f"step {i}" for i in range(10)], dtype=object)),
        },
        coords={
            "time": times,
            "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_bnds"}),
            "lat_bnds": (("lat", "nv"), np.stack([lat + 5, lat - 5], 1)),
            "lon": ("lon", np.arange(8) * 45.0, {"units": "degrees_east"}),
            "area": (("lat", "lon"), RNG.random((13, 8))),
        },
    )
    ds.temp.encoding = {"chunks": (4, 5, 3), "dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}
    return ds


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("selections") / "s.zarr"
    root = zarr.create_group(path)
    for name, (data, layout) in ARRAYS.items():
        version = 2 if "order" in layout else 3
        zarr.create_array(path / name, data=data, zarr_format=version, **layout)
    for version in (2, 3):
        climate().to_zarr(path / f"v{version}", zarr_format=version, consolidated=False)
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [
        {"type": "scale", "scale": [1, 2, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 100, 200, 300]},
    ]
    ome = {
        "version": "0.5",
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
        ],
        "omero": {"channels": [{"label": name} for name in ("DAPI", "GFP", "RFP")]},
    }
    root.create_group("cells", attributes={"ome": ome}).create_array(
        "0", data=CELLS, chunks=(1, 2, 8, 8)
    )
    return path


@pytest.fixture(scope="module")
def mounted(store, module_mount):
    return module_mount(store)


def random_key(rng, length):
    if rng.random() < 0.3:
        return rng.randrange(-length, length)
    start, stop = (rng.choice([None, rng.randint(-length - 2, length + 2)]) for _ in range(2))
    return slice(start, stop, rng.choice([None, None, 1, 2, 3, 7]))


def spell(key):
    if not isinstance(key, slice):
        return "..." if key is ... else str(key)
    parts = (key.start, key.stop, key.step)
    return ":".join("" if part is None else str(part) for part in parts).removesuffix(":")


def random_keys(rng, shape):
    keys = [random_key(rng, length) for length in shape]
    start = rng.randint(0, len(keys))
    if rng.random() < 0.3:
        keys[start : rng.randint(start, len(keys))] = [...]
    elif rng.random() < 0.3:
        del keys[max(start, 1) :]
    return tuple(keys)


@pytest.mark.parametrize("name", ARRAYS)
def test_indices_are_numpys(name, mounted):
    rng, (data, _) = random.Random(name), ARRAYS[name]
    for _ in range(80):
        keys = random_keys(rng, data.shape)
        stem, want = f"{mounted.path}/{name}@{','.join(map(spell, keys))}", np.asarray(data[keys])
        with open(f"{stem}.json") as file:
            assert json.load(file)["shape"] == list(want.shape), stem
        if name == "words":
            with open(f"{stem}.jsonl", encoding="utf-8") as file:
                assert [json.loads(line) for line in file] == want.ravel().tolist(), stem
            continue
        saved = io.BytesIO()
        np.save(saved, want.astype(want.dtype.newbyteorder("<"), order="C"))
        with open(f"{stem}.npy", "rb") as file:
            assert file.read() == saved.getvalue(), stem
        assert np.array_equal(np.fromfile(f"{stem}.raw", want.dtype.name), want.ravel()), stem
        if want.size:
            assert np.array_equal(np.load(f"{stem}.npy", mmap_mode="r"), want), stem


def kept(key, length):
    """An integer leaves its axis in netCDF."""
    return key if isinstance(key, slice) else [key % length]


@pytest.mark.parametrize("extension", ["nc", "tiled.nc"])
@pytest.mark.parametrize(("version", "engine"), [("v2", "netcdf4"), ("v3", "h5netcdf")])
def test_names_are_xarrays_isel(version, engine, extension, store, mounted):
    rng = random.Random(version + extension)
    whole = xr.open_zarr(store / version, consolidated=False, chunks=None, decode_coords="all")
    whole.load()
    for _ in range(8):
        names = rng.sample(["time", "lat", "lon"], rng.randint(1, 3))
        keys = {name: random_key(rng, whole.sizes[name]) for name in names}
        want = whole.isel({name: kept(key, whole.sizes[name]) for name, key in keys.items()})
        text = ",".join(f"{name}={spell(key)}" for name, key in keys.items())
        for stem in ("group", "temp"):
            path = mounted.path / version / f"{stem}@{text}.{extension}"
            with xr.open_dataset(path, engine=engine, decode_coords="all") as got:
                expected = want if stem == "group" else want.drop_vars(["height", "note"])
                xr.testing.assert_identical(got, expected)


def test_coordinates_are_xarrays_sel(store, mounted):
    rng = random.Random(0)
    whole = xr.open_zarr(store / "v3", consolidated=False, chunks=None).load()
    for _ in range(30):
        lat, lon = rng.uniform(-70, 70), rng.choice([rng.uniform(-20, 380), 22.5, 90.0])
        want = whole.temp.sel(lat=lat, lon=lon, method="nearest")
        got = np.load(mounted.path / f"v3/temp@lat={lat},lon={lon}.npy")
        assert np.allclose(got * 0.01, want), (lat, lon)
    for _ in range(10):
        # Bounds that lie on the coordinate's values are written as people see those.
        lats = [rng.choice([rng.uniform(-70, 70), rng.choice(whole.lat.values)]) for _ in range(2)]
        lons = [rng.choice([rng.uniform(-20, 380), 45.0 * rng.randrange(8)]) for _ in range(2)]
        want = whole.sel(lat=slice(max(lats), min(lats)), lon=slice(min(lons), max(lons)))
        name = f"v3/group@lat={lats[0]!s}:{lats[1]!s},lon={lons[0]}:{lons[1]}.nc"
        with xr.open_dataset(mounted.path / name) as got:
            xr.testing.assert_equal(got, want)


def test_the_other_views_of_a_group(store, mounted):
    stored = zarr.open_group(store / "v2", mode="r")
    want = {"temp": stored["temp"][2:7:2, :, 3:4], "height": stored["height"][3:4]}
    want["lat"] = stored["lat"][:]
    stem = f"{mounted.path}/v2/group@time=2:7:2,lon=3"
    tensors = safetensors.numpy.load_file(f"{stem}.safetensors")
    with h5py.File(f"{stem}.h5") as file:
        assert file["note"].asstr()[:].tolist() == ["step 2", "step 4", "step 6"]
        for name, values in want.items():
            assert np.array_equal(file[name], values) and np.array_equal(tensors[name], values)
    with xr.open_dataset(mounted.path / "group@time=-2:.nc", group="v3") as nested:
        assert nested.note.values.tolist() == ["step 8", "step 9"]


def test_an_image_keeps_its_place(mounted):
    stem, want = f"{mounted.path}/cells/0@c=1:,z=2,y=201.0:205.0,x=4::2", CELLS[1:, 2:3, 2:11, 4::2]
    with tifffile.TiffFile(f"{stem}.ome.tif") as tif:
        assert np.array_equal(tif.asarray(), want.squeeze())
        pixels = tifffile.xml2dict(tif.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["GFP", "RFP"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"]) == (0.5, 0.5)
    data, header = nrrd.read(f"{stem}.nhdr", index_order="C")
    assert np.array_equal(data, want)
    assert header["space origin"].tolist() == [301, 201, 104]

    ome = json.loads((mounted.path / "cells/group@c=1:,x=4::2.json").read_text())["ome"]
    scale, translation = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"][1:], translation["translation"][1:]) == ([2, 0.5, 0.5], [100, 200, 301])
    assert [channel["label"] for channel in ome["omero"]["channels"]] == ["GFP", "RFP"]


def test_ncdump_takes_the_name(mounted):
    path = mounted.path / "v3/group@time=0:4,lat=-10.0:11.0.nc"
    header = subprocess.run(["ncdump", "-h", path], capture_output=True, text=True, check=True)
    assert "time = 4 ;" in header.stdout and "lat = 3 ;" in header.stdout


def test_a_bad_name_says_why(mounted):
    for name, why in {"cube@13.npy": "out of range", "v3/temp@lev=1.npy": "no dimension"}.items():
        with pytest.raises(FileNotFoundError):
            np.load(mounted.path / name)
        assert any(name in line and why in line for line in mounted.status()["errors"])
        assert why in mounted.log.read_text()
    long = mounted.path / f"cube@{'0' * 600}1.npy"
    assert np.array_equal(np.load(long), ARRAYS["cube"][0][1])


def test_cat(store, mounted, cli):
    def cat(*words):
        return cli("cat", *words, text=False).stdout

    cube = ARRAYS["cube"][0]
    assert cat(store, "cube@0:10,:,5") == cube[0:10, :, 5].tobytes()
    assert cat(store / "cube", "@-1") == cat(store / "cube", "array@-1") == cube[-1].tobytes()
    assert cat(store, "words@0,:2") == '"w0"\n"wé1"\n'.encode()
    assert cat(store, "v3/lon@lon=44.5") == np.float64(45).tobytes()
    for name in ("cube@::2.npy", "v3/group@lat=0.0:20.0.nc", "cube.json"):
        assert cat(store, name) == (mounted.path / name).read_bytes()
    for name, code, why in [
        ("cube@13", 2, "out of range"),
        ("cube@1;2", 2, "not a number"),
        ("cube@x=1.npy", 2, "no dimension"),
        ("absent@0", 3, 'no array "absent"'),
        ("absent@0.npy", 3, "no array"),
        ("v3@time=0", 3, "not an array"),
    ]:
        done = cli("cat", store, name, check=False)
        assert (done.returncode, done.stdout) == (code, "") and why in done.stderr, name


def test_a_part_of_an_endless_array(tmp_path, mount):
    array = zarr.create_array(
        tmp_path / "s.zarr", shape=(10**9, 10**9), chunks=(64, 64), dtype="u1", fill_value=7
    )
    array[-1, -3:] = [1, 2, 3]
    mounted = mount(tmp_path / "s.zarr")
    assert np.load(mounted.path / "array@-1,-5:.npy").tolist() == [7, 7, 1, 2, 3]
    assert np.load(mounted.path / "array@::499999999,0.npy").tolist() == [7, 7, 7]
    assert np.load(mounted.path / "array@::333333333,1:.npy", mmap_mode="r")[-1, -1] == 3


def test_only_the_chunks_of_a_part_are_decoded(tmp_path, mount):
    data = (np.arange(48 * 256 * 512) % 251).astype("u1").reshape(48, 256, 512)
    zarr.create_array(tmp_path / "s.zarr/a", data=data, chunks=(4, 64, 128))
    for keys, chunks in [(np.s_[:, 70, 9], 12), (np.s_[4:44, :192], 120), (np.s_[::8, ::2], 96)]:
        with mount(tmp_path / "s.zarr") as mounted:
            got = np.load(mounted.path / f"a@{','.join(map(spell, keys))}.npy")
            assert np.array_equal(got, data[keys])
            status = mounted.status()
        assert status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"] <= 1.1 * chunks * 32768


def test_status_names_a_better_file(tmp_path, mount, cli):
    zarr.create_array(tmp_path / "s.zarr/a", data=np.ones((16, 1 << 20), "u1"), chunks=(1, 1 << 20))
    mounted = mount(tmp_path / "s.zarr", "--io", "direct")
    with open(mounted.path / "a.raw", "rb", buffering=0) as file:
        for row in range(16):
            file.seek(row << 20)
            assert file.read(1) == b"\x01"
    deadline = time.monotonic() + 120
    while not mounted.status()["advice"]:  # The kernel tells of a close in its own time.
        assert time.monotonic() < deadline
    assert '"a@SELECTION.raw"' in cli("status", mounted.path).stdout
