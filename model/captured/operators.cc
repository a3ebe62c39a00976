// The operators of a captured graph. Their names and operands are a stored format. A scalar has the
// shape [1], and a boolean is a float that is 0 or 1.

#include "model/captured/operators.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>

#include "model/functional/arrangement.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/random.h"

namespace lockstep::model::captured {
namespace {

using ops::DType;

// Which type an operator computes in. Under a narrow precision these are the rules of autocast.
enum class Policy : uint8_t {
  // That of the job's activations.
  kProduct,
  // That of its first input, which must be a float.
  kFirst,
  // Its inputs' if they agree, and otherwise fp32. Either all are int32, or none is.
  kAny,
  kWide,
  // fp32, or int32 if its first input is. Any second input is int32.
  kIndexed,
};

class Arguments : public Call {
 public:
  Network& network() const { return sources.network; }
  const Tensor& x(int64_t index = 0) const { return Item(inputs, index); }
  Optional Maybe(int64_t index) const {
    return index < std::ssize(inputs) ? Optional(inputs[index]) : std::nullopt;
  }
  const Tensor& Ranked(int64_t index, int rank) const {
    Require(x(index).rank() == rank, "needs ", rank, " axes, but has ",
            ops::ToString(x(index).shape));
    return x(index);
  }
  int64_t n(int64_t index, int64_t least = INT32_MIN, int64_t most = INT32_MAX) const {
    const int64_t value = Item(integers, index);
    Require(least <= value && value <= most, "cannot take ", value, " as operand ", index);
    return value;
  }
  int Axis(int64_t index) const { return AxisOf(n(index), x().rank()); }
  Axes AllAxes() const {
    Axes axes;
    for (int64_t i = 0; i < std::ssize(integers); ++i) axes.push_back(Axis(i));
    return axes;
  }
  Shape Sizes(int64_t first, int64_t end, int64_t least = 1) const {
    Shape sizes;
    for (int64_t i = first; i < end; ++i) sizes.push_back(n(i, least));
    return sizes;
  }
  Shape AsShape() const { return integers.empty() ? Shape{1} : CheckedShape(integers); }
  Extent Pair(int64_t index, int64_t least = 1) const {
    return {n(index, least, 1 << 24), n(index + 1, least, 1 << 24)};
  }
  float number(int64_t index) const { return Item(numbers, index); }
  double probability(int64_t index) const {
    Require(0 <= number(index) && number(index) <= 1, "needs a probability");
    return number(index);
  }
  // Stride, padding and dilation, each as height and width.
  Window WindowOf(Extent kernel) const { return {kernel, Pair(0), Pair(2, 0), Pair(4)}; }

