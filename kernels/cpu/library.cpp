// The exported interface. Compiled for the baseline, so it runs on any processor.
#ifdef SCAN_X86_VARIANTS
#include <cpuid.h>
#endif

#include "tiling.h"
#include "variant.h"

namespace {

constexpr uintptr_t kAlignment = 64;

// Indexed by ScanProblem::instruction_set.
#ifdef SCAN_X86_VARIANTS
const ScanVariant* const kVariants[] = {&baseline, &avx2, &avx512};
#else
const ScanVariant* const kVariants[] = {&baseline};
#endif

float* aligned(void* workspace) {
  return (float*)(((uintptr_t)workspace + kAlignment - 1) & ~(kAlignment - 1));
}

}  // namespace

// How many of baseline, AVX2 and AVX-512 this processor and this build can run.
MMFRACTAL_EXPORT int64_t mmfractal_instruction_sets() {
#ifdef SCAN_X86_VARIANTS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512bw") ? 3 : 2;
#endif
  return 1;
}

int64_t mmfractal_has_vnni(int64_t instruction_set) {
#ifdef SCAN_X86_VARIANTS
  static const bool narrow = [] {  // AVX-VNNI, which older compilers cannot ask about by name
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
  }();
  if (instruction_set == 1) return avx2.has_vnni && narrow;
  if (instruction_set == 2) return avx512.has_vnni && __builtin_cpu_supports("avx512vnni");
#endif
  return 0;
}

MMFRACTAL_EXPORT int64_t mmfractal_has_threads() {
#ifdef _OPENMP
  return 1;
#else
  return 0;
#endif
}

static const char* refusal(int64_t instruction_set) {
  const bool runs = instruction_set >= 0 && instruction_set < mmfractal_instruction_sets();
  return runs ? nullptr : "this processor lacks the requested instruction set";
}

static const char* refusal(const ScanProblem& p) {
  return p.dtype == kFloat32 ? refusal(p.instruction_set) : "the CPU kernel takes float32";
}

int64_t mmfractal_interface_version() { return kInterfaceVersion; }

int64_t mmfractal_chunk_length(const ScanProblem*) { return kChunkLength; }

int64_t mmfractal_workspace_bytes(const ScanProblem* problem, int64_t backward) {
  return Tiling(*problem, backward).workspace_size * sizeof(float) + kAlignment;
}

const char* mmfractal_scan_forward(const ScanProblem* problem, void* y, void* workspace) {
  if (const char* reason = refusal(*problem)) return reason;
  kVariants[problem->instruction_set]->forward(*problem, (float*)y, aligned(workspace));
  return nullptr;
}

const char* mmfractal_scan_backward(const ScanProblem* problem, const ScanGradients* gradients,
                                    void* workspace) {
  if (const char* reason = refusal(*problem)) return reason;
  kVariants[problem->instruction_set]->backward(*problem, *gradients, aligned(workspace));
  return nullptr;
}

const char* mmfractal_convolve(const ConvolutionProblem* problem) {
  if (const char* reason = refusal(problem->instruction_set)) return reason;
  return kVariants[problem->instruction_set]->convolve(*problem) ? nullptr : "out of memory";
}

const char* mmfractal_half_block(const BlockProblem* problem) {
  if (const char* reason = refusal(problem->instruction_set)) return reason;
  if (problem->first.packed && !problem->instruction_set) return "int8 needs AVX2";
  if (problem->vnni && !mmfractal_has_vnni(problem->instruction_set)) return "there is no VNNI";
  return kVariants[problem->instruction_set]->half_block(*problem) ? nullptr : "out of memory";
}

const char* mmfractal_multiply(const ProductProblem* problem) {
  if (const char* reason = refusal(problem->instruction_set)) return reason;
  return kVariants[problem->instruction_set]->product(*problem) ? nullptr : "out of memory";
}
