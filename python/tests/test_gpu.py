"""device="cuda" on a real GPU, with PyTorch and CuPy.

Without them these tests skip, or fail if ZARRFS_REQUIRE_GPU=1.
"""

import errno
import importlib.util
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tensorstore as ts
import zarr
import zarrfs
from samples import (
    assert_same,
    crops,
    padded_crops,
    python_command,
    random_key,
    random_values,
    write_array,
)
from zarrfs import _array, _cuda, _protocol

from bench.workloads import WORKLOADS, Dataset

SCALE = 0.016  # chunks of 16^3 in `volume`
SLOW = 200_000_000  # GPU cycles, about a tenth of a second
TYPES = ["bool", "int8", "float16", "bfloat16", "float64", "complex64", "complex128"]
workloads = pytest.mark.parametrize("name", WORKLOADS)


@pytest.fixture(autouse=True)
def through_the_daemon(monkeypatch):
    monkeypatch.setattr(_array, "_UPLOADED", 0)


@pytest.fixture(scope="module")
def torch():
    try:
        _cuda.device(0)
        importlib.import_module("cupy")
        return importlib.import_module("torch")
    except (ImportError, zarrfs.CudaError) as error:
        stop = pytest.fail if os.environ.get("ZARRFS_REQUIRE_GPU") == "1" else pytest.skip
        stop(f"needs a GPU, PyTorch and CuPy: {error}")


@pytest.fixture(scope="module")
def cupy(torch):
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def reads(torch, module_mount, tmp_path_factory):
    """A mount from which nothing is read through the host."""
    root, store, models = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("store"), {}
    for name, workload in WORKLOADS.items():
        data = Dataset(root, workload.scaled(SCALE))
        data.store.rename(store / name)
        models[name] = data.tile
    mounted = module_mount(store, "--device", "gpu")
    return SimpleNamespace(
        models=models,
        path=mounted.path,
        status=mounted.status,
        open=lambda name: zarrfs.open(mounted.path / f"{name}.npy", device="cuda"),
    )


@pytest.fixture(scope="module")
def writes(torch, module_mount, tmp_path_factory):
    """A writable mount, and its store. Each test adds its own arrays."""
    store = tmp_path_factory.mktemp("store")
    zarr.create_group(store)
    return module_mount(store, "--rw", "--device", "gpu").path, store


@workloads
def test_random_boxes_equal_numpy_and_never_reach_the_host(reads, torch, cupy, name):
    model, rng, before = reads.models[name], np.random.default_rng(9), reads.status()
    with reads.open(name) as array:
        for key in [
            ...,
            (-1,) * model.ndim,
            np.s_[3:3],
            *(random_key(rng, model.shape) for _ in range(10)),
        ]:
            result, want = array[key], np.asarray(model[key])
            assert_same(torch.from_dlpack(result).cpu().numpy(), want, key)
            assert_same(cupy.from_dlpack(result).get(), want, key)
            assert_same(cupy.asarray(result).get(), want, key)
        shape = tuple(min(11, length) for length in model.shape)
        origins = rng.integers(np.subtract(model.shape, shape) + 1, size=(700, model.ndim))
        assert_same(array.read_boxes(origins, shape).get(), crops(model, origins, shape))
    after = reads.status()
    assert after["bytes_delivered"] > before["bytes_delivered"]
    assert after["bytes_decoded_gpu"] > before["bytes_decoded_gpu"]
    for counter in ("bytes_downloaded", "bytes_uploaded", "bytes_decoded_cpu"):
        assert after[counter] == before[counter], counter


@pytest.mark.parametrize("uploaded", [0, 1 << 30])
def test_index_arrays_and_padding_equal_numpy(writes, monkeypatch, uploaded):
    monkeypatch.setattr(_array, "_UPLOADED", uploaded)
    (path, store), rng = writes, np.random.default_rng(13)
    model = random_values(rng, (23, 17, 30), "u2")
    write_array(store / f"picked{uploaded}", model, (5, 4, 7))
    with zarrfs.open(path / f"picked{uploaded}.npy", "cuda") as array:
        for key in [[3, 17, 9], np.s_[:, [1, 0, 16, 1], ::-2], model > 99]:
            assert_same(array[key].get(), model[key])
        assert_same(array.oindex[[9, 8], 3, [29, 0, 1]].get(), model[[9, 8], 3][:, [29, 0, 1]])
        origins = rng.integers(-6, 26, size=(400, 3))
        want = padded_crops(model, origins, (3, 2, 5), 7)
        assert_same(array.read_boxes(origins, (3, 2, 5), pad=7).get(), want)


