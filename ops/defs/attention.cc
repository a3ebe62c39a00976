#include "ops/defs/attention.h"

#include <algorithm>

#include "ops/core/gradient.h"
#include "ops/core/op.h"
#include "ops/defs/broadcast.h"

namespace lockstep::ops {

absl::StatusOr<Types> MatMul::Infer(TypesView inputs) const {
  const TensorType& left = inputs[0];
  const TensorType& right = inputs[1];
  return Types{
      {{left[0], left[left_transposed ? 2 : 1], right[right_transposed ? 1 : 2]}, left.dtype}};
}

int64_t MatMul::Flops(TypesView inputs, TypesView outputs) const {
  return 2 * outputs[0].elements() * DepthOf(inputs[0]);
}

void MatMul::Differentiate(GradientBuilder& builder) const {
  const Value left = builder.inputs()[0];
  const Value right = builder.inputs()[1];
  const Value dy = builder.output_gradient();
  builder.SetGradient(0, left_transposed
                             ? builder.Emit(MatMul{right_transposed, true}, {right, dy})[0]
                             : builder.Emit(MatMul{false, !right_transposed}, {dy, right})[0]);
  builder.SetGradient(1, right_transposed
                             ? builder.Emit(MatMul{true, left_transposed}, {dy, left})[0]
                             : builder.Emit(MatMul{!left_transposed, false}, {left, dy})[0]);
}

AttentionLayout Attention::LayoutFor(TypesView inputs) const {
  const bool packed = inputs[0].rank() == 5;
  const int64_t heads = inputs[0].shape.end()[-2];
  const auto plain = [&](int operand, int64_t tokens, int64_t own_heads, int64_t width) {
    return AttentionLayout::Part{operand,           0,     tokens * own_heads * width,
                                 own_heads * width, width, heads / own_heads};
  };
  const auto part = [&](int index, bool of_gradient) {
    const TensorType& type = inputs[packed ? 0 : index];
    if (!packed) return plain(index, type[1], of_gradient ? heads : type[2], type[3]);
    const int64_t features = heads * type[4];
    return AttentionLayout::Part{0, index * features, type[1] * 3 * features, 3 * features, type[4],
                                 1};
  };
  const int parts = packed ? 1 : 3;
  const int drops = dropout.probability > 0 ? 1 : 0;
  const bool has_mask = std::ssize(inputs) > parts + drops;
  const bool has_spans = has_mask && inputs[parts].dtype == DType::kI32;
  const bool has_bias = has_mask && !has_spans;
  const Shape bias = has_bias ? inputs[parts].shape : Shape{1, 1, 1};
  return {.batch = inputs[0][0],
          .heads = heads,
          .queries = inputs[0][1],
          .keys = inputs[packed ? 0 : 1][1],
          .scale = scale,
          .q = part(0, false),
          .k = part(1, false),
          .v = part(2, false),
          .y = plain(0, inputs[0][1], heads, part(2, false).width),
          .dq = part(0, true),
          .dk = part(1, true),
          .dv = part(2, true),
          .bias = has_bias ? parts : -1,
          .spans = has_spans ? parts : -1,
          .shard_info = drops != 0 ? static_cast<int>(inputs.size()) - 1 : -1,
          .dbias = -1,
          .window = window,
          .bias_samples = bias[0],
          .bias_heads = bias[1],
          .bias_rows = bias[2],
          .rows_per_sample = rows_per_sample,
          .stream = dropout.stream,
          .threshold = dropout.threshold(),
          .kept_scale = dropout.scale()};
}

absl::StatusOr<Types> Attention::Infer(TypesView inputs) const {
  const AttentionLayout n = LayoutFor(inputs);
  if (const Shape scores = {n.batch, n.heads, n.queries, n.keys};
      n.spans < 0 && Elements(scores) > INT32_MAX) {
    return BadInput("a shard's attention scores would be ", ToString(scores),
                    ", which is too many");
  }
  Types outputs = {{{n.batch, n.queries, n.heads * n.v.width}, inputs[0].dtype}};
  const int64_t padded = sequences.AreDense(n.queries) ? sequences.count * sequences.longest : 0;
  if (saves) outputs.push_back({{n.batch * n.heads * std::max(n.queries, padded)}});
  return outputs;
}

int64_t Attention::Flops(TypesView inputs, TypesView outputs) const {
  return 4 * outputs[0].elements() * LayoutFor(inputs).keys;
}

void Attention::Differentiate(GradientBuilder& builder) const {
  std::vector<Value> operands = builder.inputs();
  const size_t parts = builder.type(operands[0]).rank() == 5 ? 1 : 3;
  operands.insert(operands.begin(), builder.output_gradient());
  const std::vector<Value> gradients =
      builder.Emit(AttentionGrad{*this, builder.Wants(parts)}, operands);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Shape own = builder.type(builder.inputs()[i]).shape;
    const Shape whole = builder.type(gradients[i]).shape;
    if (own == whole) {
      builder.SetGradient(i, gradients[i]);
      continue;
    }
    // Heads that share keys lie together, and samples that share a bias lie a period apart.
    const Shape split = i < parts ? Shape{own[0] * own[1] * own[2], whole[2] / own[2], own[3]}
                                  : Shape{whole[0] / own[0], own[0], whole[1], whole[2], whole[3]};
    const Shape summed =
        i < parts ? Shape{split[0], 1, own[3]} : Shape{1, own[0], own[1], own[2], own[3]};
    const Value sum = SumTo(builder, summed, builder.Emit(Reshape{split}, {gradients[i]})[0]);
    builder.SetGradient(i, builder.Emit(Reshape{own}, {sum})[0]);
  }
}

AttentionLayout AttentionGrad::LayoutFor(TypesView inputs) const {
  AttentionLayout layout =
      forward.LayoutFor(inputs.subspan(1, inputs.size() - (forward.saves ? 3 : 1)));
  if (wants_bias) layout.dbias = layout.bias;
  for (int* operand : {&layout.q.operand, &layout.k.operand, &layout.v.operand, &layout.bias,
                       &layout.spans, &layout.shard_info}) {
    if (*operand >= 0) ++*operand;
  }
  return layout;
}

absl::StatusOr<Types> AttentionGrad::Infer(TypesView inputs) const {
  const AttentionLayout n = LayoutFor(inputs);
  const DType dtype = inputs[1].dtype;
  Types outputs = {inputs[1]};
  if (inputs[1].rank() == 4) {
    for (const int64_t width : {n.k.width, n.v.width})
      outputs.push_back({{n.batch, n.keys, n.heads, width}, dtype});
  }
  if (n.dbias >= 0) outputs.push_back({{n.batch, n.heads, n.queries, n.keys}, dtype});
  return outputs;
}

int64_t AttentionGrad::Flops(TypesView inputs, TypesView /*outputs*/) const {
  return 10 * inputs[0].elements() * LayoutFor(inputs).keys;
}

}  // namespace lockstep::ops
