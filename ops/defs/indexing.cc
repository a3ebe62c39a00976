#include "ops/defs/indexing.h"

#include "ops/core/gradient.h"

namespace lockstep::ops {
namespace {

absl::Status CheckIndices(const TensorType& x, const TensorType& indices) {
  const auto fits = [&](size_t axis) { return indices[axis] == 1 || indices[axis] == x[axis]; };
  if (x.rank() == 3 && indices.rank() == 3 && indices.dtype == DType::kI32 && fits(0) && fits(2))
    return absl::OkStatus();
  return BadInput("indices of ", ToString(indices.shape), " do not fit ", ToString(x.shape));
}

IndexSizes SizesOf(const TensorType& table, const TensorType& indices) {
  return {table[0], table[1], table[2], indices[1], indices[0], indices[2]};
}

}  // namespace

IndexSizes Gather::SizesFor(const Signature& types) {
  return SizesOf(types.inputs[0], types.inputs[1]);
}

absl::StatusOr<Types> Gather::Infer(TypesView inputs) {
  RETURN_IF_ERROR(CheckIndices(inputs[0], inputs[1]));
  const DType dtype = IsNarrow(inputs[0].dtype) ? DType::kF32 : inputs[0].dtype;
  return Types{{{inputs[0][0], inputs[1][1], inputs[0][2]}, dtype}};
}

void Gather::Differentiate(GradientBuilder& builder) {
  const ScatterAdd back = {builder.type(builder.inputs()[0])[1]};
  builder.SetGradient(0, builder.Emit(back, {builder.output_gradient(), builder.inputs()[1]})[0]);
}

IndexSizes ScatterAdd::SizesFor(const Signature& types) {
  return SizesOf(types.outputs[0], types.inputs[1]);
}

absl::StatusOr<Types> ScatterAdd::Infer(TypesView inputs) const {
  RETURN_IF_ERROR(CheckIndices(inputs[0], inputs[1]));
  if (inputs[0][1] != inputs[1][1])
    return BadInput("has ", inputs[1][1], " indices for ", inputs[0][1], " terms");
  return Types{{{inputs[0][0], size, inputs[0][2]}}};
}

void ScatterAdd::Differentiate(GradientBuilder& builder) {
  builder.SetGradient(0,
                      builder.Emit(Gather{}, {builder.output_gradient(), builder.inputs()[1]})[0]);
}

void Scan::Differentiate(GradientBuilder& builder) const {
  builder.SetGradient(0, builder.Emit(Scan{!backwards}, {builder.output_gradient()})[0]);
}

}  // namespace lockstep::ops
