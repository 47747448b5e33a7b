// The operations are described in kernels.go. Run `go generate` after a change.

#include "screens.cuh"

constexpr u32 THREADS = 256;

struct Copy { u64 src, dst, word, run_words, words, first_dim, rank; };
struct Dim { u64 count, src_stride, dst_stride; };
struct Rearrange { u64 src, dst, size, block_size, type_size, mode; };
struct Sum { u64 src, size, kind; };

enum { UNSHUFFLE = 1, BIT_UNSHUFFLE, SWAP };
enum { CRC32 = 1, ADLER32, XXH64 };

template <typename Word>
__device__ void copy_words(const Copy &op, const Dim *dims) {
  const u32 run = op.run_words;
  for (u64 i = blockIdx.y * THREADS + threadIdx.x; i < op.words; i += gridDim.y * THREADS) {
    u32 rest = u32(i) / run;
    const u64 within = u64(u32(i) - rest * run) * sizeof(Word);
    u64 src = op.src + within, dst = op.dst + within;
#pragma unroll 1
    for (u32 d = 0; d < op.rank; d++) {
      const u32 count = dims[d].count, at = rest % count;
      rest /= count;
      src += at * dims[d].src_stride;
      dst += at * dims[d].dst_stride;
    }
    *reinterpret_cast<Word *>(dst) = *reinterpret_cast<const Word *>(src);
  }
}

extern "C" __global__ void copy(const Copy *ops, const Dim *dims) {
  const Copy op = ops[blockIdx.x];
  dims += op.first_dim;
  switch (op.word) {
    case 16: copy_words<uint4>(op, dims); break;
    case 8: copy_words<u64>(op, dims); break;
    case 4: copy_words<u32>(op, dims); break;
    case 2: copy_words<u16>(op, dims); break;
    default: copy_words<u8>(op, dims);
  }
}

// Returns byte `at` of a block once it is rearranged.
__device__ u8 rearranged(const u8 *block, u32 size, u32 at, u32 type_size, u32 mode) {
  const u32 elements = size / type_size, element = at / type_size, byte = at % type_size;
  // Blosc leaves a partial element in place, and does not bit-shuffle a block
  // whose elements do not fill whole bytes.
  if (element >= elements || (mode == BIT_UNSHUFFLE && elements % 8 != 0)) return block[at];
  if (mode == SWAP) return block[element * type_size + type_size - 1 - byte];
  if (mode == UNSHUFFLE) return block[byte * elements + element];
  const u8 *rows = block + byte * elements + element / 8;
  u32 value = 0;
  for (u32 bit = 0; bit < 8; bit++) value |= (rows[bit * (elements / 8)] >> element % 8 & 1) << bit;
  return value;
}

// Returns the 8 x 8 bits of a word with rows and columns exchanged.
__device__ u64 transposed(u64 x) {
  u64 t;
  t = (x ^ x >> 7) & 0x00aa00aa00aa00aa, x ^= t | t << 7;
  t = (x ^ x >> 14) & 0x0000cccc0000cccc, x ^= t | t << 14;
  t = (x ^ x >> 28) & 0x00000000f0f0f0f0, x ^= t | t << 28;
  return x;
}

// Unshuffles the first size bytes, which are blocks of whole eights of elements.
// A thread takes eight at a time, and so divides once for them, not for every byte.
template <u32 TYPE_SIZE>
__device__ void unshuffle_eights(const Rearrange &op, u32 size) {
  const u32 block_size = op.block_size;
#pragma unroll 1
  for (u32 eight = blockIdx.y * THREADS + threadIdx.x; eight < size / (8 * TYPE_SIZE); eight += gridDim.y * THREADS) {
    const u32 i = eight * 8 * TYPE_SIZE, start = i - i % block_size;
    const u32 eights = min(block_size, size - start) / (8 * TYPE_SIZE), at = (i - start) / (8 * TYPE_SIZE);
    const u8 *block = reinterpret_cast<const u8 *>(op.src) + start;
    u64 words[TYPE_SIZE] = {};
#pragma unroll
    for (u32 byte = 0; byte < TYPE_SIZE; byte++) {
      u64 plane = 0;  // that byte of each element
      if (op.mode == UNSHUFFLE) {
        plane = reinterpret_cast<const u64 *>(block)[byte * eights + at];
      } else {
#pragma unroll
        for (u32 bit = 0; bit < 8; bit++) plane |= u64(block[(8 * byte + bit) * eights + at]) << 8 * bit;
        plane = transposed(plane);
      }
#pragma unroll
      for (u32 element = 0; element < 8; element++) {
        const u32 to = element * TYPE_SIZE + byte;
        words[to / 8] |= (plane >> 8 * element & 0xff) << to % 8 * 8;
      }
    }
#pragma unroll
    for (u32 k = 0; k < TYPE_SIZE; k++) reinterpret_cast<u64 *>(op.dst + i)[k] = words[k];
  }
}

