// Takes one tile along one route: a chunk at a time, and within it a vector of channels at a time.
//
// That passes through several short loops (step size, decay, recurrence) rather than one long
// one, whose dependency chain would overflow the out-of-order window.
#pragma once

#include "bundle.h"
#include "tiling.h"

namespace {

constexpr int kStateBlock = 6;     // states held in registers together
constexpr int kProjectedSteps = 8;  // steps whose low-rank sums are held in registers together
constexpr int64_t kCachedFloats = 1 << 17;  // an image this small needs no prefetching

using ChunkColumn = Vec[kChunkLength];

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

  Lanes lanes(int v) const { return Lanes(width - v * kLanes); }
  void prefetch(const float* row) const {
    for (int channel = 0; channel < width; channel += kLineChannels) __builtin_prefetch(row + channel);
  }
};

template <bool kBackward>
struct RouteWalker {
  using TileRow = Vec[tile_channels(kBackward) / kLanes];

  const ScanProblem& p;
  const Tile tile;
  const int64_t route;
  const int32_t* const order;

  // In the thread's workspace: `states` rows each, but `rank` rows of weights.
  TileRow* const state;
  TileRow* const rates;
  TileRow* const weights;
  TileRow* const slots;

  TileRow skip, bias;

  // The current chunk. Its last step repeats up to a multiple of kProjectedSteps.
  int steps;
  const int32_t* tokens;
  int64_t offsets[kChunkLength];  // of the tokens, from `in_grid`
  int64_t later[kChunkLength];    // the same, a chunk's length further on; only going forward
  const float *delta[kChunkLength], *B[kChunkLength], *C[kChunkLength];

  // The current vector of that chunk.
  ChunkColumn u, step, slope, drive, decay[kStateBlock];

  RouteWalker(const ScanProblem& p, const Tile& tile, int64_t route, float* workspace)
      : p(p), tile(tile), route(route), order(p.order + route * p.length), state((TileRow*)workspace),
        rates(state + p.states), weights(rates + p.states), slots(weights + p.rank) {
    const int64_t first = route * p.channels + tile.first_channel;
    for (int v = 0; v < tile.vectors; ++v) {
      skip[v] = tile.lanes(v).load(p.D + first + v * kLanes);
      bias[v] = tile.lanes(v).load(p.delta_bias + first + v * kLanes);
    }
    memset(state, 0, (slots - state) * sizeof(TileRow));
    load_rows(p.A + first * p.decays, p.decays, rates);
    if (p.rank) load_rows(p.step_weight + first * p.rank, p.rank, weights);
  }

  // The tile's part of token 0, in a (batch, length, channels) tensor.
  float* in_grid(const void* tensor) const {
    return (float*)tensor + tile.image * p.length * p.channels + tile.first_channel;
  }

