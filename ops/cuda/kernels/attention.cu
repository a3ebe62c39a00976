#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/attention.h"
#include "ops/cuda/kernels/row.cuh"

namespace lockstep::ops::cuda {
namespace {

// The body of a kernel whose rows are those of the scores.
struct ScoresBody : RowBody {
  __device__ int query() const { return row() % n.queries; }
  __device__ int head() const { return row() / n.queries % n.heads; }
  __device__ int sample() const { return row() / n.queries / n.heads; }

  // What dropout multiplies a weight by.
  __device__ float Kept(const Pointers& at, int key) const {
    if (n.shard_info < 0) return 1;
    const ShardInfo shard = *reinterpret_cast<const ShardInfo*>(at.input[n.shard_info]);
    const auto number = static_cast<uint32_t>(n.RandomStart(sample(), head(), query()) + key);
    const Quad bits =
        Philox({{number / 4, shard.position + n.RandomSample(sample()), shard.step, n.stream}},
               shard.seed);
    return bits.word[number % 4] >= n.threshold ? n.kept_scale : 0;
  }

  AttentionLayout n;
};

struct ScoresSoftmax : ScoresBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* scores = all_scores.In(at) + row() * width;
    const Numbers bias = Numbers{n.bias < 0 ? nullptr : at.input[n.bias], dtype}.From(
        n.BiasStart(sample(), head(), query()));
    const Range seen = n.KeysOf(
        n.spans < 0 ? nullptr : reinterpret_cast<const int32_t*>(at.input[n.spans]), query());
    const auto score = [&](int i) {
      if (i < seen.begin || i >= seen.end) return -INFINITY;
      return scores[i] + (bias.data ? ReadOne(bias, i) : 0);
    };
    const bool masked = bias.data && Sum([&](int i) { return score(i) == -INFINITY ? 0 : 1; }) == 0;
    Softmax(score, [&](int i, float y) { scores[i] = masked ? 0 : drops ? y * Kept(at, i) : y; });
  }

  Slot all_scores;
  bool drops;
};

struct ScoresSoftmaxGrad : ScoresBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* weights = all_weights.In(at) + row() * width;
    float* gradients = all_gradients.In(at) + row() * width;
    SoftmaxGrad([&](int i) { return gradients[i] * Kept(at, i); },
                [&](int i) { return weights[i]; },
                [&](int i, float value) {
                  gradients[i] = value;
                  weights[i] *= Kept(at, i);
                  if (n.dbias >= 0) Set(at.output[n.dbias], i, value);
                });
  }

  Slot all_weights;
  Slot all_gradients;
};

ScoresBody ScoresOf(const AttentionLayout& n) {
  return {
      {{DType::kF32, static_cast<int>(n.batch * n.heads * n.queries), static_cast<int>(n.keys)}},
      n};
}

}  // namespace

cudaError_t StartScoresSoftmax(const AttentionLayout& n, Slot scores, bool drops,
                               LaunchContext& context) {
  return Start(ScoresSoftmax{ScoresOf(n), scores, drops}, context, ScoresOf(n).blocks());
}

cudaError_t StartScoresSoftmaxGrad(const AttentionLayout& n, Slot weights, Slot gradients,
                                   LaunchContext& context) {
  return Start(ScoresSoftmaxGrad{ScoresOf(n), weights, gradients}, context, ScoresOf(n).blocks());
}

}  // namespace lockstep::ops::cuda
