// Stand-ins for the inline PTX of kernels/cuda/instructions.cuh.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

namespace emulator {

// Spelled out, since GCC has no float16 type on x86 before release 12.
inline uint32_t to_float16(float value) {
  const float size = fabsf(value);
  const uint32_t sign = signbit(value) ? 0x8000 : 0;
  if (!(size < 65520.0f)) return sign | (isnan(value) ? 0x7fff : 0x7c00);
  const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  return sign | (((exponent + 14) << 10) + (uint32_t)nearbyintf(ldexpf(size, 10 - exponent)));
}

inline float from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                     : exponent == 0 ? ldexpf(fraction, -24)
                                     : ldexpf(fraction + 1024, exponent - 25);
  return bits & 0x8000 ? -size : size;
}

// A copy spoils its target at once and completes at the last moment allowed, so that both an
// early read and a late one find NaN.
void start_copy(void* shared, const void* global, size_t bytes);
void finish_copies(size_t batches_left);

}  // namespace emulator

inline uint32_t pack_float16(float low, float high) {
  return emulator::to_float16(low) | emulator::to_float16(high) << 16;
}

inline void unpack_float16(uint32_t bits, float& low, float& high) {
  low = emulator::from_float16(bits);
  high = emulator::from_float16(bits >> 16);
}

template <int Bytes>
void copy_async(void* shared, const void* global) {
  emulator::start_copy(shared, global, Bytes);
}

void commit_copies();

template <int Left>
void wait_for_copies() {
  emulator::finish_copies(Left);
}

inline uintptr_t pinned(uintptr_t address) { return address; }
