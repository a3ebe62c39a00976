#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/clock.h"
#include "rpc/channel.h"

namespace lockstep::rpc {

// A call that lasts as long as it makes progress. It is cancelled if it stalls, or on request.
class LongCall {
 public:
  LongCall(Duration timeout, const std::function<bool()>& stop, const std::string& authorization)
      : timeout_(timeout), watchdog_([this, &stop](const std::stop_token& done) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any sleeper;
          while (!sleeper.wait_for(lock, done, std::chrono::milliseconds(50),
                                   [&] { return done.stop_requested(); })) {
            stopped_ = stop();
            if (stopped_ || Now() > deadline_.load()) return context.TryCancel();
          }
        }) {
    AttachToken(context, authorization);
  }

  void MadeProgress() { deadline_ = Now() + timeout_; }
  // Until the next progress, the time is the caller's.
  void Suspend() { deadline_ = Instant::max(); }

  absl::Status Outcome(const grpc::Status& status) const {
    if (status.error_code() != grpc::CANCELLED) return FromGrpc(status);
    return stopped_ ? absl::CancelledError("stopped") : absl::DeadlineExceededError("stalled");
  }

  grpc::ClientContext context;

 private:
  const Duration timeout_;
  std::atomic<Instant> deadline_ = Now() + timeout_;
  std::atomic<bool> stopped_ = false;
  std::jthread watchdog_;
};

}  // namespace lockstep::rpc
