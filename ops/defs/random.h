#pragma once

#include "ops/core/declare.h"

namespace lockstep::ops {

// shard info -> [samples, count], uniform in [0, 1)
//
// A sample's row is the start of RandomStream(seed, stream, step, its position in the batch).
struct Uniform {
  static constexpr std::string_view kName = "uniform";
  Shape shape;
  uint32_t stream = 0;
  // Every shard of a batch then gets the same numbers.
  bool shared = false;

  absl::StatusOr<Types> Infer(TypesView /*inputs*/) const { return Types{{shape}}; }
};

}  // namespace lockstep::ops
