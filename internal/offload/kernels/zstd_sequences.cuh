// Checks the sequences of zstd blocks.
//
// A block's sequences can only be read one after another. A team that read one block
// would keep a single thread busy at the cost of all, so it reads a group of them.

#pragma once
#include "zstd_tables.cuh"

namespace zstd {

constexpr int GROUP = 8;
// A bit stream passes through shared memory, so many words at a time.
constexpr int WINDOW = 192;
// What a sequence takes at most, and the word that reading them may touch below.
constexpr int SEQUENCE_BITS = 88, SLACK_BITS = 32;

// A block may repeat three distances of the blocks before, and lower them by one at
// a time. Until the join, the k-th, lowered by n, is -((INHERITED << k) + n).
constexpr int INHERITED = 1 << 20;

// Note is what is known of a block. Its size is NoteSize in kernels.go.
struct Note {
  // The sequences that define each table, and then the block's own.
  Span sources[TABLES + 1];
  int sequence_count;  // zero unless they are worth reading
  int literal_count;

  int made;        // decoded bytes, or -1 unless the block is known to be sound
  int reach;       // how far a match goes back before the block
  int farthest;    // distance
  int recent[3];   // distances, at the end
  int lowered;     // the union of the bits of every lowered inherited distance, negated
};

// Progress is what a block's sequences have come to so far.
struct Progress {
  int top;   // the bit above the next sequence
  int left;  // sequences
  u32 literal_at, offset_at, match_at;
  int last_top;  // after the latest sequence's values
  u32 literals, nearest;
  int made, reach, farthest, first, second, third, lowered;
};

// Reader is one block's part of the shared memory.
struct Reader {
  State literal_states[1 << 9], offset_states[1 << 8], match_states[1 << 9];
  int logs[TABLES];
  // Bits are numbered as a Backward's. The window ends with the word that top is in.
  const u32 *words;
  int floor;
  Progress progress;
  union {
    Shares shares[TABLES + 1];
    u32 window[WINDOW];
  };

