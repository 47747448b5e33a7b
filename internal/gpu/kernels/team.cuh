// What the screens share: a team of threads, and a way to divide a serial stream
// among them.
//
// A screen runs the same code in every thread. It changes shared memory only
// inside each() and once(), and no thread there reads what another writes. So
// without CUDA, a loop can stand for the team: that is how the tests run it.

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int TEAM = 64;

// As in kernels.go.
struct Screen { u64 src, size, decoded, blocks, summaries; };

#ifdef __CUDACC__

template <typename Work>
__device__ bool any(Work work) {
  __syncthreads();
  return __syncthreads_or(work(int(threadIdx.x)));
}

#else

#include <algorithm>
#define __device__
#define __constant__ const
using std::max;
using std::min;

template <typename Work>
bool any(Work work) {
  bool found = false;
  for (int t = 0; t < TEAM; t++) found |= work(t);
  return found;
}

inline int __clz(u32 x) { return x == 0 ? 32 : __builtin_clz(x); }
inline u32 __funnelshift_r(u32 low, u32 high, u32 n) { return (u64(high) << 32 | low) >> n % 32; }
inline u32 __ldg(const u32 *at) { return *at; }

inline u32 __brev(u32 x) {
  u32 reversed = 0;
  for (int i = 0; i < 32; i++) reversed |= (x >> i & 1) << (31 - i);
  return reversed;
}

#endif

template <typename Work>
__device__ void each(Work work) {
  any([&](int t) { return work(t), false; });
}

// Returns, to all, what one thread's work does.
template <typename Work>
__device__ bool once(Work work) {
  return any([&](int t) { return t == 0 && work(); });
}

__device__ int highest_bit(u32 x) { return 31 - __clz(x); }
__device__ u32 low_bits(u32 x, int n) { return x & ((1u << n) - 1); }

// Bits numbers the bits around a byte. It reads whole words, so memory must begin
// at a word, and go on for 32 bytes after a stream.
struct Bits {
  const u32 *words;
  int origin;  // the number of that byte's lowest bit

  __device__ explicit Bits(const u8 *at) : words(reinterpret_cast<const u32 *>(at - u64(at) % 4)), origin(u64(at) % 4 * 8) {}

  // Returns the 32 bits from one on.
  __device__ u32 from(int bit) const { return __funnelshift_r(__ldg(words + (bit >> 5)), __ldg(words + (bit >> 5) + 1), bit); }
};

enum Ending : u8 { GOES_ON, ENDS, BROKEN };

// Walk is what the symbols of part of a stream amount to.
struct Walk {
  int exit;       // where the next symbol starts
  u32 made;       // decoded bytes
  int reach;      // how far a match goes back before the first of them
  Ending ending;
};

// Relay walks a stream in pieces, one for each thread. Only the first knows where
// its first symbol starts. The others guess, and walk again if the piece before
// ends elsewhere. A wrong guess soon falls into step with the true symbols, so two
// rounds are usual. Each round settles at least one more piece, which makes the
// result exact.
struct Relay {
  int entries[TEAM];
  bool outdated[TEAM];
  Walk walks[TEAM];
  Walk total;

  // Extends total by the symbols that start before stop, or up to an ending. It is
  // BROKEN if it exceeds room bytes, or if a match reaches before its start.
  // walk(at, limit) takes the symbols that start from at up to limit.
  template <typename Walker>
  __device__ void advance(int stop, u32 room, Walker walk) {
    const int start = total.exit, piece = (stop - start + TEAM - 1) / TEAM;
    const auto limit = [&](int t) { return min(stop, start + (t + 1) * piece); };
    each([&](int t) { entries[t] = limit(t - 1), outdated[t] = true; });
    const auto follow = [&](int t) {
      // The way to go on after an ending is a guess again.
      const int entry = t > 0 && walks[t - 1].ending == GOES_ON ? walks[t - 1].exit : entries[t];
      outdated[t] = entry != entries[t];
      entries[t] = entry;
      return outdated[t];
    };
    do {
      each([&](int t) {
        if (outdated[t]) walks[t] = walk(entries[t], limit(t));
      });
    } while (any(follow));
    once([&] {
      Walk sum = total;
      for (int t = 0; t < TEAM && sum.ending == GOES_ON; t++) {
        const Walk next = walks[t];
        const bool fits = next.made <= room - sum.made && u32(next.reach) <= sum.made;
        sum = {next.exit, sum.made + next.made, 0, fits ? next.ending : BROKEN};
      }
      total = sum;
      return true;
    });
  }

  __device__ void begin(int at) {
    once([&] { return total = {at, 0, 0, GOES_ON}, true; });
  }
};

// Longer streams would overflow the numbers of their bits.
constexpr u64 MAX_SCREENED = (1 << 28) - (1 << 20);
