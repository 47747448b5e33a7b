// The screen for a zstd frame, in three steps. Teams check the literals of each block,
// and then its sequences, without waiting for the blocks before. They leave a Note.
// Last, one thread joins the notes of a frame.

#pragma once
#include "zstd_literals.cuh"
#include "zstd_sequences.cuh"

namespace zstd {

// Begins the note of every stride-th block, from the given one on.
__device__ void note_literals(ForLiterals &s, const Screen &op, u32 first, u32 stride) {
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

    const bool sound = b.kind < COMPRESSED || check_literals(s, b, tree);
    once([&] {
      Note &note = reinterpret_cast<Note *>(op.notes)[i];
      note = {{for_literals, for_offsets, for_matches, b.sequences}, sound ? b.sequence_count : 0, b.literal_count, -1, 0, 0, {1, 4, 8}, 0};
      for (int k = 0; k < 3 && i > 0; k++) note.recent[k] = -(INHERITED << k);
      if (sound && b.sequence_count == 0 && b.sequences.at == b.sequences.end) note.made = b.literal_count;
      return true;
    });
  }
}

// A distance that was in range once stays so. The three that a frame starts with
// may never have been used, so the first block must be long enough for them.
__device__ bool join(const Screen &op) {
  const Note *notes = reinterpret_cast<const Note *>(op.notes);
  const u64 window = Frame(op).window;
  int recent[3] = {1, 4, 8};
  u64 made = 0;
  for (u32 i = 0; i < op.blocks; i++) {
    const Note &note = notes[i];
    if (u32(note.made) > min(window, u64(MAX_BLOCK)) || u64(note.reach) > made || u64(note.farthest) > window) return false;
    if (i > 0 && made < 8 && op.decoded > made) return false;
    int next[3];
    for (int k = 0; k < 3; k++) {
      if ((note.lowered & INHERITED << k) != 0 && note.lowered % INHERITED >= recent[k]) return false;
      const int distance = note.recent[k];
      next[k] = distance > 0 ? distance : recent[highest_bit(-distance / INHERITED)] - -distance % INHERITED;
    }
    for (int k = 0; k < 3; k++) recent[k] = next[k];
    made += note.made;
  }
  return made == op.decoded;
}

}  // namespace zstd
