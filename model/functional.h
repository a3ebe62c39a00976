#pragma once

#include <optional>
#include <vector>

#include "model/tensor.h"
#include "ops/core/function.h"
#include "ops/core/window.h"
#include "ops/defs/integer_math.h"
#include "ops/defs/strided_copy.h"

// What architectures are written with, after torch.nn.functional. Negative axes count from the end.
// Whatever does not fit throws a ShapeError that says what, but not where.
namespace lockstep::model {

using Axes = std::vector<int>;
using Optional = std::optional<Tensor>;
using ops::Arithmetic;
using ops::Extent;
using ops::Function;
using ops::Window;

// An axis of a tensor of this rank, from 0.
int AxisOf(int64_t axis, int rank);
// NumPy's rule.
Shape BroadcastShape(const Shape& a, const Shape& b);
// With its -1, if it has one, worked out.
Shape Resolved(Shape shape, const Shape& from);

// Views.

Tensor Reshape(const Tensor& x, const Shape& shape);
Tensor Flatten(const Tensor& x, int start = 1);
Tensor Permute(const Tensor& x, const Axes& axes);
Tensor Transpose(const Tensor& x, int first = -2, int second = -1);
Tensor Slice(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step = 1);

// Copies.

Tensor Concat(const std::vector<Tensor>& parts, int axis);
// `before` and `after` have a number for every axis.
Tensor Pad(const Tensor& x, const Shape& before, const Shape& after, float value = 0);
Tensor Roll(const Tensor& x, int axis, int64_t shift);
Tensor Take(const Tensor& x, int axis, const std::vector<int64_t>& indices);
// Maps one axis through a matrix that has a row for each result.
Tensor Mix(const Tensor& x, int axis, ops::SparseMatrix matrix);
Tensor Expand(const Tensor& x, const Shape& shape);

// Arithmetic, which broadcasts.

Tensor Constant(const Tensor& like, const Shape& shape, std::vector<float> values);
Tensor Apply(Function function, const Tensor& x);
Tensor Combine(Arithmetic kind, const Tensor& a, const Tensor& b);
Tensor Combine(ops::IntegerArithmetic kind, const Tensor& a, const Tensor& b);
// Between fp32 and int32.
Tensor Convert(const Tensor& x);
Tensor Detach(const Tensor& x);
inline Tensor operator+(const Tensor& a, const Tensor& b) {
  return Combine(Arithmetic::kAdd, a, b);
}
inline Tensor operator-(const Tensor& a, const Tensor& b) {
  return Combine(Arithmetic::kSubtract, a, b);
}
inline Tensor operator*(const Tensor& a, const Tensor& b) {
  return Combine(Arithmetic::kMultiply, a, b);
}
inline Tensor operator/(const Tensor& a, const Tensor& b) {
  return Combine(Arithmetic::kDivide, a, b);
}
inline Tensor operator*(const Tensor& x, double factor) {
  return Apply({Function::Kind::kAffine, static_cast<float>(factor)}, x);
}

inline constexpr Function kIdentity;
inline constexpr Function kRelu = {Function::Kind::kRelu};
inline constexpr Function kRelu6 = {Function::Kind::kClip, 0, 6};
inline constexpr Function kGelu = {Function::Kind::kGelu};
inline constexpr Function kSilu = {Function::Kind::kSilu};
inline constexpr Function kSigmoid = {Function::Kind::kSigmoid};
inline constexpr Function kTanh = {Function::Kind::kTanh};
inline constexpr Function kHardSwish = {Function::Kind::kHardSwish};
inline constexpr Function kHardSigmoid = {Function::Kind::kHardSigmoid, 1.0F / 6, 0.5F};
inline Tensor Relu(const Tensor& x) { return Apply(kRelu, x); }

// function(gate) * x
Tensor Gated(Function function, const Tensor& gate, const Tensor& x);
// Of [tokens, heads, width], as ops::Rotary does it.
Tensor Rotate(const Tensor& x, const Tensor& cos_sin);

enum class Reduction : uint8_t { kSum, kMean, kMax };
// The axes stay, with size 1.
Tensor Reduce(Reduction kind, const Tensor& x, const Axes& axes);
inline Tensor GlobalAverage(const Tensor& images) {
  return Reduce(Reduction::kMean, images, {2, 3});
}

// Products.

// Along the last axis. The weight is [outputs, inputs]. It brings its adapter, if the job has one.
Tensor Linear(const Tensor& x, const Tensor& weight, const Optional& bias);
// The cross-entropy of Linear(x, weight), summed over the rows whose label is a class. Where it
// can, it never has all the logits at once.
Tensor LinearCrossEntropy(const Tensor& x, const Tensor& weight, const Tensor& labels);
// Of the last two axes.
Tensor MatMul(const Tensor& a, const Tensor& b);
// From [batch, tokens, 3 * features] to [batch, tokens, features]. The bias is [period, heads,
// tokens, tokens], and repeats through the batch.
Tensor SelfAttention(const Tensor& qkv, int64_t heads, double scale, const Optional& bias = {},
                     double dropout = 0);

// Each is [batch, heads, tokens, width], and the keys and values may have fewer heads. The bias has
// four axes, of which the first three may be 1.
struct AttentionInputs {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Optional bias;
  // In place of the bias, as ops::Attention has them.
  Optional spans = {};
  int64_t window = 0;
  // As ops::Sequences has them, if the spans keep that promise.
  int64_t sequences = 0;
  int64_t longest = 0;
  bool causal = false;
};
Tensor Attention(const AttentionInputs& inputs, double scale, double dropout);

enum class Cell : uint8_t { kLstm, kGru, kTanh, kRelu };
struct RecurrentInputs {
  // [steps, batch, gates * hidden]: the inputs, after their weights.
  Tensor projected;
  // [batch, hidden]. Only an LSTM reads the second.
  Tensor hidden;
  Tensor memory;
  Tensor weight;
  Tensor bias;
};
// [steps + 1, batch, hidden]: the hidden state of each step, and then the last memory.
Tensor Recurrent(Cell cell, const RecurrentInputs& inputs, bool backwards);

// Indexing, along the middle of three axes. ops/defs/indexing.h has the rules.

Tensor Gather(const Tensor& x, const Tensor& indices);
Tensor ScatterAdd(const Tensor& terms, const Tensor& indices, int64_t size);
Tensor CumulativeSum(const Tensor& x);
Tensor ArgSort(const Tensor& x, bool descending);

// Windows, over [samples, channels, height, width].

struct Pooling {
  Window window;
  // Below and to the right, if that differs.
  std::optional<Extent> end_padding;
  bool ceil_mode = false;
  // For an average.
  bool counts_padding = true;
};

Tensor Conv2d(const Tensor& x, const Tensor& weight, const Optional& bias, const Window& window,
              int64_t groups);
// The weight is [input channels, output channels of a group, height, width].
Tensor ConvTranspose2d(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups,
                       Extent size);
Tensor MaxPool2d(const Tensor& x, const Pooling& pooling);
Tensor AvgPool2d(const Tensor& x, const Pooling& pooling);
Tensor AdaptiveAvgPool2d(const Tensor& x, Extent size);

// Normalisations, and noise.

// Each has a number for every channel, which is axis 1.
struct BatchNormTensors {
  Tensor scale;
  Tensor shift;
  Tensor mean;
  Tensor variance;
};

// In training it uses the shard's statistics, if the running ones are declared and not frozen.
Tensor BatchNorm(const Tensor& x, const BatchNormTensors& tensors, double epsilon, double momentum);
// Over the axes from `first` on.
Tensor LayerNorm(const Tensor& x, int first, const Optional& scale, const Optional& shift,
                 double epsilon);
// Along the last axis.
Tensor RmsNorm(const Tensor& x, const Tensor& scale, double epsilon);
// The scale and the shift have a number for every channel.
Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& shift,
                 double epsilon);
Tensor Softmax(const Tensor& x, int axis = -1);
Tensor Dropout(const Tensor& x, double probability);
// Dropout of whole samples.
Tensor StochasticDepth(const Tensor& x, double probability);

}  // namespace lockstep::model
