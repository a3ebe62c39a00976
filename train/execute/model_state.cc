#include "train/execute/model_state.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "ops/core/formats.h"

namespace lockstep::train {
namespace {

using enum ops::DType;

std::optional<ops::DType> TypeInFile(const model::StoredTensor* stored) {
  if (stored == nullptr) return std::nullopt;
  if (stored->dtype == "BF16") return kBf16;
  if (stored->dtype == "F16") return kF16;
  return stored->dtype == "F32" ? std::optional(kF32) : std::nullopt;
}

int64_t RoomInBytes(const model::StateTensor& tensor, ops::DType dtype) {
  return RoundUp(ops::StorageBytes(dtype, tensor.room), ops::kAlignment);
}

}  // namespace

BaseTypes BaseTypesOf(const v1::JobSpec& spec, const model::Program& program,
                      const model::StartingWeights& weights) {
  const std::string& wanted = spec.model().frozen_precision();
  BaseTypes types;
  for (const model::StateTensor& tensor : program.tensors()) {
    ops::DType& type = types.emplace_back(TypeInFile(weights.Find(tensor)).value_or(kF32));
    if (wanted == "fp32") type = kF32;
    if (wanted == "bf16") type = kBf16;
    if (wanted == "fp16") type = kF16;
    // As in QLoRA, embeddings, the head and all vectors are left as they are.
    if (wanted == "int8" && tensor.rows > 0) type = kScaledI8;
    if (wanted == "nf4" && tensor.rows > 0) type = kScaledNf4;
  }
  return types;
}

int64_t BaseBytes(const model::Program& program, const BaseTypes& types) {
  int64_t bytes = 0;
  for (size_t i = 0; i < types.size(); ++i)
    bytes += program.tensors()[i].in_base ? RoomInBytes(program.tensors()[i], types[i]) : 0;
  return bytes;
}

std::vector<model::TensorReader> MomentReaders(const ops::Optimizer& optimizer) {
  std::vector<model::TensorReader> readers;
  readers.reserve(optimizer.moments().size());
  for (size_t row = 0; row < optimizer.moments().size(); ++row) {
    readers.emplace_back(
        [&optimizer, row](const model::StateTensor& tensor, int64_t begin, std::span<float> to) {
          return optimizer.ReadMoment(row, tensor.offset + begin, to);
        });
  }
  return readers;
}

absl::StatusOr<std::unique_ptr<ModelState>> ModelState::Create(const model::Program& program,
                                                               ops::Backend& backend,
                                                               BaseTypes types) {
  std::unique_ptr<ModelState> state(new ModelState(program, backend, std::move(types)));
  ASSIGN_OR_RETURN(state->flat_, backend.Allocate(program.state_layout().bytes()));
  return state;
}

absl::Status ModelState::LoadBase(const model::StartingWeights& weights, const FileBytes& file) {
  if (!program_.has_base()) return absl::OkStatus();
  file_ = file;
  // Of each tensor that is not read in its file.
  std::map<size_t, int64_t> offsets;
  int64_t bytes = 0;
  for (size_t i = 0; i < types_.size(); ++i) {
    const model::StateTensor& tensor = program_.tensors()[i];
    if (!tensor.in_base) continue;
    const model::StoredTensor* stored = weights.Find(tensor);
    if (backend_.reads_host_memory() && TypeInFile(stored) == types_[i] &&
        tensor.order.Period() == 1 &&
        reinterpret_cast<uintptr_t>(stored->bytes.data()) % ops::StorageBytes(types_[i], 1) == 0) {
      base_[i] = ops::Address(const_cast<char*>(stored->bytes.data()));
    } else {
      offsets[i] = std::exchange(bytes, bytes + RoomInBytes(tensor, types_[i]));
    }
  }
  ASSIGN_OR_RETURN(converted_, backend_.Allocate(bytes));
  for (const auto [index, offset] : offsets) base_[index] = converted_->address() + offset;
  std::vector<std::byte> narrow;
  return weights.LoadBase(
      [&](const model::StateTensor& tensor, int64_t begin, std::span<const float> values) {
        const size_t index = &tensor - program_.tensors().data();
        if (!offsets.contains(index)) return absl::OkStatus();
        narrow.resize(ops::StorageBytes(types_[index], std::ssize(values)));
        ops::Narrow(values, {narrow.data(), types_[index]});
        return backend_.Upload(narrow, base_[index] + ops::StorageBytes(types_[index], begin));
      });
}

absl::Status ModelState::Read(const model::StateTensor& tensor, int64_t begin,
                              std::span<float> to) const {
  if (!tensor.in_base) return flat().Read(backend_, tensor.offset + begin, to);
  const size_t index = &tensor - program_.tensors().data();
  // A file has no padding.
  const int64_t count = std::min(std::ssize(to), ops::Elements(tensor.shape) - begin);
  std::vector<std::byte> narrow(ops::StorageBytes(types_[index], count));
  RETURN_IF_ERROR(
      backend_.Download(base_[index] + ops::StorageBytes(types_[index], begin), narrow));
  ops::Widen({narrow.data(), types_[index]}, to.first(count));
  std::ranges::fill(to.subspan(count), 0);
  return absl::OkStatus();
}

model::TensorWriter ModelState::writer() const {
  return [this](const model::StateTensor& tensor, int64_t begin, std::span<const float> from) {
    return flat().Write(backend_, tensor.offset + begin, from);
  };
}

}  // namespace lockstep::train
