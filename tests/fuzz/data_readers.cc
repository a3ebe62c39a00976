#include "data/formats/cifar.h"
#include "data/formats/idx.h"
#include "data/formats/numpy.h"
#include "data/formats/shards.h"
#include "data/formats/upload_archive.h"
#include "data/image/image_set.h"
#include "data/image/packed.h"
#include "data/source.h"
#include "data/table/label_table.h"
#include "data/table/table_set.h"
#include "data/targets.h"
#include "tests/fuzz/readers.h"

namespace lockstep::fuzz {
namespace {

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

// The input is a task's letter, and then the files of a parsed folder with two newlines between.
absl::Status Parsed(Bytes bytes, v1::JobSpec job, const std::vector<const char*>& names) {
  if (bytes.empty()) return absl::NotFoundError("no task");
  job.set_task(bytes[0] == 'r' ? "regression" : bytes[0] == 'm' ? "multi_label" : "classification");
  job.mutable_data()->set_path("data");
  WriteFolder(bytes.substr(1), names);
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

}  // namespace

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
  if (listing.entries.empty()) return absl::NotFoundError("no images");
  return ReadEnds(*data::NewImageSet(std::move(listing)));
}

absl::Status Csv(Bytes bytes) {
  Written("a.png", "");
  return data::ListTable(Written("list.csv", bytes)).status();
}

absl::Status ParsedTable(Bytes bytes) {
  v1::JobSpec job;
  job.mutable_data()->set_table(Scratch());
  return Parsed(bytes, job, {"table.json", "train.bin", "eval.bin", data::kStartFile});
}

absl::Status PackedImages(Bytes bytes) {
  v1::JobSpec job;
  job.mutable_data()->set_pictures(Scratch());
  return Parsed(bytes, job,
                {data::kPackedManifest, "train.index", "train.bin", "eval.index", "eval.bin"});
}

absl::Status Upload(Bytes bytes) {
  ASSIGN_OR_RETURN(const TemporaryFolder outer, TemporaryFolder::Create());
  data::Unpacker unpacker(outer.path() / "inner");
  absl::Status status = unpacker.Add(bytes.substr(0, bytes.size() / 2));
  if (status.ok()) status = unpacker.Add(bytes.substr(bytes.size() / 2));
  for (const Path& entry : Entries(outer.path())) ABSL_CHECK_EQ(entry.filename(), "inner");
  return status.ok() ? unpacker.Finish() : status;
}

}  // namespace lockstep::fuzz
