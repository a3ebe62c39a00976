#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/worker.pb.h"

namespace lockstep::worker {

// WorkerService.Meet. A rendezvous is forgotten when its last caller leaves. Thread-safe.
class RendezvousHost {
 public:
  absl::StatusOr<std::vector<std::string>> Meet(const v1::MeetRequest& request,
                                                const std::function<bool()>& cancelled);

 private:
  struct Rendezvous {
    int size = 0;
    int callers = 0;
    std::map<int, std::string> notes;
  };

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<std::string, Rendezvous> open_;
};

}  // namespace lockstep::worker
