// The screen for a raw deflate stream (RFC 1951).

#pragma once
#include "team.cuh"

namespace deflate {

// Blocks can only be found one after another, so each is shared among many threads.
constexpr int TEAM = 128;
constexpr int MAX_BITS = 15, QUICK_BITS = 10;
constexpr int END_OF_BLOCK = 256, LENGTH_SYMBOLS = 286, DISTANCE_SYMBOLS = 30, HEADER_SYMBOLS = 19;
// The fixed codes have two more symbols each, which no stream may use.
constexpr int FIXED_LENGTHS = 288, FIXED_DISTANCES = 32;
// A block's end is known only by reaching it, so it is walked this many bits at a time.
constexpr int STRIDE = TEAM * Relay<TEAM>::GRAIN - 1;

enum { STORED, FIXED, DYNAMIC };

// Code is a canonical Huffman code. An entry is a symbol times 16 plus its length,
// or zero if the bits are no symbol's.
struct Code {
  u32 ends[MAX_BITS + 1];   // of the codes up to each length, padded to MAX_BITS
  u16 ranks[MAX_BITS + 1];  // in sorted, of each length's first symbol
  u16 counts[MAX_BITS + 1];
  u16 sorted[FIXED_LENGTHS];
  u16 quick[1 << QUICK_BITS];

  __device__ u32 search(u32 bits, int shortest, int longest) const {
    const u32 code = __brev(bits) >> (32 - MAX_BITS);
    for (int n = shortest; n <= longest; n++) {
      if (code < ends[n]) return sorted[ranks[n] + ((code - ends[n - 1]) >> (MAX_BITS - n))] * 16 + n;
    }
    return 0;
  }

  __device__ u32 entry(u32 bits) const {
    const u32 found = quick[low_bits(bits, QUICK_BITS)];
    return found != 0 ? found : search(bits, QUICK_BITS + 1, MAX_BITS);
  }

