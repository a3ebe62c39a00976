#include "ops/cuda/kernels/attention.h"
#include "ops/cuda/kernels/row.cuh"

namespace lockstep::ops::cuda {
namespace {

// A matrix for each head of each sample, within one of a launch's operands.
struct Matrices {
  enum Where : uint8_t { kInput, kOutput, kWorkspace };

  Matrices Transposed() const {
    Matrices other = *this;
    other.row_step = column_step;
    other.column_step = row_step;
    return other;
  }

  __device__ Numbers Of(const Pointers& at, int sample, int head) const {
    const float* start = where == kInput    ? at.input[operand]
                         : where == kOutput ? at.output[operand]
                                            : at.workspace;
    return Numbers{start, dtype}.From(offset + sample * sample_step + head * head_step);
  }

  Where where;
  int operand;
  DType dtype;
  int64_t offset;
  int64_t sample_step;
  int64_t head_step;
  int row_step;
  int column_step;
};

// A block takes 64x64 of one product, and a thread 4x4 of that.
struct Multiply {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 64;
  static constexpr int kDepth = 16;
  using Panel = Four[kDepth][kSide / 4 + 1];

  // Neighbouring threads read neighbouring elements, whichever way the matrix lies.
  __device__ void Fetch(Numbers from, int line_step, int depth_step, int first, int lines, int term,
                        Panel& panel) const {
    for (int i = threadIdx.x; i < kSide * kDepth; i += kThreads) {
      const int line = depth_step == 1 ? i / kDepth : i % kSide;
      const int k = depth_step == 1 ? i % kDepth : i / kSide;
      const bool exists = first + line < lines && term + k < n.depth;
      panel[k][line / 4][line % 4] =
          exists ? ReadOne(from, (first + line) * line_step + (term + k) * depth_step) : 0;
    }
  }

  __device__ void operator()(const Pointers& at) const {
    __shared__ Panel lefts;
    __shared__ Panel rights;
    const auto [matrix, tile] = Divide(blockIdx.x, tiles);
    const auto [sample, head] = Divide(matrix, heads);
    const auto [down, across] = Divide(tile, tiles_across);
    const int row = threadIdx.x / (kSide / 4);
    const int column = threadIdx.x % (kSide / 4);
    Four sums[4] = {};
    for (int term = 0; term < n.depth; term += kDepth) {
      Fetch(left.Of(at, sample, head), left.row_step, left.column_step, down * kSide, n.rows, term,
            lefts);
      Fetch(right.Of(at, sample, head), right.column_step, right.row_step, across * kSide,
            n.columns, term, rights);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        const Four a = lefts[k][row];
        const Four b = rights[k][column];
        for (int i = 0; i < 16; ++i)
          sums[i / 4][i % 4] = fmaf(a[i / 4], b[i % 4], sums[i / 4][i % 4]);
      }
      __syncthreads();
    }
    const Numbers to = result.Of(at, sample, head);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int y = down * kSide + 4 * row + i / 4;
      const int x = across * kSide + 4 * column + i % 4;
      if (y < n.rows && x < n.columns)
        WriteOne(sums[i / 4][i % 4] * scale, to, y * result.row_step + x);
    }
  }

  BatchedSizes n;
  Matrices left;
  Matrices right;
  Matrices result;
  float scale;
  Divisor heads;
  Divisor tiles_across;
  Divisor tiles;
};

cudaError_t StartMultiply(const BatchedSizes& n, int heads, const Matrices& left,
                          const Matrices& right, const Matrices& result, float scale, Site& site) {
  const int64_t across = CeilDiv(n.columns, Multiply::kSide);
  const int64_t tiles = across * CeilDiv(n.rows, Multiply::kSide);
  return Start(
      Multiply{n, left, right, result, scale, Divisor(heads), Divisor(across), Divisor(tiles)},
      site, tiles * n.batch * heads);
}

