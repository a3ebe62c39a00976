#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/kernels/map.cuh"

namespace lockstep::ops::cuda {
namespace {

template <class T>
struct AddRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto sum = Read<kWidth, T>(at.input[0], index);
    const auto term = Read<kWidth, T>(at.input[1], index);
    for (int i = 0; i < kWidth; ++i) sum[i] = Rectify(sum[i] + term[i], relu);
    Write<T>(sum, at.output[0], index);
  }

  bool relu;
};

template <class T>
struct ReluRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto x = Read<kWidth, T>(at.input[0], index);
    for (int i = 0; i < kWidth; ++i) x[i] = Rectify(x[i]);
    Write<T>(x, at.output[0], index);
  }
};

template <class T>
struct ReluGradRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    Write<T>(Masked<T>(Read<kWidth, T>(at.input[0], index), at.input[1], index), at.output[0],
             index);
  }
};

template <class T>
struct UnaryRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto first = Read<kWidth, T>(at.input[0], index);
    if (at.input[1] == nullptr) {
      for (int i = 0; i < kWidth; ++i) first[i] = Activate(function, first[i]);
    } else {
      const auto x = Read<kWidth, T>(at.input[1], index);
      for (int i = 0; i < kWidth; ++i) first[i] = ActivationGradient(function, first[i], x[i]);
    }
    Write<T>(first, at.output[0], index);
  }

  Function function;
};

// With a third input it gives the gradients.
template <class T>
struct GateRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    const int first = at.input[2] != nullptr;
    auto gate = Read<kWidth, T>(at.input[first], index);
    auto x = Read<kWidth, T>(at.input[first + 1], index);
    if (first == 0) {
      for (int i = 0; i < kWidth; ++i) x[i] *= Activate(function, gate[i]);
      return Write<T>(x, at.output[0], index);
    }
    auto dy = Read<kWidth, T>(at.input[0], index);
    for (int i = 0; i < kWidth; ++i) {
      x[i] = ActivationGradient(function, dy[i] * x[i], gate[i]);
      dy[i] *= Activate(function, gate[i]);
    }
    Write<T>(x, at.output[0], index);
    Write<T>(dy, at.output[1], index);
  }

  Function function;
};

// An index names a pair of elements, half a head apart.
template <class T>
struct RotaryRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    for (int pair = index; pair < index + kWidth; ++pair) {
      const auto [head, i] = Divide(pair, half);
      const auto [token, unused] = Divide(head, heads);
      const float* turn = at.input[1] + 2 * token * half.value + i;
      const float cosine = turn[0];
      const float sine = backwards ? -turn[half.value] : turn[half.value];
      const int low = 2 * head * half.value + i;
      const float a = Read<1, T>(at.input[0], low)[0];
      const float b = Read<1, T>(at.input[0], low + half.value)[0];
      Write<T>(Pack<1>{{a * cosine - b * sine}}, at.output[0], low);
      Write<T>(Pack<1>{{b * cosine + a * sine}}, at.output[0], low + half.value);
    }
  }

  Divisor heads;
  Divisor half;
  bool backwards;
};

template <class T>
struct BiasRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    auto y = Read<kWidth, T>(at.output[0], index);
    for (int i = 0; i < kWidth; ++i) {
      if (at.input[2] != nullptr) y[i] += at.input[2][Divide(index + i, columns).remainder];
      y[i] = Rectify(y[i], relu);
    }
    Write<T>(y, at.output[0], index);
  }

  Divisor columns;
  bool relu;
};

template <class T>
struct DropRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    const ShardInfo shard = *reinterpret_cast<const ShardInfo*>(at.input[1]);
    auto x = Read<kWidth, T>(at.input[0], index);
    const auto [sample, element] = Divide(index, sample_size);
    Quad bits = Philox(
        {{static_cast<uint32_t>(element / 4), shard.position + sample, shard.step, rule.stream}},
        shard.seed);
    if constexpr (kWidth == 1) {
      for (int i = 1; i < 4; ++i) bits.word[0] = element % 4 == i ? bits.word[i] : bits.word[0];
    }
    for (int i = 0; i < kWidth; ++i) x[i] = bits.word[i] >= rule.threshold ? x[i] * rule.scale : 0;
    Write<T>(Masked<T>(x, at.mask, index), at.output[0], index);
  }

  DropoutRule rule;
  Divisor sample_size;
};

struct UniformRule {
  template <int kWidth>
  __device__ void Apply(const Pointers& at, int index) const {
    const ShardInfo shard = *reinterpret_cast<const ShardInfo*>(at.input[0]);
    for (int i = index; i < index + kWidth; ++i) {
      const auto [sample, element] = Divide(i, sample_size);
      const Quad bits =
          Philox({{static_cast<uint32_t>(element / 4),
                   sample + (shared ? shard.batch_position : shard.position), shard.step, stream}},
                 shard.seed);
      at.output[0][i] = static_cast<float>(bits.word[element % 4] >> 8) * 0x1p-24F;
    }
  }

  uint32_t stream;
  bool shared;
  Divisor sample_size;
};

template <template <class> class Rule, class... Fields>
cudaError_t StartTyped(DType dtype, int elements, int packed, LaunchContext& context,
                       Fields... fields) {
  return WithElement(dtype, [&](auto element) {
    return StartMap(Rule<decltype(element)>{fields...}, elements, packed, context);
  });
}

}  // namespace

cudaError_t StartAdd(DType dtype, int elements, bool relu, LaunchContext& context) {
  return StartTyped<AddRule>(dtype, elements, elements, context, relu);
}

cudaError_t StartRelu(DType dtype, int elements, LaunchContext& context) {
  return StartTyped<ReluRule>(dtype, elements, elements, context);
}

cudaError_t StartReluGrad(DType dtype, int elements, LaunchContext& context) {
  return StartTyped<ReluGradRule>(dtype, elements, elements, context);
}

cudaError_t StartUnary(DType dtype, int elements, Function function, LaunchContext& context) {
  return StartTyped<UnaryRule>(dtype, elements, elements, context, function);
}

cudaError_t StartGate(DType dtype, int elements, Function function, LaunchContext& context) {
  return StartTyped<GateRule>(dtype, elements, elements, context, function);
}

cudaError_t StartRotary(DType dtype, int elements, int heads, int width, bool backwards,
                        LaunchContext& context) {
  return StartTyped<RotaryRule>(dtype, elements / 2, 0, context, Divisor(heads), Divisor(width / 2),
                                backwards);
}

cudaError_t StartBiasAndRelu(DType dtype, int elements, int columns, bool relu,
                             LaunchContext& context) {
  return StartTyped<BiasRule>(dtype, elements, elements, context, Divisor(columns), relu);
}

cudaError_t StartDropout(DType dtype, const DropoutRule& rule, int samples, int sample_size,
                         LaunchContext& context) {
  const int elements = samples * sample_size;
  // A pack must be one draw of Philox.
  const int packed = sample_size % 4 == 0 ? elements : 0;
  return StartTyped<DropRule>(dtype, elements, packed, context, rule, Divisor(sample_size));
}

cudaError_t StartUniform(uint32_t stream, bool shared, int samples, int sample_size,
                         LaunchContext& context) {
  return StartMap(UniformRule{stream, shared, Divisor(sample_size)}, samples * sample_size, 0,
                  context);
}

}  // namespace lockstep::ops::cuda
