// The mixer's low-rank step projection, done tile by tile so that `delta` never reaches memory.
#pragma once

#include "lane.cuh"

namespace {

// Shared memory holds each thread's weights, then a low-rank row for each place of the ring,
// step and team. Without the fusions the rank is 0, and it holds nothing.
struct StepProjection {
  struct alignas(kCopyBytes) Four {
    float values[4];
  };

  unsigned char* memory;
  int rank;  // a multiple of 4

  static constexpr int bytes(int rank, int ring) {
    return rank * (kWarpSize * sizeof(Pair) + ring * kTileSteps * 2 * sizeof(float));
  }

  SCAN_METHOD Pair& weight(int r) const { return ((Pair*)memory)[r * kWarpSize + threadIdx.x]; }

  SCAN_METHOD Four* row(int place, int t) const {
    Four* rows = (Four*)(memory + rank * kWarpSize * sizeof(Pair));
    return rows + ((place * kTileSteps + t) * 2 + own_team()) * (rank / 4);
  }

  template <class Band>
  SCAN_METHOD void load_weights(const ScanProblem& p, const Lane<Band>& lane) const {
    const int64_t channel = lane.team_channel + threadIdx.x % kTeamSize * 2;
    const int64_t first = (lane.route * p.channels + channel) * p.rank;
#pragma unroll 2
    for (int r = 0; r < rank; ++r)
      weight(r) = lane.has_channels && r < p.rank
                      ? Pair{p.step_weight[first + r], p.step_weight[first + p.rank + r]}
                      : Pair{};
  }

  // A thread writes only what it will read itself, so no barrier need follow.
  template <class Format, class Rows>
  SCAN_METHOD void expand(int place, int steps, Rows& delta) const {
    Pair sums[kTileSteps] = {};
#pragma unroll 1
    for (int r = 0; r < rank; r += 4) {
      const Pair weights[] = {weight(r), weight(r + 1), weight(r + 2), weight(r + 3)};
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) {
        const Four low = row(place, t)[r / 4];
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[t] += weights[i] * low.values[i];
      }
    }
    const float padding = __uint_as_float(Float32::kMinusInfinity);
#pragma unroll
    for (int t = 0; t < kTileSteps; ++t)
      delta.values[t][threadIdx.x] = Format::narrow(t < steps ? sums[t] : Pair{padding, padding});
  }
};

}  // namespace
