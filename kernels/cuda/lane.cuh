// A thread's place in the problem, and the parameters of its two channels.
#pragma once

#include "plan.cuh"

namespace {

// Two threads, one on each side, fetch each step of a team's tile.
SCAN_INLINE unsigned own_team() { return threadIdx.x / kTeamSize; }
SCAN_INLINE unsigned own_step() { return threadIdx.x % kTeamSize / 2; }
SCAN_INLINE unsigned own_side() { return threadIdx.x % 2; }

// A thread's two channels of each token.
template <class Stored>
struct TokenRows {
  char* first;
  uint32_t row_bytes;  // 32 bits by 32 make an address in one instruction

  SCAN_METHOD Stored& operator[](unsigned token) const {
    return *(Stored*)(first + (uint64_t)token * row_bytes);
  }
};

template <class Band>
struct Lane {
  int chunk;  // that this block works on
  int route, first_state;
  int team_channel;  // the team's first one
  int64_t image, warp;
  int64_t plane_offset;  // of these channels of token 0, in Workspace::planes

  // Threads past the last channel, state or team compute on padding, so that whole warps
  // reach every barrier and shuffle.
  int team_channels, team_states;
  bool has_channels;

  Pair rate[Band::kDecays] = {}, bias = {}, skip = {};

  // Blocks run image by image, so that the routes find each other's u in the L2 cache.
  SCAN_METHOD Lane(const Job& job, unsigned chunks) {
    const ScanProblem& p = job.p;
    const unsigned image_warps = job.plan.image_warps, track_teams = job.plan.track_teams;
    const unsigned image_warp = blockIdx.x % image_warps, stretch = blockIdx.x / image_warps;
    chunk = stretch % chunks;
    image = stretch / chunks;
    warp = image * image_warps + image_warp;

    const unsigned team = 2 * image_warp + threadIdx.x / kTeamSize;
    const unsigned track = team / track_teams;
    route = track % (unsigned)p.routes;
    first_state = track / (unsigned)p.routes * Band::kStates;
    team_channel = team % track_teams * kTeamChannels;
    team_states = track < job.plan.tracks ? (int)p.states - first_state : 0;
    team_channels = team_states > 0 ? (int)p.channels - team_channel : 0;

    const int channel = team_channel + threadIdx.x % kTeamSize * 2;
    has_channels = channel - team_channel < team_channels;
    plane_offset = track * job.plan.plane_pairs + (image * p.length * p.channels + channel) / 2;
    if (has_channels) load_parameters(p, route * p.channels + channel);
  }

  // This thread's element of row 0 in entry `entry` of a workspace array with `Rows` rows.
  // Further rows follow at a distance of kWarpSize.
  template <int Rows>
  SCAN_METHOD Pair* rows(const Job& job, Pair* array, int64_t entry) const {
    return array + (entry * job.plan.warps + warp) * (Rows * kWarpSize) + threadIdx.x;
  }

  template <int Rows>
  SCAN_METHOD void load(const Job& job, Pair* array, int64_t entry, Pair (&values)[Rows]) const {
    const Pair* first = rows<Rows>(job, array, entry);
#pragma unroll
    for (int row = 0; row < Rows; ++row) values[row] = first[row * kWarpSize];
  }

  template <int Rows>
  SCAN_METHOD void store(const Job& job, Pair* array, int64_t entry,
                         const Pair (&values)[Rows]) const {
    Pair* first = rows<Rows>(job, array, entry);
#pragma unroll
    for (int row = 0; row < Rows; ++row) first[row * kWarpSize] = values[row];
  }

  // This thread's part of an array that is laid out as Workspace::planes.
  template <class Stored>
  SCAN_METHOD TokenRows<Stored> plane(const Job& job, Stored* planes) const {
    return {(char*)(planes + plane_offset),
            (uint32_t)job.p.channels * (uint32_t)(sizeof(Stored) / 2)};
  }

 private:
  SCAN_METHOD void load_parameters(const ScanProblem& p, int64_t at) {
    bias = {p.delta_bias[at], p.delta_bias[at + 1]};
    if (first_state == 0) skip = {p.D[at], p.D[at + 1]};
    const float* rates = p.A + at * p.decays + (Band::kDecays == 1 ? 0 : first_state);
#pragma unroll
    for (int d = 0; d < Band::kDecays; ++d)
      if (d < team_states) rate[d] = {rates[d], rates[p.decays + d]};
  }
};

// What one step does to the states of a thread.
template <class Band>
struct Step {
  scan::StepSize<Pair> size;
  Pair drive, decay[Band::kDecays];

  Step() = default;

  SCAN_METHOD Step(const Lane<Band>& lane, Pair u, Pair delta)
      : size(scan::step_size<PairMath>(delta + lane.bias)), drive(size.value * u) {
#pragma unroll
    for (int d = 0; d < Band::kDecays; ++d)
      decay[d] = scan::decay<DecayMath>(size.value, lane.rate[d]);
  }

  SCAN_METHOD void advance(const Pair* before, const float* B, Pair* after) const {
#pragma unroll
    for (int n = 0; n < Band::kStates; ++n)
      after[n] = scan::advance(before[n], decay[Band::decay_of(n)], drive, B[n]);
  }
};

}  // namespace
