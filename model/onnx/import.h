#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "base/file.h"
#include "model/imported.h"
#include "model/onnx/program.h"

// An ONNX file becomes a safetensors file of its weights, with its graph in the metadata. So it
// travels as any starting weights do, and a checkpoint needs no other file.
namespace lockstep::model::onnx {

// Protobuf's limit. A larger model has external data.
inline constexpr int64_t kMaxFileBytes = (int64_t{1} << 31) - 1;

struct Converted {
  absl::Status CheckTrainable(bool allow_folded_batch_norm) const;

  std::string weights;
  std::vector<std::string> warnings;
  bool has_folded_batch_norm = false;
};

// `folder` is where any external data lies. An error lists all the operators that are missing.
absl::StatusOr<Converted> Convert(std::string_view file, const std::optional<Path>& folder);

// Otherwise it is safetensors, by its first bytes.
bool IsOnnx(std::string_view file);

// The graph in a safetensors file's metadata, which needs only the start of the file.
absl::StatusOr<OnnxModel> ProgramIn(std::string_view weights);
absl::StatusOr<std::shared_ptr<const Imported>> ModelIn(std::string_view weights,
                                                        bool loss_has_sigmoid = false);

}  // namespace lockstep::model::onnx
