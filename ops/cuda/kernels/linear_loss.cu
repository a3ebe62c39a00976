#include "ops/cuda/kernels/linear_loss.h"
#include "ops/cuda/kernels/multiply.cuh"
#include "ops/cuda/kernels/row.cuh"

namespace lockstep::ops::cuda {
namespace {

// Replaces each row of logits by its gradient, and notes its loss.
struct ScoreRows : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    float* logits = at.workspace + row() * width;
    const int label = reinterpret_cast<const int32_t*>(at.input[2])[first + row()];
    const bool learnt = label >= 0 && label < width;
    float largest = -INFINITY;
    ForEach([&](int i) { largest = fmaxf(largest, logits[i]); });
    for (int gap = kWarp / 2; gap > 0; gap /= 2)
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, gap));
    const float sum = Sum([&](int i) { return expf(logits[i] - largest); });
    const float own = Sum([&](int i) { return i == label ? logits[i] - largest : 0; });
    if (threadIdx.x % kWarp == 0)
      at.workspace[losses + first + row()] = learnt ? logf(sum) - own : 0;
    const float scale = *at.input[3];
    ForEach([&](int i) {
      logits[i] = learnt ? (expf(logits[i] - largest) / sum - (i == label ? 1 : 0)) * scale : 0;
    });
  }

  int first;
  int64_t losses;
};

// Its one row is the losses.
struct AddLosses : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    const float sum = Sum([&](int i) { return at.workspace[losses + i]; });
    if (threadIdx.x == 0) *at.output[0] = sum * *at.input[3];
  }

  int64_t losses;
};

}  // namespace

cudaError_t StartLinearCrossEntropy(const LinearLoss& n, LaunchContext& context) {
  const auto rows_of = [&](Matrices::Where where, int operand, DType dtype, int64_t first) {
    return Matrices{where, operand, dtype, first * n.features, 0, 0, n.features, 1};
  };
  const Matrices weight = rows_of(Matrices::kInput, 1, DType::kF32, 0);
  const Matrices logits = {Matrices::kWorkspace, 0, DType::kF32, 0, 0, 0, n.classes, 1};
  const Pointers& at = context.branches.at[0];
  for (int first = 0; first < n.rows; first += n.rows_at_once()) {
    const int rows = std::min(n.rows_at_once(), n.rows - first);
    const Matrices x = rows_of(Matrices::kInput, 0, n.dtype, first);
    const ScoreRows score = {{{DType::kF32, rows, n.classes}}, first, n.logits()};
    cudaError_t error = StartMultiply({1, rows, n.classes, n.features}, 1, x, weight.Transposed(),
                                      logits, 1, context);
    if (error == cudaSuccess) error = Start(score, context, score.blocks());
    if (error == cudaSuccess && at.output[1] != nullptr) {
      error = StartMultiply({1, rows, n.features, n.classes}, 1, logits, weight,
                            rows_of(Matrices::kOutput, 1, n.dtype, first), 1, context);
    }
    if (error == cudaSuccess && at.output[2] != nullptr) {
      error = StartMultiply({1, n.classes, n.features, rows}, 1, logits.Transposed(), x,
                            rows_of(Matrices::kOutput, 2, DType::kF32, 0), 1, context, first > 0);
    }
    if (error != cudaSuccess) return error;
  }
  return Start(AddLosses{{{DType::kF32, 1, n.rows}}, n.logits()}, context, 1);
}

}  // namespace lockstep::ops::cuda
