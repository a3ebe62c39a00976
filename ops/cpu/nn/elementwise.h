#pragma once

#include <cstdint>

#include "base/math.h"
#include "ops/core/shard_info.h"

namespace lockstep::ops::cpu {

// DrawBits may write this many numbers more than it is asked for.
inline constexpr int64_t kSpareBits = 128;

// Writes numbers `piece` of a sample's RandomStream. The piece starts on a multiple of 4.
void DrawBits(const ShardInfo& shard, uint32_t stream, int64_t sample, Range piece, uint32_t* bits);

// Multiplies by `scale` where the bits reach the threshold, and elsewhere by 0.
void MaskRow(const uint32_t* bits, uint32_t threshold, float scale, float* row, int64_t count);

}  // namespace lockstep::ops::cpu
