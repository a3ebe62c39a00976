#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/process.h"
#include "rpc/coordinator_client.h"

namespace lockstep::worker {

// One task on this worker, from fetching its inputs to the coordinator's having its outcome. What
// the coordinator cannot be told now is kept, and told when it is back. Destroying this kills the
// trainer and removes its files.
class TaskRun {
 public:
  // `orders` lacks only its folder.
  TaskRun(v1::TrainerOrders orders, const rpc::CoordinatorClient& coordinator);

  const v1::Task& task() const { return orders_.task(); }
  const v1::Progress& progress() const { return progress_; }
  // Whether nothing is left to do.
  bool done() const { return done_; }

  // Does what is due, waiting up to `timeout` for the trainer to speak.
  void Advance(Duration timeout);
  // For a task that has been taken away: passes on a failure that the trainer has already reported.
  void Abandon();

 private:
  bool has_outcome() const { return unsent_.outcome() != v1::OUTCOME_UNSPECIFIED; }

  absl::Status Launch();
  void Listen(Duration timeout);
  void Absorb(const v1::TaskReport& report);
  void End(v1::Outcome outcome, std::string_view cause);
  absl::Status Deliver();

  v1::TrainerOrders orders_;
  const rpc::CoordinatorClient& coordinator_;
  std::optional<TemporaryFolder> folder_;
  std::unique_ptr<ChildProcess> trainer_;
  std::string received_;
  Instant last_heard_;
  v1::Progress progress_;
  v1::TaskReport unsent_;
  bool done_ = false;
};

}  // namespace lockstep::worker
