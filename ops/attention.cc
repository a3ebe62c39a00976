#include "ops/attention.h"

#include "ops/gradient.h"
#include "ops/op.h"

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

absl::StatusOr<Types> Attention::Infer(TypesView inputs) {
  const TensorType& qkv = inputs[0];
  if (const Shape scores = {qkv[0], qkv[3], qkv[1], qkv[1]}; Elements(scores) > INT32_MAX) {
    return BadInput("a shard's attention scores would be ", ToString(scores),
                    ", which is too many");
  }
  return Types{{{qkv[0], qkv[1], qkv[3] * qkv[4]}, qkv.dtype}};
}

int64_t Attention::Flops(TypesView /*inputs*/, TypesView outputs) {
  return 4 * outputs[0].elements() * outputs[0][1];
}

void Attention::Differentiate(GradientBuilder& builder) const {
  std::vector<Value> operands = builder.inputs();
  operands.insert(operands.begin(), builder.output_gradient());
  const std::vector<Value> gradients = builder.Emit(AttentionGrad{scale}, operands);
  builder.SetGradient(0, gradients[0]);
  if (!builder.Wants(1)) return;
  const TensorType bias = builder.type(operands[2]);
  const Shape periods = {builder.type(gradients[1])[0] / bias[0], bias.elements()};
  const Value sum =
      SumTo(builder, {1, bias.elements()}, builder.Emit(Reshape{periods}, {gradients[1]})[0]);
  builder.SetGradient(1, builder.Emit(Reshape{bias.shape}, {sum})[0]);
}

absl::StatusOr<Types> AttentionGrad::Infer(TypesView inputs) {
  const TensorType& qkv = inputs[1];
  Types outputs = {qkv};
  if (inputs.size() > 2) outputs.push_back({{qkv[0], qkv[3], qkv[1], qkv[1]}, qkv.dtype});
  return outputs;
}

int64_t AttentionGrad::Flops(TypesView inputs, TypesView /*outputs*/) {
  return 10 * inputs[0].elements() * inputs[0][1];
}

}  // namespace lockstep::ops
