#pragma once

// NVRTC has no standard headers, so this stands for what ops/core/function.h needs of <cmath>.
namespace std {

inline float abs(float x) { return fabsf(x); }
inline float cos(float x) { return cosf(x); }
inline float erf(float x) { return erff(x); }
inline float erfc(float x) { return erfcf(x); }
inline float exp(float x) { return expf(x); }
inline float expm1(float x) { return expm1f(x); }
inline float floor(float x) { return floorf(x); }
inline float log(float x) { return logf(x); }
inline float log1p(float x) { return log1pf(x); }
inline float sin(float x) { return sinf(x); }
inline float tanh(float x) { return tanhf(x); }
inline float pow(float x, float y) { return powf(x, y); }
inline bool isnan(float x) { return x != x; }

}  // namespace std