@workloads
def test_read_into_leaves_its_neighbours_alone(reads, torch, cupy, name):
    want = reads.models[name][3:20, 1:60]
    origin, start = (3, 1, 0, 0)[: want.ndim], 3 * want.itemsize
    expected = np.full(want.nbytes + 4096, 0xAB, "u1")
    blocks = torch.from_numpy(expected).cuda(), cupy.asarray(expected), cupy.asarray(expected)
    expected[start : start + want.nbytes] = np.frombuffer(want.tobytes(), "u1")
    parts = [block[start : start + want.nbytes] for block in blocks]
    targets = [
        parts[0].view(getattr(torch, want.dtype.name)),
        *(p.view(want.dtype) for p in parts[1:]),
    ]
    targets = [target.reshape(want.shape) for target in targets]
    targets[2] = SimpleNamespace(__cuda_array_interface__=targets[2].__cuda_array_interface__)
    with reads.open(name) as array:
        for target, block in zip(targets, blocks, strict=True):
            array.read_into(target, origin)
            assert_same(cupy.asarray(block).get(), expected)


def test_a_read_follows_the_work_queued_on_its_target(reads, torch, cupy):
    want = reads.models["seed"][:300, :300]
    with reads.open("seed") as array:
        for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
            with torch.cuda.stream(stream):
                target = torch.zeros(300, 300, device="cuda")
                array.read_into(target)
                torch.cuda._sleep(SLOW)
                target.fill_(7)
                array.read_into(target)
            torch.cuda.synchronize()
            assert_same(target.cpu().numpy(), want)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            target = cupy.zeros((300, 300), "f4")
            target.fill(7)
            stream.launch_host_func(time.sleep, 0.1)
            target.fill(7)
            array.read_into(target)
        stream.synchronize()
        assert_same(target.get(), want)


def test_memory_that_cannot_be_exported_is_staged(reads, cupy):
    want = reads.models["field"][2:9]
    with reads.open("field") as array:
        for allocate in (cupy.cuda.malloc_async, cupy.cuda.malloc_managed):
            target = cupy.ndarray(want.shape, want.dtype, allocate(want.nbytes))
            assert_same(array.read_into(target, (2, 0, 0)).get(), want)


def test_expandable_segments(reads):
    code = """if True:
        import sys, numpy, torch, zarrfs
        zarrfs._array._UPLOADED = 0
        array = zarrfs.open(sys.argv[1], "cuda")
        target = array.read_into(torch.empty(array.shape, device="cuda"))
        assert zarrfs._cuda.device(0).export(target.data_ptr(), 4) is None
        kept = torch.from_dlpack(array[0])
        print(int(target.cpu().numpy().view("u4").sum(dtype="u8")))
    """
    options = python_command(
        code, reads.path / "field.npy", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"
    )
    done = subprocess.run(**options, stdout=subprocess.PIPE, timeout=120, check=True)
    assert int(done.stdout) == reads.models["field"].view("u4").sum(dtype="u8")


