// The screen for a raw LZ4 block.

#pragma once
#include "team.cuh"

namespace lz4 {

constexpr int TEAM = 64;
constexpr u32 MIN_MATCH = 4, LONG = 15;  // a length that goes on in further bytes

// A window can end anywhere in a sequence, so a walk remembers which field is next.
enum Field { TOKEN, MORE_LITERALS, DISTANCE, MORE_MATCH };

__device__ Walk walk(const u8 *src, int size, u32 decoded, Window &window, int at, int limit) {
  constexpr u32 TOO_FAR = 0x7fffffff;
  u32 made = 0, reach = 0, literals = 0, token = 0;
  for (Field field = TOKEN; field != TOKEN || at < limit;) {
    if (at >= size || made > decoded) return {at, made, int(reach), field == DISTANCE && at == size && token % 16 == 0 ? ENDS : BROKEN};
    const int origin = window.load_from(src + at) - at, end = min(size, Window::BYTES - origin - 1);
    while (at < end && (field != TOKEN || at < limit)) {
      if (field <= MORE_LITERALS) {
        const u32 byte = window.byte(origin + at++);
        const bool more = field == TOKEN ? byte / 16 == LONG : byte == 255;
        if (field == TOKEN) token = byte, literals = 0;
        const u32 part = field == TOKEN ? byte / 16 : byte;
        literals += part, made += part;
        field = more ? MORE_LITERALS : DISTANCE;
        if (!more) at += min(literals, u32(size));
      }
      if (field == DISTANCE && at < end) {
        // Zero is refused as too far, not at once, so that a wrong guess walks on.
        const u32 distance = window.byte(origin + at) | window.byte(origin + at + 1) << 8;
        reach = max(reach, distance == 0 ? TOO_FAR : distance - min(distance, made));
        at += 2, made += MIN_MATCH + token % 16;
        field = token % 16 == LONG ? MORE_MATCH : TOKEN;
      }
      if (field == MORE_MATCH && at < end) {
        const u32 byte = window.byte(origin + at++);
        made += byte;
        if (byte != 255) field = TOKEN;
      }
    }
  }
  return {at, made, int(reach), GOES_ON};
}

__device__ bool screen(Relay<TEAM> &relay, const Screen &op) {
  const u8 *src = reinterpret_cast<const u8 *>(op.src);
  if (op.size > MAX_SCREENED) return false;
  once([&] { return relay.prepare(0, 0, op.size, op.decoded), true; });
  relay.advance([&](int, Window &window, int at, int limit) { return walk(src, op.size, op.decoded, window, at, limit); });
  return relay.totals[0].ending == ENDS && relay.totals[0].made == op.decoded;
}

}  // namespace lz4
