#include "ops/core/op.h"

#include <utility>

namespace lockstep::ops {

absl::StatusOr<Signature> Op::SignatureFor(Types inputs) const {
  ASSIGN_OR_RETURN(Types outputs, held_->Infer(inputs));
  return Signature{std::move(inputs), std::move(outputs)};
}

bool Op::RunsInPlace(const Signature& signature) const {
  return held_->traits().in_place && signature.inputs[0].shape == signature.outputs[0].shape;
}

std::optional<Format> Op::FactorFormat(const Signature& signature, size_t input) const {
  const Traits traits = held_->traits();
  if (input > 1 || !traits.is_product) return std::nullopt;
  if (traits.fp8) return input == 0 && name().ends_with("_grad") ? Format::kE5M2 : Format::kE4M3;
  if (signature.inputs[input].dtype == DType::kTf32) return Format::kTf32;
  return std::nullopt;
}

Signature Widened(Signature signature) {
  for (Types* operands : {&signature.inputs, &signature.outputs}) {
    for (TensorType& type : *operands) {
      if (type.dtype != DType::kI32) type.dtype = DType::kF32;
    }
  }
  return signature;
}

}  // namespace lockstep::ops
