#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/v1/profile.pb.h"
#include "sync/exchange.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// Takes a trace in one generation. All its workers turn their tracers on and off at the same
// sync points, and then send their spans to rank 0 over the exchange.
class Profiler {
 public:
  struct Trace {
    std::string json;
    v1::Profile profile;
  };

  // For a generation that has `steps` still to take. `names` are as in a Task.
  Profiler(const std::optional<v1::TraceOrder>& order, Range steps, const RankInfo& rank_info,
           sync::Exchange* exchange, const std::vector<std::string>& names);
  Profiler(const Profiler&) = delete;
  ~Profiler();

  // The next number after `steps` at which it needs a sync point.
  int64_t NextSyncPoint(int64_t steps) const;
  // Every worker calls it at every sync point. Rank 0 gets the trace at one of them.
  absl::StatusOr<std::optional<Trace>> AtSyncPoint(int64_t steps, bool last);

 private:
  absl::Status Start();
  absl::StatusOr<bool> IsAnyFull() const;
  absl::StatusOr<std::vector<int64_t>> ClockOffsets() const;
  absl::StatusOr<std::vector<v1::TracePart>> Collect() const;

  const RankInfo rank_info_;
  sync::Exchange* const exchange_;
  const std::vector<std::string>& names_;
  Range window_;
  // It has no set end, and so goes on from one generation to the next.
  bool open_ended_ = false;
  bool pending_;
};

}  // namespace lockstep::train
