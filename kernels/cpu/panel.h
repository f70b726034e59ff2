// Layers on a panel: up to three vectors of tokens, held as (features, tokens).
//
// With the tokens in the lanes, a linear layer broadcasts each weight from where PyTorch keeps it.
// A BLAS repacks the weights on every call, which at one image costs a fifth of the product.
#pragma once

#include <math.h>

#include "bundle.h"
#include "tiling.h"

namespace {

constexpr int kPanelVectors = 3;
constexpr int kOutputRows = kLanes == 16 ? 8 : 4;  // with 3 vectors, 3/4 of the registers
constexpr int kSummedInputs = 192;  // summed apart, which keeps rounding errors as small as a BLAS's

SCAN_INLINE Bundle bounded_magnitude(Bundle x) {
  return each([](Vec v) -> Vec { return v > 14.0f ? Vec{} + 14.0f : v; }, BundleMath::magnitude(x));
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
  return BundleMath::where_positive(x, x, Bundle{}) - a * normal_tail(a);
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

// Feature f of vector v is at [f * kVectors + v].
template <int kVectors>
struct Panel {
  int64_t first_token, tokens;  // lanes past the last token hold zeros on entry

  // From a (tokens, width) matrix. `features` starts at a multiple of kLanes, as in `write`.
  void read(const float* matrix, int64_t width, Range features, Vec* panel) const {
    for_each_square(features, [&](int64_t f, int64_t count, int v, int64_t token, int64_t rows) {
      Vec square[kLanes];
      for (int i = 0; i < kLanes; ++i)
        square[i] = i < rows ? Lanes(count).load(matrix + (token + i) * width + f) : Vec{};
      transpose(square);
      for (int i = 0; i < kLanes; ++i)
        if (i < count) panel[(f + i) * kVectors + v] = square[i];
    });
  }

  void write(const Vec* panel, Range features, float* matrix, int64_t width) const {
    for_each_square(features, [&](int64_t f, int64_t count, int v, int64_t token, int64_t rows) {
      Vec square[kLanes];
      for (int i = 0; i < kLanes; ++i) square[i] = i < count ? panel[(f + i) * kVectors + v] : Vec{};
      transpose(square);
      for (int i = 0; i < kLanes; ++i)
        if (i < rows) Lanes(count).store(matrix + (token + i) * width + f, square[i]);
    });
  }

  // LayerNorm over `width` features, of which those in `features` are written.
  static void normalise(const Vec* x, int64_t width, const float* weight, const float* bias,
                        float epsilon, Range features, Vec* y) {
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

  // Calls emit(output, sums) with the product of x and row_of(output), which has `inputs` floats.
  template <class RowOf, class Emit>
  static void multiply(const Vec* x, int64_t inputs, RowOf row_of, Range outputs, Emit emit) {
    for (int64_t first = outputs.first; first < outputs.stop; first += kOutputRows) {
      const float* rows[kOutputRows];
      for (int r = 0; r < kOutputRows; ++r) rows[r] = row_of(smaller(first + r, outputs.stop - 1));
      Vec sums[kOutputRows][kVectors];
      products(x, inputs, rows, sums);
      for (int r = 0; r < smaller(kOutputRows, outputs.stop - first); ++r) emit(first + r, sums[r]);
    }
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

  // Calls visit(first feature, features, vector, first token, tokens).
  template <class Visit>
  ALWAYS_INLINE void for_each_square(Range features, Visit visit) const {
    for (int v = 0; v < kVectors; ++v)
      for (int64_t f = features.first; f < features.stop; f += kLanes)
        visit(f, features.stop - f, v, first_token + v * kLanes, tokens - v * kLanes);
  }
};

}  // namespace
