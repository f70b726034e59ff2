// The backward pass of one tile along one route.
//
// A first sweep records the state with which each chunk is entered. The second runs from the
// last chunk to the first, recomputing the states of one chunk at a time.
#pragma once

#include "route_walker.h"

namespace {

// Where a tile leaves its share of the sums that span tiles.
struct PartialSums {
  float *B, *C;       // (batch, length, routes, states)
  float* parameters;  // (routes, channels, decays + 3): dA, dD, d(delta_bias), d(gamma)
};

class BackwardRoute {
  using TileRow = RouteWalker<true>::TileRow;

 public:
  BackwardRoute(const ScanProblem& p, const ScanGradients& grad, const PartialSums& partial,
                const Tile& tile, int64_t route, float* workspace)
      : p(p), grad(grad), partial(partial), tile(tile), walker(p, tile, route, workspace),
        grad_state(walker.slots + p.slot_count * p.states), grad_rates(grad_state + p.states),
        grad_slots(grad_rates + p.states), entering(grad_slots + p.slot_count * p.states),
        grad_factors((Vec*)(entering + p.chunk_count * p.states)) {
    memset(grad_state, 0, (entering - grad_state) * sizeof(TileRow));
    memset(grad_factors, 0, 2 * p.states * sizeof(ChunkColumn));
  }

  void run() {
    record_entering_states();
    for (int64_t index = p.chunk_count - 1; index >= 0; --index) {
      locate(p.chunks[index]);
      for (int v = 0; v < tile.vectors; ++v) {
        gather(v);
        TileRow* states = entering + index * p.states;
        walker.for_each_block(v, [&](auto block) { reverse(block, v, states); });
        scatter(v);
      }
      write_factor_sums();
      leave(p.chunks[index]);
    }
    write_parameter_sums();
  }

 private:
  void record_entering_states() {
    for (int64_t index = 0; index < p.chunk_count; ++index) {
      walker.enter(p.chunks[index]);
      memcpy(entering + index * p.states, walker.state, p.states * sizeof(TileRow));
      if (index + 1 == p.chunk_count) break;
      walker.locate<false>(p.chunks[index], [](int64_t) {});
      for (int v = 0; v < tile.vectors; ++v) {
        walker.gather<false>(v);
        walker.for_each_block(
            v, [&](auto block) { walker.recur(block, v, walker.state, [](int, const Vec*) {}); });
      }
    }
  }

  int64_t first_factor(int64_t token) const {
    return ((tile.image * p.length + token) * p.routes + walker.route) * p.states;
  }

  void locate(const ScanChunk& chunk) {
    walker.locate<true>(chunk, [&](int64_t token) {
      tile.prefetch(first_grad_y + token * p.channels);
      tile.prefetch(first_grad_u + token * p.channels);
      tile.prefetch(first_grad_delta + token * grad.delta.token_stride);
      __builtin_prefetch(partial.B + first_factor(token));
      __builtin_prefetch(partial.C + first_factor(token));
    });
  }

  void gather(int v) {
    walker.gather<true>(v);
    const Lanes lanes = tile.lanes(v);
    for (int t = 0, steps = walker.steps; t < steps; ++t) {
      grad_y[t] = lanes.load(first_grad_y + v * kLanes + walker.offsets[t]);
      grad_drive[t] = grad_step[t] = Vec{};
    }
  }

  template <class Block>
  void reverse(Block block, int v, TileRow* states) {
    constexpr int kSize = Block::size;
    const int64_t stride = 2 * p.states;
    Vec *const grad_B = grad_factors + block.first, *const grad_C = grad_B + p.states;
    Vec history[kChunkLength + 1][kSize];
    for (int n = 0; n < kSize; ++n) history[0][n] = states[block.first + n][v];
    walker.recur(block, v, states, [&](int t, const Vec* h) {
      const Vec from_y = grad_y[t];
      Vec* to_C = pinned(grad_C + t * stride);
      for (int n = 0; n < kSize; ++n) {
        history[t + 1][n] = h[n];
        to_C[n] += from_y * h[n];
      }
    });

    Vec later[kSize], grad_rate[Block::decays] = {};
    const TileRow* rates = walker.rates + block.first_decay();
    for (int n = 0; n < kSize; ++n) later[n] = grad_state[block.first + n][v];
    for (int t = walker.steps - 1; t >= 0; --t) {
      const float *B = pinned(walker.B[t] + block.first), *C = pinned(walker.C[t] + block.first);
      Vec* to_B = pinned(grad_B + t * stride);
      const Vec from_y = grad_y[t], drive = walker.drive[t];
      Vec to_drive = grad_drive[t], to_step = grad_step[t];
      Vec decay[Block::decays], to_log_decay[Block::decays] = {};
      for (int d = 0; d < Block::decays; ++d) decay[d] = walker.decay[d][t];
      for (int n = 0; n < kSize; ++n) {
        const int d = Block::decay_of(n);
        const auto g = scan::retreat(later[n], from_y, C[n], decay[d], history[t][n]);
        later[n] = g.previous;
        to_log_decay[d] += g.log_decay;
        to_drive += g.state * B[n];
        to_B[n] += g.state * drive;
      }
      for (int d = 0; d < Block::decays; ++d) {
        to_step += to_log_decay[d] * rates[d][v];
        grad_rate[d] += to_log_decay[d] * walker.step[t];
      }
      grad_drive[t] = to_drive;
      grad_step[t] = to_step;
    }
    for (int n = 0; n < kSize; ++n) grad_state[block.first + n][v] = later[n];
    for (int d = 0; d < Block::decays; ++d) grad_rates[block.first_decay() + d][v] += grad_rate[d];
  }

