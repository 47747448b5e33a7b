// Runs the screens on the CPU. It answers each stream on standard input with one
// byte: whether it is sound. Before a stream come five words: its format, its
// size, its decoded size, its number of blocks, and its offset from a whole word.

#include <cstdio>
#include <cstring>
#include <vector>

#include "../screen_deflate.cuh"
#include "../screen_lz4.cuh"
#include "../screen_zstd.cuh"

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
  std::vector<zstd::Summary> summaries(op.blocks, garbage<zstd::Summary>());
  op.summaries = u64(summaries.data());
  for (u32 team = 0; team < TEAMS; team++) {
    auto shared = garbage<zstd::Shared>();
    zstd::screen_blocks(shared, op, team, TEAMS);
  }
  return zstd::join(op);
}

int main(int argc, char **) {
  if (argc > 1) return printf("%d %zu %zu", TEAM, sizeof(Screen), sizeof(zstd::Summary)), 0;
  for (u32 words[5]; fread(words, sizeof words, 1, stdin) == 1;) {
    const auto [format, size, decoded, blocks, offset] = words;
    std::vector<u8> memory(offset + size + 32, 0xcd);
    if (fread(&memory[offset], 1, size, stdin) != size) return 1;
    const Screen op = {u64(&memory[offset]), size, decoded, blocks, 0};
    auto relay = garbage<Relay>();
    auto shared = garbage<deflate::Shared>();
    putchar(format == ZSTD ? screen_zstd(op) : format == LZ4 ? lz4::screen(relay, op) : deflate::screen(shared, op));
    fflush(stdout);
  }
}
