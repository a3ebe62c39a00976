#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ops/core/backend.h"

namespace lockstep::ops {

// The middle of Muon's step, for one matrix after another: five Newton-Schulz iterations in fp32,
// and a scale that makes the result about as large as AdamW's direction.
class Orthogonaliser {
 public:
  // Rows and columns.
  using Size = std::pair<int64_t, int64_t>;

  static absl::StatusOr<Orthogonaliser> Create(Backend& backend, const std::vector<Size>& sizes);

  // Where the launches find their matrix, and leave it.
  Address matrix() const { return memory_->address(); }
  void Append(Size size, Branch& branch) const;

 private:
  // Parts of the memory.
  enum Slot : uint8_t { kMatrix, kProduct, kGram, kSquare, kWorkspace, kEnd };

  struct Step {
    std::shared_ptr<const Kernel> kernel;
    std::vector<Slot> inputs;
    Slot output;
  };

  absl::Status Compile(Backend& backend, Size size);

  std::map<Size, std::vector<Step>> steps_;
  // The bytes of each slot, and in the end where each starts.
  std::vector<int64_t> offsets_ = std::vector<int64_t>(kEnd + 1);
  std::unique_ptr<Buffer> memory_;
};

}  // namespace lockstep::ops
