// The sums that span blocks. Each has one owner and a fixed order, so none needs an atomic.
#pragma once

#include "carry.cuh"

namespace {

constexpr int kSumThreads = 256;

SCAN_INLINE int64_t thread_in_grid() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

template <class Stored>
struct alignas(2 * sizeof(Stored)) Quad {
  Stored low, high;
};

struct PlaneSum {
  const Pair* planes;
  int64_t count, quads;  // of planes; in each
  void* total;
};

// y or du from the tracks, or d(delta) from the bands. A thread takes four channels.
template <class Format>
__global__ void __launch_bounds__(kSumThreads) sum_planes(const PlaneSum job) {
  const int64_t at = thread_in_grid();
  if (at >= job.quads) return;
  Pair low = {}, high = {};
#pragma unroll 4
  for (int plane = 0; plane < (int)job.count; ++plane) {
    const Quad<Pair> share = ((const Quad<Pair>*)job.planes)[plane * job.quads + at];
    low += share.low;
    high += share.high;
  }
  ((Quad<typename Format::Stored>*)job.total)[at] = {Format::narrow(low), Format::narrow(high)};
}

// dB and dC from the teams, put back in grid order. A thread takes one band of one of them.
__global__ void __launch_bounds__(kSumThreads) sum_factors(const Job job) {
  const ScanProblem& p = job.p;
  const Plan& plan = job.plan;
  const int64_t row_length = 2 * p.length;
  const int64_t column = thread_in_grid() % row_length, row = thread_in_grid() / row_length;
  const int64_t track = row % plan.tracks, image = row / plan.tracks;
  if (image >= p.batch) return;
  const int64_t route = track % p.routes, first_state = track / p.routes * plan.band_states;

  constexpr int kWidestBand = kChannelDecayBand;
  static_assert(kWidestBand >= kStateDecayBand);
  const int states = min((int)(p.states - first_state), plan.band_states);
  const int64_t first_team = 2 * image * plan.image_warps + track * plan.track_teams;
  float sums[kWidestBand] = {};
  for (int64_t team = first_team; team < first_team + plan.track_teams; ++team) {
    const float* shares = job.work.factor_sums + team * plan.band_states * row_length + column;
#pragma unroll
    for (int n = 0; n < kWidestBand; ++n)
      if (n < states) sums[n] += shares[n * row_length];
  }

  const int64_t place = p.order[route * p.length + column / 2], token = image * p.length + place;
  if (p.rank && p.phases) {
    const float* phases = p.phases + (place * p.routes + route) * p.states + first_state;
#pragma unroll
    for (int n = 0; n < kWidestBand; n += 2)
      if (n < states) scan::rotate(sums + n, phases[n], -phases[n + 1], sums + n);
  }
  float* total = (column % 2 ? job.grad.C : job.grad.B) + (token * p.routes + route) * p.states;
#pragma unroll
  for (int n = 0; n < kWidestBand; ++n)
    if (n < states) total[first_state + n] = sums[n];
}

constexpr int kParameterWarps = 16;
constexpr int kParameterThreads = kParameterWarps * kWarpSize;

// Sums each lane's values over the block's warps. Only the first warp gets the result.
SCAN_INLINE float sum_over_warps(float value) {
  float* values = (float*)shared_memory;
  values[threadIdx.x] = value;
  __syncthreads();  // every warp has left its share
  if (threadIdx.x < kWarpSize)
    for (int warp = 1; warp < kParameterWarps; ++warp)
      value += values[warp * kWarpSize + threadIdx.x];
  return value;
}

SCAN_INLINE void sum_gamma(const Job& job) {
  float sum = 0;
  for (int64_t at = threadIdx.x; at < carry_blocks(job.plan); at += kParameterThreads)
    sum += job.work.gamma_sums[at];
  sum = sum_over_warp(sum_over_warps(sum));
  if (threadIdx.x == 0) *job.grad.gamma = sum;
}

// dA, dD and d(delta_bias) from the images, chunks and bands. A block takes 32 channels of one
// route and one parameter. One more block, the last, takes d(gamma).
__global__ void __launch_bounds__(kParameterThreads) sum_parameters(const Job job) {
  if (blockIdx.x == gridDim.x - 1) return sum_gamma(job);
  const ScanProblem& p = job.p;
  const Plan& plan = job.plan;
  const int team = blockIdx.x % (unsigned)plan.track_teams;
  const int route = blockIdx.x / (unsigned)plan.track_teams % (unsigned)p.routes;
  const int parameter = blockIdx.x / (unsigned)plan.track_teams / (unsigned)p.routes;
  const int lane = threadIdx.x % kWarpSize;

  // A rate that belongs to one state is found in one band, and everything else in all.
  const bool is_rate = parameter < p.decays, in_one_band = is_rate && p.decays > 1;
  const int rows = plan.band_decays + 2;
  const int row = is_rate ? parameter % plan.band_decays : plan.band_decays + parameter - p.decays;
  const int first_band = in_one_band ? parameter / plan.band_decays : 0;
  const int stop_band = in_one_band ? first_band + 1 : plan.bands;

  float sum = 0;
  for (int band = first_band; band < stop_band; ++band) {
    const int64_t image_team = (band * p.routes + route) * plan.track_teams + team;
    const float* shares = (const float*)job.work.parameter_sums +
                          (image_team / 2 * rows + row) * kWarpChannels +
                          image_team % 2 * kTeamChannels + lane;
#pragma unroll 4
    for (int64_t at = threadIdx.x / kWarpSize; at < p.chunk_count * p.batch; at += kParameterWarps)
      sum += shares[at * plan.image_warps * rows * kWarpChannels];
  }
  sum = sum_over_warps(sum);

  const int channel = team * kTeamChannels + lane;
  if (threadIdx.x >= kWarpSize || channel >= p.channels) return;
  const int64_t at = route * p.channels + channel;
  if (is_rate)
    job.grad.A[at * p.decays + parameter] = sum;
  else
    (parameter == p.decays ? job.grad.D : job.grad.delta_bias)[at] = sum;
}

}  // namespace
