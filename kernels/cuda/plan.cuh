// How a problem is divided among warps, and how its workspace is laid out.
//
//   band   the states that one thread holds; a larger state size is cut into several bands
//   track  one band along one route
//   team   16 threads that take 32 channels of one image along one track
//   tile   the 8 steps that a team fetches at a time
//
// A block is one warp of two teams. Half a warp, rather than a whole one, wastes no thread on
// the 96 channels of the longest sequences.
#pragma once

#include <algorithm>

#include "pair.cuh"
#include "scan_interface.h"

extern __shared__ __align__(16) unsigned char shared_memory[];

namespace {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kWarpChannels = 2 * kWarpSize;
constexpr int kTeamSize = 16;
constexpr int kTeamChannels = 2 * kTeamSize;
constexpr int kTileSteps = 8;
constexpr int kCopyBytes = 16;  // rows of u, delta and dy are fetched in pieces of this size

// The band of the backward pass must fit in registers once for each step of a tile.
constexpr int kChannelDecayBand = 6;
constexpr int kStateDecayBand = 4;

// Warps for each multiprocessor. Chunks cost a second pass over the inputs, so one warp for
// each scheduler is enough to go without them. Otherwise they should give about two waves.
constexpr int kSinglePassWarps = 4;
constexpr int kChunkedWarps = 40;
constexpr int kShortestChunk = 32;  // below this, the states outweigh the inputs

// The mixer's fusions keep this much in shared memory. mmfractal/ops/cuda.py repeats both.
constexpr int kMostRank = 48, kMostNormChannels = 2048;

// Blocks to fit on a multiprocessor, which leaves a thread 168 or 255 registers.
constexpr int kManyBlocks = 12, kFewBlocks = 8;

template <int States, int Decays>
struct BandShape {
  static constexpr int kStates = States, kDecays = Decays;
  SCAN_INLINE int decay_of(int state) { return Decays == 1 ? 0 : state; }
};

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Plan {
  int band_states, band_decays;
  int64_t bands, tracks;
  int64_t track_teams, image_warps, warps;
  int64_t plane_pairs;  // half the elements of y
  bool single_pass;     // forward only
  // With the mixer's fusions, the floats in a row of Workspace::staged and in its low-rank part.
  // Both are whole copies.
  int staged_width, staged_rank;

  explicit Plan(const ScanProblem& p) {
    band_states = p.decays > 1 ? kStateDecayBand : p.states > 1 ? kChannelDecayBand : 1;
    band_decays = p.decays > 1 ? band_states : 1;
    bands = ceil_div(p.states, band_states);
    tracks = bands * p.routes;
    track_teams = ceil_div(p.channels, kTeamChannels);
    image_warps = ceil_div(tracks * track_teams, 2);
    warps = p.batch * image_warps;
    plane_pairs = p.batch * p.length * p.channels / 2;
    single_pass = warps >= kSinglePassWarps * p.multiprocessors || p.length <= kShortestChunk;
    staged_rank = 4 * ceil_div(p.rank, 4);
    staged_width = p.rank ? staged_rank + 4 * ceil_div(2 * p.states, 4) : 0;
  }

  int64_t chunk_length(const ScanProblem& p) const {
    const int64_t chunks = std::max<int64_t>(1, ceil_div(kChunkedWarps * p.multiprocessors, warps));
    return std::max<int64_t>(kShortestChunk, kTileSteps * ceil_div(p.length, kTileSteps * chunks));
  }
};

// The carry pass has a block for every 32 floats of a chunk's states.
__host__ __device__ inline int64_t carry_blocks(const Plan& plan) {
  return plan.warps * plan.band_states * 2;
}

// Arrays marked [index] are laid out as (index, warp, row, lane), with the rows given here.
struct Workspace {
  Pair* planes = nullptr;  // (tracks, batch, length, channels): each track's share of y or du
  Pair* staged = nullptr;  // (batch, length, routes, staged_width): `projected`, rotated
  Pair* slots = nullptr;   // [slot] states: those at the sources of FHSC edges

  // [chunk] states. First what the chunk adds to the state, then the state that enters it.
  Pair* states = nullptr;
  Pair* log_decays = nullptr;  // [chunk] decays: log2 of the decay over the whole chunk
  Pair *group_states = nullptr, *group_log_decays = nullptr;  // [group] states

  // [chunk] states. First what the chunk's outputs add to the gradient of its entering state,
  // then the gradient that later steps send to its last state.
  Pair* grad_states = nullptr;
  Pair* grad_slots = nullptr;      // [slot] states
  Pair* checkpoints = nullptr;     // [tile] states, sum of steps: both since the chunk's start
  Pair* parameter_sums = nullptr;  // [chunk] decays, D, delta_bias
  Pair* delta_planes = nullptr;    // as `planes`, for d(delta); only with several bands
  float* factor_sums = nullptr;    // (batch, team, states, length, {dB, dC})
  float* gamma_sums = nullptr;     // one for each block of the carry pass

  int64_t bytes = 0;

  // With a null `memory`, only `bytes` is of use.
  Workspace(const ScanProblem& p, const Plan& plan, bool backward, void* memory) {
    constexpr int64_t kAlignment = 256;
    const uintptr_t base = ceil_div((uintptr_t)memory, kAlignment) * kAlignment;
    auto take = [&](int64_t pairs) {
      Pair* array = (Pair*)(base + bytes);
      bytes += ceil_div(pairs * sizeof(Pair), kAlignment) * kAlignment;
      return array;
    };
    const int64_t row = plan.warps * kWarpSize, band = row * plan.band_states;
    planes = take(plan.tracks * plan.plane_pairs);
    staged = take(p.batch * p.length * p.routes * plan.staged_width / 2);
    slots = take(p.slot_count * band);
    if (backward || !plan.single_pass) {
      states = take(p.chunk_count * band);
      log_decays = take(p.chunk_count * row * plan.band_decays);
      group_states = take(p.group_count * band);
      group_log_decays = take(p.group_count * band);
    }
    if (backward) {
      grad_states = take(p.chunk_count * band);
      grad_slots = take(p.slot_count * band);
      checkpoints = take((p.length / kTileSteps + p.chunk_count) * (band + row));
      parameter_sums = take(p.chunk_count * row * (plan.band_decays + 2));
      if (plan.bands > 1) delta_planes = take(plan.tracks * plan.plane_pairs);
      factor_sums = (float*)take(2 * plan.warps * plan.band_states * p.length);
      gamma_sums = (float*)take(carry_blocks(plan) / 2);
    }
    bytes += kAlignment;
  }
};

// The one argument of every kernel but `sum_planes`.
struct Job {
  ScanProblem p;
  Plan plan;
  Workspace work;
  ScanGradients grad;
};

}  // namespace
