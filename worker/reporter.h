#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "base/file.h"
#include "lockstep/v1/cluster.pb.h"
#include "train/loop.h"

namespace lockstep::worker {

// A trainer's voice. It writes from a thread of its own, so that a slow worker never holds up a
// step, and at least once a second, so that the worker can tell a slow step from a frozen process.
class Reporter : public train::Observer {
 public:
  explicit Reporter(Descriptor channel);

  void OnProgress(const v1::Progress& progress) override;
  void OnEvent(const v1::JobEvent& event) override;
  void Note(const std::string& text);

  // Sends the outcome, and all that came before it.
  void Finish(const absl::Status& status);

 private:
  void Write();

  const Descriptor channel_;
  std::mutex mutex_;
  std::condition_variable news_;
  v1::TaskReport unsent_;
  int64_t events_ = 0;
  std::jthread writer_;
};

}  // namespace lockstep::worker
