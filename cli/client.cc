#include <algorithm>
#include <tuple>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/describe.h"
#include "cli/follow.h"
#include "cli/json.h"
#include "cli/run_folder.h"
#include "cli/submission.h"
#include "cli/terminal.h"
#include "job/state.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<rpc::CoordinatorClient> Connect(const ClientOptions& options) {
  return rpc::CoordinatorClient::Create(options.coordinator, StopRequested);
}

// Asking after a job that does not exist is bad input.
absl::StatusOr<v1::Job> Known(absl::StatusOr<v1::Job> job) {
  if (absl::IsNotFound(job.status())) return AsBadInput(job.status());
  return job;
}

}  // namespace

Result Submit(const ClientOptions& options, const JobArguments& job) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Load(job.file, job.settings));
  RETURN_IF_ERROR(CheckJob(file, DataPlace::kOnWorkers));
  ASSIGN_OR_RETURN(const v1::Job submitted, SubmitJob(client, file));
  Show(submitted, options.json);
  return Exit::kDone;
}

Result ShowStatus(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.GetJob(id)));
  Show(job, options.json);
  return Exit::kDone;
}

Result Watch(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(client.GetJob(id)));
  const absl::Status status = Follow(client, job, absl::OkStatus);
  if (absl::IsCancelled(status)) {
    return absl::CancelledError(absl::StrCat("stopped watching; job ", id, " goes on"));
  }
  RETURN_IF_ERROR(status);
  return Conclude(job, options.json);
}

Result Cancel(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.Cancel(id)));
  Show(job, options.json);
  return Exit::kDone;
}

Result Fetch(const ClientOptions& options, const std::string& id, const std::string& out) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.GetJob(id)));
  ASSIGN_OR_RETURN(const RunFolder folder, RunFolder::Claim(out, job.spec()));
  RETURN_IF_ERROR(folder.Write(job, client));
  Show(job, options.json, out);
  if (!job.weights_sha256().empty()) return Exit::kDone;
  PrintError(
      absl::StrCat("job ", id, " is ", job::StateName(job.state()), ", so it has no weights"));
  return Exit::kFailed;
}

Result ListJobs(const ClientOptions& options, int limit) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  std::vector<v1::Job> jobs;
  v1::ListJobsRequest request;
  do {
    request.set_page_size(limit - static_cast<int>(jobs.size()));
    ASSIGN_OR_RETURN(const v1::ListJobsResponse page, client.ListJobs(request));
    jobs.insert(jobs.end(), page.jobs().begin(), page.jobs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty() && std::ssize(jobs) < limit);
  Print(options.json ? JobsJson(jobs) : JobsTable(jobs));
  if (!request.page_token().empty()) PrintError("there are older jobs; raise --limit to see them");
  return Exit::kDone;
}

Result ListWorkers(const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
  std::vector<v1::NodeStatus> nodes(list.nodes().begin(), list.nodes().end());
  std::ranges::sort(nodes, {}, [](const v1::NodeStatus& status) {
    return std::tuple<v1::NodeRole, std::string_view>(status.node().role(), status.node().name());
  });
  Print(options.json ? NodesJson(nodes) : NodesTable(nodes));
  return Exit::kDone;
}

Result ProvideDataset(const std::string& name, bool json) {
  const data::CatalogEntry* entry = data::FindInCatalog(name);
  if (entry == nullptr) {
    return BadInput(Quoted(name), " is not a data set that needs files; ",
                    Suggest(name, data::CatalogNames()));
  }
  ASSIGN_OR_RETURN(const std::optional<data::IdxFiles> files, data::FindLocalCopy(*entry));
  RETURN_IF_ERROR(files ? absl::OkStatus() : DownloadShowingProgress(*entry));
  const std::string folder =
      files ? files->train.images.parent_path() : data::CacheFolderOf(*entry);
  Print(json ? FieldJson("folder", folder) : folder);
  return Exit::kDone;
}

}  // namespace lockstep::cli
