// The entry points that variant.cpp defines, once for each instruction set.
#pragma once

#include "scan_interface.h"

struct ScanVariant {
  void (*forward)(const ScanProblem&, float* y, float* workspace);
  void (*backward)(const ScanProblem&, const ScanGradients&, float* workspace);
};

extern const ScanVariant baseline, avx2, avx512;
