// The C interface that every scan library exports. mmfractal/ops/abi.py mirrors it:
// change both together, and raise kInterfaceVersion.
#pragma once

#include <stdint.h>

#define MMFRACTAL_EXPORT extern "C" __attribute__((visibility("default")))

constexpr int64_t kInterfaceVersion = 6;

enum ScanDtype : int64_t { kFloat32 = 0, kBfloat16 = 1, kFloat16 = 2 };

// A (batch, token, route, ·) tensor whose last axis is contiguous. Strides count elements.
struct RoutedTensor {
  void* data;
  int64_t batch_stride, token_stride, route_stride;
};

// Steps [start, stop) of every route. Chunks are cut after each FHSC source and before each
// target, so an edge only ever links the states with which two chunks are entered.
struct ScanChunk {
  int32_t start, stop;
  int32_t save_slot;    // where the entering state is kept for later chunks, or -1
  int32_t inject_slot;  // the kept state that is then added to it, times gamma, or -1
};

struct ScanProblem {
  int64_t batch, length, routes, channels, states;
  int64_t decays;  // per channel: 1 or `states`
  int64_t chunk_count, slot_count;
  int64_t dtype;  // of u and delta; y has it too, except that float16 gives float32

  const void* u;  // (batch, length, channels)
  RoutedTensor delta;
  RoutedTensor B, C;        // float32
  const float* A;           // (routes, channels, decays)
  const float* D;           // (routes, channels)
  const float* delta_bias;  // (routes, channels)
  const float* gamma;       // one value
  const int32_t* order;     // (routes, length)
  const ScanChunk* chunks;  // (chunk_count,)

  int64_t threads, instruction_set;  // CPU only

  // CUDA only. A group is a run of chunks, with `start` and `stop` counting chunks. Each end
  // of an edge starts a group, which repeats the slots of its first chunk.
  const ScanChunk* groups;  // (group_count,)
  int64_t group_count;
  int64_t device, multiprocessors;
  void* stream;

  // The mixer's fusions, unless `rank` is 0. The library then ignores `delta`, B and C, and takes
  // them from `projected`. y is normalised over its channels, and has the dtype of u.
  int64_t rank;
  const void* projected;     // (batch, length, routes, rank + 2 * states): low-rank step, B, C
  const float* step_weight;  // (routes, channels, rank)
  const float* phases;       // (length, routes, states): cosine and sine of each pair; or null
  const float *norm_weight, *norm_bias;  // (channels,)
  double norm_epsilon;
  // What the backward pass of the norm needs, or both null.
  float* sums;     // (batch, length, channels): y before the norm
  float* moments;  // (2, batch, length): its mean, and one over its deviation
};

// A contiguous (batch, length, routes, width) tensor.
static inline RoutedTensor packed_rows(const ScanProblem& p, void* data, int64_t width) {
  return {data, p.length * p.routes * width, p.routes * width, width};
}

// Each gradient has the shape and dtype of its argument. All but `delta` are contiguous.
// With the fusions, y stands for `sums`, `delta` for the projected step, and B and C are unrotated.
struct ScanGradients {
  const void* y;  // the input of the backward pass
  void* u;
  RoutedTensor delta;
  float *B, *C, *A, *D, *delta_bias, *gamma;
};

MMFRACTAL_EXPORT int64_t mmfractal_interface_version();

// The longest chunk that the library wants for a problem. Reads its sizes only.
MMFRACTAL_EXPORT int64_t mmfractal_chunk_length(const ScanProblem* problem);

MMFRACTAL_EXPORT int64_t mmfractal_workspace_bytes(const ScanProblem* problem, int64_t backward);

// Both return null, or the reason for a failure. The workspace need not be initialised.
MMFRACTAL_EXPORT const char* mmfractal_scan_forward(const ScanProblem* problem, void* y,
                                                    void* workspace);
MMFRACTAL_EXPORT const char* mmfractal_scan_backward(const ScanProblem* problem,
                                                     const ScanGradients* gradients,
                                                     void* workspace);
