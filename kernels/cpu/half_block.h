// The layers of a block before its scan, or those after it, for inference.
//
// Each panel of tokens goes through all of them while it is in the cache. Every sum has a fixed
// order, so the result depends on neither the thread count nor the batch.
#pragma once

#include <stdlib.h>

#include "block_interface.h"
#include "convolution.h"
#include "panel.h"

namespace {

// With fewer panels than this for each thread, the threads share each panel's features instead.
constexpr int kFewestPanels = 4;

// The threads that work on one panel.
struct Team {
  int64_t rank, size;

  Range share(int64_t features) const {
    const int64_t squares = ceil_div(features, kLanes);
    return {rank * squares / size * kLanes,
            smaller((rank + 1) * squares / size * kLanes, features)};
  }
  void wait() const {
    if (size == 1) return;
#pragma omp barrier
  }
};

// Calls work(panel, team, room) for every panel. `room` has `features` rows. False without memory.
template <class Work>
bool for_each_panel(const BlockProblem& p, int64_t features, Work work) {
  const int64_t tokens = p.batch * p.height * p.width, vectors = ceil_div(tokens, kLanes);
  const int64_t panels = ceil_div(vectors, kPanelVectors), room_size = features * kPanelVectors;
  const bool together = panels < kFewestPanels * p.threads;
  // Two in turn, so that a thread can start a panel while the others finish the last.
  const int64_t rooms = together ? 2 : p.threads;
  char* const memory = (char*)malloc((rooms * room_size + 1) * sizeof(Vec));
  if (!memory) return false;
  Vec* const first_room = (Vec*)(memory + -(uintptr_t)memory % sizeof(Vec));
  int64_t next = 0;
#pragma omp parallel num_threads(p.threads)
  {
    [[maybe_unused]] const FlushDenormals flush;
    const Team team = together ? Team{thread_number(), team_size()} : Team{0, 1};
    for (int64_t turn = 0;; ++turn) {
      const int64_t index = together ? turn : __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED);
      if (index >= panels) break;
      const int64_t first = index * vectors / panels, count = (index + 1) * vectors / panels - first;
      const int64_t token = first * kLanes;
      Vec* const room = first_room + (together ? turn % 2 : thread_number()) * room_size;
      if (count == 3) work(Panel<3>{token, tokens - token}, team, room);
      if (count == 2) work(Panel<2>{token, tokens - token}, team, room);
      if (count == 1) work(Panel<1>{token, tokens - token}, team, room);
    }
  }
  free(memory);
  return true;
}

inline auto rows_of(const float* weight, int64_t inputs) {
  return [=](int64_t output) { return weight + output * inputs; };
}

// Emitters for Panel::multiply. `bias` may be null.
template <int kVectors>
auto setting(Panel<kVectors>, Vec* y, const float* bias = nullptr) {
  return [=](int64_t f, const Vec* sums) {
    for (int v = 0; v < kVectors; ++v) y[f * kVectors + v] = bias ? sums[v] + bias[f] : sums[v];
  };
}

template <int kVectors>
auto adding(Panel<kVectors>, Vec* y, const float* bias = nullptr) {
  return [=](int64_t f, const Vec* sums) {
    for (int v = 0; v < kVectors; ++v) y[f * kVectors + v] += bias ? sums[v] + bias[f] : sums[v];
  };
}

bool project_input(const BlockProblem& p) {
  return for_each_panel(p, 2 * p.dim + p.channels, [&](auto panel, Team team, Vec* x) {
    Vec *const normed = x + p.dim * kPanelVectors, *const y = normed + p.dim * kPanelVectors;
    const Range inputs = team.share(p.dim), outputs = team.share(p.channels);
    panel.read(p.x, p.dim, inputs, x);
    team.wait();
    panel.normalise(x, p.dim, p.norm_weight, p.norm_bias, p.norm_epsilon, inputs, normed);
    team.wait();
    panel.multiply(normed, p.dim, rows_of(p.in_proj, p.dim), outputs, setting(panel, y));
    panel.write(y, outputs, p.y, p.channels);
  });
}

bool project_factors(const BlockProblem& p) {
  const int64_t per_route = p.rank + p.factors, width = p.routes * per_route;
  const auto row_of = [&](int64_t output) {
    const int64_t route = output / per_route, i = output % per_route;
    return i < p.rank ? p.step_down + (route * p.rank + i) * p.channels
                      : p.factor + (route * p.factors + i - p.rank) * p.channels;
  };
  return for_each_panel(p, p.channels + width, [&](auto panel, Team team, Vec* u) {
    Vec* const y = u + p.channels * kPanelVectors;
    panel.read(p.u, p.channels, team.share(p.channels), u);
    team.wait();
    panel.multiply(u, p.channels, row_of, team.share(width), setting(panel, y));
    panel.write(y, team.share(width), p.projected, width);
  });
}

bool finish_block(const BlockProblem& p) {
  return for_each_panel(p, 2 * p.dim + p.channels + p.hidden, [&](auto panel, Team team, Vec* z) {
    Vec *const normed = z + p.dim * kPanelVectors, *const scanned = normed + p.dim * kPanelVectors;
    Vec* const hidden = scanned + p.channels * kPanelVectors;
    const Range own = team.share(p.dim), wide = team.share(p.hidden);
    panel.read(p.x, p.dim, own, z);
    panel.read(p.scanned, p.channels, team.share(p.channels), scanned);
    team.wait();
    panel.multiply(scanned, p.channels, rows_of(p.out_proj, p.channels), own, adding(panel, z));
    team.wait();
    panel.normalise(z, p.dim, p.norm_weight, p.norm_bias, p.norm_epsilon, own, normed);
    team.wait();
    const auto fc1 = rows_of(p.fc1_weight, p.dim), fc2 = rows_of(p.fc2_weight, p.hidden);
    panel.multiply(normed, p.dim, fc1, wide, setting(panel, hidden, p.fc1_bias));
    panel.activate(hidden, wide);
    team.wait();
    panel.multiply(hidden, p.hidden, fc2, own, adding(panel, z, p.fc2_bias));
    panel.write(z, own, p.y, p.dim);
  });
}

bool half_block(const BlockProblem& p) {
  if (p.scanned) return finish_block(p);
  const ConvolutionProblem convolution{p.batch,   p.height,          p.width, p.channels,
                                       p.threads, p.instruction_set, p.y,     p.conv,     p.u};
  return project_input(p) && convolve(convolution) && project_factors(p);
}

}  // namespace
