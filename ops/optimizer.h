#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/backend.h"
#include "ops/sum_tree.h"

namespace lockstep::ops {

// Writes the stages that add partial sums in the tree's order.
class TreeAdder {
 public:
  // Each partial sum has `floats` numbers.
  static absl::StatusOr<TreeAdder> Create(Backend& backend, int64_t floats);

  // Appends stages to `program` that merge siblings in `sums` until none are left, or until
  // `stop_at` sums are.
  void Append(int64_t shards, std::vector<PartialSum>& sums, std::span<const Address> buffers,
              size_t stop_at, Program& program) const;

 private:
  explicit TreeAdder(std::unique_ptr<Kernel> add) : add_(std::move(add)) {}

  std::unique_ptr<Kernel> add_;
};

// Neighbouring weights with one learning rate and one decay. It starts where the one before ends.
struct ParameterRun {
  int64_t end;
  // Multiplies the step's learning rate.
  double rate_factor;
  double weight_decay;
};

// Owns the moments for a state, or for a slice of one, and writes the stages that end a step.
// Trainers and parameter servers both use it, which is why they agree to the bit.
class Optimizer {
 public:
  // Runs, if there are any, cover the parameters, and end on multiples of kAlignment bytes.
  static absl::StatusOr<Optimizer> Create(Backend& backend, const Update& update, Address state,
                                          std::span<const ParameterRun> runs = {});

  // Each has a number for every parameter.
  std::span<const Address> moments() const { return std::span(outputs_).subspan(1); }

  // Sets the numbers for the next run of those stages, which follows `updates` earlier ones.
  absl::Status Prepare(double learning_rate, int64_t updates, float gradient_scale = 1) const;

  // Appends stages that finish the sum, clip it and update the state. `sums` must cover every
  // shard. Returns where they leave the sum, in one part or two.
  std::vector<Address> Append(int64_t shards, std::vector<PartialSum> sums,
                              std::span<const Address> buffers, Program& program) const;

  // A slice of a clipped job takes its step in two halves, since the norm is of all slices. The
  // first finishes the sum, returns where it is, and leaves its squares(). The second uses the
  // gradient scale given to Prepare.
  Address AppendSquares(int64_t shards, std::vector<PartialSum> sums,
                        std::span<const Address> buffers, Program& program) const;
  void AppendUpdate(std::span<const Address> parts, Program& program) const;
  Address squares() const { return squares_; }

 private:
  // One launch of the update.
  struct Part {
    int64_t begin;
    // Which of settings_.
    int64_t setting;
    // For a sum that comes in one part, and in two.
    std::vector<std::unique_ptr<Kernel>> kernels;
  };

  Optimizer(Backend& backend, const UpdateRule& rule, TreeAdder adder)
      : backend_(&backend), rule_(rule), adder_(std::move(adder)) {}

  absl::Status AddPart(const StateSegments& whole, Range floats, const ParameterRun& run);
  Address ScalarsOf(int64_t setting) const { return memory_->address() + setting * kAlignment; }

  Backend* backend_;
  UpdateRule rule_;
  TreeAdder adder_;
  // The scalars, each kind of moment, and the squares.
  std::unique_ptr<Buffer> memory_;
  std::vector<Address> outputs_;
  Address squares_;
  // The different rate factors and decays. Each has scalars of its own.
  std::vector<std::pair<double, double>> settings_;
  std::vector<Part> parts_;
  // Null without clipping, or without parameters.
  std::unique_ptr<Kernel> square_;
  std::unique_ptr<Kernel> clip_;
};

}  // namespace lockstep::ops
