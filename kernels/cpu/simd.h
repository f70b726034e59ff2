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

// With a NaN, they give `b`. Against a constant, GCC would compare and blend.
#if defined(__AVX512F__)
SCAN_INLINE Vec lowest(Vec a, Vec b) { return _mm512_min_ps(a, b); }
SCAN_INLINE Vec highest(Vec a, Vec b) { return _mm512_max_ps(a, b); }
#elif defined(__AVX2__)
SCAN_INLINE Vec lowest(Vec a, Vec b) { return _mm256_min_ps(a, b); }
SCAN_INLINE Vec highest(Vec a, Vec b) { return _mm256_max_ps(a, b); }
#else
SCAN_INLINE Vec lowest(Vec a, Vec b) { return a < b ? a : b; }
SCAN_INLINE Vec highest(Vec a, Vec b) { return a > b ? a : b; }
#endif

// Makes the compiler address from this pointer by constants. It would rather keep an index
// register for each, which on x86 splits every load from its multiplication.
template <class T>
SCAN_INLINE T* pinned(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Mask{__VA_ARGS__})
#endif

template <int kFirst, int... Lane>
SCAN_INLINE Vec every_other(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return SHUFFLE(a, b, (2 * Lane + kFirst)...);
}

// The even lanes of `a`, then those of `b`; or the odd ones.
template <int kFirst>
SCAN_INLINE Vec every_other(Vec a, Vec b) {
  return every_other<kFirst>(a, b, std::make_integer_sequence<int, kLanes>());
}

// Of each four lanes of `a` and `b`, the first two in turn; or with kHigh, the last two.
template <int kHigh, int... Lane>
SCAN_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return SHUFFLE(a, b, (Lane / 4 * 4 + 2 * kHigh + Lane % 4 / 2 + Lane % 2 * kLanes)...);
}

// The even fours of lanes of `a`, then those of `b`; or the odd ones.
template <int kFirst, int... Lane>
SCAN_INLINE Vec every_other_four(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return SHUFFLE(a, b, ((Lane / 4 * 2 + kFirst) * 4 + Lane % 4)...);
}

// Each 4 x 4 block is transposed where it lies, and then the blocks change places. Unlike
// `every_other`, these shuffles are single instructions that overwrite no operand.
SCAN_INLINE void transpose(Vec (&square)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  constexpr int kBlocks = kLanes / 4;
#pragma GCC unroll 4
  for (Vec* r = square; r < square + kLanes; r += 4) {
    const Vec a = interleave<0>(r[0], r[2], lanes), b = interleave<1>(r[0], r[2], lanes);
    const Vec c = interleave<0>(r[1], r[3], lanes), d = interleave<1>(r[1], r[3], lanes);
    r[0] = interleave<0>(a, c, lanes), r[1] = interleave<1>(a, c, lanes);
    r[2] = interleave<0>(b, d, lanes), r[3] = interleave<1>(b, d, lanes);
  }
#pragma GCC unroll 4
  for (Vec* r = square; r < square + 4; ++r)
#pragma GCC unroll 2
    for (int round = 1; round < kBlocks; round *= 2) {
      Vec next[kBlocks];
#pragma GCC unroll 2
      for (int i = 0; i < kBlocks / 2; ++i) {
        next[i] = every_other_four<0>(r[8 * i], r[8 * i + 4], lanes);
        next[kBlocks / 2 + i] = every_other_four<1>(r[8 * i], r[8 * i + 4], lanes);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kBlocks; ++i) r[4 * i] = next[i];
    }
}

// Row i of the result is lane i of the `rows` vectors at source(0), source(1) and so on, each of
// `columns` floats. Other lanes repeat the last row. Calls store(i, row) for i below `columns`.
template <class Source, class Store>
SCAN_INLINE void transpose(Source source, int64_t rows, int64_t columns, Store store) {
  const auto run = [&](int64_t rows, int64_t columns) __attribute__((always_inline)) {
    Vec square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = Lanes(columns).load(source(i < rows ? i : rows - 1));
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      if (i < columns) store(i, square[i]);
  };
  rows >= kLanes && columns >= kLanes ? run(kLanes, kLanes) : run(rows, columns);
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
