// The second pass: carries states, and their gradients, from chunk to chunk. FHSC happens here.
//
// Each float of a chunk's states is a column with a recurrence of its own, and a block takes 32
// of them. Its warps condense the groups of chunks side by side, the first warp runs over the
// groups, and all then fill in their chunks. The serial depth is about 3 * sqrt(chunks).
#pragma once

#include "plan.cuh"

namespace {

constexpr int kMostCarryWarps = 16;

// One column of an array of summaries.
struct Column {
  float *values, *log_decays;
  int64_t stride, decay_stride;

  // Calls visit(index, value, log_decay) for [start, stop). `visit` may overwrite the value.
  template <bool Reverse, class Visit>
  SCAN_METHOD void sweep(int start, int stop, Visit visit) const {
    constexpr int kBatch = 8;  // loads in flight
#pragma unroll 1
    for (int done = 0; done < stop - start; done += kBatch) {
      auto index = [&](int i) { return Reverse ? stop - 1 - done - i : start + done + i; };
      const int count = stop - start - done;
      float value[kBatch], log_decay[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        value[i] = i < count ? values[index(i) * stride] : 0;
        log_decay[i] = i < count ? log_decays[index(i) * decay_stride] : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (i < count) visit(index(i), value[i], log_decay[i]);
    }
  }
};

// Replaces each summary in `chunks` by the value that reaches it. `cross(group, value)` gives
// the value on the far side of a group's start.
template <bool Reverse, class Cross>
SCAN_INLINE void carry(const ScanProblem& p, const Column& chunks, const Column& groups,
                       Cross cross) {
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  for (int g = warp; g < p.group_count; g += warps) {
    float carried = 0, total = 0;
    chunks.sweep<Reverse>(p.groups[g].start, p.groups[g].stop, [&](int, float value, float log) {
      carried = exp2f(log) * carried + value;
      total += log;
    });
    groups.values[g * groups.stride] = carried;
    groups.log_decays[g * groups.decay_stride] = total;
  }
  __syncthreads();  // every group is condensed
  if (warp == 0) {
    float carried = 0;
    groups.sweep<Reverse>(0, p.group_count, [&](int g, float value, float log) {
      if (!Reverse) carried = cross(p.groups[g], carried);
      groups.values[g * groups.stride] = carried;
      carried = exp2f(log) * carried + value;
      if (Reverse) carried = cross(p.groups[g], carried);
    });
  }
  __syncthreads();  // every group knows what reaches it
  for (int g = warp; g < p.group_count; g += warps) {
    float carried = groups.values[g * groups.stride];
    chunks.sweep<Reverse>(p.groups[g].start, p.groups[g].stop, [&](int c, float value, float log) {
      chunks.values[c * chunks.stride] = carried;
      carried = exp2f(log) * carried + value;
    });
  }
}

SCAN_INLINE float sum_over_warp(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

__global__ void __launch_bounds__(kMostCarryWarps* kWarpSize) carry_states(const Job job) {
  const ScanProblem& p = job.p;
  const Plan& plan = job.plan;
  const Workspace& work = job.work;
  const int64_t column = (int64_t)blockIdx.x * kWarpSize + threadIdx.x % kWarpSize;
  const unsigned row = blockIdx.x / 2;
  const int64_t decay_row = plan.band_decays == 1 ? row / plan.band_states : row;
  const int64_t stride = plan.warps * plan.band_states * kWarpChannels;

  Column chunks = {(float*)work.states + column,
                   (float*)work.log_decays + decay_row * kWarpChannels + column % kWarpChannels,
                   stride, plan.warps * plan.band_decays * kWarpChannels};
  const Column groups = {(float*)work.group_states + column,
                         (float*)work.group_log_decays + column, stride, stride};
  auto slot = [&](Pair* slots, int index) -> float& {
    return ((float*)slots)[index * stride + column];
  };
  const float gamma = *p.gamma;

  carry<false>(p, chunks, groups, [&](const ScanChunk group, float state) {
    if (group.save_slot >= 0) slot(work.slots, group.save_slot) = state;
    if (group.inject_slot >= 0) state += gamma * slot(work.slots, group.inject_slot);
    return state;
  });
  if (!work.grad_states) return;

  const bool first_warp = threadIdx.x < kWarpSize;
  if (first_warp)
    for (int index = 0; index < p.slot_count; ++index) slot(work.grad_slots, index) = 0;
  float grad_gamma = 0;
  chunks.values = (float*)work.grad_states + column;
  carry<true>(p, chunks, groups, [&](const ScanChunk group, float grad) {
    if (group.inject_slot >= 0) {
      grad_gamma += grad * slot(work.slots, group.inject_slot);
      slot(work.grad_slots, group.inject_slot) += gamma * grad;
    }
    if (group.save_slot >= 0) grad += slot(work.grad_slots, group.save_slot);
    return grad;
  });
  if (first_warp) {
    grad_gamma = sum_over_warp(grad_gamma);
    if (threadIdx.x == 0) work.gamma_sums[blockIdx.x] = grad_gamma;
  }
}

}  // namespace
