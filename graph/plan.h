#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/packed_weights.h"
#include "ops/core/backend.h"

namespace lockstep::graph {

// Where each Space starts, for one run of a plan.
struct Memories {
  ops::Address arena;
  ops::Address state;
  ops::Address microbatch;
  ops::Address result;
  ops::Address batch;
  std::span<const ops::Address> base;

  ops::Address At(Place place) const;
};

// A graph with its kernels compiled and every value placed. Many branches can run one plan at once,
// each with memories of its own.
class Plan {
 public:
  // Where a result lies that is handed over, once this many of a branch's launches have run.
  struct HandedResult {
    int64_t launches;
    Place place;
  };

  // `packed` is needed after BypassWeightCasts, and must outlive the plan.
  static absl::StatusOr<Plan> Compile(const Graph& graph, ops::Backend& backend,
                                      PackedWeights* packed = nullptr);

  int64_t arena_bytes() const { return arena_bytes_; }
  // Of all its kernels.
  std::set<std::string_view> Engines() const;

  // How many of a branch's launches have to run before the result is final from this byte on.
  int64_t LaunchesUntil(int64_t result_offset) const;

  // In the order that HandOverResults was given.
  const std::vector<HandedResult>& handed_results() const { return handed_; }

  // The plan must outlive the branch.
  ops::Branch Bind(const Memories& memories) const;

 private:
  struct Step {
    std::unique_ptr<ops::Kernel> kernel;
    std::vector<Place> inputs;
    std::vector<Place> outputs;
    Place workspace;
    // In place of input 1.
    std::optional<ops::Address> packed_weight;
  };

  std::vector<Step> steps_;
  std::vector<HandedResult> handed_;
  int64_t arena_bytes_ = 0;
};

}  // namespace lockstep::graph
