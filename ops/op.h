#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/formats.h"
#include "ops/linear.h"
#include "ops/loss.h"
#include "ops/pool.h"
#include "ops/update.h"

namespace lockstep::ops {

// Every operator. Back ends visit this, so one that lacks a kernel does not compile.
using Op =
    std::variant<Add, BatchNorm, BatchNormEval, BatchNormGrad, BiasGrad, Cast, Clip, Conv2d,
                 Conv2dInputGrad, Conv2dWeightGrad, CrossEntropy, Dropout, GlobalAverage,
                 GlobalAverageGrad, Linear, LinearInputGrad, LinearWeightGrad, MaxPool2d,
                 MaxPool2dGrad, Relu, ReluGrad, Reshape, Score, SquareBlocks, Unscale, Update>;

// The operands of one use of an operator.
struct Signature {
  Types inputs;
  Types outputs;
};

std::string_view NameOf(const Op& op);

absl::StatusOr<Signature> SignatureOf(const Op& op, Types inputs);

int64_t FlopsOf(const Op& op, const Signature& signature);

bool RunsInPlace(const Op& op);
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
