#include "ops/core/microbatch.h"

#include <cstring>

#include <absl/strings/str_join.h>

namespace lockstep::ops {

std::string ToString(const Schema& schema) {
  return absl::StrJoin(schema, ", ", [](std::string* out, const Field& field) {
    absl::StrAppend(out, field.name, field.dtype == DType::kI32 ? " int32 " : " float32 ",
                    field.length < 0 ? "" : "of varying length ", ToString(field.shape));
  });
}

Lengths MicrobatchLayout::LengthsIn(std::span<const std::byte> microbatch) {
  Lengths lengths{};
  std::memcpy(lengths.data(), &microbatch[kLengthsOffset], sizeof lengths);
  return lengths;
}

TensorType MicrobatchLayout::TypeOf(size_t field) const {
  const Field& own = fields[field];
  TensorType type = {own.shape, own.dtype};
  if (own.length >= 0) type.shape.insert(type.shape.begin(), shape.lengths[own.length]);
  if (!own.per_shard) type.shape.insert(type.shape.begin(), shape.samples);
  return type;
}

int64_t MicrobatchLayout::ElementsOf(size_t field) const {
  const Field& own = fields[field];
  return Elements(own.shape) * (own.length < 0 ? 1 : shape.lengths[own.length]);
}

int64_t MicrobatchLayout::OffsetOf(size_t field) const {
  int64_t offset = kAlignment;
  for (size_t i = 0; i < field; ++i)
    offset += RoundUp((fields[i].per_shard ? 1 : shape.samples) * ElementsOf(i) * 4, kAlignment);
  return offset;
}

}  // namespace lockstep::ops
