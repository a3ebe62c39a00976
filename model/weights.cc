#include "model/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/random.h"
#include "base/text.h"
#include "model/safetensors.h"

namespace lockstep::model {
namespace {

Weights Zeros(const Model& model) {
  Weights weights = {.state = std::vector<float>(model.segments().size())};
  for (const StateTensor& tensor : model.tensors()) {
    if (std::string_view module = tensor.name; absl::ConsumeSuffix(&module, ".running_mean")) {
      weights.batches_tracked[absl::StrCat(module, ".num_batches_tracked")] = 0;
    }
  }
  return weights;
}

// Calls visit(index in PyTorch's order, index in the state), counting up the first.
template <class Visit>
void ForEachElement(const StateTensor& tensor, Visit visit) {
  const int64_t count = ops::Elements(tensor.shape);
  const bool reordered = tensor.order.differs();
  for (int64_t i = 0; i < count; ++i) {
    visit(i, tensor.offset + (reordered ? tensor.order.FromTorch(i) : i));
  }
}

bool AllFinite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

std::string FirstFew(std::vector<std::string> names) {
  constexpr size_t kShown = 8;
  if (const size_t count = names.size(); count > kShown) {
    names.resize(kShown);
    names.push_back(absl::StrCat("and ", count - kShown, " more"));
  }
  return absl::StrJoin(names, ", ");
}

absl::Status CheckNames(const Model& model, const Weights& weights, const StoredTensors& stored) {
  std::vector<std::string> missing;
  for (const StateTensor& tensor : model.tensors()) {
    if (!stored.contains(tensor.name)) missing.push_back(Quoted(tensor.name));
  }
  std::vector<std::string> extra;
  for (const auto& [name, tensor] : stored) {
    if (std::ranges::count(model.tensors(), name, &StateTensor::name) == 0 &&
        !weights.batches_tracked.contains(name)) {
      extra.push_back(Quoted(name));
    }
  }
  if (missing.empty() && extra.empty()) return absl::OkStatus();
  return BadInput("does not fit the model", missing.empty() ? "" : "; it lacks ", FirstFew(missing),
                  extra.empty() ? "" : "; the model has no ", FirstFew(extra));
}

absl::StatusOr<std::vector<float>> ValuesFor(const StateTensor& tensor,
                                             const StoredTensor& stored) {
  if (stored.shape != tensor.shape) {
    return BadInput("is ", ops::ToString(stored.shape), ", but the model's is ",
                    ops::ToString(tensor.shape));
  }
  ASSIGN_OR_RETURN(std::vector<float> values, ToFloats(stored));
  if (!AllFinite(values)) return BadInput("holds NaN or infinity");
  return values;
}

}  // namespace

Weights Weights::Initial(const Model& model, uint64_t seed) {
  Weights weights = Zeros(model);
  uint32_t index = 0;
  for (const StateTensor& tensor : model.tensors()) {
    RandomStream random(seed, StreamId(Purpose::kInitialise, index++));
    ForEachElement(tensor, [&](int64_t, int64_t at) {
      weights.state[at] = tensor.centre + random.Uniform(-tensor.spread, tensor.spread);
    });
  }
  return weights;
}

absl::StatusOr<Weights> Weights::Import(const Model& model, std::string_view file) {
  ASSIGN_OR_RETURN(const StoredTensors stored, ParseSafetensors(file));
  Weights weights = Zeros(model);
  RETURN_IF_ERROR(CheckNames(model, weights, stored));
  for (const StateTensor& tensor : model.tensors()) {
    ASSIGN_OR_RETURN(
        const std::vector<float> values,
        At("tensor " + Quoted(tensor.name), ValuesFor(tensor, stored.at(tensor.name))));
    ForEachElement(tensor, [&](int64_t i, int64_t at) { weights.state[at] = values[i]; });
  }
  for (auto& [name, count] : weights.batches_tracked) {
    const auto found = stored.find(name);
    if (found != stored.end() && found->second.dtype == "I64" && found->second.shape.empty()) {
      std::memcpy(&count, found->second.bytes.data(), sizeof count);
      count = std::clamp<int64_t>(count, 0, int64_t{1} << 62);
    }
  }
  return weights;
}

absl::StatusOr<std::string> Weights::Export(const Model& model) const {
  StoredTensors stored;
  std::vector<std::vector<float>> reordered;
  for (const StateTensor& tensor : model.tensors()) {
    std::vector<float>& values = reordered.emplace_back(ops::Elements(tensor.shape));
    ForEachElement(tensor, [&](int64_t i, int64_t at) { values[i] = state[at]; });
    if (!AllFinite(values)) {
      return absl::OutOfRangeError(absl::StrCat(tensor.name, " holds NaN or infinity"));
    }
    stored[tensor.name] = {"F32", tensor.shape, ViewOf(values)};
  }
  for (const auto& [name, count] : batches_tracked) {
    stored[name] = {"I64", {}, {reinterpret_cast<const char*>(&count), sizeof count}};
  }
  return SerializeSafetensors(stored);
}

}  // namespace lockstep::model
