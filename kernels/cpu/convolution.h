// SiLU of a depthwise 3x3 convolution, four neighbouring pixels at a time.
#pragma once

#include <stdlib.h>

#include "bundle.h"
#include "block_interface.h"
#include "tiling.h"

namespace {

constexpr int kTaps = 9;
// The weight's gradient is summed in this many parts, whatever the thread count.
constexpr int kWeightShares = 32;

class Convolution {
 public:
  explicit Convolution(const ConvolutionProblem& p)
      : p(p), rows(p.batch * p.height), stride(ceil_div(p.channels, kLanes) * kLanes),
        parts(p.grad_y ? smaller(kWeightShares, rows) : 0),
        zeros((float*)calloc((1 + kTaps + parts * kTaps) * stride, sizeof(float))) {}
  ~Convolution() { free(zeros); }

  // False if there is no memory.
  bool run() {
    if (!zeros) return false;
    for (int64_t c = 0; c < p.channels; ++c)
      for (int tap = 0; tap < kTaps; ++tap) taps()[tap * stride + c] = p.weight[c * kTaps + tap];
    p.grad_y ? backward() : forward();
    return true;
  }

 private:
  // The 3 x 6 pixels around four, and where those four lie. Pixels outside the map read as zero.
  struct Window {
    const float* pixels[3][kBundle + 2];
    int64_t offset, count;
  };

  void forward() const {
#pragma omp parallel for num_threads(p.threads)
    for (int64_t row = 0; row < rows; ++row)
      slide(p.x, row, [&](const Window& window, int64_t c, Lanes lanes) {
        // The lowest row is new, and a hardware prefetcher loses its way among so many.
        for (int i = 0; i < kBundle; ++i) {
          const int64_t ahead = window.offset + (2 * kBundle + i) * p.channels + c;
          __builtin_prefetch(p.x + ahead + p.width * p.channels), __builtin_prefetch(p.y + ahead, 1);
        }
        const Bundle z = filter<false>(window, c, lanes);
        store(p.y, window, c, lanes, z * sigmoid(z));
      });
  }

  void backward() const {
#pragma omp parallel num_threads(p.threads)
    {
      [[maybe_unused]] const FlushDenormals flush;
#pragma omp for
      for (int64_t part = 0; part < parts; ++part)
        for (int64_t row = part * rows / parts; row < (part + 1) * rows / parts; ++row)
          slide(p.x, row, [&](const Window& window, int64_t c, Lanes lanes) {
            const Bundle z = filter<false>(window, c, lanes), gate = sigmoid(z);
            const Bundle slope = gate * (z - z * gate + 1.0f);
            const Bundle grad = load(p.grad_y, window, c, lanes) * slope;
            store(p.y, window, c, lanes, grad);
            add_weight_gradient(window, c, lanes, grad, share(part));
          });
#pragma omp for
      for (int64_t row = 0; row < rows; ++row)
        slide(p.y, row, [&](const Window& window, int64_t c, Lanes lanes) {
          store(p.grad_x, window, c, lanes, filter<true>(window, c, lanes));
        });
    }
    float* const total = share(0);
    for (int64_t part = 1; part < parts; ++part)
      for (int64_t i = 0; i < kTaps * stride; ++i) total[i] += share(part)[i];
    for (int64_t c = 0; c < p.channels; ++c)
      for (int tap = 0; tap < kTaps; ++tap) p.grad_weight[c * kTaps + tap] = total[tap * stride + c];
  }

  // Calls visit(window, first channel, lanes) along one row of one image.
  template <class Visit>
  ALWAYS_INLINE void slide(const float* map, int64_t row, Visit visit) const {
    const int64_t height = p.height, width = p.width, channels = p.channels, y = row % height;
    for (int64_t x = 0; x < width; x += kBundle) {
      Window window;
      window.offset = (row * width + x) * channels;
      window.count = smaller(kBundle, width - x);
      for (int dy = -1; dy <= 1; ++dy)
        for (int dx = -1; dx <= kBundle; ++dx) {
          const bool inside = y + dy >= 0 && y + dy < height && x + dx >= 0 && x + dx < width;
          window.pixels[dy + 1][dx + 1] =
              inside ? map + window.offset + (dy * width + dx) * channels : zeros;
        }
      for (int64_t c = 0; c < channels; c += kLanes) visit(window, c, Lanes(channels - c));
    }
  }

  // Calls visit(tap, what that tap reads for each of the four pixels).
  template <class Visit>
  SCAN_INLINE void for_each_tap(const Window& window, int64_t c, Lanes lanes, Visit visit) {
#pragma GCC unroll 3
    for (int dy = 0; dy < 3; ++dy) {
      const auto at = [&](int dx) { return lanes.load(window.pixels[dy][dx] + c); };
      const Vec v0 = at(0), v1 = at(1), v2 = at(2), v3 = at(3), v4 = at(4), v5 = at(5);
      visit(3 * dy, Bundle{v0, v1, v2, v3});
      visit(3 * dy + 1, Bundle{v1, v2, v3, v4});
      visit(3 * dy + 2, Bundle{v2, v3, v4, v5});
    }
  }

  template <bool kMirrored>
  ALWAYS_INLINE Bundle filter(const Window& window, int64_t c, Lanes lanes) const {
    Bundle sum = {};
    for_each_tap(window, c, lanes, [&](int tap, Bundle inputs) {
      const float* weight = taps() + (kMirrored ? kTaps - 1 - tap : tap) * stride + c;
      sum = sum + inputs * Bundle::all(Lanes(kLanes).load(weight));
    });
    return sum;
  }

  ALWAYS_INLINE void add_weight_gradient(const Window& window, int64_t c, Lanes lanes, Bundle grad,
                                         float* sums) const {
    for_each_tap(window, c, lanes, [&](int tap, Bundle inputs) {
      const Bundle terms = inputs * grad;
      float* sum = sums + tap * stride + c;
      const Lanes whole(kLanes);
      whole.store(sum, terms.a + terms.b + terms.c + terms.d + whole.load(sum));
    });
  }

  SCAN_INLINE Bundle sigmoid(Bundle z) {
    return BundleMath::reciprocal(BundleMath::exp2(z * -scan::kLog2E) + 1.0f);
  }

  ALWAYS_INLINE Bundle load(const float* map, const Window& window, int64_t c, Lanes lanes) const {
    const auto at = [&](int i) {
      return i < window.count ? lanes.load(map + window.offset + i * p.channels + c) : Vec{};
    };
    return {at(0), at(1), at(2), at(3)};
  }

  ALWAYS_INLINE void store(float* map, const Window& window, int64_t c, Lanes lanes,
                           Bundle values) const {
    const auto put = [&](int i, Vec value) {
      if (i < window.count) lanes.store(map + window.offset + i * p.channels + c, value);
    };
    put(0, values.a), put(1, values.b), put(2, values.c), put(3, values.d);
  }

  // After the zeros come the weight and the shares of its gradient, each (taps, stride).
  float* taps() const { return zeros + stride; }
  float* share(int64_t part) const { return taps() + (1 + part) * kTaps * stride; }

  const ConvolutionProblem p;
  const int64_t rows, stride, parts;
  float* const zeros;
};

bool convolve(const ConvolutionProblem& problem) { return Convolution(problem).run(); }

}  // namespace
