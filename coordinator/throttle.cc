#include "coordinator/throttle.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep::coordinator {

absl::Status Throttle::Admit(const std::string& caller, Instant now) {
  constexpr std::chrono::seconds kBurst(kBurstSeconds);
  const std::scoped_lock lock(mutex_);
  if (now >= next_sweep_) {
    std::erase_if(paid_until_, [&](const auto& entry) { return entry.second <= now; });
    next_sweep_ = now + kBurst;
  }
  Instant& paid_until = paid_until_[caller];
  const Instant next =
      std::max(paid_until, now) + Duration(std::chrono::seconds(1)) / calls_a_second_;
  if (next - now > kBurst) {
    return absl::ResourceExhaustedError(
        absl::StrCat(caller, " is over the limit of ", Count(calls_a_second_, "call"),
                     " a second; slow down, or raise the coordinator's --max-rate"));
  }
  paid_until = next;
  return absl::OkStatus();
}

}  // namespace lockstep::coordinator
