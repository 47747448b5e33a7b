"""What a read with device="cuda" returns."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from zarrfs import _dlpack
from zarrfs._cuda import Device
from zarrfs._view import Shape, View


class GPUArray:
    """C-order elements in GPU memory, for `torch.from_dlpack`, `cupy.from_dlpack` and the like.

    They are complete, so any stream may use them at once. The memory is freed when this object
    and every tensor made from it are gone.
    """

    def __init__(self, view: View, dtype: np.dtype[Any], type_name: str, device: Device) -> None:
        self._view, self._type_name, self._device = view, type_name, device
        self.shape: Shape = view.shape
        self.dtype = dtype
        self.device = f"cuda:{device.ordinal}"

    def get(self) -> npt.NDArray[Any]:
        """Return a copy in host memory."""
        result = np.empty(self.shape, self.dtype)
        if result.nbytes:
            self._device.wait(None)  # a tensor that shares the memory may be changing it
            self._device.download(result.ctypes.data, self._view)
        return result

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        here = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != here):
            raise BufferError(f"the array can only be shared, on {self.device}; get() copies it")
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.lend(self._view, self._type_name, here, versioned=versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = {
            "version": 3,
            "data": (self._view.address if self._view.nbytes else 0, False),
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "stream": None,
        }
        return interface | ({"descr": self.dtype.descr} if self.dtype.names else {})

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("the array is in GPU memory; get() copies it to the host")

    def __repr__(self) -> str:
        return f"<zarrfs.GPUArray {self.shape} {self._type_name} on {self.device}>"
