#include "model/weights.h"

#include <algorithm>
#include <cstring>

#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::model {
namespace {

ExportedTensor ConstantTensor(std::string dtype, ops::Shape shape, std::string_view bytes) {
  return {{std::move(dtype), std::move(shape),
           [own = std::string(bytes)](const ByteSink& sink) { return sink(own); }}};
}

}  // namespace

std::optional<int64_t> StartingWeights::ReplaceHead() {
  if (!stored_ || model_.head().empty()) return std::nullopt;
  const auto found = stored_->find(model_.head() + ".weight");
  if (found == stored_->end() || found->second.shape.size() < 2) return std::nullopt;
  const int64_t classes = found->second.shape[0];
  if (classes == model_.output_width()) return std::nullopt;
  for (const StateTensor& tensor : model_.tensors()) {
    if (tensor.in_head) new_.insert(tensor.name);
  }
  return classes;
}

std::vector<std::string> StartingWeights::AddNew() {
  // Weights without any head get a new one.
  const bool is_backbone =
      !model_.head().empty() && std::ranges::none_of(model_.tensors(), [&](const StateTensor& it) {
        return it.in_head && (IsRandomlyInitialised(it) || Find(it) != nullptr);
      });
  std::vector<std::string> names;
  for (const StateTensor& tensor : model_.tensors()) {
    if ((tensor.may_be_new || (is_backbone && tensor.in_head)) && !IsRandomlyInitialised(tensor) &&
        Find(tensor) == nullptr)
      new_.insert(names.emplace_back(tensor.name));
  }
  return names;
}

const StoredTensor* StartingWeights::Find(const StateTensor& tensor) const {
  if (!stored_ || IsRandomlyInitialised(tensor)) return nullptr;
  const auto found = stored_->find(tensor.name);
  return found == stored_->end() ? nullptr : &found->second;
}

absl::Status StartingWeights::Load(const StateTensor& tensor, const TensorWriter& writer) const {
  if (IsRandomlyInitialised(tensor))
    return InitialiseTensor(tensor, static_cast<uint32_t>(&tensor - model_.tensors().data()), seed_,
                            writer);
  const StoredTensor* stored = Find(tensor);
  if (stored == nullptr) return BadInput("does not fit the model; it lacks ", Quoted(tensor.name));
  return ImportTensor(tensor, *stored, NonFinite::kRefuse, writer);
}

absl::Status StartingWeights::CheckNames(const BatchCounts& counts) const {
  if (!stored_) return absl::OkStatus();
  std::vector<std::string> missing;
  for (const StateTensor& tensor : model_.tensors()) {
    if (!tensor.in_base && !IsRandomlyInitialised(tensor) && Find(tensor) == nullptr)
      missing.push_back(Quoted(tensor.name));
  }
  std::set<std::string_view> known;
  for (const StateTensor& tensor : model_.tensors()) known.insert(tensor.name);
  for (const FixedTensor& tensor : model_.fixed_tensors()) known.insert(tensor.name);
  std::vector<std::string> extra;
  for (const auto& [name, tensor] : *stored_) {
    if (!known.contains(name) && !counts.contains(name) &&
        !(model_.has_base() && name.ends_with(".num_batches_tracked")) &&
        !(model_.imported() && model_.imported()->aliases().contains(name))) {
      extra.push_back(Quoted(name));
    }
  }
  if (missing.empty() && extra.empty()) return absl::OkStatus();
  return BadInput("does not fit the model", missing.empty() ? "" : "; it lacks ", FirstFew(missing),
                  extra.empty() ? "" : "; the model has no ", FirstFew(extra));
}

absl::StatusOr<BatchCounts> StartingWeights::LoadAll(const TensorWriter& writer) const {
  BatchCounts counts;
  for (const StateTensor& tensor : model_.tensors()) {
    std::string_view module = tensor.name;
    if (tensor.in_base || !absl::ConsumeSuffix(&module, ".running_mean")) continue;
    const std::string name = absl::StrCat(module, ".num_batches_tracked");
    int64_t count = 0;
    if (stored_ && stored_->contains(name)) {
      const StoredTensor& stored = stored_->at(name);
      if (stored.dtype == "I64" && stored.shape.empty())
        std::memcpy(&count, stored.bytes.data(), sizeof count);
    }
    counts[name] = std::clamp<int64_t>(count, 0, int64_t{1} << 62);
  }
  RETURN_IF_ERROR(CheckNames(counts));
  for (const StateTensor& tensor : model_.tensors())
    RETURN_IF_ERROR(tensor.in_base ? absl::OkStatus() : Load(tensor, writer));
  return counts;
}

absl::Status StartingWeights::LoadBase(const TensorWriter& writer) const {
  for (const StateTensor& tensor : model_.tensors())
    RETURN_IF_ERROR(tensor.in_base ? Load(tensor, writer) : absl::OkStatus());
  return absl::OkStatus();
}

std::map<std::string, ExportedTensor> ExportedTensors(const Program& model,
                                                      const BatchCounts& counts,
                                                      const TensorReader& reader) {
  std::map<std::string, ExportedTensor> all;
  for (const StateTensor& tensor : model.tensors()) {
    if (!tensor.in_base) all[tensor.name] = {SourceOf(tensor, NonFinite::kRefuse, reader), &tensor};
  }
  for (const auto& [name, shape, integers, floats] : model.fixed_tensors()) {
    all[name] = floats.empty() ? ConstantTensor("I64", shape, ViewOf(integers))
                               : ConstantTensor("F32", shape, ViewOf(floats));
  }
  for (const auto& [name, count] : counts)
    all[name] = ConstantTensor("I64", {}, ViewOf(std::vector{count}));
  if (!model.imported()) return all;
  for (const auto& [alias, name] : model.imported()->aliases()) {
    if (all.contains(name)) all.emplace(alias, all[name]);
  }
  return all;
}

TensorSources SourcesOf(const std::map<std::string, ExportedTensor>& tensors) {
  TensorSources sources;
  for (const auto& [name, tensor] : tensors) sources[name] = tensor.source;
  return sources;
}

Metadata MetadataOf(const Program& model, const std::string& base_sha256) {
  Metadata metadata;
  if (model.imported()) metadata[model.imported()->metadata_key()] = model.imported()->encoded();
  if (model.has_base()) metadata[kBaseKey] = base_sha256;
  return metadata;
}

}  // namespace lockstep::model
