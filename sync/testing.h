#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "sync/rendezvous.h"

namespace lockstep::sync {

// Where the ranks of one group meet.
struct RendezvousRoom {
  std::mutex mutex;
  std::condition_variable_any changed;
  std::map<int, std::map<int, std::string>> notes_by_round;
};

// For ranks that are threads.
class LocalRendezvous : public Rendezvous {
 public:
  LocalRendezvous(std::shared_ptr<RendezvousRoom> room, RendezvousInfo me)
      : room_(std::move(room)), me_(std::move(me)) {}

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& note) override {
    std::unique_lock lock(room_->mutex);
    std::map<int, std::string>& notes = room_->notes_by_round[round_++];
    notes[me_.rank] = note;
    room_->changed.notify_all();
    if (!room_->changed.wait(lock, me_.stop, [&] { return std::ssize(notes) == me_.size; })) {
      return absl::AbortedError("stopped");
    }
    const auto values = std::views::values(notes);
    return std::vector(values.begin(), values.end());
  }

  absl::Status CheckReachable() override { return absl::OkStatus(); }

 private:
  std::shared_ptr<RendezvousRoom> room_;
  RendezvousInfo me_;
  int round_ = 0;
};

}  // namespace lockstep::sync
