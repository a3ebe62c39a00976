#include "ops/optim/moving_average.h"

#include <algorithm>
#include <array>

#include "base/math.h"
#include "ops/defs/elementwise.h"
#include "ops/optim/optimizer.h"

namespace lockstep::ops {
namespace {

// A piece stays in the cache between its three launches.
constexpr int64_t kPiece = 1 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<MovingAverage>> MovingAverage::Create(Backend& backend,
                                                                     Settings settings,
                                                                     Address weights,
                                                                     int64_t floats) {
  std::unique_ptr<MovingAverage> average(new MovingAverage(backend, settings, weights, floats));
  ASSIGN_OR_RETURN(average->memory_, backend.Allocate(kAverageOffset + 4 * floats));
  ASSIGN_OR_RETURN(average->scratch_, backend.Allocate(4 * std::clamp<int64_t>(floats, 1, kPiece)));
  for (const int64_t size : {std::min(floats, kPiece), floats % kPiece}) {
    if (size == 0) continue;
    Kernels& kernels = average->kernels_[size];
    ASSIGN_OR_RETURN(kernels.scale,
                     CompileWithoutWorkspace(backend, Cast{DType::kF32}, {{{size}}, {{1}}}));
    ASSIGN_OR_RETURN(kernels.add, CompileWithoutWorkspace(backend, Add{}, Types(2, {{size}})));
  }
  return average;
}

absl::Status MovingAverage::Prepare(int64_t steps) const {
  const auto count = static_cast<double>(steps);
  double decay = steps == 0 ? 0 : settings_.decay;
  if (settings_.warms_up) decay = std::min(decay, (1 + count) / (10 + count));
  // The two add up to exactly 1, so that constant weights do not drift.
  const std::array kept = {static_cast<float>(decay)};
  const std::array taken = {1 - kept[0]};
  RETURN_IF_ERROR(backend_.Upload(BytesOf(kept), memory_->address()));
  return backend_.Upload(BytesOf(taken), memory_->address() + kAlignment);
}

void MovingAverage::AppendUpdate(Branch& branch) const {
  const Address factors = memory_->address();
  const Address scratch = scratch_->address();
  for (int64_t begin = 0; begin < floats_; begin += kPiece) {
    const Kernels& kernels = kernels_.at(std::min(kPiece, floats_ - begin));
    const Address own = average() + 4 * begin;
    branch.push_back({kernels.scale.get(), {{own, factors}, {scratch}}});
    branch.push_back({kernels.scale.get(), {{weights_ + 4 * begin, factors + kAlignment}, {own}}});
    branch.push_back({kernels.add.get(), {{own, scratch}, {own}}});
  }
}

absl::Status MovingAverage::Swap() const {
  for (int64_t begin = 0; begin < floats_; begin += kPiece) {
    const int64_t bytes = 4 * std::min(kPiece, floats_ - begin);
    RETURN_IF_ERROR(backend_.Copy(weights_ + 4 * begin, scratch_->address(), bytes));
    RETURN_IF_ERROR(backend_.Copy(average() + 4 * begin, weights_ + 4 * begin, bytes));
    RETURN_IF_ERROR(backend_.Copy(scratch_->address(), average() + 4 * begin, bytes));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::ops
