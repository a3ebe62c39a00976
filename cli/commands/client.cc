#include <algorithm>
#include <thread>
#include <tuple>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/local/recorder.h"
#include "cli/output/describe.h"
#include "cli/output/follow.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/run/resume.h"
#include "cli/run/run_folder.h"
#include "cli/run/submission.h"
#include "cli/s3/remote_run.h"
#include "job/recipe.h"
#include "job/state.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<std::vector<v1::NodeStatus>> SortedNodes(const ClientOptions& options) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::ListNodesResponse list, client.ListNodes());
  std::vector<v1::NodeStatus> nodes(list.nodes().begin(), list.nodes().end());
  std::ranges::sort(nodes, {}, [](const v1::NodeStatus& status) {
    return std::tuple<v1::NodeRole, std::string_view>(status.node().role(), status.node().name());
  });
  return nodes;
}

absl::Status AwaitSaved(const rpc::CoordinatorClient& client, v1::Job& job,
                        bool heeds_stop = true) {
  for (const Instant deadline = Now() + LongestSave(job); job.state() == v1::JOB_STATE_RUNNING;) {
    if ((heeds_stop && StopRequested()) || Now() > deadline)
      return absl::CancelledError(
          absl::StrCat("stopped waiting; job ", job.id(), " is still saving"));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ASSIGN_OR_RETURN(job, client.GetJob(job.id()));
  }
  return absl::OkStatus();
}

Exit ShowSaved(const v1::Job& job, bool json) {
  Show(job, json);
  if (!job.checkpoint_error().empty()) PrintError(job.checkpoint_error());
  return job.checkpoint_error().empty() && !job.has_failure() ? Exit::kDone : Exit::kFailed;
}

}  // namespace

Result Submit(const ClientOptions& options, const SubmitOptions& wanted) {
  JobArguments job = wanted.job;
  if (wanted.workers) job.settings.push_back(absl::StrCat("workers.max=", *wanted.workers));
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(auto file, LoadJob(job, options));
  ASSIGN_OR_RETURN(const std::optional<SavedState> start, FindResumePoint(job.resume));
  ASSIGN_OR_RETURN(const JobInputs inputs, PrepareJob(file, DataPlace::kOnWorkers, {start}));
  RETURN_IF_ERROR(start ? CheckContinues(*start, file, inputs) : absl::OkStatus());
  v1::SubmitJobRequest request;
  request.set_request_id(Printable(wanted.request_id));
  if (wanted.upload_data) {
    ASSIGN_OR_RETURN(*request.mutable_data_sha256(), UploadData(client, file));
  }
  ASSIGN_OR_RETURN(const v1::Job submitted,
                   SubmitJob(client, file, inputs, start ? start->file : "", std::move(request)));
  if (const std::optional<SavedState> best = start ? EarlierBest(*start) : std::nullopt) {
    PrintError(absl::StrCat("the best checkpoint so far is ", best->file.string(),
                            "; the cluster knows only those from step ",
                            start->manifest.progress().steps(), " on"));
  }
  Show(submitted, options.json);
  return Exit::kDone;
}

Result Watch(const ClientOptions& options, const std::string& id, bool attached) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(client.GetJob(id)));
  const absl::Status status = Follower(job, absl::OkStatus).Run(client);
  if (absl::IsCancelled(status) && attached) {
    ASSIGN_OR_RETURN(job, client.Cancel(id));
    RETURN_IF_ERROR(AwaitSaved(client, job, /*heeds_stop=*/false));
    return Conclude(job, options.json);
  }
  if (absl::IsCancelled(status)) {
    return absl::CancelledError(absl::StrCat("stopped watching; job ", id, " continues"));
  }
  RETURN_IF_ERROR(status);
  return Conclude(job, options.json);
}

Result Cancel(const ClientOptions& options, const std::string& id, bool now) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(client.Cancel(id, now)));
  RETURN_IF_ERROR(AwaitSaved(client, job));
  if (now) job.clear_checkpoint_error();
  return ShowSaved(job, options.json);
}

Result Pause(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(client.Pause(id)));
  RETURN_IF_ERROR(AwaitSaved(client, job));
  return ShowSaved(job, options.json);
}

