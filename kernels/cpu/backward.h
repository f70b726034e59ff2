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
 public:
  BackwardRoute(const ScanProblem& p, const ScanGradients& grad, const PartialSums& partial,
                const Tile& tile, int64_t route, TileRow* workspace)
      : p(p), grad(grad), partial(partial), tile(tile), walker(p, tile, route, workspace),
        grad_state(walker.slots + p.slot_count * p.states), grad_rates(grad_state + p.states),
        grad_slots(grad_rates + p.states), entering(grad_slots + p.slot_count * p.states) {
    memset(grad_state, 0, (entering - grad_state) * sizeof(TileRow));
  }

  void run() {
    record_entering_states();
    for (int64_t index = p.chunk_count - 1; index >= 0; --index) {
      gather(p.chunks[index]);
      walker.for_each_block([&](auto block) { reverse(block, entering + index * p.states); });
      scatter();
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
      walker.gather<false>(p.chunks[index], [](int64_t) {});
      walker.for_each_block([&](auto block) {
        for (int v = 0; v < tile.vectors; ++v)
          walker.recur(block, v, walker.state, [](int, const Vec*) {});
      });
    }
  }

  float* grad_delta_row(int64_t token) const {
    return walker.routed_row(grad.delta, token) + tile.first_channel;
  }

  void gather(const ScanChunk& chunk) {
    walker.gather<true>(chunk, [&](int64_t token) {
      tile.prefetch(walker.grid_row(grad.y, token));
      tile.prefetch(walker.grid_row(grad.u, token));
      tile.prefetch(grad_delta_row(token));
    });
    for (int t = 0; t < walker.steps; ++t) {
      const float* row = walker.grid_row(grad.y, walker.tokens[t]);
      for (int v = 0; v < tile.vectors; ++v) {
        grad_y[t][v] = tile.read(row, v);
        grad_drive[t][v] = grad_step[t][v] = Vec{};
      }
    }
  }

  template <class Block>
  void reverse(Block block, TileRow* states) {
    constexpr int kSize = Block::size;
    Vec history[kChunkLength + 1][kSize];
    Vec grad_B[kChunkLength][kSize], grad_C[kChunkLength][kSize];
    for (int v = 0; v < tile.vectors; ++v) {
      for (int n = 0; n < kSize; ++n) history[0][n] = states[block.first + n][v];
      walker.recur(block, v, states, [&](int t, const Vec* h) {
        for (int n = 0; n < kSize; ++n) {
          history[t + 1][n] = h[n];
          grad_C[t][n] = (v ? grad_C[t][n] : Vec{}) + grad_y[t][v] * h[n];
        }
      });

      Vec later[kSize], grad_rate[Block::decays] = {};
      const TileRow* rates = walker.rates + block.first_decay();
      for (int n = 0; n < kSize; ++n) later[n] = grad_state[block.first + n][v];
      for (int t = walker.steps - 1; t >= 0; --t) {
        Vec to_drive = grad_drive[t][v], to_step = grad_step[t][v];
        Vec to_log_decay[Block::decays] = {};
        for (int n = 0; n < kSize; ++n) {
          const int d = Block::decay_of(n);
          const auto g = scan::retreat(later[n], grad_y[t][v], walker.C[t][block.first + n],
                                       walker.decay[d][t][v], history[t][n]);
          later[n] = g.previous;
          to_log_decay[d] += g.log_decay;
          to_drive += g.state * walker.B[t][block.first + n];
          grad_B[t][n] = (v ? grad_B[t][n] : Vec{}) + g.state * walker.drive[t][v];
        }
        for (int d = 0; d < Block::decays; ++d) {
          to_step += to_log_decay[d] * rates[d][v];
          grad_rate[d] += to_log_decay[d] * walker.step[t][v];
        }
        grad_drive[t][v] = to_drive;
        grad_step[t][v] = to_step;
      }
      for (int n = 0; n < kSize; ++n) grad_state[block.first + n][v] = later[n];
      for (int d = 0; d < Block::decays; ++d) grad_rates[block.first_decay() + d][v] += grad_rate[d];
    }

    for (int t = 0; t < walker.steps; ++t) {
      const int64_t token = tile.image * p.length + walker.tokens[t];
      const int64_t first = (token * p.routes + walker.route) * p.states + block.first;
      for (int n = 0; n < kSize; ++n) {
        partial.B[first + n] = sum_lanes(grad_B[t][n]);
        partial.C[first + n] = sum_lanes(grad_C[t][n]);
      }
    }
  }

  void scatter() {
    for (int v = 0; v < tile.vectors; ++v) {
      // Summing each chunk apart keeps rounding errors small on long sequences.
      Vec to_skip = {}, to_bias = {};
      for (int t = 0; t < walker.steps; ++t) {
        const auto g = scan::input_gradients<Vec>(grad_y[t][v], grad_drive[t][v], grad_step[t][v],
                                                  walker.u[t][v], walker.skip[v],
                                                  {walker.step[t][v], walker.slope[t][v]});
        float* row = walker.grid_row(grad.u, walker.tokens[t]);
        tile.write(row, v, walker.route == 0 ? g.u : tile.read(row, v) + g.u);
        tile.write(grad_delta_row(walker.tokens[t]), v, g.delta);
        to_skip += grad_y[t][v] * walker.u[t][v];
        to_bias += g.delta;
      }
      grad_skip[v] += to_skip;
      grad_bias[v] += to_bias;
    }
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
  RouteWalker walker;
  TileRow *const grad_state, *const grad_rates, *const grad_slots, *const entering;
  TileRow grad_skip = {}, grad_bias = {}, grad_gamma = {};
  ChunkRows grad_y, grad_drive, grad_step;
};

}  // namespace
