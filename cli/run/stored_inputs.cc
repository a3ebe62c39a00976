#include "cli/run/stored_inputs.h"

#include <utility>

#include <google/protobuf/json/json.h>

#include "base/file_bytes.h"
#include "cli/run/run_folder.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::cli {

absl::StatusOr<v1::Inputs> ReadInputs(const Path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 64 << 20));
  v1::Inputs inputs;
  if (!google::protobuf::json::JsonStringToMessage(text, &inputs).ok() ||
      inputs.format_version() != 1) {
    return BadInput(file.string(), ": is damaged, or from a later version of lockstep");
  }
  return inputs;
}

absl::StatusOr<std::optional<v1::Inputs>> InputsOfWeights(const Path& weights) {
  // Whatever is wrong with the file is reported when its tensors are read.
  if (const absl::StatusOr<FileBytes> bytes = FileBytes::Map(weights); bytes.ok()) {
    if (const auto manifest = train::PeekManifest(*bytes); manifest.ok()) return manifest->inputs();
  }
  const Path beside = weights.parent_path() / kInputsFile;
  const bool is_a_runs =
      weights.filename() == kWeightsFile || weights.filename() == kBestWeightsFile;
  if (is_a_runs && Exists(beside)) return ReadInputs(beside);
  return std::nullopt;
}

}  // namespace lockstep::cli
