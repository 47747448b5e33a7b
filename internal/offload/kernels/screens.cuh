// The kernels that screen streams, as kernels.go describes them.

#include "screen_deflate.cuh"
#include "screen_lz4.cuh"
#include "screen_zstd.cuh"

__device__ void admit(u64 *admission, bool sound) {
  u64 *inputs = admission, *sizes = inputs + gridDim.x, *stand_in = sizes + gridDim.x, *verdicts = stand_in + 3;
  verdicts[blockIdx.x] = sound;
  if (!sound) inputs[blockIdx.x] = u64(stand_in + 1), sizes[blockIdx.x] = stand_in[0];
}

extern "C" __global__ void __launch_bounds__(lz4::TEAM) screen_lz4(const Screen *ops, u64 *admission) {
  __shared__ Relay<lz4::TEAM> relay;
  const Screen op = ops[blockIdx.x];
  const bool verdict = lz4::screen(relay, op);
  if (threadIdx.x == 0) admit(admission, verdict);
}

extern "C" __global__ void __launch_bounds__(deflate::TEAM) screen_deflate(const Screen *ops, u64 *admission) {
  __shared__ deflate::Shared shared;
  const Screen op = ops[blockIdx.x];
  const bool verdict = deflate::screen(shared, op);
  if (threadIdx.x == 0) admit(admission, verdict);
}

extern "C" __global__ void __launch_bounds__(zstd::TEAM) note_literals(const Screen *ops, const void *) {
  __shared__ zstd::ForLiterals shared;
  const Screen op = ops[blockIdx.x];
  zstd::note_literals(shared, op, blockIdx.y, gridDim.y);
}

extern "C" __global__ void __launch_bounds__(zstd::TEAM) note_sequences(zstd::Note *notes, zstd::Note *end) {
  __shared__ zstd::ForSequences shared;
  notes += u64(blockIdx.x) * zstd::GROUP;
  zstd::note_sequences(shared, notes, min(u64(end - notes), u64(zstd::GROUP)));
}

extern "C" __global__ void __launch_bounds__(zstd::TEAM) screen_zstd(const Screen *ops, u64 *admission) {
  if (threadIdx.x == 0) admit(admission, zstd::join(ops[blockIdx.x]));
}