  void scatter(int v) {
    const Lanes lanes = tile.lanes(v);
    float *const grad_u = first_grad_u + v * kLanes, *const grad_delta = first_grad_delta + v * kLanes;
    const int64_t delta_stride = grad.delta.token_stride;
    const bool is_first = walker.route == 0;
    // Summing each chunk apart keeps rounding errors small on long sequences.
    Vec to_skip = {}, to_bias = {};
    for (int t = 0, steps = walker.steps; t < steps; ++t) {
      const auto g = scan::input_gradients<Vec>(grad_y[t], grad_drive[t], grad_step[t], walker.u[t],
                                                walker.skip[v], {walker.step[t], walker.slope[t]});
      to_skip += grad_y[t] * walker.u[t];
      to_bias += g.delta;
      float* row = grad_u + walker.offsets[t];
      lanes.store(row, is_first ? g.u : lanes.load(row) + g.u);
      lanes.store(grad_delta + walker.tokens[t] * delta_stride, g.delta);
    }
    grad_skip[v] += to_skip;
    grad_bias[v] += to_bias;
  }

  // Adds up the lanes of `grad_factors` in place, and leaves it zero for the next chunk.
  void write_factor_sums() {
    const int64_t states = p.states, vectors = ceil_div(2 * states * walker.steps, kLanes);
    for (int64_t i = 0; i < vectors; ++i) grad_factors[i] = lane_sums(grad_factors + i * kLanes);
    for (int t = 0; t < walker.steps; ++t) {
      const int64_t first = first_factor(walker.tokens[t]);
      const float* sums = (const float*)grad_factors + 2 * states * t;
      for (int64_t n = 0; n < states; n += kLanes) {
        const Lanes lanes(states - n);
        lanes.store(partial.B + first + n, lanes.load(sums + n));
        lanes.store(partial.C + first + n, lanes.load(sums + states + n));
      }
    }
    memset(grad_factors, 0, 2 * states * walker.steps * sizeof(Vec));
  }

  // The reverse of RouteWalker::enter.
  void leave(const ScanChunk& chunk) {
    if (chunk.inject_slot < 0 && chunk.save_slot < 0) return;
    for (int64_t n = 0; n < p.states; ++n)
      for (int v = 0; v < tile.vectors; ++v) {
        if (chunk.inject_slot >= 0) {
          const int64_t row = chunk.inject_slot * p.states + n;
          grad_gamma[v] += grad_state[n][v] * walker.slots[row][v];
          grad_slots[row][v] += *p.gamma * grad_state[n][v];
        }
        if (chunk.save_slot >= 0) grad_state[n][v] += grad_slots[chunk.save_slot * p.states + n][v];
      }
  }

  void write_parameter_sums() const {
    float* sums = partial.parameters + (walker.route * p.channels + tile.first_channel) * (p.decays + 3);
    for (int c = 0; c < tile.width; ++c) {
      const int v = c / kLanes, lane = c % kLanes;
      for (int64_t d = 0; d < p.decays; ++d) *sums++ = grad_rates[d][v][lane];
      *sums++ = grad_skip[v][lane];
      *sums++ = grad_bias[v][lane];
      *sums++ = grad_gamma[v][lane];
    }
  }

  const ScanProblem& p;
  const ScanGradients& grad;
  const PartialSums partial;
  const Tile tile;
  RouteWalker<true> walker;
  TileRow *const grad_state, *const grad_rates, *const grad_slots, *const entering;
  Vec* const grad_factors;  // (steps, {dB, dC}, states), still to be summed over the lanes
  const float* const first_grad_y = walker.in_grid(grad.y);
  float* const first_grad_u = walker.in_grid(grad.u);
  float* const first_grad_delta = walker.on_route(grad.delta) + tile.first_channel;
  TileRow grad_skip = {}, grad_bias = {}, grad_gamma = {};
  ChunkColumn grad_y, grad_drive, grad_step;
};

}  // namespace
