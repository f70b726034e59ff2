// The part of CUDA that kernels/cuda uses, for a host compiler. device.cpp implements it.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <functional>

#include "instructions.h"

#define __global__
#define __device__
#define __host__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

#define CUDART_VERSION 13000
#define __CUDA_ARCH_LIST__ 800, 900

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp();
float __shfl_xor_sync(unsigned lanes, float value, int distance);

inline int min(int a, int b) { return a < b ? a : b; }
inline float __uint_as_float(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
inline unsigned __float_as_uint(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sin(M_PI * x), *cosine = cos(M_PI * x);
}
inline float __fdividef(float a, float b) { return a / b; }

// A GPU's exp2f may be two units off in the last place. Here it always is, and to one side, so
// that errors add up along a route as badly as they can.
inline float inexact_exp2(float x) {
  const float exact = exp2f(x);
  return x != 0 && isnormal(exact) ? __uint_as_float(__float_as_uint(exact) - 2) : exact;
}
#define exp2f inexact_exp2

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorIllegalAddress = 700,
  cudaErrorMisalignedAddress = 716,
  cudaErrorLaunchFailure = 719,
};

using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {};

const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaSetDevice(int device);

namespace emulator {

cudaError_t load_image();
cudaError_t launch(const std::function<void()>& thread, dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream);

template <class Argument>
void call(void (*kernel)(Argument), void** arguments) {
  kernel(*(Argument*)arguments[0]);
}

}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return emulator::load_image();
}

template <class Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return emulator::launch([=] { emulator::call(kernel, arguments); }, grid, block, shared_bytes,
                          stream);
}
