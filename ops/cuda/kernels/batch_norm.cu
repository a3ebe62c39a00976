#include <algorithm>

#include "ops/cuda/kernels/batch_norm.h"
#include "ops/cuda/kernels/device.cuh"

// Training takes two kernels each way. The first leaves each part's sums in the workspace. In the
// second, every block adds those up for itself, in the same order, and then writes its own rows.

namespace lockstep::ops::cuda {
namespace {

// A thread has this many loads in flight.
constexpr int kBurst = 8;

// In double, the mean square keeps a small variance under a large mean.
struct alignas(16) Sums {
  __device__ void operator+=(const Sums& other) {
    plain += other.plain;
    product += other.product;
  }

  double plain;
  double product;
};

// A thread's share: one channel of some rows.
class Share {
 public:
  __device__ explicit Share(const ChannelBlocks& blocks)
      : blocks_(blocks),
        row_(threadIdx.x / blocks.group_channels),
        column_(threadIdx.x % blocks.group_channels) {}

  __device__ int channel() const { return blockIdx.x * blocks_.group_channels + column_; }
  __device__ bool idle() const {
    return row_ >= blocks_.pass_rows || channel() >= blocks_.channels;
  }
  // True of one thread for each channel.
  __device__ bool reports() const { return row_ == 0 && blockIdx.y == 0; }

  // Calls use(index, read(index)) for each element. Reads come in bursts, ahead of their uses.
  template <class Read, class Use>
  __device__ void ForEach(Read read, Use use) const {
    if (idle()) return;
    const int step = blocks_.parts * blocks_.pass_rows;
    for (int row = blockIdx.y * blocks_.pass_rows + row_; row < blocks_.rows;
         row += kBurst * step) {
      decltype(read(0)) values[kBurst] = {};
#pragma unroll
      for (int i = 0; i < kBurst; ++i) {
        if (row + i * step < blocks_.rows) values[i] = read(Index(row + i * step));
      }
#pragma unroll
      for (int i = 0; i < kBurst; ++i) {
        if (row + i * step < blocks_.rows) use(Index(row + i * step), values[i]);
      }
    }
  }

  __device__ void SavePart(Sums sums, const Pointers& at) const {
    sums = OverBlock(sums);
    if (row_ == 0 && !idle()) reinterpret_cast<Sums*>(at.workspace)[Index(blockIdx.y)] = sums;
  }

  __device__ Sums AddParts(const Pointers& at) const {
    Sums sums = {};
    if (!idle()) {
#pragma unroll 4
      for (int part = row_; part < blocks_.parts; part += blocks_.pass_rows) {
        sums += reinterpret_cast<const Sums*>(at.workspace)[Index(part)];
      }
    }
    return OverBlock(sums);
  }

 private:
  __device__ int Index(int row) const { return row * blocks_.channels + channel(); }

  // The sums of all the block's threads that have this channel.
  __device__ Sums OverBlock(Sums sums) const {
    __shared__ Sums shared[ChannelBlocks::kThreads];
    shared[threadIdx.x] = sums;
    __syncthreads();
    if (row_ == 0) {
#pragma unroll 8
      for (int row = 1; row < blocks_.pass_rows; ++row) {
        sums += shared[row * blocks_.group_channels + column_];
      }
      shared[column_] = sums;
    }
    __syncthreads();
    return shared[column_];
  }

  const ChannelBlocks& blocks_;
  int row_;
  int column_;
};

__device__ void Normalise(const Share& share, const Pointers& at, float mean,
                          float inverse_deviation, bool relu) {
  const float scale = at.input[1][share.channel()] * inverse_deviation;
  const float shift = at.input[2][share.channel()];
  share.ForEach(
      [&](int i) { return at.input[0][i]; },
      [&](int i, float x) { at.output[0][i] = Rectify(fmaf(x - mean, scale, shift), relu); });
}

struct SumValues : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const Share share(*this);
    Sums sums = {};
    share.ForEach([&](int i) { return at.input[0][i]; },
                  [&](int, double x) { sums += {x, x * x}; });
    share.SavePart(sums, at);
  }
};

