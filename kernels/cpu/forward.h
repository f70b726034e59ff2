// The forward pass of one tile along one route.
#pragma once

#include "route_walker.h"

namespace {

void forward_route(const ScanProblem& p, const Tile& tile, int64_t route, float* y,
                   float* workspace) {
  RouteWalker<false> walker(p, tile, route, workspace);
  float* const sums = walker.in_grid(y);
  ChunkColumn output;
  for (const ScanChunk* chunk = p.chunks; chunk != p.chunks + p.chunk_count; ++chunk) {
    walker.enter(*chunk);
    walker.locate<false>(*chunk, [](int64_t) {});
    const int steps = walker.steps;
    for (int v = 0; v < tile.vectors; ++v) {
      walker.gather<false>(v);
      const Vec skip = walker.skip[v];
      const float *first_u = walker.in_grid(p.u) + v * kLanes, *first_sums = sums + v * kLanes;
      walker.for_each_block(v, [&](auto block) {
        walker.recur(block, v, walker.state, [&](int t, const Vec* h) {
          // Spread among the arithmetic, these overlap with it. In a burst they would wait.
          __builtin_prefetch(first_u + walker.later[t], 0, 2);
          __builtin_prefetch(first_sums + walker.later[t], 0, 2);
          Vec sum = block.first == 0 ? skip * walker.u[t] : output[t];
          const float* C = pinned(walker.C[t] + block.first);
          for (int n = 0; n < block.size; ++n) sum += h[n] * C[n];
          output[t] = sum;
        });
      });
      const Lanes lanes = tile.lanes(v);
      for (int t = 0; t < steps; ++t) {
        float* row = sums + v * kLanes + walker.offsets[t];
        lanes.store(row, route == 0 ? output[t] : lanes.load(row) + output[t]);
      }
    }
  }
}

}  // namespace
