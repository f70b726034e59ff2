// A linear layer on a panel, with products of 8-bit integers.
//
// The inputs are taken in groups. Within a group each token has its own scale and zero point, so no
// token affects another, and each output has its own scale. mmfractal/ops/int8.py packs the weights.
#pragma once

#ifdef __AVX2__

#include "block_interface.h"
#include "panel.h"

namespace {

constexpr int kQuad = 4;  // a lane holds this many consecutive inputs of its token

// x * Phi(x) within 0.002, which is less than the rounding to 8 bits that follows.
SCAN_INLINE Vec rough_gelu(Vec x) {
  const Vec c = lowest(highest(x, Vec{} - 3.3f), Vec{} + 3.3f), s = c * c;
  Vec p = s * 1.414161449e-05f - 5.062440148e-04f;
  p = p * s + 7.503895156e-03f;
  p = p * s - 6.249252625e-02f;
  p = p * s + 3.970651222e-01f;
  return x * (p * c + 0.5f);
}

SCAN_INLINE Vec to_floats(Mask x) {
#ifdef __AVX512F__
  return _mm512_cvtepi32_ps((__m512i)x);
#else
  return _mm256_cvtepi32_ps((__m256i)x);
#endif
}

// Adds the four products of each lane's unsigned `inputs` and signed `weights`.
template <bool kVnni>
SCAN_INLINE Mask add_products(Mask sums, Mask inputs, Mask weights) {
#ifdef SCAN_VNNI
  // As an intrinsic, it would need a variant of the whole library.
  if constexpr (kVnni) {
    asm(SCAN_VNNI " %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
  }
#endif
  // A pair's sum has 16 bits. It cannot saturate, since the two weights add up to at most 128.
#ifdef __AVX512F__
  const __m512i pairs = _mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
  sums += (Mask)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#else
  const __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
  sums += (Mask)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
  asm("" : "+v"(sums));  // or the compiler regroups the sums, and runs out of registers
  return sums;
}

// Up to kLargestGroup features of a panel: x = (byte - zero) * scale.
template <int kVectors>
class QuantisedGroup {
 public:
  // Of `count` features, padded to `quads`.
  __attribute__((noinline)) QuantisedGroup(const Vec* x, int64_t count, int64_t quads)
      : quads(quads) {
    Vec low[kVectors] = {}, high[kVectors] = {}, total[kVectors] = {}, inverse[kVectors];
    for (int64_t f = 0; f < count; f += 2)
      for (int v = 0; v < kVectors; ++v) {
        const Vec a = x[f * kVectors + v], b = x[smaller(f + 1, count - 1) * kVectors + v];
        low[v] = lowest(low[v], lowest(a, b)), high[v] = highest(high[v], highest(a, b));
        total[v] += a + b;
      }
    // Adding 2^23 rounds to an integer, which then sits in the lowest byte.
    constexpr float kRounder = 8388608.0f;
    Vec shift[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      // With 254 steps, the zero point can be an integer and still leave both ends within a byte.
      const Vec range = highest(high[v] - low[v], Vec{} + 1e-30f);
      inverse[v] = 254.0f / range;
      shift[v] = (0.5f - low[v] * inverse[v]) + kRounder;
      zero[v] = shift[v] - kRounder;
      scale[v] = range / 254.0f + total[v] * 0.0f;  // which keeps a NaN
    }
    const auto pack = [&](int64_t quad, auto feature) {
      for (int v = 0; v < kVectors; ++v) {
        const auto byte = [&](int i) {
          return (Bits)(x[feature(quad * kQuad + i) * kVectors + v] * inverse[v] + shift[v]);
        };
        bytes[quad][v] = (Mask)((byte(0) & 255) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24);
      }
    };
    int64_t quad = 0;
    for (; quad < count / kQuad; ++quad) pack(quad, [](int64_t f) { return f; });
    for (; quad < quads; ++quad) pack(quad, [&](int64_t f) { return smaller(f, count - 1); });
  }

  // Adds to kOutputRows rows of y, from `row` of a packed block on. kSets starts them at zero.
  template <bool kVnni, bool kSets>
  __attribute__((noinline)) void multiply(const int32_t* block, int row, Vec* y) const {
    const int32_t* weights = block + row;
    Mask sums[kOutputRows][kVectors] = {};
    const Mask* x = bytes[0];
    const Mask* const end = bytes[0] + quads * kVectors;
    do {
      __builtin_prefetch(weights + kWordsAhead);
#pragma GCC unroll 8
      for (int r = 0; r < kOutputRows; ++r) {
        const Mask weight = Mask{} + weights[r];
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v) sums[r][v] = add_products<kVnni>(sums[r][v], x[v], weight);
      }
      x += kVectors, weights += kPackedRows;
    } while (x != end);
    const float *scales = (const float*)weights, *totals = scales + kPackedRows;
    const float* bias = totals + kPackedRows;
#pragma GCC unroll 8
    for (int r = 0; r < kOutputRows; ++r)
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) {
        // Both terms and their difference are below 2^24, so this is exact.
        const Vec product = to_floats(sums[r][v]) - zero[v] * totals[r];
        const Vec term = product * scale[v] * scales[r] + bias[r];
        y[r * kVectors + v] = kSets ? term : y[r * kVectors + v] + term;
      }
  }

 private:
  static constexpr int kWordsAhead = 512;

  const int64_t quads;
  Vec scale[kVectors], zero[kVectors];
  Mask bytes[kLargestGroup / kQuad][kVectors];
};

// As `apply` in half_block.h. It writes whole blocks of kPackedRows outputs.
template <Finish kFinish, bool kVnni, int kVectors>
void multiply_int8(const Linear& layer, const Vec* x, Range outputs, Vec* y) {
  const int64_t quads = layer.group / kQuad, block_size = (quads + 3) * kPackedRows;
  const int32_t* blocks = layer.packed;
  for (int64_t k = 0; k < layer.inputs && outputs.first < outputs.stop; k += layer.group) {
    const int64_t count = smaller(layer.group, layer.inputs - k);
    const QuantisedGroup<kVectors> group(x + k * kVectors, count, quads);
    for (int64_t f = outputs.first; f < outputs.stop; f += kOutputRows) {
      const int32_t* const block = blocks + f / kPackedRows * block_size;
      Vec* const rows = y + f * kVectors;
      if (kFinish != Finish::kAdd && k == 0)
        group.template multiply<kVnni, true>(block, f % kPackedRows, rows);
      else
        group.template multiply<kVnni, false>(block, f % kPackedRows, rows);
      if (kFinish == Finish::kGelu && k + count == layer.inputs)
        for (int i = 0; i < kOutputRows * kVectors; ++i) rows[i] = rough_gelu(rows[i]);
    }
    blocks += ceil_div(layer.outputs, kPackedRows) * block_size;
  }
}

}  // namespace

#endif
