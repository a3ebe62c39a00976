// The commands that look after a cluster and its jobs.

#include <algorithm>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/output/describe.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "job/state.h"

namespace lockstep::cli {

Result SetPriority(const ClientOptions& options, const std::string& id, int priority) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.SetPriority(id, priority)));
  Show(job, options.json);
  return Exit::kDone;
}

Result Delete(const ClientOptions& options, const std::vector<std::string>& ids,
              bool only_artifacts) {
  // A cluster's job and a local run may have the same id.
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(options, /*may_fall_back=*/false));
  // A slip in one number deletes nothing.
  std::vector<std::string> distinct;
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(const v1::Job job, Known(runs->Get(id)));
    // A local run that is paused has no process to cancel.
    if (runs->is_cluster() ? !job::HasEnded(job.state()) : job.state() == v1::JOB_STATE_RUNNING) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", id, " is ", job::StateName(job.state()), "; cancel it first"));
    }
    if (std::ranges::count(distinct, id) == 0) distinct.push_back(id);
  }
  std::vector<std::vector<std::string>> rows = {{"JOB", "DELETED"}};
  for (const std::string& id : distinct) {
    const absl::Status status = runs->Delete(id, only_artifacts);
    if (!status.ok() && id != distinct[0]) PrintError("deleted the jobs before " + id);
    RETURN_IF_ERROR(status);
    rows.push_back({id, only_artifacts ? "artifacts" : "all"});
  }
  Print(options.json ? RowsJson(rows) : Table(rows));
  return Exit::kDone;
}

Result MarkNodes(const ClientOptions& options, const std::string& target,
                 std::optional<bool> drained, const std::vector<std::string>& labels) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  v1::MarkNodesRequest request;
  request.set_target(Printable(target));
  if (drained) request.set_drained(*drained);
  for (const std::string& label : labels) request.add_labels(Printable(label));
  const absl::StatusOr<v1::MarkNodesResponse> marked = client.MarkNodes(request);
  RETURN_IF_ERROR(absl::IsNotFound(marked.status()) ? AsBadInput(marked.status())
                                                    : marked.status());
  const std::vector nodes(marked->nodes().begin(), marked->nodes().end());
  Print(options.json ? NodesJson(nodes) : NodesTable(nodes));
  return Exit::kDone;
}

}  // namespace lockstep::cli
