#include "cli/local/guest_rank.h"

#include "base/signals.h"
#include "cli/output/terminal.h"

namespace lockstep::cli {

Result BeGuestRank(const LocalCluster::Options& options, v1::JobSpec spec, const GivenJob& given,
                   bool dry_run) {
  using std::chrono::minutes;
  ASSIGN_OR_RETURN(TemporaryFolder staging, TemporaryFolder::Create());
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(options, std::move(staging)));
  v1::ListJobsRequest request;
  request.set_page_size(1);
  // Rank 0 may have data to download first.
  Instant deadline = Now() + minutes(10);
  bool warned = false;
  bool compared = false;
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
    if (!list->jobs().empty() && !compared) {
      // A dry run ends a step after rank 0's checkpoint.
      if (dry_run) spec.set_max_steps(list->jobs(0).spec().max_steps());
      absl::Status same = given.Compare(list->jobs(0).spec(), spec, cluster->client());
      if (absl::IsFailedPrecondition(same)) return same;
      compared = same.ok();
    }
    if (!list->jobs().empty() && list->jobs(0).state() >= v1::JOB_STATE_PAUSED) {
      if (list->jobs(0).state() == v1::JOB_STATE_SUCCEEDED) return Exit::kDone;
      return list->jobs(0).failure().bad_input() ? Exit::kBadInput : Exit::kFailed;
    }
    RETURN_IF_ERROR(StopRequested() ? absl::OkStatus() : cluster->Revive(1));
  }
  return Exit::kFailed;
}

}  // namespace lockstep::cli
