// Layers on a panel: up to three vectors of tokens, held as (features, tokens).
//
// With the tokens in the lanes, a linear layer broadcasts each weight from where PyTorch keeps it.
// A BLAS repacks the weights on every call, which at one image costs a fifth of the product.
#pragma once

#include <math.h>

#include "block_interface.h"
#include "bundle.h"
#include "tiling.h"

namespace {

constexpr int kPanelVectors = 3;
constexpr int kOutputRows = kLanes == 16 ? 8 : 4;  // with 3 vectors, 3/4 of the registers
constexpr int kSummedInputs = 192;  // summed apart, which keeps rounding errors as small as a BLAS's

SCAN_INLINE Bundle bounded_magnitude(Bundle x) {
  return each([](Vec v) { return lowest(Vec{} + 14.0f, v); }, BundleMath::magnitude(x));
}

// Phi(-a). The exponent is a minimax fit, which leaves a * Phi(-a) within 3e-8 before rounding.
SCAN_INLINE Bundle normal_tail(Bundle a) {
  Bundle p = a * -1.716770104e-06f + 2.676460009e-05f;
  p = p * a - 1.304030983e-04f;
  p = p * a - 2.602826783e-04f;
  p = p * a + 7.207484458e-03f;
  p = p * a - 5.258221420e-02f;
  p = p * a - 4.591850451e-01f;
  p = p * a - 1.151107196e+00f;
  return BundleMath::exp2(p * a - 1.0f);
}

// x * Phi(x)
SCAN_INLINE Bundle gelu(Bundle x) {
  const Bundle a = bounded_magnitude(x);
  return each([](Vec v) { return highest(v, Vec{}); }, x) - a * normal_tail(a);
}

// Phi(x) + x * phi(x)
SCAN_INLINE Bundle gelu_slope(Bundle x) {
  const Bundle a = bounded_magnitude(x);
  const Bundle density = BundleMath::exp2(a * a * (-0.5f * scan::kLog2E)) * 0.3989422804f;
  const Bundle below = normal_tail(a) - a * density;
  return BundleMath::where_positive(x, below * -1.0f + 1.0f, below);
}

struct Range {
  int64_t first, stop;
};

// What becomes of a linear layer's result.
enum class Finish { kSet, kAdd, kGelu };

// Feature f of vector v is at [f * kVectors + v].
template <int kVectors>
struct Panel {
  static constexpr int vectors = kVectors;
  int64_t first_token, tokens;  // lanes past the last token repeat it

  // From a (tokens, width) matrix. `features` starts at a multiple of kLanes, as in `write`.
  void read(const float* matrix, int64_t width, Range features, Vec* panel) const {
    const float* const first = matrix + first_token * width;
    // A hardware prefetcher follows rows, but the squares cut across them.
    for (int64_t i = 0; i < smaller(tokens, kVectors * kLanes); ++i)
      for (int64_t f = features.first; f < features.stop; f += kLineChannels)
        __builtin_prefetch(first + i * width + f, 0, 2);
    gather([=](int64_t token) { return first + token * width; }, features, panel);
  }

  // From the rows that row_of(0), row_of(1) and so on point at.
  template <class RowOf>
  __attribute__((noinline)) void gather(RowOf row_of, Range features, Vec* panel) const {
    for (int64_t v = 0, count = tokens; v < kVectors; ++v) {
      const int64_t first = smaller(v * kLanes, count - 1);
      for (int64_t f = features.first; f < features.stop; f += kLanes)
        transpose([&](int i) { return row_of(first + i) + f; }, count - first, features.stop - f,
                  [&](int i, Vec row) { panel[(f + i) * kVectors + v] = row; });
    }
  }

  __attribute__((noinline)) void write(const Vec* panel, Range features, float* matrix,
                                       int64_t width) const {
    matrix += first_token * width;
    for (int64_t v = 0, count = tokens; v < kVectors; ++v)
      for (int64_t f = features.first; f < features.stop; f += kLanes) {
        const Lanes lanes(features.stop - f);
        transpose([&](int i) { return (const float*)(panel + (f + i) * kVectors + v); },
                  features.stop - f, count - v * kLanes,
                  [&](int i, Vec row) { lanes.store(matrix + (v * kLanes + i) * width + f, row); });
      }
  }