def test_jax(reads):
    if importlib.util.find_spec("jax") is None:
        pytest.skip("needs JAX for the GPU")
    code = """if True:
        import sys, jax, numpy, zarrfs
        x = jax.dlpack.from_dlpack(zarrfs.open(sys.argv[1], "cuda")[3:9, ::2])
        print(x.device.platform, numpy.asarray(x).view("u4").sum(dtype="u8"))
    """
    options = python_command(code, reads.path / "field.npy", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    done = subprocess.run(**options, stdout=subprocess.PIPE, timeout=120, check=True)
    assert done.stdout == f"gpu {reads.models['field'][3:9, ::2].view('u4').sum(dtype='u8')}\n"


def test_the_daemon_checks_the_buffer(reads):
    device, size = _cuda.device(0), 2 << 20
    with reads.open("seed") as array:
        memory = array.read_boxes([(0, 0)], (512, 1024))
        exported = device.export(memory.__cuda_array_interface__["data"][0], size)
        handle = _protocol.Handle(array.path, writable=False)
        for shape, buffer in [
            ((1024, 1024), exported),
            ((512, 1024), exported._replace(offset=exported.offset + 4)),
            ((1, 1), exported._replace(offset=1 << 40)),
            ((1, 1), exported._replace(handle=bytes(64))),
            ((1, 1), exported._replace(device=b"no such GPU")),
        ]:
            boxes = _protocol.Boxes(np.array([(100, 100)]), shape, 4)
            with pytest.raises(OSError, match="GPU") as raised:
                handle.transfer(_protocol.READ_GPU, [boxes], buffer)
            assert raised.value.errno == errno.EFAULT
        handle.close()
        assert_same(memory.get()[0], reads.models["seed"][:512, :1024])
        assert_same(array[7].get(), reads.models["seed"][7])


def test_callers_killed_in_a_request_harm_nobody(reads):
    code = """if True:
        import sys, zarrfs
        zarrfs._array._UPLOADED = 0
        array = zarrfs.open(sys.argv[1], "cuda")
        target = array[...]
        print(flush=True)
        while True:
            array.read_into(target)
    """
    options = python_command(code, reads.path / "volume.npy")
    callers = [subprocess.Popen(**options, stdout=subprocess.PIPE) for _ in range(3)]
    try:
        assert [caller.stdout.readline() for caller in callers] == ["\n"] * 3
        time.sleep(0.05)
    finally:
        for caller in callers:
            caller.kill()
            caller.communicate(timeout=60)
    assert [caller.returncode for caller in callers] == [-signal.SIGKILL] * 3
    with reads.open("volume") as array:
        assert_same(array[...].get(), reads.models["volume"])
    assert reads.status()["gpu"]["state"] == "ready"


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "arco"])  # has 4 steps
def test_zarr_python_reads_what_a_tensor_wrote(reads, writes, torch, cupy, name):
    (path, store), source = writes, np.array(reads.models[name][:130, :20])
    data = Dataset(store, WORKLOADS[name].scaled(SCALE))
    data.shape = source.shape
    data.create_empty(store / name)
    model = np.zeros_like(source)
    with zarrfs.open(path / f"{name}.npy", device="cuda") as array:
        model[10:20], array[10:20] = source[:10], torch.from_numpy(source[:10]).cuda()
        model[21:, 7:], array[21:, 7:] = source[21:, 7:], cupy.asarray(source)[21:, 7:]
        model[9::-4], array[9::-4] = source[5], cupy.asarray(source[5])
        assert_same(array[...].get(), model)
    assert_same(zarr.open_array(store / name)[...], model)


def test_a_write_follows_the_work_queued_on_its_source(writes, torch):
    path, store = writes
    write_array(store / "late", np.zeros((100, 100), "f4"), (30, 30))
    with zarrfs.open(path / "late.npy", "cuda") as array, torch.cuda.stream(torch.cuda.Stream()):
        array[...] = source = torch.ones(100, 100, device="cuda")
        torch.cuda._sleep(SLOW)
        array[...] = source.fill_(7)
    assert_same(zarr.open_array(store / "late")[...], np.full((100, 100), 7, "f4"))


def test_fill_values_cpu_codecs_and_unsaved_writes_arrive(writes):
    path, store = writes
    model = np.full((50, 60), 42, "i4")
    options = {"zarr_format": 2, "compressors": {"id": "bz2"}, "fill_value": 42}
    model[:25] = np.arange(60)
    write_array(store / "mixed", model, (10, 25), **options)
    with zarrfs.open(path / "mixed.npy", "cuda") as array:
        assert_same(array[...].get(), model)
        with open(path / "mixed.raw", "r+b", buffering=0) as raw:
            for row in (3, 44):
                model[row] = -1
                os.pwrite(raw.fileno(), model[row].tobytes(), row * 60 * 4)
            assert_same(array[1:, 2:].get(), model[1:, 2:])


def test_every_kind_of_number_reaches_pytorch(writes, torch):
    path, store = writes
    for name in TYPES:
        want = torch.from_numpy(random_values(np.random.default_rng(10), (9, 7), "i4") % 50)
        spec = {"driver": "zarr3", "kvstore": f"file://{store}/{name}/"}
        stored = ts.open(spec, create=True, dtype=ts.dtype(name), shape=[9, 7]).result()
        typed = want.to(getattr(torch, name))
        with zarrfs.open(path / f"{name}.npy", "cuda") as array:
            array[...] = typed.cuda()
            got = torch.from_dlpack(array[:, 1::2])
        assert got.dtype == typed.dtype
        assert torch.equal(got.cpu(), typed[:, 1::2]), name
        assert_same(stored.read().result(), want.numpy().astype(stored.dtype.numpy_dtype), name)
