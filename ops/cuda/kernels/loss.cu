#include "ops/core/shard_info.h"
#include "ops/cuda/kernels/device.cuh"
#include "ops/cuda/kernels/loss.h"
#include "ops/defs/sample_score.h"

namespace lockstep::ops::cuda {
namespace {

constexpr unsigned kWholeWarp = ~0U;

__device__ int Lane() { return threadIdx.x % kWarp; }

__device__ float WarpSum(float value) {
  for (int gap = kWarp / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(kWholeWarp, value, gap);
  return value;
}

__device__ float WarpMax(float value) {
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, gap));
  }
  return value;
}

// One sample's logits, worked on by a whole warp.
class SampleLogits {
 public:
  __device__ SampleLogits(const Logits& sizes, const Pointers& at, int sample)
      : classes_(sizes.classes),
        smoothing_(sizes.label_smoothing),
        logits_(at.input[0] + sample * classes_),
        label_(reinterpret_cast<const int*>(at.input[1])[sample]),
        targets_(at.input[3] != nullptr ? at.input[3] + sample * classes_ : nullptr) {
    float largest = -INFINITY;
    for (int c = Lane(); c < classes_; c += kWarp) largest = fmaxf(largest, logits_[c]);
    largest_ = WarpMax(largest);
    float sum = 0;
    for (int c = Lane(); c < classes_; c += kWarp) sum += expf(logits_[c] - largest_);
    log_sum_ = logf(WarpSum(sum));
    if (targets_ == nullptr) return;
    float mass = 0;
    for (int c = Lane(); c < classes_; c += kWarp) mass += targets_[c];
    mass_ = WarpSum(mass);
  }

  __device__ float Loss() const {
    float loss = 0;
    for (int c = Lane(); c < classes_; c += kWarp) loss -= Target(c) * LogProbability(c);
    return WarpSum(loss);
  }

  __device__ float Gradient(int c) const { return mass_ * expf(LogProbability(c)) - Target(c); }

  __device__ float Rank() const {
    float ahead = 0;
    for (int c = Lane(); c < classes_; c += kWarp) {
      const bool behind = c < label_ ? logits_[c] < logits_[label_] : logits_[c] <= logits_[label_];
      if (c != label_ && !behind) ++ahead;
    }
    return WarpSum(ahead);
  }

 private:
  __device__ float LogProbability(int c) const { return logits_[c] - largest_ - log_sum_; }
  __device__ float Target(int c) const {
    if (targets_ != nullptr) return targets_[c];
    return smoothing_ / classes_ + (c == label_ ? 1 - smoothing_ : 0);
  }

  int classes_;
  float smoothing_;
  const float* logits_;
  int label_;
  const float* targets_;
  float mass_ = 1;
  float largest_;
  float log_sum_;
};

// The whole warp must call it.
__device__ void WriteMeans(StepAccuracy sums, const Pointers& at) {
  const float batch = reinterpret_cast<const ShardInfo*>(at.input[2])->batch_samples;
  sums = {WarpSum(sums.loss) / batch, WarpSum(sums.top1) / batch, WarpSum(sums.top5) / batch};
  if (Lane() == 0) *reinterpret_cast<StepAccuracy*>(at.output[0]) = sums;
}

// Several blocks leave their sums in the workspace.
struct CrossEntropyBody : Logits {
  static constexpr int kThreads = kWarp * kWarp;

  __device__ void operator()(const Pointers& at) const {
    __shared__ StepAccuracy of_warps[kWarp];
    const float batch = reinterpret_cast<const ShardInfo*>(at.input[2])->batch_samples;
    const int warp = threadIdx.x / kWarp;
    StepAccuracy sums = {};
    for (int sample = ThreadInGrid() / kWarp; sample < samples; sample += gridDim.x * kWarp) {
      const SampleLogits row(*this, at, sample);
      const float rank = row.Rank();
      sums = {sums.loss + row.Loss(), sums.top1 + (rank < 1), sums.top5 + (rank < 5)};
      for (int c = Lane(); c < classes; c += kWarp) {
        at.output[1][sample * classes + c] = row.Gradient(c) / batch;
      }
    }
    if (Lane() == 0) of_warps[warp] = sums;
    __syncthreads();
    if (warp != 0) return;
    sums = of_warps[Lane()];
    if (gridDim.x == 1) return WriteMeans(sums, at);
    sums = {WarpSum(sums.loss), WarpSum(sums.top1), WarpSum(sums.top5)};
    if (Lane() == 0) reinterpret_cast<StepAccuracy*>(at.workspace)[blockIdx.x] = sums;
  }
};

struct AddBlocks {
  static constexpr int kThreads = kWarp;

  __device__ void operator()(const Pointers& at) const {
    StepAccuracy sums = {};
    for (int block = Lane(); block < blocks; block += kWarp) {
      const StepAccuracy part = reinterpret_cast<const StepAccuracy*>(at.workspace)[block];
      sums = {sums.loss + part.loss, sums.top1 + part.top1, sums.top5 + part.top5};
    }
    WriteMeans(sums, at);
  }

  int blocks;
};

struct ScoreBody : Logits {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int sample = ThreadInGrid() / kWarp;
    if (sample >= samples) return;
    const SampleLogits row(*this, at, sample);
    const SampleScore score = {row.Loss(), row.Rank()};
    if (Lane() == 0) reinterpret_cast<SampleScore*>(at.output[0])[sample] = score;
  }
};

}  // namespace

cudaError_t StartCrossEntropy(const Logits& logits, LaunchContext& context) {
  const cudaError_t error = Start(CrossEntropyBody{logits}, context, logits.blocks());
  return error != cudaSuccess || logits.blocks() == 1
             ? error
             : Start(AddBlocks{logits.blocks()}, context, 1);
}

cudaError_t StartScore(const Logits& logits, LaunchContext& context) {
  return Start(ScoreBody{logits}, context, CeilDiv(logits.samples, kBlock / kWarp));
}

}  // namespace lockstep::ops::cuda
