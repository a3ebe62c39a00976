#include "ops/op.h"

#include <utility>

#include "ops/gradient.h"

namespace lockstep::ops {

std::string_view NameOf(const Op& op) {
  return std::visit([]<class T>(const T&) { return T::kName; }, op);
}

absl::StatusOr<Signature> SignatureOf(const Op& op, Types inputs) {
  ASSIGN_OR_RETURN(Types outputs, std::visit([&](const auto& it) { return it.Infer(inputs); }, op));
  return Signature{std::move(inputs), std::move(outputs)};
}

int64_t FlopsOf(const Op& op, const Signature& signature) {
  return std::visit(
      [&]<class T>(const T& it) {
        if constexpr (requires { &T::Flops; }) {
          return it.Flops(signature.inputs, signature.outputs);
        } else {
          return signature.outputs[0].elements();
        }
      },
      op);
}

bool RunsInPlace(const Op& op, const Signature& signature) {
  return std::visit([]<class T>(const T&) { return requires { T::kInPlace; }; }, op) &&
         signature.inputs[0].shape == signature.outputs[0].shape;
}

bool IsView(const Op& op, const Signature& signature) {
  const bool relabels = std::holds_alternative<Cast>(op) && signature.inputs.size() == 1 &&
                        !IsNarrow(signature.inputs[0].dtype) &&
                        !IsNarrow(signature.outputs[0].dtype);
  return relabels || std::holds_alternative<Reshape>(op);
}

Signature Widened(Signature signature) {
  for (Types* operands : {&signature.inputs, &signature.outputs}) {
    for (TensorType& type : *operands) {
      if (type.dtype != DType::kI32) type.dtype = DType::kF32;
    }
  }
  return signature;
}

std::optional<Format> FactorFormat(const Op& op, const Signature& signature, size_t input) {
  return std::visit(
      [&]<class T>(const T& it) -> std::optional<Format> {
        if (input > 1 || !requires { &T::Flops; }) return std::nullopt;
        if constexpr (requires { &T::fp8; }) {
          const bool is_gradient = input == 0 && !std::is_same_v<T, Linear>;
          if (it.fp8) return is_gradient ? Format::kE5M2 : Format::kE4M3;
        }
        if (signature.inputs[input].dtype == DType::kTf32) return Format::kTf32;
        return std::nullopt;
      },
      op);
}

bool AbsorbRelu(Op& op) {
  return std::visit(
      []<class T>(T& it) {
        constexpr bool kAble = requires { &T::relu; };
        if constexpr (kAble) it.relu = true;
        return kAble;
      },
      op);
}

bool Differentiate(const Op& op, GradientBuilder& builder) {
  return std::visit(
      [&]<class T>(const T& it) {
        constexpr bool kAble = requires { &T::Differentiate; };
        if constexpr (kAble) it.Differentiate(builder);
        return kAble;
      },
      op);
}

}  // namespace lockstep::ops
