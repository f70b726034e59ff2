// A vector of floats as wide as the instruction set of this translation unit allows.
//
// Everything here has internal linkage: the linker must never hand one variant's copy of a
// function to another, which would put AVX-512 code on a machine without it.
#pragma once

#include <stdint.h>
#include <string.h>

#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "scan_math.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))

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

// The first `count` lanes of a vector, or all of them. The others load as zero.
class Lanes {
#if defined(__AVX512F__)
  const __mmask16 mask;

 public:
  explicit Lanes(int64_t count) : mask(count >= kLanes ? 0xffff : (1u << count) - 1) {}
  ALWAYS_INLINE Vec load(const float* source) const { return _mm512_maskz_loadu_ps(mask, source); }
  ALWAYS_INLINE void store(float* target, Vec value) const {
    _mm512_mask_storeu_ps(target, mask, value);
  }
#else
  const int64_t count;

 public:
  explicit Lanes(int64_t count) : count(count) {}
  ALWAYS_INLINE Vec load(const float* source) const {
    Vec value;
    if (__builtin_expect(count < kLanes, 0)) return load_part(source);
    memcpy(&value, source, sizeof value);
    return value;
  }
  ALWAYS_INLINE void store(float* target, Vec value) const {
    if (__builtin_expect(count < kLanes, 0)) return store_part(target, value);
    memcpy(target, &value, sizeof value);
  }

 private:
#if defined(__AVX2__)
  // Masked moves are slow on AMD, so whole vectors do without. A call would spill every register.
  ALWAYS_INLINE __m256i mask() const { return (__m256i)(Mask{0, 1, 2, 3, 4, 5, 6, 7} < (int)count); }
  ALWAYS_INLINE Vec load_part(const float* source) const { return _mm256_maskload_ps(source, mask()); }
  ALWAYS_INLINE void store_part(float* target, Vec value) const {
    _mm256_maskstore_ps(target, mask(), value);
  }
#else
  __attribute__((noinline)) Vec load_part(const float* source) const {
    Vec value = {};
    memcpy(&value, source, count * sizeof(float));
    return value;
  }
  __attribute__((noinline)) void store_part(float* target, Vec value) const {
    memcpy(target, &value, count * sizeof(float));
  }
#endif
#endif
};

// Makes the compiler address from this pointer by constants. It would rather keep an index
// register for each, which on x86 splits every load from its multiplication.
template <class T>
SCAN_INLINE T* pinned(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <int kFirst, int... Lane>
SCAN_INLINE Vec every_other(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (2 * Lane + kFirst)...);
#else
  return __builtin_shuffle(a, b, Mask{(2 * Lane + kFirst)...});
#endif
}

// The even lanes of `a`, then those of `b`; or the odd ones.
template <int kFirst>
SCAN_INLINE Vec every_other(Vec a, Vec b) {
  return every_other<kFirst>(a, b, std::make_integer_sequence<int, kLanes>());
}

// Each round turns the bits of (row, lane) by one place.
SCAN_INLINE void transpose(Vec (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = every_other<0>(square[2 * i], square[2 * i + 1]);
      next[kLanes / 2 + i] = every_other<1>(square[2 * i], square[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// Lane i of the result is the sum of the lanes of values[i]. Each shuffle serves two sums.
#if defined(__AVX2__) && !defined(__AVX512F__)
// AVX2 needs three instructions for `every_other`, but one to do the same within each half.
SCAN_INLINE Vec lane_sums(const Vec* v) {
  const auto pairs = [](Vec a, Vec b) -> Vec {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
  };
  const Vec a = pairs(pairs(v[0], v[1]), pairs(v[2], v[3]));
  const Vec b = pairs(pairs(v[4], v[5]), pairs(v[6], v[7]));
  return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
}
#else
template <int Count = kLanes>
SCAN_INLINE Vec lane_sums(const Vec* values) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    const Vec a = lane_sums<Count / 2>(values), b = lane_sums<Count / 2>(values + Count / 2);
    return every_other<0>(a, b) + every_other<1>(a, b);
  }
}
#endif

SCAN_INLINE float sum_lanes(Vec value) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  memcpy(quads, &value, sizeof value);
  for (int half = kLanes / 8; half > 0; half /= 2)
    for (int i = 0; i < half; ++i) quads[i] += quads[i + half];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Decaying states pass through denormals, which are up to 100 times slower on x86.
struct FlushDenormals {
#if defined(__x86_64__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

}  // namespace
