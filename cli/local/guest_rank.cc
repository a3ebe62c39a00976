#include "cli/local/guest_rank.h"

#include "base/signals.h"
#include "cli/output/terminal.h"
#include "cli/run/recorded_settings.h"
#include "job/changes.h"

namespace lockstep::cli {
namespace {

absl::Status CheckSame(const v1::JobSpec& leaders, const v1::JobSpec& own) {
  for (const auto& [path, there, here] : job::DifferencesInResult(leaders, own)) {
    // Rank 0 uploads its own weights, and it alone may see what the run has recorded.
    if (path == "model.weights" || MayComeFromRecord(path)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(path, " is ", here, " here, but ", there, " on rank 0"));
  }
  return absl::OkStatus();
}

}  // namespace

Result BeGuestRank(const LocalCluster::Options& options, const v1::JobSpec& spec) {
  using std::chrono::minutes;
  ASSIGN_OR_RETURN(TemporaryFolder staging, TemporaryFolder::Create());
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(options, std::move(staging)));
  v1::ListJobsRequest request;
  request.set_page_size(1);
  // Rank 0 may have data to download first.
  Instant deadline = Now() + minutes(10);
  bool warned = false;
  for (const Instant start = Now(); !WaitForStop(std::chrono::milliseconds(250));) {
    const absl::StatusOr<v1::ListJobsResponse> list = cluster->client().ListJobs(request);
    if (absl::IsUnauthenticated(list.status()) || (!list.ok() && Now() > deadline))
      return list.status();
    if (!list.ok() && Now() - start > minutes(1) && !std::exchange(warned, true)) {
      PrintError(
          absl::StrCat(list.status().message(),
                       "; ranks without a shared home folder need the same LOCKSTEP_CREDENTIALS"));
    }
    if (!list.ok()) continue;
    deadline = Now() + minutes(1);
    RETURN_IF_ERROR(list->jobs().empty() ? absl::OkStatus()
                                         : CheckSame(list->jobs(0).spec(), spec));
    if (!list->jobs().empty() && list->jobs(0).state() >= v1::JOB_STATE_PAUSED) {
      if (list->jobs(0).state() == v1::JOB_STATE_SUCCEEDED) return Exit::kDone;
      return list->jobs(0).failure().bad_input() ? Exit::kBadInput : Exit::kFailed;
    }
    RETURN_IF_ERROR(StopRequested() ? absl::OkStatus() : cluster->Revive(1));
  }
  return Exit::kFailed;
}

}  // namespace lockstep::cli
