#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "lockstep/v1/feed.pb.h"

namespace lockstep::coordinator {

// Passes trainers' requests for samples to the process that draws them, and its answers back.
// Either side may ask again after any loss. Thread-safe.
class FeedRelay {
 public:
  // Nothing if no answer has come by the deadline.
  absl::StatusOr<std::optional<v1::Drawn>> Draw(const std::string& job, const v1::Draw& draw,
                                                Instant deadline);
  v1::ServeSamplesResponse Serve(const v1::ServeSamplesRequest& request, Instant deadline);

  // The jobs whose trainers have asked for `timeout` with no sign of their feed. It forgets those,
  // and requests that nobody waits for any more.
  std::vector<std::string> TakeStarved(Instant now, Duration timeout);

 private:
  struct Request {
    int64_t number = 0;
    v1::Draw draw;
    Instant last_asked;
    std::optional<v1::Drawn> answer;
  };

  struct Queue {
    // By their bytes.
    std::map<std::string, Request> requests;
    Instant last_served = Now();
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Queue> jobs_;
  // An answer from before a restart must not fit a new request.
  int64_t next_number_ = static_cast<int64_t>(UnixSeconds() * 1e6);
};

}  // namespace lockstep::coordinator
