#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/file.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::worker {

// Reads a trainer's tasks from its worker on a thread of its own, so that a new generation
// ends the waits of the one before.
class TaskFeed {
 public:
  struct Turn {
    v1::Task task;
    // Requested once there is a later task.
    std::stop_token stop;
  };

  // `received` is what has been read from the channel already.
  TaskFeed(const Descriptor& channel, std::string received, v1::Task first);
  TaskFeed(const TaskFeed&) = delete;
  ~TaskFeed();

  // The latest, once it is of a later generation. Nothing if the worker has gone.
  std::optional<Turn> After(int64_t generation);
  bool IsSupersededWithin(int64_t generation, Duration timeout);

 private:
  void Read(std::string received);

  const Descriptor& channel_;
  std::mutex mutex_;
  std::condition_variable changed_;
  v1::Task task_;
  std::stop_source stop_;
  bool closed_ = false;
  std::jthread reader_;
};

}  // namespace lockstep::worker
