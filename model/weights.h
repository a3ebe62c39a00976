#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace lockstep::model {

inline constexpr int64_t kMaxWeightsFileBytes = int64_t{64} << 30;

// A model's flat state on the host, and its passage to and from PyTorch's names and layouts.
struct Weights {
  std::vector<float> state;
  // Each BatchNorm's num_batches_tracked, by name. It is reported, but affects nothing.
  std::map<std::string, int64_t> batches_tracked;

  // PyTorch's default initialisation, as a pure function of the seed.
  static Weights Initial(const Model& model, uint64_t seed);

  // From the bytes of a safetensors file, which must have exactly the model's tensors.
  static absl::StatusOr<Weights> Import(const Model& model, std::string_view file);

  // The bytes of a safetensors file. Fails, naming the tensor, if a value is not finite.
  absl::StatusOr<std::string> Export(const Model& model) const;
};

}  // namespace lockstep::model
