// The outputs of one chunk, or in a single pass those of a whole route.
#pragma once

#include "tiles.cuh"

namespace {

// In a single pass there is no carry pass, so the walk stops at each end of an FHSC edge.
template <class Band>
struct EdgeCursor {
  int chunk = -1, step = INT32_MAX;

  SCAN_METHOD void find_next(const ScanProblem& p) {
    step = INT32_MAX;
    while (step == INT32_MAX && ++chunk < p.chunk_count) {
      const ScanChunk candidate = p.chunks[chunk];
      if (candidate.save_slot >= 0 || candidate.inject_slot >= 0) step = candidate.start;
    }
  }

  SCAN_METHOD void cross(const Job& job, const Lane<Band>& lane, Pair (&state)[Band::kStates]) {
    const ScanChunk entered = job.p.chunks[chunk];
    if (entered.save_slot >= 0) lane.store(job, job.work.slots, entered.save_slot, state);
    if (entered.inject_slot >= 0) {
      Pair source[Band::kStates];
      lane.load(job, job.work.slots, entered.inject_slot, source);
      const float gamma = *job.p.gamma;
#pragma unroll
      for (int n = 0; n < Band::kStates; ++n) state[n] += source[n] * gamma;
    }
    find_next(job.p);
  }
};

template <class Format, class Band>
__global__ void __launch_bounds__(kWarpSize) write_outputs(const Job job) {
  constexpr int N = Band::kStates;
  const Lane<Band> lane(job, job.plan.single_pass ? 1 : job.p.chunk_count);
  Pair state[N] = {};
  EdgeCursor<Band> edge;
  int start = 0, stop = job.p.length;
  if (job.plan.single_pass) {
    edge.find_next(job.p);
  } else {
    start = job.p.chunks[lane.chunk].start;
    stop = job.p.chunks[lane.chunk].stop;
    lane.load(job, job.work.states, lane.chunk, state);
  }

  auto visit = [&](const Tile<Format, Band, Pass::kOutput>& tile, int first, int steps) {
    auto advance = [&](int t) {
      const Step<Band> step = tile.step(lane, t);
      const Factors<N> factors = tile.factors(t);
      step.advance(state, factors.B, state);
      Pair y = lane.skip * step.u;
#pragma unroll
      for (int n = 0; n < N; ++n) y += state[n] * factors.C[n];
      return y;
    };
    auto write = [&](int t, Pair y) { job.work.planes[lane.plane_index(job, tile.token(t))] = y; };

    if (steps == kTileSteps && edge.step >= first + kTileSteps) {
      // No branch divides these steps, so their arithmetic overlaps.
      Pair y[kTileSteps];
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) y[t] = advance(t);
      if (!lane.has_channels) return;
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) write(t, y[t]);
      return;
    }
#pragma unroll 1
    for (int t = 0; t < steps; ++t) {
      if (first + t == edge.step) edge.cross(job, lane, state);
      const Pair y = advance(t);
      if (lane.has_channels) write(t, y);
    }
  };
  walk_tiles<Format, Band, Pass::kOutput>(job, lane, start, stop, visit);
}

}  // namespace
