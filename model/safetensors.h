#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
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

// A tensor that is to be written, and need never be whole in memory.
struct TensorSource {
  std::string dtype;
  ops::Shape shape;
  std::function<absl::Status(const ByteSink&)> write;
};

using TensorSources = std::map<std::string, TensorSource>;

// Their bytes must outlive the result.
TensorSources SourcesOf(const StoredTensors& tensors);

int64_t BytesOf(const TensorSource& tensor);

// The same tensors always give the same file.
struct SafetensorsLayout {
  SafetensorsLayout(const TensorSources& tensors, const Metadata& metadata);

  // All that comes before the tensors' bytes.
  std::string header;
  // Their names, in the order in which they follow it.
  std::vector<std::string> order;
};

absl::Status WriteSafetensors(const TensorSources& tensors, const Metadata& metadata,
                              const ByteSink& sink);
std::string SerializeSafetensors(const StoredTensors& tensors, const Metadata& metadata = {});

// From any of F64, F32, F16 and BF16. The second reads from element `first` on, and releases the
// pages that it has read.
absl::StatusOr<std::vector<float>> ToFloats(const StoredTensor& tensor);
absl::Status ReadFloats(const StoredTensor& tensor, int64_t first, std::span<float> to);

template <class T>
std::string_view ViewOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace lockstep::model
