// The gather along a route: asynchronous copies into a ring of tiles in shared memory.
//
// Whatever lies past the last step, channel or state is staged as delta = -inf and zeros. Such
// a step has size 0 and decay 1, so it changes nothing, and the arithmetic needs no masks.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "lane.cuh"

namespace {

enum class Pass { kSummary, kOutput, kGradientSummary, kGradients };

// Two threads fetch each step of a team's tile.
SCAN_INLINE int step_of_lane(int lane) { return lane % kTeamSize / 2; }
SCAN_INLINE int side_of_lane(int lane) { return lane % 2; }

// One value for each step and channel.
template <class Format, bool Present = true>
struct alignas(kCopyBytes) ChannelRows {
  using Stored = typename Format::Stored;
  static constexpr int kPiecePairs = kCopyBytes / sizeof(Stored);

  // The padding spreads the copies of four steps over all the banks.
  Stored values[kTileSteps][kWarpSize + 2 * kPiecePairs];

  SCAN_METHOD Pair read(int t) const { return Format::widen(values[t][threadIdx.x]); }

  // The first `channels` from element `offset` of `tensor`, and `padding` for the others.
  SCAN_METHOD void fetch(const void* tensor, int64_t offset, int channels, uint32_t padding) {
    const int lane = threadIdx.x;
    Stored* row = values[step_of_lane(lane)] + lane / kTeamSize * kTeamSize;
#pragma unroll
    for (int piece = 0; piece < kTeamSize / kPiecePairs; piece += 2) {
      const int pair = (piece + side_of_lane(lane)) * kPiecePairs;
      if (2 * pair < channels)
        __pipeline_memcpy_async(row + pair, (const Stored*)tensor + (offset >> 1) + pair, kCopyBytes);
      else
        *(uint4*)(row + pair) = {padding, padding, padding, padding};
    }
  }
};

template <class Format>
struct ChannelRows<Format, false> {};

template <int States>
struct alignas(States == 1 ? 8 : 16) Factors {
  float B[States], C[States];
};

// The states at the start of a tile, and the sum of the steps that led to them.
template <int States, bool Present>
struct Checkpoint {
  Pair rows[States + 1][kWarpSize];
};

template <int States>
struct Checkpoint<States, false> {};

template <class Format, class Band, Pass pass>
struct Tile {
  static constexpr bool kBackward = pass == Pass::kGradientSummary || pass == Pass::kGradients;
  // A tile of gradients takes long enough to hide the next one's fetch by itself.
  static constexpr int kRing = pass == Pass::kGradients ? 2 : 3;

  ChannelRows<Format> u, delta;
  ChannelRows<typename Format::Output, kBackward> grad_y;
  Factors<Band::kStates> team_factors[kTileSteps][2];
  alignas(16) int32_t team_tokens[2][kTileSteps];
  Checkpoint<Band::kStates, pass == Pass::kGradients> checkpoint;

  SCAN_METHOD int token(int t) const { return team_tokens[threadIdx.x / kTeamSize][t]; }
  SCAN_METHOD Factors<Band::kStates> factors(int t) const {
    return team_factors[t][threadIdx.x / kTeamSize];
  }
  SCAN_METHOD Step<Band> step(const Lane<Band>& lane, int t) const {
    return {lane, u.read(t), delta.read(t)};
  }

  // Starts this thread's copies. A negative `token` stands for a step of padding.
  SCAN_METHOD void fetch(const Job& job, const Lane<Band>& lane, int token) {
    const ScanProblem& p = job.p;
    auto routed = [&](const RoutedTensor& x) {
      return lane.image * x.batch_stride + lane.route * x.route_stride + token * x.token_stride;
    };
    const int channels = token < 0 ? 0 : lane.team_channels;
    const int64_t in_grid = (lane.image * p.length + token) * p.channels + lane.team_channel;
    u.fetch(p.u, in_grid, channels, 0);
    delta.fetch(p.delta.data, routed(p.delta) + lane.team_channel, channels, Format::kMinusInfinity);
    if constexpr (kBackward) grad_y.fetch(job.grad.y, in_grid, channels, 0);

    const int t = step_of_lane(lane.index), side = side_of_lane(lane.index);
    const int team = lane.index / kTeamSize, states = token < 0 ? 0 : lane.team_states;
    auto fetch_factor = [&](float* row, const RoutedTensor& x) {
      const int64_t first = routed(x) + lane.first_state;
#pragma unroll
      for (int even = 0; even < Band::kStates; even += 2) {
        const int n = even + side;
        if (n >= Band::kStates) break;
        if (n < states)
          __pipeline_memcpy_async(row + n, (const float*)x.data + first + n, sizeof(float));
        else
          row[n] = 0;
      }
    };
    fetch_factor(team_factors[t][team].B, p.B);
    if constexpr (pass != Pass::kSummary) fetch_factor(team_factors[t][team].C, p.C);
    if (side == 0) team_tokens[team][t] = token;
  }
};

template <class Tile>
constexpr int kRingBytes = Tile::kRing * sizeof(Tile);

// Where the checkpoint of a chunk's tile is kept. Each chunk may add one ragged tile.
SCAN_INLINE int64_t checkpoint_index(int chunk, int first_step) {
  return chunk + first_step / kTileSteps;
}

// Calls visit(tile, first step, number of steps) for the tiles of steps [start, stop), while
// the following ones are on their way. Pass::kGradients visits the last tile first.
template <class Format, class Band, Pass pass, class Visit>
SCAN_INLINE void walk_tiles(const Job& job, const Lane<Band>& lane, int start, int stop,
                            Visit visit) {
  using Staged = Tile<Format, Band, pass>;
  constexpr int kAhead = Staged::kRing - 1;
  Staged* ring = (Staged*)shared_memory;
  const int32_t* route = job.p.order + lane.route * job.p.length;
  const int tiles = (stop - start + kTileSteps - 1) / kTileSteps;

  auto first_step = [&](int turn) {
    return start + kTileSteps * (pass == Pass::kGradients ? tiles - 1 - turn : turn);
  };
  auto token_of = [&](int turn) {
    const int step = first_step(turn) + step_of_lane(lane.index);
    return turn < tiles && step < stop ? route[step] : -1;
  };

  int token = token_of(0);  // read a turn early, so that no copy waits for its address
#pragma unroll 1
  for (int turn = -kAhead; turn < tiles; ++turn) {
    __pipeline_wait_prior(kAhead - 1);
    __syncwarp();  // this turn's tile is complete, and the last turn's is free
    if (const int coming = turn + kAhead; coming < tiles) {
      Staged& tile = ring[(unsigned)coming % Staged::kRing];
      tile.fetch(job, lane, token);
      token = token_of(coming + 1);
      if constexpr (pass == Pass::kGradients) {
        const Pair* saved = lane.template rows<Band::kStates + 1>(
            job, job.work.checkpoints, checkpoint_index(lane.chunk, first_step(coming)));
#pragma unroll
        for (int row = 0; row <= Band::kStates; ++row)
          __pipeline_memcpy_async(&tile.checkpoint.rows[row][lane.index], saved + row * kWarpSize,
                                  sizeof(Pair));
      }
    }
    __pipeline_commit();
    if (turn >= 0) {
      const int first = first_step(turn);
      visit(ring[(unsigned)turn % Staged::kRing], first, min(stop - first, kTileSteps));
    }
  }
}

}  // namespace
