#pragma once

#include <memory>
#include <vector>

#include "ops/core/op.h"

namespace lockstep::ops {

// inputs -> outputs: a chain of operators that runs a block of rows at a time, so that what lies
// between them stays in a CPU's cache or a GPU's registers. It is still rounded to its type.
struct Fused {
  static constexpr std::string_view kName = "fused";

  // For a CPU, the first axis of each operand is a multiple of `rows`, or else is 1 and serves
  // every row. For a GPU the operands keep their shapes, and each link has a RowForm.
  struct Link {
    Op op;
    Signature types;
    // The chain's inputs are numbered first, and then each link's results.
    std::vector<size_t> inputs;
  };

  struct Chain {
    int64_t rows;
    std::vector<Link> links;
    // Which of those results are kept, and under what types.
    std::vector<size_t> outputs;
    Types output_types;
  };

  std::shared_ptr<const Chain> chain;

  absl::StatusOr<Types> Infer(TypesView /*inputs*/) const { return chain->output_types; }
};

}  // namespace lockstep::ops
