"""Slices of the Zarr arrays in a zarrfs mount, in host or GPU memory.

a = zarrfs.open("/mnt/z/temp.npy", device="cuda")
x = torch.from_dlpack(a[10:20, :, 100:200])
"""

from zarrfs._array import Array, open
from zarrfs._cuda import CudaError
from zarrfs._gpu_array import GPUArray

__all__ = ["Array", "CudaError", "GPUArray", "open"]
