#include <algorithm>
#include <cfloat>

#include "base/random.h"
#include "ops/cuda/kernels/device.cuh"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/shard_info.h"

namespace lockstep::ops::cuda {
namespace {

// Gives each thread four elements: as one pack below `packed`, and one by one from there.
template <class Rule>
struct Map {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int first = 4 * ThreadInGrid();
    if (first + 4 <= packed) return rule.template Apply<4>(at, first);
    for (int i = first; i < min(first + 4, elements); ++i) rule.template Apply<1>(at, i);
  }

  Rule rule;
  int elements;
  int packed;
};

template <class Rule>
cudaError_t StartMap(const Rule& rule, int elements, int packed, Site& site) {
  return Start(Map<Rule>{rule, elements, packed}, site, CeilDiv(elements, 4 * kBlock));
}

struct AddRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto sum = Load<kWidth>(at.input[0] + index);
    const auto term = Load<kWidth>(at.input[1] + index);
    for (int i = 0; i < kWidth; ++i) sum[i] = Rectify(sum[i] + term[i], relu);
    Store(sum, at.output[0] + index);
  }

  bool relu;
};

struct ReluRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto x = Load<kWidth>(at.input[0] + index);
    for (int i = 0; i < kWidth; ++i) x[i] = Rectify(x[i]);
    Store(x, at.output[0] + index);
  }
};

struct ReluGradRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    Store(Masked(Load<kWidth>(at.input[0] + index), at.input[1], index), at.output[0] + index);
  }
};

struct BiasRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto y = Load<kWidth>(at.output[0] + index);
    for (int i = 0; i < kWidth; ++i) {
      if (at.input[2] != nullptr) y[i] += at.input[2][Divide(index + i, columns).remainder];
      y[i] = Rectify(y[i], relu);
    }
    Store(y, at.output[0] + index);
  }

  Divisor columns;
  bool relu;
};

struct DropRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    const ShardInfo shard = *reinterpret_cast<const ShardInfo*>(at.input[1]);
    auto x = Load<kWidth>(at.input[0] + index);
    const auto [sample, element] = Divide(index, sample_size);
    Quad bits = Philox(
        {{static_cast<uint32_t>(element / 4), shard.position + sample, shard.step, rule.stream}},
        shard.seed);
    if constexpr (kWidth == 1) {
      for (int i = 1; i < 4; ++i) bits.word[0] = element % 4 == i ? bits.word[i] : bits.word[0];
    }
    for (int i = 0; i < kWidth; ++i) x[i] = bits.word[i] >= rule.threshold ? x[i] * rule.scale : 0;
    Store(Masked(x, at.mask, index), at.output[0] + index);
  }

  DropoutRule rule;
  Divisor sample_size;
};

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
    auto sum = Load<kWidth>(at.input[1] + index);
    auto state = Load<kWidth>(at.output[0] + index);
    if (at.input[2] != nullptr) {
      const auto other_half = Load<kWidth>(at.input[2] + index);
      for (int i = 0; i < kWidth; ++i) sum[i] += other_half[i];
    }
    if (index < segments.parameters) {
      UpdateWeights(at, index, sum, state);
    } else {
      const bool is_statistic = index < segments.parameters + segments.statistics;
      state[0] = is_statistic ? state[0] + sum[0] : sum[0];
    }
    Store(state, at.output[0] + index);
  }

  template <int kWidth>
  __device__ void UpdateWeights(const Pointers& at, int index, Pack<kWidth> gradient,
                                Pack<kWidth>& weight) const {
    const UpdateScalars scalars = *reinterpret_cast<const UpdateScalars*>(at.input[0]);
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

__global__ void MakeMoves(const __grid_constant__ Moves moves) {
  const auto [from, to, bytes] = moves.list[blockIdx.y];
  const bool aligned =
      (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0;
  const int64_t packs = aligned ? bytes / 16 : 0;
  const int threads = gridDim.x * blockDim.x;
  for (int64_t i = ThreadInGrid(); i < packs; i += threads) {
    reinterpret_cast<int4*>(to)[i] = reinterpret_cast<const int4*>(from)[i];
  }
  for (int64_t i = 16 * packs + ThreadInGrid(); i < bytes; i += threads) to[i] = from[i];
}

}  // namespace

cudaError_t StartAdd(int elements, bool relu, Site& site) {
  return StartMap(AddRule{relu}, elements, elements, site);
}

cudaError_t StartRelu(int elements, Site& site) {
  return StartMap(ReluRule{}, elements, elements, site);
}

cudaError_t StartReluGrad(int elements, Site& site) {
  return StartMap(ReluGradRule{}, elements, elements, site);
}

cudaError_t StartBiasAndRelu(int elements, int columns, bool relu, Site& site) {
  return StartMap(BiasRule{Divisor(columns), relu}, elements, elements, site);
}

cudaError_t StartDropout(const DropoutRule& rule, int samples, int sample_size, Site& site) {
  const int elements = samples * sample_size;
  // A pack must be one draw of Philox.
  const int packed = sample_size % 4 == 0 ? elements : 0;
  return StartMap(DropRule{rule, Divisor(sample_size)}, elements, packed, site);
}

cudaError_t StartUpdate(const UpdateRule& rule, const StateSegments& segments, Site& site) {
  return StartMap(StepRule{rule, segments}, segments.size(), segments.parameters, site);
}

cudaError_t StartSquareBlocks(int elements, Site& site) {
  return Start(SquareEachBlock{elements}, site, CeilDiv(elements, kNormBlock * kBlock / kWarp));
}

cudaError_t StartClip(float norm, int blocks, Site& site) {
  return Start(SetGradientScale{norm, blocks}, site, 1);
}

cudaError_t StartMoves(const Moves& moves, cudaStream_t stream) {
  int64_t largest = 1;
  for (int i = 0; i < moves.count; ++i) largest = std::max(largest, moves.list[i].bytes);
  const int64_t blocks = std::min<int64_t>(CeilDiv(largest, 16 * kBlock), 1024);
  const cudaLaunchConfig_t config = {
      .gridDim = dim3(blocks, moves.count), .blockDim = dim3(kBlock), .stream = stream};
  return cudaLaunchKernelEx(&config, MakeMoves, moves);
}

}  // namespace lockstep::ops::cuda
