// zstd's FSE tables, which code its sequences and its Huffman weights.

#pragma once
#include "zstd_frame.cuh"

namespace zstd {

constexpr int MAX_HUFFMAN_BITS = 11, MAX_CODES = 53;

enum { PREDEFINED, ONE_CODE, DESCRIBED, REPEATED };  // how a table is given
enum { LITERALS, OFFSETS, MATCHES, WEIGHTS };        // alphabets
constexpr int TABLES = WEIGHTS;                      // of a block's sequences

__device__ int mode_of(const u8 *modes, int table) { return (*modes >> (6 - 2 * table)) % 4; }

struct Alphabet {
  int codes, max_log, predefined_log;
  u32 first;  // the value of code 0
  u8 extra_bits[MAX_CODES];
  signed char predefined[MAX_CODES];
};

__constant__ Alphabet ALPHABETS[] = {
  {36, 9, 6, 0,
   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
   {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1}},
  {31, 8, 5, 1,
   {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30},
   {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1}},
  {53, 9, 6, 3,
   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
   {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}},
  {MAX_HUFFMAN_BITS + 1, 6, 0, 0, {}, {}},
};

// State is one of an FSE table's. It is laid out for the funnel shift, which takes
// its count from five low bits, and so that the counts of several states add up.
struct State {
  u32 packed;

  // The state stands for base - 1 + (1 << extra_bits) and the next so many values.
  __device__ static State of(u32 base, u32 extra_bits, u32 rank, u32 step_bits) { return {step_bits | extra_bits << 5 | base << 12 | rank << 22}; }

  __device__ int step_bits() const { return packed % 32; }
  __device__ int extra_bits() const { return (packed >> 5) % 128; }
  __device__ int base() const { return (packed >> 12) % 128; }

  // These take their bits from the top of a word. The states of a table are numbered
  // from 1 << log.
  __device__ u32 next(u32 bits) const { return __funnelshift_l(bits, packed >> 22, packed); }
  __device__ int value(u32 bits) const { return base() - 1 + __funnelshift_l(bits, 1, packed >> 5); }
};

// Shares say how 1 << log states are divided among the codes. -1 counts as 1.
struct Shares {
  int log;
  short of[MAX_CODES];
  u8 bases[MAX_CODES], extra_bits[MAX_CODES];

  // Each of these two moves s past what it reads.

  __device__ bool read_description(const Alphabet &a, Span &s) {
    if (s.end - s.at < 4) return false;
    const Bits in(s.at);
    const int end = in.origin + 8 * (s.end - s.at);
    int at = in.origin + 4, code = 0;
    if (log = 5 + s.at[0] % 16; log > a.max_log) return false;
    for (int i = 0; i < a.codes; i++) of[i] = 0;
    for (int left = 1 << log; left > 0;) {
      // The lowest values take a bit less, as far as the range leaves room.
      const int width = highest_bit(left + 1), shorter = (2 << width) - 2 - left;
      const u32 bits = in.from(at);
      int value = low_bits(bits, width);
      at += width;
      if (value >= shorter) at++, value += bits >> width & 1 ? (1 << width) - shorter : 0;
      if (code >= a.codes || value - 1 == 1 << log) return false;
      of[code++] = value - 1, left -= value == 0 ? 1 : value - 1;
      for (int zeros = 3; value == 1 && zeros == 3 && at <= end; at += 2) code += zeros = in.from(at) % 4;
      if (at > end) return false;
    }
    s.at += (at - in.origin + 7) / 8;
    return true;
  }

  __device__ bool read(const Alphabet &a, int mode, Span &s) {
    if (mode == REPEATED) return true;
    if (mode == DESCRIBED) return read_description(a, s);
    if (mode == ONE_CODE && (s.at >= s.end || *s.at >= a.codes)) return false;
    log = mode == PREDEFINED ? a.predefined_log : 0;
    for (int i = 0; i < a.codes; i++) of[i] = mode == PREDEFINED ? a.predefined[i] : i == *s.at;
    s.at += mode == ONE_CODE;
    return true;
  }

  // Uses the shares up.
  __device__ void spread(const Alphabet &a, State *states) {
    const int size = 1 << log;
    int top = size, at = 0;
    for (u32 code = 0, value = a.first; code < u32(a.codes); value += 1u << a.extra_bits[code++]) {
      extra_bits[code] = a.extra_bits[code], bases[code] = value + 1 - (1u << a.extra_bits[code]);
      if (of[code] < 0) states[--top].packed = code;
    }
    for (int code = 0; code < a.codes; code++) {
      const int share = of[code];
      for (int i = 0; i < share; i++) {
        states[at].packed = code;
        do at = (at + size / 2 + size / 8 + 3) & (size - 1);
        while (at >= top);
      }
      if (share < 0) of[code] = 1;
    }
    for (int i = 0; i < size; i++) {
      const u32 code = states[i].packed, rank = of[code]++;
      states[i] = State::of(bases[code], extra_bits[code], rank, log - highest_bit(rank));
    }
  }
};

}  // namespace zstd
