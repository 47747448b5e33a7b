"""device="cpu" through real mounts, against numpy and zarr-python."""

import errno
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array
import ml_dtypes
import numpy as np
import pytest
import tensorstore as ts
import zarr
import zarrfs
from samples import (
    LAYOUTS,
    assert_same,
    crops,
    random_key,
    random_values,
    run_python,
    write_array,
    write_samples,
)
from zarrfs import _protocol, _transfer


@pytest.fixture(scope="module")
def samples(module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    models = write_samples(store)
    # Selections must work whatever the mount does for other reads.
    return module_mount(store, "--io", "cached").path, models


@pytest.fixture
def cube(samples):
    path, models = samples
    with zarrfs.open(path / "cube.npy") as array:
        yield array, models["cube"]


@pytest.fixture(params=["whole", "tiled"])
def tiling(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(_transfer, "_HOST_TILE", 3000)
        monkeypatch.setattr(_protocol, "_SEGMENT", 5001)


@pytest.mark.parametrize(
    ("address", "size", "want"),
    [
        (200, 250, [(0, 100), (100, 200), (200, 250)]),
        (216, 184, [(0, 84), (84, 184)]),
        (299, 2, [(0, 1), (1, 2)]),
        (216, 5, [(0, 5)]),
    ],
)
def test_segments_end_where_pages_do(address, size, want):
    assert list(_protocol._segments(address, size, 100)) == want


def test_metadata(cube):
    array, model = cube
    assert (array.shape, array.dtype, array.chunks) == (model.shape, model.dtype, (5, 4, 7))
    assert array.attrs == {"units": "K", "levels": [1, 2]}
    with pytest.raises(OSError, match="--rw"):
        array.attrs["units"] = "C"
    assert (array.ndim, array.size, array.nbytes, len(array)) == (3, model.size, model.nbytes, 23)
    assert_same(np.asarray(array), model)


@pytest.mark.usefixtures("tiling")
@pytest.mark.parametrize("name", LAYOUTS)
def test_random_keys_equal_numpy(samples, name):
    path, models = samples
    rng = np.random.default_rng(2)
    for extension in ("npy", "raw"):
        with zarrfs.open(path / f"{name}.{extension}") as array:
            for key in [..., (), *(random_key(rng, array.shape) for _ in range(40))]:
                got, want = array[key], models[name][key]
                assert type(got) is type(want), key
                assert_same(got, want, key)


@pytest.mark.parametrize("key", [23, -24, (0, 0, 0, 0), (..., ...), 1.0, "x"])
def test_other_keys_are_refused(cube, key):
    with pytest.raises(IndexError):
        cube[0][key]


@pytest.mark.usefixtures("tiling")
def test_more_boxes_than_a_request_holds(cube):
    array, model = cube
    origins = np.random.default_rng(3).integers((21, 16, 26), size=(1000, 3))
    assert_same(array.read_boxes(origins, (3, 2, 5)), crops(model, origins, (3, 2, 5)))
    out = np.empty((2, 1, 1, 1), "f4")
    assert array.read_boxes([(0, 0, 0), (22, 16, 29)], (1, 1, 1), out) is out
    assert out.ravel().tolist() == [model[0, 0, 0], model[-1, -1, -1]]
    assert array.read_boxes([], (3, 2, 5)).shape == (0, 3, 2, 5)


@pytest.mark.parametrize(
    ("origins", "shape", "error"),
    [
        ([(0, 0, 0), (21, 0, 0)], (3, 1, 1), IndexError),
        ([(-1, 0, 0)], (1, 1, 1), IndexError),
        ([(0, 0)], (1, 1, 1), ValueError),
        ([(0, 0, 0)], (1, -1, 1), ValueError),
        ([(0.5, 0, 0)], (1, 1, 1), TypeError),
    ],
)
def test_bad_boxes_are_refused(cube, origins, shape, error):
    with pytest.raises(error):
        cube[0].read_boxes(origins, shape)


def test_read_into_fills_its_target_and_nothing_else(cube):
    array, model = cube
    memory = np.full(100, -1, "f4")
    array.read_into(memory[7:67].reshape(3, 4, 5), (4, 13, 6))
    assert_same(memory, np.r_[[-1] * 7, model[4:7, 13:, 6:11].ravel(), [-1] * 33].astype("f4"))
    assert_same(array.read_into(np.empty((17, 30), "f4"), (9, 0, 0)), model[9])

    frozen = np.empty((2, 2, 2), "f4")
    frozen.flags.writeable = False
    for target, error in [
        (np.empty((2, 2, 2), "i4"), TypeError),
        (np.empty((2, 2, 2), ">f4"), TypeError),
        (np.empty((2, 2, 4), "f4")[..., ::2], ValueError),
        (np.empty((24, 1, 1), "f4"), IndexError),
        (frozen, ValueError),
        ([0.0], TypeError),
    ]:
        with pytest.raises(error):
            array.read_into(target, (0, 0, 0))


def test_chunks_without_a_selected_element_are_never_read(mount, tmp_path):
    model = np.arange(60 * 60, dtype="i4").reshape(60, 60)
    write_array(tmp_path / "a", model, (4, 4))
    key = np.s_[57:3:-9, 5:50:13]
    rows, columns = ({i // 4 for i in range(60)[part]} for part in key)
    for chunk in tmp_path.glob("a/c/*/*"):
        if int(chunk.parent.name) not in rows or int(chunk.name) not in columns:
            chunk.write_bytes(b"not zstd")
    mounted = mount(tmp_path)
    with zarrfs.open(mounted.path / "a.npy") as array:
        assert_same(array[key], model[key])
        status = mounted.status()
        assert status["errors"] == []
        decoded = status["bytes_decoded_cpu"] + status["bytes_decoded_gpu"]
        assert decoded == len(rows) * len(columns) * 4 * 4 * 4
        with pytest.raises(OSError, match='chunk "a/c/') as raised:
            array[0, 0]
        assert raised.value.errno == errno.EIO
        assert array[57, 5] == model[57, 5]


def read_many(array, model, seed):
    rng = np.random.default_rng(seed)
    for key in (random_key(rng, model.shape) for _ in range(60)):
        assert_same(array[key], model[key], key)


def test_threads_share_an_array(cube):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: read_many(*cube, seed), range(6)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_and_their_parent_share_an_array(cube):
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=read_many, args=(*cube, seed)) for seed in range(3)]
    for child in children:
        child.start()
    read_many(*cube, 3)
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


def test_pickling_reopens(cube):
    with pickle.loads(pickle.dumps(cube[0])) as copy:
        assert_same(copy[3], cube[1][3])


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_dask(cube, scheduler):
    array, model = cube
    lazy = dask.array.from_array(array, chunks=(10, 8, 14))
    assert_same(lazy[1:, ::-2].compute(scheduler=scheduler, num_workers=2), model[1:, ::-2])
    assert_same(dask.array.from_array(array).compute(), model)


@pytest.mark.usefixtures("tiling")
def test_zarr_python_reads_what_was_assigned(mount, tmp_path):
    models, rng = write_samples(tmp_path), np.random.default_rng(4)
    path = mount(tmp_path, "--rw").path
    for name, model in models.items():
        with zarrfs.open(path / f"{name}.npy") as array:
            for key in [..., *(random_key(rng, model.shape) for _ in range(8))]:
                shape = [1 if rng.random() < 0.2 else n for n in model[key].shape]
                model[key] = array[key] = random_values(rng, shape[::-1], model.dtype).T
                assert_same(array[...], model, (name, key))
            stored = np.asarray(zarr.open_array(tmp_path / name)[...])
            assert_same(stored.astype(model.dtype), model, name)


def test_assignments_convert_and_reach_other_views(mount, tmp_path):
    model = np.zeros((6, 4000), "i4")
    write_array(tmp_path / "a", model, (4, 900))
    path = mount(tmp_path, "--rw", "--io", "cached").path
    with zarrfs.open(path / "a.npy") as array:
        before = (path / "a.npy").read_bytes()
        for key, values in [
            (np.s_[0], 7),
            (np.s_[1:3, :2], [[1.9, 2], [3, 4]]),
            (np.s_[2:5, 100:3900], np.arange(3800.0)),
            (np.s_[5, ::2], np.ones((1, 1, 2000), ">i2")),
        ]:
            model[key] = array[key] = values
        with pytest.raises(ValueError, match="broadcast"):
            array[0] = np.zeros((2, 4000))
    assert (path / "a.npy").read_bytes() == before[:128] + model.tobytes()
    assert (path / "a.raw").read_bytes() == model.tobytes()


def test_unsaved_writes_are_seen_and_truncation_is_respected(mount, tmp_path):
    model = np.ones((8, 9000), "u1")
    write_array(tmp_path / "a", model, (3, 5000))
    path = mount(tmp_path, "--rw").path
    with zarrfs.open(path / "a.raw") as array, open(path / "a.raw", "r+b", buffering=0) as raw:
        raw.write(b"\x05\x06")
        assert array[0, :3].tolist() == [5, 6, 1]
        raw.truncate(2 * 9000 + 10)
        assert array[1:3, :10].all()
        with pytest.raises(OSError, match="truncated"):
            array[1:3, :11]
        for key in (np.s_[2, 10], np.s_[4:6]):
            with pytest.raises(OSError, match="truncated"):
                array[key] = 9
    assert zarr.open_array(tmp_path / "a")[1:].max() == 1


def test_bfloat16(mount, tmp_path):
    model = np.arange(12).astype(ml_dtypes.bfloat16)
    spec = {"driver": "zarr3", "kvstore": f"file://{tmp_path}/a/"}
    ts.open(spec, create=True, dtype=ts.bfloat16, shape=[12]).result()[:] = model
    path = mount(tmp_path, "--rw").path / "a.npy"
    with zarrfs.open(path) as array:
        model[:2] = array[:2] = [0.5, 300]
        assert_same(array[::-1], model[::-1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ml_dtypes", None)
        with zarrfs.open(path) as array:
            assert_same(array[:], model.view("V2"))
            with pytest.raises(TypeError, match="bfloat16"):
                array[:] = np.ones(12, "f4")


def test_errors_say_why(samples, tmp_path):
    path, models = samples
    np.save(tmp_path / "plain.npy", models["cube"])
    for other in (tmp_path / "plain.npy", path / "cube.json"):
        with pytest.raises(OSError, match="in a zarrfs mount"):
            zarrfs.open(other)
    with pytest.raises(ValueError, match="cuda:N"):
        zarrfs.open(path / "cube.npy", device="gpu")
    with zarrfs.open(path / "cube.npy") as array, pytest.raises(OSError, match="--rw"):
        array[0] = 1
    with pytest.raises(ValueError, match="closed"):
        array[0]
    with zarrfs.open(path / "cube.npy", mode="r") as array, pytest.raises(ValueError, match="mode"):
        array[0] = 1
    done = run_python(
        "import sys, zarrfs; zarrfs.open(sys.argv[1], 'cuda')",
        path / "cube.npy",
        CUDA_VISIBLE_DEVICES="",
    )
    assert "CudaError: no GPU: " in done.stderr


def test_a_changed_array_is_never_written_in_its_old_form(mount, tmp_path):
    write_array(tmp_path / "a", np.ones(8, "i4"), (4,))
    with zarrfs.open(mount(tmp_path, "--rw").path / "a.npy") as array:
        write_array(tmp_path / "a", np.ones(8, "f4"), (4,), overwrite=True)
        with pytest.raises(OSError, match="open it again"):
            array[:] = 2
