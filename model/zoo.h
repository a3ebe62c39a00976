#pragma once

#include <array>
#include <span>
#include <string_view>

#include "model/network.h"

namespace lockstep::model {

// One of torchvision's residual networks.
struct ZooEntry {
  std::string_view name;
  // The Hugging Face repository that `pretrained: true` stands for.
  std::string_view repository;
  std::array<int, 4> blocks;
  bool bottleneck = true;
  int64_t groups = 1;
  int64_t width_per_group = 64;
};

// The module that has a score for each class.
inline constexpr char kZooHead[] = "fc";

std::span<const ZooEntry> Zoo();
// The name must be one of model.arch's choices.
const ZooEntry& FindInZoo(std::string_view name);

absl::StatusOr<Features> AddZooModel(const ZooEntry& entry, int64_t classes, Network& network,
                                     Features input);

}  // namespace lockstep::model
