#include "cli/submission.h"

#include <optional>
#include <utility>

#include <absl/strings/str_split.h>

#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "cli/start_weights.h"
#include "cli/terminal.h"
#include "data/download.h"
#include "data/hub.h"
#include "data/idx.h"
#include "data/parcel.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "model/zoo/zoo.h"
#include "rpc/chunks.h"
#include "train/checkpoint.h"
#include "train/needs.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

data::DownloadProgress ShownOn(ProgressDisplay& display) {
  return [&display](std::string_view file, int64_t bytes, int64_t total) {
    if (total > 0) {
      display.Status(file, static_cast<double>(bytes) / static_cast<double>(total),
                     absl::StrCat(FormatBytes(bytes), " of ", FormatBytes(total)));
    }
    return !StopRequested();
  };
}

int64_t ChannelsOf(const v1::DataSpec& spec) {
  if (const std::optional<data::Outline> outline = data::OutlineOf(spec))
    return outline->shape.channels;
  const absl::StatusOr<std::optional<data::IdxFiles>> idx = data::FindIdxFiles(spec.path());
  return idx.ok() && *idx ? 1 : 3;
}

absl::StatusOr<Path> Resolve(v1::JobSpec& spec) {
  if (!spec.model().has_pretrained()) return spec.model().weights();
  std::string name = spec.model().pretrained();
  if (name == "true") name = model::zoo::Find(spec.model().arch()).repository;
  if (name.empty()) {
    return BadInput("model.pretrained: no repository is known for ", spec.model().arch(),
                    "; name one, or convert torchvision's file with ",
                    "`python -m lockstep.convert` and give it as model.weights");
  }
  ProgressDisplay display;
  bool announced = false;
  const auto progress = [&](std::string_view file, int64_t bytes, int64_t total) {
    if (bytes > 0 && !std::exchange(announced, true)) display.Line("downloading " + name);
    return ShownOn(display)(file, bytes, total);
  };
  ASSIGN_OR_RETURN(const data::Pretrained found,
                   At("model.pretrained", data::FetchPretrained(name, progress)));
  spec.mutable_model()->set_pretrained(found.source);
  data::FillTransforms(found.preprocessing, ChannelsOf(spec.data()), *spec.mutable_data());
  RETURN_IF_ERROR(job::Complete(spec));
  return found.weights;
}

absl::Status CheckWeights(const v1::JobSpec& spec, const JobInputs& inputs,
                          const std::optional<model::Model>& model) {
  std::string note;
  if (!inputs.converted.empty())
    return model ? train::ImportWeights(spec, *model, inputs.converted, note).status()
                 : absl::OkStatus();
  if (!model) return At("model.weights", AsBadInput(OpenForReading(inputs.weights).status()));
  ASSIGN_OR_RETURN(const std::string bytes, ReadStartWeights(spec, inputs.weights));
  return train::ImportWeights(spec, *model, bytes, note).status();
}

absl::StatusOr<JobInputs> Prepare(v1::JobSpec& spec, DataPlace place, bool resumes) {
  JobInputs inputs;
  ASSIGN_OR_RETURN(inputs.weights, Resolve(spec));
  // A checkpoint has its model with it, and is checked against the data later.
  const bool lacks_model = resumes && spec.model().has_onnx() && !Exists(spec.model().onnx());
  std::shared_ptr<const model::Imported> imported;
  if (spec.model().has_onnx() && !lacks_model) {
    ASSIGN_OR_RETURN(inputs.converted, ReadStartWeights(spec, resumes ? "" : inputs.weights));
    ASSIGN_OR_RETURN(imported, ImportedModel(spec, inputs.converted));
  }
  // First, so that a wrong model is refused before the data is downloaded.
  ASSIGN_OR_RETURN(std::optional<model::Model> model, train::CheckWithoutData(spec, imported));

  data::OpenOptions options = {.pixels = place == DataPlace::kOnWorkers};
  if (place == DataPlace::kHere) options.download = DownloadShowingProgress;
  absl::StatusOr<data::Splits> splits = data::Open(spec.data(), options);
  if (splits.ok()) {
    inputs.data_roots = data::RootsFor(spec.data(), *splits);
    if (lacks_model) return inputs;
    ASSIGN_OR_RETURN(train::Setup setup, train::Setup::Create(spec, *std::move(splits), imported));
    if (place == DataPlace::kOnWorkers) {
      ASSIGN_OR_RETURN(inputs.worker_bytes, train::WorkerBytes(setup.spec, setup.model));
    }
    model = std::move(setup.model);
    spec = std::move(setup.spec);
  } else if (!absl::IsNotFound(splits.status())) {
    return splits.status();
  } else if (place == DataPlace::kHere) {
    return AsBadInput(splits.status());
  }

  if (!resumes && job::StartsFromAFile(spec)) {
    RETURN_IF_ERROR(CheckWeights(spec, inputs, model));
  }
  return inputs;
}

}  // namespace

