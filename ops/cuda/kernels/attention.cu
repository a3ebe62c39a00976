#include <array>

#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/attention.h"
#include "ops/cuda/kernels/multiply.cuh"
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
    const auto number = static_cast<uint32_t>(n.RandomStart(head(), query()) + key);
    const Quad bits =
        Philox({{number / 4, shard.position + sample(), shard.step, n.stream}}, shard.seed);
    return bits.word[number % 4] >= n.threshold ? n.kept_scale : 0;
  }

  AttentionLayout n;
};

struct Weigh : ScoresBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* scores = at.workspace + row() * width;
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

  bool drops;
};

// It also drops the weights, which the gradient of the values then needs.
struct WeighBackward : ScoresBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* weights = at.workspace + row() * width;
    float* gradients = at.workspace + (int64_t{count} + row()) * width;
    SoftmaxGrad([&](int i) { return gradients[i] * Kept(at, i); },
                [&](int i) { return weights[i]; },
                [&](int i, float value) {
                  gradients[i] = value;
                  weights[i] *= Kept(at, i);
                  if (n.dbias >= 0) Set(at.output[n.dbias], i, value);
                });
  }
};

// Launches the steps of attention, and skips those that follow a failure.
class Steps {
 public:
  using Part = AttentionLayout::Part;

  Steps(const Heads& heads, LaunchContext& context)
      : heads_(heads), n_(heads.n), context_(context) {}

  Matrices In(const Part& part) const { return At(Matrices::kInput, part); }
  Matrices Out(const Part& part) const { return At(Matrices::kOutput, part); }

  Matrices Scores(int lot) const {
    const int64_t area = n_.queries * n_.keys;
    return {Matrices::kWorkspace,
            0,
            DType::kF32,
            lot * heads_.scores_bytes() / 4,
            n_.heads * area,
            area,
            static_cast<int>(n_.keys),
            1};
  }

  // The sizes are the result's rows and columns, and the depth.
  void Product(const std::array<int64_t, 3>& sizes, const Matrices& left, const Matrices& right,
               const Matrices& result, float scale = 1) {
    const BatchedSizes n = {static_cast<int>(n_.batch), static_cast<int>(sizes[0]),
                            static_cast<int>(sizes[1]), static_cast<int>(sizes[2])};
    if (error_ == cudaSuccess)
      error_ = StartMultiply(n, n_.heads, left, right, result, scale, context_);
  }

  template <class Body, class... Fields>
  void ByRows(Fields... fields) {
    const Rows rows = {heads_.dtype, static_cast<int>(n_.batch * n_.heads * n_.queries),
                       static_cast<int>(n_.keys)};
    const Body body = {{{rows}, n_}, fields...};
    if (error_ == cudaSuccess) error_ = Start(body, context_, body.blocks());
  }

  // Leaves them as the first lot of scores.
  void FindWeights(bool drops) {
    Product({n_.queries, n_.keys, n_.q.width}, In(n_.q), In(n_.k).Transposed(), Scores(0),
            n_.scale);
    ByRows<Weigh>(drops);
  }

  cudaError_t error() const { return error_; }

 private:
  Matrices At(Matrices::Where where, const Part& part) const {
    return {where,
            part.operand,
            heads_.dtype,
            part.offset,
            part.sample_step,
            part.width,
            static_cast<int>(part.token_step),
            1,
            static_cast<int>(part.group)};
  }

  const Heads& heads_;
  const AttentionLayout& n_;
  LaunchContext& context_;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace

cudaError_t StartMatMul(DType dtype, const BatchedSizes& n, bool left_transposed,
                        bool right_transposed, LaunchContext& context) {
  const auto plain = [&](Matrices::Where where, int operand, int rows, int columns,
                         bool transposed) {
    return Matrices{where,
                    operand,
                    dtype,
                    0,
                    rows * columns,
                    0,
                    transposed ? 1 : columns,
                    transposed ? rows : 1};
  };
  return StartMultiply(n, 1, plain(Matrices::kInput, 0, n.rows, n.depth, left_transposed),
                       plain(Matrices::kInput, 1, n.depth, n.columns, right_transposed),
                       plain(Matrices::kOutput, 0, n.rows, n.columns, false), 1, context);
}

cudaError_t StartAttention(const Heads& heads, LaunchContext& context) {
  const AttentionLayout& n = heads.n;
  Steps steps(heads, context);
  steps.FindWeights(/*drops=*/true);
  steps.Product({n.queries, n.v.width, n.keys}, steps.Scores(0), steps.In(n.v), steps.Out(n.y));
  return steps.error();
}

cudaError_t StartAttentionGrad(const Heads& heads, LaunchContext& context) {
  const AttentionLayout& n = heads.n;
  Steps steps(heads, context);
  steps.FindWeights(/*drops=*/false);
  steps.Product({n.queries, n.keys, n.v.width}, steps.In(n.y), steps.In(n.v).Transposed(),
                steps.Scores(1));
  steps.ByRows<WeighBackward>();
  steps.Product({n.queries, n.q.width, n.keys}, steps.Scores(1), steps.In(n.k), steps.Out(n.dq),
                n.scale);
  steps.Product({n.keys, n.q.width, n.queries}, steps.Scores(1).Transposed(), steps.In(n.q),
                steps.Out(n.dk), n.scale);
  steps.Product({n.keys, n.v.width, n.queries}, steps.Scores(0).Transposed(), steps.In(n.y),
                steps.Out(n.dv));
  return steps.error();
}

}  // namespace lockstep::ops::cuda
