#pragma once

#include <optional>

#include "ops/core/op.h"

namespace lockstep::ops {

// How an operator fits into a GPU's fused kernel, which walks [rows, width] and holds a row in
// registers. An element-wise operator may also work on one number for each row.
struct RowForm {
  // Of one kernel.
  static constexpr size_t kMaxLinks = 32;
  static constexpr size_t kMaxInputs = 8;
  static constexpr size_t kMaxOutputs = 6;

  // How many elements the operator visits.
  int64_t elements = 0;
  // Of its rows, or 0 if it is element-wise.
  int64_t width = 0;
  // So many of its first inputs may come from earlier links, and of its first outputs go to later
  // ones.
  size_t open_inputs = 1;
  size_t open_outputs = 1;
};

// Nothing if it cannot be a link.
std::optional<RowForm> RowFormOf(const Op& op, const Signature& types);

}  // namespace lockstep::ops
