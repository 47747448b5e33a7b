"""A caller's array, from any library, as a view of host or GPU memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrfs import _cuda, _dlpack
from zarrfs._view import View, c_strides


class Buffer(NamedTuple):
    """Memory on which no work is pending."""

    view: View
    type_name: str
    read_only: bool
    device: _cuda.Device | None  # None for the host


def borrow(source: Any) -> Buffer | None:
    """Wait for the work queued on an array and return its memory, or None if it is no array."""
    if isinstance(source, np.ndarray):
        return Buffer(View.of(source), str(source.dtype), not source.flags.writeable, None)
    if hasattr(source, "__dlpack__"):
        try:
            return _from_dlpack(source)
        except (BufferError, ValueError):
            # DLPack has no records or times, which the other interface can describe.
            interface = getattr(source, "__cuda_array_interface__", None)
            if interface is None or np.dtype(interface["typestr"]).kind in "biufc":
                raise
    return _from_interface(source) if hasattr(source, "__cuda_array_interface__") else None


def _from_dlpack(source: Any) -> Buffer:
    kind, ordinal = source.__dlpack_device__()
    if kind in (_dlpack.CPU, _dlpack.CUDA_HOST):
        return Buffer(*_dlpack.borrow(source, None), None)
    if kind not in (_dlpack.CUDA, _dlpack.CUDA_MANAGED):
        raise TypeError(f"DLPack device type {kind} is neither the host nor a CUDA GPU")
    device = _cuda.device(ordinal)
    with device.current():  # PyTorch exports only from the current device
        borrowed = _dlpack.borrow(source, device.stream)
    device.wait(device.stream)
    return Buffer(*borrowed, device)


def _from_interface(source: Any) -> Buffer:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("masked arrays are not supported")
    dtype, descr = np.dtype(interface["typestr"]), interface.get("descr")
    if descr and descr[0][0]:
        dtype = np.dtype(descr)
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
    device = _cuda.device_of(address) if address else _cuda.device(None)
    # A producer that names no stream may still have work pending: older versions cannot name one.
    device.wait(interface.get("stream"))
    return Buffer(
        View(address, shape, strides, dtype.itemsize, source), str(dtype), read_only, device
    )
