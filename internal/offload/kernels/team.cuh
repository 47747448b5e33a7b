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

// As in kernels.go.
struct Screen { u64 src, size, decoded, blocks, notes; };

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

inline int team_size;

template <typename Work>
bool any(Work work) {
  bool found = false;
  for (int t = 0; t < team_size; t++) found |= work(t);
  return found;
}

struct uint4 { u32 x, y, z, w; };

inline int __clz(u32 x) { return x == 0 ? 32 : __builtin_clz(x); }
inline u32 __funnelshift_r(u32 low, u32 high, u32 n) { return (u64(high) << 32 | low) >> n % 32; }
inline u32 __funnelshift_l(u32 low, u32 high, u32 n) { return (u64(high) << 32 | low) << n % 32 >> 32; }

template <typename Word>
Word __ldg(const Word *at) { return *at; }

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

// Bits numbers the bits around a byte. It reads whole words, like Window, so memory
// must go on for 128 bytes on both sides of a stream.
struct Bits {
  const u32 *words;
  int origin;  // the number of that byte's lowest bit

  __device__ explicit Bits(const u8 *at) : words(reinterpret_cast<const u32 *>(at - u64(at) % 4)), origin(u64(at) % 4 * 8) {}

  // Returns the 32 bits from one on.
  __device__ u32 from(int bit) const { return __funnelshift_r(__ldg(words + (bit >> 5)), __ldg(words + (bit >> 5) + 1), bit); }
};

// Window is a thread's copy of the part of a stream that it is in. A team that read
// global memory directly would wait at nearly every step for one of its threads.
struct Window {
  static constexpr int BYTES = 96, ALIGNMENT = sizeof(uint4);
  u32 words[BYTES / 4 + 1];  // an odd number, which spreads the threads over the banks

  __device__ void load(u64 address) {
#pragma unroll
    for (int i = 0; i < BYTES / ALIGNMENT; i++) {
      const uint4 four = __ldg(reinterpret_cast<const uint4 *>(address) + i);
      words[4 * i] = four.x, words[4 * i + 1] = four.y, words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
    }
  }

  // Loads from a byte on, and returns that byte's place here.
  __device__ int load_from(const u8 *at) {
    load(u64(at) - u64(at) % ALIGNMENT);
    return u64(at) % ALIGNMENT;
  }

  __device__ u32 from(int bit) const { return __funnelshift_r(words[bit >> 5], words[(bit >> 5) + 1], bit); }
  __device__ u32 byte(int at) const { return reinterpret_cast<const u8 *>(words)[at]; }
};

enum Ending : u8 { GOES_ON, ENDS, BROKEN };

// Walk is what the symbols of part of a stream amount to.
struct Walk {
  int exit;       // where the next symbol starts
  u32 made;       // decoded bytes
  int reach;      // how far a match goes back before the first of them
  Ending ending;
};

// Relay walks some streams in pieces, one for each thread. Only the first of a stream
// knows where its first symbol starts. The others guess, and walk again if the piece
// before ends elsewhere. A wrong guess soon falls into step with the true symbols, so
// two rounds are usual. Each round settles at least one more piece, which makes the
// result exact.
template <int TEAM, int STREAMS = 1>
struct Relay {
  static constexpr int PIECES = TEAM / STREAMS;
  // If all codes have one length, no wrong guess falls into step. Most lengths divide this.
  static constexpr int GRAIN = 840;

  // The caller sets these three first.
  Walk totals[STREAMS];
  int stops[STREAMS];
  u32 rooms[STREAMS];

  int entries[TEAM], limits[TEAM];
  bool outdated[TEAM];
  Walk walks[TEAM];
  Window windows[TEAM];

  // Extends each total by the symbols that start before its stop, or up to an ending.
  // It is BROKEN if it exceeds its room, or if a match reaches before its start.
  // walk(stream, window, at, limit) takes the symbols that start from at up to limit.
  template <typename Walker>
  __device__ void advance(Walker walk) {
    each([&](int t) {
      const int start = totals[t / PIECES].exit, stop = stops[t / PIECES];
      const int piece = ((stop - start) / (PIECES * GRAIN) + 1) * GRAIN;
      entries[t] = min(stop, start + t % PIECES * piece), limits[t] = min(stop, entries[t] + piece), outdated[t] = true;
    });
    const auto follow = [&](int t) {
      // Whatever follows an ending keeps its guess.
      const int entry = t % PIECES > 0 && walks[t - 1].ending == GOES_ON ? walks[t - 1].exit : entries[t];
      outdated[t] = entry != entries[t];
      entries[t] = entry;
      return outdated[t];
    };
    do {
      each([&](int t) {
        if (outdated[t]) walks[t] = walk(t / PIECES, windows[t], entries[t], limits[t]);
      });
    } while (any(follow));
    each([&](int stream) {
      if (stream >= STREAMS) return;
      Walk sum = totals[stream];
      for (int t = stream * PIECES; t < (stream + 1) * PIECES && sum.ending == GOES_ON; t++) {
        const Walk next = walks[t];
        const bool fits = next.made <= rooms[stream] - sum.made && u32(next.reach) <= sum.made;
        sum = {next.exit, sum.made + next.made, 0, fits ? next.ending : BROKEN};
      }
      totals[stream] = sum;
    });
  }

  __device__ void prepare(int stream, int start, int stop, u32 room) {
    totals[stream] = {start, 0, 0, GOES_ON}, stops[stream] = stop, rooms[stream] = room;
  }
};

// Longer streams would overflow the numbers of their bits.
constexpr u64 MAX_SCREENED = (1 << 28) - (1 << 20);
