#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/process.h"
#include "worker/output_log.h"
#include "worker/uploader.h"

namespace lockstep::worker {

// This worker's part in one job, through all of its generations: the trainer process, its folder
// and its uploader. Destroying this kills the trainer and removes its files.
class TaskRun {
 public:
  // `orders` lacks only its folder. `wake_up` rings when Advance has something to do.
  TaskRun(v1::TrainerOrders orders, const rpc::CoordinatorClient& coordinator,
          const WakeUp& wake_up);

  const v1::Task& task() const { return orders_.task(); }
  const v1::Progress& progress() const { return progress_; }
  v1::WorkerStats TakeWorkerStats() { return std::exchange(worker_stats_, {}); }
  // 0 if there is none.
  pid_t trainer_id() const { return trainer_ ? trainer_->pid() : 0; }
  // Readable when Advance has something to do. May be null.
  const Descriptor* channel() const { return trainer_ ? &trainer_->channel() : nullptr; }

  // Does what is due, without waiting. `task` is the latest, and has the same ticket.
  void Advance(const v1::Task& task);

 private:
  absl::Status Launch();
  void Listen();
  // Into the worker's log and the job's.
  void LogToJob(const std::string& text);
  void ForwardOutput(bool last);
  void HandleReport(v1::TaskReport report);
  void End(v1::Outcome outcome, std::string_view cause);

  v1::TrainerOrders orders_;
  absl::StatusOr<TemporaryFolder> folder_ = TemporaryFolder::Create();
  Uploader uploader_;
  std::unique_ptr<ChildProcess> trainer_;
  bool ended_ = false;
  bool retired_ = false;

  std::string received_;
  Instant last_listened_;
  Instant last_heard_;
  // The trainer's, which may be behind the task's.
  int64_t generation_ = 0;
  v1::Progress progress_;
  v1::WorkerStats worker_stats_;
  OutputLog output_;
};

}  // namespace lockstep::worker
