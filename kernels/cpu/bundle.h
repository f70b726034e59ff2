// Four vectors that go through the same arithmetic, and the primitives of scan_math.h on them.
//
// Softplus is one chain of some 100 cycles. Four chains side by side keep the vector units busy.
#pragma once

#include "simd.h"

namespace {

constexpr int kBundle = 4;

struct Bundle {
  Vec a, b, c, d;

  SCAN_INLINE Bundle of(const Vec* v) { return {v[0], v[1], v[2], v[3]}; }
  SCAN_INLINE Bundle all(Vec v) { return {v, v, v, v}; }
  ALWAYS_INLINE void store(Vec* v) const { v[0] = a, v[1] = b, v[2] = c, v[3] = d; }
};

template <class Function, class... Bundles>
SCAN_INLINE Bundle each(Function function, Bundles... x) {
  return {function(x.a...), function(x.b...), function(x.c...), function(x.d...)};
}

#define BUNDLE_OPERATOR(op)                                                   \
  SCAN_INLINE Bundle operator op(Bundle x, Bundle y) {                        \
    return {x.a op y.a, x.b op y.b, x.c op y.c, x.d op y.d};                  \
  }                                                                           \
  SCAN_INLINE Bundle operator op(Bundle x, float y) {                         \
    return {x.a op y, x.b op y, x.c op y, x.d op y};                          \
  }
BUNDLE_OPERATOR(+)
BUNDLE_OPERATOR(-)
BUNDLE_OPERATOR(*)
#undef BUNDLE_OPERATOR

struct BundleMath {
  SCAN_INLINE Bundle where_positive(Bundle x, Bundle yes, Bundle no) {
    return each([](Vec test, Vec a, Vec b) -> Vec { return test > 0.0f ? a : b; }, x, yes, no);
  }

  SCAN_INLINE Bundle magnitude(Bundle x) {
    return each([](Vec v) -> Vec { return (Vec)((Bits)v & 0x7fffffffu); }, x);
  }

  SCAN_INLINE Bundle reciprocal(Bundle x) {
    return each([](Vec v) -> Vec { return 1.0f / v; }, x);
  }

  SCAN_INLINE Bundle exp2(Bundle x) {
#if defined(__AVX512F__)
    // Scaling by an infinite power gives 0 or infinity even of NaN, so no bounds are needed.
    const Bundle whole = each([](Vec v) -> Vec { return _mm512_roundscale_ps(v, 0); }, x);
    return each([](Vec v, Vec power) -> Vec { return _mm512_scalef_ps(v, power); },
                exp2_near_zero(x - whole), whole);
#else
    // The bounds give exponent fields of zero and infinity, and keep a NaN.
    x = each([](Vec v) { return lowest(Vec{} + 128.0f, highest(Vec{} - 127.0f, v)); }, x);
    // Adding 1.5 * 2^23 rounds to an integer, which then sits in the low mantissa bits.
    constexpr float kRounder = 12582912.0f + 127.0f;
    const Bundle rounded = x + kRounder;
    return exp2_near_zero(x - (rounded - kRounder)) *
           each([](Vec v) -> Vec { return (Vec)((Bits)v << 23); }, rounded);
#endif
  }

 private:
  SCAN_INLINE Bundle exp2_near_zero(Bundle x) {
    Bundle p = x * 1.333353822e-03f + 9.666245423e-03f;
    p = p * x + 5.550500215e-02f;
    p = p * x + 2.402235134e-01f;
    p = p * x + 6.931471435e-01f;
    // Ending on "+ 1" rounds decays near 1 without bias, which long sequences would compound.
    return p * x + 1.0f;
  }
};

}  // namespace
