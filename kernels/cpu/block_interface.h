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

constexpr int kPackedRows = 8, kLargestGroup = 384;

struct Linear {
  int64_t inputs, outputs;
  const float *weight, *bias;  // as PyTorch keeps them; the bias may be null

  // Or both in int8: for each `group` of inputs and each block of kPackedRows outputs, the bytes
  // (group / 4, kPackedRows, 4), and then as floats the outputs' scales, sums of bytes and biases.
  // The first two bytes of each four, and the last two, add up to at most 128 in magnitude.
  const int32_t* packed;
  int64_t group;  // a multiple of 4, up to kLargestGroup
};

struct Norm {
  const float *weight, *bias;
  double epsilon;
};

enum BlockPart : int64_t { kBeforeScan, kAfterScan, kDownsample, kDownsampleWithGelu };

// A part of the backbone, for inference. With E for the mixer's channels:
//   before the scan  u = convolution(first(norm(x))), y = second(u)
//   after it         z = x + first(u), y = z + third(gelu(second(norm(z)))); y may be x
//   downsampling     y = norm(first(3 x 3 pixels of x, at a stride of 2)); the norm may be null
struct BlockProblem {
  int64_t part, batch, height, width;
  int64_t threads, instruction_set;
  int64_t vnni;  // whether to multiply bytes by those instructions, which changes no result
  Norm norm;
  Linear first, second, third;
  const float* conv;  // (E, 3, 3)
  const float* x;     // (batch, height, width, ...)
  float *u, *y;
  float* room;  // like u, to work in before the scan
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

// Whether that instruction set has VNNI, on this processor and in this build.
MMFRACTAL_EXPORT int64_t mmfractal_has_vnni(int64_t instruction_set);

// All return null, or the reason for a failure.
MMFRACTAL_EXPORT const char* mmfractal_convolve(const ConvolutionProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_half_block(const BlockProblem* problem);
MMFRACTAL_EXPORT const char* mmfractal_multiply(const ProductProblem* problem);
