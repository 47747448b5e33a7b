// The screen for a raw LZ4 block.

#pragma once
#include "team.cuh"

namespace lz4 {

constexpr u32 MIN_MATCH = 4, GOES_ON_IN_BYTES = 15;

// A length that runs off the end leaves at beyond size.
__device__ u64 length(const u8 *src, int size, int &at, u32 nibble) {
  u64 n = nibble;
  for (bool more = nibble == GOES_ON_IN_BYTES; more && at++ < size;) {
    n += src[at - 1];
    more = src[at - 1] == 255;
  }
  return n;
}

__device__ Walk walk(const u8 *src, int size, u32 decoded, int at, int limit) {
  u64 made = 0;
  long long reach = 0;
  Ending ending = GOES_ON;
  while (at < limit) {
    const u32 token = src[at++];
    const u64 literals = length(src, size, at, token >> 4);
    made += literals;
    if (at + literals + 2 > u64(size)) {
      ending = at + literals == u64(size) && token % 16 == 0 ? ENDS : BROKEN;
      break;
    }
    at += literals + 2;
    const long long distance = src[at - 2] | src[at - 1] << 8;
    // A distance of zero is refused as too far, so that a wrong guess walks on.
    reach = max(reach, distance == 0 ? 0x7fffffff : distance - (long long)made);
    made += MIN_MATCH + length(src, size, at, token % 16);
  }
  return {at, u32(min(made, decoded + 1ull)), int(reach), ending};
}

__device__ bool screen(Relay &relay, const Screen &op) {
  const u8 *src = reinterpret_cast<const u8 *>(op.src);
  if (op.size > MAX_SCREENED) return false;
  relay.begin(0);
  relay.advance(op.size, op.decoded, [&](int at, int limit) { return walk(src, op.size, op.decoded, at, limit); });
  return relay.total.ending == ENDS && relay.total.made == op.decoded;
}

}  // namespace lz4
