#pragma once

#include <string_view>

#include "ops/declare.h"

namespace lockstep::ops {

// [batch, rows, depth], [batch, depth, columns] -> [batch, rows, columns]. Either factor may be
// stored with its last two axes swapped.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  bool left_transposed = false;
  bool right_transposed = false;

  int64_t DepthOf(const TensorType& left) const { return left[left_transposed ? 1 : 2]; }

  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// qkv, [bias] -> y = softmax(scale * q k' + bias) v
//
// qkv is [batch, tokens, 3, heads, width] as a linear layer leaves it, and y is [batch, tokens,
// heads * width]. The bias is [period, heads, tokens, tokens], and repeats through the batch. The
// scores are never kept: the gradient computes them again.
struct Attention {
  static constexpr std::string_view kName = "attention";
  float scale = 1;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
  void Differentiate(GradientBuilder& builder) const;
};

// dy, qkv, [bias] -> dqkv, [dbias], which is [batch, heads, tokens, tokens]
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";
  float scale = 1;

  static absl::StatusOr<Types> Infer(TypesView inputs);
  static int64_t Flops(TypesView inputs, TypesView outputs);
};

}  // namespace lockstep::ops
