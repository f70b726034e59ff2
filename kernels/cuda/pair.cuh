// Two neighbouring channels: what one thread computes on, and how they are stored.
#pragma once

#include "instructions.cuh"

#define SCAN_METHOD __device__ __forceinline__

namespace {

struct alignas(8) Pair {
  float x, y;
};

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
  SCAN_INLINE Pair magnitude(Pair a) { return {fabsf(a.x), fabsf(a.y)}; }
  SCAN_INLINE Pair where_positive(Pair test, Pair a, Pair b) {
    return {test.x > 0 ? a.x : b.x, test.y > 0 ? a.y : b.y};
  }
};

// For the decay of one step. The hardware's exponential may err by 1e-7, always to one side, and a
// slowly decaying state would gather that over thousands of steps. Near 0 a series does not.
struct DecayMath {
  SCAN_INLINE float exp2(float x) {
    constexpr float kLn2 = 0.6931471805599453f;
    return fabsf(x) < 0x1p-7f ? 1.0f + x * (kLn2 + x * (kLn2 * kLn2 / 2)) : exp2f(x);
  }
  SCAN_INLINE Pair exp2(Pair a) { return {exp2(a.x), exp2(a.y)}; }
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
  using Stored = uint32_t;
  using Output = Bfloat16;
  static constexpr uint32_t kMinusInfinity = 0xff80ff80u;
  SCAN_INLINE Pair widen(Stored a) {
    return {__uint_as_float(a << 16), __uint_as_float(a & 0xffff0000u)};
  }
  SCAN_INLINE Stored narrow(Pair a) { return pack_bfloat16(a.x, a.y); }
};

struct Float16 {
  using Stored = uint32_t;
  using Output = Float32;
  static constexpr uint32_t kMinusInfinity = 0xfc00fc00u;
  SCAN_INLINE Pair widen(Stored a) {
    Pair wide;
    unpack_float16(a, wide.x, wide.y);
    return wide;
  }
  SCAN_INLINE Stored narrow(Pair a) { return pack_float16(a.x, a.y); }
};

}  // namespace
