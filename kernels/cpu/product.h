// The matrix products of training, with the MLP's GELU and its derivative inside them.
//
// Threads take tiles of the result as they come free and never wait for each other, so one that
// shares its core with another process holds nobody up. Every sum has a fixed order.
#pragma once

#include <stdlib.h>

#include "block_interface.h"
#include "panel.h"

namespace {

constexpr int kStripColumns = kPanelVectors * kLanes;
constexpr int kTileRows = 400, kTileColumns = 8 * kStripColumns;  // packed, both fit an L2 cache
// A small result of a long sum, such as a weight's gradient, is summed in parts.
constexpr int kWantedTasks = 16, kShortestPart = 4 * kSummedInputs;

class Product {
 public:
  explicit Product(const ProductProblem& p)
      : p(p), groups(ceil_div(p.rows, kOutputRows)), strips(ceil_div(p.columns, kStripColumns)),
        down(ceil_div(p.rows, kTileRows)), across(ceil_div(p.columns, kTileColumns)) {
    // Unlike the parts, the tiles change no sum. So only they may depend on the machine.
    const int64_t size = ceil_div(p.rows, 384) * ceil_div(p.columns, 384);
    const bool is_plain_sum = !p.bias && !p.gelu_inputs;
    const int64_t most = is_plain_sum ? smaller(kWantedTasks / size, p.depth / kShortestPart) : 1;
    parts = most > 1 ? most : 1;
    while (p.threads > 1 && down * across * parts < 4 * p.threads) {
      if (groups / down * kOutputRows >= strips / across * kStripColumns && 2 * down <= groups)
        down *= 2;
      else if (2 * across <= strips)
        across *= 2;
      else
        break;
    }
  }

