// Two neighbouring channels: what one thread computes on, and how they are stored.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "scan_math.h"

#define SCAN_METHOD __device__ __forceinline__

namespace {

struct alignas(8) Pair {
  float x, y;
};

SCAN_INLINE Pair operator-(Pair a) { return {-a.x, -a.y}; }
SCAN_INLINE Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
SCAN_INLINE Pair operator*(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }
SCAN_INLINE Pair operator+(Pair a, float b) { return {a.x + b, a.y + b}; }
SCAN_INLINE Pair operator-(Pair a, float b) { return {a.x - b, a.y - b}; }
SCAN_INLINE Pair operator*(Pair a, float b) { return {a.x * b, a.y * b}; }
SCAN_INLINE void operator+=(Pair& a, Pair b) { a = a + b; }
SCAN_INLINE float dot(Pair a, Pair b) { return a.x * b.x + a.y * b.y; }

// The primitives of scan_math.h. With -ftz, each is one instruction for each channel.
struct PairMath {
  SCAN_INLINE Pair exp2(Pair a) { return {exp2f(a.x), exp2f(a.y)}; }
  SCAN_INLINE Pair reciprocal(Pair a) { return {__fdividef(1.0f, a.x), __fdividef(1.0f, a.y)}; }
  SCAN_INLINE Pair where_positive(Pair test, Pair a, Pair b) {
    return {test.x > 0 ? a.x : b.x, test.y > 0 ? a.y : b.y};
  }
};

// A format says how a Pair lies in a tensor. `Output` is the format of y and of its gradient,
// and kMinusInfinity is four bytes' worth of that value.
struct Float32 {
  using Stored = Pair;
  using Output = Float32;
  static constexpr uint32_t kMinusInfinity = 0xff800000u;
  SCAN_INLINE Pair widen(Stored a) { return a; }
  SCAN_INLINE Stored narrow(Pair a) { return a; }
};

struct Bfloat16 {
  using Stored = __nv_bfloat162;
  using Output = Bfloat16;
  static constexpr uint32_t kMinusInfinity = 0xff80ff80u;
  SCAN_INLINE Pair widen(Stored a) { return {__low2float(a), __high2float(a)}; }
  SCAN_INLINE Stored narrow(Pair a) { return __floats2bfloat162_rn(a.x, a.y); }
};

struct Float16 {
  using Stored = __half2;
  using Output = Float32;
  static constexpr uint32_t kMinusInfinity = 0xfc00fc00u;
  SCAN_INLINE Pair widen(Stored a) { return {__low2float(a), __high2float(a)}; }
  SCAN_INLINE Stored narrow(Pair a) { return __floats2half2_rn(a.x, a.y); }
};

}  // namespace
