// ONNX's elementwise operators and reductions.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "model/network.h"
#include "model/onnx/interpreter.h"

namespace lockstep::model::onnx {
namespace {

using enum Arithmetic;
using Kind = Function::Kind;

Operator Applying(Function function) {
  return [=](const Call& call) { return call.run.Apply(function, call[0]); };
}

// `defaults` has those of the attributes alpha and beta.
Operator WithAlpha(Function defaults) {
  return [=](const Call& call) {
    return call.run.Apply({defaults.kind, static_cast<float>(call.Number("alpha", defaults.a)),
                           static_cast<float>(call.Number("beta", defaults.b))},
                          call[0]);
  };
}

SymbolicValue CombineInputs(Arithmetic kind, const Call& call) {
  SymbolicValue y = call[0];
  for (size_t i = 1; i < call.node.inputs.size(); ++i) y = call.run.Combine(kind, y, call[i]);
  return y;
}

Operator Combining(Arithmetic kind) { return std::bind_front(CombineInputs, kind); }

Operator Rounding(double (*round)(double)) {
  return [=](const Call& call) {
    return call.run.Fold(call[0], call[0], call[0].integer,
                         [=](double x, double) { return round(x); });
  };
}

SymbolicValue Not(Interpreter& run, const SymbolicValue& x) {
  return run.Apply({Kind::kAffine, -1, 1}, x);
}

// Exporters write a layer's bias as an addition of its own.
SymbolicValue Add(const Call& call) {
  for (const size_t side : {0, 1}) {
    const std::optional<Call> product = call.Producer(side, "MatMul");
    const SymbolicValue& bias = call[1 - side];
    if (!product || (*product)[0].rank() < 2 || (*product)[1].rank() != 2 || (*product)[1].batch ||
        bias.batch || bias.shape != Shape{(*product)[1].shape[1]}) {
      continue;
    }
    return call.run.Along((*product)[0], {(*product)[0].rank() - 1}, [&](const Tensor& x, int) {
      const Tensor weight = Transpose(call.run.Shared((*product)[1]));
      return Linear(x, weight, call.run.Shared(bias));
    });
  }
  return CombineInputs(kAdd, call);
}

// Exporters write SiLU and hard-swish as products.
SymbolicValue Multiply(const Call& call) {
  for (const size_t side : {0, 1}) {
    for (const auto& [op, function] : {std::pair("Sigmoid", kSilu), {"HardSigmoid", kHardSwish}}) {
      const std::optional<Call> gate = call.Producer(side, op);
      if (!gate || gate->node.inputs[0] != call.node.inputs[1 - side]) continue;
      if (function == kSilu || (std::abs(gate->Number("alpha", 0.2) * 6 - 1) < 1e-6 &&
                                gate->Number("beta", 0.5) == 0.5)) {
        return call.run.Apply(function, (*gate)[0]);
      }
    }
  }
  return CombineInputs(kMultiply, call);
}

SymbolicValue Clip(const Call& call) {
  const auto is_fixed = [&](size_t input) { return !call.Has(input) || call[input].is_constant(); };
  if (is_fixed(1) && is_fixed(2)) {
    return call.run.Apply({Kind::kClip, static_cast<float>(call.Number("min", -INFINITY, 1)),
                           static_cast<float>(call.Number("max", INFINITY, 2))},
                          call[0]);
  }
  const SymbolicValue raised = call.Has(1) ? call.run.Combine(kMaximum, call[0], call[1]) : call[0];
  return call.Has(2) ? call.run.Combine(kMinimum, raised, call[2]) : raised;
}

SymbolicValue Mod(const Call& call) {
  return call.run.Fold(call[0], call[1], call[0].integer,
                       [like_c = call.Integer("fmod", 0) != 0](double a, double b) {
                         return like_c ? std::fmod(a, b) : a - b * std::floor(a / b);
                       });
}

SymbolicValue Where(const Call& call) {
  const SymbolicValue chosen = call.run.Combine(kKeep, call[1], call[0]);
  return call.run.Combine(kAdd, chosen, call.run.Combine(kKeep, call[2], Not(call.run, call[0])));
}

SymbolicValue Trilu(const Call& call) {
  Require(call[0].rank() >= 2, "needs matrices");
  const int64_t columns = call[0].shape.back();
  const int64_t diagonal = std::llround(call.Number("k", 0, 1));
  const int64_t side = call.Integer("upper", 1) != 0 ? 1 : -1;
  const SymbolicValue mask = call.run.Constant(
      {call[0].shape.end() - 2, call[0].shape.end()}, true,
      [&](int64_t i) { return side * (i % columns - i / columns - diagonal) >= 0; });
  return call.run.Combine(kKeep, call[0], mask);
}

// Ones with this probability, and otherwise zeros. Evaluation takes their mean, as dropout does.
SymbolicValue BernoulliMask(Interpreter& run, const Shape& shape,
                            const SymbolicValue& probability) {
  Require(probability.is_constant() && !probability.values->empty() &&
              std::ranges::min(*probability.values) == std::ranges::max(*probability.values),
          "needs one constant probability");
  const double kept = probability.values->front();
  Require(kept >= 0 && kept <= 1, "has a probability of ", kept);
  SymbolicValue keep = run.Batched({}, shape);
  if (!run.network().training()) return run.Constant(shape, false, [=](int64_t) { return kept; });
  const SymbolicValue ones =
      run.Constant({run.network().options().shard.samples, ops::Elements(run.SampleShape(keep))},
                   false, [](int64_t) { return 1; });
  keep.tensor = Dropout(run.Shared(ones), 1 - kept) * kept;
  return keep;
}

SymbolicValue Less(const Call& call) {
  for (const char* op : {"RandomUniform", "RandomUniformLike"}) {
    if (call.Producer(0, op))
      return BernoulliMask(call.run, call.run.Value(call.node.inputs[0]).shape, call[1]);
  }
  return call.run.Combine(kLess, call[0], call[1]);
}

// A placeholder with no values. Only Less accepts it, and makes a Bernoulli mask of it.
SymbolicValue RandomUniform(const Call& call) {
  Require(call.Number("low", 0) == 0 && call.Number("high", 1) == 1,
          "is supported only from 0 to 1");
  return {.shape = call.Has(0) ? call[0].shape : call.Integers("shape")};
}

Axes ReducedAxes(const Call& call) {
  Axes axes;
  for (const int64_t axis : call.Integers("axes", 1)) axes.push_back(AxisOf(axis, call[0].rank()));
  if (!axes.empty() || call.Integer("noop_with_empty_axes", 0) != 0) return axes;
  axes.resize(call[0].rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

SymbolicValue ReduceAlong(Interpreter& run, Reduction kind, const SymbolicValue& x,
                          const Axes& axes) {
  return run.Along(x, axes, [&](const Tensor& tensor, int shift) {
    Axes shifted = axes;
    for (int& axis : shifted) axis += shift;
    return Reduce(kind, tensor, shifted);
  });
}

SymbolicValue FoldAlong(Interpreter& run, Arithmetic kind, SymbolicValue x, const Axes& axes) {
  for (const int axis : axes) {
    Require(x.shape[axis] <= 4096, "has too long an axis");
    SymbolicValue sum = run.Slice(x, axis, 0, 1);
    for (int64_t i = 1; i < x.shape[axis]; ++i)
      sum = run.Combine(kind, sum, run.Slice(x, axis, i, 1));
    x = sum;
  }
  return x;
}

SymbolicValue ApplyKeepDims(const Call& call, const SymbolicValue& reduced) {
  if (call.Integer("keepdims", 1) != 0) return reduced;
  const Axes axes = ReducedAxes(call);
  Shape shape;
  for (int axis = 0; axis < reduced.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(reduced.shape[axis]);
  }
  return call.run.Reshape(reduced, shape);
}

// after(the reduction of before(x))
Operator Reducing(Reduction kind, Function before = {}, Function after = {}) {
  return [=](const Call& call) {
    const SymbolicValue x = call.run.Apply(before, call[0]);
    const SymbolicValue y =
        x.is_constant() && x.integer && kind != Reduction::kMean
            ? FoldAlong(call.run, kind == Reduction::kSum ? kAdd : kMaximum, x, ReducedAxes(call))
            : ReduceAlong(call.run, kind, x, ReducedAxes(call));
    return ApplyKeepDims(call, call.run.Apply(after, y));
  };
}

Operator Global(Reduction kind) {
  return [=](const Call& call) {
    Axes axes(std::max(0, call[0].rank() - 2));
    std::iota(axes.begin(), axes.end(), 2);
    return ReduceAlong(call.run, kind, call[0], axes);
  };
}

SymbolicValue PRelu(const Call& call) {
  const SymbolicValue positive = call.run.Apply(kRelu, call[0]);
  return call.run.Combine(
      kAdd, positive,
      call.run.Combine(kMultiply, call.run.Combine(kSubtract, call[0], positive), call[1]));
}

}  // namespace

Operators ArithmeticOperators() {
  constexpr Function kNegative = {Kind::kAffine, -1};
  constexpr Function kSquare = {Kind::kPower, 2};
  constexpr Function kRoot = {Kind::kPower, 0.5};
  return {
      {"Abs", Applying({Kind::kAbs})},
      {"Add", Add},
      {"And", Combining(kMinimum)},
      {"Bernoulli",
       [](const Call& call) { return BernoulliMask(call.run, call[0].shape, call[0]); }},
      {"Ceil", Rounding(std::ceil)},
      {"Clip", Clip},
      {"Div", Combining(kDivide)},
      {"Elu", WithAlpha({Kind::kElu, 1})},
      {"Equal", Combining(kEqual)},
      {"Erf", Applying({Kind::kErf})},
      {"Exp", Applying({Kind::kExp})},
      {"Floor", Rounding(std::floor)},
      {"Gelu",
       [](const Call& call) {
         return call.run.Apply(
             {call.Text("approximate", "none") == "tanh" ? Kind::kGeluTanh : Kind::kGelu}, call[0]);
       }},
      {"GlobalAveragePool", Global(Reduction::kMean)},
      {"GlobalMaxPool", Global(Reduction::kMax)},
      {"Greater", [](const Call& call) { return call.run.Combine(kLess, call[1], call[0]); }},
      {"GreaterOrEqual",
       [](const Call& call) { return Not(call.run, call.run.Combine(kLess, call[0], call[1])); }},
      {"HardSigmoid", WithAlpha({Kind::kHardSigmoid, 0.2F, 0.5F})},
      {"HardSwish", Applying(kHardSwish)},
      {"IsNaN",
       [](const Call& call) { return Not(call.run, call.run.Combine(kEqual, call[0], call[0])); }},
      {"LeakyRelu", WithAlpha({Kind::kLeakyRelu, 0.01F})},
      {"Less", Less},
      {"LessOrEqual",
       [](const Call& call) { return Not(call.run, call.run.Combine(kLess, call[1], call[0])); }},
      {"Log", Applying({Kind::kLog})},
      {"Max", Combining(kMaximum)},
      {"Mean",
       [](const Call& call) {
         return call.run.Combine(kDivide, CombineInputs(kAdd, call),
                                 call.run.Scalar(static_cast<double>(call.node.inputs.size())));
       }},
      {"Min", Combining(kMinimum)},
      {"Mish",
       [](const Call& call) {
         return call.run.Combine(kMultiply, call[0],
                                 call.run.Apply(kTanh, call.run.Apply({Kind::kSoftplus}, call[0])));
       }},
      {"Mod", Mod},
      {"Mul", Multiply},
      {"Neg", Applying(kNegative)},
      {"Not", Applying({Kind::kAffine, -1, 1})},
      {"Or", Combining(kMaximum)},
      {"PRelu", PRelu},
      {"Pow", Combining(kPower)},
      {"RandomUniform", RandomUniform},
      {"RandomUniformLike", RandomUniform},
      {"Reciprocal", Applying({Kind::kPower, -1})},
      {"ReduceL1", Reducing(Reduction::kSum, {Kind::kAbs})},
      {"ReduceL2", Reducing(Reduction::kSum, kSquare, kRoot)},
      {"ReduceMax", Reducing(Reduction::kMax)},
      {"ReduceMean", Reducing(Reduction::kMean)},
      {"ReduceMin", Reducing(Reduction::kMax, kNegative, kNegative)},
      {"ReduceProd",
       [](const Call& call) {
         return ApplyKeepDims(call, FoldAlong(call.run, kMultiply, call[0], ReducedAxes(call)));
       }},
      {"ReduceSum", Reducing(Reduction::kSum)},
      {"ReduceSumSquare", Reducing(Reduction::kSum, kSquare)},
      {"Relu", Applying(kRelu)},
      {"Sigmoid", Applying(kSigmoid)},
      {"Softplus", Applying({Kind::kSoftplus})},
      {"Sqrt", Applying(kRoot)},
      {"Sub", Combining(kSubtract)},
      {"Sum", Combining(kAdd)},
      {"Tanh", Applying(kTanh)},
      {"Trilu", Trilu},
      {"Where", Where},
  };
}

}  // namespace lockstep::model::onnx
