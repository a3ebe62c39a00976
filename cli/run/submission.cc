#include "cli/run/submission.h"

#include <malloc.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/sha256.h"
#include "base/text.h"
#include "cli/output/terminal.h"
#include "cli/run/parse_data.h"
#include "cli/run/start_weights.h"
#include "cli/s3/inputs.h"
#include "data/fetch/download.h"
#include "data/formats/records.h"
#include "data/formats/upload_archive.h"
#include "job/complete.h"
#include "job/recipe.h"
#include "job/shard_size.h"
#include "rpc/chunks.h"
#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/job_weights.h"
#include "train/execute/needs.h"
#include "train/setup.h"

namespace lockstep::cli {
namespace {

// Only its records tell how large a captured module's samples are.
absl::Status FitShardsToRecords(job::JobFile& file) {
  v1::JobSpec& spec = file.mutable_spec();
  if (file.Gives("shard_size") || !job::AsksForGpu(spec) || !spec.data().has_path() ||
      !Exists(Path(spec.data().path()) / data::kRecordsFile)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(spec, {}));
  const data::RecordSet& records = *splits.train_records;
  const ops::MicrobatchLayout layout = {records.schema(), {.lengths = records.longest()}};
  int64_t integers = 0;
  int64_t floats = 0;
  for (size_t field = 0; field < layout.fields.size(); ++field) {
    int64_t& most = layout.fields[field].dtype == ops::DType::kI32 ? integers : floats;
    most = std::max(most, layout.ElementsOf(field));
  }
  spec.set_shard_size(job::RecordShardSize(spec, integers, floats));
  return job::Complete(spec);
}

// A `normalize` in any list replaces the usual one, so the other split would get none.
absl::Status CheckNormalisation(const v1::DataSpec& data) {
  const auto normalises = [](const auto& list) {
    return std::ranges::any_of(list, &v1::Transform::has_normalize);
  };
  const bool in_training = normalises(data.train_transforms());
  if (in_training == normalises(data.eval_transforms())) return absl::OkStatus();
  return BadInput("data.", in_training ? "train" : "eval", "_transforms: has normalize, but data.",
                  in_training ? "eval" : "train",
                  "_transforms has none, so the model would be evaluated on other pixel values "
                  "than it was trained on; move it to data.transforms");
}

absl::StatusOr<train::JobWeights> OpenWeights(const v1::JobSpec& spec, const JobInputs& inputs,
                                              const model::Program& model) {
  ASSIGN_OR_RETURN(FileBytes file, inputs.converted.empty() ? ReadStartWeights(spec, inputs.weights)
                                                            : inputs.converted);
  return train::JobWeights::Open(spec, model, std::move(file));
}

absl::Status CheckWeights(const v1::JobSpec& spec, const JobInputs& inputs,
                          const std::optional<model::Program>& model) {
  if (!model && !inputs.converted.empty()) return absl::OkStatus();
  if (!model) return At("model.weights", AsBadInput(OpenForReading(inputs.weights).status()));
  ASSIGN_OR_RETURN(const train::JobWeights weights, OpenWeights(spec, inputs, *model));
  return weights.Check();
}

absl::StatusOr<int64_t> LeastMemory(const train::Setup& setup, const JobInputs& inputs) {
  ASSIGN_OR_RETURN(const train::JobWeights weights,
                   setup.program.has_base()
                       ? OpenWeights(setup.spec, inputs, setup.program)
                       : train::JobWeights::Open(setup.spec, setup.program, {}));
  return train::WorkerBytes(setup, weights.base_types());
}

absl::StatusOr<LanguageFiles> PrepareText(job::JobFile& file, const Earlier& earlier) {
  const Path run = earlier.resumed ? earlier.resumed->file.parent_path().parent_path() : Path();
  ASSIGN_OR_RETURN(LanguageFiles files, LanguageFiles::Of(file.mutable_spec(), run));
  ASSIGN_OR_RETURN(data::TokeniseOptions options, files.OptionsFor(file.spec()));
  ReadAsResumed(earlier.manifest(), options);
  RETURN_IF_ERROR(Tokenise(file, std::move(options)));
  ChoosePrefixSharing(file.mutable_spec(), earlier);
  return files;
}

absl::StatusOr<JobInputs> Prepare(v1::JobSpec& spec, DataPlace place, const Earlier& earlier,
                                  JobInputs inputs) {
  const bool resumes = earlier.resumed.has_value();
  std::shared_ptr<const model::Imported> imported;
  if (job::ImportsItsModel(spec) && resumes && !Exists(job::ImportedFile(spec))) {
    // A checkpoint has its model with it.
    ASSIGN_OR_RETURN(const FileBytes checkpoint, FileBytes::Map(earlier.resumed->file));
    ASSIGN_OR_RETURN(imported, model::ImportedModel(spec, checkpoint));
  } else if (job::ImportsItsModel(spec)) {
    const bool starts = !resumes && !earlier.in_folder;
    ASSIGN_OR_RETURN(
        inputs.converted,
        ReadStartWeights(spec, resumes && !spec.model().has_lora() ? "" : inputs.weights,
                         /*trains=*/starts));
    ASSIGN_OR_RETURN(imported, model::ImportedModel(spec, inputs.converted));
  }
  // First, so that a wrong model is refused before the data is downloaded.
  ASSIGN_OR_RETURN(std::optional<model::Program> model, train::CheckWithoutData(spec, imported));

  ProgressDisplay display;
  data::OpenOptions options = {.pixels = place == DataPlace::kOnWorkers || resumes,
                               .progress = ShownOn(display)};
  if (place == DataPlace::kHere) options.download = DownloadShowingProgress;
  absl::StatusOr<data::Splits> splits = data::Open(spec, options);
  if (splits.ok()) {
    inputs.data_roots = data::RootsFor(spec.data(), *splits);
    ASSIGN_OR_RETURN(train::Setup setup, train::Setup::Create(spec, *std::move(splits), imported));
    if (place == DataPlace::kOnWorkers) {
      ASSIGN_OR_RETURN(inputs.worker_bytes, LeastMemory(setup, inputs));
    }
    // Here the user can watch it, and the trainers then find the hashes in the cache.
    if (resumes || (place == DataPlace::kHere && setup.splits.on_disk)) {
      ASSIGN_OR_RETURN(inputs.fingerprint,
                       At(data::SourceField(spec.data()),
                          data::Fingerprint::Of(setup.splits, options.progress)));
    }
    inputs.batch_schedule = setup.batch_schedule;
    inputs.file_sizes = train::FileSizesOf(setup.spec, setup.program);
    model = std::move(setup.program);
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

absl::StatusOr<JobInputs> PrepareJob(job::JobFile& file, DataPlace place, const Earlier& earlier) {
  KeepRevision(*file.mutable_spec().mutable_model(), earlier);
  RETURN_IF_ERROR(ResolveArchitecture(file));
  if (earlier.manifest() == nullptr) {
    RETURN_IF_ERROR(file.Locate(CheckNormalisation(file.spec().data())));
  }
  JobInputs inputs;
  if (job::IsOnText(file.spec())) {
    ASSIGN_OR_RETURN(inputs.language, file.Locate(PrepareText(file, earlier)));
    inputs.needs_upload = place == DataPlace::kOnWorkers;
    if (file.spec().optimizer().kind() == "sgd" && !file.Gives("optimizer.kind"))
      PrintError(
          "optimizer.kind is not set, so this job uses SGD; transformers usually need adamw");
  }
  const v1::Manifest* resumed = earlier.resumed ? &earlier.resumed->manifest : nullptr;
  ASSIGN_OR_RETURN(const bool is_parsed, file.Locate(ParseData(file, {.resumed = resumed})));
  if (is_parsed) inputs.needs_upload = place == DataPlace::kOnWorkers;
  RETURN_IF_ERROR(file.Locate(FitShardsToRecords(file)));
  const bool has_transforms = KeepRecordedDefaults(file, earlier);
  // The weights' preprocessing depends on the data's channels.
  if (place == DataPlace::kHere && file.spec().model().has_pretrained() && !inputs.language) {
    RETURN_IF_ERROR(file.Locate(WithLocalData(file.spec().data())).status());
  }
  if (!inputs.language || !earlier.resumed || file.spec().model().has_lora()) {
    ASSIGN_OR_RETURN(const ResolvedWeights weights,
                     ResolveWeights(file, /*fills_transforms=*/!has_transforms));
    inputs.weights = weights.file;
    // A run keeps its own settings, whatever config.json says.
    InheritSettings(earlier.manifest() ? earlier.manifest()->spec().model() : weights.model,
                    *file.mutable_spec().mutable_model());
  }
  absl::StatusOr<JobInputs> prepared =
      Prepare(file.mutable_spec(), place, earlier, std::move(inputs));
  // The listing of a large data set would otherwise stay with this process for all of the run.
  malloc_trim(0);
  return file.Locate(std::move(prepared));
}

absl::StatusOr<std::string> UploadData(const rpc::CoordinatorClient& client,
                                       const job::JobFile& file) {
  const v1::DataSpec& given = file.spec().data();
  ASSIGN_OR_RETURN(const v1::DataSpec here, given.has_tokens() || given.has_table()
                                                ? given
                                                : file.Locate(WithLocalData(given)));
  ASSIGN_OR_RETURN(const data::UploadArchive archive,
                   file.Locate(data::UploadArchive::Gather(here)));
  ProgressDisplay display;
  const auto pass = [&](std::string_view doing, const ByteSink& sink) {
    return archive.Write(rpc::kChunkBytes, [&, bytes = int64_t{0}](std::string_view piece) mutable {
      bytes = std::min(archive.bytes(), bytes + std::ssize(piece));
      return ShownOn(display)(doing, bytes, archive.bytes()) ? sink(piece)
                                                             : absl::CancelledError("stopped");
    });
  };
  Sha256 hash;
  RETURN_IF_ERROR(pass("reading", hash.Sink()));
  std::string sha256 = hash.Finish();
  ASSIGN_OR_RETURN(const bool cached, client.HasArtifact(sha256));
  display.Line(cached ? "the cluster has this data already"
                      : "uploading " + FormatBytes(archive.bytes()));
  if (cached) return sha256;
  return client.UploadFrom(std::bind_front(pass, "uploading"));
}

absl::StatusOr<v1::Job> SubmitJob(const rpc::CoordinatorClient& client, const job::JobFile& file,
                                  const JobInputs& inputs, const Path& checkpoint,
                                  v1::SubmitJobRequest request) {
  *request.mutable_spec() = file.spec();
  request.set_worker_bytes(inputs.worker_bytes);
  if (request.request_id().empty()) request.set_request_id(UnguessableId());
  if (inputs.needs_upload && request.data_sha256().empty()) {
    ASSIGN_OR_RETURN(*request.mutable_data_sha256(), UploadData(client, file));
  }
  if (!checkpoint.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_resume_sha256(), client.Upload(checkpoint));
  }
  const bool needs_weights = checkpoint.empty() || file.spec().model().has_lora();
  if (needs_weights && !inputs.converted.empty()) {
    const auto send = std::bind_front(StreamBytes, inputs.converted.view());
    ASSIGN_OR_RETURN(*request.mutable_start_weights_sha256(), client.UploadFrom(send));
  } else if (needs_weights && !inputs.weights.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_start_weights_sha256(), client.Upload(inputs.weights));
  }
  return file.Locate(client.Submit(request));
}

}  // namespace lockstep::cli