  __device__ State *states(int k) { return k == LITERALS ? literal_states : k == OFFSETS ? offset_states : match_states; }
  __device__ int first_word() const { return (progress.top >> 5) + 1 - WINDOW; }
  __device__ bool is_busy() const { return progress.left > 0 && progress.top >= floor; }
};

struct ForSequences {
  Reader readers[GROUP];
  bool has_table[GROUP][TABLES + 1];
};

// Builds table k, from the sequences that define it. With k as TABLES, it finds
// their bit stream instead.
__device__ bool read_table(Reader &r, int k, Span sequences) {
  const u8 *modes = sequences.at;
  if (modes == nullptr || ++sequences.at >= sequences.end || *modes % 4 != 0) return false;
  for (int i = 0; i <= k && i < TABLES; i++) {
    if (!r.shares[k].read(ALPHABETS[i], mode_of(modes, i), sequences)) return false;
  }
  if (k == TABLES) {
    const Backward in(sequences);
    r.words = in.words, r.progress.top = in.top, r.floor = in.origin;
    return !in.overrun();
  }
  r.logs[k] = r.shares[k].log;
  r.shares[k].spread(ALPHABETS[k], r.states(k));
  return true;
}

__device__ void begin_sequences(Reader &r, const Note &note) {
  const Bits in(reinterpret_cast<const u8 *>(r.words));
  int top = r.progress.top;
  const auto state = [&](int k) { return 1 << r.logs[k] | low_bits(in.from(top -= r.logs[k]), r.logs[k]); };
  const u32 literal_at = state(LITERALS), offset_at = state(OFFSETS), match_at = state(MATCHES);
  r.progress = {top, note.sequence_count, literal_at, offset_at, match_at, 0, 0, 1, 0, 0, 0, note.recent[0], note.recent[1], note.recent[2], 0};
}

// Reads the sequences that the window holds. One has no branches, so that the next
// can begin before it is done; what is wrong with it shows at the end of the block.
__device__ void read_window(Reader &r) {
  constexpr int TURN = 4;
  const State *literal_states = r.literal_states - (1 << r.logs[LITERALS]), *offset_states = r.offset_states - (1 << r.logs[OFFSETS]),
              *match_states = r.match_states - (1 << r.logs[MATCHES]);
  const int shift = 32 * r.first_word();
  Progress p = r.progress;
  const auto below = [&](int bit) { return __funnelshift_r(r.window[(bit >> 5) - 1], r.window[bit >> 5], bit); };
  const auto read_sequence = [&] {
    const State literal = literal_states[p.literal_at], offset = offset_states[p.offset_at], match = match_states[p.match_at];
    const State all = {literal.packed + offset.packed + match.packed};
    const int code = __funnelshift_l(below(p.top), 1, offset.packed >> 5);
    const u32 extras = below(p.top - offset.extra_bits()), steps = below(p.last_top = p.top - all.extra_bits());
    p.top = p.last_top - all.step_bits();
    p.literal_at = literal.next(steps);
    p.match_at = match.next(__funnelshift_l(0, steps, literal.packed));
    p.offset_at = offset.next(__funnelshift_l(0, steps, literal.packed + match.packed));

    const int run = literal.value(__funnelshift_l(0, extras, match.packed >> 5));
    // Codes 1 to 3 name recent distances, or after no literals the next ones.
    const u32 named = u32(code) + (run == 0);
    const int nearer = named < 2 ? p.first : p.second, further = named < 4 ? p.third : p.first - 1, recent = named < 3 ? nearer : further;
    const int distance = code > 3 ? code - 3 : recent;
    p.lowered |= code == 3 && run == 0 ? max(-distance, 0) : 0;
    p.third = named > 2 ? p.second : p.third, p.second = named > 1 ? p.first : p.second, p.first = distance;
    p.literals += run, p.made += run;
    p.reach = max(p.reach, distance - p.made), p.farthest = max(p.farthest, distance), p.nearest = min(p.nearest, u32(distance));
    p.made += match.value(extras);
  };
  const auto can_read = [&](int count) { return p.left >= count && p.top >= count * SEQUENCE_BITS + SLACK_BITS; };
  for (p.top -= shift; can_read(TURN); p.left -= TURN) {
#pragma unroll
    for (int i = 0; i < TURN; i++) read_sequence();
    p.made = min(p.made, int(MAX_BLOCK) + 1);
  }
#pragma unroll 1
  for (; p.left < TURN && can_read(1); p.left--) read_sequence();
  p.top += shift, p.last_top += shift;
  r.progress = p;
}

__device__ void fill_window(Reader &r, int t) {
  if (!r.is_busy()) return;
  u32 words[WINDOW / TEAM];
  for (int i = 0; i < WINDOW / TEAM; i++) words[i] = __ldg(r.words + max(r.first_word() + i * TEAM + t, 0));
  for (int i = 0; i < WINDOW / TEAM; i++) r.window[i * TEAM + t] = words[i];
}

__device__ void end_sequences(const Reader &r, Note &note) {
  const Progress &p = r.progress;
  // The last sequence takes no steps.
  if (p.left > 0 || p.last_top != r.floor || p.made > int(MAX_BLOCK) || p.literals > u32(note.literal_count) || p.nearest == 0) return;
  note.made = note.literal_count + p.made - p.literals, note.reach = p.reach, note.farthest = p.farthest;
  note.recent[0] = p.first, note.recent[1] = p.second, note.recent[2] = p.third, note.lowered = p.lowered;
}

// Completes the notes of up to a group of blocks.
__device__ void note_sequences(ForSequences &s, Note *notes, int count) {
  const auto is_wanted = [&](int i) { return i < count && notes[i].sequence_count > 0; };
  if (!any(is_wanted)) return;
  each([&](int t) {
    const int i = t / (TABLES + 1), k = t % (TABLES + 1);
    if (i < GROUP) s.has_table[i][k] = is_wanted(i) && read_table(s.readers[i], k, notes[i].sources[k]);
  });
  const auto is_readable = [&](int i) {
    return i < GROUP && s.has_table[i][LITERALS] && s.has_table[i][OFFSETS] && s.has_table[i][MATCHES] && s.has_table[i][TABLES];
  };
  each([&](int i) {
    if (is_readable(i)) begin_sequences(s.readers[i], notes[i]);
    else if (i < GROUP) s.readers[i].progress.left = 0;
  });
  const auto is_busy = [&](int i) { return i < GROUP && s.readers[i].is_busy(); };
  while (any(is_busy)) {
    each([&](int t) {
      for (Reader &r : s.readers) fill_window(r, t);
    });
    each([&](int i) {
      if (is_busy(i)) read_window(s.readers[i]);
    });
  }
  each([&](int i) {
    if (is_readable(i)) end_sequences(s.readers[i], notes[i]);
  });
}

}  // namespace zstd
