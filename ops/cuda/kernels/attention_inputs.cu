#include "base/philox.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/attention_inputs.h"
#include "ops/cuda/kernels/row.cuh"

namespace lockstep::ops::cuda {
namespace {

// One block, whose threads each take a run of the tokens.
struct FindSequences : SequenceTable {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    __shared__ int found[kThreads];
    int* lengths = start.In<int>(at);
    int* starts = lengths + pitch();
    const int run = (tokens + kThreads - 1) / kThreads;
    const auto for_each_start = [&](auto visit) {
      for (int token = threadIdx.x * run; token < min(tokens, (threadIdx.x + 1) * run); ++token) {
        if (spans.In<int>(at)[2 * token] == token) visit(token);
      }
    };
    for (int i = threadIdx.x; i <= count; i += kThreads) starts[i] = tokens;
    int number = 0;
    for_each_start([&](int) { ++number; });
    found[threadIdx.x] = number;
    __syncthreads();
    number = 0;
    for (int i = 0; i < threadIdx.x; ++i) number += found[i];
    for_each_start([&](int token) {
      if (number <= count) starts[number++] = token;
    });
    __syncthreads();
    // Where a sample is empty the padding counts as a sequence, and may be too long.
    int end = starts[count];
    for (int i = threadIdx.x; i < count; i += kThreads) {
      lengths[i] = min(starts[i + 1] - starts[i], longest);
      if (starts[i] + lengths[i] < starts[i + 1]) end = min(end, starts[i] + lengths[i]);
    }
    end = __float_as_int(OverBlock<kThreads>(__int_as_float(end), [](float a, float b) {
      return __float_as_int(a) < __float_as_int(b) ? a : b;
    }));
    for (int i = threadIdx.x; i <= count; i += kThreads) {
      starts[i] = min(starts[i], end);
      for (int row = 0; row < kSteps; ++row)
        starts[(1 + row) * pitch() + i] = starts[i] * steps[row];
    }
  }

  Slot spans;
};

// cuDNN may make NaN of a tile that is all -infinity.
struct WriteFiniteBias : RowBody {
  static constexpr float kUnseen = -30000;

  __device__ void operator()(const Pointers& at) const {
    for (int sample = threadIdx.x; blockIdx.x == 0 && sample < n.batch; sample += kThreads) {
      bias.query_lengths.In<int>(at)[sample] = n.queries;
      bias.key_lengths.In<int>(at)[sample] = n.keys;
    }
    if (row() >= count) return;
    const int query = row() % bias.queries;
    const auto put = [&](int key, float value) {
      WriteOne(value, {bias.start.In(at), dtype}, row() * bias.row_step + key);
    };
    if (n.spans >= 0) {
      const Range seen = n.KeysOf(reinterpret_cast<const int32_t*>(at.input[n.spans]), query);
      return ForEach([&](int key) { put(key, key >= seen.begin && key < seen.end ? 0 : kUnseen); });
    }
    const Numbers given = Numbers{at.input[n.bias], dtype}.From(
        n.BiasStart(row() / bias.queries / bias.heads, row() / bias.queries % bias.heads, query));
    float largest = -INFINITY;
    ForEach([&](int key) {
      if (key < n.keys) largest = ValueOf(Arithmetic::kMaximum, largest, ReadOne(given, key));
    });
    for (int gap = kWarp / 2; gap > 0; gap /= 2)
      largest = ValueOf(Arithmetic::kMaximum, largest, __shfl_xor_sync(~0U, largest, gap));
    const bool fully_masked = largest == -INFINITY;
    if (threadIdx.x % kWarp == 0) bias.fully_masked.In<int>(at)[row()] = fully_masked;
    // The weights do not depend on what a whole row shares.
    const float shift = largest < kUnseen / 3 ? largest : 0;
    ForEach([&](int key) {
      put(key, fully_masked || key >= n.keys
                   ? 0
                   : ValueOf(Arithmetic::kMaximum, ReadOne(given, key) - shift, kUnseen));
    });
  }

  AttentionLayout n;
  FiniteBias bias;
};

struct WriteSeed {
  static constexpr int kThreads = 1;

  __device__ void operator()(const Pointers& at) const {
    const ShardInfo shard = *shard_info.In<ShardInfo>(at);
    const Quad bits = Philox({{0, shard.position, shard.step, stream}}, shard.seed);
    to.In<uint64_t>(at)[0] = uint64_t{bits.word[0]} << 32 | bits.word[1];
    to.In<uint64_t>(at)[2] = 0;
  }

  Slot shard_info;
  uint32_t stream;
  Slot to;
};

// A thread takes eight elements.
struct CopyHeads : HeadsCopy {
  static constexpr int kThreads = kBlock;
  using Eight = Pack<8, uint16_t>;

  __device__ void operator()(const Pointers& at) const {
    const Division pack = Divide(ThreadInGrid(), by_packs);
    const Division head = Divide(pack.quotient, by_heads);
    const auto [sample, token] = Divide(head.quotient, by_tokens);
    if (sample >= samples) return;
    const auto place = [&](const Matrices& in, int own_sample, int own_token) {
      return reinterpret_cast<Eight*>(in.start.In<uint16_t>(at) +
                                      in.OffsetOf(own_sample, head.remainder) +
                                      own_token * in.row_step) +
             pack.remainder;
    };
    if (kind == kPlain) {
      const int row =
          (sample % bias.samples * bias.heads + head.remainder % bias.heads) * bias.queries +
          token % bias.queries;
      const Eight* source = place(from, sample, token);
      Eight* target = place(to, sample, token);
      const bool fully_masked = bias.fully_masked && bias.fully_masked.In<int>(at)[row] != 0;
      if (fully_masked || source != target) *target = fully_masked ? Eight{} : *source;
      return;
    }
    const int* lengths = sequences.start.In<int>(at);
    const int* starts = lengths + sequences.pitch();
    if (kind == kClearPadding) {
      if (token >= starts[sequences.count]) *place(to, 0, token) = {};
    } else if (kind == kPad) {
      *place(to, sample, token) =
          token < lengths[sample] ? *place(from, 0, starts[sample] + token) : Eight{};
    } else if (token < lengths[sample]) {
      *place(to, 0, starts[sample] + token) = *place(from, sample, token);
    }
  }

  Divisor by_packs;
  Divisor by_heads;
  Divisor by_tokens;
};

}  // namespace

cudaError_t StartFindSequences(Slot spans, const SequenceTable& table, LaunchContext& context) {
  return Start(FindSequences{table, spans}, context, 1);
}

cudaError_t StartFiniteBias(const AttentionLayout& n, const FiniteBias& bias,
                            LaunchContext& context) {
  const WriteFiniteBias body = {
      {{bias.dtype, static_cast<int>(bias.rows()), bias.row_step}}, n, bias};
  return Start(body, context, body.blocks());
}

cudaError_t StartSeed(Slot shard_info, uint32_t stream, Slot to, LaunchContext& context) {
  return Start(WriteSeed{shard_info, stream, to}, context, 1);
}

cudaError_t StartHeadsCopy(const HeadsCopy& copy, LaunchContext& context) {
  const int64_t packs = int64_t{copy.samples} * copy.tokens * copy.heads * copy.width / 8;
  return Start(CopyHeads{copy, Divisor(copy.width / 8), Divisor(copy.heads), Divisor(copy.tokens)},
               context, CeilDiv(packs, kBlock));
}

}  // namespace lockstep::ops::cuda
