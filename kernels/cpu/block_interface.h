// What the CPU library exports beside the scan: the layers of a block before and after it.
// mmfractal/ops/abi.py mirrors this, under kInterfaceVersion. Tensors are contiguous,
// unless they come with strides.
#pragma once

#include "scan_interface.h"

// SiLU of a depthwise 3x3 convolution with a border of zeros.
struct ConvolutionProblem {
  int64_t batch, height, width, channels;
  int64_t threads, instruction_set;
  const float* x;       // (batch, height, width, channels)
  const float* weight;  // (channels, 3, 3)
  float* y;             // like x: the result, or in the backward pass room to work in

  // All null in the forward pass.
  const float* grad_y;
  float *grad_x, *grad_weight;
};

// Half a block, for inference. With E for `channels`, and weights as PyTorch keeps them:
//   before the scan  u = convolution(in_proj(norm(x))), projected = [step_down, factor] u
//   after it         z = x + out_proj(scanned), y = z + fc2(gelu(fc1(norm(z))))
struct BlockProblem {
  int64_t batch, height, width, dim, channels;
  int64_t threads, instruction_set;
  double norm_epsilon;
  const float* x;  // (batch, height, width, dim)
  const float *norm_weight, *norm_bias;

  int64_t routes, rank, factors;
  const float *in_proj, *conv;
  const float *step_down, *factor;  // (routes, rank, E) and (routes, factors, E)
  float *u, *projected;             // (..., E) and (..., routes, rank + factors)

  int64_t hidden;
  const float* scanned;  // (..., E); null before the scan
  const float *out_proj, *fc1_weight, *fc1_bias, *fc2_weight, *fc2_bias;
  float* y;  // like x; before the scan it is like u, and room to work in
};

// One of the two strides is 1.
struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;
  int64_t takes_gelu;  // on the left, only with a column stride of 1
};

// result = left (rows, depth) * right (depth, columns) + bias, times gelu'(gelu_inputs).
struct ProductProblem {
  int64_t rows, columns, depth;
  int64_t threads, instruction_set;
  Matrix left, right;
  const float* bias;         // (columns,), or null
  const float* gelu_inputs;  // like result, or null
  int64_t accumulates;       // adds to what `result` holds
  float* result;
};

// All return null, or the reason for a failure.
MMFRACTAL_EXPORT const char* mmfractal_convolve(const ConvolutionProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_half_block(const BlockProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_multiply(const ProductProblem* problem);
