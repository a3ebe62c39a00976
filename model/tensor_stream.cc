#include "model/tensor_stream.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <absl/functional/function_ref.h>

#include "base/portable_math.h"
#include "base/text.h"
#include "ops/core/formats.h"

namespace lockstep::model {
namespace {

bool AllFinite(std::span<const float> values) {
  return ops::LargestMagnitude(values) < ops::Magnitude(INFINITY);
}

int64_t ElementsIn(const StateTensor& tensor, Range piece) {
  return Overlap(piece, {0, ops::Elements(tensor.shape)}).size();
}

// `fill` gives the elements from some index on, in PyTorch's order.
absl::Status WritePieces(const StateTensor& tensor,
                         absl::FunctionRef<absl::Status(int64_t, std::span<float>)> fill,
                         const TensorWriter& writer) {
  std::vector<float> given;
  std::vector<float> stored;
  for (const Range piece : tensor.Pieces()) {
    const int64_t count = ElementsIn(tensor, piece);
    given.resize(piece.size());
    std::fill(given.begin() + count, given.end(), 0);
    RETURN_IF_ERROR(fill(piece.begin, std::span(given).first(count)));
    if (tensor.order.Period() > 1) {
      stored.assign(piece.size(), 0);
      tensor.order.Prefix(count).ForEach(
          [&](int64_t to, int64_t from) { stored[to] = given[from]; });
      given.swap(stored);
    }
    RETURN_IF_ERROR(writer(tensor, piece.begin, given));
  }
  return absl::OkStatus();
}

}  // namespace

TensorReader ReaderOf(std::span<const float> row) {
  return [row](const StateTensor& tensor, int64_t begin, std::span<float> to) {
    std::ranges::copy(row.subspan(tensor.offset + begin, to.size()), to.begin());
    return absl::OkStatus();
  };
}

TensorWriter WriterOf(std::span<float> row) {
  return [row](const StateTensor& tensor, int64_t begin, std::span<const float> from) {
    std::ranges::copy(from, row.begin() + tensor.offset + begin);
    return absl::OkStatus();
  };
}

absl::Status ImportTensor(const StateTensor& tensor, const StoredTensor& stored,
                          NonFinite non_finite, const TensorWriter& writer) {
  const std::string where = "tensor " + Quoted(tensor.name);
  if (stored.shape != tensor.shape) {
    return BadInput(where, ": is ", ops::ToString(stored.shape), ", but the model's is ",
                    ops::ToString(tensor.shape));
  }
  const auto fill = [&](int64_t first, std::span<float> values) -> absl::Status {
    RETURN_IF_ERROR(At(where, ReadFloats(stored, first, values)));
    if (non_finite == NonFinite::kAllow || AllFinite(values)) return absl::OkStatus();
    return BadInput(where, ": holds NaN or infinity");
  };
  return WritePieces(tensor, fill, writer);
}

absl::Status InitialiseTensor(const StateTensor& tensor, uint32_t number, uint64_t seed,
                              const TensorWriter& writer) {
  RandomStream random(seed, StreamId(Purpose::kInitialise, number));
  const auto fill = [&](int64_t /*first*/, std::span<float> values) {
    for (float& value : values) {
      value = tensor.centre + (tensor.normal
                                   ? tensor.spread * static_cast<float>(portable::Normal(random))
                                   : random.Uniform(-tensor.spread, tensor.spread));
    }
    return absl::OkStatus();
  };
  return WritePieces(tensor, fill, writer);
}

absl::Status ExportPiece(const StateTensor& tensor, Range piece, NonFinite non_finite,
                         const TensorReader& reader, const ByteSink& sink) {
  std::vector<float> values(piece.size());
  RETURN_IF_ERROR(reader(tensor, piece.begin, values));
  values.resize(ElementsIn(tensor, piece));
  if (non_finite == NonFinite::kRefuse && !AllFinite(values))
    return absl::OutOfRangeError(absl::StrCat(tensor.name, " holds NaN or infinity"));
  if (tensor.order.Period() == 1) return sink(ViewOf(values));
  std::vector<float> permuted(values.size());
  tensor.order.Prefix(std::ssize(values)).ForEach([&](int64_t from, int64_t to) {
    permuted[to] = values[from];
  });
  return sink(ViewOf(permuted));
}

TensorSource SourceOf(const StateTensor& tensor, NonFinite non_finite, TensorReader reader) {
  const auto write = [&tensor, non_finite,
                      reader = std::move(reader)](const ByteSink& sink) -> absl::Status {
    for (const Range piece : tensor.Pieces())
      RETURN_IF_ERROR(ExportPiece(tensor, piece, non_finite, reader, sink));
    return absl::OkStatus();
  };
  return {"F32", tensor.shape, write};
}

absl::StatusOr<std::vector<float>> ToTorch(const StateTensor& tensor, const TensorReader& reader) {
  std::vector<float> values(ops::Elements(tensor.shape));
  auto* next = reinterpret_cast<char*>(values.data());
  RETURN_IF_ERROR(SourceOf(tensor, NonFinite::kAllow, reader).write([&](std::string_view bytes) {
    next = std::ranges::copy(bytes, next).out;
    return absl::OkStatus();
  }));
  return values;
}

}  // namespace lockstep::model
