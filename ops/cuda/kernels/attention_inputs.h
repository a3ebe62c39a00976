#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/kernels/slot.h"
#include "ops/defs/attention_math.h"

// Kernels that put attention's 16-bit operands as cuDNN takes them.
namespace lockstep::ops::cuda {

// Where the sequences lie that the spans describe. It is int32: their lengths, and then a row of
// starts for tokens and for each of `steps`. A row ends with the end of the last sequence.
struct SequenceTable {
  static constexpr int kSteps = 8;

  Slot Starts(int row) const { return start + int64_t{4} * pitch() * (1 + row); }
  int64_t bytes() const { return int64_t{4} * pitch() * (2 + kSteps); }
  LOCKSTEP_HOST_DEVICE int pitch() const { return static_cast<int>(RoundUp(count + 1, 4)); }

  Slot start;
  int count = 0;
  int longest = 0;
  int tokens = 0;
  int steps[kSteps] = {};
};

cudaError_t StartFindSequences(Slot spans, const SequenceTable& table, LaunchContext& context);

// A bias that gives the same weights as attention's own bias or spans, and has no infinities.
struct FiniteBias {
  int64_t rows() const { return int64_t{samples} * heads * queries; }

  Slot start;
  // If there is one: an int32 for each row, which is 1 where the query sees no key.
  Slot fully_masked;
  // Each is an int32 for each sample, and the same for all.
  Slot query_lengths;
  Slot key_lengths;
  DType dtype = DType::kBf16;
  // Each is 1 where all share a row.
  int samples = 1;
  int heads = 1;
  int queries = 1;
  int row_step = 0;
};

cudaError_t StartFiniteBias(const AttentionLayout& n, const FiniteBias& bias,
                            LaunchContext& context);

// Two int64, 16 bytes apart: a seed that follows from the shard and the stream, and an offset of 0.
cudaError_t StartSeed(Slot shard_info, uint32_t stream, Slot to, LaunchContext& context);

// Of heads whose width is a multiple of 8.
struct HeadsCopy {
  enum Kind : uint8_t {
    // With zeros for fully masked queries.
    kPlain,
    // From sequences that lie end to end to a sample each, with zeros after them; and back.
    kPad,
    kUnpad,
    // Only writes zeros after the last sequence.
    kClearPadding,
  };

  Kind kind;
  Matrices from;
  Matrices to;
  // Of the padded side, where there is one.
  int samples;
  int tokens;
  int heads;
  int width;
  SequenceTable sequences;
  FiniteBias bias;
};

cudaError_t StartHeadsCopy(const HeadsCopy& copy, LaunchContext& context);

}  // namespace lockstep::ops::cuda