  // LayerNorm over `width` features, of which those in `features` are written.
  static void normalise(const Vec* x, int64_t width, const Norm& norm, Range features, Vec* y) {
    const float *weight = norm.weight, *bias = norm.bias, epsilon = norm.epsilon;
    Vec mean[kVectors] = {}, scale[kVectors] = {};
    for (int64_t f = 0; f < width; ++f)
      for (int v = 0; v < kVectors; ++v) mean[v] += x[f * kVectors + v];
    for (int v = 0; v < kVectors; ++v) mean[v] /= (float)width;
    for (int64_t f = 0; f < width; ++f)
      for (int v = 0; v < kVectors; ++v) {
        const Vec centred = x[f * kVectors + v] - mean[v];
        scale[v] += centred * centred;
      }
    for (int v = 0; v < kVectors; ++v)
      for (int i = 0; i < kLanes; ++i) scale[v][i] = 1.0f / sqrtf(scale[v][i] / width + epsilon);
    for (int64_t f = features.first; f < features.stop; ++f)
      for (int v = 0; v < kVectors; ++v)
        y[f * kVectors + v] = (x[f * kVectors + v] - mean[v]) * scale[v] * weight[f] + bias[f];
  }

  template <Finish kFinish>
  static void multiply(const Linear& layer, const Vec* x, Range outputs, Vec* y) {
    for (int64_t first = outputs.first; first < outputs.stop; first += kOutputRows) {
      const float* rows[kOutputRows];
      for (int r = 0; r < kOutputRows; ++r)
        rows[r] = layer.weight + smaller(first + r, outputs.stop - 1) * layer.inputs;
      Vec sums[kOutputRows][kVectors];
      products(x, layer.inputs, rows, sums);
      for (int64_t f = first; f < smaller(first + kOutputRows, outputs.stop); ++f)
        for (int v = 0; v < kVectors; ++v) {
          const Vec sum = layer.bias ? sums[f - first][v] + layer.bias[f] : sums[f - first][v];
          y[f * kVectors + v] = kFinish == Finish::kAdd ? y[f * kVectors + v] + sum : sum;
        }
    }
    if (kFinish == Finish::kGelu) activate(y, outputs);
  }

  static void activate(Vec* x, Range features) {
    Vec *next = x + features.first * kVectors, *const end = x + features.stop * kVectors;
    for (; end - next >= kBundle; next += kBundle) gelu(Bundle::of(next)).store(next);
    for (; next < end; ++next) *next = gelu(Bundle::all(*next)).a;
  }

 private:
  __attribute__((noinline)) static void products(const Vec* x, int64_t inputs,
                                                 const float* const* given,
                                                 Vec (*result)[kVectors]) {
    const float* rows[kOutputRows];
    for (int r = 0; r < kOutputRows; ++r) rows[r] = given[r];
    // The next rows usually follow these, and are too short for a hardware prefetcher.
    uintptr_t ahead = (uintptr_t)(rows[kOutputRows - 1] + inputs);
    for (int64_t k = 0; k < inputs;) {
      const bool is_first = k == 0;
      const int64_t stop = smaller(k + kSummedInputs, inputs);
      Vec sums[kOutputRows][kVectors] = {};
      for (; k < stop; ++k, x += kVectors, ahead += kOutputRows * sizeof(float)) {
        __builtin_prefetch((const void*)ahead, 0, 2);
#pragma GCC unroll 8
        for (int r = 0; r < kOutputRows; ++r)
#pragma GCC unroll 3
          for (int v = 0; v < kVectors; ++v) sums[r][v] += x[v] * rows[r][k];
      }
#pragma GCC unroll 8
      for (int r = 0; r < kOutputRows; ++r)
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v)
          result[r][v] = is_first ? sums[r][v] : result[r][v] + sums[r][v];
    }
  }
};

}  // namespace
