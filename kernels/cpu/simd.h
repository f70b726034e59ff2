// A vector of floats as wide as the instruction set of this translation unit allows.
//
// Everything here has internal linkage: the linker must never hand one variant's copy of a
// function to another, which would put AVX-512 code on a machine without it.
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "scan_math.h"

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t Mask __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));

// Lanes from `count` on are zero.
SCAN_INLINE Vec load(const float* source, int count) {
  Vec value = {};
  if (__builtin_expect(count >= kLanes, 1)) {
    memcpy(&value, source, sizeof value);
    return value;
  }
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, source);
#else
  float lanes[kLanes] = {};
  for (int lane = 0; lane < count; ++lane) lanes[lane] = source[lane];
  memcpy(&value, lanes, sizeof value);
  return value;
#endif
}

SCAN_INLINE void store(float* target, Vec value, int count) {
  if (__builtin_expect(count >= kLanes, 1)) {
    memcpy(target, &value, sizeof value);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, (1u << count) - 1, value);
#else
  for (int lane = 0; lane < count; ++lane) target[lane] = value[lane];
#endif
}

SCAN_INLINE float sum_lanes(Vec value) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  memcpy(quads, &value, sizeof value);
  for (int half = kLanes / 8; half > 0; half /= 2)
    for (int i = 0; i < half; ++i) quads[i] += quads[i + half];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

struct VectorMath {
  SCAN_INLINE Vec select(Mask mask, Vec yes, Vec no) { return mask ? yes : no; }

  SCAN_INLINE Vec where_positive(Vec x, Vec yes, Vec no) { return select(x > 0.0f, yes, no); }

  SCAN_INLINE Vec magnitude(Vec x) { return (Vec)((Bits)x & 0x7fffffffu); }

  SCAN_INLINE Vec reciprocal(Vec x) { return 1.0f / x; }

  SCAN_INLINE Vec exp2(Vec x) {
    // The bounds give exponent fields of zero and infinity. NaN fails both comparisons.
    const Vec zero = {};
    x = select(x < -127.0f, zero - 127.0f, x);
    x = select(x > 128.0f, zero + 128.0f, x);
    // Adding 1.5 * 2^23 rounds to an integer, which then sits in the low mantissa bits.
    constexpr float kRounder = 12582912.0f + 127.0f;
    const Vec rounded = x + kRounder;
    const Vec fraction = x - (rounded - kRounder);
    Vec p = fraction * 1.333353822e-03f + 9.666245423e-03f;
    p = p * fraction + 5.550500215e-02f;
    p = p * fraction + 2.402235134e-01f;
    p = p * fraction + 6.931471435e-01f;
    // Ending on "+ 1" rounds decays near 1 without bias, which long sequences would compound.
    return (p * fraction + 1.0f) * (Vec)((Bits)rounded << 23);
  }
};

// Decaying states pass through denormals, which are up to 100 times slower on x86.
struct FlushDenormals {
#if defined(__x86_64__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

}  // namespace
