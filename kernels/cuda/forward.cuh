// The outputs of one chunk, or in a single pass those of a whole route.
#pragma once

#include "tiles.cuh"

namespace {

// In a single pass there is no carry pass, so the walk stops at each end of an FHSC edge.
template <class Band>
struct EdgeCursor {
  static constexpr int N = Band::kStates;
  static constexpr int kNever = INT32_MAX;

  int chunk = -1;
  ScanChunk next = {kNever, kNever, -1, -1};
  Pair source[N] = {};  // loaded ahead, so that the walk does not wait for it
  float gamma = 0;

  SCAN_METHOD void begin(const Job& job, const Lane<Band>& lane) {
    gamma = *job.p.gamma;
    find_next(job, lane);
  }

  SCAN_METHOD void cross(const Job& job, const Lane<Band>& lane, Pair (&state)[N]) {
    if (next.save_slot >= 0) lane.store(job, job.work.slots, next.save_slot, state);
    if (next.inject_slot >= 0) {
#pragma unroll
      for (int n = 0; n < N; ++n) state[n] += (is_adjacent() ? state[n] : source[n]) * gamma;
    }
    find_next(job, lane);
  }

 private:
  // An edge to the very next step is saved and injected at the same cut.
  SCAN_METHOD bool is_adjacent() const { return next.inject_slot == next.save_slot; }

  SCAN_METHOD void find_next(const Job& job, const Lane<Band>& lane) {
    do {
      if (++chunk == job.p.chunk_count) {
        next.start = kNever;
        return;
      }
      next = job.p.chunks[chunk];
    } while (next.save_slot < 0 && next.inject_slot < 0);
    if (next.inject_slot >= 0 && !is_adjacent())
      lane.load(job, job.work.slots, next.inject_slot, source);
  }
};

template <class Format, class Band>
__global__ void __launch_bounds__(kWarpSize, Band::kDecays == 1 ? kManyBlocks : kFewBlocks)
    write_outputs(const Job job) {
  constexpr int N = Band::kStates;
  const Lane<Band> lane(job, job.plan.single_pass ? 1 : job.p.chunk_count);
  const TokenRows<Pair> plane = lane.plane(job, job.work.planes);
  Pair state[N] = {};
  EdgeCursor<Band> edge;
  int start = 0, stop = job.p.length;
  if (job.plan.single_pass) {
    edge.begin(job, lane);
  } else {
    start = job.p.chunks[lane.chunk].start;
    stop = job.p.chunks[lane.chunk].stop;
    lane.load(job, job.work.states, lane.chunk, state);
  }

  auto visit = [&](const Tile<Format, Band, Pass::kOutput>& tile, int first, int steps) {
    Step<Band> step[kTileSteps];
#pragma unroll
    for (int t = 0; t < kTileSteps; ++t) step[t] = tile.step(lane, t);

    auto advance = [&](int t) {
      const Factors<N> factors = tile.factors(t);
      step[t].advance(state, factors.B, state);
      Pair y = lane.skip * tile.u.read(t);
#pragma unroll
      for (int n = 0; n < N; ++n) y += state[n] * factors.C[n];
      return y;
    };

    if (steps == kTileSteps && edge.next.start - first >= kTileSteps) {
      // No branch divides these steps, so their arithmetic overlaps.
      Pair y[kTileSteps];
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) y[t] = advance(t);
      if (!lane.has_channels) return;
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) plane[tile.token(t)] = y[t];
      return;
    }
    for (int done = 0;;) {
      const int pause = min(edge.next.start - first, steps);
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t) {
        if (t < done || t >= pause) continue;
        const Pair y = advance(t);
        if (lane.has_channels) plane[tile.token(t)] = y;
      }
      if (pause == steps) return;
      edge.cross(job, lane, state);
      done = pause;
    }
  };
  walk_tiles<Format, Band, Pass::kOutput>(job, lane, start, stop, visit);
}

}  // namespace
