#include <absl/strings/str_split.h>

#include "base/file_parts.h"
#include "job/complete.h"
#include "job/sweep.h"
#include "job/yaml_writer.h"
#include "model/onnx/import.h"
#include "model/zoo/text/config.h"
#include "tests/fuzz/readers.h"
#include "train/checkpoint/checkpoint.h"
#include "train/execute/needs.h"
#include "train/setup.h"

namespace lockstep::fuzz {
namespace {

absl::StatusOr<model::Program> Planned(const v1::JobSpec& spec,
                                       std::shared_ptr<const model::Imported> imported = nullptr) {
  ASSIGN_OR_RETURN(auto model, train::CheckWithoutData(spec, imported));
  // These know their own inputs.
  if (!model && (spec.model().has_transformer() || (imported && imported->task() != nullptr))) {
    ASSIGN_OR_RETURN(model, model::ProgramFor(spec, {}, 2, std::move(imported)));
  }
  if (!model) return absl::NotFoundError("no data");
  RETURN_IF_ERROR(train::WorkerBytes(spec, *model).status());
  return *std::move(model);
}

absl::Status Ignore(const model::StateTensor& /*tensor*/, int64_t /*begin*/,
                    std::span<const float> /*values*/) {
  return absl::OkStatus();
}

}  // namespace

absl::Status Safetensors(Bytes bytes) {
  RETURN_IF_ERROR(model::ParseSafetensorsMetadata(bytes).status());
  ASSIGN_OR_RETURN(const model::StoredTensors tensors, model::ParseSafetensors(bytes));
  for (const auto& [name, tensor] : tensors) model::ToFloats(tensor).IgnoreError();
  ABSL_CHECK_OK(model::ParseSafetensors(model::SerializeSafetensors(tensors)));
  return absl::OkStatus();
}

absl::Status Checkpoint(Bytes bytes) {
  ASSIGN_OR_RETURN(const v1::Manifest manifest, train::PeekManifest(bytes));
  RETURN_IF_ERROR(train::ProvenanceAfter(manifest, manifest.spec(), {}).status());
  RETURN_IF_ERROR(train::WriteWeightsIn(bytes, [](std::string_view) { return absl::OkStatus(); }));
  ASSIGN_OR_RETURN(auto imported, model::ImportedModel(manifest.spec(), bytes));
  const absl::StatusOr<model::Program> planned = Planned(manifest.spec(), std::move(imported));
  // The rest would need the job's data, or LoRA's base.
  if (absl::IsNotFound(planned.status()) || manifest.spec().model().has_lora())
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const model::Program model, planned);
  ASSIGN_OR_RETURN(const train::Checkpoint checkpoint, train::Checkpoint::Open(bytes));
  RETURN_IF_ERROR(model::StartingWeights(model, 0, checkpoint.weights).LoadAll(Ignore).status());
  return checkpoint.LoadMoment(model, 0, Ignore);
}

absl::Status CheckpointParts(Bytes bytes) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(Scratch()));
  PartJoiner joiner(std::move(file), "id");
  for (const Bytes part : absl::StrSplit(bytes, "\n\n")) {
    RETURN_IF_ERROR(joiner.Add(part));
    RETURN_IF_ERROR(joiner.EndPart());
  }
  return joiner.Commit(Scratch() / "joined");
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

absl::Status LanguageConfig(Bytes bytes) {
  ASSIGN_OR_RETURN(const model::zoo::Config config, model::zoo::ReadConfig(bytes));
  v1::JobSpec spec =
      ParseJob("{task: causal_lm, model: {config: c}, data: {path: t, max_length: 8}}")->spec();
  *spec.mutable_model()->mutable_transformer() = config.transformer;
  RETURN_IF_ERROR(model::zoo::ConfigAsTrained(bytes, spec, config.classes).status());
  if (job::Complete(spec).ok() && Planned(spec).ok()) return absl::OkStatus();
  spec.set_task("classification");
  spec.clear_eval();
  spec.clear_early_stopping();
  RETURN_IF_ERROR(job::Complete(spec));
  return Planned(spec).status();
}

}  // namespace lockstep::fuzz
