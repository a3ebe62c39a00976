#include "coordinator/sweeps.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "job/state.h"

namespace lockstep::coordinator {
namespace {

using history::SweepDriver;
using history::SweepStore;

constexpr size_t kMaxUnfinishedSweeps = 256;
// Their trials' settings are held in memory.
constexpr int64_t kMaxUnfinishedBytes = 256 << 20;
constexpr std::chrono::hours kSubmissionTimeout(1);

class ClusterTrials : public history::TrialRunner {
 public:
  ClusterTrials(Cluster& cluster, const history::JobStore& store)
      : cluster_(cluster), store_(store) {}

  absl::Status Start(const v1::Sweep& sweep, const v1::SweepTrial& trial) override {
    ASSIGN_OR_RETURN(v1::JobRecord record, SweepStore(store_).Held(sweep.id(), trial.number()));
    record.set_request_id(RequestOf(sweep, trial));
    return cluster_.Submit(std::move(record)).status();
  }

  absl::StatusOr<v1::Job> Look(const v1::Sweep& sweep, const v1::SweepTrial& trial) override {
    ASSIGN_OR_RETURN(const int64_t id, store_.FindRequest(RequestOf(sweep, trial)));
    absl::StatusOr<v1::Job> job = cluster_.Get(absl::StrCat(id));
    if (!absl::IsNotFound(job.status())) return job;
    v1::Job deleted;
    deleted.set_state(v1::JOB_STATE_CANCELLED);
    return deleted;
  }

  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) override {
    return store_.Curves(request);
  }

  absl::Status Stop(const v1::SweepTrial& trial) override {
    const absl::Status status =
        (trial.pruned_at_epoch() > 0 ? cluster_.Prune(trial.job(), trial.pruned_at_epoch())
                                     : cluster_.Cancel(trial.job(), /*now=*/false))
            .status();
    // It may just have ended.
    return absl::IsFailedPrecondition(status) ? absl::OkStatus() : status;
  }

 private:
  // An account's own start with its name.
  static std::string RequestOf(const v1::Sweep& sweep, const v1::SweepTrial& trial) {
    return absl::StrCat("\nsweep ", sweep.id(), " trial ", trial.number());
  }

  Cluster& cluster_;
  const history::JobStore& store_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sweeps>> Sweeps::Open(history::JobStore store, Cluster& cluster) {
  std::unique_ptr<Sweeps> sweeps(new Sweeps(std::move(store), cluster));
  const SweepStore stored(sweeps->store_);
  ASSIGN_OR_RETURN(const std::vector<v1::Sweep> unfinished, stored.Unfinished());
  for (const v1::Sweep& sweep : unfinished) {
    ASSIGN_OR_RETURN(SweepDriver driver, SweepDriver::Open(stored, sweep.id()));
    sweeps->unfinished_.emplace(history::NumberOf(sweep.id()), Entry{std::move(driver)});
  }
  return sweeps;
}

absl::StatusOr<v1::Sweep> Sweeps::Create(const v1::SweepSpec& spec, const std::string& owner) {
  ASSIGN_OR_RETURN(const job::Sweep plan, job::Sweep::Of(spec));
  const std::scoped_lock lock(mutex_);
  if (unfinished_.size() >= kMaxUnfinishedSweeps) {
    return absl::ResourceExhaustedError(Count(kMaxUnfinishedSweeps, "sweep") +
                                        " have not ended, which is the limit");
  }
  int64_t bytes = plan.settings_bytes;
  for (const auto& [id, entry] : unfinished_) bytes += entry.driver.settings_bytes();
  if (bytes > kMaxUnfinishedBytes) {
    return absl::ResourceExhaustedError("the sweeps that have not ended would have over " +
                                        FormatBytes(kMaxUnfinishedBytes) + " of settings");
  }
  const SweepStore stored(store_);
  ASSIGN_OR_RETURN(const int64_t id, stored.NextId());
  v1::Sweep sweep;
  sweep.set_id(absl::StrCat(id));
  sweep.set_state(v1::JOB_STATE_QUEUED);
  sweep.set_owner(owner);
  ASSIGN_OR_RETURN(SweepDriver driver, SweepDriver::Create(stored, std::move(sweep), plan));
  return unfinished_.emplace(id, Entry{std::move(driver)}).first->second.driver.sweep();
}

absl::StatusOr<SweepDriver*> Sweeps::FindUnfinished(const std::string& id) {
  const auto entry = unfinished_.find(history::NumberOf(id));
  if (entry == unfinished_.end() || job::HasEnded(entry->second.driver.sweep().state())) {
    RETURN_IF_ERROR(SweepStore(store_).Find(id).status());
    return absl::FailedPreconditionError("sweep " + id + " has ended");
  }
  entry->second.last_submission = Now();
  return &entry->second.driver;
}

absl::Status Sweeps::Submit(const std::string& id, int trial, v1::JobRecord record) {
  RETURN_IF_ERROR(cluster_.CheckUploaded(record));
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(SweepDriver* const driver, FindUnfinished(id));
  return driver->Submit(trial, std::move(record));
}

absl::Status Sweeps::Fail(const std::string& id, int trial, const std::string& error) {
  const std::scoped_lock lock(mutex_);
  ASSIGN_OR_RETURN(SweepDriver* const driver, FindUnfinished(id));
  return driver->Fail(trial, error);
}

absl::StatusOr<v1::Sweep> Sweeps::Cancel(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = unfinished_.find(history::NumberOf(id)); entry != unfinished_.end()) {
    RETURN_IF_ERROR(entry->second.driver.Stop());
  }
  return SweepStore(store_).Find(id);
}

void Sweeps::Tick(Instant now) {
  const std::scoped_lock lock(mutex_);
  if (unfinished_.empty()) return;
  const int workers = std::max(1, cluster_.CountWorkers());
  ClusterTrials runner(cluster_, store_);
  for (auto next = unfinished_.begin(); next != unfinished_.end();) {
    auto& [driver, last_submission, warning] = next->second;
    const v1::Sweep& sweep = driver.sweep();
    absl::Status status;
    if (sweep.state() == v1::JOB_STATE_QUEUED && now - last_submission > kSubmissionTimeout) {
      v1::Failure failure;
      failure.set_message("its trials were not all submitted");
      status = driver.Stop(failure);
    }
    status.Update(
        driver.Advance(runner, sweep.spec().has_parallel() ? sweep.spec().parallel() : workers));
    warning.Note("sweep " + sweep.id(), status);
    const bool ended = job::HasEnded(sweep.state());
    if (ended) Log("sweep ", sweep.id(), ": ", job::StateName(sweep.state()));
    next = ended ? unfinished_.erase(next) : std::next(next);
  }
}

}  // namespace lockstep::coordinator
