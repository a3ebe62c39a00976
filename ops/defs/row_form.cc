#include "ops/defs/row_form.h"

#include <algorithm>

#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/gate.h"
#include "ops/defs/layer_norm.h"
#include "ops/defs/linear.h"
#include "ops/defs/softmax.h"

namespace lockstep::ops {
namespace {

std::optional<RowForm> AnyRowForm(const Op& op, const Signature& types) {
  const TensorType& x = types.inputs[0];
  if (op.Is<Add>() || op.Is<Binary>() || op.Is<Broadcast>() || op.Is<Gate>() || op.Is<GateGrad>() ||
      op.Is<Relu>() || op.Is<ReluGrad>() || op.Is<Unary>() || op.Is<UnaryGrad>())
    return RowForm{types.outputs[0].elements(), 0, types.inputs.size(), types.outputs.size()};
  if (op.Is<Cast>() || op.Is<Dropout>()) return RowForm{x.elements()};
  if (op.Is<LayerNorm>() || op.Is<Softmax>()) return RowForm{x.elements(), x.shape.back()};
  if (op.Is<LayerNormGrad>() || op.Is<SoftmaxGrad>())
    return RowForm{x.elements(), x.shape.back(), 2};
  if (op.Is<BiasGrad>()) return RowForm{x.elements(), x.shape.back(), 1, 0};
  const auto* reduce = op.As<Reduce>();
  if (reduce == nullptr) return std::nullopt;
  const auto [outer, terms, inner] = reduce->SizesFor(x);
  if (inner == 1) return RowForm{x.elements(), terms, types.inputs.size()};
  // Sums down the columns.
  if (outer > 1 || reduce->largest || IsNarrow(x.dtype)) return std::nullopt;
  return RowForm{x.elements(), inner, types.inputs.size(), 0};
}

}  // namespace

std::optional<RowForm> RowFormOf(const Op& op, const Signature& types) {
  const auto is_plain = [](const TensorType& type) {
    return type.dtype != DType::kI32 && !IsScaled(type.dtype);
  };
  if (types.inputs.empty() || !std::ranges::all_of(types.outputs, is_plain) ||
      (!op.Is<Dropout>() && !std::ranges::all_of(types.inputs, is_plain)))
    return std::nullopt;
  const std::optional<RowForm> form = AnyRowForm(op, types);
  const bool fits = form && form->width != 1 && form->width <= (form->width % 8 == 0 ? 8192 : 4096);
  return fits ? form : std::nullopt;
}

}  // namespace lockstep::ops
