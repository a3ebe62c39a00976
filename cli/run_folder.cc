#include "cli/run_folder.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include "cli/json.h"
#include "job/job_file.h"
#include "job/yaml_writer.h"

namespace lockstep::cli {
namespace {

constexpr char kJobFile[] = "job.yaml";
constexpr char kSummaryFile[] = "summary.json";
constexpr char kWeightsFile[] = "model.safetensors";

// Leaves out what cannot change the weights.
std::string Essence(v1::JobSpec spec) {
  spec.clear_project();
  spec.clear_name();
  spec.clear_workers();
  spec.clear_sync();
  spec.clear_log();
  spec.clear_eval();
  spec.mutable_data()->clear_threads();
  return spec.SerializeAsString();
}

absl::Status CheckFree(const Path& path, const v1::JobSpec& spec) {
  RETURN_IF_ERROR(CreateFolders(path));
  RETURN_IF_ERROR(PendingFile::In(path).status());
  const bool is_run =
      Exists(path / kJobFile) &&
      ReadFile(path / kSummaryFile, 1 << 20).value_or("").find("\"weights_sha256\"") !=
          std::string::npos;
  for (const char* name : {kJobFile, kSummaryFile, kWeightsFile}) {
    if (is_run || !Exists(path / name)) continue;
    return BadInput(path.string(), " is not a run's folder, and its ", name,
                    " would be overwritten");
  }
  if (!Exists(path / kWeightsFile)) return absl::OkStatus();
  const absl::StatusOr<job::JobFile> earlier = job::JobFile::Load(path / kJobFile, {});
  const bool starts_from_them = spec.model().weights() == RealPath(path / kWeightsFile);
  if (earlier.ok() && Essence(earlier->spec()) == Essence(spec) && !starts_from_them) {
    return absl::OkStatus();
  }
  return BadInput(path.string(), " holds the weights of a different job; choose another folder");
}

}  // namespace

absl::StatusOr<RunFolder> RunFolder::Claim(const Path& path, const v1::JobSpec& spec) {
  RETURN_IF_ERROR(At("--out", AsBadInput(CheckFree(path, spec))));
  return RunFolder(path);
}

absl::StatusOr<RunFolder> RunFolder::CreateFor(const v1::JobSpec& spec) {
  std::string name = spec.name().substr(0, 60);
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, '-');
  name += absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  RETURN_IF_ERROR(AsBadInput(CreateFolders("runs")));
  // Creating it is the test, so two runs that start together cannot share one.
  std::error_code error;
  Path path = Path("runs") / name;
  for (int copy = 2; !std::filesystem::create_directory(path, error) && !error; ++copy) {
    path = Path("runs") / absl::StrCat(name, "-", copy);
  }
  return Claim(path, spec);
}

absl::Status RunFolder::Write(const v1::Job& job, const rpc::CoordinatorClient& client) const {
  const bool has_weights = !job.weights_sha256().empty();
  if (!has_weights && Exists(path_ / kWeightsFile)) return absl::OkStatus();
  const auto describe = [&](const v1::Job& as) {
    const absl::Status summary = WriteFileAtomically(path_ / kSummaryFile, SummaryJson(as) + "\n");
    return summary.ok() ? WriteFileAtomically(path_ / kJobFile, job::ToYaml(as.spec())) : summary;
  };
  if (!has_weights) return describe(job);
  // Whenever this is cut short, the folder is a run's, and its summary claims no missing weights.
  if (!Exists(path_ / kWeightsFile)) {
    v1::Job unfinished = job;
    unfinished.set_state(v1::JOB_STATE_RUNNING);
    unfinished.clear_weights_sha256();
    RETURN_IF_ERROR(describe(unfinished));
  }
  RETURN_IF_ERROR(client.Download(job.weights_sha256(), path_ / kWeightsFile));
  return describe(job);
}

}  // namespace lockstep::cli
