// What the CUDA library exports beside the scan: two layers for inference, and a grid's tables.
// mmfractal/ops/abi.py mirrors this, under kInterfaceVersion. All tensors are contiguous.
#pragma once

#include "scan_interface.h"

// y = LayerNorm(residual + branch + shift). Each of the three may be null.
struct NormProblem {
  int64_t device;
  void* stream;
  int64_t tokens, channels;
  int64_t dtype;       // of branch, and of y
  int64_t is_y_wide;   // y is float32 instead
  int64_t takes_gelu;  // y goes through a GELU
  double epsilon;
  float* residual;     // (tokens, channels); with a branch, the sum replaces it
  const void* branch;  // (tokens, channels)
  const float *shift, *weight, *bias;  // (channels,)
  void* y;
};

// SiLU of a depthwise 3x3 convolution with a border of zeros.
struct FilterProblem {
  int64_t device;
  void* stream;
  int64_t batch, height, width, channels, dtype;
  const void* x;      // (batch, height, width, channels)
  const float* taps;  // (3, 3, channels)
  void* y;            // like x
};

enum TableCurve : int64_t { kHilbert = 0, kRaster = 1 };
enum TableRope : int64_t { kFractalRope = 0, kPlanarRope = 1, kLinearRope = 2 };

// ScanProblem's `order` and `phases` for a grid's four routes. Either may be null.
struct TableProblem {
  int64_t device;
  void* stream;
  int64_t height, width, curve, rope, pairs;
  int32_t* order;  // (4, length)
  float* phases;   // (length, 4, pairs, 2)
};

// All return null, or the reason for a failure.
MMFRACTAL_EXPORT const char* mmfractal_normalise(const NormProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_filter(const FilterProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_tabulate(const TableProblem* problem);
