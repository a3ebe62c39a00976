#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "ops/core/tensor.h"

namespace lockstep::model {

// A tensor of a safetensors file. Its bytes belong to someone else.
struct StoredTensor {
  // As the format names it: "F32", "I64" and so on.
  std::string dtype;
  ops::Shape shape;
  std::string_view bytes;
};

using StoredTensors = std::map<std::string, StoredTensor>;

using Metadata = std::map<std::string, std::string>;

// The result points into `file`.
absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file);

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 16 << 20;

// This needs only the start of the file, as far as its header goes.
absl::StatusOr<Metadata> ParseSafetensorsMetadata(std::string_view file);

// The same tensors always give the same bytes.
std::string SerializeSafetensors(const StoredTensors& tensors, const Metadata& metadata = {});

// From any of F64, F32, F16 and BF16.
absl::StatusOr<std::vector<float>> ToFloats(const StoredTensor& tensor);

template <class T>
std::string_view ViewOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace lockstep::model
