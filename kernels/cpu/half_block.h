// The layers of a block before its scan, those after it, and the downsampling, for inference.
//
// Each panel of tokens goes through all of them while it is in the cache. Every sum has a fixed
// order, so the result depends on neither the thread count nor the batch.
#pragma once

#include <stdlib.h>

#include <initializer_list>

#include "block_interface.h"
#include "convolution.h"
#include "int8.h"
#include "panel.h"

namespace {

// With fewer vectors of tokens than this for each thread, the threads share each panel's features
// instead. They then read fewer weights, but each other's results, which in int8 costs more.
constexpr int kFewestVectors = 6, kFewestInt8Vectors = 2;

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

// The memory of one panel, which is handed out in pieces.
struct Room {
  Vec* next;

  static int64_t size(int64_t features) {
    return ceil_div(features, kPackedRows) * kPackedRows * kPanelVectors;
  }
  Vec* take(int64_t features) { return std::exchange(next, next + size(features)); }
};

// Calls work(panel, team, room) for every panel, with room for pieces of those many features.
// False without memory.
template <class Work>
bool for_each_panel(const BlockProblem& p, int64_t tokens, std::initializer_list<int64_t> pieces,
                    Work work) {
  int64_t room_size = 0;
  for (const int64_t features : pieces) room_size += Room::size(features);
  const int64_t vectors = ceil_div(tokens, kLanes);
  const bool together = vectors < (p.first.packed ? kFewestInt8Vectors : kFewestVectors) * p.threads;
  const int64_t multiple = together ? 1 : p.threads;
  const int64_t panels = ceil_div(vectors, kPanelVectors * multiple) * multiple;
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
      // The larger panels come first, so that the threads end together.
      const int64_t least = vectors / panels, larger = vectors % panels;
      const int64_t count = least + (index < larger);
      const int64_t token = (index * least + smaller(index, larger)) * kLanes;
      const Room room{first_room + (together ? turn % 2 : thread_number()) * room_size};
      if (count == 3) work(Panel<3>{token, tokens - token}, team, room);
      if (count == 2) work(Panel<2>{token, tokens - token}, team, room);
      if (count == 1) work(Panel<1>{token, tokens - token}, team, room);
    }
  }
  free(memory);
  return true;
}

// Those `outputs` of the layer, from all its inputs.
template <Finish kFinish, int kVectors>
void apply(const BlockProblem& p, Panel<kVectors> panel, const Linear& layer, const Vec* x,
           Range outputs, Vec* y) {
#ifdef __AVX2__
  if (layer.packed && p.vnni) return multiply_int8<kFinish, true, kVectors>(layer, x, outputs, y);
  if (layer.packed) return multiply_int8<kFinish, false, kVectors>(layer, x, outputs, y);
#endif
  panel.template multiply<kFinish>(layer, x, outputs, y);
}

// y = layer(norm(x)), or without a norm layer(x).
bool project(const BlockProblem& p, const float* x, const Norm* norm, const Linear& layer, float* y) {
  const int64_t tokens = p.batch * p.height * p.width, dim = layer.inputs;
  return for_each_panel(p, tokens, {dim, dim, layer.outputs}, [&](auto panel, Team team, Room room) {
    Vec *const given = room.take(dim), *const normed = room.take(dim);
    Vec* const result = room.take(layer.outputs);
    const Range inputs = team.share(dim), outputs = team.share(layer.outputs);
    panel.read(x, dim, inputs, given);
    team.wait();
    if (norm) panel.normalise(given, dim, *norm, inputs, normed), team.wait();
    apply<Finish::kSet>(p, panel, layer, norm ? normed : given, outputs, result);
    panel.write(result, outputs, y, layer.outputs);
  });
}

bool start_block(const BlockProblem& p) {
  const ConvolutionProblem convolution{p.batch,   p.height,          p.width, p.first.outputs,
                                       p.threads, p.instruction_set, p.room,  p.conv, p.u};
  return project(p, p.x, &p.norm, p.first, p.room) && convolve(convolution) &&
         project(p, p.u, nullptr, p.second, p.y);
}

bool finish_block(const BlockProblem& p) {
  const int64_t tokens = p.batch * p.height * p.width;
  const int64_t channels = p.first.inputs, dim = p.first.outputs, width = p.second.outputs;
  return for_each_panel(p, tokens, {dim, dim, channels, width}, [&](auto panel, Team team, Room room) {
    Vec *const z = room.take(dim), *const normed = room.take(dim);
    Vec *const scanned = room.take(channels), *const hidden = room.take(width);
    const Range own = team.share(dim);
    panel.read(p.x, dim, own, z);
    panel.read(p.u, channels, team.share(channels), scanned);
    team.wait();
    apply<Finish::kAdd>(p, panel, p.first, scanned, own, z);
    team.wait();
    panel.normalise(z, dim, p.norm, own, normed);
    team.wait();
    apply<Finish::kGelu>(p, panel, p.second, normed, team.share(width), hidden);
    team.wait();
    apply<Finish::kAdd>(p, panel, p.third, hidden, own, z);
    panel.write(z, own, p.y, dim);
  });
}

bool downsample(const BlockProblem& p) {
  const int64_t height = ceil_div(p.height, 2), width = ceil_div(p.width, 2);
  const int64_t inputs = p.first.inputs, channels = inputs / kTaps, dim = p.first.outputs;
  float* const zeros = (float*)calloc(channels, sizeof(float));
  const auto work = [&](auto panel, Team team, Room room) {
    Vec *const patches = room.take(inputs), *const y = room.take(dim), *const normed = room.take(dim);
    const float* pixels[kTaps][kPanelVectors * kLanes];
    int64_t column = panel.first_token % width, row = panel.first_token / width % height;
    const float* image = p.x + panel.first_token / width / height * p.height * p.width * channels;
    for (int i = 0; i < smaller(panel.tokens, panel.vectors * kLanes); ++i) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const uint64_t down = 2 * row + tap / 3 - 1, across = 2 * column + tap % 3 - 1;
        const bool inside = down < (uint64_t)p.height && across < (uint64_t)p.width;
        pixels[tap][i] = inside ? image + (down * p.width + across) * channels : zeros;
      }
      if (++column == width) column = 0, ++row;
      if (row == height) row = 0, image += p.height * p.width * channels;
    }
    for (int tap = 0; tap < kTaps; ++tap)
      panel.gather([&](int64_t token) { return pixels[tap][token]; },
                   team.share(channels), patches + tap * channels * panel.vectors);
    team.wait();
    const Range own = team.share(dim);
    apply<Finish::kSet>(p, panel, p.first, patches, own, y);
    team.wait();
    if (p.norm.weight) panel.normalise(y, dim, p.norm, own, normed);
    if (p.part == kDownsampleWithGelu) panel.activate(normed, own);
    panel.write(p.norm.weight ? normed : y, own, p.y, dim);
  };
  const bool done = zeros && for_each_panel(p, p.batch * height * width, {inputs, dim, dim}, work);
  free(zeros);
  return done;
}

bool half_block(const BlockProblem& p) {
  if (p.part == kBeforeScan) return start_block(p);
  return p.part == kAfterScan ? finish_block(p) : downsample(p);
}

}  // namespace
