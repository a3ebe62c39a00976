#pragma once

#include "base/math.h"
#include "ops/declare.h"
#include "ops/update_math.h"

namespace lockstep::ops {

// scalars, sum, [other half of the sum] -> state, [first moments], [second moments]
//
// Takes one step: the outputs are read and then overwritten. Given both halves of the root of the
// sum tree it adds them itself, which saves a pass over memory.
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

// The scalars of the update that follows `step` earlier ones.
UpdateScalars ScalarsFor(const UpdateRule& rule, double learning_rate, int64_t step);

// The part of `whole` that lies in `range`.
StateSegments Slice(const StateSegments& whole, Range range);

}  // namespace lockstep::ops
