#pragma once

#include <functional>
#include <span>

#include "model/safetensors.h"
#include "model/state_tensor.h"

// Moves a tensor between PyTorch's order and the stored one, a piece at a time.
namespace lockstep::model {

// Both take one of a tensor's pieces in the stored order, with any padding, and where it starts in
// the tensor.
using TensorReader =
    std::function<absl::Status(const StateTensor&, int64_t begin, std::span<float>)>;
using TensorWriter =
    std::function<absl::Status(const StateTensor&, int64_t begin, std::span<const float>)>;

// For a row on the host that is laid out like the state, and outlives the result.
TensorReader ReaderOf(std::span<const float> row);
TensorWriter WriterOf(std::span<float> row);

enum class NonFinite : uint8_t { kRefuse, kAllow };

absl::Status ImportTensor(const StateTensor& tensor, const StoredTensor& stored,
                          NonFinite non_finite, const TensorWriter& writer);

// PyTorch's default initialisation, as a pure function of the seed and the tensor's number.
absl::Status InitialiseTensor(const StateTensor& tensor, uint32_t number, uint64_t seed,
                              const TensorWriter& writer);

// The bytes of one piece in PyTorch's order, without padding.
absl::Status ExportPiece(const StateTensor& tensor, Range piece, NonFinite non_finite,
                         const TensorReader& reader, const ByteSink& sink);

// The tensor must outlive the result.
TensorSource SourceOf(const StateTensor& tensor, NonFinite non_finite, TensorReader reader);

// All of it in PyTorch's order.
absl::StatusOr<std::vector<float>> ToTorch(const StateTensor& tensor, const TensorReader& reader);

}  // namespace lockstep::model
