#include <algorithm>
#include <vector>

#include "ops/cpu/conv/winograd.h"
#include "ops/cpu/gemm/gemm.h"
#include "ops/cpu/runtime/sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/conv/winograd_weight_grad.cc"
#include <hwy/foreach_target.h>

#include "ops/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace winograd {
namespace {

// At each place, the gradient of the transformed weights is transpose(dy) x input, summed over the
// squares. A tile takes a block of the weights and a group of squares; the groups are then added.
template <int kTaps>
class WeightGradient {
 public:
  WeightGradient(const Geometry& g, DType images)
      : images_(images),
        in_(Squares::Input(g)),
        out_(Squares::Output(g)),
        width_(GemmPanelWidth()),
        block_{EvenSize(out_.channels, 144, 16), EvenSize(in_.channels, 128, width_), 0},
        down_(CeilDiv(out_.channels, block_.rows)),
        across_(CeilDiv(in_.channels, block_.columns)),
        groups_(
            std::clamp<int64_t>(in_.count / 256, 1, CeilDiv(kEnoughTiles / 2, down_ * across_))),
        zeros_(std::max(block_.rows, block_.columns)) {
    block_.depth = EvenSize(CeilDiv(in_.count, groups_), 64, 1);
    gradient_place_ = PaddedStride(block_.depth * PaddedStride(block_.rows));
    input_place_ = PaddedStride(block_.depth * block_.columns);
    sum_place_ = PaddedStride(block_.rows * block_.columns);
  }

  TiledKernel Kernel() const {
    return {(groups_ - 1) * weights(), kPlaces * (gradient_place_ + input_place_ + sum_place_),
            *this};
  }

  void operator()(const Operands& at, const Tiles& tiles) const {
    auto* partials = at.workspace.As<float>();
    tiles.ForEach(groups_ * down_ * across_, [&](int64_t tile, float* sums) {
      const Range columns = Piece(in_.channels, block_.columns, tile % across_);
      const Range rows = Piece(out_.channels, block_.rows, tile / across_ % down_);
      const int64_t group = tile / across_ / down_;
      Sum(at, EvenPart(in_.count, groups_, group), rows, columns, sums);
      Write(sums, rows, columns, group == 0 ? at.output(0) : partials + (group - 1) * weights());
    });
    AddPartials({partials, weights(), groups_ - 1, weights()}, at.output(0), tiles);
  }

 private:
  int64_t weights() const { return out_.channels * kTaps * kTaps * in_.channels; }

  void Sum(const Operands& at, Range group, Range rows, Range columns, float* sums) const {
    const Places gradients = {sums + kPlaces * sum_place_, gradient_place_,
                              PaddedStride(block_.rows)};
    for (int64_t first = group.begin; first < group.end; first += block_.depth) {
      const Range squares = {first, std::min(first + block_.depth, group.end)};
      const Places inputs = {gradients.data + kPlaces * gradient_place_, input_place_, width_,
                             width_, squares.size()};
      TransformImages<ForwardTransform<kSide + 1 - kTaps, false>>(
          out_, squares, rows, {at.input(0), images_}, zeros_.data(), gradients);
      TransformImages<InputRule>(in_, squares, columns, {at.input(1), images_}, zeros_.data(),
                                 inputs);
      for (int place = 0; place < kPlaces; ++place) {
        const float* dy = gradients.data + place * gradient_place_;
        MultiplyPanels({rows.size(), columns.size(), squares.size()}, {dy, 1, gradients.row_step},
                       inputs.data + place * input_place_,
                       {sums + place * sum_place_, block_.columns, nullptr, first > group.begin},
                       {dy + gradient_place_, static_cast<size_t>(gradient_place_)});
      }
    }
  }

  HWY_NOINLINE void Write(const float* sums, Range rows, Range columns, float* dweight) const {
    const int64_t step = sum_place_;
    const int64_t channels = in_.channels;
    for (int64_t row = rows.begin; row < rows.end; ++row, sums += block_.columns) {
      float* taps = dweight + row * kTaps * kTaps * channels + columns.begin;
      ForEachChunk(columns.size(), [&](auto chunk) HWY_ATTR {
        if (chunk.at % 16 == 0) {
          for (int i = 0; i < kPlaces; ++i) hwy::Prefetch(sums + i * step + chunk.at + 32);
          for (int i = 0; i < kTaps * kTaps; ++i) {
            hwy::Prefetch(taps + (kTaps * kTaps + i) * channels + chunk.at);
          }
        }
        Transform<InverseTransform<kTaps, true>>(
            [&](int i) HWY_ATTR { return hn::LoadU(Full(), sums + i * step + chunk.at); },
            [&](int tap, Vector value) HWY_ATTR { chunk.Store(value, taps + tap * channels); });
      });
    }
  }

  DType images_;
  Squares in_;
  Squares out_;
  int64_t width_;
  // Output channels, input channels, and the squares that are transformed at a time.
  GemmSizes block_;
  int64_t down_;
  int64_t across_;
  int64_t groups_;
  std::vector<float> zeros_;
  // In floats, from one place to the next.
  int64_t gradient_place_;
  int64_t input_place_;
  int64_t sum_place_;
};

}  // namespace
}  // namespace winograd

namespace {

TiledKernel WinogradWeightGrad(const Geometry& g, DType images) {
  if (g.window.kernel.height == 3) return winograd::WeightGradient<3>(g, images).Kernel();
  return winograd::WeightGradient<5>(g, images).Kernel();
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(WinogradWeightGrad);
TiledKernel WinogradWeightGrad(const Geometry& g, DType images) {
  return HWY_DYNAMIC_DISPATCH(WinogradWeightGrad)(g, images);
}

}  // namespace lockstep::ops::cpu
#endif
