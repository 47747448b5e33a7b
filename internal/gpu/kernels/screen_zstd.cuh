// The screen for a zstd frame (RFC 8878), in two steps. Teams check the blocks,
// each without the ones before, and leave a Summary. Then one thread joins those.
//
// The host has checked that the headers of the frame, its blocks and their
// literals lie within the stream, and has counted the blocks. Those headers also
// keep every bit stream 12 bytes from the start, so reading may run over its own.

#pragma once
#include "team.cuh"

namespace zstd {

constexpr u32 MAX_BLOCK = 128 << 10;
constexpr int MAX_HUFFMAN_BITS = 11, MAX_WEIGHTS = 255, MAX_LOG = 9, MAX_CODES = 53;

enum { RAW, RLE, COMPRESSED, TREELESS };              // blocks and their literals
enum { PREDEFINED, ONE_CODE, DESCRIBED, REPEATED };   // tables of sequences
enum { LITERALS, OFFSETS, MATCHES, WEIGHTS };         // alphabets
constexpr int TABLES = WEIGHTS;

// A block may repeat three distances of the blocks before, and lower them by one at
// a time. Until the join, the k-th, lowered by n, is -((k + 1) * INHERITED + n).
constexpr int INHERITED = 1 << 20;

// Its size is SummarySize in kernels.go.
struct Summary {
  int made;        // decoded bytes, or -1 if the block is not sound
  int reach;       // how far a match goes back before the block
  int farthest;    // distance
  int recent[3];   // distances, at the end
  int lowered[3];  // the most, for each inherited distance
};

struct Span { const u8 *at, *end; };

__device__ u64 little_endian(const u8 *at, int size) {
  u64 n = 0;
  for (int i = 0; i < size; i++) n |= u64(at[i]) << 8 * i;
  return n;
}

struct Frame {
  const u8 *blocks;
  u64 window;

  __device__ explicit Frame(const Screen &op) {
    const u8 *header = reinterpret_cast<const u8 *>(op.src) + 4;
    const int flags = header[0], single = flags >> 5 & 1, size_bytes = flags < 64 ? single : 1 << (flags >> 6);
    blocks = header + 2 - single + (1 << flags % 4) / 2 + size_bytes;
    window = single ? max(op.decoded, 1024ull) : (8ull + header[1] % 8) << (7 + header[1] / 8);
  }
};

// A raw or RLE block is presented as literals of that kind.
struct Block {
  int kind, literal_count, streams, sequence_count;
  Span literals;
  Span sequences;  // from their modes to the end of the block

  __device__ explicit Block(const u8 *at) : streams(1), sequence_count(0) {
    const u32 header = little_endian(at, 3);
    at += 3, kind = (header >> 1) % 4, literal_count = header >> 3;
    sequences.at = sequences.end = at + (kind == RLE ? 1 : literal_count);
    if (kind != COMPRESSED) return;
    const u64 sizes = little_endian(at, 5);
    const int format = (sizes >> 2) % 4;
    if (kind = sizes % 4; kind >= COMPRESSED) {
      const int width = format < 2 ? 10 : 6 + 4 * format;
      literal_count = low_bits(sizes >> 4, width), streams = format == 0 ? 1 : 4;
      literals.at = at + (4 + 2 * width) / 8;
      literals.end = literals.at + low_bits(sizes >> (4 + width), width);
    } else {
      const int bytes = format % 2 == 0 ? 1 : 2 + format / 2;
      literal_count = low_bits(sizes, 8 * bytes) >> (bytes == 1 ? 3 : 4);
      literals.end = at + bytes + (kind == RLE ? 1 : literal_count);
    }
    const u8 *count = literals.end;
    sequence_count = count[0] < 128 ? count[0] : count[0] < 255 ? (count[0] - 128) << 8 | count[1] : 0x7f00 + little_endian(count + 1, 2);
    sequences.at = count + (count[0] < 128 ? 1 : count[0] < 255 ? 2 : 3);
  }
};

__device__ int mode_of(const u8 *modes, int table) { return (*modes >> (6 - 2 * table)) % 4; }

// Backward is a bit stream that is read from its top, which a one marks, down to its floor.
struct Backward : Bits {
  int top;

  __device__ explicit Backward(Span s) : Bits(s.at) {
    top = s.end > s.at && s.end[-1] != 0 ? origin + 8 * (s.end - 1 - s.at) + highest_bit(s.end[-1]) : -1;
  }

  __device__ bool overrun() const { return top < origin; }
  __device__ u32 take(int n) { return low_bits(from(top -= n), n); }
};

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

// State is one of an FSE table's.
struct State {
  u32 packed;

