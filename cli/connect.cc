#include "cli/connect.h"

#include <utility>

#include "base/signals.h"
#include "cli/output/terminal.h"
#include "history/cluster_runs.h"
#include "history/local_runs.h"
#include "job/yaml_writer.h"
#include "rpc/local_token.h"

namespace lockstep::cli {

absl::StatusOr<rpc::CoordinatorClient> Connect(const ClientOptions& options) {
  const std::string address = options.coordinator.value_or(kDefaultCoordinator);
  rpc::FindLocalToken(address);
  return rpc::CoordinatorClient::Create(address, StopRequested);
}

absl::StatusOr<std::unique_ptr<history::Runs>> OpenRuns(const ClientOptions& options,
                                                        bool may_fall_back) {
  if (options.local) return history::OpenLocalRuns();
  ASSIGN_OR_RETURN(auto client, Connect(options));
  const absl::Status reached = options.coordinator ? absl::OkStatus() : client.ListNodes().status();
  if (absl::IsUnavailable(reached) && may_fall_back) {
    PrintError("no coordinator is running, so using this machine's own runs");
    return history::OpenLocalRuns();
  }
  if (rpc::IsConnectionRefused(reached) && history::HasLocalRuns()) {
    return absl::UnavailableError(
        absl::StrCat(reached.message(), "; for the runs of `train`, add --local"));
  }
  return history::NewClusterRuns(std::move(client));
}

absl::StatusOr<v1::Job> Known(absl::StatusOr<v1::Job> job) {
  if (absl::IsNotFound(job.status())) return AsBadInput(job.status());
  return job;
}

absl::StatusOr<std::string> ReadJobSnapshot(const Path& path) {
  constexpr int64_t kMaxBytes = 1 << 20;
  absl::StatusOr<std::string> bytes = ReadFile(path, kMaxBytes);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  return bytes;
}

absl::StatusOr<job::JobFile> LoadJob(const JobArguments& job, const ClientOptions& source) {
  if (job.file.empty() == job.from.empty()) return BadInput("give either JOB.yaml or --from ID");
  if (!job.snapshot.empty()) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadJobSnapshot(job.snapshot));
    return job::JobFile::Parse(bytes, job.file, job.settings);
  }
  if (job.from.empty()) return job::JobFile::Load(job.file, job.settings);
  ASSIGN_OR_RETURN(const auto runs, OpenRuns(source, /*may_fall_back=*/false));
  ASSIGN_OR_RETURN(const v1::Job earlier, At("--from", Known(runs->Get(job.from))));
  return job::JobFile::Parse(job::ToYaml(earlier.spec()), "job " + earlier.id(), job.settings);
}

}  // namespace lockstep::cli