struct Weigh : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* scores = at.workspace + row() * width;
    const Numbers bias = Numbers{at.input[bias_input], dtype}.From(row() % bias_rows * width);
    Softmax([&](int i) { return scores[i] + (bias.data ? ReadOne(bias, i) : 0); },
            [&](int i, float y) { scores[i] = y; });
  }

  int bias_input;
  int bias_rows;
};

struct WeighBackward : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    const float* weights = at.workspace + row() * width;
    float* gradients = at.workspace + (int64_t{count} + row()) * width;
    SoftmaxGrad([&](int i) { return gradients[i]; }, [&](int i) { return weights[i]; },
                [&](int i, float value) {
                  gradients[i] = value;
                  if (at.output[1] != nullptr) Set(at.output[1], i, value);
                });
  }
};

// Launches the steps of attention, and skips those that follow a failure.
class Steps {
 public:
  Steps(const Heads& n, Site& site) : n_(n), site_(site) {}

  // The queries (0), keys (1) or values (2) of an operand that has `parts` of those.
  Matrices Part(Matrices::Where where, int operand, int part, int parts = 3) const {
    const int features = n_.heads * n_.width;
    return {where,    operand,          n_.dtype, part * features, n_.tokens * parts * features,
            n_.width, parts * features, 1};
  }

  Matrices Scores(int lot) const {
    const int area = n_.tokens * n_.tokens;
    return {Matrices::kWorkspace, 0,    DType::kF32, lot * n_.scores_bytes() / 4,
            n_.heads * area,      area, n_.tokens,   1};
  }

  void Product(const Matrices& left, const Matrices& right, const Matrices& result,
               float scale = 1) {
    const bool scores = result.where == Matrices::kWorkspace;
    const BatchedSizes sizes = {n_.batch, n_.tokens, scores ? n_.tokens : n_.width,
                                scores ? n_.width : n_.tokens};
    if (error_ == cudaSuccess)
      error_ = StartMultiply(sizes, n_.heads, left, right, result, scale, site_);
  }

  template <class Body, class... Fields>
  void ByRows(Fields... fields) {
    const Body body = {{{n_.dtype, n_.batch * n_.heads * n_.tokens, n_.tokens}}, fields...};
    if (error_ == cudaSuccess) error_ = Start(body, site_, body.blocks());
  }

  // Leaves them as the first lot of scores.
  void FindWeights(int qkv) {
    Product(Part(Matrices::kInput, qkv, 0), Part(Matrices::kInput, qkv, 1).Transposed(), Scores(0),
            n_.scale);
    ByRows<Weigh>(qkv + 1, n_.period * n_.heads * n_.tokens);
  }

  cudaError_t error() const { return error_; }

 private:
  Heads n_;
  Site& site_;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace

cudaError_t StartMatMul(DType dtype, const BatchedSizes& n, bool left_transposed,
                        bool right_transposed, Site& site) {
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
                       plain(Matrices::kOutput, 0, n.rows, n.columns, false), 1, site);
}

cudaError_t StartAttention(const Heads& n, Site& site) {
  Steps steps(n, site);
  steps.FindWeights(0);
  steps.Product(steps.Scores(0), steps.Part(Matrices::kInput, 0, 2),
                steps.Part(Matrices::kOutput, 0, 0, 1));
  return steps.error();
}

cudaError_t StartAttentionGrad(const Heads& n, Site& site) {
  Steps steps(n, site);
  const auto given = [&](int part) { return steps.Part(Matrices::kInput, 1, part); };
  const auto wanted = [&](int part) { return steps.Part(Matrices::kOutput, 0, part); };
  const Matrices dy = steps.Part(Matrices::kInput, 0, 0, 1);
  steps.FindWeights(1);
  steps.Product(dy, given(2).Transposed(), steps.Scores(1));
  steps.ByRows<WeighBackward>();
  steps.Product(steps.Scores(1), given(1), wanted(0), n.scale);
  steps.Product(steps.Scores(1).Transposed(), given(0), wanted(1), n.scale);
  steps.Product(steps.Scores(0).Transposed(), dy, wanted(2));
  return steps.error();
}

}  // namespace lockstep::ops::cuda
