#include "ops/defs/elementwise.h"

#include <algorithm>

#include "ops/core/gradient.h"

namespace lockstep::ops {

void Relu::Differentiate(GradientBuilder& builder) {
  const Value dy = builder.output_gradient();
  builder.SetGradient(0, builder.Emit(ReluGrad{}, {dy, builder.outputs()[0]})[0]);
}

void Unary::Differentiate(GradientBuilder& builder) const {
  const Value dy = builder.output_gradient();
  // An affine function's slope needs no x, which can then be overwritten.
  const Value x = function.kind == Function::Kind::kAffine ? dy : builder.inputs()[0];
  builder.SetGradient(0, builder.Emit(UnaryGrad{{}, function}, {dy, x})[0]);
}

void Add::Differentiate(GradientBuilder& builder) {
  builder.SetGradient(0, builder.output_gradient());
  builder.SetGradient(1, builder.output_gradient());
}

uint32_t Dropout::threshold() const {
  return static_cast<uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1));
}

float Dropout::scale() const {
  return probability < 1 ? static_cast<float>(1 / (1 - probability)) : 0;
}

void Dropout::Differentiate(GradientBuilder& builder) const {
  builder.SetGradient(0, builder.Emit(*this, {builder.output_gradient(), builder.inputs()[1]})[0]);
}

void Cast::Differentiate(GradientBuilder& builder) {
  const Cast back{builder.type(builder.inputs()[0]).dtype};
  builder.SetGradient(0, builder.Emit(back, {builder.output_gradient()})[0]);
}

absl::StatusOr<Types> Reshape::Infer(TypesView inputs) const {
  if (Elements(shape) != inputs[0].elements()) {
    return BadInput("cannot reshape ", ToString(inputs[0].shape), " to ", ToString(shape));
  }
  return Types{{shape, inputs[0].dtype}};
}

void Reshape::Differentiate(GradientBuilder& builder) {
  const Reshape back{builder.type(builder.inputs()[0]).shape};
  builder.SetGradient(0, builder.Emit(back, {builder.output_gradient()})[0]);
}

}  // namespace lockstep::ops
