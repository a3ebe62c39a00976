#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::coordinator {

// The streaming calls that are being served. Each holds a thread, and gRPC would wait for ever for
// a client that stays connected but neither reads nor writes. Thread-safe.
class Streams {
 public:
  static constexpr size_t kMaxOpen = 10'000;

  explicit Streams(Duration timeout, size_t max_open = kMaxOpen)
      : timeout_(timeout), max_open_(max_open) {}

  // Runs `body`, which calls its argument after each message. `cancel` is called if it stalls.
  using Moved = std::function<void()>;
  absl::Status Serve(const std::function<void()>& cancel,
                     const std::function<absl::Status(const Moved&)>& body);

  void CancelStalled();

 private:
  struct Stream {
    std::function<void()> cancel;
    Instant moved_at;
    bool stalled = false;
  };

  const Duration timeout_;
  const size_t max_open_;
  std::mutex mutex_;
  std::list<Stream> open_;
};

}  // namespace lockstep::coordinator
