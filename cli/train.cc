#include <algorithm>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/describe.h"
#include "cli/follow.h"
#include "cli/local_cluster.h"
#include "cli/run_folder.h"
#include "cli/submission.h"
#include "job/recipe.h"

namespace lockstep::cli {
namespace {

// The flags that are short for settings come after the user's, and so win.
std::vector<std::string> Settings(const TrainOptions& options) {
  std::vector<std::string> settings = options.job.settings;
  if (options.workers)
    settings.push_back(absl::StrCat("workers={min: 1, max: ", *options.workers, "}"));
  if (options.servers) {
    settings.emplace_back("sync.kind=parameter_server");
    settings.push_back(absl::StrCat("sync.servers=", *options.servers));
  }

  return settings;
}

absl::StatusOr<LocalCluster::Options> ClusterFor(const v1::JobSpec& spec,
                                                 const TrainOptions& options) {
  constexpr int kMaxProcesses = 256;
  const int workers =
      static_cast<int>(std::min<int64_t>(spec.workers().max(), job::ShardsInBatch(spec)));
  if (workers > kMaxProcesses) {
    return BadInput("workers.max: train starts at most ", kMaxProcesses, " workers on one machine");
  }
  const bool uses_servers = workers > 1 || spec.sync().kind() == "parameter_server";
  LocalCluster::Options cluster = {
      .workers = workers,
      .servers = uses_servers ? spec.sync().servers() : 0,
      .threads = options.threads.value_or(std::max(1, AvailableCores() / workers))};
  for (const Path& path : data::FoldersRead(spec.data())) cluster.data_roots.push_back(path);
  return cluster;
}

absl::StatusOr<std::optional<RunFolder>> FolderFor(const v1::JobSpec& spec,
                                                   const TrainOptions& options) {
  if (options.dry_run && options.out.empty()) return std::nullopt;
  return options.out.empty() ? RunFolder::CreateFor(spec) : RunFolder::Claim(options.out, spec);
}

// The job ends with its private cluster, so its record has to say why.
void EndUnfinished(const absl::Status& cause, v1::Job& job) {
  job.clear_waiting_for();
  job.clear_weights_sha256();
  job.set_state(StopRequested() ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED);
  if (!StopRequested()) job.mutable_failure()->set_message(Printable(cause.message()));
}

// The private coordinator has the only copy, and is about to go.
absl::Status Rescue(const absl::Status& cause, const v1::Job& job,
                    const rpc::CoordinatorClient& client) {
  std::error_code ignored;
  for (const Path& folder :
       {CacheFolder() / "rescued", std::filesystem::temp_directory_path(ignored)}) {
    const Path file = folder / (job.weights_sha256() + ".safetensors");
    if (!CreateFolders(folder).ok() || !client.Download(job.weights_sha256(), file).ok()) continue;
    return {cause.code(), absl::StrCat(cause.message(), "; the weights are in ", file.string())};
  }
  return cause;
}

}  // namespace

Result Train(const TrainOptions& options) {
  ASSIGN_OR_RETURN(auto file, job::JobFile::Load(options.job.file, Settings(options)));
  RETURN_IF_ERROR(CheckJob(file, DataPlace::kHere));
  ASSIGN_OR_RETURN(const LocalCluster::Options wanted, ClusterFor(file.spec(), options));
  ASSIGN_OR_RETURN(const std::optional<RunFolder> folder, FolderFor(file.spec(), options));
  if (options.dry_run) file.CutToOneStep();

  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(wanted));
  const rpc::CoordinatorClient& client = cluster->client();
  ASSIGN_OR_RETURN(v1::Job job, SubmitJob(client, file));
  Instant last_write;
  const auto write_folder = [&] {
    last_write = Now();
    return folder ? folder->Write(job, client) : absl::OkStatus();
  };
  RETURN_IF_ERROR(write_folder());

  absl::Status status = Follow(client, job, [&] {
    // A disk that is full now may have room again by the end.
    if (Now() - last_write > std::chrono::seconds(5)) write_folder().IgnoreError();
    return cluster->CheckAlive(std::min(file.spec().workers().min(), wanted.workers));
  });
  if (job.has_failure()) {
    job.mutable_failure()->set_message(Printable(file.Locate(job.failure().message())));
  }
  if (options.dry_run) job.clear_weights_sha256();
  if (status.ok()) status = write_folder();
  if (!status.ok()) {
    EndUnfinished(job.weights_sha256().empty() ? status : Rescue(status, job, client), job);
    write_folder().IgnoreError();
  }
  return Conclude(job, options.json, folder ? folder->path().string() : "");
}

}  // namespace lockstep::cli
