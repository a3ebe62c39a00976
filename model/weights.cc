#include "model/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <absl/strings/strip.h>

#include "base/portable_math.h"
#include "base/text.h"

namespace lockstep::model {
namespace {

Weights Zeros(const Program& model) {
  Weights weights = {.state = std::vector<float>(model.saved_floats())};
  for (const StateTensor& tensor : model.tensors()) {
    if (std::string_view module = tensor.name;
        !tensor.in_base && absl::ConsumeSuffix(&module, ".running_mean")) {
      weights.batches_tracked[absl::StrCat(module, ".num_batches_tracked")] = 0;
    }
  }
  return weights;
}

// Calls visit(index in PyTorch's order, index in the state).
template <class Visit>
void ForEachElement(const StateTensor& tensor, Visit visit) {
  tensor.order.ForEach(
      [&](int64_t stored, int64_t index) { visit(index, tensor.offset + stored); });
}

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// In PyTorch's order.
std::vector<float> InitialValues(const Program& model, const StateTensor& tensor, uint64_t seed) {
  const auto index = static_cast<uint32_t>(&tensor - model.tensors().data());
  RandomStream random(seed, StreamId(Purpose::kInitialise, index));
  std::vector<float> values(ops::Elements(tensor.shape));
  for (float& value : values) {
    value = tensor.centre + (tensor.normal
                                 ? tensor.spread * static_cast<float>(portable::Normal(random))
                                 : random.Uniform(-tensor.spread, tensor.spread));
  }
  return values;
}

absl::Status CheckNames(const Program& model, const Weights& weights, const StoredTensors& stored) {
  std::vector<std::string> missing;
  for (const StateTensor& tensor : model.tensors()) {
    if (!tensor.in_base && !stored.contains(tensor.name)) missing.push_back(Quoted(tensor.name));
  }
  std::vector<std::string> extra;
  for (const auto& [name, tensor] : stored) {
    if (std::ranges::count(model.tensors(), name, &StateTensor::name) == 0 &&
        std::ranges::count(model.fixed_tensors(), name, &FixedTensor::name) == 0 &&
        !weights.batches_tracked.contains(name) &&
        !(model.has_base() && name.ends_with(".num_batches_tracked")) &&
        !(model.imported() && model.imported()->aliases().contains(name))) {
      extra.push_back(Quoted(name));
    }
  }
  if (missing.empty() && extra.empty()) return absl::OkStatus();
  return BadInput("does not fit the model", missing.empty() ? "" : "; it lacks ", FirstFew(missing),
                  extra.empty() ? "" : "; the model has no ", FirstFew(extra));
}

absl::Status ImportTensor(const StateTensor& tensor, const StoredTensor& stored,
                          std::span<float> row) {
  const std::string where = "tensor " + Quoted(tensor.name);
  RETURN_IF_ERROR(At(where, FromTorch(tensor, stored, row)));
  if (AllFinite(row.subspan(tensor.offset, ops::Elements(tensor.shape)))) return absl::OkStatus();
  return BadInput(where, ": holds NaN or infinity");
}

StoredTensor Initial(const Program& model, const StateTensor& tensor, uint64_t seed,
                     std::list<std::vector<float>>& values) {
  return {"F32", tensor.shape, ViewOf(values.emplace_back(InitialValues(model, tensor, seed)))};
}

}  // namespace

absl::Status ReadBase(const Program& model, uint64_t seed, const StoredTensors* stored,
                      const StateSink& sink) {
  for (const StateTensor& tensor : model.tensors()) {
    if (!tensor.in_base) continue;
    if (stored != nullptr && !stored->contains(tensor.name))
      return BadInput("does not fit the model; it lacks ", Quoted(tensor.name));
    StateTensor alone = tensor;
    alone.offset = 0;
    std::list<std::vector<float>> initial;
    std::vector<float> values(ops::Elements(tensor.shape));
    RETURN_IF_ERROR(ImportTensor(
        alone, stored != nullptr ? stored->at(tensor.name) : Initial(model, tensor, seed, initial),
        values));
    RETURN_IF_ERROR(sink(tensor.offset, values));
  }
  return absl::OkStatus();
}

Metadata MetadataOf(const Program& model, const std::string& base_sha256) {
  Metadata metadata;
  if (model.imported()) metadata[model.imported()->metadata_key()] = model.imported()->encoded();
  if (model.has_base()) metadata[kBaseKey] = base_sha256;
  return metadata;
}

std::vector<float> ToTorch(const StateTensor& tensor, std::span<const float> row) {
  std::vector<float> values(ops::Elements(tensor.shape));
  ForEachElement(tensor, [&](int64_t i, int64_t at) { values[i] = row[at]; });
  return values;
}

absl::Status FromTorch(const StateTensor& tensor, const StoredTensor& stored,
                       std::span<float> row) {
  if (stored.shape != tensor.shape) {
    return BadInput("is ", ops::ToString(stored.shape), ", but the model's is ",
                    ops::ToString(tensor.shape));
  }
  ASSIGN_OR_RETURN(const std::vector<float> values, ToFloats(stored));
  ForEachElement(tensor, [&](int64_t i, int64_t at) { row[at] = values[i]; });
  return absl::OkStatus();
}

Weights Weights::Initial(const Program& model, uint64_t seed) {
  Weights weights = Zeros(model);
  for (const StateTensor& tensor : model.tensors()) {
    if (tensor.in_base) continue;
    const std::vector<float> values = InitialValues(model, tensor, seed);
    ForEachElement(tensor, [&](int64_t i, int64_t at) { weights.state[at] = values[i]; });
  }
  return weights;
}

std::optional<int64_t> Weights::ReplaceHead(const Program& model, uint64_t seed,
                                            StoredTensors& stored,
                                            std::list<std::vector<float>>& values) {
  const auto found = stored.find(model.head() + ".weight");
  if (model.head().empty() || found == stored.end() || found->second.shape.size() < 2)
    return std::nullopt;
  const int64_t classes = found->second.shape[0];
  if (classes == model.output_width()) return std::nullopt;
  for (const StateTensor& tensor : model.tensors()) {
    if (tensor.in_head) stored[tensor.name] = model::Initial(model, tensor, seed, values);
  }
  return classes;
}

std::vector<std::string> Weights::AddNew(const Program& model, uint64_t seed, StoredTensors& stored,
                                         std::list<std::vector<float>>& values) {
  // Weights without any head get a new one.
  const bool is_backbone =
      !model.head().empty() && std::ranges::none_of(model.tensors(), [&](const StateTensor& it) {
        return it.in_head && stored.contains(it.name);
      });
  std::vector<std::string> names;
  for (const StateTensor& tensor : model.tensors()) {
    if ((tensor.may_be_new || (is_backbone && tensor.in_head)) && !stored.contains(tensor.name))
      stored[names.emplace_back(tensor.name)] = model::Initial(model, tensor, seed, values);
  }
  return names;
}

absl::StatusOr<Weights> Weights::Import(const Program& model, std::string_view file) {
  ASSIGN_OR_RETURN(const StoredTensors stored, ParseSafetensors(file));
  return Import(model, stored);
}

absl::StatusOr<Weights> Weights::Import(const Program& model, const StoredTensors& stored) {
  Weights weights = Zeros(model);
  RETURN_IF_ERROR(CheckNames(model, weights, stored));
  for (const StateTensor& tensor : model.tensors()) {
    if (tensor.in_base) continue;
    RETURN_IF_ERROR(ImportTensor(tensor, stored.at(tensor.name), weights.state));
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

absl::StatusOr<StoredTensors> Weights::Export(const Program& model,
                                              std::list<std::vector<float>>& values) const {
  StoredTensors stored;
  for (const StateTensor& tensor : model.tensors()) {
    if (tensor.offset >= std::ssize(state)) continue;
    if (!AllFinite(values.emplace_back(ToTorch(tensor, state)))) {
      return absl::OutOfRangeError(absl::StrCat(tensor.name, " holds NaN or infinity"));
    }
    stored[tensor.name] = {"F32", tensor.shape, ViewOf(values.back())};
  }
  for (const auto& [name, shape, integers, floats] : model.fixed_tensors()) {
    stored[name] = floats.empty() ? StoredTensor{"I64", shape, ViewOf(integers)}
                                  : StoredTensor{"F32", shape, ViewOf(floats)};
  }
  for (const auto& [name, count] : batches_tracked) {
    stored[name] = {"I64", {}, {reinterpret_cast<const char*>(&count), sizeof count}};
  }
  if (!model.imported()) return stored;
  for (const auto& [alias, name] : model.imported()->aliases()) {
    if (stored.contains(name)) stored.emplace(alias, stored[name]);
  }
  return stored;
}

absl::StatusOr<std::string> Weights::Export(const Program& model,
                                            const std::string& base_sha256) const {
  std::list<std::vector<float>> values;
  ASSIGN_OR_RETURN(const StoredTensors stored, Export(model, values));
  return SerializeSafetensors(stored, MetadataOf(model, base_sha256));
}

}  // namespace lockstep::model
