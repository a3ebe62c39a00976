#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "ops/tensor.h"

namespace lockstep::model {

// A tensor of a safetensors file. Its bytes belong to someone else.
struct StoredTensor {
  // As the format names it: "F32", "I64" and so on.
  std::string dtype;
  ops::Shape shape;
  std::string_view bytes;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// The result points into `file`.
absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file);

// The same tensors always give the same bytes.
std::string SerializeSafetensors(const StoredTensors& tensors);

// From any of F64, F32, F16 and BF16.
absl::StatusOr<std::vector<float>> ToFloats(const StoredTensor& tensor);

template <class T>
std::string_view ViewOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace lockstep::model
