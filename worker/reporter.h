#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "lockstep/v1/cluster.pb.h"
#include "train/observer.h"

namespace lockstep::worker {

// A trainer's voice. It writes reports from a thread of its own, so that a slow worker never holds
// up a step, and several a second, so that the worker can tell a slow step from a frozen process.
// Checkpoints are written on another.
class Reporter : public train::Observer {
 public:
  Reporter(const Descriptor& channel, Path folder);

  // What follows is of this task's generation. Only rank 0 speaks for the job.
  void Enter(const v1::Task& task);
  // Before any checkpoint. The model must last.
  void SetModel(const model::Program& model) { model_ = &model; }

  void OnProgress(const v1::Progress& progress) override;
  void OnEvent(const v1::JobEvent& event) override;
  void OnCheckpoint(train::Checkpoint checkpoint) override;
  void OnCurve(const v1::Curve& curve) override;
  void OnWorkerStats(const v1::WorkerStats& worker_stats) override;
  void OnDetails(const v1::JobDetails& details) override;
  void OnTrace(const v1::Profile& profile, const std::string& json) override;

  void Send(v1::TaskReport report);
  // Returns whether no checkpoint is being written any more.
  bool AwaitStore();
  // Follows any checkpoint that is still being written.
  void SendOutcome(v1::Outcome outcome, const absl::Status& cause = absl::OkStatus());
  void SendDisagreement(const v1::Disagreement& disagreement);

 private:
  void Write(const std::stop_token& stop);
  void Store(const train::Checkpoint& checkpoint);

  const Descriptor& channel_;
  const Path folder_;
  const model::Program* model_ = nullptr;

  std::mutex mutex_;
  std::condition_variable_any news_;
  int64_t generation_ = 0;
  int rank_ = 0;
  int64_t trace_serial_ = 0;
  v1::Progress latest_;
  std::deque<v1::TaskReport> unsent_;

  std::jthread writer_;
  std::future<void> storing_;
};

}  // namespace lockstep::worker
