#include "worker/task_feed.h"

#include <sys/socket.h>

#include <utility>

#include "worker/frames.h"

namespace lockstep::worker {

TaskFeed::TaskFeed(const Descriptor& channel, std::string received, v1::Task first)
    : channel_(channel),
      task_(std::move(first)),
      reader_([this, received = std::move(received)] { Read(received); }) {}

TaskFeed::~TaskFeed() { shutdown(channel_.get(), SHUT_RD); }

void TaskFeed::Read(std::string received) {
  for (bool open = true; open;) {
    v1::Task task;
    open = ReadFrame(channel_, received, task);
    const std::scoped_lock lock(mutex_);
    closed_ = !open;
    task_ = std::move(task);
    std::exchange(stop_, {}).request_stop();
    changed_.notify_all();
  }
}

std::optional<TaskFeed::Turn> TaskFeed::After(int64_t generation) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || task_.generation() > generation; });
  if (closed_) return std::nullopt;
  return Turn{task_, stop_.get_token()};
}

bool TaskFeed::IsSupersededWithin(int64_t generation, Duration timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout,
                           [&] { return closed_ || task_.generation() > generation; });
}

}  // namespace lockstep::worker
