#include <algorithm>
#include <array>

#include "model/functional/arrangement.h"
#include "ops/defs/attention.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"

namespace lockstep::model {
namespace {

constexpr int64_t kMaxClasses = 10'000'000;
constexpr int64_t kMaxLogits = int64_t{1} << 40;

Shape BatchOf(const Tensor& x) { return {x.shape.begin(), x.shape.end() - 2}; }

// As [batch, rows, columns], or transposed if that is how it lies.
Value AsMatrices(const Tensor& x, Shape shape, bool& transposed) {
  const int64_t batch = ops::Elements(shape);
  shape.insert(shape.end(), {x[-2], x[-1]});
  Tensor whole = Expand(x, shape);
  const auto loops = whole.layout.ByAxis(shape).value_or(std::vector<Layout::Factors>(2));
  transposed = !loops.end()[-2].empty() && loops.end()[-2].back().stride == 1;
  if (transposed) whole = Transpose(whole);
  return x.network->Plain(whole, {batch, whole[-2], whole[-1]});
}

Tensor ComposedAttention(const Tensor& qkv, int64_t heads, double scale, const Optional& bias,
                         double dropout) {
  const int64_t tokens = qkv[1];
  const int64_t features = qkv[2] / 3;
  const auto part = [&](int64_t index) {
    return Transpose(
        Reshape(Slice(qkv, 2, index * features, features), {qkv[0], tokens, heads, -1}), 1, 2);
  };
  const Tensor queries = part(0) * scale;
  Tensor scores = MatMul(queries, Transpose(part(1)));
  if (bias)
    scores =
        Reshape(Reshape(scores, {-1, (*bias)[0], heads, tokens, tokens}) + *bias, scores.shape);
  const Tensor weights = Dropout(Softmax(scores), dropout);
  return Flatten(Transpose(MatMul(weights, part(2)), 1, 2), 2);
}

// The one tensor that holds all three as a linear layer leaves them, if there is such.
std::optional<Value> Packed(const std::array<Tensor, 3>& parts) {
  const Tensor& first = parts[0];
  const int64_t features = first[2] * first[3];
  for (int64_t i = 0; i < 3; ++i) {
    const Layout wanted(i * features, {{first[0] * first[1], 3 * features}, {features, 1}});
    if (parts[i].is_declared || parts[i].source != first.source || parts[i].shape != first.shape ||
        parts[i].layout != wanted)
      return std::nullopt;
  }
  Network& network = *first.network;
  if (network.type(first.source).elements() != 3 * first.elements()) return std::nullopt;
  return network.Reshaped(network.Cast(first.source, network.dtype()),
                          {first[0], first[1], 3, first[2], first[3]});
}

Tensor PlainLinear(const Tensor& x, const Tensor& weight, const Optional& bias) {
  Require(weight[1] == x[-1], "in_features is ", weight[1], ", but its input has ", x[-1]);
  Require(!bias || bias->elements() == weight[0], "its bias does not fit its ", weight[0],
          " outputs");
  std::vector<TraceNode> steps = {{"Gemm", {x.step, weight.step}, {{"transB", int64_t{1}}}}};
  if (bias) steps[0].inputs.emplace_back(bias->step);
  if (x.rank() != 2) {
    steps = {{"Transpose", {weight.step}}, {"MatMul", {x.step, TraceNode::kPrevious}}};
    if (bias) steps.push_back({"Add", {TraceNode::kPrevious, bias->step}});
  }
  Network& network = *x.network;
  network.MarkAsMatrix(weight);
  return network.Traced(steps, [&] {
    Arrangement arrangement(x, Arrangement::Axes::kSplit);
    arrangement.MoveInnermost(x.rank() - 1, x.rank() - 1);
    std::vector<Value> inputs = {network.Plain(arrangement.Of(x), {x.elements() / x[-1], x[-1]})};
    const Tensor matching = arrangement.OfInnermost(weight);
    const std::optional<Value> packed = network.ForFp8(matching, weight.shape);
    inputs.push_back(packed ? *packed : network.Plain(matching, weight.shape));
    if (bias) inputs.push_back(network.Plain(*bias, {weight[0]}, ops::DType::kF32));
    Shape shape = x.shape;
    shape.back() = weight[0];
    arrangement.MergeInnermost();
    return arrangement.Restore(network.Apply(ops::Linear{.fp8 = packed.has_value()}, inputs)[0],
                               shape);
  });
}

// Summed over the rows whose label is not negative.
Tensor CrossEntropy(const Tensor& logits, const Tensor& labels) {
  Network& network = *logits.network;
  const int64_t rows = logits[0];
  network.SetDtype(ops::DType::kI32);
  const Tensor numbers = Convert(Reshape(labels, {rows, 1, 1}));
  network.SetDtype(ops::DType::kF32);
  const Tensor counts = Combine(Arithmetic::kLess, Constant(logits, {1, 1, 1}, {-1}), numbers);
  const Tensor scores = Reshape(logits, {rows, logits[1], 1});
  const Tensor shifted = scores - Detach(Reduce(Reduction::kMax, scores, {1}));
  const Tensor total = Reduce(Reduction::kSum, Apply({Function::Kind::kExp}, shifted), {1});
  const Tensor own = Gather(shifted, Convert(Combine(Arithmetic::kKeep, numbers, counts)));
  const Tensor losses = Apply({Function::Kind::kLog}, total) - own;
  return Reshape(Reduce(Reduction::kSum, Combine(Arithmetic::kKeep, losses, counts), {0}), {1});
}

}  // namespace

Tensor Attention(const AttentionInputs& inputs, double scale, double dropout) {
  const auto& [q, k, v, bias, spans, window, sequences, longest, causal] = inputs;
  Require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4 && q[0] == k[0] && q[3] == k[3] &&
              q[1] % k[1] == 0 && std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin()),
          "queries, keys and values of ", ops::ToString(q.shape), ", ", ops::ToString(k.shape),
          " and ", ops::ToString(v.shape), " do not fit each other");
  const Shape scores = {q[0], q[1], q[2], k[2]};
  Require(!bias || (bias->rank() == 4 && (*bias)[3] == k[2] &&
                    BroadcastShape(bias->shape, scores) == scores),
          "its mask does not fit scores of ", ops::ToString(scores));
  Network& network = *q.network;
  // The gradient repeats shared keys and values for each head.
  const Shape unshared = {q[0], q[1], k[2], std::max(k[3], v[3])};
  Require(!network.training() || ops::Elements(unshared) <= INT32_MAX,
          "the gradient of its keys or values would be ", ops::ToString(unshared),
          ", which is too large");
  if (network.options().export_trace != nullptr) {
    const auto repeated = [&](const Tensor& x) {
      return Reshape(Expand(Reshape(x, {x[0], x[1], 1, x[2], x[3]}), {1, 1, q[1] / x[1], 1, 1}),
                     {x[0], q[1], x[2], x[3]});
    };
    const Tensor products = MatMul(q * scale, Transpose(k[1] == q[1] ? k : repeated(k)));
    return MatMul(Softmax(bias ? products + *bias : products), v[1] == q[1] ? v : repeated(v));
  }
  const std::array parts = {Transpose(q, 1, 2), Transpose(k, 1, 2), Transpose(v, 1, 2)};
  std::vector<Value> operands;
  if (const std::optional<Value> packed = Packed(parts)) {
    operands = {*packed};
  } else {
    for (const Tensor& part : parts) operands.push_back(network.Plain(part, part.shape));
  }
  if (bias) operands.push_back(network.Plain(*bias, bias->shape));
  if (spans) operands.push_back(network.Plain(*spans, {q[2], 2}, ops::DType::kI32));
  const ops::Attention op = {.scale = static_cast<float>(scale),
                             .dropout = {{}, dropout, network.NextRandomStream()},
                             .window = window,
                             .sequences = {sequences, longest, causal},
                             .rows_per_sample = CeilDiv(q[0], network.options().shard.samples)};
  if (dropout > 0) operands.push_back(network.shard_info());
  return Transpose(network.Wrap(network.Apply(op, operands)[0], {q[0], q[2], q[1], v[3]}), 1, 2);
}

