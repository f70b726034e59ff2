// Stand-ins for the inline PTX of kernels/cuda/instructions.cuh.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace emulator {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

// A copy spoils its target at once and completes at the last moment allowed, so that both an
// early read and a late one find NaN.
void start_copy(void* shared, const void* global, size_t bytes);
void finish_copies(size_t batches_left);

}  // namespace emulator

inline uint32_t pack_float16(float low, float high) {
  const emulator::Half halves[] = {(emulator::Half)low, (emulator::Half)high};
  uint32_t bits;
  memcpy(&bits, halves, sizeof bits);
  return bits;
}

inline void unpack_float16(uint32_t bits, float& low, float& high) {
  emulator::Half halves[2];
  memcpy(halves, &bits, sizeof bits);
  low = halves[0];
  high = halves[1];
}

template <int Bytes>
void copy_async(void* shared, const void* global) {
  emulator::start_copy(shared, global, Bytes);
}

void commit_copies();

template <int Left>
void wait_for_copies() {
  emulator::finish_copies(Left);
}

inline uintptr_t pinned(uintptr_t address) { return address; }
