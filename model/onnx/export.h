#pragma once

#include <map>
#include <string>

#include <absl/status/status.h>

#include "base/file.h"
#include "model/weights.h"

namespace lockstep::model::onnx {

// Writes the model as it is evaluated, for any batch size. Weights of over 1.5 GiB go to a second
// file, whose name adds ".data".
absl::Status Export(const Program& model, const TensorReader& weights,
                    std::map<std::string, std::string> metadata, const Path& file);

}  // namespace lockstep::model::onnx
