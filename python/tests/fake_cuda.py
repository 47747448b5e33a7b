"""Installs the fake driver of fake_cuda.c, and plays a framework on top of it."""

import ctypes
import struct
import subprocess
from ctypes import c_int, c_long, c_size_t, c_uint64, c_ulong, c_void_p

import numpy as np
from samples import TESTS
from zarrfs import _cuda, _dlpack, _protocol
from zarrfs._view import View

FRAMEWORK_STREAM = 77


def build(directory):
    includes = [f"-I{TESTS.parent / 'zarrfs'}", f"-I{TESTS.parents[1] / 'include'}"]
    library = directory / "libfake_cuda.so"
    command = ["cc", "-shared", "-fPIC", "-O1", *includes, "-o", library, TESTS / "fake_cuda.c"]
    subprocess.run(command, check=True)
    return library


class Driver:
    def __init__(self, library, patch=setattr):
        self.lib = lib = ctypes.CDLL(str(library), use_errno=True)
        lib.fake_ioctl.argtypes = [c_int, c_ulong, c_void_p]
        lib.fake_allocate.argtypes, lib.fake_allocate.restype = [c_size_t, c_int, c_int], c_uint64
        lib.fake_host.argtypes, lib.fake_host.restype = [c_uint64], c_void_p
        lib.fake_chain.argtypes = [c_long, c_long]
        lib.cuMemcpyDtoDAsync_v2.argtypes = [c_uint64, c_uint64, c_size_t, c_long]
        patch(_cuda, "_LIBRARY", str(library))
        patch(_cuda, "_devices", {})
        patch(_protocol, "_ioctl", lib.fake_ioctl)
        _cuda._driver.cache_clear()

    def counter(self, name):
        return c_long.in_dll(self.lib, f"fake_{name}")

    def peek(self, address, size):
        return ctypes.string_at(self.lib.fake_host(address), size)


class Tensor:
    """Part of a larger block, as a caching allocator gives. `host` is the same memory."""

    GUARD = 528

    def __init__(self, driver, values, *, device=0, exportable=True):
        self.driver, self.device, size = driver, device, values.nbytes + 2 * self.GUARD
        base = driver.lib.fake_allocate(size, device, exportable)
        self.shift = base - driver.lib.fake_host(base)
        memory = (ctypes.c_uint8 * size).from_address(base - self.shift)
        self.block = np.frombuffer(memory, "u1")
        self.host = np.ndarray(values.shape, values.dtype, self.block, self.GUARD)
        self.host[...] = values

    @property
    def address(self):
        return self.host.ctypes.data + self.shift

    @property
    def guards_hold(self):
        return set(self.block[: self.GUARD]) | set(self.block[-self.GUARD :]) == {0xAB}

    def assign_later(self, values):
        """Queue a copy on the framework's stream."""
        lib, source = self.driver.lib, Tensor(self.driver, values, device=self.device)
        lib.cuCtxPushCurrent_v2(c_long(self.device + 1))
        assert not lib.cuMemcpyDtoDAsync_v2(
            self.address, source.address, values.nbytes, FRAMEWORK_STREAM
        )
        lib.cuCtxPopCurrent_v2(ctypes.byref(c_long()))


class DLPackTensor(Tensor):
    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream):
        self.driver.lib.fake_chain(FRAMEWORK_STREAM, stream)
        view = View(self.address, self.host.shape, self.host.strides, self.host.itemsize)
        return _dlpack.lend(view, str(self.host.dtype), (2, self.device), versioned=False)


class InterfaceTensor(Tensor):
    @property
    def __cuda_array_interface__(self):
        changes = {"data": (self.address, False), "stream": FRAMEWORK_STREAM}
        return self.host.__array_interface__ | changes


class Consumer:
    """Takes a capsule as a framework does, by the offsets of dlpack.h."""

    USED = (b"used_dltensor", b"used_dltensor_versioned")

    def __init__(self, capsule):
        api = ctypes.PyDLL(None)
        api.PyCapsule_GetName.restype, api.PyCapsule_GetPointer.restype = ctypes.c_char_p, c_void_p
        capsule = ctypes.py_object(capsule)
        name = api.PyCapsule_GetName(capsule)
        self.versioned = name == b"dltensor_versioned"
        self._managed = api.PyCapsule_GetPointer(capsule, name)
        api.PyCapsule_SetName(capsule, self.USED[self.versioned])
        raw = ctypes.string_at(self._managed, 80 if self.versioned else 64)
        fields = struct.unpack_from("<QiiiBBHQQQ", raw, 32 if self.versioned else 0)
        self.address, self.device, self.type = fields[0] + fields[9], fields[1:3], fields[4:7]
        self.shape = tuple((ctypes.c_int64 * fields[3]).from_address(fields[7]))
        (self._deleter,) = struct.unpack_from("<Q", raw, 16 if self.versioned else 56)

    def release(self):
        """Call the deleter without the GIL, as PyTorch may."""
        ctypes.CFUNCTYPE(None, c_void_p)(self._deleter)(self._managed)

    def release_at_exit(self):
        """Have the C library call the deleter, after Python has ended."""
        at_exit = ctypes.CDLL(None)["__cxa_atexit"]
        at_exit(c_void_p(self._deleter), c_void_p(self._managed), None)
