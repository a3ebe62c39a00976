#include "model/lora.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <vector>

#include <absl/strings/strip.h>

#include "base/text.h"

namespace lockstep::model {
namespace {

bool Names(const std::string& target, const std::string& weight) {
  const std::string layer = LayerOf(weight);
  return target == "all-linear" || fnmatch(target.c_str(), layer.c_str(), 0) == 0 ||
         fnmatch(("*." + target).c_str(), layer.c_str(), 0) == 0;
}

}  // namespace

std::string LayerOf(const std::string& weight) {
  return std::string(absl::StripSuffix(absl::StripSuffix(weight, ".weight"), "_weight"));
}

bool IsTarget(const v1::Lora& lora, const std::string& weight) {
  return lora.targets().empty() ||
         std::ranges::any_of(lora.targets(), [&](const auto& it) { return Names(it, weight); });
}

absl::Status CheckTargets(const v1::Lora& lora, std::span<const std::string> weights) {
  if (weights.empty()) return BadInput("the model has no linear layer to adapt");
  for (const std::string& target : lora.targets()) {
    if (std::ranges::any_of(weights, std::bind_front(Names, target))) continue;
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
void MergeAdapters(const v1::Lora& lora, std::span<const StateTensor> tensors,
                   std::span<float> state) {
  const auto scale = static_cast<float>(ScaleOf(lora));
  for (const StateTensor& weight : tensors) {
    const auto down = std::ranges::find(tensors, DownName(weight.name), &StateTensor::name);
    if (down == tensors.end()) continue;
    const auto up = std::ranges::find(tensors, UpName(weight.name), &StateTensor::name);
    const int64_t inputs = down->shape[1];
    std::vector<float> change;
    for (int64_t row = 0; row < up->shape[0]; ++row) {
      change.assign(inputs, 0);
      for (int64_t k = 0; k < lora.r(); ++k) {
        const float factor = state[up->offset + row * lora.r() + k];
        for (int64_t i = 0; i < inputs; ++i)
          change[i] += factor * state[down->offset + k * inputs + i];
      }
      for (int64_t i = 0; i < inputs; ++i)
        state[weight.offset + row * inputs + i] += scale * change[i];
    }
  }
}

}  // namespace lockstep::model
