#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// How long a command waits for a job to write its checkpoint and pause.
inline constexpr std::chrono::minutes kLongestSave(10);
// With more for a large one, whose state may go at as little as 10 MB/s.
inline std::chrono::minutes LongestSave(const v1::Job& job) {
  return kLongestSave + std::chrono::minutes(job.progress().planned_bytes() / 600'000'000);
}

// Shows a job's events and a progress bar, keeping `job` up to date.
class Follower {
 public:
  // `on_poll` is called after each update, and at least once a second. Its error ends Run.
  Follower(v1::Job& job, std::function<absl::Status()> on_poll)
      : job_(job), on_poll_(std::move(on_poll)) {}

  // Until the job has ended, or has paused for its max_seconds or, if `any_pause`, for any reason.
  // A lost coordinator gets a minute to come back. Another call goes on where this one left off.
  absl::Status Run(const rpc::CoordinatorClient& client, bool any_pause = false);

 private:
  v1::Job& job_;
  std::function<absl::Status()> on_poll_;
  int64_t shown_events_ = 0;
};

}  // namespace lockstep::cli
