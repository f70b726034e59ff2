// Per-element arithmetic of the scan, shared by the CPU and CUDA kernels.
//
// `T` is a float or a vector of floats. `Math` supplies the target's primitives:
//   exp2(x)       2^x, with NaN kept
//   reciprocal(x) 1/x
//   magnitude(x)  |x|
//   where_positive(x, a, b)   x > 0 ? a : b
#pragma once

#ifdef __CUDACC__
#define SCAN_INLINE static __device__ __forceinline__
#else
#define SCAN_INLINE static inline __attribute__((always_inline))
#endif

namespace scan {

constexpr float kLog2E = 1.4426950408889634f;

// log(1 + x) on [0, 1], to a relative error of 2e-7. Unlike log(1 + x) itself it stays
// accurate for tiny x, where the small step sizes of a slowly decaying channel lie.
template <class T>
SCAN_INLINE T log1p_unit(T x) {
  T p = x * -8.539198449e-03f + 4.408959635e-02f;
  p = p * x - 1.076816642e-01f;
  p = p * x + 1.774523810e-01f;
  p = p * x - 2.449546164e-01f;
  p = p * x + 3.327547957e-01f;
  p = p * x - 4.999740538e-01f;
  p = p * x + 9.999998057e-01f;
  return p * x;
}

template <class T>
struct StepSize {
  T value;  // softplus(raw)
  T slope;  // its derivative, which the compiler drops where it is unused
};

template <class Math, class T>
SCAN_INLINE StepSize<T> step_size(T raw) {
  const T zero = {};
  const T tail = Math::exp2(Math::magnitude(raw) * -kLog2E);
  return {Math::where_positive(raw, raw, zero) + log1p_unit(tail),
          Math::where_positive(raw, zero + 1.0f, tail) * Math::reciprocal(tail + 1.0f)};
}

// exp(step * rate)
template <class Math, class T>
SCAN_INLINE T decay(T step, T rate) {
  return Math::exp2(step * (rate * kLog2E));
}

// Turns a pair of floats, which may be done in place.
SCAN_INLINE void rotate(const float* pair, float cosine, float sine, float* turned) {
  const float real = pair[0], imaginary = pair[1];
  turned[0] = real * cosine - imaginary * sine;
  turned[1] = real * sine + imaginary * cosine;
}

// h_t from h_{t-1}, where drive = step * u.
template <class T>
SCAN_INLINE T advance(T state, T decay, T drive, float B) {
  return decay * state + drive * B;
}

template <class T>
struct StateGradients {
  T state;      // with respect to h_t; times the drive, it is this channel's share of dB
  T previous;   // with respect to h_{t-1}
  T log_decay;  // with respect to step * rate
};

// The reverse of `advance` and of y += C * h_t. `later` is the gradient that reaches h_t
// from the steps after it.
template <class T>
SCAN_INLINE StateGradients<T> retreat(T later, T grad_y, float C, T decay, T previous_state) {
  const T state = later + grad_y * C;
  const T previous = decay * state;
  return {state, previous, previous * previous_state};
}

template <class T>
struct InputGradients {
  T u, delta;
};

// `grad_drive` and `grad_step` (through the decay) are sums over the states.
template <class T>
SCAN_INLINE InputGradients<T> input_gradients(T grad_y, T grad_drive, T grad_step, T u, T D,
                                              StepSize<T> step) {
  return {grad_drive * step.value + grad_y * D, (grad_step + grad_drive * u) * step.slope};
}

}  // namespace scan
