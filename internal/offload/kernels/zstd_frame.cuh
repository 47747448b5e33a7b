// The headers of a zstd frame (RFC 8878).
//
// The host has checked that those of the frame, its blocks and their literals lie
// within the stream, and has counted the blocks.

#pragma once
#include "team.cuh"

namespace zstd {

constexpr int TEAM = 32;
constexpr u32 MAX_BLOCK = 128 << 10;

enum { RAW, RLE, COMPRESSED, TREELESS };  // blocks and their literals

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

// Backward is a bit stream that is read from its top, which a one marks, down to its floor.
struct Backward : Bits {
  int top;

  __device__ explicit Backward(Span s) : Bits(s.at) {
    top = s.end > s.at && s.end[-1] != 0 ? origin + 8 * (s.end - 1 - s.at) + highest_bit(s.end[-1]) : -1;
  }

  __device__ bool overrun() const { return top < origin; }
  __device__ u32 take(int n) { return low_bits(from(top -= n), n); }
};

}  // namespace zstd
