// The few instructions that plain CUDA C++ cannot express.
//
// NVIDIA's headers for them include <nv/target>, which its compiler wheel does not bring.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#include "scan_math.h"

namespace {

// Both `pack` functions round to the nearest value, and put `low` at the lower address.
SCAN_INLINE uint32_t pack_bfloat16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  return bits;
#else
  auto round = [](float value) {
    const uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

#ifdef __CUDACC__  // otherwise the emulator's cuda_runtime.h has declared the rest

SCAN_INLINE uint32_t pack_float16(float low, float high) {
  uint32_t bits;
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(bits)
      : "f"(low), "f"(high));
  return bits;
}

SCAN_INLINE void unpack_float16(uint32_t bits, float& low, float& high) {
  asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(low), "=f"(high)
      : "r"(bits));
}

// Starts a copy of 4, 8 or 16 aligned bytes. Turing has no such copies and makes a plain one.
template <int Bytes>
SCAN_INLINE void copy_async(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const uint32_t target = __cvta_generic_to_shared(shared);
  if constexpr (Bytes == 16)  // the only size that may go past the L1 cache
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(Bytes)
                 : "memory");
#else
  if constexpr (Bytes == 16) *(uint4*)shared = __ldg((const uint4*)global);
  if constexpr (Bytes == 8) *(float2*)shared = __ldg((const float2*)global);
  if constexpr (Bytes == 4) *(float*)shared = __ldg((const float*)global);
#endif
}

// Closes the batch of this thread's copies since the last call.
SCAN_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's batches but the latest `Left`.
template <int Left>
SCAN_INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory");
#endif
}

// Keeps an address in registers. The compiler would rather compute it anew at each use.
SCAN_INLINE uintptr_t pinned(uintptr_t address) {
  asm("" : "+l"(address));
  return address;
}

#endif

}  // namespace
