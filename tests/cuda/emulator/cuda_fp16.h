// Pairs of float16, for a host compiler.
#pragma once

struct alignas(4) __half2 {
#ifdef __aarch64__
  __fp16 x, y;
#else
  _Float16 x, y;
#endif
};

inline float __low2float(__half2 a) { return a.x; }
inline float __high2float(__half2 a) { return a.y; }
inline __half2 __floats2half2_rn(float x, float y) {
  return {(decltype(__half2::x))x, (decltype(__half2::y))y};
}
