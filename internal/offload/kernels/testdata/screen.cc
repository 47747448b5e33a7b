// Runs the screens on the CPU. It answers each stream on standard input with one
// byte: whether it is sound. Before a stream come five words: its format, its
// size, its decoded size, its number of blocks, and its offset from a multiple of 16.

#include <cstdio>
#include <cstring>
#include <vector>

#include "../screen_deflate.cuh"
#include "../screen_lz4.cuh"
#include "../screen_zstd.cuh"

constexpr u32 MARGIN = 128;

enum { ZSTD = 1, LZ4, DEFLATE };

// Like a GPU's shared memory, it starts as garbage.
template <typename T>
T garbage() {
  T value;
  memset(&value, 0xcd, sizeof value);
  return value;
}

bool screen_zstd(Screen op) {
  constexpr u32 TEAMS = 3;
  std::vector<zstd::Note> notes(op.blocks, garbage<zstd::Note>());
  op.notes = u64(notes.data());
  for (u32 team = 0; team < TEAMS; team++) {
    auto shared = garbage<zstd::ForLiterals>();
    zstd::note_literals(shared, op, team, TEAMS);
  }
  for (u64 first = 0; first < op.blocks; first += zstd::GROUP) {
    auto shared = garbage<zstd::ForSequences>();
    zstd::note_sequences(shared, &notes[first], min(op.blocks - first, u64(zstd::GROUP)));
  }
  return zstd::join(op);
}

int main(int argc, char **) {
  if (argc > 1) return printf("%d %d %d %d %d %zu %zu", zstd::TEAM, lz4::TEAM, deflate::TEAM, zstd::GROUP, MARGIN, sizeof(Screen), sizeof(zstd::Note)), 0;
  for (u32 words[5]; fread(words, sizeof words, 1, stdin) == 1;) {
    const auto [format, size, decoded, blocks, offset] = words;
    std::vector<u8> memory(MARGIN + offset + size + MARGIN, 0xcd);
    if (fread(&memory[MARGIN + offset], 1, size, stdin) != size) return 1;
    const Screen op = {u64(&memory[MARGIN + offset]), size, decoded, blocks, 0};
    auto relay = garbage<Relay<lz4::TEAM>>();
    auto shared = garbage<deflate::Shared>();
    team_size = format == ZSTD ? zstd::TEAM : format == LZ4 ? lz4::TEAM : deflate::TEAM;
    putchar(format == ZSTD ? screen_zstd(op) : format == LZ4 ? lz4::screen(relay, op) : deflate::screen(shared, op));
    fflush(stdout);
  }
}
