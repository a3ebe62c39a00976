#include <cfloat>

#include "ops/cuda/kernels/map.cuh"
#include "ops/cuda/kernels/numbers.cuh"
#include "ops/cuda/kernels/update.h"
#include "ops/optim/loss_scale.h"

namespace lockstep::ops::cuda {
namespace {

// These never fuse, and flush denormals because of how this file is compiled.
struct RoundedOps {
  __device__ static float Splat(float a) { return a; }
  __device__ static float Add(float a, float b) { return __fadd_rn(a, b); }
  __device__ static float Sub(float a, float b) { return __fsub_rn(a, b); }
  __device__ static float Sqrt(float a) { return __fsqrt_rn(a); }

  __device__ static float Mul(float a, float b) {
    const float product = __fmul_rn(a, b);
    return fabsf(product) <= FLT_MIN ? AtTheEdge(product, __fmul_rn(2 * a, b)) : product;
  }

  __device__ static float Sign(float a) { return a > 0 || a < 0 ? copysignf(1, a) : a; }

  __device__ static float Div(float a, float b) {
    const float quotient = __fdiv_rn(a, b);
    return fabsf(quotient) <= FLT_MIN ? AtTheEdge(quotient, __fdiv_rn(2 * a, b)) : quotient;
  }

  // x86 rounds to 24 bits before it decides to flush. Twice the result is rounded that way on any
  // GPU, so it settles whether the least normal number was reached.
  __device__ static float AtTheEdge(float result, float twice) {
    return copysignf(fabsf(twice) >= 2 * FLT_MIN ? FLT_MIN : 0, result);
  }
};

struct StepRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    const UpdateScalars scalars = *reinterpret_cast<const UpdateScalars*>(at.input[0]);
    auto sum = Load<kWidth>(at.input[1] + index);
    auto state = Load<kWidth>(at.output[0] + index);
    if (at.input[2] != nullptr) {
      const auto other_half = Load<kWidth>(at.input[2] + index);
      for (int i = 0; i < kWidth; ++i) sum[i] += other_half[i];
    }
    if (index >= segments.parameters) {
      const bool is_statistic = index < segments.parameters + segments.statistics;
      state[0] = UpdateOther(rule, scalars, is_statistic, sum[0], state[0]);
    } else if (scalars.skip == 0) {
      UpdateWeights(at, index, scalars, sum, state);
    }
    Store(state, at.output[0] + index);
  }

  template <int kWidth>
  __device__ void UpdateWeights(const Pointers& at, int index, const UpdateScalars& scalars,
                                Pack<kWidth> gradient, Pack<kWidth>& weight) const {
    Pack<kWidth> first = {};
    Pack<kWidth> second = {};
    if (at.output[1] != nullptr) first = Load<kWidth>(at.output[1] + index);
    if (at.output[2] != nullptr) second = Load<kWidth>(at.output[2] + index);
    for (int i = 0; i < kWidth; ++i) {
      UpdateWeight<RoundedOps>(rule, scalars, gradient[i], weight[i], first[i], second[i]);
    }
    if (at.output[1] != nullptr) Store(first, at.output[1] + index);
    if (at.output[2] != nullptr) Store(second, at.output[2] + index);
  }

  UpdateRule rule;
  StateSegments segments;
};

struct PackedStep {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const UpdateScalars scalars = *reinterpret_cast<const UpdateScalars*>(at.input[0]);
    if (scalars.skip != 0) return;
    const int index = 4 * ThreadInGrid();
    const Numbers rows[] = {{at.output[0], rule.packing.weights},
                            {at.output[1], rule.packing.moments[0]},
                            {at.output[2], rule.packing.moments[1]}};
    Four gradient = ReadFour({at.input[1], sum}, index, elements);
    if (at.input[2] != nullptr) {
      const Four other_half = ReadFour({at.input[2], sum}, index, elements);
      for (int i = 0; i < 4; ++i) gradient[i] += other_half[i];
    }
    Four values[3] = {};
#pragma unroll
    for (int row = 0; row < 3; ++row) {
      if (rows[row].data != nullptr) values[row] = ReadFour(rows[row], index, elements);
    }
    for (int i = 0; i < 4; ++i) {
      UpdateWeight<RoundedOps>(rule, scalars, gradient[i], values[0][i], values[1][i],
                               values[2][i]);
    }
#pragma unroll
    for (int row = 0; row < 3; ++row) {
      if (rows[row].data != nullptr) WriteFour(values[row], rows[row], index, elements);
    }
  }

  UpdateRule rule;
  DType sum;
  int elements;
};

// The sum of a norm's terms, in lane 0 of a warp.
template <class Term>
__device__ float InLanes(int begin, int end, Term term) {
  static_assert(kNormLanes == kWarp);
  float total = 0;
  for (int i = begin + threadIdx.x % kWarp; i < end; i += kWarp) total = __fadd_rn(total, term(i));
  for (int half = kWarp / 2; half > 0; half /= 2) {
    total = __fadd_rn(total, __shfl_down_sync(~0U, total, half));
  }
  return total;
}

