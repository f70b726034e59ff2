// How a problem is divided among threads, and how its workspace is laid out.
//
// A tile is a run of channels of one image. One thread takes it through every route in turn,
// so no two threads write the same output and every sum has a fixed order.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "scan_interface.h"

namespace {

constexpr int kChunkLength = 16;  // keeps a chunk's intermediate values near the L1 cache
constexpr int kLineChannels = 16;  // one cache line: tiles never share one
// The channels of a tile share the work of following the route. Backward keeps more for each.
constexpr int tile_channels(bool backward) { return backward ? 64 : 192; }

// dB and dC are summed tile by tile, so the backward tiling must ignore the thread count.
constexpr int kBackwardTiles = 8;

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

#ifdef _OPENMP
inline int64_t thread_number() { return omp_get_thread_num(); }
inline int64_t team_size() { return omp_get_num_threads(); }
#else
inline int64_t thread_number() { return 0; }
inline int64_t team_size() { return 1; }
#endif

struct Tiling {
  int64_t lines, tiles_per_image, tile_count, threads;

  // Sizes in floats.
  int64_t state_size;       // the states of one tile
  int64_t thread_size;      // one thread's private states
  int64_t parameter_size;   // one image's share of dA, dD, d(delta_bias) and d(gamma)
  int64_t factor_size;      // one column of tiles' share of dB, or of dC
  int64_t rotated_size;     // the rotated B and C, which come last
  int64_t workspace_size;

  Tiling(const ScanProblem& p, bool backward) {
    lines = ceil_div(p.channels, kLineChannels);
    const int64_t widest = tile_channels(backward), needed = ceil_div(p.channels, widest);
    const int64_t wanted = ceil_div(backward ? kBackwardTiles : p.threads, p.batch);
    // Forward, each thread gets as many tiles as the others.
    const int64_t even = backward ? needed : ceil_div(needed, wanted) * wanted;
    tiles_per_image = smaller(wanted > even ? wanted : even, lines);
    tile_count = p.batch * tiles_per_image;
    threads = smaller(p.threads, tile_count);

    state_size = p.states * widest;
    // The running state, the decay rates and the slots; backward adds a gradient of each,
    // the state with which every chunk is entered, and a chunk's dB and dC for each lane.
    const int64_t forward_states = 2 + p.slot_count;
    thread_size = state_size * (backward ? 2 * forward_states + p.chunk_count : forward_states);
    thread_size += p.rank * widest + backward * 2 * p.states * kChunkLength * kLineChannels;
    parameter_size = p.routes * p.channels * (p.decays + 3);
    factor_size = p.batch * p.length * p.routes * p.states;
    rotated_size = p.rank && p.phases ? 2 * factor_size : 0;
    workspace_size = threads * thread_size + rotated_size;
    if (backward) workspace_size += p.batch * parameter_size + 2 * (tiles_per_image - 1) * factor_size;
  }

  float* rotated(float* workspace) const { return workspace + workspace_size - rotated_size; }

  int64_t first_channel(int64_t column) const {
    return column * lines / tiles_per_image * kLineChannels;
  }
};

}  // namespace
