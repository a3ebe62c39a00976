#include "cli/run/start_weights.h"

#include <set>

#include "cli/output/terminal.h"
#include "coordinator/artifact_store.h"
#include "job/recipe.h"
#include "model/onnx/import.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {
namespace {

absl::StatusOr<FileBytes> Mapped(std::string_view field, const Path& file,
                                 int64_t limit = coordinator::kMaxArtifactBytes) {
  absl::StatusOr<FileBytes> bytes = FileBytes::Map(file);
  RETURN_IF_ERROR(At(field, AsBadInput(bytes.status())));
  if (std::ssize(bytes->view()) > limit)
    return BadInput(field, ": ", file.string(), ": is larger than the limit of ", limit, " bytes");
  return bytes;
}

// A file that is made here takes disk, and not memory, for as long as it is needed.
absl::StatusOr<FileBytes> Spooled(const std::function<absl::Status(const ByteSink&)>& write) {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  ASSIGN_OR_RETURN(const PendingFile file, PendingFile::In(folder.path()));
  RETURN_IF_ERROR(write(std::bind_front(&PendingFile::Append, &file)));
  return FileBytes::Map(file.path());
}

absl::StatusOr<FileBytes> Convert(const Path& file, bool allow_folded) {
  ASSIGN_OR_RETURN(const FileBytes bytes, Mapped("model.onnx", file, model::onnx::kMaxFileBytes));
  ASSIGN_OR_RETURN(
      model::onnx::Converted converted,
      At("model.onnx: " + file.string(), model::onnx::Convert(bytes, file.parent_path())));
  RETURN_IF_ERROR(At("model.onnx: " + file.string(), converted.CheckTrainable(allow_folded)));
  static std::set<Path> warned_of;
  if (warned_of.insert(file).second) std::ranges::for_each(converted.warnings, PrintError);
  return Spooled([&](const ByteSink& sink) { return sink(converted.weights); });
}

}  // namespace

absl::StatusOr<FileBytes> ReadStartWeights(const v1::JobSpec& spec, const Path& weights,
                                           bool trains) {
  ASSIGN_OR_RETURN(FileBytes given,
                   weights.empty() ? FileBytes() : Mapped("model.weights", weights));
  if (!job::ImportsItsModel(spec)) return given;
  // A run's own weights need no other file.
  if (!Exists(job::ImportedFile(spec)) && model::ImportedModel(spec, given).ok()) return given;
  ASSIGN_OR_RETURN(
      FileBytes converted,
      spec.model().has_program()
          ? Mapped("model.program", spec.model().program())
          : Convert(spec.model().onnx(), !trains || spec.model().allow_folded_batch_norm()));
  if (weights.empty()) return converted;
  ASSIGN_OR_RETURN(const model::StoredTensors tensors,
                   At("model.weights: " + weights.string(), train::WeightsIn(given)));
  ASSIGN_OR_RETURN(const model::Metadata graph, model::ParseSafetensorsMetadata(converted));
  return Spooled(std::bind_front(model::WriteSafetensors, model::SourcesOf(tensors), graph));
}

}  // namespace lockstep::cli
