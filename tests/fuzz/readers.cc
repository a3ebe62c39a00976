// libFuzzer's way into the readers of users' files. $FUZZ_READER names one. An error is a fine
// answer to any input; a crash, a hang or a huge allocation is not.

#include <fstream>
#include <functional>
#include <map>

#include <absl/strings/str_split.h>

#include "data/formats/cifar.h"
#include "data/formats/idx.h"
#include "data/formats/numpy.h"
#include "data/formats/shards.h"
#include "data/image/packed.h"
#include "data/image/picture_set.h"
#include "data/source.h"
#include "data/table/label_table.h"
#include "data/table/table_set.h"
#include "data/targets.h"
#include "job/job_file.h"
#include "job/sweep.h"
#include "job/yaml_writer.h"
#include "model/onnx/import.h"
#include "train/checkpoint/checkpoint.h"
#include "train/execute/needs.h"
#include "train/setup.h"

namespace lockstep {
namespace {

using Bytes = std::string_view;

const Path& Scratch() {
  static const TemporaryFolder folder = *TemporaryFolder::Create();
  return folder.path();
}

Path Written(const Path& name, Bytes bytes) {
  std::ofstream(Scratch() / name) << bytes;
  return Scratch() / name;
}

// For the formats of two files, the first byte is the length of the labels' file.
std::pair<Bytes, Bytes> LabelsAndSamples(Bytes bytes) {
  if (bytes.empty()) return {};
  const Bytes labels = bytes.substr(1, static_cast<uint8_t>(bytes[0]));
  return {labels, bytes.substr(1 + labels.size())};
}

absl::Status ReadEnds(const data::Dataset& dataset) {
  data::Image image;
  for (const int64_t index : {int64_t{0}, dataset.size() - 1}) {
    ABSL_CHECK_LT(dataset.Label(index), dataset.classes());
    RETURN_IF_ERROR(dataset.Read(index, image));
  }
  return absl::OkStatus();
}

absl::Status ReadEnds(const absl::StatusOr<std::optional<data::Splits>>& opened) {
  ASSIGN_OR_RETURN(const std::optional<data::Splits> splits, opened);
  if (!splits) return absl::NotFoundError("no data");
  RETURN_IF_ERROR(ReadEnds(*splits->train));
  return ReadEnds(*splits->eval);
}

absl::Status Idx(Bytes bytes) {
  const auto [labels, images] = LabelsAndSamples(bytes);
  ASSIGN_OR_RETURN(const auto dataset,
                   data::OpenIdx({Written("images", images), Written("labels", labels)}, true));
  return ReadEnds(*dataset);
}

absl::Status Cifar(Bytes bytes) {
  const auto [names, records] = LabelsAndSamples(bytes);
  for (const char* name : {"batches.meta.txt", "fine_label_names.txt"}) Written(name, names);
  const bool hundred = records.size() % 3074 == 0;
  Written(hundred ? "train.bin" : "data_batch_1.bin", records);
  Written(hundred ? "test.bin" : "test_batch.bin", records);
  absl::Status status = ReadEnds(data::OpenCifar(Scratch(), true));
  for (const Path& file : Entries(Scratch())) RemoveFile(file);
  return status;
}

absl::Status Numpy(Bytes bytes) {
  const auto [labels, samples] = LabelsAndSamples(bytes);
  Written("y_train.npy", labels);
  v1::JobSpec spec;
  spec.mutable_data()->set_path(Written("x_train.npy", samples).parent_path());
  return ReadEnds(data::OpenNumpy(spec, [](const Path&) { return absl::OkStatus(); }));
}

absl::Status Tar(Bytes bytes) {
  ASSIGN_OR_RETURN(data::Listings listings,
                   data::ListShards({Written("shard.tar", bytes)}, data::Unwatched));
  data::Listing& listing = listings.train;
  if (listing.entries.empty()) return absl::NotFoundError("no pictures");
  return ReadEnds(*data::NewPictureSet(std::move(listing)));
}

absl::Status Csv(Bytes bytes) {
  Written("a.png", "");
  return data::ListTable(Written("list.csv", bytes)).status();
}

// The input is a task's letter, and then the files of a parsed folder with two newlines between.
absl::Status Parsed(Bytes bytes, v1::JobSpec job, const std::vector<const char*>& names) {
  if (bytes.empty()) return absl::NotFoundError("no task");
  job.set_task(bytes[0] == 'r' ? "regression" : bytes[0] == 'm' ? "multi_label" : "classification");
  job.mutable_data()->set_path("data");
  const std::vector<Bytes> files = absl::StrSplit(bytes.substr(1), "\n\n");
  for (const Path& file : Entries(Scratch())) RemoveFile(file);
  for (size_t i = 0; i < std::min(files.size(), names.size()); ++i) Written(names[i], files[i]);
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(job, {}));
  for (const auto& dataset : {splits.train, splits.eval}) {
    dataset->TextOf(0);
    if (splits.targets) {
      std::vector<float> row(splits.targets->width());
      splits.targets->Read(dataset->Label(0), row);
    }
    RETURN_IF_ERROR(ReadEnds(*dataset));
  }
  return absl::OkStatus();
}

absl::Status ParsedTable(Bytes bytes) {
  v1::JobSpec job;
  job.mutable_data()->set_table(Scratch());
  return Parsed(bytes, job, {"table.json", "train.bin", "eval.bin", data::kStartFile});
}

absl::Status PackedPictures(Bytes bytes) {
  v1::JobSpec job;
  job.mutable_data()->set_pictures(Scratch());
  return Parsed(bytes, job,
                {data::kPackedManifest, "train.index", "train.bin", "eval.index", "eval.bin"});
}

absl::Status Safetensors(Bytes bytes) {
  RETURN_IF_ERROR(model::ParseSafetensorsMetadata(bytes).status());
  ASSIGN_OR_RETURN(const model::StoredTensors tensors, model::ParseSafetensors(bytes));
  for (const auto& [name, tensor] : tensors) model::ToFloats(tensor).IgnoreError();
  ABSL_CHECK_OK(model::ParseSafetensors(model::SerializeSafetensors(tensors)));
  return absl::OkStatus();
}

absl::StatusOr<model::Program> Planned(const v1::JobSpec& spec,
                                       std::shared_ptr<const model::Imported> imported = nullptr) {
  ASSIGN_OR_RETURN(auto model, train::CheckWithoutData(spec, std::move(imported)));
  if (!model) return absl::NotFoundError("no data");
  RETURN_IF_ERROR(train::WorkerBytes(spec, *model).status());
  return *std::move(model);
}

absl::Status Ignore(const model::StateTensor& /*tensor*/, int64_t /*begin*/,
                    std::span<const float> /*values*/) {
  return absl::OkStatus();
}

absl::Status Checkpoint(Bytes bytes) {
  ASSIGN_OR_RETURN(const v1::Manifest manifest, train::PeekManifest(bytes));
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, manifest.spec(), {}).status());
  ASSIGN_OR_RETURN(const model::Program model,
                   Planned(manifest.spec(), model::onnx::ModelIn(bytes).value_or(nullptr)));
  RETURN_IF_ERROR(train::WriteWeightsIn(bytes, [](std::string_view) { return absl::OkStatus(); }));
  ASSIGN_OR_RETURN(const train::Checkpoint checkpoint, train::Checkpoint::Open(bytes));
  RETURN_IF_ERROR(model::StartingWeights(model, 0, checkpoint.weights).LoadAll(Ignore).status());
  return checkpoint.LoadMoment(model, 0, Ignore);
}

