#include "cli/start_weights.h"

#include <set>

#include "cli/terminal.h"
#include "model/onnx/import.h"
#include "train/checkpoint.h"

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
  if (!spec.model().has_onnx()) return given;
  // A run's own weights need no other file.
  if (!Exists(spec.model().onnx()) && model::onnx::ModelIn(given).ok()) return given;
  ASSIGN_OR_RETURN(std::string converted,
                   Convert(spec.model().onnx(), !trains || spec.model().allow_folded_batch_norm()));
  if (weights.empty()) return converted;
  ASSIGN_OR_RETURN(const model::StoredTensors tensors,
                   At("model.weights: " + weights.string(), train::WeightsIn(given)));
  ASSIGN_OR_RETURN(const model::Metadata graph, model::ParseSafetensorsMetadata(converted));
  return model::SerializeSafetensors(tensors, graph);
}

absl::StatusOr<std::shared_ptr<const model::Imported>> ImportedModel(const v1::JobSpec& spec,
                                                                     std::string_view weights) {
  if (!spec.model().has_onnx()) return nullptr;
  return At("model.onnx", model::onnx::ModelIn(weights));
}

}  // namespace lockstep::cli
