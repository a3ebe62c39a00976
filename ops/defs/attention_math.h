#pragma once

#include <cstdint>

#include "base/math.h"

namespace lockstep::ops {

// Where the operands of attention, or of its gradient, lie.
struct AttentionLayout {
  // A matrix for each head of each sample, whose rows are tokens.
  struct Part {
    LOCKSTEP_HOST_DEVICE int64_t Start(int64_t sample, int64_t head) const {
      return offset + sample * sample_step + head / group * width;
    }

    int operand;
    int64_t offset;
    int64_t sample_step;
    int64_t token_step;
    int64_t width;
    // This many heads share one matrix.
    int64_t group;
  };

  LOCKSTEP_HOST_DEVICE int64_t BiasStart(int64_t sample, int64_t head, int64_t query) const {
    return ((sample % bias_samples * bias_heads + head % bias_heads) * bias_rows +
            query % bias_rows) *
           keys;
  }
  // Those that a query may attend to, which are never none. `all` is the operand `spans`, or null.
  LOCKSTEP_HOST_DEVICE Range KeysOf(const int32_t* all, int64_t query) const {
    if (all == nullptr) return {0, keys};
    const int64_t given = all[2 * query + 1];
    const int64_t end = given < 1 ? 1 : given < keys ? given : keys;
    const int64_t earliest = window > 0 && end > window ? end - window : 0;
    const int64_t begin = all[2 * query] > earliest ? all[2 * query] : earliest;
    return {begin < end ? begin : end - 1, end};
  }
  // The shard's sample whose RandomStream a row of the batch draws from, and where in it a query's
  // numbers start.
  LOCKSTEP_HOST_DEVICE uint32_t RandomSample(int64_t row) const {
    return static_cast<uint32_t>(row / rows_per_sample);
  }
  LOCKSTEP_HOST_DEVICE int64_t RandomStart(int64_t row, int64_t head, int64_t query) const {
    return ((row % rows_per_sample * heads + head) * queries + query) * RoundUp(keys, 4);
  }

  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  float scale;
  // Inputs. `y` is the output, or for the gradient its first input.
  Part q, k, v, y;
  // The gradient's outputs.
  Part dq, dk, dv;
  // Operands that may be absent, and are then -1.
  int bias, spans, shard_info, dbias;
  int64_t window;
  int64_t bias_samples, bias_heads, bias_rows;
  int64_t rows_per_sample;
  // As for Dropout.
  uint32_t stream, threshold;
  float kept_scale;
};

}  // namespace lockstep::ops
