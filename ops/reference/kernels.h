#pragma once

#include "ops/backend.h"

namespace lockstep::ops::reference {

void Run(const Add& op, const Signature& types, const Operands& at);
void Run(const Attention& op, const Signature& types, const Operands& at);
void Run(const AttentionGrad& op, const Signature& types, const Operands& at);
void Run(const BatchNorm& op, const Signature& types, const Operands& at);
void Run(const BatchNormEval& op, const Signature& types, const Operands& at);
void Run(const BatchNormGrad& op, const Signature& types, const Operands& at);
void Run(const BiasGrad& op, const Signature& types, const Operands& at);
void Run(const Binary& op, const Signature& types, const Operands& at);
void Run(const Blend& op, const Signature& types, const Operands& at);
void Run(const Cast& op, const Signature& types, const Operands& at);
void Run(const Clip& op, const Signature& types, const Operands& at);
void Run(const Constant& op, const Signature& types, const Operands& at);
void Run(const Conv2d& op, const Signature& types, const Operands& at);
void Run(const Conv2dInputGrad& op, const Signature& types, const Operands& at);
void Run(const Conv2dWeightGrad& op, const Signature& types, const Operands& at);
void Run(const CrossEntropy& op, const Signature& types, const Operands& at);
void Run(const Dropout& op, const Signature& types, const Operands& at);
void Run(const LayerNorm& op, const Signature& types, const Operands& at);
void Run(const LayerNormGrad& op, const Signature& types, const Operands& at);
void Run(const Linear& op, const Signature& types, const Operands& at);
void Run(const LinearInputGrad& op, const Signature& types, const Operands& at);
void Run(const LinearWeightGrad& op, const Signature& types, const Operands& at);
void Run(const MatMul& op, const Signature& types, const Operands& at);
void Run(const MaxPool2d& op, const Signature& types, const Operands& at);
void Run(const MaxPool2dGrad& op, const Signature& types, const Operands& at);
void Run(const Rearrange& op, const Signature& types, const Operands& at);
void Run(const Reduce& op, const Signature& types, const Operands& at);
void Run(const Relu& op, const Signature& types, const Operands& at);
void Run(const ReluGrad& op, const Signature& types, const Operands& at);
void Run(const Score& op, const Signature& types, const Operands& at);
void Run(const Softmax& op, const Signature& types, const Operands& at);
void Run(const SoftmaxGrad& op, const Signature& types, const Operands& at);
void Run(const Spread& op, const Signature& types, const Operands& at);
void Run(const SquareBlocks& op, const Signature& types, const Operands& at);
void Run(const Unary& op, const Signature& types, const Operands& at);
void Run(const UnaryGrad& op, const Signature& types, const Operands& at);
void Run(const Unscale& op, const Signature& types, const Operands& at);
void Run(const Update& op, const Signature& types, const Operands& at);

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
