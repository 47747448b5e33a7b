"""Slices of Zarr arrays, in host or GPU memory.

g = zarrfs.open("s3://bucket/era5.zarr", device="cuda", anonymous=True)
x = torch.from_dlpack(g["temp"][[3, 17, 90], :, 100:200])
"""

from zarrfs._array import Array
from zarrfs._cuda import CudaError
from zarrfs._gpu_array import GPUArray
from zarrfs._group import Group, OpaqueArray
from zarrfs._mount import Mount, mount
from zarrfs._open import open

__all__ = ["Array", "CudaError", "GPUArray", "Group", "Mount", "OpaqueArray", "mount", "open"]
