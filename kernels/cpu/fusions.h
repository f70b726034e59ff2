// The mixer's passes over tokens, before and after the scan: the rotation and the norm.
#pragma once

#include <math.h>

#include <initializer_list>

#include "simd.h"
#include "tiling.h"

namespace {

// Calls visit(row, phases) for each (image, token, route).
template <class Visit>
void for_each_phase_row(const ScanProblem& p, Visit visit) {
  const int64_t rows = p.length * p.routes;
#pragma omp parallel num_threads(p.threads)
  for (int64_t image = 0; image < p.batch; ++image) {
#pragma omp for nowait
    for (int64_t row = 0; row < rows; ++row) visit(image * rows + row, p.phases + row * p.states);
  }
}

// The problem with `delta`, B and C taken from `projected`. Rotated factors go to `scratch`.
ScanProblem unpacked(ScanProblem p, float* scratch) {
  if (!p.rank) return p;
  const int64_t states = p.states, width = p.rank + 2 * states;
  float* const factors = (float*)p.projected + p.rank;
  p.delta = packed_rows(p, (float*)p.projected, width);
  p.B = p.phases ? packed_rows(p, scratch, 2 * states) : packed_rows(p, factors, width);
  p.C = p.B;
  p.C.data = (float*)p.B.data + states;
  if (p.phases)
    for_each_phase_row(p, [=](int64_t row, const float* phases) {
      const float* source = factors + row * width;
      float* target = scratch + row * 2 * states;
      for (int64_t n = 0; n < states; n += 2) {
        scan::rotate(source + n, phases[n], phases[n + 1], target + n);
        scan::rotate(source + states + n, phases[n], phases[n + 1], target + states + n);
      }
    });
  return p;
}

void rotate_back(const ScanProblem& p, const ScanGradients& grad) {
  for_each_phase_row(p, [&](int64_t row, const float* phases) {
    for (float* factors : {grad.B + row * p.states, grad.C + row * p.states})
      for (int64_t n = 0; n < p.states; n += 2)
        scan::rotate(factors + n, phases[n], -phases[n + 1], factors + n);
  });
}

// LayerNorm over the channels. `sums` and `y` may be the same.
void normalise(const ScanProblem& p, const float* sums, float* y) {
  const int64_t tokens = p.batch * p.length, channels = p.channels;
  const float *weight = p.norm_weight, *bias = p.norm_bias;
  const float share = 1.0f / channels, epsilon = p.norm_epsilon;
#pragma omp parallel for num_threads(p.threads)
  for (int64_t token = 0; token < tokens; ++token) {
    const float* row = sums + token * channels;
    Vec total = {}, squares = {};
    for (int64_t c = 0; c < channels; c += kLanes) total += Lanes(channels - c).load(row + c);
    const float mean = sum_lanes(total) * share;
    float means[kLanes];  // loaded like the row, so that lanes past its end stay zero
    Lanes(kLanes).store(means, Vec{} + mean);
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Lanes lanes(channels - c);
      const Vec centred = lanes.load(row + c) - lanes.load(means);
      squares += centred * centred;
    }
    const float scale = 1.0f / sqrtf(sum_lanes(squares) * share + epsilon);
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Lanes lanes(channels - c);
      const Vec standard = (lanes.load(row + c) - mean) * scale;
      lanes.store(y + token * channels + c, standard * lanes.load(weight + c) + lanes.load(bias + c));
    }
    if (p.moments) p.moments[token] = mean, p.moments[tokens + token] = scale;
  }
}

}  // namespace
