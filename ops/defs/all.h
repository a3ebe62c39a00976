#pragma once

#include <absl/log/absl_check.h>

#include "ops/core/op.h"
#include "ops/defs/attention.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/conv.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/fused.h"
#include "ops/defs/gate.h"
#include "ops/defs/indexing.h"
#include "ops/defs/integer.h"
#include "ops/defs/layer_norm.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/defs/pool.h"
#include "ops/defs/random.h"
#include "ops/defs/rotary.h"
#include "ops/defs/softmax.h"
#include "ops/defs/strided_copy.h"
#include "ops/optim/update.h"

namespace lockstep::ops {

template <class First, class... Rest, class Visitor>
auto VisitAmong(const Op& op, const Visitor& visitor) {
  if constexpr (sizeof...(Rest) > 0) {
    if (!op.Is<First>()) return VisitAmong<Rest...>(op, visitor);
  }
  ABSL_CHECK(op.Is<First>()) << op.name() << " has no kernel";
  return visitor(*op.As<First>());
}

// Calls visitor(attributes) for any operator that has a kernel. Back ends visit through this, so
// one that lacks a kernel does not build.
template <class Visitor>
auto Visit(const Op& op, const Visitor& visitor) {
  return VisitAmong<Add, Attention, AttentionGrad, BatchNorm, BatchNormEval, BatchNormGrad,
                    BiasGrad, Binary, Broadcast, Cast, Clip, Constant, Conv2d, Conv2dInputGrad,
                    Conv2dWeightGrad, Convert, CrossEntropy, Dropout, Fused, Gate, GateGrad, Gather,
                    IntegerBinary, LayerNorm, LayerNormGrad, Linear, LinearCrossEntropy,
                    LinearInputGrad, LinearWeightGrad, MatMul, MaxPool2d, MaxPool2dGrad, Reduce,
                    Relu, ReluGrad, Rotary, Scan, ScatterAdd, Score, Softmax, SoftmaxGrad, Sort,
                    SparseMatMul, SquareBlocks, StridedCopy, TrustRatio, TrustSquares, Unary,
                    UnaryGrad, Uniform, Unscale, Update>(op, visitor);
}

}  // namespace lockstep::ops
