// The kernels that screen streams. Each sets sound[x] for stream x.

#include "screen_deflate.cuh"
#include "screen_lz4.cuh"
#include "screen_zstd.cuh"

extern "C" __global__ void __launch_bounds__(TEAM) screen_lz4(const Screen *ops, u32 *sound) {
  __shared__ Relay relay;
  const Screen op = ops[blockIdx.x];
  const bool verdict = lz4::screen(relay, op);
  if (threadIdx.x == 0) sound[blockIdx.x] = verdict;
}

extern "C" __global__ void __launch_bounds__(TEAM) screen_deflate(const Screen *ops, u32 *sound) {
  __shared__ deflate::Shared shared;
  const Screen op = ops[blockIdx.x];
  const bool verdict = deflate::screen(shared, op);
  if (threadIdx.x == 0) sound[blockIdx.x] = verdict;
}

extern "C" __global__ void __launch_bounds__(TEAM) summarise_zstd(const Screen *ops, const void *) {
  __shared__ zstd::Shared shared;
  const Screen op = ops[blockIdx.x];
  zstd::screen_blocks(shared, op, blockIdx.y, gridDim.y);
}

extern "C" __global__ void __launch_bounds__(TEAM) screen_zstd(const Screen *ops, u32 *sound) {
  if (threadIdx.x == 0) sound[blockIdx.x] = zstd::join(ops[blockIdx.x]);
}
