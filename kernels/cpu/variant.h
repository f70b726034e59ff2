// The entry points that variant.cpp defines, once for each instruction set.
#pragma once

#include "block_interface.h"
#include "scan_interface.h"

struct ScanVariant {
  void (*forward)(const ScanProblem&, float* y, float* workspace);
  void (*backward)(const ScanProblem&, const ScanGradients&, float* workspace);
  // These are false if there is no memory.
  bool (*convolve)(const ConvolutionProblem&);
  bool (*half_block)(const BlockProblem&);
  bool (*product)(const ProductProblem&);
  bool has_vnni;  // whether the assembler knew those instructions
};

extern const ScanVariant baseline, avx2, avx512;
