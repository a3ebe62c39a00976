#include "model/lora.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::model {
namespace {

bool TargetMatches(const std::string& target, const std::string& weight) {
  const std::string layer = LayerOf(weight);
  return target == "all-linear" || fnmatch(target.c_str(), layer.c_str(), 0) == 0 ||
         fnmatch(("*." + target).c_str(), layer.c_str(), 0) == 0;
}

}  // namespace

std::string LayerOf(const std::string& weight) {
  return std::string(absl::StripSuffix(absl::StripSuffix(weight, ".weight"), "_weight"));
}

bool IsTarget(const v1::Lora& lora, const std::string& weight) {
  return lora.targets().empty() || std::ranges::any_of(lora.targets(), [&](const auto& it) {
           return TargetMatches(it, weight);
         });
}

absl::Status CheckTargets(const v1::Lora& lora, std::span<const std::string> weights) {
  if (weights.empty()) return BadInput("the model has no linear layer to adapt");
  for (const std::string& target : lora.targets()) {
    if (std::ranges::any_of(weights, std::bind_front(TargetMatches, target))) continue;
    std::set<std::string> endings;
    for (const std::string& weight : weights) {
      const std::string layer = LayerOf(weight);
      endings.insert(layer.substr(layer.rfind('.') + 1));
    }
    return BadInput(Quoted(target), " names no linear layer that can be adapted; ",
                    Suggest(target, std::vector(endings.begin(), endings.end())));
  }
  return absl::OkStatus();
}

// A linear layer is the first reader of all three, so each is stored as [outputs, inputs].
TensorReader WithAdaptersMerged(const v1::Lora& lora, std::span<const StateTensor> tensors,
                                TensorReader reader) {
  return [=, reader = std::move(reader)](const StateTensor& weight, int64_t begin,
                                         std::span<float> to) -> absl::Status {
    RETURN_IF_ERROR(reader(weight, begin, to));
    const auto down = std::ranges::find(tensors, DownName(weight.name), &StateTensor::name);
    if (down == tensors.end()) return absl::OkStatus();
    const auto up = std::ranges::find(tensors, UpName(weight.name), &StateTensor::name);
    std::vector<float> downs(down->room);
    std::vector<float> ups(up->room);
    RETURN_IF_ERROR(reader(*down, 0, downs));
    RETURN_IF_ERROR(reader(*up, 0, ups));
    const auto scale = static_cast<float>(ScaleOf(lora));
    const int64_t inputs = down->shape[1];
    const Range piece = {begin, begin + std::ssize(to)};
    std::vector<float> change;
    for (int64_t row = begin / inputs; row < std::min(up->shape[0], CeilDiv(piece.end, inputs));
         ++row) {
      change.assign(inputs, 0);
      for (int64_t k = 0; k < lora.r(); ++k) {
        const float factor = ups[row * lora.r() + k];
        for (int64_t i = 0; i < inputs; ++i) change[i] += factor * downs[k * inputs + i];
      }
      const Range own = Overlap(piece, {row * inputs, (row + 1) * inputs});
      for (int64_t i = own.begin; i < own.end; ++i)
        to[i - begin] += scale * change[i - row * inputs];
    }
    return absl::OkStatus();
  };
}

}  // namespace lockstep::model
