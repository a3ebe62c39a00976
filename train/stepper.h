#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ops/optimizer.h"
#include "sync/exchange.h"
#include "train/lanes.h"

namespace lockstep::train {

// Takes a job's steps, in order. A worker's shards go through the lanes in waves, and after each
// wave the subtrees that are complete are added, so memory does not grow with the batch.
class Stepper {
 public:
  // Without an exchange, this worker holds the optimizer and sends nothing.
  static absl::StatusOr<std::unique_ptr<Stepper>> Create(const Setup& setup, const Seat& seat,
                                                         const Lanes& lanes,
                                                         sync::Exchange* exchange);

  // Allocates nothing. On a device with a queue, it may return before the step is done.
  absl::Status Step(int64_t step, double learning_rate);

 private:
  struct Wave {
    int64_t lanes;
    std::unique_ptr<ops::Recording> recording;
  };

  // This worker's part in a step with a given number of samples.
  struct Routine {
    int64_t shards;
    Range hand;
    std::vector<Wave> waves;
    std::vector<ops::Address> sums;
  };

  Stepper(const Setup& setup, const Seat& seat, const Lanes& lanes, sync::Exchange* exchange,
          ops::TreeAdder adder);

  absl::StatusOr<Routine> Record(int64_t samples);
  // One that none of `sums` is in, allocating it if there is none.
  absl::StatusOr<int> FreeBuffer(const std::vector<ops::PartialSum>& sums);

  const Setup& setup_;
  const Seat seat_;
  const Lanes& lanes_;
  sync::Exchange* exchange_;
  ops::TreeAdder adder_;
  std::optional<ops::Optimizer> optimizer_;
  std::vector<std::unique_ptr<ops::Buffer>> buffers_;
  std::vector<ops::Address> addresses_;
  std::map<int64_t, Routine> routines_;
  data::Loader loader_;
};

}  // namespace lockstep::train
