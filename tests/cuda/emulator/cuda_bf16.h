// Pairs of bfloat16, for a host compiler.
#pragma once

#include <stdint.h>
#include <string.h>

struct alignas(4) __nv_bfloat162 {
  uint16_t x, y;
};

namespace emulator {

inline float from_bfloat16(uint16_t upper_half) {
  const uint32_t bits = (uint32_t)upper_half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// To the nearest, and to even on a tie.
inline uint16_t to_bfloat16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emulator

inline float __low2float(__nv_bfloat162 a) { return emulator::from_bfloat16(a.x); }
inline float __high2float(__nv_bfloat162 a) { return emulator::from_bfloat16(a.y); }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {emulator::to_bfloat16(x), emulator::to_bfloat16(y)};
}