Result Resume(const ClientOptions& options, const std::string& id) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(const v1::Job job, Known(client.Resume(id)));
  Show(job, options.json);
  return Exit::kDone;
}

Result Fetch(const ClientOptions& options, const std::string& id, const std::string& out,
             bool follow) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(v1::Job job, Known(client.GetJob(id)));
  std::string local = out;
  ASSIGN_OR_RETURN(const std::unique_ptr<RemoteRun> remote, RemoteRun::Open(local));
  ASSIGN_OR_RETURN(RunFolder folder, RunFolder::Claim(local, job.spec()));
  if (v1::JobSpec spec = job.spec(); job::IsOnText(spec)) {
    // The cluster never had them.
    const absl::StatusOr<LanguageFiles> files = LanguageFiles::Of(spec, local);
    if (files.ok()) folder.Keep(*files);
    if (!files.ok())
      PrintError(
          absl::StrCat("warning: the folder will lack its tokenizer: ", files.status().message()));
  }
  RETURN_IF_ERROR(folder.Write(job, client));
  Recorder recorder(client, id, folder.path(), nullptr);
  if (follow) {
    RETURN_IF_ERROR(Follower(job, [&] {
                      recorder.UpdateIfDue(job);
                      return absl::OkStatus();
                    }).Run(client));
    RETURN_IF_ERROR(folder.Write(job, client));
  }
  recorder.Update(job);
  RETURN_IF_ERROR(folder.checkpoints().Follow(job, client));
  RETURN_IF_ERROR(folder.WriteBest(job));
  RETURN_IF_ERROR(remote ? remote->Finish() : absl::OkStatus());
  Show(job, options.json, out);
  if (!job.weights_sha256().empty()) return Exit::kDone;
  if (job.state() == v1::JOB_STATE_SUCCEEDED) {
    PrintError(absl::StrCat("the weights of job ", id, " have been deleted"));
    return Exit::kFailed;
  }
  PrintError(absl::StrCat("job ", id, " is ", job::StateName(job.state()), ", so it has no weights",
                          job.checkpoints().empty() ? "" : " but those in its checkpoints"));
  return Exit::kFailed;
}

Result ListWorkers(const ClientOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<v1::NodeStatus> nodes, SortedNodes(options));
  Print(options.json ? NodesJson(nodes) : NodesTable(nodes));
  return Exit::kDone;
}

Result Doctor(const ClientOptions& options, bool cluster) {
  std::vector<v1::Node> workers;
  if (cluster) {
    ASSIGN_OR_RETURN(const std::vector<v1::NodeStatus> nodes, SortedNodes(options));
    for (const v1::NodeStatus& status : nodes) {
      // A worker's slots have one address.
      const v1::Node& node = status.node();
      const bool known = !workers.empty() && workers.back().address() == node.address() &&
                         workers.back().network_stack() == node.network_stack();
      if (node.role() == v1::NODE_ROLE_WORKER && !known) workers.push_back(node);
    }
    if (workers.size() < 2) PrintError("the cluster has no two workers to try");
  }
  // The machine takes longer, and the list of workers would grow stale meanwhile.
  const std::vector<PairFinding> pairs = ExaminePairs(workers);
  const std::vector<Finding> machine = ExamineMachine();
  if (StopRequested()) return absl::CancelledError("stopped");
  Print(options.json ? FindingsJson(machine, pairs) : FindingsTables(machine, pairs));
  const auto failed = [](const PairFinding& pair) { return !pair.result.ok(); };
  const bool fault =
      std::ranges::any_of(machine, &Finding::fault) || std::ranges::any_of(pairs, failed);
  return fault ? Exit::kFailed : Exit::kDone;
}

Result ProvideDataset(const std::string& name, bool json) {
  const data::CatalogEntry* entry = data::FindInCatalog(name);
  if (entry == nullptr) {
    return BadInput(Quoted(name), " is not a data set that needs files; ",
                    Suggest(name, data::CatalogNames()));
  }
  ASSIGN_OR_RETURN(const data::Splits splits,
                   data::OpenNamed(*entry, {.download = DownloadShowingProgress, .pixels = false}));
  const std::string folder = Path(splits.train->label_source()).parent_path();
  Print(json ? FieldJson("folder", folder) : folder);
  return Exit::kDone;
}

}  // namespace lockstep::cli
