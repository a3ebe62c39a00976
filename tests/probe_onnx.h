#pragma once

#include <string>
#include <vector>

#include "model/safetensors.h"
#include "ops/core/backend.h"

// Both give the bytes of a safetensors file.
namespace lockstep {

// Runs an ONNX graph whose inputs are all initializers, and gives its first output. With input 0 as
// that output's gradient it also gives those of the tensors in `gradients`.
absl::StatusOr<std::string> RunOnnx(ops::Backend& backend, const std::string& path,
                                    const std::vector<std::string>& gradients,
                                    const model::StoredTensors& given);

// An empty tensor under the name of each operator that can be imported.
std::string OnnxOperators();

}  // namespace lockstep
