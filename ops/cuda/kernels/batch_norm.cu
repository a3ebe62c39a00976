// Training takes two kernels each way. The first leaves each part's sums in the workspace. In the
// second, every block adds those up for itself, in the same order, and then writes its own rows.

#include <algorithm>

#include "ops/cuda/kernels/batch_norm.h"
#include "ops/cuda/kernels/device.cuh"

namespace lockstep::ops::cuda {
namespace {

// A thread has this many loads in flight, or half as many wide ones.
constexpr int kBurst = 8;

struct alignas(8) Sums {
  __device__ void operator+=(const Sums& other) {
    plain += other.plain;
    product += other.product;
  }

  float plain;
  float product;
};

// A thread's share: kLanes neighbouring channels of some rows, in tensors of T.
template <class T, int kLanes>
class Share {
 public:
  static constexpr int kWidth = kLanes;
  using Values = Pack<kWidth>;
  using Totals = Sums[kWidth];

  __device__ explicit Share(const ChannelBlocks& blocks)
      : blocks_(blocks),
        row_(threadIdx.x / blocks.group_columns),
        column_(threadIdx.x % blocks.group_columns) {}

  // The first of them.
  __device__ int channel() const { return (blockIdx.x * blocks_.group_columns + column_) * kWidth; }
  __device__ bool idle() const {
    return row_ >= blocks_.pass_rows || channel() >= blocks_.channels;
  }
  // True of one thread for each channel.
  __device__ bool reports() const { return row_ == 0 && blockIdx.y == 0; }

  // The first row's elements. Sums of the differences from them keep a small variance under a large
  // mean.
  __device__ Values Pivot(const Pointers& at) const {
    return idle() ? Values{} : Read<kWidth, T>(at.input[0], channel());
  }
  __device__ static float Rounded(float value) { return static_cast<float>(T(value)); }

  // Calls use(lane, element of the first input, of `second`) for each element, and if kWrites
  // makes what it returns the first output's. Reads come in bursts, ahead of their uses.
  template <int kInputs, bool kWrites, class Use>
  __device__ void ForEach(const Pointers& at, Use use, const float* second = nullptr) const {
    if (idle()) return;
    constexpr int kRows = kWidth == 1 ? kBurst : kBurst / 2;
    const int step = blocks_.parts * blocks_.pass_rows;
    for (int row = blockIdx.y * blocks_.pass_rows + row_; row < blocks_.rows; row += kRows * step) {
      Pack<kWidth, T> values[kRows][kInputs];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (row + i * step >= blocks_.rows) continue;
        for (int k = 0; k < kInputs; ++k) {
          values[i][k] = Load<kWidth>(reinterpret_cast<const T*>(k == 0 ? at.input[0] : second) +
                                      Index(row + i * step));
        }
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (row + i * step >= blocks_.rows) continue;
        Values own;
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) {
          own[lane] = static_cast<float>(values[i][0][lane]);
          const auto other = static_cast<float>(values[i][kInputs - 1][lane]);
          if constexpr (kWrites) {
            own[lane] = use(lane, own[lane], other);
          } else {
            use(lane, own[lane], other);
          }
        }
        if constexpr (kWrites) Write<T>(own, at.output[0], Index(row + i * step));
      }
    }
  }

  __device__ void SavePart(Totals& sums, const Pointers& at) const {
    OverBlock(sums);
    if (row_ != 0 || idle()) return;
    for (int lane = 0; lane < kWidth; ++lane) {
      reinterpret_cast<Sums*>(at.workspace)[Index(blockIdx.y) + lane] = sums[lane];
    }
  }

  __device__ void AddParts(const Pointers& at, Totals& sums) const {
    if (!idle()) {
#pragma unroll 4
      for (int part = row_; part < blocks_.parts; part += blocks_.pass_rows) {
        for (int lane = 0; lane < kWidth; ++lane) {
          sums[lane] += reinterpret_cast<const Sums*>(at.workspace)[Index(part) + lane];
        }
      }
    }
    OverBlock(sums);
  }

 private:
  __device__ int Index(int row) const { return row * blocks_.channels + channel(); }

  // Gives each thread the sums of all the block's threads that have its channels.
  __device__ void OverBlock(Totals& sums) const {
    __shared__ Sums shared[kWidth][ChannelBlocks::kThreads];
    for (int lane = 0; lane < kWidth; ++lane) shared[lane][threadIdx.x] = sums[lane];
    __syncthreads();
    if (row_ < kWidth) {
      Sums total = shared[row_][column_];
#pragma unroll 8
      for (int row = 1; row < blocks_.pass_rows; ++row) {
        total += shared[row_][row * blocks_.group_columns + column_];
      }
      shared[row_][column_] = total;
    }
    __syncthreads();
    for (int lane = 0; lane < kWidth; ++lane) sums[lane] = shared[lane][column_];
  }