Tensor Linear(const Tensor& x, const Tensor& weight, const Optional& bias) {
  const auto adapter = x.network->AdapterFor(weight);
  if (!adapter) return PlainLinear(x, weight, bias);
  const v1::Lora& lora = *x.network->options().lora;
  const Tensor low = PlainLinear(Dropout(x, lora.dropout()), adapter->first, {}) * ScaleOf(lora);
  const Tensor change = PlainLinear(low, adapter->second, {});
  return PlainLinear(x, weight, bias) + change;
}

Tensor LinearCrossEntropy(const Tensor& x, const Tensor& weight, const Tensor& labels) {
  Require(x.rank() == 2 && weight.rank() == 2 && weight[1] == x[1] && labels.shape == Shape{x[0]},
          "inputs, a weight and labels of ", ops::ToString(x.shape), ", ",
          ops::ToString(weight.shape), " and ", ops::ToString(labels.shape),
          " do not fit each other");
  Require(weight[0] <= kMaxClasses && x[0] * weight[0] <= kMaxLogits, "cannot have logits of ",
          ops::ToString({x[0], weight[0]}));
  Network& network = *x.network;
  RequireNoExport(network, "a loss");
  const ops::DType activations = network.options().precision.activations;
  // The fused kernels take neither an adapter nor fp16.
  if (network.AdapterFor(weight) || activations == ops::DType::kF16) {
    network.SetDtype(activations);
    return CrossEntropy(Linear(x, weight, {}), labels);
  }
  network.MarkAsMatrix(weight);
  const std::vector operands = {
      network.Plain(x, x.shape, activations == ops::DType::kBf16 ? activations : ops::DType::kF32),
      network.Plain(weight, weight.shape, ops::DType::kF32),
      network.Plain(labels, labels.shape, ops::DType::kI32),
      network.Apply(ops::Constant::Filled({1}, 1), {})[0]};
  return network.Wrap(network.Apply(ops::LinearCrossEntropy{.gradients = 2}, operands)[0], {1});
}