  Tensor FromWords(const Shape& shape, Words words, DType dtype) const {
    if (dtype == DType::kF32) return network().Constant(shape, *words);
    RequireNoExport(network(), "integer arithmetic");
    return network().Wrap(network().Apply(ops::Constant{shape, std::move(words), dtype}, {})[0],
                          shape);
  }
  Tensor FromIntegers(const std::vector<int32_t>& values) const {
    auto words = std::make_shared<std::vector<float>>(values.size());
    std::ranges::transform(values, words->begin(),
                           [](int32_t value) { return std::bit_cast<float>(value); });
    return FromWords({std::ssize(values)}, words, DType::kI32);
  }
  bool IsInteger(const Tensor& tensor) const { return network().DtypeOf(tensor) == DType::kI32; }
};

struct Operator {
  Policy policy;
  std::function<Tensor(const Arguments&)> run;
};

using Operators = std::map<std::string_view, Operator>;

Tensor FromFirstPass(const Arguments& a, bool rows) {
  const Shape shape = rows ? Shape{a.sources.shard.batch_samples, a.n(1, 1)} : Shape{a.n(0, 1)};
  const int64_t offset = rows ? RoundUp(a.n(0, 0) * 4, ops::kAlignment) : 0;
  return a.network().Wrap(a.network().BatchInput(CheckedShape(shape), offset), shape);
}

Operators SourceOperators() {
  using enum Policy;
  return {
      {"input", {kAny, [](const Arguments& a) { return Item(a.sources.inputs, a.n(0)); }}},
      {"state",
       {kAny,
        [](const Arguments& a) {
          const Tensor& x = Item(a.sources.state, a.n(0));
          return x.rank() == 0 ? Reshape(x, {1}) : x;
        }}},
      {"constant",
       {kAny,
        [](const Arguments& a) {
          const Words& words = Item(a.sources.constants, a.n(0));
          const v1::CapturedConstant& constant =
              a.sources.program.constants(static_cast<int>(a.n(0)));
          a.network().ReserveConstants(std::ssize(*words));
          const Shape shape(constant.shape().begin(), constant.shape().end());
          return a.FromWords(
              shape.empty() ? Shape{1} : shape, words,
              constant.type() == v1::ELEMENT_TYPE_FLOAT32 ? DType::kF32 : DType::kI32);
        }}},
      {"number",
       {kAny, [](const Arguments& a) { return a.network().Constant({1}, {a.number(0)}); }}},
      {"size",
       {kAny,
        [](const Arguments& a) {
          return a.network().Constant({1}, {static_cast<float>(Item(a.integers, 0))});
        }}},
      {"integer",
       {kAny, [](const Arguments& a) { return a.FromIntegers({static_cast<int32_t>(a.n(0))}); }}},
      {"arange",
       {kAny,
        [](const Arguments& a) {
          const int64_t count = a.n(0, 1, 1 << 26);
          a.network().ReserveConstants(count);
          std::vector<int32_t> values(count);
          std::iota(values.begin(), values.end(), 0);
          return a.FromIntegers(values);
        }}},
      // Of the shard's first sample, in its batch.
      {"position",
       {kAny,
        [](const Arguments& a) {
          a.network().SetDtype(DType::kI32);
          const Tensor words = a.network().Wrap(a.network().shard_info(), {ops::kShardInfoWords});
          return Combine(ops::IntegerArithmetic::kSubtract,
                         Slice(words, 0, offsetof(ops::ShardInfo, position) / 4, 1),
                         Slice(words, 0, offsetof(ops::ShardInfo, batch_position) / 4, 1));
        }}},
      // Rows, their width, and whether every shard gets the same.
      {"uniform",
       {kAny,
        [](const Arguments& a) {
          RequireNoExport(a.network(), "a random tensor");
          const ops::Uniform op = {CheckedShape(a.Sizes(0, 2)), a.network().NextRandomStream(),
                                   a.n(2) != 0};
          return a.network().Wrap(a.network().Apply(op, {a.network().shard_info()})[0], op.shape);
        }}},
      // The number of sums, and then the width of the rows.
      {"batch_sums", {kAny, [](const Arguments& a) { return FromFirstPass(a, false); }}},
      {"batch_rows", {kAny, [](const Arguments& a) { return FromFirstPass(a, true); }}},
  };
}

// The axis, and then for each result the number of its terms and their sources. The numbers are the
// terms' weights.
Tensor MixAxis(const Arguments& a) {
  ops::SparseMatrix matrix = {a.x()[a.Axis(0)]};
  for (int64_t i = 1; i < std::ssize(a.integers);) {
    for (int64_t terms = a.n(i++, 0); terms > 0; --terms)
      matrix.Add(a.n(i++, 0, matrix.sources - 1), a.number(std::ssize(matrix.terms)));
    matrix.EndRow();
  }
  return Mix(a.x(), a.Axis(0), std::move(matrix));
}

Operators ShapeOperators() {
  using enum Policy;
  return {
      {"reshape", {kAny, [](const Arguments& a) { return Reshape(a.x(), a.AsShape()); }}},
      {"expand", {kAny, [](const Arguments& a) { return Expand(a.x(), a.AsShape()); }}},
      {"permute", {kAny, [](const Arguments& a) { return Permute(a.x(), a.AllAxes()); }}},
      // The axis, the start, the count and the step.
      {"slice",
       {kAny,
        [](const Arguments& a) {
          Require(a.n(3) != 0, "cannot step by 0");
          return Slice(a.x(), a.Axis(0), a.n(1), a.n(2), a.n(3));
        }}},
      {"concat", {kAny, [](const Arguments& a) { return Concat(a.inputs, a.Axis(0)); }}},
      // Before each axis, and then after each.
      {"pad",
       {kAny,
        [](const Arguments& a) {
          const int64_t rank = a.x().rank();
          const float fill =
              a.IsInteger(a.x()) ? std::bit_cast<float>(ops::Truncated(a.number(0))) : a.number(0);
          return Pad(a.x(), a.Sizes(0, rank, 0), a.Sizes(rank, 2 * rank, 0), fill);
        }}},
      // The axis, and then the indices.
      {"take",
       {kFirst,
        [](const Arguments& a) {
          return Take(a.x(), a.Axis(0), a.Sizes(1, std::ssize(a.integers), 0));
        }}},
      {"mix", {kFirst, MixAxis}},
      {"detach", {kAny, [](const Arguments& a) { return Detach(a.x()); }}},
      {"convert", {kIndexed, [](const Arguments& a) { return Convert(a.x()); }}},
      {"gather", {kIndexed, [](const Arguments& a) { return Gather(a.x(), a.x(1)); }}},
      {"scatter_add",
       {kIndexed,
        [](const Arguments& a) {
          Require(!a.IsInteger(a.x()), "needs floats");
          return ScatterAdd(a.x(), a.x(1), a.n(0, 1));
        }}},
      {"cumsum", {kIndexed, [](const Arguments& a) { return CumulativeSum(a.x()); }}},
      {"argsort", {kIndexed, [](const Arguments& a) { return ArgSort(a.x(), a.n(0) != 0); }}},
  };
}

Operators ArithmeticOperators() {
  using enum Policy;
  Operators all;
  using F = Function::Kind;
  // The numbers are Function's a and b.
  for (const auto& [name, kind, policy] :
       std::vector<std::tuple<const char*, F, Policy>>{{"abs", F::kAbs, kFirst},
                                                       {"affine", F::kAffine, kFirst},
                                                       {"clip", F::kClip, kFirst},
                                                       {"cos", F::kCos, kWide},
                                                       {"elu", F::kElu, kFirst},
                                                       {"erf", F::kErf, kFirst},
                                                       {"exp", F::kExp, kWide},
                                                       {"expm1", F::kExpm1, kWide},
                                                       {"floor", F::kFloor, kFirst},
                                                       {"gelu", F::kGelu, kFirst},
                                                       {"gelu_tanh", F::kGeluTanh, kFirst},
                                                       {"hardsigmoid", F::kHardSigmoid, kFirst},
                                                       {"hardswish", F::kHardSwish, kFirst},
                                                       {"leaky_relu", F::kLeakyRelu, kFirst},
                                                       {"log", F::kLog, kWide},
                                                       {"log1p", F::kLog1p, kWide},
                                                       {"power", F::kPower, kWide},
                                                       {"relu", F::kRelu, kFirst},
                                                       {"sigmoid", F::kSigmoid, kFirst},
                                                       {"silu", F::kSilu, kFirst},
                                                       {"sin", F::kSin, kWide},
                                                       {"softplus", F::kSoftplus, kWide},
                                                       {"tanh", F::kTanh, kFirst}}) {
    all[name] = {policy, [kind](const Arguments& a) {
                   return Apply({kind, a.number(0), a.number(1)}, a.x());
                 }};
  }
  using A = Arithmetic;
  using I = ops::IntegerArithmetic;
  constexpr std::nullopt_t kNone = std::nullopt;
  for (const auto& [name, real, whole] :
       std::vector<std::tuple<const char*, std::optional<A>, std::optional<I>>>{
           {"add", A::kAdd, I::kAdd},
           {"sub", A::kSubtract, I::kSubtract},
           {"mul", A::kMultiply, I::kMultiply},
           {"div", A::kDivide, I::kFloorDivide},
           {"maximum", A::kMaximum, I::kMaximum},
           {"minimum", A::kMinimum, I::kMinimum},
           {"less", A::kLess, I::kLess},
           {"equal", A::kEqual, I::kEqual},
           {"pow", A::kPower, kNone},
           {"keep", A::kKeep, kNone},
           {"and", kNone, I::kAnd},
           {"or", kNone, I::kOr},
           {"xor", kNone, I::kXor}}) {
    all[name] = {kAny, [real, whole](const Arguments& a) {
                   if (whole && a.IsInteger(a.x())) return Combine(*whole, a.x(), a.x(1));
                   if (real && !a.IsInteger(a.x())) return Combine(*real, a.x(), a.x(1));
                   throw ShapeError("does not take this type");
                 }};
  }
  for (const auto& [name, kind] :
       {std::pair{"sum", Reduction::kSum}, {"mean", Reduction::kMean}, {"amax", Reduction::kMax}}) {
    all[name] = {kWide, [kind](const Arguments& a) { return Reduce(kind, a.x(), a.AllAxes()); }};
  }
  all["softmax"] = {kWide, [](const Arguments& a) { return Softmax(a.x(), a.Axis(0)); }};
  return all;
}

// A window, and then its kernel, ceil_mode, and whether an average counts the padding.
Pooling PoolingOf(const Arguments& a) {
  return {a.WindowOf(a.Pair(6)), {}, a.n(8) != 0, a.n(9) != 0};
}

Window ConvolutionOf(const Arguments& a) { return a.WindowOf({a.Ranked(1, 4)[2], a.x(1)[3]}); }

Operators LayerOperators() {
  using enum Policy;
  return {
      {"linear",
       {kProduct, [](const Arguments& a) { return Linear(a.x(), a.Ranked(1, 2), a.Maybe(2)); }}},
      // The rows, their labels and the weight.
      {"linear_cross_entropy",
       {kIndexed,
        [](const Arguments& a) {
          Require(!a.IsInteger(a.x()) && !a.IsInteger(a.x(2)), "needs floats");
          return LinearCrossEntropy(a.x(), a.x(2), a.x(1));
        }}},
      {"matmul", {kProduct, [](const Arguments& a) { return MatMul(a.x(), a.x(1)); }}},
      // The numbers are the scale, and the probability of dropout.
      {"attention",
       {kProduct,
        [](const Arguments& a) {
          return Attention({a.x(), a.x(1), a.x(2), a.Maybe(3)}, a.number(0), a.probability(1));
        }}},
      // A window, and then the groups. The transposed one then has its output's height and width.
      {"conv2d",
       {kProduct,
        [](const Arguments& a) {
          return Conv2d(a.x(), a.x(1), a.Maybe(2), ConvolutionOf(a), a.n(6, 1));
        }}},
      {"conv_transpose2d",
       {kProduct,
        [](const Arguments& a) {
          return ConvTranspose2d(a.x(), a.x(1), ConvolutionOf(a), a.n(6, 1), a.Pair(7));
        }}},
      {"max_pool2d", {kFirst, [](const Arguments& a) { return MaxPool2d(a.x(), PoolingOf(a)); }}},
      {"avg_pool2d", {kFirst, [](const Arguments& a) { return AvgPool2d(a.x(), PoolingOf(a)); }}},
      {"adaptive_avg_pool2d",
       {kFirst, [](const Arguments& a) { return AdaptiveAvgPool2d(a.x(), a.Pair(0)); }}},
      // The numbers are epsilon and the momentum.
      {"batch_norm",
       {kFirst,
        [](const Arguments& a) {
          return BatchNorm(a.x(), {a.x(1), a.x(2), a.x(3), a.x(4)}, a.number(0), a.number(1));
        }}},
      // From this axis on.
      {"layer_norm",
       {kFirst,
        [](const Arguments& a) {
          return LayerNorm(a.x(), a.Axis(0), a.Maybe(1), a.Maybe(2), a.number(0));
        }}},
      {"group_norm",
       {kWide,
        [](const Arguments& a) {
          return GroupNorm(a.x(), a.n(0, 1), a.x(1), a.x(2), a.number(0));
        }}},
      {"dropout",
       {kFirst,
        [](const Arguments& a) {
          // A module may drop in evaluation too.
          Network& network = a.network();
          if (network.training()) return Dropout(a.x(), a.probability(0));
          RequireNoExport(network, "dropout in evaluation");
          const ops::Dropout op = {{}, a.probability(0), network.NextRandomStream()};
          const int64_t samples =
              a.x().elements() % a.sources.shard.samples == 0 ? a.sources.shard.samples : 1;
          const Value rows = network.Plain(a.x(), {samples, a.x().elements() / samples});
          return network.Wrap(network.Apply(op, {rows, network.shard_info()})[0], a.x().shape);
        }}},
      // The Cell, and whether it runs backwards.
      {"recurrent",
       {kWide,
        [](const Arguments& a) {
          return Recurrent(static_cast<Cell>(a.n(0, 0, 3)), {a.x(), a.x(1), a.x(2), a.x(3), a.x(4)},
                           a.n(1) != 0);
        }}},
  };
}

DType DtypeFor(Policy policy, const Arguments& a) {
  const auto integers =
      std::ranges::count_if(a.inputs, [&](const Tensor& x) { return a.IsInteger(x); });
  if (policy == Policy::kIndexed) {
    Require(a.inputs.size() < 2 || a.IsInteger(a.x(1)), "needs integers as indices");
    return a.IsInteger(a.x()) ? DType::kI32 : DType::kF32;
  }
  Require(integers == 0 || (policy == Policy::kAny && integers == std::ssize(a.inputs)),
          "does not take integers here");
  if (policy == Policy::kProduct) return a.network().options().precision.activations;
  if (policy == Policy::kWide || a.inputs.empty()) return DType::kF32;
  const DType first = a.network().DtypeOf(a.x());
  const bool agree = std::ranges::all_of(
      a.inputs, [&](const Tensor& x) { return a.network().DtypeOf(x) == first; });
  return policy == Policy::kFirst || agree ? first : DType::kF32;
}

}  // namespace

Tensor Run(std::string_view op, const Call& call) {
  static const Operators* const all = [] {
    auto* merged = new Operators(SourceOperators());
    for (const auto group : {ShapeOperators, ArithmeticOperators, LayerOperators})
      merged->merge(group());
    return merged;
  }();
  const auto found = all->find(op);
  Require(found != all->end(), "is from a later version of lockstep");
  const Arguments arguments = {call};
  arguments.network().SetDtype(DtypeFor(found->second.policy, arguments));
  return found->second.run(arguments);
}

}  // namespace lockstep::model::captured