absl::Status DownloadShowingProgress(const data::CatalogEntry& entry) {
  ProgressDisplay display;
  display.Line(
      absl::StrCat("downloading ", entry.name, " into ", data::CacheFolderOf(entry).string()));
  return data::Download(entry, ShownOn(display));
}

absl::StatusOr<Path> ResolveWeights(job::JobFile& file) {
  return file.Locate(Resolve(file.mutable_spec()));
}

absl::StatusOr<JobInputs> PrepareJob(job::JobFile& file, DataPlace place, bool resumes) {
  return file.Locate(Prepare(file.mutable_spec(), place, resumes));
}

absl::StatusOr<std::string> UploadData(const rpc::CoordinatorClient& client,
                                       const job::JobFile& file) {
  ASSIGN_OR_RETURN(const data::Parcel parcel,
                   file.Locate(data::Parcel::Gather(file.spec().data())));
  ProgressDisplay display;
  const auto pass = [&](std::string_view doing, const rpc::CoordinatorClient::Sink& sink) {
    return parcel.Write(rpc::kChunkBytes, [&, bytes = int64_t{0}](std::string_view piece) mutable {
      bytes = std::min(parcel.bytes(), bytes + std::ssize(piece));
      return ShownOn(display)(doing, bytes, parcel.bytes()) ? sink(piece)
                                                            : absl::CancelledError("stopped");
    });
  };
  Sha256 hash;
  RETURN_IF_ERROR(pass("reading", [&](std::string_view piece) {
    hash.Add(piece);
    return absl::OkStatus();
  }));
  std::string sha256 = hash.Finish();
  ASSIGN_OR_RETURN(const bool cached, client.HasArtifact(sha256));
  display.Line(cached ? "the cluster has this data already"
                      : "uploading " + FormatBytes(parcel.bytes()));
  if (cached) return sha256;
  return client.UploadFrom(std::bind_front(pass, "uploading"));
}

absl::StatusOr<v1::Job> SubmitJob(const rpc::CoordinatorClient& client, const job::JobFile& file,
                                  const JobInputs& inputs, const Path& checkpoint,
                                  v1::SubmitJobRequest request) {
  *request.mutable_spec() = file.spec();
  request.set_worker_bytes(inputs.worker_bytes);
  if (request.request_id().empty()) request.set_request_id(UnguessableId());
  if (!checkpoint.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_resume_sha256(), client.Upload(checkpoint));
  } else if (!inputs.converted.empty()) {
    const auto send = [&](const rpc::CoordinatorClient::Sink& sink) -> absl::Status {
      for (const std::string_view chunk :
           absl::StrSplit(inputs.converted, absl::ByLength(rpc::kChunkBytes))) {
        RETURN_IF_ERROR(sink(chunk));
      }
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(*request.mutable_start_weights_sha256(), client.UploadFrom(send));
  } else if (!inputs.weights.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_start_weights_sha256(), client.Upload(inputs.weights));
  }
  return file.Locate(client.Submit(request));
}

}  // namespace lockstep::cli
