#include "coordinator/garbage_collector.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/log.h"
#include "history/sweep_store.h"

namespace lockstep::coordinator {

namespace {

constexpr double kHour = 3600;
constexpr double kUnusedSeconds = 24 * kHour;

}  // namespace

void GarbageCollector::Discard(const std::string& sha256) {
  // The backup's copy of the database is begun within moments.
  const bool held =
      UnixSeconds() < held_at_ + 6 * kHour && artifacts_.TimeOf(sha256) < held_at_ + 5;
  if (!held) DiscardIfOlder(sha256, HUGE_VAL);
}

void GarbageCollector::Hold() { held_at_ = UnixSeconds(); }

void GarbageCollector::DiscardIfOlder(const std::string& sha256, double time) {
  if (artifacts_.TimeOf(sha256) <= time && !store_.Uses(sha256).value_or(true)) {
    artifacts_.Remove(sha256);
    // A row that stays names an account that had these bytes anyway.
    store_.ForgetUploaders(sha256).IgnoreError();
  }
}

absl::Status GarbageCollector::Delete(v1::JobRecord record, bool only_artifacts) {
  const std::set<std::string> artifacts = history::ArtifactsOf(record);
  v1::Job& job = *record.mutable_job();
  const int64_t id = history::NumberOf(job.id());
  if (only_artifacts) {
    record.clear_start_weights_sha256();
    record.clear_resume_sha256();
    record.clear_data_sha256();
    job.clear_weights_sha256();
    job.clear_trace_sha256();
    job.clear_checkpoints();
  }
  RETURN_IF_ERROR(only_artifacts ? store_.Save(id, record, {}) : store_.Delete(id));
  const double untouched_since = std::max(job.finished_at(), UnixSeconds() - 600);
  for (const std::string& sha256 : artifacts) DiscardIfOlder(sha256, untouched_since);
  Log("job ", id, only_artifacts ? ": deleted its artifacts" : ": deleted");
  return absl::OkStatus();
}

void GarbageCollector::AllowForJump(double seconds, double now) {
  clock_error_seconds_ += std::abs(seconds);
  clock_error_until_ = now + std::max(retention_seconds_, kUnusedSeconds);
}

void GarbageCollector::Collect(double now) {
  if (now > clock_error_until_) clock_error_seconds_ = 0;
  const double at_least = now - clock_error_seconds_;
  if (retention_seconds_ > 0) {
    for (const v1::JobRecord& record :
         store_.EndedBefore(at_least - retention_seconds_).value_or(std::vector<v1::JobRecord>())) {
      undeleted_.Note("cannot delete an old job", Delete(record, /*only_artifacts=*/false));
    }
    // The next call tries again.
    history::SweepStore(store_).DeleteEndedBefore(at_least - retention_seconds_).IgnoreError();
  }
  if (std::abs(now - listed_at_) > kHour) {
    listed_at_ = now;
    unchecked_ = artifacts_.List();
  }
  for (int i = 0; i < 32 && !unchecked_.empty(); ++i, unchecked_.pop_back()) {
    DiscardIfOlder(unchecked_.back(), at_least - kUnusedSeconds);
  }
}

}  // namespace lockstep::coordinator