  // A code must be complete, or empty, or one symbol of one bit.
  __device__ bool build(const u8 *lengths, int symbols) {
    each([&](int n) {
      if (n > MAX_BITS) return;
      int count = 0;
      for (int s = 0; s < symbols; s++) count += lengths[s] == n;
      counts[n] = n == 0 ? 0 : count;
    });
    each([&](int n) {
      if (n > MAX_BITS) return;
      u32 end = 0, rank = 0;
      for (int k = 1; k <= n; k++) end += counts[k] << (MAX_BITS - k), rank += counts[k - 1];
      ends[n] = end, ranks[n] = rank;
      for (int s = 0; s < symbols && n > 0; s++) {
        if (lengths[s] == n) sorted[rank++] = s;
      }
    });
    const u32 taken = ends[MAX_BITS];
    if (taken != 1 << MAX_BITS && taken != 0 && (counts[1] != 1 || taken != ends[1])) return false;
    each([&](int t) {
      for (int bits = t; bits < 1 << QUICK_BITS; bits += TEAM) quick[bits] = search(bits, 1, QUICK_BITS);
    });
    return true;
  }
};

struct Shared {
  Relay<TEAM> relay;
  Code lengths, distances;
  u8 bits[FIXED_LENGTHS + FIXED_DISTANCES];  // of each symbol's code
};

__constant__ u8 HEADER_ORDER[HEADER_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// Reads so many symbols' lengths into s.bits, and moves the relay to their end.
__device__ bool read_lengths(Shared &s, const Code &code, Bits in, int at, int end, int symbols) {
  for (int filled = 0; filled < symbols;) {
    if (at > end) return false;
    const u32 bits = in.from(at), entry = code.entry(bits), symbol = entry / 16;
    const int extra = symbol < 16 ? 0 : symbol == 18 ? 7 : symbol - 14;
    const int run = (symbol < 16 ? 1 : symbol == 18 ? 11 : 3) + low_bits(bits >> entry % 16, extra);
    if (entry == 0 || filled + run > symbols || (symbol == 16 && filled == 0)) return false;
    const u8 length = symbol < 16 ? symbol : symbol == 16 ? s.bits[filled - 1] : 0;
    for (int i = 0; i < run; i++) s.bits[filled++] = length;
    at += entry % 16 + extra;
  }
  s.relay.totals[0].exit = at;
  return true;
}

// Builds the codes of a block whose header goes on at a bit, and moves the relay
// to its first symbol.
__device__ bool read_codes(Shared &s, Bits in, int at, int end, int kind) {
  int lengths = FIXED_LENGTHS, distances = FIXED_DISTANCES;
  if (kind == FIXED) {
    each([&](int t) {
      for (int i = t; i < lengths + distances; i += TEAM) s.bits[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < lengths ? 8 : 5;
      if (t == 0) s.relay.totals[0].exit = at;
    });
  } else {
    const u32 header = in.from(at);
    lengths = 257 + header % 32, distances = 1 + (header >> 5) % 32;
    const int given = 4 + (header >> 10) % 16;
    if (lengths > LENGTH_SYMBOLS || distances > DISTANCE_SYMBOLS) return false;
    at += 14;
    each([&](int i) {
      if (i < HEADER_SYMBOLS) s.bits[HEADER_ORDER[i]] = i < given ? in.from(at + 3 * i) % 8 : 0;
    });
    if (!s.lengths.build(s.bits, HEADER_SYMBOLS)) return false;
    if (!once([&] { return read_lengths(s, s.lengths, in, at + 3 * given, end, lengths + distances); })) return false;
  }
  return s.lengths.build(s.bits, lengths) && s.distances.build(s.bits + lengths, distances);
}

__device__ Walk walk(const Shared &s, Bits in, Window &window, int at, int limit) {
  int made = 0, reach = 0;
  while (at < limit) {
    const int origin = 8 * (window.load_from(reinterpret_cast<const u8 *>(in.words) + at / 8) - at / 8);
    for (const int end = min(limit, 8 * Window::BYTES - 96 - origin); at < end;) {
      u32 bits = window.from(origin + at), entry = s.lengths.entry(bits);
      at += entry % 16;
      if (entry == 0 || entry / 16 >= LENGTH_SYMBOLS) return {at, 0, 0, BROKEN};
      if (entry / 16 == END_OF_BLOCK) return {at, u32(made), reach, ENDS};
      if (entry / 16 < END_OF_BLOCK) {
        made++;
        continue;
      }
      int step = entry / 16 - 257, extra = step < 8 || step == 28 ? 0 : step / 4 - 1;
      const int length = step == 28 ? 258 : 3 + (step < 8 ? step : (4 + step % 4) << extra) + low_bits(bits >> entry % 16, extra);
      bits = window.from(origin + (at += extra)), entry = s.distances.entry(bits);
      if (entry == 0 || entry / 16 >= DISTANCE_SYMBOLS) return {at, 0, 0, BROKEN};
      step = entry / 16, extra = step < 4 ? 0 : step / 2 - 1;
      const int distance = 1 + (step < 4 ? step : (2 + step % 2) << extra) + low_bits(bits >> entry % 16, extra);
      reach = max(reach, distance - made);
      made += length, at += entry % 16 + extra;
    }
  }
  return {at, u32(made), reach, GOES_ON};
}

// Takes a stored block whose header goes on at a bit.
__device__ bool skip_stored(Walk &total, Bits in, int at, u32 room) {
  at = (at + 7) / 8 * 8;
  const u32 header = in.from(at), size = header & 0xffff;
  const bool sound = size == ~header >> 16 && size <= room - total.made;
  total.exit = at + 32 + 8 * size, total.made += size;
  return sound;
}

__device__ bool screen(Shared &s, const Screen &op) {
  if (op.size > MAX_SCREENED) return false;
  const Bits in(reinterpret_cast<const u8 *>(op.src));
  const int end = in.origin + 8 * op.size;
  Walk &total = s.relay.totals[0];
  once([&] { return s.relay.prepare(0, in.origin, end, op.decoded), true; });
  for (bool last = false; !last;) {
    if (total.exit >= end) return false;
    const u32 header = in.from(total.exit), kind = (header >> 1) % 4;
    const int at = total.exit + 3;
    last = header % 2;
    if (kind == STORED) {
      if (!once([&] { return skip_stored(total, in, at, op.decoded); })) return false;
      continue;
    }
    if (kind > DYNAMIC || !read_codes(s, in, at, end, kind)) return false;
    while (total.ending == GOES_ON && total.exit < end) {
      once([&] { return s.relay.stops[0] = min(end, total.exit + STRIDE), true; });
      s.relay.advance([&](int, Window &window, int from, int limit) { return walk(s, in, window, from, limit); });
    }
    if (total.ending != ENDS) return false;
    once([&] { return total.ending = GOES_ON, true; });
  }
  return total.made == op.decoded && total.exit <= end && total.exit > end - 8;
}

}  // namespace deflate
