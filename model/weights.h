#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/program.h"
#include "model/safetensors.h"

namespace lockstep::model {

inline constexpr int64_t kMaxWeightsFileBytes = int64_t{64} << 30;

// A model's flat state on the host, and its passage to and from PyTorch's names and layouts. It
// ends before LoRA's base, unless its owner has appended that.
struct Weights {
  std::vector<float> state;
  // Each BatchNorm's num_batches_tracked, by name. It is reported, but affects nothing.
  std::map<std::string, int64_t> batches_tracked;

  // PyTorch's default initialisation, as a pure function of the seed.
  static Weights Initial(const Program& model, uint64_t seed);

  // From the bytes of a safetensors file, or its tensors, which must be exactly the model's.
  static absl::StatusOr<Weights> Import(const Program& model, std::string_view file);
  static absl::StatusOr<Weights> Import(const Program& model, const StoredTensors& stored);

  // If `stored` has the model's head for another number of classes, puts the initial head in its
  // place, and returns that number. The tensors then point into `values` too.
  static std::optional<int64_t> ReplaceHead(const Program& model, uint64_t seed,
                                            StoredTensors& stored,
                                            std::list<std::vector<float>>& values);

  // Adds the initial values of the tensors that may be new, where `stored` lacks them. Returns
  // their names.
  static std::vector<std::string> AddNew(const Program& model, uint64_t seed, StoredTensors& stored,
                                         std::list<std::vector<float>>& values);

  // The bytes of a safetensors file. Fails, naming the tensor, if a value is not finite.
  absl::StatusOr<std::string> Export(const Program& model,
                                     const std::string& base_sha256 = "") const;
  // The same as tensors. They point into this and into `values`.
  absl::StatusOr<StoredTensors> Export(const Program& model,
                                       std::list<std::vector<float>>& values) const;
};

// Takes a part of the state, and where that starts.
using StateSink = std::function<absl::Status(int64_t offset, std::span<const float> values)>;

// Hands on LoRA's base a tensor at a time: from `stored`, or if that is null from the seed.
absl::Status ReadBase(const Program& model, uint64_t seed, const StoredTensors* stored,
                      const StateSink& sink);

// The key of the metadata under which a file of adapters has the SHA-256 of its base's file.
inline constexpr char kBaseKey[] = "lockstep.base";

// What every file of the model's weights carries with them.
Metadata MetadataOf(const Program& model, const std::string& base_sha256);

// One tensor's part of a row that is laid out like the state, in PyTorch's order; and back.
std::vector<float> ToTorch(const StateTensor& tensor, std::span<const float> row);
absl::Status FromTorch(const StateTensor& tensor, const StoredTensor& stored, std::span<float> row);

}  // namespace lockstep::model