extern "C" __global__ void rearrange(const Rearrange *ops, const void *) {
  const Rearrange op = ops[blockIdx.x];
  const u8 *src = reinterpret_cast<const u8 *>(op.src);
  u8 *dst = reinterpret_cast<u8 *>(op.dst);
  const u32 size = op.size, block_size = op.block_size, eight = 8 * min(op.type_size, 16ull);
  u32 done = op.mode == SWAP || block_size % eight != 0 ? 0 : size % eight == 0 ? size : size - size % block_size;
  switch (op.type_size) {
    case 1: unshuffle_eights<1>(op, done); break;
    case 2: unshuffle_eights<2>(op, done); break;
    case 4: unshuffle_eights<4>(op, done); break;
    case 8: unshuffle_eights<8>(op, done); break;
    default: done = 0;
  }
#pragma unroll 1
  for (u32 i = done + blockIdx.y * THREADS + threadIdx.x; i < size; i += gridDim.y * THREADS) {
    const u32 at = i % block_size, start = i - at;
    dst[i] = rearranged(src + start, min(block_size, size - start), at, op.type_size, op.mode);
  }
}

// Each of the sums below is computed by a whole block, and is valid in thread 0.

__device__ u32 adler32(const u8 *data, u64 size) {
  constexpr u32 MODULUS = 65521;
  __shared__ u32 low, high;
  if (threadIdx.x == 0) low = 1, high = size % MODULUS;
  __syncthreads();
  // Byte i enters the second sum once for each byte from i on.
  u64 plain = 0, weighted = 0;
  for (u64 i = threadIdx.x; i < size; i += THREADS) {
    plain += data[i];
    weighted += (size - i) * data[i];
  }
  atomicAdd(&low, u32(plain % MODULUS));
  atomicAdd(&high, u32(weighted % MODULUS));
  __syncthreads();
  return high % MODULUS << 16 | low % MODULUS;
}

// CRC remainders are polynomials whose top bit is the coefficient of x^0.
__device__ u32 times_x(u32 a) { return a >> 1 ^ (a & 1 ? 0xedb88320u : 0); }

__device__ u32 times(u32 a, u32 b) {
  u32 product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) {
    if (a >> 31) product ^= b;
  }
  return product;
}

__device__ u32 crc32(const u8 *data, u64 size) {
  __shared__ u32 table[THREADS], total;
  u32 entry = threadIdx.x;
  for (int bit = 0; bit < 8; bit++) entry = times_x(entry);
  table[threadIdx.x] = entry;
  if (threadIdx.x == 0) total = ~0u;
  __syncthreads();
  // The CRC is linear: each thread takes a slice, and shifts its remainder past
  // the bytes that follow.
  const u64 slice = (size + THREADS - 1) / THREADS;
  const u64 start = min(size, threadIdx.x * slice), end = min(size, start + slice);
  u32 crc = threadIdx.x == 0 ? ~0u : 0;
  for (u64 i = start; i < end; i++) crc = table[(crc ^ data[i]) & 0xff] ^ crc >> 8;
  u32 power = 1u << (31 - 8);
  for (u64 after = size - end; after != 0; after >>= 1, power = times(power, power)) {
    if (after & 1) crc = times(crc, power);
  }
  atomicXor(&total, crc);
  __syncthreads();
  return total;
}

constexpr u64 P1 = 0x9E3779B185EBCA87, P2 = 0xC2B2AE3D27D4EB4F, P3 = 0x165667B19E3779F9,
              P4 = 0x85EBCA77C2B2AE63, P5 = 0x27D4EB2F165667C5;

__device__ u64 rotate(u64 x, int bits) { return x << bits | x >> (64 - bits); }
__device__ u64 scramble(u64 word) { return rotate(word * P2, 31) * P1; }

__device__ u32 xxh64(const u8 *data, u64 size) {
  // Only four accumulators can advance at once, so the other threads fetch and
  // multiply a tile for them.
  constexpr u32 TILE = 2048;
  __shared__ u64 tile[TILE], lanes[4];
  const u64 *words = reinterpret_cast<const u64 *>(data);
  const u64 striped = size / 32 * 4;
  const u32 t = threadIdx.x;
  u64 lane = t == 0 ? P1 + P2 : t == 1 ? P2 : t == 2 ? 0 : 0 - P1;
  for (u64 first = 0; first < striped; first += TILE) {
    const u32 count = min(u64(TILE), striped - first);
    for (u32 i = t; i < count; i += THREADS) tile[i] = words[first + i] * P2;
    __syncthreads();
    if (t < 4) {
      for (u32 i = t; i < count; i += 4) lane = rotate(lane + tile[i], 31) * P1;
    }
    __syncthreads();
  }
  if (t < 4) lanes[t] = lane;
  __syncthreads();

  u64 hash = P5, at = striped * 8;
  if (striped > 0) {
    hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++) hash = (hash ^ scramble(lanes[i])) * P1 + P4;
  }
  hash += size;
  for (; at + 8 <= size; at += 8) hash = rotate(hash ^ scramble(words[at / 8]), 27) * P1 + P4;
  if (at + 4 <= size) {
    hash = rotate(hash ^ *reinterpret_cast<const u32 *>(data + at) * P1, 23) * P2 + P3;
    at += 4;
  }
  for (; at < size; at++) hash = rotate(hash ^ data[at] * P5, 11) * P1;
  hash = (hash ^ hash >> 33) * P2;
  hash = (hash ^ hash >> 29) * P3;
  return hash ^ hash >> 32;
}

extern "C" __global__ void sum(const Sum *ops, u32 *results) {
  const Sum op = ops[blockIdx.x];
  const u8 *data = reinterpret_cast<const u8 *>(op.src);
  const u32 result = op.kind == CRC32 ? crc32(data, op.size) : op.kind == ADLER32 ? adler32(data, op.size) : xxh64(data, op.size);
  if (threadIdx.x == 0) results[blockIdx.x] = result;
}