  const ChannelBlocks& blocks_;
  int row_;
  int column_;
};

template <class S>
__device__ void Normalise(const S& share, const Pointers& at, typename S::Values mean,
                          typename S::Values scale, Function activation) {
  typename S::Values shift;
  for (int lane = 0; lane < S::kWidth; ++lane) {
    scale[lane] *= at.input[1][share.channel() + lane];
    shift[lane] = at.input[2][share.channel() + lane];
  }
  const auto normalised = [&](int lane, float x) {
    return fmaf(x - mean[lane], scale[lane], shift[lane]);
  };
  if (const float* residual = at.input[6]) {
    return share.template ForEach<2, true>(
        at,
        [&](int lane, float x, float term) {
          return Rectify(S::Rounded(normalised(lane, x)) + term);
        },
        residual);
  }
  Specialised(activation, [&](auto f) {
    share.template ForEach<1, true>(
        at, [&](int lane, float x, float) { return f.Value(normalised(lane, x)); });
  });
}

template <class S>
struct SumValues : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    typename S::Totals sums = {};
    const typename S::Values pivot = pivots ? share.Pivot(at) : typename S::Values{};
    share.template ForEach<1, false>(at, [&](int lane, float x, float) {
      x -= pivot[lane];
      sums[lane] = {sums[lane].plain + x, fmaf(x, x, sums[lane].product)};
    });
    share.SavePart(sums, at);
  }

  bool pivots;
};

template <class S>
struct Total : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    typename S::Totals sums = {};
    share.AddParts(at, sums);
    if (share.idle() || !share.reports()) return;
    for (int lane = 0; lane < S::kWidth; ++lane)
      at.output[0][share.channel() + lane] = sums[lane].plain;
  }
};

template <class S>
struct Train : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    typename S::Totals sums = {};
    share.AddParts(at, sums);
    if (share.idle()) return;
    typename S::Values means = share.Pivot(at);
    typename S::Values inv_stds;
#pragma unroll
    for (int lane = 0; lane < S::kWidth; ++lane) {
      const float offset = sums[lane].plain / rows;
      const float variance = Rectify(fmaf(-offset, offset, sums[lane].product / rows));
      means[lane] += offset;
      inv_stds[lane] = 1 / sqrtf(variance + rule.epsilon);
      if (share.reports())
        Report(at, share.channel() + lane, means[lane], variance, inv_stds[lane]);
    }
    Normalise(share, at, means, inv_stds, activation);
  }

  __device__ void Report(const Pointers& at, int c, float mean, float variance,
                         float inv_std) const {
    const ChannelStatistics statistics = rule(mean, variance, at.input[3][c], at.input[4][c],
                                              *reinterpret_cast<const ShardInfo*>(at.input[5]));
    // As they are used, since the gradient must find the same side of an activation's kink.
    at.output[1][c] = mean;
    at.output[1][channels + c] = inv_std;
    at.output[2][c] = statistics.mean_change;
    at.output[3][c] = statistics.variance_change;
  }

  StatisticsRule rule;
  Function activation;
};

template <class S>
struct Evaluate : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    if (share.idle()) return;
    auto scale = Load<S::kWidth>(at.input[4] + share.channel());
    for (int lane = 0; lane < S::kWidth; ++lane) scale[lane] = 1 / sqrtf(scale[lane] + epsilon);
    Normalise(share, at, Load<S::kWidth>(at.input[3] + share.channel()), scale,
              {relu ? Function::Kind::kRelu : Function::Kind::kIdentity});
  }

  float epsilon;
  bool relu;
};

// Takes dy back through the activation.
template <class S>
struct Gate {
  __device__ Gate(const S& share, const Pointers& at, int channels)
      : mean(Load<S::kWidth>(at.input[3] + share.channel())),
        shift(Load<S::kWidth>(at.input[4] + share.channel())) {
    for (int lane = 0; lane < S::kWidth; ++lane) {
      scale[lane] =
          at.input[2][share.channel() + lane] * at.input[3][channels + share.channel() + lane];
    }
  }

  template <class Activation>
  __device__ float operator()(Activation f, int lane, float dy, float x) const {
    return f.Gradient(dy, fmaf(x - mean[lane], scale[lane], shift[lane]));
  }

