// The exported interface: checks a problem, picks its kernels and launches them.
#include <stdio.h>

#include <algorithm>

#include "backward.cuh"
#include "carry.cuh"
#include "forward.cuh"
#include "fusions.cuh"
#include "layers.cuh"
#include "summary.cuh"
#include "sums.cuh"
#include "tables.cuh"

namespace {

// Launches kernels on a problem's device and stream, and stops at the first failure.
class Queue {
 public:
  template <class Problem>
  explicit Queue(const Problem& p) : stream((cudaStream_t)p.stream) {
    check("selecting the device", cudaSetDevice((int)p.device));
  }

  template <class Argument>
  void launch(const char* name, void (*kernel)(Argument), int64_t blocks, int threads,
              int shared_bytes, Argument argument) {
    if (failure) return;
    if (blocks > INT32_MAX) return check(name, cudaErrorInvalidConfiguration);
    void* arguments[] = {&argument};
    // Early releases of CUDA 12 cannot deduce the kernel's type.
    check(name, cudaLaunchKernel<void(Argument)>(kernel, dim3(blocks), dim3(threads), arguments,
                                                 shared_bytes, stream));
  }

  const char* failure = nullptr;

 private:
  void check(const char* action, cudaError_t status) {
    if (status == cudaSuccess) return;
    static thread_local char message[256];
    snprintf(message, sizeof message, "%s: %s", action, cudaGetErrorString(status));
    failure = message;
  }

