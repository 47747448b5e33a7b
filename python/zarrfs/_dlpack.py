"""DLPack capsules, read and made with ctypes."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from zarrfs._view import View, c_strides

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY = 1
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_TYPES = {  # by name: DLPack's code, and bits
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bool": (6, 8),
    **{f"float8_{name}": (code, 8) for code, name in enumerate(_FLOAT8, 7)},
}
_NAMES = {value: name for name, value in _TYPES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own: those of ctypes.pythonapi are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed(NamedTuple):
    """Another library's memory."""

    view: View
    type_name: str
    read_only: bool


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Return the tensor in a capsule, and its flags."""
    if _capsule_name(capsule) != _VERSIONED:
        return _Tensor.from_address(_capsule_pointer(capsule, _LEGACY)), 0
    managed = _Versioned.from_address(_capsule_pointer(capsule, _VERSIONED))
    if managed.major != 1:
        raise BufferError(f"DLPack {managed.major} is not supported")
    return managed.tensor, managed.flags


def _capsule(source: Any, options: dict[str, Any]) -> object:
    try:
        return source.__dlpack__(max_version=(1, 1), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**options)


def borrow(source: Any, stream: int | None) -> Borrowed:
    """Return a tensor's memory, having made `stream` wait for its pending work.

    The capsule is the view's owner. It is never marked as used, so dropping it ends the loan.
    """
    capsule = _capsule(source, {} if stream is None else {"stream": stream})
    tensor, flags = _open(capsule)
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise TypeError(
            f"DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits is unknown"
        )
    itemsize, shape = tensor.bits // 8, tuple(tensor.shape[i] for i in range(tensor.ndim))
    strides = c_strides(shape, itemsize)
    if tensor.strides:
        strides = tuple(tensor.strides[i] * itemsize for i in range(tensor.ndim))
    view = View(tensor.data + tensor.byte_offset, shape, strides, itemsize, capsule)
    return Borrowed(view, _NAMES[tensor.code, tensor.bits], bool(flags & _READ_ONLY))


def lend(view: View, type_name: str, device: tuple[int, int], *, versioned: bool) -> object:
    """Return a capsule that keeps the view's owner alive.

    A deleter written in Python cannot run during exit or while an exception is pending. So numpy
    makes the capsule, with its deleter in C, for an array that is never read; then its type and
    device are corrected.
    """
    if type_name not in _TYPES:
        raise BufferError(f"DLPack has no type for {type_name}")
    carrier = view.as_numpy(np.dtype("c16" if view.itemsize == 16 else f"u{view.itemsize}"))
    capsule = _capsule(carrier, {}) if versioned else carrier.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.code, tensor.bits = _TYPES[type_name]
    tensor.device_type, tensor.device_id = device
    return capsule
