// Spreads tiles over threads. Compiled once per instruction set, named by SCAN_VARIANT.
#include "variant.h"

#include "backward.h"
#include "convolution.h"
#include "forward.h"
#include "fusions.h"
#include "half_block.h"
#include "product.h"

namespace {

template <class Visit>
void for_each_route(const ScanProblem& p, const Tiling& tiling, float* workspace, Visit visit) {
  // A team smaller than PyTorch's would make OpenMP end threads and start them again.
  int64_t next_tile = 0;
#pragma omp parallel num_threads(p.threads)
  {
    const int64_t thread = thread_number();
    [[maybe_unused]] const FlushDenormals flush;
    while (thread < tiling.threads) {
      const int64_t index = __atomic_fetch_add(&next_tile, 1, __ATOMIC_RELAXED);
      if (index >= tiling.tile_count) break;
      const Tile tile(p, tiling, index);
      for (int64_t route = 0; route < p.routes; ++route)
        visit(tile, route, workspace + thread * tiling.thread_size);
    }
  }
}

void forward(const ScanProblem& problem, float* y, float* workspace) {
  const Tiling tiling(problem, false);
  const ScanProblem p = unpacked(problem, tiling.rotated(workspace));
  float* sums = p.sums ? p.sums : y;
  for_each_route(p, tiling, workspace, [&](const Tile& tile, int64_t route, float* rows) {
    forward_route(p, tile, route, sums, rows);
  });
  if (p.rank) normalise(p, sums, y);
}

// Adds the other columns' shares of dB and dC to the first column's.
void sum_factors(const ScanProblem& p, const Tiling& tiling, const ScanGradients& grad,
                 const float* shares) {
  constexpr int64_t kPiece = 4096;
  const int64_t size = tiling.factor_size;
#pragma omp parallel for num_threads(p.threads) if (tiling.tiles_per_image > 1)
  for (int64_t first = 0; first < size; first += kPiece)
    for (int64_t column = 1; column < tiling.tiles_per_image; ++column) {
      const float* share = shares + 2 * (column - 1) * size;
      for (int64_t i = first; i < smaller(first + kPiece, size); ++i) {
        grad.B[i] += share[i];
        grad.C[i] += share[size + i];
      }
    }
}

void sum_parameters(const ScanProblem& p, const Tiling& tiling, const ScanGradients& grad,
                    float* shares) {
  for (int64_t image = 1; image < p.batch; ++image)
    for (int64_t i = 0; i < tiling.parameter_size; ++i)
      shares[i] += shares[image * tiling.parameter_size + i];
  double gamma = 0;
  for (int64_t channel = 0; channel < p.routes * p.channels; ++channel) {
    for (int64_t d = 0; d < p.decays; ++d) grad.A[channel * p.decays + d] = *shares++;
    grad.D[channel] = *shares++;
    grad.delta_bias[channel] = *shares++;
    gamma += *shares++;
  }
  *grad.gamma = gamma;
}

void backward(const ScanProblem& problem, const ScanGradients& grad, float* workspace) {
  const Tiling tiling(problem, true);
  const ScanProblem p = unpacked(problem, tiling.rotated(workspace));
  float* parameter_shares = workspace + tiling.threads * tiling.thread_size;
  float* factor_shares = parameter_shares + p.batch * tiling.parameter_size;
  for_each_route(p, tiling, workspace, [&](const Tile& tile, int64_t route, float* rows) {
    PartialSums partial{grad.B, grad.C, parameter_shares + tile.image * tiling.parameter_size};
    if (tile.column > 0) {
      partial.B = factor_shares + 2 * (tile.column - 1) * tiling.factor_size;
      partial.C = partial.B + tiling.factor_size;
    }
    BackwardRoute(p, grad, partial, tile, route, rows).run();
  });
  sum_factors(p, tiling, grad, factor_shares);
  if (p.rank && p.phases) rotate_back(p, grad);
  sum_parameters(p, tiling, grad, parameter_shares);
}

#ifdef SCAN_VNNI
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

}  // namespace

const ScanVariant SCAN_VARIANT = {forward, backward, convolve, half_block, product, kHasVnni};
