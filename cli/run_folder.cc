#include "cli/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include "cli/json.h"
#include "cli/terminal.h"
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

bool SummaryMentions(const Path& folder, std::string_view text) {
  return ReadFile(folder / kSummaryFile, 1 << 20).value_or("").find(text) != std::string::npos;
}

absl::Status CheckFree(const Path& path, const v1::JobSpec& spec) {
  RETURN_IF_ERROR(PendingFile::In(path).status());
  const bool is_run = Exists(path / kJobFile) && SummaryMentions(path, "\"weights_sha256\"");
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
  RETURN_IF_ERROR(At("--out", AsBadInput(CreateFolders(path))));
  Descriptor lock(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // Some network file systems cannot lock a folder, which is no reason to refuse them.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return BadInput("--out: another run is writing to ", path.string());
  }
  RETURN_IF_ERROR(At("--out", AsBadInput(CheckFree(path, spec))));
  return RunFolder(path, std::move(lock));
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

absl::Status RunFolder::Describe(const v1::Job& job) const {
  RETURN_IF_ERROR(WriteFileAtomically(path_ / kSummaryFile, SummaryJson(job) + "\n"));
  return WriteFileAtomically(path_ / kJobFile, job::ToYaml(job.spec()));
}

// The same job gives other weights on other data, from other starting weights or on another device.
absl::Status RunFolder::SetAsideOtherWeights(const std::string& sha256) const {
  if (!Exists(path_ / kWeightsFile) || SummaryMentions(path_, sha256)) return absl::OkStatus();
  Path aside;
  for (int number = 1; aside.empty() || Exists(aside); ++number) {
    aside = path_ / absl::StrCat("model.earlier-", number, ".safetensors");
  }
  if (rename((path_ / kWeightsFile).c_str(), aside.c_str()) != 0)
    return ErrnoStatus(aside.string());
  PrintError("the weights differ from the folder's earlier ones, which are now " + aside.string());
  return absl::OkStatus();
}

absl::Status RunFolder::Write(const v1::Job& job, const rpc::CoordinatorClient& client) const {
  RETURN_IF_ERROR(CreateFolders(path_));
  if (job.weights_sha256().empty()) {
    return Exists(path_ / kWeightsFile) ? absl::OkStatus() : Describe(job);
  }
  RETURN_IF_ERROR(SetAsideOtherWeights(job.weights_sha256()));
  // Whenever this is cut short, the folder is a run's, and its summary claims no missing weights.
  if (!Exists(path_ / kWeightsFile)) {
    v1::Job unfinished = job;
    unfinished.set_state(v1::JOB_STATE_RUNNING);
    unfinished.clear_weights_sha256();
    RETURN_IF_ERROR(Describe(unfinished));
  }
  RETURN_IF_ERROR(client.Download(job.weights_sha256(), path_ / kWeightsFile));
  return Describe(job);
}

}  // namespace lockstep::cli
