#include "cli/local/supervisor.h"

#include <utility>

#include "base/log.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/local/recorder.h"
#include "cli/output/follow.h"
#include "cli/output/terminal.h"
#include "history/cluster_runs.h"
#include "job/recipe.h"
#include "job/state.h"

namespace lockstep::cli {
namespace {

// The job ends with its private cluster, so its record has to say why.
void EndUnfinished(const absl::Status& cause, v1::Job& job) {
  job.clear_waiting_for();
  job.clear_weights_sha256();
  job.set_finished_at(UnixSeconds());
  job.set_state(StopRequested() ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED);
  if (!StopRequested()) job.mutable_failure()->set_message(Printable(cause.message()));
}

// The private coordinator has the only copy, and is about to go.
absl::Status Rescue(const absl::Status& cause, const v1::Job& job,
                    const rpc::CoordinatorClient& client) {
  std::error_code ignored;
  for (const Path& folder :
       {CacheFolder() / "rescued",
        std::filesystem::temp_directory_path(ignored) / ("lockstep-rescued-" + UnguessableId())}) {
    const Path file = folder / (job.weights_sha256() + ".safetensors");
    if (!CreatePrivateFolder(folder).ok() || !client.Download(job.weights_sha256(), file).ok())
      continue;
    return {cause.code(), absl::StrCat(cause.message(), "; the weights are in ", file.string())};
  }
  return cause;
}

class Supervisor {
 public:
  Supervisor(LocalCluster& cluster, v1::Job job, std::optional<RunFolder>& folder,
             history::LocalRun* entry, bool dry_run)
      : cluster_(cluster),
        // A signal must not cut short the saving that it asks for.
        client_(cluster.client().WithStop([] { return false; })),
        job_(std::move(job)),
        folder_(folder),
        entry_(entry),
        dry_run_(dry_run) {
    if (!dry_run) recorder_.emplace(client_, job_.id(), folder->path(), entry);
  }

  absl::StatusOr<v1::Job> Run(const job::JobFile& file) {
    RETURN_IF_ERROR(WriteFolder());
    Follower follower(job_, [this] { return Poll(); });
    absl::Status status = follower.Run(cluster_.client());
    if (StopRequested() && !job::HasEnded(job_.state())) {
      PrintError("saving a checkpoint; press Ctrl-C again to stop without one");
      stopping_since_ = Now();
      // It may have just ended.
      client_.Pause(job_.id()).IgnoreError();
      status = follower.Run(client_, /*any_pause=*/true);
      if (status.ok() && !job::HasEnded(job_.state())) status = absl::CancelledError("stopped");
    }
    if (job_.has_failure()) {
      job_.mutable_failure()->set_message(Printable(file.Locate(job_.failure().message())));
    }
    job_.clear_waiting_for();
    CopyCheckpoints();
    if (const absl::Status best =
            folder_ && !dry_run_ ? folder_->WriteBest(job_) : absl::OkStatus();
        !best.ok()) {
      PrintError(absl::StrCat("warning: cannot write the best weights: ", best.message()));
    }
    if (status.ok()) status = WriteFolder();
    if (!status.ok()) {
      EndUnfinished(job_.weights_sha256().empty() ? status : Rescue(status, job_, client_), job_);
      WriteFolder().IgnoreError();
    }
    if (recorder_) recorder_->Update(AsInFolder());
    return AsInFolder();
  }

 private:
  absl::Status Poll() {
    if (Now() >= next_copy_) CopyCheckpoints();
    if (recorder_) recorder_->UpdateIfDue(AsInFolder());
    // A disk that is full now may have room again by the end.
    if (Now() - last_write_ > std::chrono::seconds(5))
      unwritten_.Note("cannot write the summary", WriteFolder());
    if (stopping_since_) {
      if (Now() - *stopping_since_ < LongestSave(job_)) return absl::OkStatus();
      return absl::DeadlineExceededError("the checkpoint took too long");
    }
    // From the web page, or from `profile`. The job may have moved on since it was asked.
    if (const auto request = entry_ != nullptr ? entry_->TakeRequest() : std::nullopt) {
      history::NewClusterRuns(client_)
          ->Ask(job_.id(), request->first, request->second)
          .IgnoreError();
    }
    // No other worker will ever come. These are updates, not seconds, because of Ctrl-Z.
    updates_in_queue_ = job_.state() == v1::JOB_STATE_QUEUED ? updates_in_queue_ + 1 : 0;
    if (updates_in_queue_ > 30) return absl::AbortedError("the job needs " + job_.waiting_for());
    return StopRequested() ? absl::OkStatus() : cluster_.Revive(job::FewestWorkers(job_.spec()));
  }

  void CopyCheckpoints() {
    if (!folder_ || dry_run_) return;
    const absl::Status status = folder_->checkpoints().Follow(job_, client_);
    if (absl::IsUnavailable(status) && job_.state() == v1::JOB_STATE_RUNNING) return;
    if (!status.ok()) next_copy_ = Now() + std::chrono::seconds(5);
    if (!status.ok() && copy_error_.empty())
      PrintError(absl::StrCat("warning: ", status.message()));
    copy_error_ = Printable(status.message());
  }

  // Only what is in the folder outlasts the cluster.
  v1::Job AsInFolder() {
    v1::Job job = job_;
    if (entry_ != nullptr) entry_->AddAnnotations(job);
    job.clear_checkpoints();
    if (dry_run_) job.clear_weights_sha256();
    if (folder_) *job.mutable_checkpoints() = folder_->checkpoints().kept();
    if (!copy_error_.empty()) job.set_checkpoint_error(copy_error_);
    return job;
  }

  absl::Status WriteFolder() {
    last_write_ = Now();
    return folder_ ? folder_->Write(AsInFolder(), client_) : absl::OkStatus();
  }

  LocalCluster& cluster_;
  const rpc::CoordinatorClient client_;
  v1::Job job_;
  std::optional<RunFolder>& folder_;
  history::LocalRun* const entry_;
  const bool dry_run_;
  std::optional<Recorder> recorder_;
  Instant last_write_;
  Instant next_copy_;
  std::string copy_error_;
  RetryWarning unwritten_;
  int updates_in_queue_ = 0;
  std::optional<Instant> stopping_since_;
};

}  // namespace

absl::StatusOr<v1::Job> Supervise(LocalCluster& cluster, const job::JobFile& file, v1::Job job,
                                  std::optional<RunFolder>& folder, history::LocalRun* entry,
                                  bool dry_run) {
  return Supervisor(cluster, std::move(job), folder, entry, dry_run).Run(file);
}

}  // namespace lockstep::cli