  const cudaStream_t stream;
};

template <class Format, class Band, Pass pass>
void launch_walk(Queue& queue, const char* name, void (*kernel)(Job), int64_t chunks,
                 const Job& job) {
  constexpr int kBytes = pass == Pass::kGradients ? sizeof(GradientMemory<Format, Band>)
                                                  : kRingBytes<Tile<Format, Band, pass>>;
  constexpr int kRing = Tile<Format, Band, pass>::kRing;
  static_assert(kBytes + StepProjection::bytes(kMostRank, kRing) <= 48 * 1024,
                "more shared memory needs cudaFuncSetAttribute");
  queue.launch(name, kernel, chunks * job.plan.warps, kWarpSize,
               kBytes + StepProjection::bytes(job.plan.staged_rank, kRing), job);
}

template <class Format, class Band, Pass pass>
void find_entering_states(Queue& queue, const Job& job) {
  launch_walk<Format, Band, pass>(queue, "summarise_chunks", summarise_chunks<Format, Band, pass>,
                                  job.p.chunk_count, job);
  // Further warps idle while the first runs over the groups: add them only to fill the device.
  const int64_t blocks = carry_blocks(job.plan);
  const int64_t warps = std::clamp<int64_t>(
      ceil_div(kChunkedWarps * job.p.multiprocessors, blocks), 1,
      std::min<int64_t>(job.p.group_count, kMostCarryWarps));
  queue.launch("carry_states", carry_states, blocks, warps * kWarpSize, 0, job);
}

template <class Format>
void add_up(Queue& queue, const Pair* planes, int64_t count, int64_t pairs, void* total) {
  queue.launch("sum_planes", sum_planes<Format>, ceil_div(pairs / 2, kSumThreads), kSumThreads, 0,
               PlaneSum{planes, count, pairs / 2, total});
}

template <class Format, class Band>
void forward(Queue& queue, const Job& job, void* y) {
  const Plan& plan = job.plan;
  if (!plan.single_pass) find_entering_states<Format, Band, Pass::kSummary>(queue, job);
  launch_walk<Format, Band, Pass::kOutput>(queue, "write_outputs", write_outputs<Format, Band>,
                                           plan.single_pass ? 1 : job.p.chunk_count, job);
  if (!job.p.rank)
    return add_up<typename Format::Output>(queue, job.work.planes, plan.tracks, plan.plane_pairs, y);
  queue.launch("merge_and_normalise", merge_and_normalise<Format>,
               ceil_div(job.p.batch * job.p.length, kNormWarps), kNormWarps * kWarpSize,
               kNormWarps * job.p.channels * sizeof(float), Merge{job, y});
}

template <class Format, class Band>
void backward(Queue& queue, const Job& job) {
  const ScanProblem& p = job.p;
  const Plan& plan = job.plan;
  find_entering_states<Format, Band, Pass::kGradientSummary>(queue, job);
  launch_walk<Format, Band, Pass::kGradients>(queue, "write_gradients",
                                              write_gradients<Format, Band>, p.chunk_count, job);
  add_up<Format>(queue, job.work.planes, plan.tracks, plan.plane_pairs, job.grad.u);
  if (plan.bands > 1)
    add_up<Format>(queue, job.work.delta_planes, plan.bands, p.routes * plan.plane_pairs,
                   job.grad.delta.data);
  queue.launch("sum_factors", sum_factors,
               ceil_div(p.batch * plan.tracks * 2 * p.length, kSumThreads), kSumThreads, 0, job);
  queue.launch("sum_parameters", sum_parameters, (p.decays + 2) * p.routes * plan.track_teams + 1,
               kParameterThreads, kParameterThreads * sizeof(float), job);
}

// Fills Workspace::staged, and points `delta`, B and C at it.
template <class Format>
void stage(Queue& queue, Job& job) {
  ScanProblem& p = job.p;
  const int width = job.plan.staged_width;
  queue.launch("stage_projections", stage_projections<Format>,
               ceil_div(p.batch * p.length * p.routes * width / 2, kSumThreads), kSumThreads, 0, job);
  float* staged = (float*)job.work.staged;
  // The strides of `delta` count elements of the format.
  p.delta = packed_rows(p, staged, width * sizeof(Pair) / sizeof(typename Format::Stored));
  p.B = packed_rows(p, staged + job.plan.staged_rank, width);
  p.C = packed_rows(p, staged + job.plan.staged_rank + p.states, width);
}

// Calls run(queue, format) with the type that fits the problem.
template <class Problem, class Run>
const char* with_format(const Problem& p, Run run) {
  if (p.dtype < kFloat32 || p.dtype > kFloat16) return "unknown dtype";
  Queue queue(p);
  if (p.dtype == kFloat32) run(queue, Float32());
  if (p.dtype == kBfloat16) run(queue, Bfloat16());
  if (p.dtype == kFloat16) run(queue, Float16());
  return queue.failure;
}

// Calls run(queue, format, band) with the types that fit the job.
template <class Run>
const char* dispatch(Job& job, Run run) {
  return with_format(job.p, [&](Queue& queue, auto format) {
    if (job.p.rank) stage<decltype(format)>(queue, job);
    if (job.plan.band_decays > 1)
      run(queue, format, BandShape<kStateDecayBand, kStateDecayBand>());
    else if (job.plan.band_states > 1)
      run(queue, format, BandShape<kChannelDecayBand, 1>());
    else
      run(queue, format, BandShape<1, 1>());
  });
}

template <class... Pointers>
bool hold_pairs(Pointers... pointers) {
  return ((uintptr_t)pointers | ...) % sizeof(Pair) == 0;
}

bool is_aligned(const void* pointer) { return (uintptr_t)pointer % kCopyBytes == 0; }

const char* refusal(const ScanProblem& p) {
  if (p.length > 1 << 30 || p.channels > 1 << 29) return "L must not exceed 2^30, nor E 2^29";
  if (p.rank > kMostRank || (p.rank && p.channels > kMostNormChannels))
    return "the fusions take a rank of at most 48, and at most 2048 channels";
  const RoutedTensor& delta = p.delta;
  const int64_t sizes = p.channels | delta.batch_stride | delta.token_stride | delta.route_stride;
  if (sizes % 8 != 0 || !is_aligned(p.u) || !is_aligned(delta.data))
    return "u and delta must be aligned to 16 bytes, with rows of a multiple of 8 channels";
  return nullptr;
}

const char* refusal(const ScanProblem& p, const ScanGradients& grad) {
  if (const char* reason = refusal(p)) return reason;
  if (!is_aligned(grad.y) || !is_aligned(grad.u) || !is_aligned(grad.delta.data))
    return "the gradients of y, u and delta must be aligned to 16 bytes";
  const RoutedTensor& delta = grad.delta;
  if ((p.length > 1 && delta.token_stride != p.channels) ||
      (p.batch > 1 && delta.batch_stride != p.length * p.channels) ||
      (p.routes > 1 && delta.route_stride != p.batch * p.length * p.channels))
    return "the gradient of delta must be laid out as (routes, batch, length, channels)";
  return nullptr;
}

}  // namespace