Tensor MatMul(const Tensor& a, const Tensor& b) {
  if (a.rank() < 2 || b.rank() < 2 || a[-1] != b[-2]) {
    throw ShapeError("cannot multiply matrices of ", ops::ToString(a.shape), " by ",
                     ops::ToString(b.shape));
  }
  const Shape batch = BroadcastShape(BatchOf(a), BatchOf(b));
  Shape shape = batch;
  shape.insert(shape.end(), {a[-2], b[-1]});
  return a.network->Traced({{"MatMul", {a.step, b.step}}}, [&] {
    if (b.elements() == b[-2] * b[-1])
      return Reshape(Linear(a, Transpose(Reshape(b, {b[-2], b[-1]})), {}), shape);
    ops::MatMul op;
    const Value left = AsMatrices(a, batch, op.left_transposed);
    const Value right = AsMatrices(b, batch, op.right_transposed);
    return a.network->Wrap(a.network->Apply(op, {left, right})[0], shape);
  });
}

Tensor SelfAttention(const Tensor& qkv, int64_t heads, double scale, const Optional& bias,
                     double dropout) {
  Require(qkv[2] % (3 * heads) == 0, heads, " heads cannot share ", qkv[2] / 3, " features");
  Network& network = *qkv.network;
  if ((dropout > 0 && network.training()) || network.options().export_trace != nullptr) {
    return ComposedAttention(qkv, heads, scale, bias, dropout);
  }
  std::vector<Value> inputs = {network.Plain(qkv, {qkv[0], qkv[1], 3, heads, qkv[2] / 3 / heads})};
  if (bias) inputs.push_back(network.Plain(*bias, bias->shape));
  return network.Wrap(network.Apply(ops::Attention{static_cast<float>(scale)}, inputs)[0],
                      {qkv[0], qkv[1], qkv[2] / 3});
}

}  // namespace lockstep::model
