#pragma once

#include "ops/core/backend.h"

namespace lockstep::ops::reference {

// Each operator has a specialisation.
template <class T>
void Run(const T& op, const Signature& types, const Operands& at);

// The same for one that is only known at run time.
void RunAny(const Op& op, const Signature& types, const Operands& at);

// Rounds a result, after a ReLU if one is asked for.
inline float Finish(double value, bool relu = false) {
  return relu && value < 0 ? 0 : static_cast<float>(value);
}

inline void Store(const std::vector<double>& sums, float* to, bool relu = false) {
  for (const double sum : sums) *to++ = Finish(sum, relu);
}

// Calls visit(output pixel, input pixel, place in the window) for every place of every window that
// is not on the padding. Pixels are numbered through all samples.
template <class Visit>
void ForEachTap(const Geometry& g, Visit visit) {
  const Window& window = g.window;
  for (int64_t pixel = 0; pixel < g.samples * g.output.area(); ++pixel) {
    const int64_t sample = pixel / g.output.area();
    const int64_t top = pixel / g.output.width % g.output.height * window.stride.height;
    const int64_t left = pixel % g.output.width * window.stride.width;
    for (int64_t tap = 0; tap < window.kernel.area(); ++tap) {
      const int64_t row =
          top + tap / window.kernel.width * window.dilation.height - window.padding.height;
      const int64_t column =
          left + tap % window.kernel.width * window.dilation.width - window.padding.width;
      if (row < 0 || row >= g.input.height || column < 0 || column >= g.input.width) continue;
      visit(pixel, (sample * g.input.height + row) * g.input.width + column, tap);
    }
  }
}

}  // namespace lockstep::ops::reference