// The CUDA release that compiled this library, as 1000 * major + 10 * minor.
MMFRACTAL_EXPORT int64_t mmfractal_runtime_version() { return CUDART_VERSION; }

// The newest release that the driver supports, or 0 without a driver.
MMFRACTAL_EXPORT int64_t mmfractal_driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

// Such as "800,900". The compiler defines the list.
#define SCAN_QUOTE(...) #__VA_ARGS__
#define SCAN_QUOTE_VALUE(...) SCAN_QUOTE(__VA_ARGS__)
MMFRACTAL_EXPORT const char* mmfractal_architectures() {
  return SCAN_QUOTE_VALUE(__CUDA_ARCH_LIST__);
}

// Null if the kernels can run on `device`, or else the name of the CUDA error.
MMFRACTAL_EXPORT const char* mmfractal_probe(int64_t device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice((int)device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, carry_states);
  return status == cudaSuccess ? nullptr : cudaGetErrorName(status);
}

int64_t mmfractal_interface_version() { return kInterfaceVersion; }

int64_t mmfractal_chunk_length(const ScanProblem* problem) {
  return Plan(*problem).chunk_length(*problem);
}

int64_t mmfractal_workspace_bytes(const ScanProblem* problem, int64_t backward) {
  return Workspace(*problem, Plan(*problem), backward, nullptr).bytes;
}

const char* mmfractal_scan_forward(const ScanProblem* problem, void* y, void* workspace) {
  if (const char* reason = refusal(*problem)) return reason;
  if (!is_aligned(y)) return "y must be aligned to 16 bytes";
  const Plan plan(*problem);
  Job job = {*problem, plan, Workspace(*problem, plan, false, workspace), {}};
  return dispatch(job, [&](Queue& queue, auto format, auto band) {
    forward<decltype(format), decltype(band)>(queue, job, y);
  });
}

const char* mmfractal_scan_backward(const ScanProblem* problem, const ScanGradients* gradients,
                                    void* workspace) {
  if (const char* reason = refusal(*problem, *gradients)) return reason;
  const Plan plan(*problem);
  Job job = {*problem, plan, Workspace(*problem, plan, true, workspace), *gradients};
  return dispatch(job, [&](Queue& queue, auto format, auto band) {
    backward<decltype(format), decltype(band)>(queue, job);
  });
}

const char* mmfractal_normalise(const NormProblem* problem) {
  const NormProblem& p = *problem;
  if (p.channels % 2 || p.channels > kMostNormChannels ||
      !hold_pairs(p.residual, p.branch, p.shift, p.weight, p.bias, p.y))
    return "the norm takes an even number of at most 2048 channels, aligned to 8 bytes";
  return with_format(p, [&](Queue& queue, auto format) {
    queue.launch("add_and_normalise", add_and_normalise<decltype(format)>,
                 ceil_div(p.tokens, kNormWarps), kNormWarps * kWarpSize,
                 kNormWarps * p.channels * sizeof(float), p);
  });
}

const char* mmfractal_filter(const FilterProblem* problem) {
  const FilterProblem& p = *problem;
  if (p.channels % 2 || !hold_pairs(p.x, p.taps, p.y) || filter_threads(p) > INT32_MAX)
    return "the convolution takes an even number of channels, aligned to 8 bytes, and 2^34 values";
  return with_format(p, [&](Queue& queue, auto format) {
    queue.launch("filter_and_gate", filter_and_gate<decltype(format)>,
                 ceil_div(filter_threads(p), kSumThreads), kSumThreads, 0, p);
  });
}

const char* mmfractal_tabulate(const TableProblem* problem) {
  const int64_t length = problem->height * problem->width;
  if (length > 1 << 30) return "L must not exceed 2^30";
  Queue queue(*problem);
  queue.launch("tabulate", tabulate, ceil_div(kTableRoutes * length, kSumThreads), kSumThreads, 0,
               *problem);
  return queue.failure;
}
