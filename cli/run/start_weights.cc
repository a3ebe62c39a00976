#include "cli/run/start_weights.h"

#include <set>

#include "cli/output/terminal.h"
#include "job/recipe.h"
#include "model/onnx/import.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<std::string> Read(std::string_view field, const Path& file, int64_t limit) {
  absl::StatusOr<std::string> bytes = ReadFile(file, limit);
  RETURN_IF_ERROR(At(field, AsBadInput(bytes.status())));
  return bytes;
}

absl::StatusOr<std::string> Convert(const Path& file, bool allow_folded) {
  ASSIGN_OR_RETURN(const std::string bytes, Read("model.onnx", file, model::onnx::kMaxFileBytes));
  ASSIGN_OR_RETURN(
      model::onnx::Converted converted,
      At("model.onnx: " + file.string(), model::onnx::Convert(bytes, file.parent_path())));
  RETURN_IF_ERROR(At("model.onnx: " + file.string(), converted.CheckTrainable(allow_folded)));
  static std::set<Path> warned_of;
  if (warned_of.insert(file).second) std::ranges::for_each(converted.warnings, PrintError);
  return std::move(converted.weights);
}

}  // namespace

absl::StatusOr<std::string> ReadStartWeights(const v1::JobSpec& spec, const Path& weights,
                                             bool trains) {
  ASSIGN_OR_RETURN(
      std::string given,
      weights.empty() ? "" : Read("model.weights", weights, model::kMaxWeightsFileBytes));
  if (!job::ImportsItsModel(spec)) return given;
  // A run's own weights need no other file.
  if (!Exists(job::ImportedFile(spec)) && model::ImportedModel(spec, given).ok()) return given;
  ASSIGN_OR_RETURN(
      std::string converted,
      spec.model().has_program()
          ? Read("model.program", spec.model().program(), model::kMaxWeightsFileBytes)
          : Convert(spec.model().onnx(), !trains || spec.model().allow_folded_batch_norm()));
  if (weights.empty()) return converted;
  ASSIGN_OR_RETURN(const model::StoredTensors tensors,
                   At("model.weights: " + weights.string(), train::WeightsIn(given)));
  ASSIGN_OR_RETURN(const model::Metadata graph, model::ParseSafetensorsMetadata(converted));
  return model::SerializeSafetensors(tensors, graph);
}

}  // namespace lockstep::cli
