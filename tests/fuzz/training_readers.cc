#include <absl/strings/escaping.h>
#include <google/protobuf/json/json.h>

#include "data/formats/records.h"
#include "job/complete.h"
#include "job/schema.h"
#include "model/zoo/text/config.h"
#include "ops/cpu/backend.h"
#include "tests/fuzz/readers.h"
#include "train/execute/needs.h"
#include "train/loop.h"

namespace lockstep::fuzz {
namespace {

constexpr int64_t kSamples = 3;
// A worker that offers this much is given nothing larger.
constexpr int64_t kMemory = 160 << 20;

// The loop ends with a checkpoint.
class DiscardingObserver : public train::SilentObserver {
  Path checkpoint_folder() const override { return folder_.path(); }

  const TemporaryFolder folder_ = *TemporaryFolder::Create();
};

// A step of two shards, and an evaluation.
absl::Status Train(v1::JobSpec spec, std::shared_ptr<const model::Imported> imported) {
  spec.set_batch_size(kSamples);
  spec.set_shard_size(imported && !imported->whole_batch_because().empty() ? kSamples : 2);
  spec.set_max_steps(1);
  RETURN_IF_ERROR(job::Complete(spec));
  if (spec.model().has_transformer()) spec.mutable_data()->set_tokens(Scratch());
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(spec, {}));
  ASSIGN_OR_RETURN(const train::Setup setup,
                   train::Setup::Create(spec, std::move(splits), std::move(imported)));
  ASSIGN_OR_RETURN(const int64_t bytes, train::WorkerBytes(setup, {}));
  if (bytes > kMemory) return absl::ResourceExhaustedError("it does not fit");
  static const std::unique_ptr<ops::Backend> backend = ops::cpu::NewBackend(1);
  DiscardingObserver observer;
  ASSIGN_OR_RETURN(const auto loop, train::TrainLoop::Create(setup, *backend, observer));
  // Weights of zero may well give a loss that is not finite.
  const absl::Status status = loop->Run({});
  return loop->steps() > 0 ? absl::OkStatus() : status;
}

absl::StatusOr<std::shared_ptr<const model::Imported>> Import(const v1::JobSpec& spec,
                                                              Bytes program) {
  const model::Metadata metadata = {{model::kProgramKey, "1:" + absl::Base64Escape(program)}};
  return model::ImportedModel(spec, model::SerializeSafetensors({}, metadata));
}

v1::JobSpec JobOnRecords() {
  v1::JobSpec spec;
  spec.mutable_model()->set_program("/program");
  spec.mutable_data()->set_path(Scratch());
  return spec;
}

// Samples of ones, of the lengths that the program gives as an example.
absl::Status WriteRecordsFor(const v1::CapturedProgram& program) {
  WriteFolder("", {});
  RETURN_IF_ERROR(job::SchemaOf(program.inputs()).status());
  v1::Records manifest;
  manifest.set_format_version(1);
  manifest.set_train_samples(kSamples);
  *manifest.mutable_fields() = program.inputs();
  for (const int32_t length : program.example_lengths()) {
    const std::vector<int64_t> ends = {length, 2 * int64_t{length}, kSamples * length};
    Written(absl::StrCat("train-ends-", manifest.lengths_size(), ".bin"), model::ViewOf(ends));
    v1::Records::Length& listed = *manifest.add_lengths();
    listed.set_multiple(1);
    listed.set_longest(length);
  }
  for (int i = 0; i < program.inputs_size(); ++i) {
    const v1::DataField& field = program.inputs(i);
    double count = kSamples;
    if (field.has_length() && field.length() < manifest.lengths_size())
      count *= manifest.lengths(field.length()).longest();
    for (const int64_t size : field.shape()) count *= static_cast<double>(size);
    if (count < 0 || count > 1e5) return absl::ResourceExhaustedError("too much data");
    const auto size = static_cast<size_t>(count);
    const std::vector<float> floats(size, 1);
    const std::vector<int32_t> integers(size, 1);
    const std::string bytes(size, 1);
    Written(absl::StrCat("train-", i, ".bin"), field.type() == v1::ELEMENT_TYPE_UINT8 ? bytes
                                               : field.type() == v1::ELEMENT_TYPE_INT32
                                                   ? model::ViewOf(integers)
                                                   : model::ViewOf(floats));
  }
  std::string json;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(manifest, &json));
  Written(data::kRecordsFile, json);
  return absl::OkStatus();
}

}  // namespace

absl::Status Program(Bytes bytes) {
  v1::JobSpec spec = JobOnRecords();
  ASSIGN_OR_RETURN(auto imported, Import(spec, bytes));
  v1::CapturedProgram program;
  ABSL_CHECK(program.ParseFromString(bytes));
  if (program.classifier()) {
    spec.mutable_data()->mutable_synthetic()->set_classes(2);
    spec.mutable_data()->mutable_synthetic()->set_samples(kSamples);
    for (const int size : {3, 8, 8}) spec.mutable_data()->mutable_synthetic()->add_shape(size);
  } else {
    RETURN_IF_ERROR(WriteRecordsFor(program));
  }
  return Train(std::move(spec), std::move(imported));
}

// The files are those of the sample in tests/formats, whose program reads them.
absl::Status Records(Bytes bytes) {
  static const std::string program =
      *ReadFile("tests/formats/0.6.0/fit/model.safetensors", 1 << 20);
  WriteFolder(bytes, {data::kRecordsFile, "train-0.bin", "train-1.bin", "train-ends-0.bin",
                      "eval-0.bin", "eval-1.bin", "eval-ends-0.bin"});
  return Train(JobOnRecords(), *model::ImportedModel(JobOnRecords(), program));
}

// The first byte chooses the task.
absl::Status Tokens(Bytes bytes) {
  if (bytes.empty()) return absl::NotFoundError("no task");
  const bool is_causal = bytes[0] == 'g';
  WriteFolder(bytes.substr(1),
              {"tokens.json", "train-tokens.bin", "train-index.bin", "train-origins.bin"});
  v1::JobSpec spec;
  spec.set_task(is_causal         ? "causal_lm"
                : bytes[0] == 'r' ? "regression"
                : bytes[0] == 'm' ? "multi_label"
                                  : "classification");
  spec.mutable_model()->set_config("/config.json");
  *spec.mutable_model()->mutable_transformer() =
      model::zoo::ReadConfig(
          absl::StrCat(
              R"({"model_type": ")", is_causal ? "llama" : "bert",
              R"(", "vocab_size": 8, "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 8})"))
          ->transformer;
  spec.mutable_data()->set_path("/text");
  spec.mutable_data()->set_max_length(8);
  return Train(std::move(spec), nullptr);
}

}  // namespace lockstep::fuzz
