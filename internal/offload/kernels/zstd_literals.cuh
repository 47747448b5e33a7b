// Checks the Huffman-coded literals of a zstd block.

#pragma once
#include "zstd_tables.cuh"

namespace zstd {

constexpr int MAX_WEIGHTS = 255, STREAMS = 4;

struct ForLiterals {
  Relay<TEAM, STREAMS> relay;
  u64 tops[STREAMS];  // of each stream, as 8 times an address plus a bit
  Shares shares;
  State states[1 << 6];
  int counts[16];  // of the symbols of each weight
  int longest;     // code
  const u8 *tree_end;
  u8 lengths[1 << MAX_HUFFMAN_BITS];  // of the code that so many bits start with
};

// Two states take turns, until one runs out of bits.
__device__ bool count_coded_weights(ForLiterals &s, Span coded) {
  if (!s.shares.read_description(ALPHABETS[WEIGHTS], coded)) return false;
  s.shares.spread(ALPHABETS[WEIGHTS], s.states);
  Backward in(coded);
  if (in.top < in.origin + 2 * s.shares.log) return false;
  State now = s.states[in.take(s.shares.log)], other = s.states[in.take(s.shares.log)];
  for (int count = 2; count <= MAX_WEIGHTS; count++) {
    s.counts[now.base()]++;
    const State after = s.states[now.next(in.from(in.top - 32)) - (1 << s.shares.log)];
    in.top -= now.step_bits();
    if (in.overrun()) return s.counts[other.base()]++, true;
    now = other, other = after;
  }
  return false;
}

// Which symbol has which code does not matter here, so weights are only counted.
__device__ bool read_tree(ForLiterals &s, Span tree) {
  const int header = tree.at[0], plain = header - 127;
  s.tree_end = tree.at + 1 + (plain > 0 ? (plain + 1) / 2 : header);
  if (s.tree_end > tree.end) return false;
  for (int &count : s.counts) count = 0;
  for (int i = 0; i < plain; i++) s.counts[tree.at[1 + i / 2] >> (i % 2 == 0 ? 4 : 0) & 15]++;
  if (plain <= 0 && !count_coded_weights(s, {tree.at + 1, s.tree_end})) return false;
  u32 sum = 0;
  for (int weight = 1; weight < 16; weight++) sum += s.counts[weight] << (weight - 1);
  // The last symbol's weight is what brings the sum to a power of two.
  s.longest = highest_bit(sum) + 1;
  const u32 rest = (1 << s.longest) - sum;
  if (sum == 0 || s.longest > MAX_HUFFMAN_BITS || (rest & (rest - 1)) != 0) return false;
  s.counts[highest_bit(rest) + 1]++;
  return s.counts[1] >= 2;
}

__device__ void fill_lengths(ForLiterals &s, int t) {
  for (int weight = 1, start = 0; weight <= s.longest; weight++) {
    const int length = s.longest + 1 - weight, end = start + (s.counts[weight] << (MAX_HUFFMAN_BITS - length));
    for (int i = start + t; i < end; i += TEAM) s.lengths[i] = length;
    start = end;
  }
}

// Here a position is a number of bits below the top.
__device__ Walk walk_literals(const u8 *lengths, u64 top, Window &window, int at, int limit) {
  constexpr int TURN = 3;  // codes whose lengths can be had from two words
  u32 made = 0;
  while (at < limit) {
    const u64 first = (top - at) / 8 / Window::ALIGNMENT * Window::ALIGNMENT + Window::ALIGNMENT - Window::BYTES;
    window.load(first);
    const int origin = top - 8 * first, end = min(limit, origin - 64);
    for (; at + (TURN - 1) * MAX_HUFFMAN_BITS < end; made += TURN) {
      const int bit = origin - at - 1;
      const u32 high = window.words[bit >> 5], low = window.words[(bit >> 5) - 1];
      const u32 upper = __funnelshift_l(low, high, ~bit), lower = __funnelshift_l(0, low, ~bit);
      u32 used = 0;
#pragma unroll
      for (int i = 0; i < TURN; i++) used += lengths[__funnelshift_l(lower, upper, used) >> (32 - MAX_HUFFMAN_BITS)];
      at += used;
    }
    for (; end == limit && at < end; made++) at += lengths[window.from(origin - at - 32) >> (32 - MAX_HUFFMAN_BITS)];
  }
  return {at, made, 0, GOES_ON};
}

// Tells the relay of the block's streams. One that is not there is empty.
__device__ bool find_streams(ForLiterals &s, const Block &b) {
  const u8 *sizes = b.kind == TREELESS ? b.literals.at : s.tree_end, *at = sizes + 2 * (b.streams - 1);
  const int share = (b.literal_count + b.streams - 1) / b.streams;
  for (int i = 0; i < STREAMS; i++) s.relay.prepare(i, 0, 0, 0);
  for (int i = 0; i < b.streams; i++) {
    const bool last = i == b.streams - 1;
    const u8 *end = last ? b.literals.end : at + little_endian(sizes + 2 * i, 2);
    const int count = last ? b.literal_count - i * share : share;
    if (end > b.literals.end || count <= 0) return false;
    const Backward in({at, end});
    if (in.overrun()) return false;
    s.relay.prepare(i, 0, in.top - in.origin, count);
    s.tops[i] = 8 * u64(in.words) + in.top;
    at = end;
  }
  return true;
}

// Each stream must hold exactly its share of the literals.
__device__ bool check_literals(ForLiterals &s, const Block &b, Span tree) {
  if (tree.at == nullptr || !once([&] { return read_tree(s, tree) && find_streams(s, b); })) return false;
  each([&](int t) { fill_lengths(s, t); });
  s.relay.advance([&](int stream, Window &window, int at, int limit) { return walk_literals(s.lengths, s.tops[stream], window, at, limit); });
  return !any([&](int i) {
    if (i >= STREAMS) return false;
    const Walk total = s.relay.totals[i];
    return total.ending == BROKEN || total.exit != s.relay.stops[i] || total.made != s.relay.rooms[i];
  });
}

}  // namespace zstd
