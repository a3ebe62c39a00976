#pragma once

#include <cstdint>

#include "base/math.h"
#include "ops/backend.h"
#include "ops/shard_info.h"

namespace lockstep::ops {

// One shard's input as a single block of bytes, so that it reaches a device in one copy: its
// ShardInfo, then an int32 label for each sample, then the samples, then any targets.
struct PacketLayout {
  static constexpr int64_t kInfoOffset = 0;
  static constexpr int64_t kLabelsOffset = kAlignment;

  int64_t samples;
  int64_t sample_floats;
  // For each sample.
  int64_t target_floats = 0;

  int64_t images_offset() const { return kLabelsOffset + RoundUp(samples * 4, kAlignment); }
  int64_t targets_offset() const {
    return images_offset() + RoundUp(samples * sample_floats * 4, kAlignment);
  }
  int64_t bytes() const { return targets_offset() + samples * target_floats * 4; }
};

}  // namespace lockstep::ops