  // False if there is no memory.
  bool run() const {
    constexpr int64_t kRoom = (kTileRows + kTileColumns) * kSummedInputs;
    const int64_t size = p.rows * p.columns, tiles = down * across;
    const int64_t floats = p.threads * kRoom + (parts - 1) * size + tiles;
    char* const memory = (char*)malloc(floats * sizeof(float) + sizeof(Vec));
    if (!memory) return false;
    float* const rooms = (float*)(memory + -(uintptr_t)memory % sizeof(Vec));
    float* const shares = rooms + p.threads * kRoom;
    int32_t* const finished = (int32_t*)(shares + (parts - 1) * size);
    memset(finished, 0, tiles * sizeof(int32_t));
    int64_t next = 0;
#pragma omp parallel num_threads(p.threads)
    {
      [[maybe_unused]] const FlushDenormals flush;
      for (int64_t task; (task = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < tiles * parts;) {
        const int64_t tile = task / parts, part = task % parts;
        const Range rows = cut(tile / across, down, groups, kOutputRows, p.rows);
        const Range columns = cut(tile % across, across, strips, kStripColumns, p.columns);
        multiply(rows, columns, cut(part, parts, p.depth, 1, p.depth),
                 part ? shares + (part - 1) * size : p.result, !part && p.accumulates,
                 rooms + thread_number() * kRoom);
        if (parts > 1 && __atomic_add_fetch(finished + tile, 1, __ATOMIC_ACQ_REL) == parts)
          add_shares(rows, columns, shares);
      }
    }
    free(memory);
    return true;
  }

 private:
  // Piece `index` of `count`, in whole units.
  static Range cut(int64_t index, int64_t count, int64_t units, int64_t unit, int64_t limit) {
    return {index * units / count * unit, smaller((index + 1) * units / count * unit, limit)};
  }

  // What becomes of a group of sums.
  struct Output {
    float* target;
    const float *bias, *gelu_inputs;
    int64_t stride, rows, columns;
    bool adds;
  };

  void multiply(Range rows, Range columns, Range depth, float* result, bool adds, float* room) const {
    Vec *const left = (Vec*)room, *const right = (Vec*)(room + kTileRows * kSummedInputs);
    for (int64_t k = depth.first; k < depth.stop; k += kSummedInputs, adds = true) {
      const int64_t count = smaller(kSummedInputs, depth.stop - k);
      const bool is_last = k + count == depth.stop, by_rows = p.left.column_stride == 1;
      pack_right(k, count, columns, right);
      if (!by_rows) pack_left_columns(rows, k, count, (float*)left);
      for (int64_t i = rows.first; i < rows.stop; i += kOutputRows) {
        if (by_rows) pack_left_rows(i, k, count, left);
        const float* group = (const float*)left + (by_rows ? 0 : (i - rows.first) * count);
        const Vec* strip = right;
        for (int64_t j = columns.first; j < columns.stop; j += kStripColumns) {
          const int64_t at = i * p.columns + j;
          const Output out{result + at, is_last && p.bias ? p.bias + j : nullptr,
                           is_last && p.gelu_inputs ? p.gelu_inputs + at : nullptr,
                           p.columns, rows.stop - i, columns.stop - j, adds};
          if (by_rows) {
            prefetch_left_row(i + kOutputRows, (j - columns.first) / kStripColumns, columns, k, count);
            sum<kSummedInputs, 1>(group, strip, count, out);
          } else {
            sum<1, kOutputRows>(group, strip, count, out);
          }
          strip += count * kPanelVectors;
        }
      }
    }
  }

  template <int kRowStride, int kStepStride>
  __attribute__((noinline)) static void sum(const float* left, const Vec* right, int64_t count,
                                            const Output& out) {
    for (int r = 0; r < smaller(kOutputRows, out.rows); ++r)
      for (int c = 0; c < kStripColumns; c += kLineChannels) {
        __builtin_prefetch(out.target + r * out.stride + c, 1);
        if (out.gelu_inputs) __builtin_prefetch(out.gelu_inputs + r * out.stride + c);
      }
    Vec sums[kOutputRows][kPanelVectors] = {};
#pragma GCC unroll 2
    for (int64_t k = 0; k < count; ++k, left += kStepStride, right += kPanelVectors)
#pragma GCC unroll 8
      for (int r = 0; r < kOutputRows; ++r)
#pragma GCC unroll 3
        for (int v = 0; v < kPanelVectors; ++v) sums[r][v] += right[v] * left[r * kRowStride];
    Vec done[kPanelVectors][kOutputRows];
#pragma GCC unroll 8
    for (int r = 0; r < kOutputRows; ++r)
#pragma GCC unroll 3
      for (int v = 0; v < kPanelVectors; ++v) done[v][r] = sums[r][v];
    write(done, out);
  }

  __attribute__((noinline)) static void write(const Vec (*sums)[kOutputRows], const Output& given) {
    const Output out = given;
    for (int v = 0; v < kPanelVectors && v * kLanes < out.columns; ++v) {
      const Lanes lanes(out.columns - v * kLanes);
      const Vec bias = out.bias ? lanes.load(out.bias + v * kLanes) : Vec{};
      for (int first = 0; first < smaller(kOutputRows, out.rows); first += kBundle) {
        const auto at = [&](int r) { return smaller(first + r, out.rows - 1) * out.stride + v * kLanes; };
        const auto load = [&](const float* matrix) -> Bundle {
          return {lanes.load(matrix + at(0)), lanes.load(matrix + at(1)), lanes.load(matrix + at(2)),
                  lanes.load(matrix + at(3))};
        };
        Bundle total = Bundle::of(sums[v] + first) + Bundle::all(bias);
        if (out.adds) total = total + load(out.target);
        if (out.gelu_inputs) total = total * gelu_slope(load(out.gelu_inputs));
        // Rows past the end stand at the last one, which is therefore stored after them.
        lanes.store(out.target + at(3), total.d), lanes.store(out.target + at(2), total.c);
        lanes.store(out.target + at(1), total.b), lanes.store(out.target + at(0), total.a);
      }
    }
  }

  // As (kOutputRows, kSummedInputs).
  void pack_left_rows(int64_t i, int64_t k, int64_t count, Vec* packed) const {
    for (int r = 0; r < kOutputRows; ++r, packed += kSummedInputs / kLanes) {
      const float* row = p.left.data + smaller(i + r, p.rows - 1) * p.left.row_stride + k;
      for (int64_t c = 0; c < count; c += kLanes) packed[c / kLanes] = Lanes(count - c).load(row + c);
      if (p.left.takes_gelu) Panel<1>::activate(packed, {0, ceil_div(count, kLanes)});
    }
  }

  // The rows of the next group are fetched in turn, between the strips of this one.
  void prefetch_left_row(int64_t i, int64_t strip, Range columns, int64_t k, int64_t count) const {
    const int64_t step = ceil_div(columns.stop - columns.first, kStripColumns);
    for (int64_t r = i + strip; r < smaller(i + kOutputRows, p.rows); r += step)
      for (int64_t c = 0; c < count; c += kLineChannels)
        __builtin_prefetch(p.left.data + r * p.left.row_stride + k + c, 0, 2);
  }

  // As (groups, count, kOutputRows).
  void pack_left_columns(Range rows, int64_t k, int64_t count, float* packed) const {
    const int64_t height = rows.stop - rows.first, whole = height / kOutputRows * kOutputRows;
    for (int64_t step = 0; step < count; ++step) {
      const float* column = p.left.data + (k + step) * p.left.column_stride + rows.first;
      float* target = packed + step * kOutputRows;
      for (int64_t i = 0; i < whole; i += kOutputRows) {
        __builtin_prefetch(column + kRowsAhead * p.left.column_stride + i, 0, 2);
        memcpy(target + i * count, column + i, kOutputRows * sizeof(float));
      }
      for (int r = 0; whole < height && r < kOutputRows; ++r)
        target[whole * count + r] = whole + r < height ? column[whole + r] : 0;
    }
  }

  // As (strips, count, kPanelVectors).
  void pack_right(int64_t k, int64_t count, Range columns, Vec* packed) const {
    const Matrix& m = p.right;
    const int64_t width = columns.stop - columns.first, strips = ceil_div(width, kStripColumns);
    if (m.column_stride == 1)
      for (int64_t step = 0; step < count; ++step) {
        const float* row = m.data + (k + step) * m.row_stride + columns.first;
        for (int64_t s = 0; s < strips; ++s)
          for (int v = 0; v < kPanelVectors; ++v) {
            const int64_t c = s * kStripColumns + v * kLanes;
            __builtin_prefetch(row + kRowsAhead * m.row_stride + c, 0, 2);
            packed[(s * count + step) * kPanelVectors + v] =
                c < width ? Lanes(width - c).load(row + c) : Vec{};
          }
      }
    else
      for (int64_t s = 0; s < strips; ++s) {
        const int64_t first = columns.first + s * kStripColumns;
        Panel<kPanelVectors>{first, columns.stop - first}.read(m.data + k, m.column_stride, {0, count},
                                                               packed + s * count * kPanelVectors);
      }
    if (m.takes_gelu) Panel<kPanelVectors>::activate(packed, {0, strips * count});
  }

  void add_shares(Range rows, Range columns, const float* shares) const {
    for (int64_t i = rows.first; i < rows.stop; ++i)
      for (int64_t part = 1; part < parts; ++part) {
        const float* share = shares + ((part - 1) * p.rows + i) * p.columns;
        for (int64_t j = columns.first; j < columns.stop; ++j) p.result[i * p.columns + j] += share[j];
      }
  }

  static constexpr int kRowsAhead = 4;

  const ProductProblem p;
  const int64_t groups, strips;
  int64_t down, across, parts;
};

bool product(const ProductProblem& problem) { return Product(problem).run(); }

}  // namespace
