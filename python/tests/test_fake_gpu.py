"""device="cuda" through real mounts and a fake driver."""

import ctypes
import gc
import pickle
import re

import fake_cuda
import ml_dtypes
import numpy as np
import pytest
import tensorstore as ts
import zarr
import zarrfs
from fake_cuda import Consumer, DLPackTensor, InterfaceTensor
from samples import (
    LAYOUTS,
    TESTS,
    assert_same,
    crops,
    orthogonal,
    padded_crops,
    random_array_key,
    random_key,
    random_orthogonal_key,
    random_values,
    run_python,
    write_samples,
)
from zarrfs import _array, _cuda, _plan, _protocol, _transfer

REAL_IOCTL, UPLOADED = _protocol._ioctl, _array._UPLOADED
# DLPack's code and bits.
TYPES = {
    "bool": (6, 8),
    "int8": (0, 8),
    "uint64": (1, 64),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
}
tensors = pytest.mark.parametrize("kind", [DLPackTensor, InterfaceTensor])
exports = pytest.mark.parametrize("exportable", [True, False])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return fake_cuda.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(library, monkeypatch):
    driver = fake_cuda.Driver(library, monkeypatch.setattr)
    monkeypatch.setattr(_array, "_UPLOADED", 0)  # or no read here would be the daemon's
    for name in ("live", "largest", "requests", "launches"):
        driver.counter(name).value = 0
    yield driver
    _cuda._driver.cache_clear()
    gc.collect()
    assert driver.counter("live").value == 0, "memory leaked"
    assert driver.lib.fake_depth() == 0, "a context stayed current"


