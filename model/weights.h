#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/program.h"
#include "model/tensor_stream.h"

// A model's tensors, on their way from and to files with PyTorch's names.
namespace lockstep::model {

// Each BatchNorm's num_batches_tracked, by name. It is reported, but affects nothing.
using BatchCounts = std::map<std::string, int64_t>;

// What a model's state starts as: the tensors of a file, and for the rest those of the seed.
class StartingWeights {
 public:
  // The model, and the file that `stored` points into, must outlive it.
  StartingWeights(const Program& model, uint64_t seed, std::optional<StoredTensors> stored = {})
      : model_(model), seed_(seed), stored_(std::move(stored)) {}

  // If the file has the model's head for another number of classes, leaves the head to the seed,
  // and returns that number.
  std::optional<int64_t> ReplaceHead();
  // Leaves to the seed those tensors that may be new, where the file lacks them. Returns their
  // names.
  std::vector<std::string> AddNew();

  // Null for a tensor of the seed.
  const StoredTensor* Find(const StateTensor& tensor) const;
  absl::Status Load(const StateTensor& tensor, const TensorWriter& writer) const;
  // All but LoRA's base. The file must have exactly the model's tensors, but for that.
  absl::StatusOr<BatchCounts> LoadAll(const TensorWriter& writer) const;
  // All of LoRA's base.
  absl::Status LoadBase(const TensorWriter& writer) const;

 private:
  bool IsRandomlyInitialised(const StateTensor& tensor) const {
    return !stored_ || new_.contains(tensor.name);
  }
  absl::Status CheckNames(const BatchCounts& counts) const;

  const Program& model_;
  uint64_t seed_;
  std::optional<StoredTensors> stored_;
  std::set<std::string> new_;
};

// A tensor of a file of the model's weights.
struct ExportedTensor {
  TensorSource source;
  // Null unless it is of the state.
  const StateTensor* tensor = nullptr;
};

// All but LoRA's base. Writing one fails, naming it, if a value is not finite.
std::map<std::string, ExportedTensor> ExportedTensors(const Program& model,
                                                      const BatchCounts& counts,
                                                      const TensorReader& reader);
TensorSources SourcesOf(const std::map<std::string, ExportedTensor>& tensors);

// The key of the metadata under which a file of adapters has the SHA-256 of its base's file.
inline constexpr char kBaseKey[] = "lockstep.base";

// What every file of the model's weights carries with them.
Metadata MetadataOf(const Program& model, const std::string& base_sha256);

}  // namespace lockstep::model
