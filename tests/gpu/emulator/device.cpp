// Runs a CUDA grid on one host thread.
//
// Each CUDA thread is a fiber that runs until it meets a barrier or a shuffle, and each warp runs
// until it meets a block's barrier. A missing barrier thus lets one thread get as far ahead of
// the others as CUDA permits, in an order that the test chooses.
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region

// Other fibers run during such a call, so its caller may assume nothing about the registers.
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

constexpr size_t kSharedBytes = 48 * 1024, kSharedGuardBytes = 256;
alignas(16) unsigned char shared_memory[kSharedBytes + kSharedGuardBytes];
dim3 threadIdx, blockIdx, blockDim, gridDim;

enum Order : int64_t { kAscending, kDescending, kShuffled };

// Mirrored by tests/gpu/emulation.py.
struct Controls {
  Order order;
  int64_t driver_version;
  int64_t load_error;      // what loading a kernel gives
  int64_t failing_launch;  // the value of `launches` at which one fails, or 0
  int64_t only_counts;     // launches are checked and counted, but do not run
  int64_t launches, device;
  cudaStream_t stream;  // of the last launch
};

extern "C" {
__attribute__((visibility("default"))) Controls emulator_controls;
}

namespace {

constexpr unsigned kWarpSize = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 256 * 1024;
constexpr unsigned char kNaN = 0xff;  // in each of the three formats

enum class Waiting { kForWarp, kForShuffle, kForBlock, kFinished };

struct Copy {
  void* target;
  const void* source;
  size_t bytes, batch;
};

// swapcontext makes a system call at each switch; the compiler's own jumps take nanoseconds.
using Context = void* [5];

OPAQUE void jump(Context to) { __builtin_longjmp(to, 1); }

OPAQUE void switch_fiber(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

struct Thread {
  Context context;
  char* stack = nullptr;
  Waiting waiting;
  float offered[2];  // a fast lane offers its next value before a slow one has read the last
  size_t shuffles, batches;
  std::vector<Copy> copies;
};

Thread threads[kMostThreads];
Context scheduler;
const std::function<void()>* kernel;
size_t shared_bytes;
cudaError_t fault;
std::minstd_rand generator;

Thread& current() { return threads[threadIdx.x]; }

void wait(Waiting reason) {
  current().waiting = reason;
  switch_fiber(current().context, scheduler);
}

void serve_blocks() {
  for (;;) {
    (*kernel)();
    wait(Waiting::kFinished);
  }
}

OPAQUE void start_fiber(Thread& thread) {
  static ucontext_t entry;
  getcontext(&entry);
  thread.stack = new char[kStackBytes];
  entry.uc_stack.ss_sp = thread.stack;
  entry.uc_stack.ss_size = kStackBytes;
  makecontext(&entry, serve_blocks, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&entry);
}

void resume(unsigned index) {
  threadIdx.x = index;
  if (current().stack)
    switch_fiber(scheduler, current().context);
  else
    start_fiber(current());
}

void arrange(unsigned* indices, unsigned count) {
  std::iota(indices, indices + count, 0);
  if (emulator_controls.order == kDescending) std::reverse(indices, indices + count);
  if (emulator_controls.order == kShuffled) std::shuffle(indices, indices + count, generator);
}

// Returns whether the warp has finished, rather than reached a barrier of the block. Lanes that
// part ways are a fault, since the kernels name the whole warp in every shuffle.
bool run_warp(unsigned warp) {
  unsigned lanes[kWarpSize];
  const Thread* first = threads + warp * kWarpSize;
  arrange(lanes, kWarpSize);
  for (;;) {
    for (unsigned lane : lanes) resume(warp * kWarpSize + lane);
    for (unsigned lane : lanes)
      if (first[lane].waiting != first->waiting) fault = cudaErrorLaunchFailure;
    if (fault || first->waiting == Waiting::kForBlock) return false;
    if (first->waiting == Waiting::kFinished) return true;
    if (first->waiting == Waiting::kForWarp) arrange(lanes, kWarpSize);
  }
}

void run_block() {
  memset(shared_memory, kNaN, shared_bytes);
  for (Thread* thread = threads; thread < threads + blockDim.x; ++thread) {
    thread->shuffles = thread->batches = 0;
    thread->copies.clear();
  }
  unsigned warps[kMostThreads / kWarpSize], finished = 0;
  const unsigned count = blockDim.x / kWarpSize;
  while (!finished && !fault) {
    arrange(warps, count);
    for (unsigned turn = 0; turn < count && !fault; ++turn) finished += run_warp(warps[turn]);
  }
  if (!fault && finished < count) fault = cudaErrorLaunchFailure;
}

void run_grid() {
  unsigned char* unused = shared_memory + shared_bytes;
  const size_t unused_bytes = sizeof shared_memory - shared_bytes;
  memset(unused, kNaN, unused_bytes);
  if (__asan_poison_memory_region) __asan_poison_memory_region(unused, unused_bytes);
  std::vector<unsigned> blocks(gridDim.x);
  arrange(blocks.data(), gridDim.x);
  for (size_t turn = 0; turn < blocks.size() && !fault; ++turn) {
    blockIdx.x = blocks[turn];
    run_block();
  }
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(unused, unused_bytes);
  if ((size_t)std::count(unused, unused + unused_bytes, kNaN) < unused_bytes)
    fault = cudaErrorIllegalAddress;
}

// After a fault some fibers are in the middle of a kernel.
void discard_fibers() {
  for (Thread& thread : threads) {
    delete[] thread.stack;
    thread.stack = nullptr;
  }
}

}  // namespace

void __syncthreads() { wait(Waiting::kForBlock); }
void __syncwarp() { wait(Waiting::kForWarp); }

float __shfl_xor_sync(unsigned lanes, float value, int distance) {
  if (lanes != 0xffffffffu || (unsigned)distance >= kWarpSize) fault = cudaErrorLaunchFailure;
  const size_t turn = current().shuffles++ % 2;
  current().offered[turn] = value;
  wait(Waiting::kForShuffle);
  return threads[threadIdx.x ^ distance].offered[turn];
}

void emulator::start_copy(void* shared, const void* global, size_t bytes) {
  if (shared < shared_memory || (unsigned char*)shared + bytes > shared_memory + shared_bytes)
    fault = cudaErrorIllegalAddress;
  else if ((bytes != 4 && bytes != 8 && bytes != 16) ||
           ((uintptr_t)shared | (uintptr_t)global) % bytes != 0)
    fault = cudaErrorMisalignedAddress;
  if (fault) return;
  memset(shared, kNaN, bytes);
  current().copies.push_back({shared, global, bytes, current().batches});
}

void commit_copies() { ++current().batches; }

void emulator::finish_copies(size_t batches_left) {
  std::vector<Copy>& copies = current().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->batch + batches_left < current().batches; ++copy)
    memcpy(copy->target, copy->source, copy->bytes);
  copies.erase(copies.begin(), copy);
}

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorInvalidConfiguration: return "cudaErrorInvalidConfiguration";
    case cudaErrorInsufficientDriver: return "cudaErrorInsufficientDriver";
    case cudaErrorNoKernelImageForDevice: return "cudaErrorNoKernelImageForDevice";
    case cudaErrorIllegalAddress: return "cudaErrorIllegalAddress";
    case cudaErrorMisalignedAddress: return "cudaErrorMisalignedAddress";
    case cudaErrorLaunchFailure: return "cudaErrorLaunchFailure";
  }
  return "cudaErrorUnknown";
}

const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = emulator_controls.driver_version;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  emulator_controls.device = device;
  return cudaSuccess;
}

cudaError_t emulator::load_image() { return (cudaError_t)emulator_controls.load_error; }

cudaError_t emulator::launch(const std::function<void()>& thread, dim3 grid, dim3 block,
                             size_t shared, cudaStream_t stream) {
  emulator_controls.stream = stream;
  if (++emulator_controls.launches == emulator_controls.failing_launch)
    return cudaErrorLaunchFailure;
  // Stricter than CUDA: one dimension, and whole warps.
  if (grid.x == 0 || grid.x > INT32_MAX || grid.y * grid.z * block.y * block.z != 1 ||
      block.x == 0 || block.x > kMostThreads || block.x % kWarpSize != 0 || shared > kSharedBytes)
    return cudaErrorInvalidConfiguration;
  if (emulator_controls.only_counts) return cudaSuccess;
  kernel = &thread;
  gridDim = grid;
  blockDim = block;
  shared_bytes = shared;
  fault = cudaSuccess;
  generator.seed(emulator_controls.launches);
  run_grid();
  if (fault) discard_fibers();
  return fault;
}
