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

bool RunsInPlace(const Op& op) {
  return std::visit([]<class T>(const T&) { return requires { T::kInPlace; }; }, op);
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
