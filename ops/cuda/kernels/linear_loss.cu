#include <cfloat>

#include "ops/cuda/kernels/linear_loss.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

// A block takes a row, and reads it twice.
template <int kBlockThreads>
struct ScoreRows : LogitRows {
  static constexpr int kThreads = kBlockThreads;

  __device__ void operator()(const Pointers& at) const {
    const float* logits = at.input[0] + blockIdx.x * row_step;
    const int label = reinterpret_cast<const int32_t*>(at.input[1])[blockIdx.x];
    const bool labelled = label >= 0 && label < classes;
    const float own = labelled ? logits[label] : 0;
    const auto four_from = [&](int first) {
      Four values = Load<4>(logits + first);
      for (int i = 0; i < 4; ++i) values[i] = first + i < classes ? values[i] : -INFINITY;
      return values;
    };
    // Each thread's sum is relative to the largest that it has met.
    float largest = -FLT_MAX;
    float sum = 0;
#pragma unroll 2
    for (int first = 4 * threadIdx.x; labelled && first < classes; first += 4 * kThreads) {
      const Four values = four_from(first);
      const float before = largest;
      for (int i = 0; i < 4; ++i) largest = fmaxf(largest, values[i]);
      sum *= expf(before - largest);
      for (int i = 0; i < 4; ++i) sum += expf(values[i] - largest);
    }
    const float top = OverBlock<kThreads>(largest, [](float a, float b) { return fmaxf(a, b); });
    sum = OverBlock<kThreads>(sum * expf(largest - top), [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) at.output[0][blockIdx.x] = labelled ? logf(sum) - (own - top) : 0;
    if (at.output[1] == nullptr) return;
    const float scale = *at.input[2];
    const float share = 1 / sum;
#pragma unroll 2
    for (int first = 4 * threadIdx.x; first < classes; first += 4 * kThreads) {
      Four values = labelled ? four_from(first) : Four{};
      for (int i = 0; labelled && i < 4; ++i)
        values[i] = (expf(values[i] - top) * share - (first + i == label ? 1 : 0)) * scale;
      const int index = blockIdx.x * row_step + first;
      if (dtype == DType::kBf16) {
        Write<__nv_bfloat16>(values, at.output[1], index);
      } else {
        Write<float>(values, at.output[1], index);
      }
    }
  }
};

struct AddLosses {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    float sum = 0;
    for (int row = threadIdx.x; row < rows; row += kThreads) sum += at.input[0][row];
    sum = OverBlock<kThreads>(sum, [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) *at.output[0] = sum * *at.input[1];
  }

  int rows;
};

}  // namespace

cudaError_t StartScoreRows(const LogitRows& sizes, LaunchContext& context) {
  // With large blocks few rows are open at once, so the second reading finds them in the cache.
  return sizes.classes > 1024 ? Start(ScoreRows<1024>{sizes}, context, sizes.rows)
                              : Start(ScoreRows<2 * kWarp>{sizes}, context, sizes.rows);
}

cudaError_t StartAddLosses(int rows, LaunchContext& context) {
  return Start(AddLosses{rows}, context, 1);
}

}  // namespace lockstep::ops::cuda
