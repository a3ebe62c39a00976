#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "lockstep/v1/parameter_server.pb.h"
#include "ops/optim/optimizer.h"

namespace lockstep::server {

// One worker's sums for a step: one for each of ops::Subtrees(shards, shard_range).
struct GradientPush {
  int64_t shards = 0;
  Range shard_range;
  std::vector<std::unique_ptr<ops::Buffer>> sums;
};

// A server's part of a job's state, with its optimizer. It takes each step once, in any order. Not
// thread-safe.
class Slice {
 public:
  // The back end's memory must be the host's. A slice that `keeps_previous` keeps the state from
  // before its latest step, so that the step can be taken again for another slice that missed it.
  static absl::StatusOr<std::unique_ptr<Slice>> Create(
      ops::Backend& backend, const ops::Update& update, const v1::Load& start, bool keeps_previous,
      std::optional<ops::MovingAverage::Settings> averaging);

  const ops::StateSegments& segments() const { return segments_; }
  ops::FlatBuffer state() const { return {state_->address(), layout_}; }
  std::optional<ops::FlatBuffer> previous_state() const;
  std::span<const ops::FlatBuffer> moments() const { return optimizer_->moments(); }

  v1::SliceVersion version() const;
  int64_t complete() const { return complete_; }
  bool HasApplied(int64_t step) const { return step < complete_ || beyond_.contains(step); }

  // Takes a step whose sums are all there. They must cover each shard once, and are overwritten.
  absl::Status Step(const v1::Push& push, std::span<const GradientPush* const> pushes,
                    const ops::GradientScaling& scaling = {});

  // The same in two halves, for a rule that needs the norm. The squares stay until the next AddUp.
  absl::Status AddUp(std::span<const GradientPush* const> pushes);
  std::span<const std::byte> squares() const;
  absl::Status StepWithSum(const v1::Push& push, const ops::GradientScaling& scaling);

  // Of the latest step's gradient, while its pushes are as it left them.
  double SquaredNorm() const;

 private:
  Slice() = default;

  absl::Status Run(ops::Program program) const;

  ops::Backend* backend_ = nullptr;
  ops::StateSegments segments_;
  ops::FlatLayout layout_;
  std::unique_ptr<ops::Buffer> state_;
  std::optional<ops::Optimizer> optimizer_;
  bool keeps_previous_ = false;
  std::vector<std::byte> previous_;
  // The step's sum, in one part or two.
  std::vector<ops::Address> parts_;
  std::optional<ops::TreeAdder> adder_;

  int64_t first_step_ = 0;
  int64_t complete_ = 0;
  std::set<int64_t> beyond_;
  int64_t updates_ = 0;
};

}  // namespace lockstep::server
