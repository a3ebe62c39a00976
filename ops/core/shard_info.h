#pragma once

#include <cstdint>

namespace lockstep::ops {

// Where a shard lies in its job. Kernels read it from device memory, as an int32 tensor, so that
// one recording serves every step. Nothing in it depends on who runs the shard.
struct ShardInfo {
  uint64_t seed = 0;
  uint32_t step = 0;
  // Of the shard's first sample, in the step's batch.
  uint32_t position = 0;
  uint32_t batch_samples = 0;
  // The batch's samples that are not alone in their shard.
  uint32_t accompanied_samples = 0;
  // In evaluation, positions run on from one batch to the next, and this is the batch's first.
  uint32_t batch_position = 0;
  uint32_t unused = 0;
};

inline constexpr int64_t kShardInfoWords = sizeof(ShardInfo) / 4;

}  // namespace lockstep::ops