@pytest.fixture(scope="module")
def samples(module_mount, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    models = write_samples(store)
    for name in TYPES:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        models[name] = random_values(np.random.default_rng(5), (4, 6), dtype)
        spec = {"driver": "zarr3", "kvstore": f"file://{store}/{name}/"}
        ts.open(spec, create=True, dtype=ts.dtype(name), shape=[4, 6]).result()[:] = models[name]
    return module_mount(store, "--device", "cpu").path, models


@pytest.fixture
def cube(samples, driver):
    path, models = samples
    with zarrfs.open(path / "cube.npy", device="cuda") as array:
        yield array, models["cube"]


@pytest.mark.parametrize("tile", [1 << 20, 3000])
@pytest.mark.parametrize("name", LAYOUTS)
def test_random_keys_equal_numpy(samples, driver, monkeypatch, name, tile):
    monkeypatch.setattr(_transfer, "_GPU_TILE", tile)
    path, models = samples
    rng = np.random.default_rng(6)
    with zarrfs.open(path / f"{name}.npy", device="cuda:1") as array:
        for key in [..., (), *(random_key(rng, array.shape) for _ in range(40))]:
            assert_same(array[key].get(), np.asarray(models[name][key]), key)


def test_a_plain_slice_is_one_request_and_no_copy(cube, driver, monkeypatch):
    monkeypatch.setattr(_transfer, "_GPU_TILE", 100)
    result = cube[0][2:20, 3, None, 1:]
    assert result.shape == (18, 1, 29)
    assert [driver.counter(name).value for name in ("requests", "launches", "live")] == [1, 0, 1]


@pytest.mark.parametrize("tile", [1 << 20, 3000])
@pytest.mark.parametrize("name", ["cube", "line", "records", "wide"])
def test_random_index_arrays_equal_numpy(samples, driver, monkeypatch, name, tile):
    monkeypatch.setattr(_transfer, "_GPU_TILE", tile * (50 if name == "wide" else 1))
    monkeypatch.setattr(_plan, "_BOX_COST", 30)
    model, rng = samples[1][name], np.random.default_rng(11)
    with zarrfs.open(samples[0] / f"{name}.npy", device="cuda:1") as array:
        for _ in range(12):
            key = random_array_key(rng, model)
            assert_same(array[key].get(), np.asarray(model[key]), key)
            key = random_orthogonal_key(rng, model.shape)
            mesh, shape = orthogonal(key, model.shape)
            assert_same(array.oindex[key].get(), model[mesh].reshape(shape), key)


def test_index_arrays_and_padded_boxes_are_one_request(cube, driver):
    (array, model), requests = cube, driver.counter("requests")
    origins = np.random.default_rng(12).integers(-6, 26, size=(400, 3))
    for read, want in [
        (lambda: array[[3, 17, 9], :, 10:20], model[[3, 17, 9], :, 10:20]),
        (lambda: array[[3, 22, 4, 3], :, ::2], model[[3, 22, 4, 3], :, ::2]),
        (lambda: array.vindex[model > 100], model[model > 100]),
        (lambda: array.oindex[[9, 1], 3, [29, 0, 1]], model[[9, 1], 3][:, [29, 0, 1]]),
        (
            lambda: array.read_boxes(origins, (3, 2, 5), pad=-1),
            padded_crops(model, origins, (3, 2, 5), -1),
        ),
    ]:
        requests.value = 0
        assert_same(read().get(), want)
        assert requests.value == 1


@tensors
@exports
def test_a_small_read_is_one_upload_after_pending_work(cube, driver, monkeypatch, kind, exportable):
    monkeypatch.setattr(_array, "_UPLOADED", UPLOADED)
    monkeypatch.setattr(_protocol, "_ioctl", REAL_IOCTL)  # of a mount that has no GPU
    array, model = cube
    assert_same(array[[4, 3, 4], ::-2].get(), model[[4, 3, 4], ::-2])
    target = kind(driver, np.zeros_like(model[5]), device=1, exportable=exportable)
    target.assign_later(np.ones_like(model[5]))
    array.read_into(target, (5, 0, 0))
    assert_same(target.host, model[5])
    _cuda.device(1).wait(None)
    assert_same(target.host, model[5])
    assert target.guards_hold
    assert driver.counter("launches").value == 0


def test_the_kernel_is_for_the_daemons_oldest_gpu():
    ours, daemons = "python/zarrfs/strided.ptx", "internal/offload/kernels/kernels.ptx"
    texts = [(TESTS.parents[1] / name).read_text() for name in (ours, daemons)]
    assert len({re.search(r"^\.target (\w+)$", text, re.M)[1] for text in texts}) == 1
    assert f"strided_copy_param_2[{ctypes.sizeof(_cuda._Layout)}]" in texts[0]


def test_only_the_longest_box_lists_are_split(cube, driver, monkeypatch):
    monkeypatch.setattr(_protocol, "MAX_BOXES", 1000)
    array, model = cube
    for count, requests in [(328, 1), (329, 1), (1000, 1), (1001, 2)]:
        driver.counter("requests").value = 0
        origins = np.random.default_rng(7).integers((21, 16, 26), size=(count, 3))
        assert_same(array.read_boxes(origins, (3, 2, 5)).get(), crops(model, origins, (3, 2, 5)))
        assert driver.counter("requests").value == requests


@tensors
@exports
def test_a_target_is_filled_after_its_pending_work(cube, driver, monkeypatch, kind, exportable):
    monkeypatch.setattr(_transfer, "_GPU_TILE", 2000)
    array, model = cube
    origins = [(i, i % 7, 20 - i) for i in range(20)]
    for want, read in [
        (model[2:, 1:, 3:], lambda target: array.read_into(target, (2, 1, 3))),
        (crops(model, origins, (4, 5, 6)), lambda out: array.read_boxes(origins, (4, 5, 6), out)),
    ]:
        target = kind(driver, np.zeros_like(want), device=1, exportable=exportable)
        target.assign_later(np.ones_like(want))
        assert read(target) is target
        assert_same(target.host, want)
        _cuda.device(1).wait(None)
        assert_same(target.host, want)
        assert target.guards_hold
    staged = driver.counter("largest").value
    assert staged == 0 if exportable else 0 < staged <= 2000


@tensors
def test_unfit_targets_are_refused(cube, driver, kind):
    with pytest.raises(TypeError, match="int32"):
        cube[0].read_into(kind(driver, np.zeros((2, 2, 2), "i4")))
    target = kind(driver, np.zeros((2, 2, 2), "f4"))
    target.host = target.host.T
    with pytest.raises(ValueError, match="contiguous"):
        cube[0].read_into(target)
    assert driver.counter("requests").value == 0


@tensors
@exports
def test_zarr_python_reads_what_was_assigned(mount, tmp_path, driver, kind, exportable):
    models, rng = write_samples(tmp_path), np.random.default_rng(8)
    path = mount(tmp_path, "--rw", "--device", "cpu").path
    if kind is DLPackTensor:
        del models["records"]
    for name, model in models.items():
        with zarrfs.open(path / f"{name}.npy", device="cuda") as array:
            keys = [random_key(rng, model.shape) for _ in range(5)]
            for key in [..., *keys, random_array_key(rng, model)]:
                shape = [1 if rng.random() < 0.2 else n for n in model[key].shape]
                transposed = rng.random() < 0.3
                values = random_values(rng, shape[::-1] if transposed else shape, model.dtype)
                tensor = kind(driver, np.zeros_like(values), exportable=exportable)
                tensor.assign_later(values)
                if transposed:
                    tensor.host, values = tensor.host.T, values.T
                model[key], array[key] = values, tensor
            stored = np.asarray(zarr.open_array(tmp_path / name)[...])
            assert_same(stored.astype(model.dtype), model, name)
            with pytest.raises(TypeError, match="convert the int16"):
                array[...] = kind(driver, np.zeros((), "i2"))


def test_results_can_be_assigned_and_appended(mount, tmp_path, driver):
    models = write_samples(tmp_path)
    path = mount(tmp_path, "--rw", "--allow-grow", "--device", "cpu").path
    for name in ("cube", "records"):
        with zarrfs.open(path / f"{name}.npy", device="cuda") as array:
            array[::-1] = array[:]
            array.append(array[-2:])
        want = np.concatenate([models[name][::-1], models[name][1::-1]])
        assert_same(zarr.open_array(tmp_path / name)[:], want)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize("name", TYPES)
def test_a_capsule_describes_and_owns_its_memory(samples, driver, name, max_version):
    path, models = samples
    want = models[name][1:, 2:]
    with zarrfs.open(path / f"{name}.npy", device="cuda:1") as array:
        result = array[1:, 2:]
    assert result.__dlpack_device__() == (2, 1)
    tensor = Consumer(result.__dlpack__(stream=1, max_version=max_version, dl_device=(2, 1)))
    assert tensor.versioned == bool(max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0")
    assert (tensor.shape, tensor.device, tensor.type) == ((3, 4), (2, 1), (*TYPES[name], 1))
    interface = result.__cuda_array_interface__
    assert (interface["data"], interface["shape"]) == ((tensor.address, False), (3, 4))
    del result
    assert driver.counter("live").value == 1
    assert driver.peek(tensor.address, want.nbytes) == want.tobytes()
    tensor.release()
    assert driver.counter("live").value == 0


def test_a_capsule_dropped_by_an_exception_is_freed_and_keeps_the_exception(cube, driver):
    with pytest.raises(ZeroDivisionError):
        print(cube[0][0].__dlpack__(), 1 / 0)
    assert driver.counter("live").value == 0


def test_tensors_may_outlive_python(samples, library):
    code = """if True:
        import sys, fake_cuda, zarrfs
        fake_cuda.Driver(sys.argv[1])
        array = zarrfs.open(sys.argv[2], "cuda")
        kept = array[0], array[1].__dlpack__()
        fake_cuda.Consumer(array[2].__dlpack__()).release_at_exit()
        fake_cuda.Consumer(array[3].__dlpack__(max_version=(1, 0))).release_at_exit()
    """
    done = run_python(code, library, samples[0] / "cube.npy")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_device_is_the_current_one_and_survives_pickling(samples, driver):
    with _cuda.device(1).current(), zarrfs.open(samples[0] / "cube.npy", "cuda") as array:
        pickled = pickle.dumps(array)
    with pickle.loads(pickled) as array:
        assert array[0].device == "cuda:1"


def test_errors_say_why(samples, cube, monkeypatch):
    array, _ = cube
    with pytest.raises(zarrfs.CudaError, match="no GPU cuda:2"):
        zarrfs.open(array.path, "cuda:2")
    with pytest.raises(zarrfs.CudaError, match="out of memory"):
        array.read_boxes(np.zeros((10000, 3), int), array.shape)
    with pytest.raises(TypeError, match="GPU memory"):
        np.asarray(array[0])
    with pytest.raises(BufferError, match="only be shared"):
        array[0].__dlpack__(dl_device=(1, 0))
    monkeypatch.setattr(_protocol, "_ioctl", REAL_IOCTL)
    with pytest.raises(zarrfs.CudaError, match=r"the mount cannot use this GPU: .*no usable GPU"):
        array[0]
