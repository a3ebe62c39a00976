#pragma once

#include <utility>

#include "base/clock.h"
#include "lockstep/v1/cluster.pb.h"
#include "sync/exchange.h"

namespace lockstep::train {

// Times one worker's steps. On a device with a queue, a step seems to take as long as the host
// needs to get it queued, which is right on average.
class StepMeter {
 public:
  // Before an interval of steps. The exchange may be null.
  void Start(sync::Exchange* exchange);
  // After each of them, which is counted from 0.
  void Lap(int64_t step, int64_t samples, Duration data_wait);
  void NoteStaleness(int64_t steps) { worker_stats_.add_staleness(static_cast<int32_t>(steps)); }

  v1::WorkerStats TakeWorkerStats() { return std::exchange(worker_stats_, {}); }
  // Over about the last ten seconds.
  v1::StepTimes Means() const;

 private:
  sync::Exchange* exchange_ = nullptr;
  Instant mark_;
  v1::WorkerStats worker_stats_;
  bool warm_ = false;
  // Exponentially decaying sums.
  double steps_ = 0;
  double samples_ = 0;
  double data_wait_ = 0;
  double compute_ = 0;
  double communication_ = 0;
};

}  // namespace lockstep::train
