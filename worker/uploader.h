#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "base/signals.h"
#include "rpc/coordinator_client.h"

namespace lockstep::worker {

// Carries one task's files and reports between its folder and the coordinator, on a thread of its
// own. What the coordinator cannot take now waits, files on disk, until it is back. Thread-safe.
class Uploader {
 public:
  // It first fetches what the trainer starts from, and then rings `wake_up`. Without a folder it
  // only carries reports.
  Uploader(v1::Task task, Path folder, const rpc::CoordinatorClient& coordinator,
           const WakeUp& wake_up);
  Uploader(const Uploader&) = delete;
  ~Uploader();

  // Nothing until the fetch is over.
  std::optional<absl::Status> fetched();
  // Uploads the files that the report stands for, and then sends it.
  void Post(v1::TaskReport report);

 private:
  // Returns false, and early, if the uploader is closing.
  bool Sleep(Duration pause) const;
  void Work(const std::stop_token& stop);
  // These keep trying until they have an answer, or this is being destroyed.
  absl::Status Retry(const std::function<absl::Status()>& attempt) const;
  absl::Status Fetch();
  absl::Status Upload(const Path& file, std::string& sha256) const;
  void UploadFiles(v1::TaskReport& report) const;
  void UploadWeights(v1::TaskReport& report);
  // Sends all of the report but its outcome, with a note, and takes that out of it.
  void SendAhead(v1::TaskReport& report, const std::string& note);
  void Send(const v1::TaskReport& report) const;

  const v1::Task task_;
  const Path folder_;
  std::atomic<bool> closing_ = false;
  WakeUp on_close_;
  const rpc::CoordinatorClient coordinator_;
  const WakeUp& wake_up_;
  Descriptor held_upload_;
  Descriptor held_base_;

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::optional<absl::Status> fetched_;
  std::deque<v1::TaskReport> unsent_;
  int64_t unsent_events_ = 0;
  int64_t unsent_steps_ = 0;
  int64_t events_ = 0;

  std::jthread thread_;
};

}  // namespace lockstep::worker