  // Token 0 of this image and route.
  float* on_route(const RoutedTensor& tensor) const {
    return (float*)tensor.data + tile.image * tensor.batch_stride + route * tensor.route_stride;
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
  template <bool kReversed, class Prefetch>
  void locate(const ScanChunk& chunk, Prefetch prefetch_more) {
    const int count = steps = chunk.stop - chunk.start;
    tokens = order + chunk.start;
    const RoutedTensor deltas = p.delta, Bs = p.B, Cs = p.C;
    const float* first_delta = on_route(deltas) + (p.rank ? 0 : tile.first_channel);
    const float *first_u = in_grid(p.u), *first_B = on_route(Bs), *first_C = on_route(Cs);
    const int64_t channels = p.channels;
    for (int t = 0; t < ceil_div(count, kProjectedSteps) * kProjectedSteps; ++t) {
      const int64_t token = tokens[smaller(t, count - 1)];
      offsets[t] = token * channels;
      if (!kBackward)
        later[t] = order[smaller(chunk.start + t + kChunkLength, p.length - 1)] * channels;
      delta[t] = first_delta + token * deltas.token_stride;
      B[t] = first_B + token * Bs.token_stride;
      C[t] = first_C + token * Cs.token_stride;
    }
    if (p.length * channels <= kCachedFloats) return;
    // Hardware prefetchers cannot follow a curve.
    const int64_t shift = kReversed ? -kChunkLength : kChunkLength;
    const int64_t stop = smaller(chunk.stop + shift, p.length);
    for (int64_t ahead = chunk.start + shift; ahead < stop; ++ahead) {
      if (ahead < 0) continue;
      const int64_t token = order[ahead];
      if (kBackward) tile.prefetch(first_u + token * channels);
      if (const float* row = first_delta + token * deltas.token_stride; p.rank)
        __builtin_prefetch(row), __builtin_prefetch(row + p.rank - 1);
      else
        tile.prefetch(row);
      __builtin_prefetch(first_B + token * Bs.token_stride);
      __builtin_prefetch(first_C + token * Cs.token_stride + p.states - 1);
      prefetch_more(token);
    }
  }

  // Makes `v` the current vector.
  template <bool kWithSlope>
  void gather(int v) {
    const Lanes lanes = tile.lanes(v);
    const int count = steps, padded = ceil_div(count, kBundle) * kBundle;
    const float* input = in_grid(p.u) + v * kLanes;
    for (int t = 0; t < padded; ++t) u[t] = lanes.load(input + offsets[t]);
    if (p.rank)
      for (int t = 0; t < count; t += kProjectedSteps) project(v, t);
    else
      for (int t = 0; t < padded; ++t) step[t] = lanes.load(delta[t] + v * kLanes) + bias[v];
    for (int t = 0; t < count; t += kBundle) {
      const auto size = scan::step_size<BundleMath>(Bundle::of(step + t));
      size.value.store(step + t);
      (size.value * Bundle::of(u + t)).store(drive + t);
      if (kWithSlope) size.slope.store(slope + t);
    }
  }

  // Calls `visit(block)` for blocks that cover all states, with `decay` filled for each.
  template <class Visit>
  void for_each_block(int v, Visit visit) {
    if (p.decays == 1)
      visit_blocks<true>(v, visit);
    else
      visit_blocks<false>(v, visit);
  }

  // Runs a block of states through the chunk; `emit(t, h)` sees each h_t.
  template <class Block, class Emit>
  ALWAYS_INLINE void recur(Block block, int v, TileRow* rows, Emit emit) {
    Vec h[Block::size];
    for (int n = 0; n < Block::size; ++n) h[n] = rows[block.first + n][v];
    for (int t = 0, count = steps; t < count; ++t) {
      const float* factors = pinned(B[t] + block.first);
      for (int n = 0; n < Block::size; ++n)
        h[n] = scan::advance(h[n], decay[Block::decay_of(n)][t], drive[t], factors[n]);
      emit(t, h);
    }
    for (int n = 0; n < Block::size; ++n) rows[block.first + n][v] = h[n];
  }

 private:
  // (channels, count) -> `count` rows
  __attribute__((noinline)) void load_rows(const float* source, int64_t count, TileRow* rows) const {
    for (int v = 0; v < tile.vectors; ++v)
      for (int64_t first = 0; first < count; first += kLanes)
        transpose([&](int c) { return source + (v * kLanes + c) * count + first; },
                  tile.width - v * kLanes, count - first,
                  [&](int i, Vec row) { rows[first + i][v] = row; });
  }

  // The low-rank step projection.
  void project(int v, int first) {
    static_assert(kProjectedSteps == 2 * kBundle);
    const float* const* rows = delta + first;
    Bundle early = Bundle::all(bias[v]), late = early;
    for (int64_t r = 0; r < p.rank; ++r) {
      const Vec w = weights[r][v];
      early = early + Bundle{w * rows[0][r], w * rows[1][r], w * rows[2][r], w * rows[3][r]};
      late = late + Bundle{w * rows[4][r], w * rows[5][r], w * rows[6][r], w * rows[7][r]};
    }
    early.store(step + first);
    late.store(step + first + kBundle);
  }

  template <bool kSharedDecay, class Visit>
  void visit_blocks(int v, Visit visit) {
    int64_t first = 0;
    const auto take = [&](auto block) {
      for (; first + block.size <= p.states; first += block.size) {
        block.first = first;
        if (first == 0 || !kSharedDecay) fill_decay(v, block.first_decay(), block.decays);
        visit(block);
      }
    };
    take(StateBlock<kStateBlock, kSharedDecay>{});
    take(StateBlock<2, kSharedDecay>{});
    take(StateBlock<1, kSharedDecay>{});
  }

  __attribute__((noinline)) void fill_decay(int v, int64_t first, int decays) {
    for (int n = 0; n < decays; ++n) {
      const Bundle rate = Bundle::all(rates[first + n][v]);
      for (int t = 0, count = steps; t < count; t += kBundle)
        scan::decay<BundleMath>(Bundle::of(step + t), rate).store(decay[n] + t);
    }
  }
};

}  // namespace
