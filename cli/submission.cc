#include "cli/submission.h"

#include <optional>
#include <utility>

#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "data/download.h"
#include "train/checkpoint.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

absl::Status CheckWeights(const Path& path, const std::optional<model::Model>& model) {
  if (!model) return AsBadInput(OpenForReading(path).status());
  const absl::StatusOr<std::string> bytes = ReadFile(path, model::kMaxWeightsFileBytes);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  return At(path.string(), train::ImportWeights(*model, *bytes).status());
}

absl::Status Check(const v1::JobSpec& spec, DataPlace place, bool resumes) {
  // First, so that a wrong model is refused before any download.
  ASSIGN_OR_RETURN(std::optional<model::Model> model, train::CheckWithoutData(spec));

  data::OpenOptions options = {.pixels = place == DataPlace::kOnWorkers};
  if (place == DataPlace::kHere) options.download = DownloadShowingProgress;
  absl::StatusOr<data::Splits> splits = data::Open(spec.data(), options);
  if (splits.ok()) {
    ASSIGN_OR_RETURN(train::Setup setup, train::Setup::Create(spec, *std::move(splits)));
    model = std::move(setup.model);
  } else if (!absl::IsNotFound(splits.status())) {
    return splits.status();
  } else if (place == DataPlace::kHere) {
    return AsBadInput(splits.status());
  }

  if (resumes || !spec.model().has_weights()) return absl::OkStatus();
  return At("model.weights", CheckWeights(spec.model().weights(), model));
}

}  // namespace

absl::Status DownloadShowingProgress(const data::CatalogEntry& entry) {
  ProgressDisplay display;
  display.Line(
      absl::StrCat("downloading ", entry.name, " into ", data::CacheFolderOf(entry).string()));
  return data::Download(entry, [&](std::string_view file, int64_t bytes, int64_t total) {
    if (total > 0) {
      display.Status(file, static_cast<double>(bytes) / static_cast<double>(total),
                     absl::StrCat(FormatBytes(bytes), " of ", FormatBytes(total)));
    }
    return !StopRequested();
  });
}

absl::Status CheckJob(const job::JobFile& file, DataPlace place, bool resumes) {
  return file.Locate(Check(file.spec(), place, resumes));
}

absl::StatusOr<v1::Job> SubmitJob(const rpc::CoordinatorClient& client, const job::JobFile& file,
                                  const Path& checkpoint) {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = file.spec();
  request.set_request_id(UnguessableId());
  if (!checkpoint.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_resume_sha256(), client.Upload(checkpoint));
  } else if (file.spec().model().has_weights()) {
    ASSIGN_OR_RETURN(*request.mutable_start_weights_sha256(),
                     client.Upload(file.spec().model().weights()));
  }
  absl::StatusOr<v1::Job> job = client.Submit(request);
  if (!job.ok()) return file.Locate(job.status());
  return job;
}

}  // namespace lockstep::cli
