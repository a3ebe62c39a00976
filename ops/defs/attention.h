#pragma once

#include <string_view>

#include "ops/core/declare.h"
#include "ops/defs/attention_math.h"
#include "ops/defs/elementwise.h"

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

// A promise about the spans: they describe up to `count` sequences that lie end to end from the
// first token on. What follows is padding, whose results may be any finite numbers.
struct Sequences {
  // Whether scores for each at its longest would take little more room than those of all tokens.
  bool AreDense(int64_t tokens) const {
    return count > 0 && longest * longest <= 4 * tokens * tokens / count;
  }

  int64_t count = 0;
  int64_t longest = 0;
  // Otherwise a token sees all of its sequence.
  bool causal = false;
};

// q, k, v, [bias or spans], [shard info] -> y = dropout(softmax(scale * q k' + bias)) v
//
// q, k and v are [batch, tokens, heads, width], and neighbouring heads of q may share one of k and
// v. Or one input takes their place: [batch, tokens, 3, heads, width], as a linear layer leaves it.
// y is [batch, tokens, heads * width]. The bias is [period, heads or 1, queries or 1, keys], and
// repeats through the batch. A query whose bias is all -infinity gives zeros. The scores are never
// kept: the gradient computes them again.
//
// The spans are int32 [queries, 2]: the first key that each query sees, and the end of those. They
// can describe a causal mask, samples that lie end to end, and a cache that is partly full.
struct Attention {
  static constexpr std::string_view kName = "attention";
  float scale = 1;
  // It has shard info if the probability is not 0.
  Dropout dropout = {{}, 0};
  // If not 0, a query sees only the last so many keys of its span.
  int64_t window = 0;
  Sequences sequences;
  // For GPUs: a second output has a float for each query, in the back end's own layout.
  bool saves = false;
  // For dropout: so many rows of the batch, such as an image's windows, belong to one sample.
  int64_t rows_per_sample = 1;

  AttentionLayout LayoutFor(TypesView inputs) const;
  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
  void Differentiate(GradientBuilder& builder) const;
};

// dy, the inputs of attention, [its two outputs, if it saves] -> dq, dk, dv, [dbias]
//
// The first three are one output if they were one input. dk and dv have as many heads as q, and
// dbias is [batch, heads, queries, keys].
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";
  Attention forward;
  bool wants_bias = true;

  AttentionLayout LayoutFor(TypesView inputs) const;
  absl::StatusOr<Types> Infer(TypesView inputs) const;
  int64_t Flops(TypesView inputs, TypesView outputs) const;
};

}  // namespace lockstep::ops
