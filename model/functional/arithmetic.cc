#include <algorithm>

#include "model/functional/arrangement.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/gate.h"
#include "ops/defs/integer.h"
#include "ops/defs/rotary.h"

namespace lockstep::model {
namespace {

constexpr int kPrevious = TraceNode::kPrevious;

std::vector<TraceNode> TraceNodesOf(Function f, int x) {
  using Kind = Function::Kind;
  switch (f.kind) {
    case Kind::kIdentity:
      break;
    case Kind::kAbs:
      return {{"Abs", {x}}};
    case Kind::kAffine:
      if (f.b == 0) return {{"Mul", {x, f.a}}};
      return {{"Mul", {x, f.a}}, {"Add", {kPrevious, f.b}}};
    case Kind::kClip:
      return {{"Clip", {x, f.a, f.b}}};
    case Kind::kElu:
      return {{"Elu", {x}, {{"alpha", f.a}}}};
    case Kind::kErf:
      return {{"Erf", {x}}};
    case Kind::kExp:
      return {{"Exp", {x}}};
    case Kind::kGelu:
      return {{"Gelu", {x}}};
    case Kind::kGeluTanh:
      return {{"Gelu", {x}, {{"approximate", "tanh"}}}};
    case Kind::kHardSigmoid:
      return {{"HardSigmoid", {x}, {{"alpha", f.a}, {"beta", f.b}}}};
    case Kind::kHardSwish:
      return {{"HardSwish", {x}}};
    case Kind::kLeakyRelu:
      return {{"LeakyRelu", {x}, {{"alpha", f.a}}}};
    case Kind::kLog:
      return {{"Log", {x}}};
    case Kind::kPower:
      return {{"Pow", {x, f.a}}};
    case Kind::kRelu:
      return {{"Relu", {x}}};
    case Kind::kSigmoid:
      return {{"Sigmoid", {x}}};
    case Kind::kSilu:
      return {{"Sigmoid", {x}}, {"Mul", {x, kPrevious}}};
    case Kind::kSoftplus:
      return {{"Softplus", {x}}};
    case Kind::kTanh:
      return {{"Tanh", {x}}};
    case Kind::kCos:
      return {{"Cos", {x}}};
    case Kind::kExpm1:
      return {{"Exp", {x}}, {"Sub", {kPrevious, 1.0F}}};
    case Kind::kFloor:
      return {{"Floor", {x}}};
    case Kind::kLog1p:
      return {{"Add", {x, 1.0F}}, {"Log", {kPrevious}}};
    case Kind::kSin:
      return {{"Sin", {x}}};
  }
  return {{"Identity", {x}}};
}

std::vector<TraceNode> TraceNodesOf(Arithmetic kind, int a, int b) {
  const TraceNode to_float = {"Cast", {kPrevious}, {{"to", int64_t{1}}}};
  switch (kind) {
    case Arithmetic::kAdd:
      return {{"Add", {a, b}}};
    case Arithmetic::kSubtract:
      return {{"Sub", {a, b}}};
    case Arithmetic::kMultiply:
      return {{"Mul", {a, b}}};
    case Arithmetic::kDivide:
      return {{"Div", {a, b}}};
    case Arithmetic::kMaximum:
      return {{"Max", {a, b}}};
    case Arithmetic::kMinimum:
      return {{"Min", {a, b}}};
    case Arithmetic::kPower:
      return {{"Pow", {a, b}}};
    case Arithmetic::kLess:
      return {{"Less", {a, b}}, to_float};
    case Arithmetic::kEqual:
      return {{"Equal", {a, b}}, to_float};
    case Arithmetic::kKeep:
      break;
  }
  return {{"Equal", {b, 0.0F}}, {"Where", {kPrevious, 0.0F, a}}};
}

Tensor WithRank(const Tensor& x, size_t rank) {
  Shape shape = x.shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return Reshape(x, shape);
}

Tensor Mapped(const ops::Op& op, const Tensor& x) {
  const Arrangement arrangement(x, Arrangement::Axes::kSplit);
  return arrangement.Restore(x.network->Apply(op, {x.network->Plain(arrangement.Of(x))})[0],
                             x.shape);
}

Tensor CombineInOneOrder(const ops::Op& op, const Tensor& a, const Tensor& b, const Shape& shape) {
  Network& network = *a.network;
  // The order is that of the operand that would cost most to move.
  const bool b_leads = b.shape == shape && (a.shape != shape || a.is_declared);
  const Tensor plain = {&network, shape, Layout(ops::Elements(shape))};
  const Arrangement arrangement(b_leads            ? b
                                : a.shape == shape ? a
                                                   : plain,
                                Arrangement::Axes::kSplit);
  const bool alike = a.shape == b.shape;
  const Value left = network.Plain(arrangement.Of(a), alike ? Shape() : arrangement.Of(a.shape));
  const Value right = network.Plain(
      arrangement.Of(b), alike ? Shape(network.type(left).shape) : arrangement.Of(b.shape));
  return arrangement.Restore(network.Apply(op, {left, right})[0], shape);
}

}  // namespace

Tensor Constant(const Tensor& like, const Shape& shape, std::vector<float> values) {
  return like.network->Constant(shape, std::move(values));
}

Tensor Apply(Function function, const Tensor& x) {
  if (function == kIdentity || function == Function{Function::Kind::kAffine, 1}) return x;
  return x.network->Traced(TraceNodesOf(function, x.step), [&] {
    return Mapped(function == kRelu ? ops::Op(ops::Relu{}) : ops::Unary{{}, function}, x);
  });
}

Tensor Combine(Arithmetic kind, const Tensor& a, const Tensor& b) {
  const Shape shape = BroadcastShape(a.shape, b.shape);
  return a.network->Traced(TraceNodesOf(kind, a.step, b.step), [&] {
    const bool adds =
        kind == Arithmetic::kAdd && std::min(a.elements(), b.elements()) == ops::Elements(shape);
    return CombineInOneOrder(adds ? ops::Op(ops::Add{}) : ops::Binary{kind},
                             WithRank(a, shape.size()), WithRank(b, shape.size()), shape);
  });
}

Tensor Combine(ops::IntegerArithmetic kind, const Tensor& a, const Tensor& b) {
  RequireNoExport(*a.network, "integer arithmetic");
  const Shape shape = BroadcastShape(a.shape, b.shape);
  return CombineInOneOrder(ops::IntegerBinary{kind}, WithRank(a, shape.size()),
                           WithRank(b, shape.size()), shape);
}

Tensor Gated(Function function, const Tensor& gate, const Tensor& x) {
  RequireNoExport(*x.network, "a gated unit");
  return CombineInOneOrder(ops::Gate{function}, gate, x, x.shape);
}

Tensor Rotate(const Tensor& x, const Tensor& cos_sin) {
  Network& network = *x.network;
  RequireNoExport(network, "a rotary embedding");
  Require(x[2] % 2 == 0, "a rotary embedding needs heads of an even width, not ", x[2]);
  const std::vector inputs = {network.Plain(x, x.shape),
                              network.Plain(cos_sin, {x[0], x[2]}, ops::DType::kF32)};
  return network.Wrap(network.Apply(ops::Rotary{}, inputs)[0], x.shape);
}

Tensor Convert(const Tensor& x) {
  RequireNoExport(*x.network, "integer arithmetic");
  return Mapped(ops::Convert{}, x);
}

Tensor Detach(const Tensor& x) {
  return x.network->Traced({{"Identity", {x.step}}},
                           [&] { return Mapped(ops::StopGradient{}, x); });
}

Tensor Reduce(Reduction kind, const Tensor& x, const Axes& axes) {
  Shape shape = x.shape;
  TraceNode::Integers named;
  for (const int axis : axes) shape[named.emplace_back(AxisOf(axis, x.rank()))] = 1;
  if (shape == x.shape) return x;
  const char* name = kind == Reduction::kSum    ? "ReduceSum"
                     : kind == Reduction::kMean ? "ReduceMean"
                                                : "ReduceMax";
  return x.network->Traced({{name, {x.step, named}}}, [&] {
    const Arrangement arrangement(x, Arrangement::Axes::kSplit);
    const Shape arranged = arrangement.Of(x.shape);
    Value value = x.network->Plain(arrangement.Of(x), arranged);
    for (const Range run : ops::ReducedRuns(arranged, arrangement.Of(shape))) {
      ops::Reduce op = {.axes = run, .largest = kind == Reduction::kMax};
      if (kind == Reduction::kMean)
        op.scale = 1 / static_cast<float>(op.SizesFor(x.network->type(value)).terms);
      value = x.network->Apply(op, {value})[0];
    }
    return arrangement.Restore(value, shape);
  });
}

}  // namespace lockstep::model
