// A grid's routes and angles, as mmfractal/geometry defines them. On the host, those of one
// detection batch take tens of milliseconds, and nearly every batch has a new shape.
#pragma once

#include "layer_interface.h"
#include "sums.cuh"

namespace {

constexpr int kTableRoutes = 4;

SCAN_INLINE int even_half(int side) { return side / 2 + (side / 2 % 2 && side > 2); }

// One step of `fill` in geometry/curves.py: it descends into the part that holds the step.
SCAN_INLINE int hilbert_token(int step, int length, int depth, int along, int across) {
  int corner = 0;
  while (length > 1 && depth > 1) {
    if (2 * (int64_t)length > 3 * (int64_t)depth) {
      const int head = even_half(length);
      if (step < head * depth)
        length = head;
      else
        step -= head * depth, corner += head * along, length -= head;
      continue;
    }
    const int rise = even_half(depth), left = length / 2, former_along = along;
    const int climb = rise * left, crossing = length * (depth - rise);
    if (step < climb) {
      length = rise, depth = left, along = across, across = former_along;
    } else if (step < climb + crossing) {
      step -= climb, corner += rise * across, depth -= rise;
    } else {
      step -= climb + crossing, corner += (length - 1) * along + (rise - 1) * across;
      depth = length - left, length = rise, along = -across, across = -former_along;
    }
  }
  return corner + step * (depth == 1 ? along : across);
}

SCAN_INLINE int hierarchy_level(int step) {
  int level = 0;
  for (; step && step % 4 == 0; step /= 4) ++level;
  return level;
}

// Fills `count` pairs, whose frequencies fall from 1 towards 1 / 10,000.
SCAN_INLINE Pair* turn(Pair* phases, double descriptor, int count) {
  constexpr double kLog2Base = 13.287712379549449, kPi = 3.141592653589793;
  for (int i = 0; i < count; ++i) {
    double sine, cosine;
    sincospi(descriptor * exp2(-kLog2Base * i / count) / kPi, &sine, &cosine);
    *phases++ = {(float)cosine, (float)sine};
  }
  return phases;
}

// A thread takes one step of one route.
__global__ void __launch_bounds__(kSumThreads) tabulate(const TableProblem p) {
  const int height = p.height, width = p.width, length = height * width, pairs = p.pairs;
  if (thread_in_grid() >= kTableRoutes * (int64_t)length) return;
  const int route = (unsigned)thread_in_grid() / length, step = (unsigned)thread_in_grid() % length;
  const int place = route < 2 ? step : length - 1 - step;
  int token;
  if (p.curve == kRaster)
    token = route % 2 ? place % height * width + place / height : place;
  else if (route % 2)
    token = hilbert_token(place, height, width, width, 1);
  else
    token = hilbert_token(place, width, height, 1, width);
  if (p.order) p.order[thread_in_grid()] = token;
  if (!p.phases) return;

  Pair* phases = (Pair*)p.phases + ((int64_t)token * kTableRoutes + route) * pairs;
  if (p.rope == kLinearRope) {
    turn(phases, step, pairs);
    return;
  }
  phases = turn(phases, (double)(token / width) / height, (pairs + 2) / 3);
  phases = turn(phases, (double)(token % width) / width, (pairs + 1) / 3);
  turn(phases, p.rope == kFractalRope ? hierarchy_level(step) : 0, pairs / 3);
}

}  // namespace
