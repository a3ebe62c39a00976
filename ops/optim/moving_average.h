#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "ops/core/backend.h"

namespace lockstep::ops {

// An exponential moving average of some weights, as torch.optim.swa_utils keeps one.
class MovingAverage {
 public:
  struct Settings {
    double decay = 0;
    bool warms_up = false;
  };

  static absl::StatusOr<std::unique_ptr<MovingAverage>> Create(Backend& backend, Settings settings,
                                                               Address weights, int64_t floats);

  Address average() const { return memory_->address() + kAverageOffset; }

  // Sets the numbers for the update that follows `steps` earlier ones.
  absl::Status Prepare(int64_t steps) const;
  void AppendUpdate(Branch& branch) const;
  // Exchanges the weights and their average.
  absl::Status Swap() const;

 private:
  // The two factors come first.
  static constexpr int64_t kAverageOffset = 2 * kAlignment;

  struct Kernels {
    std::unique_ptr<Kernel> scale;
    std::unique_ptr<Kernel> add;
  };

  MovingAverage(Backend& backend, Settings settings, Address weights, int64_t floats)
      : backend_(backend), settings_(settings), weights_(weights), floats_(floats) {}

  Backend& backend_;
  const Settings settings_;
  const Address weights_;
  const int64_t floats_;
  std::unique_ptr<Buffer> memory_;
  // For one piece of the weights.
  std::unique_ptr<Buffer> scratch_;
  // By the size of the piece.
  std::map<int64_t, Kernels> kernels_;
};

}  // namespace lockstep::ops
