#include "model/functional/arrangement.h"

namespace lockstep::model {
namespace {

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

}  // namespace

Tensor Linear(const Tensor& x, const Tensor& weight, const Optional& bias) {
  Require(weight[1] == x[-1], "in_features is ", weight[1], ", but its input has ", x[-1]);
  Require(!bias || bias->elements() == weight[0], "its bias does not fit its ", weight[0],
          " outputs");
  std::vector<Step> steps = {{"Gemm", {x.step, weight.step}, {{"transB", int64_t{1}}}}};
  if (bias) steps[0].inputs.emplace_back(bias->step);
  if (x.rank() != 2) {
    steps = {{"Transpose", {weight.step}}, {"MatMul", {x.step, Step::kPrevious}}};
    if (bias) steps.push_back({"Add", {Step::kPrevious, bias->step}});
  }
  Network& network = *x.network;
  return network.Noting(steps, [&] {
    Arrangement arrangement(x, Arrangement::Axes::kSplit);
    arrangement.Sink(x.rank() - 1, x.rank() - 1);
    std::vector<Value> inputs = {network.Plain(arrangement.Of(x), {x.elements() / x[-1], x[-1]})};
    const Tensor matching = arrangement.OfSunken(weight);
    const std::optional<Value> packed = network.ForFp8(matching, weight.shape);
    inputs.push_back(packed ? *packed : network.Plain(matching, weight.shape));
    if (bias) inputs.push_back(network.Plain(*bias, {weight[0]}, ops::DType::kF32));
    Shape shape = x.shape;
    shape.back() = weight[0];
    arrangement.ReplaceSunken();
    return arrangement.Restore(network.Apply(ops::Linear{.fp8 = packed.has_value()}, inputs)[0],
                               shape);
  });
}

Tensor MatMul(const Tensor& a, const Tensor& b) {
  if (a.rank() < 2 || b.rank() < 2 || a[-1] != b[-2]) {
    throw Misfit("cannot multiply matrices of ", ops::ToString(a.shape), " by ",
                 ops::ToString(b.shape));
  }
  const Shape batch = BroadcastShape(BatchOf(a), BatchOf(b));
  Shape shape = batch;
  shape.insert(shape.end(), {a[-2], b[-1]});
  return a.network->Noting({{"MatMul", {a.step, b.step}}}, [&] {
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
  if ((dropout > 0 && network.training()) || network.options().transcript != nullptr) {
    return ComposedAttention(qkv, heads, scale, bias, dropout);
  }
  std::vector<Value> inputs = {network.Plain(qkv, {qkv[0], qkv[1], 3, heads, qkv[2] / 3 / heads})};
  if (bias) inputs.push_back(network.Plain(*bias, bias->shape));
  return network.Wrap(network.Apply(ops::Attention{static_cast<float>(scale)}, inputs)[0],
                      {qkv[0], qkv[1], qkv[2] / 3});
}

}  // namespace lockstep::model
