#pragma once

#include "job/recipe.h"

// How the workers of a completed job share its sums and its optimizer.
namespace lockstep::job {

// From this many trained weights on, a job adds its shards in a chain unless it says otherwise.
inline constexpr int64_t kChainFrom = 90'000'000;

// Each shard then counts in the sum just as it was computed.
inline bool SumsExactly(const v1::JobSpec& spec) {
  return !IsAsynchronous(spec) && spec.sync().compression().kind() == "none" &&
         !PrecisionOf(spec).fp8;
}

inline bool AddsInAChain(const v1::JobSpec& spec, int64_t trained_weights) {
  if (spec.sync().has_order()) return spec.sync().order() == "chain";
  return trained_weights >= kChainFrom && SumsExactly(spec);
}

inline bool SlicesOptimizer(const v1::JobSpec& spec) { return spec.sync().zero() == 1; }

}  // namespace lockstep::job