  typename S::Values mean;
  typename S::Values shift;
  typename S::Values scale;
};

template <class S>
struct SumGradients : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    typename S::Totals sums = {};
    if (!share.idle()) {
      const Gate<S> gate(share, at, channels);
      Specialised(activation, [&](auto f) {
        share.template ForEach<2, false>(
            at,
            [&](int lane, float dy, float x) {
              const float passed = gate(f, lane, dy, x);
              sums[lane] += {passed, passed * (x - gate.mean[lane])};
            },
            at.input[1]);
      });
    }
    share.SavePart(sums, at);
  }

  Function activation;
};

template <class S>
struct Backward : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const S share(*this);
    typename S::Totals sums = {};
    share.AddParts(at, sums);
    if (share.idle()) return;
    const Gate<S> gate(share, at, channels);
    typename S::Values mean_dy;
    typename S::Values slope;
#pragma unroll
    for (int lane = 0; lane < S::kWidth; ++lane) {
      const int c = share.channel() + lane;
      const float inv_std = at.input[3][channels + c];
      mean_dy[lane] = sums[lane].plain / rows;
      slope[lane] = sums[lane].product / rows * inv_std * inv_std;
      if (!share.reports()) continue;
      at.output[1][c] = sums[lane].product * inv_std;
      at.output[2][c] = sums[lane].plain;
    }
    Specialised(activation, [&](auto f) {
      share.template ForEach<2, true>(
          at,
          [&](int lane, float dy, float x) {
            return gate.scale[lane] *
                   fmaf(-(x - gate.mean[lane]), slope[lane], gate(f, lane, dy, x) - mean_dy[lane]);
          },
          at.input[1]);
    });
  }

  Function activation;
};

// On `parts` of the rows.
template <template <class> class Body, class... Fields>
cudaError_t StartShared(const ChannelBlocks& blocks, int parts, LaunchContext& context,
                        Fields... fields) {
  return WithElement(blocks.dtype, [&](auto element) {
    using T = decltype(element);
    if (blocks.width > 1)
      return Start(Body<Share<T, 16 / sizeof(T)>>{blocks, fields...}, context, blocks.groups,
                   parts);
    return Start(Body<Share<T, 1>>{blocks, fields...}, context, blocks.groups, parts);
  });
}

// Sixteen bytes at a time, but a small fp32 tensor needs the threads more.
int WidthFor(DType dtype, int rows, int channels) {
  if (IsNarrow(dtype)) return channels % 8 == 0 ? 8 : 1;
  return channels % 4 == 0 && rows * channels >= 1 << 18 ? 4 : 1;
}

}  // namespace

ChannelBlocks::ChannelBlocks(DType dtype, int rows, int channels)
    : dtype(dtype),
      rows(rows),
      channels(channels),
      width(WidthFor(dtype, rows, channels)),
      group_columns(std::min(channels / width, kWarp)),
      groups(CeilDiv(channels / width, group_columns)),
      pass_rows(kThreads / group_columns),
      // Every block reads every part's sums, so parts are kept few.
      parts(std::min(CeilDiv(rows, pass_rows * kBurst / 2), CeilDiv(128, groups))) {}

cudaError_t StartBatchNorm(const ChannelBlocks& blocks, const StatisticsRule& rule,
                           Function activation, LaunchContext& context) {
  const cudaError_t error = StartShared<SumValues>(blocks, blocks.parts, context, true);
  return error != cudaSuccess ? error
                              : StartShared<Train>(blocks, blocks.parts, context, rule, activation);
}

cudaError_t StartBatchNormEval(const ChannelBlocks& blocks, float epsilon, bool relu,
                               LaunchContext& context) {
  return StartShared<Evaluate>(blocks, blocks.parts, context, epsilon, relu);
}

cudaError_t StartBatchNormGrad(const ChannelBlocks& blocks, Function activation,
                               LaunchContext& context) {
  const cudaError_t error = StartShared<SumGradients>(blocks, blocks.parts, context, activation);
  return error != cudaSuccess ? error
                              : StartShared<Backward>(blocks, blocks.parts, context, activation);
}

cudaError_t StartBiasGrad(const ChannelBlocks& blocks, LaunchContext& context) {
  const cudaError_t error = StartShared<SumValues>(blocks, blocks.parts, context, false);
  return error != cudaSuccess ? error : StartShared<Total>(blocks, 1, context);
}

}  // namespace lockstep::ops::cuda