absl::StatusOr<job::JobFile> ParseJob(Bytes bytes) {
  return job::JobFile::Parse(bytes, "/job.yaml", {}, job::Paths::kElsewhere);
}

absl::Status Job(Bytes bytes) {
  ASSIGN_OR_RETURN(const job::JobFile file, ParseJob(bytes));
  // A run's job.yaml must read back as the same job.
  const std::string written = job::ToYaml(file.spec());
  const absl::StatusOr<job::JobFile> again = ParseJob(written);
  ABSL_CHECK_OK(again);
  ABSL_CHECK_EQ(job::ToYaml(again->spec()), written);
  return Planned(file.spec()).status();
}

absl::Status Sweep(Bytes bytes) { return job::Sweep::Load(Written("sweep.yaml", bytes)).status(); }

absl::Status Onnx(Bytes bytes) {
  static const job::JobFile file =
      *ParseJob("{model: {onnx: m}, data: {synthetic: {shape: [2, 6, 6], classes: 3}}}");
  ASSIGN_OR_RETURN(const auto converted, model::onnx::Convert(bytes, std::nullopt));
  ASSIGN_OR_RETURN(auto imported, model::onnx::ModelIn(converted.weights));
  ASSIGN_OR_RETURN(const model::Program model, Planned(file.spec(), std::move(imported)));
  ASSIGN_OR_RETURN(model::StoredTensors stored, model::ParseSafetensors(converted.weights));
  return model::StartingWeights(model, 0, std::move(stored)).LoadAll(Ignore).status();
}

}  // namespace

absl::Status Read(const std::string& reader, Bytes bytes) {
  static const std::map<std::string, absl::Status (*)(Bytes)> readers = {
      {"checkpoint", Checkpoint},
      {"cifar", Cifar},
      {"csv", Csv},
      {"idx", Idx},
      {"job", Job},
      {"numpy", Numpy},
      {"onnx", Onnx},
      {"pictures", PackedPictures},
      {"safetensors", Safetensors},
      {"sweep", Sweep},
      {"table", ParsedTable},
      {"tar", Tar}};
  return readers.at(reader)(bytes);
}

}  // namespace lockstep

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const std::string reader = lockstep::Environment("FUZZ_READER");
  // A seed that is refused would leave most of its reader untried.
  static const bool is_seed = !lockstep::Environment("FUZZ_SEEDS_ONLY").empty();
  const absl::Status status = lockstep::Read(reader, {bytes, size});
  if (is_seed) ABSL_CHECK_OK(status);
  return 0;
}
