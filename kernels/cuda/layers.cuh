// The layers between a block's matrix products, for inference.
#pragma once

#include "fusions.cuh"
#include "layer_interface.h"

namespace {

SCAN_INLINE float gelu(float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); }

// A warp takes one token.
template <class Format>
__global__ void __launch_bounds__(kNormWarps* kWarpSize) add_and_normalise(const NormProblem p) {
  using Stored = typename Format::Stored;
  const int64_t token = thread_in_grid() / kWarpSize;
  if (token >= p.tokens) return;
  const int pairs = p.channels / 2, lane = threadIdx.x % kWarpSize;
  const int64_t first = token * pairs;
  Pair* sums = (Pair*)shared_memory + threadIdx.x / kWarpSize * pairs;  // each has one owner

  float total = 0, squares = 0;
  for (int at = lane; at < pairs; at += kWarpSize) {
    Pair sum = p.residual ? ((const Pair*)p.residual)[first + at] : Pair{};
    if (p.branch) sum += Format::widen(((const Stored*)p.branch)[first + at]);
    if (p.shift) sum += ((const Pair*)p.shift)[at];
    if (p.residual && p.branch) ((Pair*)p.residual)[first + at] = sum;
    sums[at] = sum;
    total += sum.x + sum.y;
  }
  const float share = 1.0f / (2 * pairs), mean = sum_over_warp(total) * share;
  for (int at = lane; at < pairs; at += kWarpSize) squares += dot(sums[at] - mean, sums[at] - mean);
  const float scale = 1.0f / sqrtf(sum_over_warp(squares) * share + (float)p.epsilon);

  for (int at = lane; at < pairs; at += kWarpSize) {
    Pair y = (sums[at] - mean) * scale * ((const Pair*)p.weight)[at] + ((const Pair*)p.bias)[at];
    if (p.takes_gelu) y = {gelu(y.x), gelu(y.y)};
    if (p.is_y_wide)
      ((Pair*)p.y)[first + at] = y;
    else
      ((Stored*)p.y)[first + at] = Format::narrow(y);
  }
}

constexpr int kFilterPixels = 4;

__host__ __device__ inline int64_t filter_threads(const FilterProblem& p) {
  return p.batch * p.height * ceil_div(p.width, kFilterPixels) * (p.channels / 2);
}

// A thread takes two channels of four neighbouring pixels, which share most of their inputs.
template <class Format>
__global__ void __launch_bounds__(kSumThreads) filter_and_gate(const FilterProblem p) {
  using Stored = typename Format::Stored;
  if (thread_in_grid() >= filter_threads(p)) return;
  const unsigned at = thread_in_grid(), pairs = p.channels / 2, runs = ceil_div(p.width, kFilterPixels);
  const int height = p.height, width = p.width;
  const int pair = at % pairs, left = at / pairs % runs * kFilterPixels, row = at / pairs / runs;
  const int64_t first = ((int64_t)row * width + left) * pairs + pair;

  Pair sums[kFilterPixels] = {};
#pragma unroll
  for (int dy = -1; dy <= 1; ++dy) {
    if (row % height + dy < 0 || row % height + dy >= height) continue;
    Pair inputs[kFilterPixels + 2];
#pragma unroll
    for (int dx = -1; dx <= kFilterPixels; ++dx) {
      const int64_t source = first + ((int64_t)dy * width + dx) * pairs;
      const bool inside = left + dx >= 0 && left + dx < width;
      inputs[dx + 1] = inside ? Format::widen(((const Stored*)p.x)[source]) : Pair{};
    }
#pragma unroll
    for (int tap = 0; tap < 3; ++tap) {
      const Pair weight = ((const Pair*)p.taps)[(3 * (dy + 1) + tap) * pairs + pair];
#pragma unroll
      for (int i = 0; i < kFilterPixels; ++i) sums[i] += inputs[i + tap] * weight;
    }
  }
#pragma unroll
  for (int i = 0; i < kFilterPixels; ++i) {
    const Pair gate = PairMath::reciprocal(PairMath::exp2(sums[i] * -scan::kLog2E) + 1.0f);
    if (left + i < width) ((Stored*)p.y)[first + i * pairs] = Format::narrow(sums[i] * gate);
  }
}

}  // namespace
