// The commands that look after a cluster and its jobs.

#include "base/text.h"
#include "cli/commands.h"
#include "cli/connect.h"
#include "cli/describe.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "history/job_store.h"

namespace lockstep::cli {

Result SetPriority(const ClientOptions& options, const std::string& id, int priority) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.SetPriority(id, priority)));
  Show(job, options.json);
  return Exit::kDone;
}

Result Delete(const ClientOptions& options, const std::vector<std::string>& ids,
              bool only_artifacts) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  // A slip in one number deletes nothing.
  for (const std::string& id : ids) RETURN_IF_ERROR(Known(client.GetJob(id)).status());
  std::vector<std::vector<std::string>> rows = {{"JOB", "DELETED"}};
  for (const std::string& id : ids) {
    RETURN_IF_ERROR(client.Delete(id, only_artifacts));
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

Result BackUp(const ClientOptions& options, const std::string& out) {
  const Path folder = out;
  const Path mark = folder / "backup";
  if (!Exists(mark) && !Entries(folder).empty()) {
    return BadInput(out, " is not empty, and is no backup that is still as it was written");
  }
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const std::string copy, client.BackUp());
  RETURN_IF_ERROR(AsBadInput(CreateFolders(folder)));
  RETURN_IF_ERROR(WriteFileAtomically(mark, ""));
  RETURN_IF_ERROR(CreateFolders(folder / "artifacts"));

  // The earlier database stays until all that the new one needs is here.
  const Path fresh = folder / "jobs.new.db";
  RETURN_IF_ERROR(client.Download(copy, fresh));
  std::vector<std::string> needed;
  {
    ASSIGN_OR_RETURN(const auto store, history::JobStore::Open(fresh));
    ASSIGN_OR_RETURN(needed, store.Artifacts());
  }
  for (const std::string& sha256 : needed) {
    if (Exists(folder / "artifacts" / sha256)) continue;
    const absl::Status status = client.Download(sha256, folder / "artifacts" / sha256);
    // A running job may have replaced that checkpoint since. It would go on from another.
    RETURN_IF_ERROR(absl::IsNotFound(status) ? absl::OkStatus() : status);
  }
  RETURN_IF_ERROR(RenameDurably(fresh, folder / "jobs.db"));
  std::ranges::sort(needed);
  for (const Path& file : Entries(folder / "artifacts")) {
    if (!std::ranges::binary_search(needed, file.filename().string())) RemoveFile(file);
  }
  Print(options.json
            ? FieldJson("folder", out)
            : absl::StrCat(out, " has the database and ", Count(std::ssize(needed), "artifact"),
                           "; to restore them, give it to a coordinator as --state"));
  return Exit::kDone;
}

}  // namespace lockstep::cli
