#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "lockstep/v1/cluster.pb.h"
#include "train/observer.h"

namespace lockstep::worker {

// Sends a trainer's reports to its worker. It has a thread of its own, so that a slow worker never
// holds up a step, and writes several a second, so that the worker can tell a slow step from a
// frozen process.
class Reporter : public train::Observer {
 public:
  Reporter(const Descriptor& channel, Path folder);

  // What follows is of this task's generation. Only rank 0 speaks for the job.
  void Enter(const v1::Task& task);

  void OnProgress(const v1::Progress& progress) override;
  void OnEvent(const v1::JobEvent& event) override;
  Path checkpoint_folder() const override { return folder_; }
  void OnCheckpoint(const absl::StatusOr<v1::Checkpoint>& listing) override;
  void OnCurve(const v1::Curve& curve) override;
  void OnWorkerStats(const v1::WorkerStats& worker_stats) override;
  void OnDetails(const v1::JobDetails& details) override;
  void OnTrace(const v1::Profile& profile, const std::string& json) override;

  void Send(v1::TaskReport report);
  void SendOutcome(v1::Outcome outcome, const absl::Status& cause = absl::OkStatus());
  void SendDisagreement(const v1::Disagreement& disagreement);

 private:
  void Write(const std::stop_token& stop);

  const Descriptor& channel_;
  const Path folder_;

  std::mutex mutex_;
  std::condition_variable_any news_;
  int64_t generation_ = 0;
  int rank_ = 0;
  int64_t trace_serial_ = 0;
  v1::Progress latest_;
  std::deque<v1::TaskReport> unsent_;

  std::jthread writer_;
};

}  // namespace lockstep::worker
