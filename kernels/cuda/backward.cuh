// The gradients of one chunk, from its last tile to its first. A tile's states are recomputed
// from its checkpoint and held in registers.
#pragma once

#include "tiles.cuh"

namespace {

// Sums dB and dC of a tile over a team's channels.
//
// Each exchange serves two sums: a thread keeps its share of one and sends away its share of
// the other. The 16 sums of a state thus take 15 shuffles, not 64, and each thread ends with
// the one of its own step and side.
template <int States>
struct TransposingSum {
  static_assert(kTeamSize == 2 * kTileSteps && kTileSteps == 8);
  float waiting[3][States], total[States];

  // Steps must come in descending order. `total` is complete after step 0.
  SCAN_METHOD void add(int t, int n, float grad_B, float grad_C) {
    float sum = exchange(grad_B, grad_C, 1);
#pragma unroll
    for (int level = 0; level < 3; ++level) {
      if (t >> level & 1) {
        waiting[level][n] = sum;
        return;
      }
      sum = exchange(sum, waiting[level][n], 2 << level);
    }
    total[n] = sum;
  }

  SCAN_INLINE float exchange(float low, float high, int distance) {
    const bool keeps_high = threadIdx.x & distance;
    return (keeps_high ? high : low) +
           __shfl_xor_sync(kWholeWarp, keeps_high ? low : high, distance);
  }
};

// What a thread keeps in shared memory, because the states of a tile fill its registers.
template <class Format, class Band>
struct GradientMemory {
  using Staged = Tile<Format, Band, Pass::kGradients>;
  struct alignas(16) Size : scan::StepSize<Pair> {};

  Staged ring[Staged::kRing];  // first, where `walk_tiles` expects it
  Size sizes[kTileSteps][kWarpSize];
  Pair entering[Band::kStates][kWarpSize];
};

template <class Format, class Band>
struct ChunkGradients {
  static constexpr int N = Band::kStates, kDecays = Band::kDecays;
  static constexpr int kSkipRow = kDecays, kBiasRow = kDecays + 1;
  using Staged = Tile<Format, Band, Pass::kGradients>;

  const Job& job;
  const Lane<Band>& lane;
  GradientMemory<Format, Band>& memory = *(GradientMemory<Format, Band>*)shared_memory;
  Pair later[N];                      // the gradient that later steps send to the current state
  Pair parameters[kDecays + 2] = {};  // dA, dD and d(delta_bias)

  SCAN_METHOD ChunkGradients(const Job& job, const Lane<Band>& lane) : job(job), lane(lane) {
    Pair entering[N];
    lane.load(job, job.work.states, lane.chunk, entering);
#pragma unroll
    for (int n = 0; n < N; ++n) memory.entering[n][threadIdx.x] = entering[n];
    lane.load(job, job.work.grad_states, lane.chunk, later);
  }

  // A checkpoint was taken before the entering state was known, and lacks its share.
  SCAN_METHOD void restore(const Staged& tile, Pair* state) const {
    const Pair elapsed = tile.checkpoint.rows[N][threadIdx.x];
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const Pair survival = scan::decay<PairMath>(elapsed, lane.rate[Band::decay_of(n)]);
      state[n] = survival * memory.entering[n][threadIdx.x] + tile.checkpoint.rows[n][threadIdx.x];
    }
  }

  SCAN_METHOD void reverse_tile(const Staged& tile, int first, int steps) {
    Step<Band> step[kTileSteps];
    Pair history[kTileSteps + 1][N];
    restore(tile, history[0]);
#pragma unroll
    for (int t = 0; t < kTileSteps; ++t) {
      step[t] = tile.step(lane, t);
      step[t].advance(history[t], tile.factors(t).B, history[t + 1]);
      memory.sizes[t][threadIdx.x] = {step[t].size};
    }
    // Makes the compiler read shared memory again, instead of keeping eight steps in registers.
    asm volatile("" ::: "memory");

    TransposingSum<N> factor_sum;
    scan::InputGradients<Pair> grad_inputs[kTileSteps];
#pragma unroll
    for (int t = kTileSteps - 1; t >= 0; --t) {
      const Factors<N> factors = tile.factors(t);
      const scan::StepSize<Pair> size = memory.sizes[t][threadIdx.x];
      const Pair grad_y = tile.grad_y.read(t), u = tile.u.read(t), drive = size.value * u;
      Pair grad_drive = {}, grad_step = {}, grad_log_decay[kDecays] = {};
#pragma unroll
      for (int n = 0; n < N; ++n) {
        const int d = Band::decay_of(n);
        const auto g =
            scan::retreat(later[n], grad_y, factors.C[n], step[t].decay[d], history[t][n]);
        later[n] = g.previous;
        grad_log_decay[d] += g.log_decay;
        grad_drive += g.state * factors.B[n];
        factor_sum.add(t, n, dot(g.state, drive), dot(grad_y, history[t + 1][n]));
      }
#pragma unroll
      for (int d = 0; d < kDecays; ++d) {
        grad_step += grad_log_decay[d] * lane.rate[d];
        parameters[d] += grad_log_decay[d] * size.value;
      }
      grad_inputs[t] = scan::input_gradients(grad_y, grad_drive, grad_step, u, lane.skip, size);
      parameters[kSkipRow] += grad_y * u;
      parameters[kBiasRow] += grad_inputs[t].delta;
    }
    if (lane.has_channels) write_input_gradients(tile, steps, grad_inputs);
    if ((int)own_step() < steps) write_factor_sums(first, factor_sum.total);
  }

  SCAN_METHOD void write_input_gradients(const Staged& tile, int steps,
                                         const scan::InputGradients<Pair>* grad) const {
    auto write = [&](auto rows, auto value) {
#pragma unroll
      for (int t = 0; t < kTileSteps; ++t)
        if (t < steps) rows[tile.token(t)] = value(grad[t]);
    };
    write(lane.plane(job, job.work.planes), [](auto g) { return g.u; });
    if (job.work.delta_planes)
      write(lane.plane(job, job.work.delta_planes), [](auto g) { return g.delta; });
    else  // route-major, just as the planes are
      write(lane.plane(job, (typename Format::Stored*)job.grad.delta.data),
            [](auto g) { return Format::narrow(g.delta); });
  }

  // In the order of the steps, so that a team writes 64 adjacent bytes.
  SCAN_METHOD void write_factor_sums(int first, const float* sums) const {
    const int64_t team = 2 * lane.warp + own_team(), length = job.p.length;
    float* row = job.work.factor_sums + 2 * (team * N * length + first) + threadIdx.x % kTeamSize;
#pragma unroll
    for (int n = 0; n < N; ++n) row[2 * n * length] = sums[n];
  }

  SCAN_METHOD void write_parameter_sums() {
    if (lane.first_state > 0) parameters[kSkipRow] = {};  // the first band alone applies D
    lane.store(job, job.work.parameter_sums, lane.chunk, parameters);
  }
};

template <class Format, class Band>
__global__ void __launch_bounds__(kWarpSize, Band::kStates == 1 ? kManyBlocks : kFewBlocks)
    write_gradients(const Job job) {
  const Lane<Band> lane(job, job.p.chunk_count);
  const ScanChunk chunk = job.p.chunks[lane.chunk];
  ChunkGradients<Format, Band> gradients(job, lane);
  walk_tiles<Format, Band, Pass::kGradients, sizeof(GradientMemory<Format, Band>)>(
      job, lane, chunk.start, chunk.stop,
      [&](const auto& tile, int first, int steps) { gradients.reverse_tile(tile, first, steps); });
  gradients.write_parameter_sums();
}

}  // namespace