struct Train : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const Share share(*this);
    const Sums sums = share.AddParts(at);
    if (share.idle()) return;
    const int c = share.channel();
    const double mean = sums.plain / rows;
    const double spread = sums.product / rows - mean * mean;
    const double variance = spread < 0 ? 0 : spread;
    Normalise(share, at, mean, rsqrt(variance + rule.epsilon), relu);
    if (!share.reports()) return;
    const ChannelStatistics statistics = rule(mean, variance, at.input[3][c], at.input[4][c],
                                              *reinterpret_cast<const ShardInfo*>(at.input[5]));
    at.output[1][c] = statistics.mean;
    at.output[1][channels + c] = statistics.inverse_deviation;
    at.output[2][c] = statistics.mean_change;
    at.output[3][c] = statistics.variance_change;
  }

  StatisticsRule rule;
  bool relu;
};

struct Evaluate : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const Share share(*this);
    if (share.idle()) return;
    const int c = share.channel();
    Normalise(share, at, at.input[3][c], 1 / sqrtf(at.input[4][c] + epsilon), relu);
  }

  float epsilon;
  bool relu;
};

// Calls use(index, dy, x less its mean) for each element.
template <class Use>
__device__ void ForEachGradient(const Share& share, const Pointers& at, Use use) {
  if (share.idle()) return;
  const float mean = at.input[3][share.channel()];
  share.ForEach([&](int i) { return make_float2(at.input[0][i], at.input[1][i]); },
                [&](int i, float2 read) { use(i, read.x, read.y - mean); });
}

struct SumGradients : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const Share share(*this);
    Sums sums = {};
    ForEachGradient(share, at, [&](int, double dy, double x) { sums += {dy, dy * x}; });
    share.SavePart(sums, at);
  }
};

struct Backward : ChannelBlocks {
  __device__ void operator()(const Pointers& at) const {
    const Share share(*this);
    const Sums sums = share.AddParts(at);
    if (share.idle()) return;
    const int c = share.channel();
    const float inverse_deviation = at.input[3][channels + c];
    const float scale = at.input[2][c] * inverse_deviation;
    const float mean_dy = sums.plain / rows;
    const float slope = sums.product / rows * inverse_deviation * inverse_deviation;
    ForEachGradient(share, at, [&](int i, float dy, float x) {
      at.output[0][i] = scale * fmaf(-x, slope, dy - mean_dy);
    });
    if (!share.reports()) return;
    at.output[1][c] = sums.product * inverse_deviation;
    at.output[2][c] = sums.plain;
  }
};

template <class First, class Second>
cudaError_t StartBoth(const First& first, const Second& second, Site& site) {
  const cudaError_t error = Start(first, site, first.groups, first.parts);
  return error != cudaSuccess ? error : Start(second, site, second.groups, second.parts);
}

}  // namespace

ChannelBlocks::ChannelBlocks(int rows, int channels)
    : rows(rows),
      channels(channels),
      group_channels(std::min(channels, kWarp)),
      groups(CeilDiv(channels, group_channels)),
      pass_rows(kThreads / group_channels),
      // Every block reads every part's sums, so parts are kept few.
      parts(std::min(CeilDiv(rows, pass_rows * kBurst / 2), CeilDiv(128, groups))) {}

cudaError_t StartBatchNorm(const ChannelBlocks& blocks, const StatisticsRule& rule, bool relu,
                           Site& site) {
  return StartBoth(SumValues{blocks}, Train{blocks, rule, relu}, site);
}

cudaError_t StartBatchNormEval(const ChannelBlocks& blocks, float epsilon, bool relu, Site& site) {
  return Start(Evaluate{blocks, epsilon, relu}, site, blocks.groups, blocks.parts);
}

cudaError_t StartBatchNormGrad(const ChannelBlocks& blocks, Site& site) {
  return StartBoth(SumGradients{blocks}, Backward{blocks}, site);
}

}  // namespace lockstep::ops::cuda