// A warp for each block.
struct SquareEachBlock {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int block = ThreadInGrid() / kWarp;
    const int begin = block * kNormBlock;
    if (begin >= elements) return;
    const float total =
        InLanes(begin, min(begin + static_cast<int>(kNormBlock), elements),
                [&](int i) { return RoundedOps::Mul(at.input[0][i], at.input[0][i]); });
    if (threadIdx.x % kWarp == 0) at.output[0][block] = total;
  }

  int elements;
};

struct SquareForTrust {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int block = ThreadInGrid() / kWarp;
    const int begin = block * kNormBlock;
    if (begin >= elements) return;
    const int end = min(begin + static_cast<int>(kNormBlock), elements);
    const UpdateScalars scalars = *reinterpret_cast<const UpdateScalars*>(at.input[0]);
    const float weights =
        InLanes(begin, end, [&](int i) { return RoundedOps::Mul(at.input[1][i], at.input[1][i]); });
    const float directions = InLanes(begin, end, [&](int i) {
      float state[] = {at.input[1][i], at.input[2][i], at.input[3][i]};
      const float sum = at.input[5] == nullptr ? at.input[4][i] : at.input[4][i] + at.input[5][i];
      const float direction =
          DirectionOf<RoundedOps>(rule, scalars, sum, state[0], state[1], state[2]);
      return RoundedOps::Mul(direction, direction);
    });
    if (threadIdx.x % kWarp != 0) return;
    at.output[0][block] = weights;
    at.output[0][blocks + block] = directions;
  }

  UpdateRule rule;
  int elements;
  int blocks;
};

struct SetTrustRatio {
  static constexpr int kThreads = kWarp;

  __device__ void operator()(const Pointers& at) const {
    const float weights = InLanes(0, blocks, [&](int i) { return at.input[0][i]; });
    const float directions = InLanes(0, blocks, [&](int i) { return at.input[0][blocks + i]; });
    if (threadIdx.x != 0) return;
    *reinterpret_cast<UpdateScalars*>(at.output[0]) = WithTrustRatio<RoundedOps>(
        *reinterpret_cast<const UpdateScalars*>(at.input[1]), weights, directions);
  }

  int blocks;
};

struct SetGradientScale {
  static constexpr int kThreads = kWarp;

  __device__ void operator()(const Pointers& at) const {
    const float squares = InLanes(0, blocks, [&](int i) { return at.input[0][i]; });
    if (threadIdx.x != 0) return;
    reinterpret_cast<UpdateScalars*>(at.output[0])->gradient_scale =
        ClipFactor<RoundedOps>(norm, squares);
  }

  float norm;
  int blocks;
};

struct UnscaleStep {
  static constexpr int kThreads = kWarp;

  __device__ void operator()(const Pointers& at) const {
    const float squares = InLanes(0, blocks, [&](int i) { return at.input[0][i]; });
    if (threadIdx.x != 0) return;
    UnscaleAndUpdateScaler<RoundedOps>(rule, squares,
                                       *reinterpret_cast<const LossScaler*>(at.input[1]),
                                       *reinterpret_cast<const StepHyperparameters*>(at.input[2]),
                                       *reinterpret_cast<UpdateScalars*>(at.output[0]),
                                       *reinterpret_cast<LossScaler*>(at.output[1]));
  }

  UpdateRule rule;
  int blocks;
};

}  // namespace

cudaError_t StartUpdate(const UpdateRule& rule, const StateSegments& segments, DType sum,
                        LaunchContext& context) {
  const int elements = segments.size();
  if (segments.packed == 0)
    return StartMap(StepRule{rule, segments}, elements, segments.parameters, context);
  return Start(PackedStep{rule, sum, elements}, context, CeilDiv(elements, 4 * kBlock));
}

cudaError_t StartSquareBlocks(int elements, LaunchContext& context) {
  return Start(SquareEachBlock{elements}, context, CeilDiv(elements, kNormBlock * kBlock / kWarp));
}

cudaError_t StartTrustSquares(const UpdateRule& rule, int elements, LaunchContext& context) {
  const int blocks = CeilDiv(elements, kNormBlock);
  return Start(SquareForTrust{rule, elements, blocks}, context, CeilDiv(blocks, kBlock / kWarp));
}

cudaError_t StartTrustRatio(int blocks, LaunchContext& context) {
  return Start(SetTrustRatio{blocks}, context, 1);
}

cudaError_t StartClip(float norm, int blocks, LaunchContext& context) {
  return Start(SetGradientScale{norm, blocks}, context, 1);
}

cudaError_t StartUnscale(const UpdateRule& rule, int blocks, LaunchContext& context) {
  return Start(UnscaleStep{rule, blocks}, context, 1);
}

}  // namespace lockstep::ops::cuda
