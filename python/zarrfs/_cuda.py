"""The CUDA driver, through ctypes. Work runs in the primary context, which frameworks share."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from importlib import resources
from typing import Any

import numpy as np

from zarrfs._protocol import Exported
from zarrfs._view import Integers, Shape, View, c_strides

_LIBRARY = "libcuda.so.1"
_STREAM_NON_BLOCKING = 1
_POINTER_DEVICE_ORDINAL = 9
_MAX_AXES = 64  # as in strided.cu
_THREADS, _MAX_BLOCKS = 256, 4096

_OUT = c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, _OUT],
    "cuDeviceGet": [_OUT, c_int],
    "cuDeviceGetCount": [_OUT],
    "cuDeviceGetUuid_v2": [_OUT, c_int],
    "cuDevicePrimaryCtxRetain": [_OUT, c_int],
    "cuCtxGetDevice": [_OUT],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [_OUT],
    "cuCtxSynchronize": [],
    "cuStreamCreate": [_OUT, c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuMemAlloc_v2": [_OUT, c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemGetAddressRange_v2": [_OUT, _OUT, c_uint64],
    "cuPointerGetAttribute": [_OUT, c_int, c_uint64],
    "cuIpcGetMemHandle": [_OUT, c_uint64],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, c_void_p],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuModuleLoadData": [_OUT, c_char_p],
    "cuModuleGetFunction": [_OUT, c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
}


class CudaError(RuntimeError):
    """There is no usable GPU, or the CUDA driver refused a call."""


class _Driver:
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL(_LIBRARY)
            self._functions = {name: library[name] for name in _SIGNATURES}
        except (OSError, AttributeError) as error:
            reason = f"the NVIDIA driver is missing or older than CUDA 11.4 ({error})"
            raise CudaError(f'no GPU: {reason}; device="cpu" needs none') from None
        for name, function in self._functions.items():
            function.argtypes = _SIGNATURES[name]
        self.pid = os.getpid()
        try:
            self.call("cuInit", 0)
        except CudaError as error:
            raise CudaError(f'no GPU: {error}; device="cpu" needs none') from None

    def call(self, name: str, *args: Any) -> None:
        if os.getpid() != self.pid:
            raise CudaError("CUDA cannot be used after a fork; use the 'spawn' start method")
        if code := self._functions[name](*args):
            text = c_char_p()
            self._functions["cuGetErrorString"](code, byref(text))
            raise CudaError(f"{name}: {(text.value or b'unknown error').decode()} ({code})")

    def get(self, kind: Any, name: str, *args: Any) -> int:
        """Call a function whose first parameter takes its result."""
        result = kind()
        self.call(name, byref(result), *args)
        return int(result.value or 0)


_driver = functools.cache(_Driver)


class _Layout(ctypes.Structure):
    _fields_ = (
        ("count", c_int64),
        ("unit", c_int64),
        ("rank", c_int64),
        ("axes", c_int64 * 4 * _MAX_AXES),
    )


class _Allocation:
    """Frees its memory when the last view or exported tensor is gone."""

    address = 0

    def __init__(self, device: Device, size: int) -> None:
        with device.current() as driver:
            self.address = driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1))
        self._device = device

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the driver may be gone already, and frees everything anyway.
        if self.address and not exiting():
            self._device.free(self.address)


class Device:
    """One GPU. Every method has finished its work when it returns."""

    def __init__(self, ordinal: int) -> None:
        self._driver, self.ordinal = _driver(), ordinal
        if not 0 <= ordinal < (count := self._driver.get(c_int, "cuDeviceGetCount")):
            raise CudaError(f"no GPU cuda:{ordinal}: the driver shows {count}")
        number, uuid = self._driver.get(c_int, "cuDeviceGet", ordinal), (ctypes.c_char * 16)()
        self._driver.call("cuDeviceGetUuid_v2", uuid, number)
        self._uuid = bytes(uuid)
        self._context = self._driver.get(c_void_p, "cuDevicePrimaryCtxRetain", number)
        with self.current() as driver:
            # A stream of our own waits only for what a tensor's producer asks it to.
            self.stream = driver.get(c_void_p, "cuStreamCreate", _STREAM_NON_BLOCKING)

    @contextmanager
    def current(self) -> Iterator[_Driver]:
        """Make this the thread's device, and then restore the caller's."""
        self._driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield self._driver
        finally:
            self._driver.get(c_void_p, "cuCtxPopCurrent_v2")

    def wait(self, stream: int | None) -> None:
        """Wait for a stream or, without one, for the whole device."""
        with self.current() as driver:
            if stream is None:
                driver.call("cuCtxSynchronize")
            else:
                driver.call("cuStreamSynchronize", stream)

    def allocate(self, shape: Shape, itemsize: int) -> View:
        strides = c_strides(shape, itemsize)
        allocation = _Allocation(self, shape[0] * strides[0] if shape else itemsize)
        return View(allocation.address, shape, strides, itemsize, allocation)

    def free(self, address: int) -> None:
        try:
            self.wait(None)  # kernels on any stream may still be using it
            with self.current() as driver:
                driver.call("cuMemFree_v2", address)
        except CudaError:
            pass  # after a fork or a fatal CUDA error, there is nothing left to free

    def export(self, address: int, size: int) -> Exported | None:
        """Name a range for the daemon, or return None if its allocator does not allow that.

        A caching allocator hands out parts of its blocks, and a handle names a whole block.
        """
        base, extent, handle = c_uint64(), c_size_t(), (ctypes.c_char * 64)()
        with self.current() as driver:
            try:
                driver.call("cuMemGetAddressRange_v2", byref(base), byref(extent), address)
                driver.call("cuIpcGetMemHandle", handle, base)
            except CudaError:
                return None
        offset = address - base.value
        return (
            Exported(self._uuid, bytes(handle), offset) if offset + size <= extent.value else None
        )

    def copy(self, dst: View, src: View, tables: Sequence[tuple[Integers, Integers]]) -> None:
        """Copy between views of one shape.

        Each table is a further axis, ahead of theirs: the offsets of its indices in the two.
        """
        pairs = [View.of(np.stack(table, axis=1)) for table in tables]
        uploaded = [self.allocate(each.shape, each.itemsize) for each in pairs]
        for place, each in zip(uploaded, pairs, strict=True):
            self.upload(place.address, each)
        with self.current() as driver:
            if not tables and dst.is_contiguous and src.is_contiguous:
                driver.call(
                    "cuMemcpyDtoDAsync_v2", dst.address, src.address, dst.nbytes, self.stream
                )
            else:
                bits = (int(np.bitwise_or.reduce(side)) for table in tables for side in table)
                self._launch(dst, src, uploaded, math.gcd(*bits))
            driver.call("cuStreamSynchronize", self.stream)

    def upload(self, address: int, src: View) -> None:
        with self.current() as driver:
            # The plain call would wait for other streams, and may return before the bytes land.
            driver.call("cuMemcpyHtoDAsync_v2", address, src.address, src.nbytes, self.stream)
            driver.call("cuStreamSynchronize", self.stream)

    def download(self, address: int, src: View) -> None:
        with self.current() as driver:
            driver.call("cuMemcpyDtoH_v2", address, src.address, src.nbytes)

    def _launch(self, dst: View, src: View, tables: list[View], alignment: int) -> None:
        strided = zip(dst.shape, dst.strides, src.strides, strict=True)
        axes = [(table.shape[0], 0, 0, table.address) for table in tables]
        axes += [(*axis, 0) for axis in strided if axis[0] > 1]
        strides = (stride for axis in axes for stride in axis[1:3])
        unit = math.gcd(8, alignment, dst.itemsize, dst.address, src.address, *strides)
        axes.append((dst.itemsize // unit, unit, unit, 0))
        count = math.prod(axis[0] for axis in axes)
        layout = _Layout(count, unit, len(axes), tuple(reversed(axes)))
        values = (c_uint64(dst.address), c_uint64(src.address), layout)
        pointers = (c_void_p * 3)(*(ctypes.addressof(value) for value in values))
        grid = (min(-(-layout.count // _THREADS), _MAX_BLOCKS), 1, 1, _THREADS, 1, 1)
        self._driver.call("cuLaunchKernel", self._kernel, *grid, 0, self.stream, pointers, None)

    @functools.cached_property
    def _kernel(self) -> int:
        code = resources.files("zarrfs").joinpath("strided.ptx").read_bytes()
        module = self._driver.get(c_void_p, "cuModuleLoadData", code)
        return self._driver.get(c_void_p, "cuModuleGetFunction", module, b"strided_copy")


_devices: dict[int, Device] = {}


def device(ordinal: int | None) -> Device:
    """Return a GPU by number or, without one, the thread's current GPU or else the first."""
    if ordinal is None:
        driver = _driver()
        try:
            ordinal = driver.get(c_int, "cuCtxGetDevice")
        except CudaError:
            ordinal = 0
    return _devices.get(ordinal) or _devices.setdefault(ordinal, Device(ordinal))


def device_of(address: int) -> Device:
    """Return the GPU that holds an address."""
    return device(_driver().get(c_int, "cuPointerGetAttribute", _POINTER_DEVICE_ORDINAL, address))
