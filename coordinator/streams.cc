#include "coordinator/streams.h"

#include <cmath>
#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace lockstep::coordinator {

absl::Status Streams::Serve(const std::function<void()>& cancel,
                            const std::function<absl::Status(const Moved&)>& body) {
  std::unique_lock lock(mutex_);
  if (open_.size() == max_open_) {
    return absl::ResourceExhaustedError(absl::StrCat("the coordinator is at its limit of ",
                                                     WithCommas(static_cast<int64_t>(max_open_)),
                                                     " watches and transfers"));
  }
  const auto stream = open_.insert(open_.end(), {cancel, Now()});
  lock.unlock();
  absl::Status status = body([&] {
    const std::scoped_lock again(mutex_);
    stream->moved_at = Now();
  });
  lock.lock();
  open_.erase(stream);
  return status;
}

void Streams::CancelStalled() {
  const std::scoped_lock lock(mutex_);
  const Instant now = Now();
  for (Stream& stream : open_) {
    if (now - stream.moved_at < timeout_ || std::exchange(stream.stalled, true)) continue;
    Log("ending a call that has not moved for ", Count(std::llround(Seconds(timeout_)), "second"));
    stream.cancel();
  }
}

}  // namespace lockstep::coordinator
