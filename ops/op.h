#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "ops/attention.h"
#include "ops/batch_norm.h"
#include "ops/broadcast.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/formats.h"
#include "ops/layer_norm.h"
#include "ops/linear.h"
#include "ops/loss.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/softmax.h"
#include "ops/update.h"

namespace lockstep::ops {

// Every operator. Back ends visit this, so one that lacks a kernel does not compile.
using Op = std::variant<Add, Attention, AttentionGrad, BatchNorm, BatchNormEval, BatchNormGrad,
                        BiasGrad, Binary, Blend, Cast, Clip, Constant, Conv2d, Conv2dInputGrad,
                        Conv2dWeightGrad, CrossEntropy, Dropout, LayerNorm, LayerNormGrad, Linear,
                        LinearInputGrad, LinearWeightGrad, MatMul, MaxPool2d, MaxPool2dGrad,
                        Rearrange, Reduce, Relu, ReluGrad, Reshape, Score, Softmax, SoftmaxGrad,
                        Spread, SquareBlocks, Unary, UnaryGrad, Unscale, Update>;

// The operands of one use of an operator.
struct Signature {
  Types inputs;
  Types outputs;
};

std::string_view NameOf(const Op& op);

absl::StatusOr<Signature> SignatureOf(const Op& op, Types inputs);

int64_t FlopsOf(const Op& op, const Signature& signature);

bool RunsInPlace(const Op& op, const Signature& signature);
// Whether its output is its input's very bytes, so that it needs no kernel.
bool IsView(const Op& op, const Signature& signature);

// The same shapes, with fp32 for every other type of float.
Signature Widened(Signature signature);
// What a product rounds this input to, beyond its type.
std::optional<Format> FactorFormat(const Op& op, const Signature& signature, size_t input);

// Makes `op` apply a ReLU to its first output, if it can.
bool AbsorbRelu(Op& op);

// Adds the nodes of `op`'s gradient. False if it has none.
bool Differentiate(const Op& op, GradientBuilder& builder);

}  // namespace lockstep::ops
