// The forward pass of one tile along one route.
#pragma once

#include "route_walker.h"

namespace {

void forward_route(const ScanProblem& p, const Tile& tile, int64_t route, float* y,
                   TileRow* workspace) {
  RouteWalker walker(p, tile, route, workspace);
  ChunkRows output;
  for (const ScanChunk* chunk = p.chunks; chunk != p.chunks + p.chunk_count; ++chunk) {
    walker.enter(*chunk);
    walker.gather<false>(*chunk, [&](int64_t token) { tile.prefetch(walker.grid_row(y, token)); });
    walker.for_each_block([&](auto block) {
      for (int v = 0; v < tile.vectors; ++v)
        walker.recur(block, v, walker.state, [&](int t, const Vec* h) {
          Vec sum = block.first == 0 ? walker.skip[v] * walker.u[t][v] : output[t][v];
          for (int n = 0; n < block.size; ++n) sum += h[n] * walker.C[t][block.first + n];
          output[t][v] = sum;
        });
    });
    for (int t = 0; t < walker.steps; ++t) {
      float* row = walker.grid_row(y, walker.tokens[t]);
      for (int v = 0; v < tile.vectors; ++v)
        tile.write(row, v, route == 0 ? output[t][v] : tile.read(row, v) + output[t][v]);
    }
  }
}

}  // namespace
