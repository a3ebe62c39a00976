#include "coordinator/admission.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/text.h"
#include "history/annotations.h"
#include "job/changes.h"
#include "job/complete.h"
#include "job/job_file.h"
#include "job/recipe.h"
#include "job/sweep.h"
#include "job/yaml_writer.h"
#include "model/onnx/import.h"
#include "train/execute/needs.h"
#include "train/setup.h"

namespace lockstep::coordinator {
namespace {

absl::Status CheckSize(const google::protobuf::Message& request, std::string_view what = "job") {
  constexpr size_t kMaxBytes = 256 << 10;
  if (request.ByteSizeLong() <= kMaxBytes) return absl::OkStatus();
  return BadInput("the ", what, " is over the limit of ", FormatBytes(kMaxBytes));
}

// Whether what a client uploaded for the job was chosen, or made, by this key.
bool DecidesUploads(const std::string& path, const v1::JobRecord& record) {
  constexpr std::string_view kOfModel[] = {
      "model.weights", "model.pretrained", "model.onnx",       "model.program",
      "model.config",  "model.tokenizer",  "model.transformer"};
  constexpr std::string_view kOfData[] = {"task", "data"};
  constexpr std::string_view kOfLoading[] = {"data.transforms", "data.train_transforms",
                                             "data.eval_transforms", "data.drop_last",
                                             "data.shuffle"};
  if (job::IsUnder(path, kOfModel)) return true;
  if (path == "model.arch") return !record.start_weights_sha256().empty();
  return !record.data_sha256().empty() && job::IsUnder(path, kOfData) &&
         !job::IsUnder(path, kOfLoading);
}

// Every key but these is taken to affect a worker's memory, and so is any that is added.
std::vector<job::Setting> SettingsForMemory(const v1::JobSpec& spec) {
  constexpr std::string_view kWithoutEffect[] = {
      "project",        "name",       "tags",         "webhook",
      "share_with",     "priority",   "max_seconds",  "log",
      "checkpoint",     "seed",       "epochs",       "max_steps",
      "early_stopping", "schedule",   "optimizer.lr", "optimizer.weight_decay",
      "workers.labels", "workers.gpu"};
  std::vector<job::Setting> settings = job::Settings(spec);
  std::erase_if(settings,
                [&](const job::Setting& it) { return job::IsUnder(it.first, kWithoutEffect); });
  return settings;
}

}  // namespace

absl::StatusOr<v1::JobRecord> Admit(const v1::SubmitJobRequest& request, const rpc::Caller& caller,
                                    bool estimates_memory) {
  RETURN_IF_ERROR(CheckSize(request));
  v1::JobRecord record;
  v1::JobSpec& spec = *record.mutable_job()->mutable_spec() = request.spec();
  RETURN_IF_ERROR(job::Complete(spec));
  RETURN_IF_ERROR(history::TakeTagsOfSpec(*record.mutable_job()));
  RETURN_IF_ERROR(CheckPriority(spec.priority(), caller));
  if (job::IsOnText(spec) && (!spec.model().has_transformer() || !spec.data().has_tokens())) {
    return BadInput(
        "model: is a language model, whose text is tokenised at submission; submit it with "
        "`lockstep submit`");
  }
  ASSIGN_OR_RETURN(const std::optional<model::Program> model, train::CheckWithoutData(spec));
  if (estimates_memory) {
    // A client that has seen the data and the weights knows best. Workers check again.
    ASSIGN_OR_RETURN(const int64_t bytes, model&& request.worker_bytes() <= 0
                                              ? train::WorkerBytes(spec, *model)
                                              : request.worker_bytes());
    record.set_worker_bytes(std::max<int64_t>(0, bytes));
    if (model) record.set_server_bytes(train::ServerBytes(spec, *model));
  }
  if (!request.data_sha256().empty() && !spec.data().has_path()) {
    return BadInput("data_sha256: goes only with data.path");
  }

  record.mutable_job()->set_owner(caller.name);
  if (!request.request_id().empty()) {
    record.set_request_id(
        absl::StrCat(caller.name, caller.name.empty() ? "" : "\n", request.request_id()));
  }
  record.set_resume_sha256(request.resume_sha256());
  record.set_data_sha256(request.data_sha256());
  if (job::StartsFromAFile(spec) && (request.resume_sha256().empty() || spec.model().has_lora())) {
    if (request.start_weights_sha256().empty()) {
      return absl::FailedPreconditionError(
          absl::StrCat(spec.model().has_weights()   ? "model.weights"
                       : job::ImportsItsModel(spec) ? job::ImportedField(spec)
                                                    : "model.pretrained",
                       ": upload the file first, and give its hash as start_weights_sha256"));
    }
    record.set_start_weights_sha256(request.start_weights_sha256());
  }
  return record;
}

absl::Status CheckUploadedModel(const v1::JobRecord& record, const ArtifactStore& artifacts) {
  if (!record.job().spec().model().has_onnx()) return absl::OkStatus();
  constexpr size_t kLargestChecked = 256 << 20;
  // One at a time, since each holds several copies of the file in memory.
  static std::timed_mutex checking;
  const std::unique_lock lock(checking, std::chrono::seconds(2));
  if (!lock) return absl::OkStatus();
  std::string file;
  const absl::Status read =
      artifacts.Read(record.start_weights_sha256(), [&](const std::string& chunk) {
        file += chunk;
        return model::onnx::IsOnnx(file) && file.size() <= kLargestChecked ? absl::OkStatus()
                                                                           : absl::CancelledError();
      });
  if (!read.ok()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto converted,
                   At("model.onnx", model::onnx::Convert(file, std::nullopt)));
  return At("model.onnx",
            converted.CheckTrainable(record.job().spec().model().allow_folded_batch_norm()));
}

absl::Status CheckPriority(int priority, const rpc::Caller& caller) {
  if (priority < -1000 || priority > 1000)
    return BadInput("priority: must be from -1,000 to 1,000");
  if (priority <= 0 || caller.is_admin) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "priority: above 0 it takes workers from others, and needs an admin");
}

