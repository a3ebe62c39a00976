#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ops/optimizer.h"

namespace lockstep::server {

// One worker's sums for a step: one for each of ops::Subtrees(shards, hand).
struct Delivery {
  int64_t shards = 0;
  Range hand;
  std::vector<std::unique_ptr<ops::Buffer>> sums;
};

// A server's part of a job's state, with its optimizer.
class Slice {
 public:
  static absl::StatusOr<std::unique_ptr<Slice>> Create(const ops::Update& update, int threads);

  // Its memory is the host's, so any threads may allocate, upload and download at once.
  ops::Backend& backend() const { return *backend_; }
  ops::Address state() const { return state_->address(); }
  int64_t bytes() const { return bytes_; }
  int64_t steps() const { return steps_; }

  // Takes the next step. The deliveries are in rank order, and must cover each shard once.
  absl::Status Step(double learning_rate, const std::vector<const Delivery*>& deliveries);

 private:
  Slice() = default;

  std::unique_ptr<ops::Backend> backend_;
  int64_t bytes_ = 0;
  std::unique_ptr<ops::Buffer> state_;
  std::optional<ops::Optimizer> optimizer_;
  int64_t steps_ = 0;
};

}  // namespace lockstep::server
