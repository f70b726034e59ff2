// The mixer's kernels before and after the scan: the rotation, and the merge with the norm.
#pragma once

#include "sums.cuh"

namespace {

template <class Format>
SCAN_INLINE float element(const void* tensor, int64_t at) {
  if constexpr (sizeof(typename Format::Stored) == sizeof(Pair))
    return ((const float*)tensor)[at];
  else
    return Format::widen(((const uint16_t*)tensor)[at]).x;
}

// `projected` as aligned float32 rows, with B and C rotated. A thread takes two floats.
// Rotating here does once what every team of a route would otherwise repeat.
template <class Format>
__global__ void __launch_bounds__(kSumThreads) stage_projections(const Job job) {
  const ScanProblem& p = job.p;
  const unsigned row_pairs = job.plan.staged_width / 2;
  const int64_t at = thread_in_grid(), row = at / row_pairs, image_rows = p.length * p.routes;
  if (row >= p.batch * image_rows) return;
  const int rank = p.rank, states = p.states, column = 2 * (at - row * row_pairs);
  const int factor = column - job.plan.staged_rank;
  const int first = factor < 0 ? column : rank + factor, width = rank + 2 * states;
  float values[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool exists = first + i < (factor < 0 ? rank : width);
    values[i] = exists ? element<Format>(p.projected, row * width + first + i) : 0;
  }
  if (p.phases && factor >= 0) {
    const float* phase = p.phases + row % image_rows * states + factor % states;
    scan::rotate(values, phase[0], phase[1], values);
  }
  job.work.staged[at] = {values[0], values[1]};
}

constexpr int kNormWarps = 4;
static_assert(kNormWarps * kMostNormChannels * sizeof(float) <= 48 * 1024);

struct Merge {
  Job job;
  void* y;
};

// Adds up the tracks, and normalises over the channels. A warp takes one token.
template <class Format>
__global__ void __launch_bounds__(kNormWarps* kWarpSize) merge_and_normalise(const Merge merge) {
  const Job& job = merge.job;
  const ScanProblem& p = job.p;
  const int64_t tokens = p.batch * p.length, token = thread_in_grid() / kWarpSize;
  if (token >= tokens) return;
  const int pairs = p.channels / 2, lane = threadIdx.x % kWarpSize;
  Pair* sums = (Pair*)shared_memory + threadIdx.x / kWarpSize * pairs;  // each has one owner

  float total = 0, squares = 0;
  for (int at = lane; at < pairs; at += kWarpSize) {
    Pair sum = {};
#pragma unroll 4
    for (int track = 0; track < (int)job.plan.tracks; ++track)
      sum += job.work.planes[track * job.plan.plane_pairs + token * pairs + at];
    sums[at] = sum;
    if (p.sums) ((Pair*)p.sums)[token * pairs + at] = sum;
    total += sum.x + sum.y;
  }
  const float share = 1.0f / (2 * pairs), mean = sum_over_warp(total) * share;
  for (int at = lane; at < pairs; at += kWarpSize) squares += dot(sums[at] - mean, sums[at] - mean);
  const float scale = 1.0f / sqrtf(sum_over_warp(squares) * share + (float)p.norm_epsilon);

  for (int at = lane; at < pairs; at += kWarpSize) {
    const Pair weight = {p.norm_weight[2 * at], p.norm_weight[2 * at + 1]};
    const Pair bias = {p.norm_bias[2 * at], p.norm_bias[2 * at + 1]};
    ((typename Format::Stored*)merge.y)[token * pairs + at] =
        Format::narrow((sums[at] - mean) * scale * weight + bias);
  }
  if (p.moments && lane == 0) p.moments[token] = mean, p.moments[tokens + token] = scale;
}

}  // namespace