absl::Status CheckOwner(const std::string& what, const std::string& owner,
                        const rpc::Caller& caller) {
  if (caller.is_admin || owner == caller.name) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(what, " is not ", caller.name, "'s",
                                                  owner.empty() ? "" : ", but " + owner + "'s"));
}

absl::Status CheckOwner(const v1::Job& job, const rpc::Caller& caller) {
  return CheckOwner("job " + job.id(), job.owner(), caller);
}

absl::StatusOr<v1::SubmitJobRequest> Resubmission(const v1::ResubmitJobRequest& request,
                                                  const v1::JobRecord& earlier) {
  RETURN_IF_ERROR(CheckSize(request));
  const v1::JobSpec& before = earlier.job().spec();
  if (before.data().feed())
    return BadInput("data.feed: this job's samples are drawn by lockstep.fit; repeat that call");
  ASSIGN_OR_RETURN(const auto file,
                   job::JobFile::Parse(job::ToYaml(before), "job " + request.id(),
                                       {request.settings().begin(), request.settings().end()},
                                       job::Paths::kElsewhere));
  for (const job::Difference& change : job::DifferencesInResult(before, file.spec())) {
    if (!DecidesUploads(change.path, earlier)) continue;
    return BadInput(change.path,
                    ": changing it needs files from your machine; use `lockstep submit --from ",
                    request.id(), "`");
  }
  v1::SubmitJobRequest again;
  *again.mutable_spec() = file.spec();
  again.set_request_id(request.request_id());
  again.set_start_weights_sha256(earlier.start_weights_sha256());
  again.set_data_sha256(earlier.data_sha256());
  // The earlier figure may come from a client that saw the data, so it beats a new estimate.
  if (SettingsForMemory(before) == SettingsForMemory(file.spec()))
    again.set_worker_bytes(earlier.worker_bytes());
  return again;
}

absl::StatusOr<v1::SweepSpec> ReadSweepFile(const v1::ReadSweepFileRequest& request) {
  RETURN_IF_ERROR(CheckSize(request, "sweep"));
  const Path path = request.path().empty() ? "/sweep.yaml" : request.path();
  if (!path.is_absolute()) return BadInput("path: must be absolute");
  ASSIGN_OR_RETURN(job::Sweep sweep,
                   job::Sweep::Parse(request.contents(), path, job::Paths::kElsewhere));
  return std::move(sweep.spec);
}

absl::StatusOr<v1::JobSpec> ReadJobFile(const v1::ReadJobFileRequest& request) {
  RETURN_IF_ERROR(CheckSize(request));
  const Path path = request.path().empty() ? "/job.yaml" : request.path();
  if (!path.is_absolute()) return BadInput("path: must be absolute");
  // The paths are of the caller's machine, and must tell it nothing of this one.
  ASSIGN_OR_RETURN(auto file,
                   job::JobFile::Parse(request.contents(), path,
                                       {request.settings().begin(), request.settings().end()},
                                       job::Paths::kElsewhere));
  if (v1::JobSpec& spec = file.mutable_spec();
      spec.model().has_pretrained() && !job::IsOnText(spec)) {
    // The coordinator does not ask the hub, so the architecture says what the weights want.
    data::FillForWeights(
        train::UsualPreprocessing(spec),
        data::InfoOf(spec.data()).value_or(data::DatasetInfo{{0, 0, 3}}).shape.channels, spec);
    RETURN_IF_ERROR(job::Complete(spec));
  }
  RETURN_IF_ERROR(file.Locate(train::CheckWithoutData(file.spec()).status()));
  return file.spec();
}

}  // namespace lockstep::coordinator
