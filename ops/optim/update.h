#pragma once

#include "base/math.h"
#include "ops/core/declare.h"
#include "ops/optim/loss_scale.h"
#include "ops/optim/update_math.h"

namespace lockstep::ops {

// scalars, sum, [other half of the sum] -> state, [first moments], [second moments]
//
// Takes one step: the outputs are read and then overwritten. Given both halves of the root of the
// sum tree it adds them itself, which saves a pass over memory. If any of its segments is
// packed, all is, and the sum may be too.
struct Update {
  static constexpr std::string_view kName = "update";
  UpdateRule rule;
  StateSegments segments;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
};

// gradient -> the sum of the squares of each kNormBlock of it
struct SquareBlocks {
  static constexpr std::string_view kName = "square_blocks";

  absl::StatusOr<Types> Infer(TypesView inputs) const;
};

// squares -> scalars
//
// Sets the gradient_scale of an update's scalars, and leaves the others.
struct Clip {
  static constexpr std::string_view kName = "clip";
  float norm;

  absl::StatusOr<Types> Infer(TypesView inputs) const;
};

// squares, loss scaler, step hyperparameters -> scalars, the next loss scaler
//
// Takes the place of Clip when the loss is scaled.
struct Unscale {
  static constexpr std::string_view kName = "unscale";
  UpdateRule rule;

  static absl::StatusOr<Types> Infer(TypesView /*inputs*/) {
    return Types{{{kUpdateScalarWords}}, {{kLossScalerWords}}};
  }
};

// scalars, weights, first moments, second moments, sum, [other half of the sum] -> [2, blocks]
//
// For one of LAMB's tensors: the sums of the squares of each kNormBlock of its weights, and then of
// the direction that its next update will have.
struct TrustSquares {
  static constexpr std::string_view kName = "trust_squares";
  UpdateRule rule;

  static absl::StatusOr<Types> Infer(TypesView inputs) {
    return Types{{{2, CeilDiv(inputs[1].elements(), kNormBlock)}}};
  }
};

// those squares, scalars -> the scalars of that tensor's update
struct TrustRatio {
  static constexpr std::string_view kName = "trust_ratio";

  static absl::StatusOr<Types> Infer(TypesView inputs) { return Types{inputs[1]}; }
};

// The part of `whole` that lies in `range`.
StateSegments Slice(const StateSegments& whole, Range range);

}  // namespace lockstep::ops
