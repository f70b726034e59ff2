// The first pass: what each chunk does to the state, and in the backward pass to its gradient.
#pragma once

#include "tiles.cuh"

namespace {

template <class Format, class Band, Pass pass>
__global__ void __launch_bounds__(kWarpSize, 2 * kFewBlocks) summarise_chunks(const Job job) {
  constexpr int N = Band::kStates;
  constexpr bool kBackward = is_backward(pass);
  const Lane<Band> lane(job, job.p.chunk_count);
  const ScanChunk chunk = job.p.chunks[lane.chunk];

  Pair state[N] = {}, elapsed = {};
  Pair grad_entering[N] = {}, survival[Band::kDecays];
#pragma unroll
  for (int d = 0; d < Band::kDecays; ++d) survival[d] = {1.0f, 1.0f};

  auto visit = [&](const Tile<Format, Band, pass>& tile, int first, int steps) {
    if constexpr (kBackward) {
      Pair* saved = lane.template rows<N + 1>(job, job.work.checkpoints,
                                              checkpoint_index(lane.chunk, first));
#pragma unroll
      for (int n = 0; n < N; ++n) saved[n * kWarpSize] = state[n];
      saved[N * kWarpSize] = elapsed;
    }
#pragma unroll 1
    for (int half = 0; half < steps; half += kTileSteps / 2) {
#pragma unroll
      for (int offset = 0; offset < kTileSteps / 2; ++offset) {
        const int t = half + offset;
        const Step<Band> step = tile.step(lane, t);
        const Factors<N> factors = tile.factors(t);
        step.advance(state, factors.B, state);
        elapsed += step.size.value;
        if constexpr (kBackward) {
          const Pair grad_y = tile.grad_y.read(t);
#pragma unroll
          for (int d = 0; d < Band::kDecays; ++d) survival[d] = survival[d] * step.decay[d];
#pragma unroll
          for (int n = 0; n < N; ++n)
            grad_entering[n] += survival[Band::decay_of(n)] * grad_y * factors.C[n];
        }
      }
    }
  };
  walk_tiles<Format, Band, pass>(job, lane, chunk.start, chunk.stop, visit);

  // A logarithm, because a product of decays near 1 would gather the rounding of each.
  Pair log_decay[Band::kDecays];
#pragma unroll
  for (int d = 0; d < Band::kDecays; ++d) log_decay[d] = elapsed * (lane.rate[d] * scan::kLog2E);
  lane.store(job, job.work.log_decays, lane.chunk, log_decay);
  lane.store(job, job.work.states, lane.chunk, state);
  if constexpr (kBackward) lane.store(job, job.work.grad_states, lane.chunk, grad_entering);
}

}  // namespace
