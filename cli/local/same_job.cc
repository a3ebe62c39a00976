#include "cli/local/same_job.h"

#include <absl/strings/str_format.h>

#include "base/sha256.h"
#include "job/changes.h"

namespace lockstep::cli {

absl::StatusOr<GivenJob> GivenJob::Of(const v1::JobSpec& given, const Path& weights,
                                      const std::string& resume, const Earlier& earlier) {
  GivenJob facts;
  facts.settings_ = "settings:";
  for (const auto& [path, value] : job::Settings(given)) {
    if (MayComeFromRecord(path)) absl::StrAppend(&facts.settings_, " ", path, "=", value);
  }
  facts.resume_ = resume;
  if (earlier.resumed) {
    const v1::Manifest& manifest = earlier.resumed->manifest;
    facts.first_weights_ = manifest.start_weights_sha256();
    facts.checkpoint_ =
        absl::StrFormat("step %d at %.6f", manifest.progress().steps(), manifest.written_at());
  }
  if (given.model().has_weights() && Exists(weights)) {
    ASSIGN_OR_RETURN(const FileBytes bytes, FileBytes::Map(weights));
    facts.weights_ = bytes.sha256();
  }
  return facts;
}

absl::Status GivenJob::Announce(const rpc::CoordinatorClient& client) const {
  for (const std::string& line : {settings_, weights_, first_weights_, resume_, checkpoint_}) {
    if (line.empty()) continue;
    RETURN_IF_ERROR(client.UploadFrom([&](const ByteSink& sink) { return sink(line); }).status());
  }
  return absl::OkStatus();
}

absl::Status GivenJob::Compare(const v1::JobSpec& leaders, const v1::JobSpec& own,
                               const rpc::CoordinatorClient& client) const {
  const auto is_announced = [&](const std::string& line) {
    return client.HasArtifact(Sha256().Add(line).Finish());
  };
  ASSIGN_OR_RETURN(const bool same_settings, is_announced(settings_));
  // A checkpoint takes the place of the weights, and their path may depend on the machine.
  ASSIGN_OR_RETURN(bool same_weights, is_announced(weights_));
  same_weights |= !resume_.empty();
  for (const auto& [path, there, here] : job::DifferencesInResult(leaders, own)) {
    // Rank 0 alone may see what the run has recorded.
    if (path == "model.weights" ? same_weights : same_settings && MayComeFromRecord(path)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(path, " is ", here, " here, but ", there, " on rank 0"));
  }
  if (!weights_.empty() && !same_weights) {
    return absl::FailedPreconditionError(
        absl::StrCat("model.weights: ", own.model().weights(), " has other contents on rank 0"));
  }
  // Rank 0 uploads its own, so this rank need not have the checkpoint, or its latest copy.
  if (checkpoint_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool same_path, is_announced(resume_));
  ASSIGN_OR_RETURN(const bool same_checkpoint, is_announced(checkpoint_));
  if (same_path || same_checkpoint) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("--resume is ", resume_, " here, but not on rank 0"));
}

}  // namespace lockstep::cli
