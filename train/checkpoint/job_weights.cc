#include "train/checkpoint/job_weights.h"

#include <utility>

#include <absl/strings/match.h>

#include "base/text.h"
#include "job/recipe.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::train {
namespace {

std::string StartField(const v1::JobSpec& spec) {
  if (spec.model().has_pretrained()) return "model.pretrained: " + spec.model().pretrained();
  if (spec.model().has_weights()) return "model.weights: " + spec.model().weights();
  return job::ImportedField(spec) + ": " + job::ImportedFile(spec);
}

// Under the model's own names.
absl::StatusOr<model::StoredTensors> StartTensors(const model::Program& model,
                                                  std::string_view file) {
  ASSIGN_OR_RETURN(model::StoredTensors stored, WeightsIn(file));
  if (!model.own_name()) return stored;
  model::StoredTensors renamed;
  for (const auto& [name, tensor] : stored) renamed[model.own_name()(name)] = tensor;
  renamed.erase("");
  return renamed;
}

}  // namespace

absl::StatusOr<JobWeights> JobWeights::Open(const v1::JobSpec& spec, const model::Program& program,
                                            FileBytes file) {
  std::optional<model::StoredTensors> stored;
  if (!file.empty()) {
    ASSIGN_OR_RETURN(stored, At(StartField(spec), StartTensors(program, file)));
  }
  JobWeights start(std::move(file), StartField(spec), {program, spec.seed(), std::move(stored)});
  if (const std::optional<int64_t> classes = start.weights_.ReplaceHead()) {
    start.note_ = absl::StrCat("replaced the head, ", program.head(), ", which was for ",
                               WithCommas(*classes), " classes, by a new one for ",
                               WithCommas(program.output_width()));
  }
  std::vector<std::string> added = start.weights_.AddNew();
  std::erase_if(added, [](const std::string& name) { return absl::StrContains(name, ".lora_"); });
  if (!added.empty())
    start.note_ = "the weights lack " + FirstFew(added) + ", which start at random";
  start.base_types_ = BaseTypesOf(spec, program, start.weights_);
  return start;
}

absl::Status JobWeights::Check() const {
  const auto ignore = [](const model::StateTensor&, int64_t, auto) { return absl::OkStatus(); };
  RETURN_IF_ERROR(At(field_, weights_.LoadAll(ignore).status()));
  return At(field_, weights_.LoadBase(ignore));
}

absl::StatusOr<model::BatchCounts> JobWeights::LoadInto(const ModelState& state) const {
  return At(field_, weights_.LoadAll(state.writer()));
}

absl::Status JobWeights::LoadBaseInto(ModelState& state) const {
  const absl::Status status = state.LoadBase(weights_, file_);
  return IsBadInput(status) ? At(field_, status) : status;
}

}  // namespace lockstep::train
