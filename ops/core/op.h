#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "ops/core/declare.h"
#include "ops/core/formats.h"

namespace lockstep::ops {

// Holds any operator. Only back ends see the list of them, which is in ops/defs/all.h, so a new one
// rebuilds little.
class Op {
 public:
  template <class T>
    requires requires { T::kName; }
  Op(T attributes)  // NOLINT(google-explicit-constructor)
      : held_(std::make_shared<Holder<T>>(std::move(attributes))) {}

  std::string_view name() const { return held_->name(); }

  template <class T>
  bool Is() const {
    return name() == T::kName;
  }
  // Null if it is another operator.
  template <class T>
  const T* As() const {
    return Is<T>() ? &static_cast<const Holder<T>&>(*held_).op : nullptr;
  }
  // Calls change(attributes), if it is a T.
  template <class T, class Change>
  void Edit(const Change& change) {
    if (!Is<T>()) return;
    T attributes = *As<T>();
    change(attributes);
    *this = std::move(attributes);
  }

  absl::StatusOr<Signature> SignatureFor(Types inputs) const;
  int64_t Flops(const Signature& signature) const { return held_->Flops(signature); }
  // Whether it multiplies matrices, as convolutions and attention do too.
  bool IsProduct() const { return held_->traits().is_product; }
  bool RunsInPlace(const Signature& signature) const;
  // Whether its output is its input's very bytes, so that it needs no kernel.
  bool IsView(const Signature& signature) const { return held_->IsView(signature); }
  // What a product rounds this input to, beyond its type.
  std::optional<Format> FactorFormat(const Signature& signature, size_t input) const;

  // Makes it apply a ReLU to its first output, if it can.
  bool AbsorbRelu() { return held_->AbsorbRelu(*this); }
  // Adds the nodes of its gradient. False if it has none.
  bool Differentiate(GradientBuilder& builder) const { return held_->Differentiate(builder); }

 private:
  struct Traits {
    bool in_place;
    bool is_product;
    bool fp8;
  };

  struct Held {
    virtual ~Held() = default;
    virtual std::string_view name() const = 0;
    virtual Traits traits() const = 0;
    virtual absl::StatusOr<Types> Infer(TypesView inputs) const = 0;
    virtual int64_t Flops(const Signature& signature) const = 0;
    virtual bool IsView(const Signature& signature) const = 0;
    virtual bool AbsorbRelu(Op& into) const = 0;
    virtual bool Differentiate(GradientBuilder& builder) const = 0;
  };

  template <class T>
  struct Holder final : Held {
    explicit Holder(T attributes) : op(std::move(attributes)) {}

    std::string_view name() const override { return T::kName; }
    Traits traits() const override {
      Traits traits = {requires { T::kInPlace; }, requires { &T::Flops; }, false};
      if constexpr (requires { op.fp8; }) traits.fp8 = op.fp8;
      return traits;
    }
    absl::StatusOr<Types> Infer(TypesView inputs) const override { return op.Infer(inputs); }
    int64_t Flops(const Signature& signature) const override {
      if constexpr (requires { &T::Flops; }) return op.Flops(signature.inputs, signature.outputs);
      return signature.outputs[0].elements();
    }
    bool IsView(const Signature& signature) const override {
      if constexpr (requires { &T::IsView; }) return op.IsView(signature);
      return false;
    }
    bool AbsorbRelu(Op& into) const override {
      constexpr bool kAble = requires { op.relu; };
      if constexpr (kAble) into.Edit<T>([](T& it) { it.relu = true; });
      return kAble;
    }
    bool Differentiate(GradientBuilder& builder) const override {
      constexpr bool kAble = requires { &T::Differentiate; };
      if constexpr (kAble) op.Differentiate(builder);
      return kAble;
    }

    T op;
  };

  std::shared_ptr<const Held> held_;
};

// The same shapes, with fp32 for every other type of float.
Signature Widened(Signature signature);

}  // namespace lockstep::ops
