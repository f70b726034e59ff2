// Takes one tile along one route, a chunk at a time.
//
// Each chunk passes through several short loops (gather, decay, recurrence, scatter) rather
// than one long one, whose dependency chain would overflow the out-of-order window.
#pragma once

#include "simd.h"
#include "tiling.h"

namespace {

constexpr int kTileVectors = kTileChannels / kLanes;
constexpr int kStateBlock = 6;  // states held in registers together

using TileRow = Vec[kTileVectors];
using ChunkRows = TileRow[kChunkLength];

template <int kCount, bool kSharedDecay>
struct StateBlock {
  static constexpr int size = kCount;
  static constexpr int decays = kSharedDecay ? 1 : kCount;
  static constexpr int decay_of(int state) { return kSharedDecay ? 0 : state; }
  int64_t first;
  int64_t first_decay() const { return kSharedDecay ? 0 : first; }
};

struct Tile {
  int64_t image, column, first_channel;
  int width, vectors;

  Tile(const ScanProblem& p, const Tiling& tiling, int64_t index)
      : image(index / tiling.tiles_per_image),
        column(index % tiling.tiles_per_image),
        first_channel(tiling.first_channel(column)),
        width(smaller(tiling.first_channel(column + 1), p.channels) - first_channel),
        vectors(ceil_div(width, kLanes)) {}

  Vec read(const float* row, int v) const { return load(row + v * kLanes, width - v * kLanes); }
  void write(float* row, int v, Vec value) const {
    store(row + v * kLanes, value, width - v * kLanes);
  }
  void prefetch(const float* row) const {
    for (int channel = 0; channel < width; channel += kLineChannels) __builtin_prefetch(row + channel);
  }
};

struct RouteWalker {
  const ScanProblem& p;
  const Tile tile;
  const int64_t route;
  const int32_t* const order;

  // In the thread's workspace, `states` rows each.
  TileRow* const state;
  TileRow* const rates;
  TileRow* const slots;

  TileRow skip, bias;

  // The current chunk.
  int steps;
  const int32_t* tokens;
  const float *B[kChunkLength], *C[kChunkLength];
  ChunkRows u, step, slope, drive, decay[kStateBlock];

  RouteWalker(const ScanProblem& p, const Tile& tile, int64_t route, TileRow* workspace)
      : p(p), tile(tile), route(route), order(p.order + route * p.length),
        state(workspace), rates(state + p.states), slots(rates + p.states) {
    const int64_t first = route * p.channels + tile.first_channel;
    for (int v = 0; v < tile.vectors; ++v) {
      skip[v] = tile.read(p.D + first, v);
      bias[v] = tile.read(p.delta_bias + first, v);
    }
    memset(state, 0, 2 * p.states * sizeof(TileRow));
    for (int64_t n = 0; n < p.decays; ++n)
      for (int c = 0; c < tile.width; ++c)
        rates[n][c / kLanes][c % kLanes] = p.A[(first + c) * p.decays + n];
  }

  // The tile's part of a token, in a (batch, length, channels) tensor.
  float* grid_row(const void* tensor, int64_t token) const {
    return (float*)tensor + (tile.image * p.length + token) * p.channels + tile.first_channel;
  }

  float* routed_row(const RoutedTensor& tensor, int64_t token) const {
    return (float*)tensor.data + tile.image * tensor.batch_stride + token * tensor.token_stride +
           route * tensor.route_stride;
  }

  // FHSC: all of it happens here, between chunks.
  void enter(const ScanChunk& chunk) {
    if (chunk.save_slot >= 0)
      memcpy(slots + chunk.save_slot * p.states, state, p.states * sizeof(TileRow));
    if (chunk.inject_slot < 0) return;
    const TileRow* kept = slots + chunk.inject_slot * p.states;
    for (int64_t n = 0; n < p.states; ++n)
      for (int v = 0; v < tile.vectors; ++v) state[n][v] += *p.gamma * kept[n][v];
  }

  // `prefetch_more(token)` fetches what the caller will need of the chunk that follows.
  template <bool kBackward, class Prefetch>
  void gather(const ScanChunk& chunk, Prefetch prefetch_more) {
    steps = chunk.stop - chunk.start;
    tokens = order + chunk.start;
    for (int t = 0; t < steps; ++t) {
      // Hardware prefetchers cannot follow a curve.
      const int64_t ahead = chunk.start + t + (kBackward ? -kChunkLength : kChunkLength);
      if (ahead >= 0 && ahead < p.length) {
        tile.prefetch(grid_row(p.u, order[ahead]));
        tile.prefetch(routed_row(p.delta, order[ahead]) + tile.first_channel);
        __builtin_prefetch(routed_row(p.B, order[ahead]));
        __builtin_prefetch(routed_row(p.C, order[ahead]) + p.states - 1);
        prefetch_more(order[ahead]);
      }
      B[t] = routed_row(p.B, tokens[t]);
      C[t] = routed_row(p.C, tokens[t]);
      const float* input = grid_row(p.u, tokens[t]);
      const float* delta = routed_row(p.delta, tokens[t]) + tile.first_channel;
      for (int v = 0; v < tile.vectors; ++v) {
        const auto size = scan::step_size<VectorMath>(tile.read(delta, v) + bias[v]);
        u[t][v] = tile.read(input, v);
        drive[t][v] = size.value * u[t][v];
        step[t][v] = size.value;
        if (kBackward) slope[t][v] = size.slope;
      }
    }
  }

  // Calls `visit(block)` for blocks that cover all states, with `decay` filled for each.
  template <class Visit>
  void for_each_block(Visit visit) {
    if (p.decays == 1)
      visit_blocks<true>(visit);
    else
      visit_blocks<false>(visit);
  }

  // Runs a block of states of one vector through the chunk; `emit(t, h)` sees each h_t.
  template <class Block, class Emit>
  inline __attribute__((always_inline)) void recur(Block block, int v, TileRow* rows, Emit emit) {
    Vec h[Block::size];
    for (int n = 0; n < Block::size; ++n) h[n] = rows[block.first + n][v];
    for (int t = 0; t < steps; ++t) {
      for (int n = 0; n < Block::size; ++n)
        h[n] = scan::advance(h[n], decay[Block::decay_of(n)][t][v], drive[t][v], B[t][block.first + n]);
      emit(t, h);
    }
    for (int n = 0; n < Block::size; ++n) rows[block.first + n][v] = h[n];
  }

 private:
  template <bool kSharedDecay, class Visit>
  void visit_blocks(Visit visit) {
    int64_t first = 0;
    const auto take = [&](auto block) {
      for (; first + block.size <= p.states; first += block.size) {
        block.first = first;
        if (first == 0 || !kSharedDecay) fill_decay(block.first_decay(), block.decays);
        visit(block);
      }
    };
    take(StateBlock<kStateBlock, kSharedDecay>{});
    take(StateBlock<2, kSharedDecay>{});
    take(StateBlock<1, kSharedDecay>{});
  }

  void fill_decay(int64_t first, int count) {
    for (int n = 0; n < count; ++n)
      for (int v = 0; v < tile.vectors; ++v) {
        const Vec rate = rates[first + n][v];
        for (int t = 0; t < steps; ++t) decay[n][t][v] = scan::decay<VectorMath>(step[t][v], rate);
      }
  }
};

}  // namespace