  __device__ int next_bits() const { return packed % 256; }
  __device__ int extra_bits() const { return (packed >> 8) % 256; }
  __device__ int code() const { return (packed >> 16) % 64; }
  __device__ int next() const { return packed >> 22; }
};

// Shares say how 1 << log states are divided among the codes. -1 counts as 1.
struct Shares {
  int log;
  short of[MAX_CODES];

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
    for (int code = 0; code < a.codes; code++) {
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
      const u32 code = states[i].packed, rank = of[code]++, bits = log - highest_bit(rank);
      states[i].packed = bits | a.extra_bits[code] << 8 | code << 16 | ((rank << bits) - size) << 22;
    }
  }
};

struct ForLiterals {
  Relay relay;
  Shares shares;
  State states[1 << 6];
  int counts[16];  // of the symbols of each weight
  int longest;     // code
  const u8 *tree_end;
  u8 lengths[1 << MAX_HUFFMAN_BITS];  // of the code that so many bits start with
};

struct ForSequences {
  Shares shares[TABLES + 1];
  State states[TABLES][1 << MAX_LOG];
  u32 values[TABLES][MAX_CODES];  // the least of each code
  Span stream;
};

struct Shared {
  union {
    ForLiterals literals;
    ForSequences sequences;
  };
};

// Two states take turns, until one runs out of bits.
__device__ bool count_coded_weights(ForLiterals &s, Span coded) {
  if (!s.shares.read_description(ALPHABETS[WEIGHTS], coded)) return false;
  s.shares.spread(ALPHABETS[WEIGHTS], s.states);
  Backward in(coded);
  if (in.top < in.origin + 2 * s.shares.log) return false;
  State now = s.states[in.take(s.shares.log)], other = s.states[in.take(s.shares.log)];
  for (int count = 2; count <= MAX_WEIGHTS; count++) {
    s.counts[now.code()]++;
    const State after = s.states[now.next() + in.take(now.next_bits())];
    if (in.overrun()) return s.counts[other.code()]++, true;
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
__device__ Walk walk_literals(const u8 *lengths, const Backward &in, int at, int limit) {
  u32 made = 0;
  while (at < limit) {
    u64 bits = u64(in.from(in.top - at - 32)) << 32 | in.from(in.top - at - 64);
#pragma unroll
    for (int i = 0; i < 64 / MAX_HUFFMAN_BITS; i++) {
      const int length = at < limit ? lengths[bits >> (64 - MAX_HUFFMAN_BITS)] : 0;
      bits <<= length, at += length, made += length != 0;
    }
  }
  return {at, made, 0, GOES_ON};
}

// Each stream must hold exactly its share of the literals.
__device__ bool check_literals(ForLiterals &s, const Block &b, Span tree) {
  if (tree.at == nullptr || !once([&] { return read_tree(s, tree); })) return false;
  each([&](int t) { fill_lengths(s, t); });
  const u8 *sizes = b.kind == TREELESS ? b.literals.at : s.tree_end, *at = sizes + 2 * (b.streams - 1);
  const int share = (b.literal_count + b.streams - 1) / b.streams;
  for (int i = 0; i < b.streams; i++) {
    const bool last = i == b.streams - 1;
    const u8 *end = last ? b.literals.end : at + little_endian(sizes + 2 * i, 2);
    const int count = last ? b.literal_count - i * share : share;
    if (end > b.literals.end || count <= 0) return false;
    const Backward in({at, end});
    if (in.overrun()) return false;
    const int bits = in.top - in.origin;
    s.relay.begin(0);
    s.relay.advance(bits, count, [&](int from, int limit) { return walk_literals(s.lengths, in, from, limit); });
    if (s.relay.total.ending == BROKEN || s.relay.total.exit != bits || s.relay.total.made != u32(count)) return false;
    at = end;
  }
  return true;
}

// Builds table k, from the sequences that define it. With k as TABLES, it finds
// their bit stream instead.
__device__ bool read_table(ForSequences &s, int k, Span sequences) {
  const u8 *modes = sequences.at;
  if (modes == nullptr || ++sequences.at >= sequences.end || *modes % 4 != 0) return false;
  for (int i = 0; i <= k && i < TABLES; i++) {
    if (!s.shares[k].read(ALPHABETS[i], mode_of(modes, i), sequences)) return false;
  }
  if (k == TABLES) return s.stream = sequences, true;
  const Alphabet &a = ALPHABETS[k];
  s.shares[k].spread(a, s.states[k]);
  for (u32 code = 0, value = a.first; code < u32(a.codes); value += 1u << a.extra_bits[code++]) s.values[k][code] = value;
  return true;
}

__device__ bool walk_sequences(const ForSequences &s, const Block &b, Summary &sum) {
  Backward in(s.stream);
  if (in.overrun()) return false;
  int literal_at = in.take(s.shares[LITERALS].log), offset_at = in.take(s.shares[OFFSETS].log), match_at = in.take(s.shares[MATCHES].log);
  int first = sum.recent[0], second = sum.recent[1], third = sum.recent[2];
  int made = 0, literals = 0, reach = 0, farthest = 0, last_top = -1, left = b.sequence_count;
  for (; left > 0 && !in.overrun() && made <= int(MAX_BLOCK); left--) {
    const State literal = s.states[LITERALS][literal_at], offset = s.states[OFFSETS][offset_at], match = s.states[MATCHES][match_at];
    const int code = (1 << offset.extra_bits()) + in.take(offset.extra_bits());
    const u32 extras = in.from(last_top = in.top -= match.extra_bits() + literal.extra_bits());
    const u32 steps = in.from(in.top -= literal.next_bits() + match.next_bits() + offset.next_bits());
    offset_at = offset.next() + low_bits(steps, offset.next_bits());
    match_at = match.next() + low_bits(steps >> offset.next_bits(), match.next_bits());
    literal_at = literal.next() + low_bits(steps >> (offset.next_bits() + match.next_bits()), literal.next_bits());

    const int run = s.values[LITERALS][literal.code()] + low_bits(extras, literal.extra_bits());
    // Codes 1 to 3 name recent distances, or after no literals the next ones.
    const int named = code > 3 ? 5 : code + (run == 0);
    const int distance = named == 1 ? first : named == 2 ? second : named == 3 ? third : named == 4 ? first - 1 : code - 3;
    third = named > 2 ? second : third, second = named > 1 ? first : second, first = distance;
    if (named == 4) {
      if (distance == 0) return false;
      if (distance < 0) sum.lowered[-distance / INHERITED - 1] = max(sum.lowered[-distance / INHERITED - 1], -distance % INHERITED);
    }
    literals += run, made += run;
    reach = max(reach, distance - made), farthest = max(farthest, distance);
    made += s.values[MATCHES][match.code()] + low_bits(extras >> literal.extra_bits(), match.extra_bits());
  }
  sum.made += made - literals, sum.reach = reach, sum.farthest = farthest;
  sum.recent[0] = first, sum.recent[1] = second, sum.recent[2] = third;
  // The last sequence takes no steps.
  return left == 0 && last_top == in.origin && literals <= b.literal_count;
}

// Checks every stride-th block, from the given one on.
__device__ void screen_blocks(Shared &s, const Screen &op, u32 first, u32 stride) {
  const u8 *at = Frame(op).blocks;
  Span tree = {}, for_literals = {}, for_offsets = {}, for_matches = {};  // where each was last defined
  for (u32 i = 0, own = first; own < op.blocks; i++) {
    const Block b(at);
    at = b.sequences.end;
    if (b.kind == COMPRESSED) tree = b.literals;
    if (b.sequence_count > 0) {
      if (mode_of(b.sequences.at, LITERALS) != REPEATED) for_literals = b.sequences;
      if (mode_of(b.sequences.at, OFFSETS) != REPEATED) for_offsets = b.sequences;
      if (mode_of(b.sequences.at, MATCHES) != REPEATED) for_matches = b.sequences;
    }
    if (i != own) continue;
    own += stride;

    bool sound = b.kind < COMPRESSED || check_literals(s.literals, b, tree);
    const auto lacks_table = [&](int k) {
      const Span source = k == LITERALS ? for_literals : k == OFFSETS ? for_offsets : k == MATCHES ? for_matches : b.sequences;
      return k <= TABLES && !read_table(s.sequences, k, source);
    };
    sound = sound && (b.sequence_count == 0 ? b.sequences.at == b.sequences.end : !any(lacks_table));
    once([&] {
      Summary &sum = reinterpret_cast<Summary *>(op.summaries)[i];
      sum = {b.literal_count, 0, 0, {1, 4, 8}, {}};
      for (int k = 0; k < 3 && i > 0; k++) sum.recent[k] = -(k + 1) * INHERITED;
      if (!sound || (b.sequence_count > 0 && !walk_sequences(s.sequences, b, sum))) sum.made = -1;
      return true;
    });
  }
}

// A distance that was in range once stays so. The three that a frame starts with
// may never have been used, so the first block must be long enough for them.
__device__ bool join(const Screen &op) {
  const Summary *sums = reinterpret_cast<const Summary *>(op.summaries);
  const u64 window = Frame(op).window;
  int recent[3] = {1, 4, 8};
  u64 made = 0;
  for (u32 i = 0; i < op.blocks; i++) {
    const Summary sum = sums[i];
    if (u32(sum.made) > min(window, u64(MAX_BLOCK)) || u64(sum.reach) > made || u64(sum.farthest) > window) return false;
    if (i > 0 && made < 8 && op.decoded > made) return false;
    int next[3];
    for (int k = 0; k < 3; k++) {
      if (sum.lowered[k] >= recent[k]) return false;
      const int distance = sum.recent[k];
      next[k] = distance > 0 ? distance : recent[-distance / INHERITED - 1] - -distance % INHERITED;
    }
    for (int k = 0; k < 3; k++) recent[k] = next[k];
    made += sum.made;
  }
  return made == op.decoded;
}

}  // namespace zstd
