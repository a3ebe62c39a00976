#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ops/core/backend.h"
#include "ops/core/shard_info.h"

namespace lockstep::ops {

// A named part of each sample, in fp32 or int32.
struct Field {
  bool operator==(const Field&) const = default;

  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  // If not -1, an axis of that varying length comes before `shape`.
  int length = -1;
  // The shard has it once, and so it has no axis of samples.
  bool per_shard = false;
};

using Schema = std::vector<Field>;

// "x float32 [3], y int32 [length 0]".
std::string ToString(const Schema& schema);

// Of the axes that vary from one batch to the next. Those that the data does not have are 0.
using Lengths = std::array<int32_t, 4>;

// All that a shard's graph may depend on.
struct ShardShape {
  auto operator<=>(const ShardShape&) const = default;

  int64_t samples = 1;
  int64_t batch_samples = samples;
  Lengths lengths{};
};

// One shard's input as a single block of bytes, so that it reaches a device in one copy: its
// ShardInfo, its Lengths, and then each field. The fields must outlive it.
struct MicrobatchLayout {
  static constexpr int64_t kInfoOffset = 0;
  static constexpr int64_t kLengthsOffset = sizeof(ShardInfo);

  static Lengths LengthsIn(std::span<const std::byte> microbatch);

  TensorType TypeOf(size_t field) const;
  // Of one sample, or of a field that is per shard.
  int64_t ElementsOf(size_t field) const;
  int64_t OffsetOf(size_t field) const;
  int64_t bytes() const { return OffsetOf(fields.size()); }

  std::span<const Field> fields;
  ShardShape shape;
};

}  // namespace lockstep::ops
