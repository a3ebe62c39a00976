#include "model/zoo.h"

#include <algorithm>
#include <string>

#include <absl/log/absl_check.h>

namespace lockstep::model {
namespace {

constexpr auto kZoo = std::to_array<ZooEntry>({
    {"resnet18", "timm/resnet18.a1_in1k", {2, 2, 2, 2}, false},
    {"resnet34", "timm/resnet34.a1_in1k", {3, 4, 6, 3}, false},
    {"resnet50", "timm/resnet50.a1_in1k", {3, 4, 6, 3}},
    {"resnet101", "timm/resnet101.a1_in1k", {3, 4, 23, 3}},
    {"resnet152", "timm/resnet152.a1_in1k", {3, 8, 36, 3}},
    {"resnext50_32x4d", "timm/resnext50_32x4d.a1_in1k", {3, 4, 6, 3}, true, 32, 4},
    {"resnext101_32x8d", "timm/resnext101_32x8d.tv2_in1k", {3, 4, 23, 3}, true, 32, 8},
    {"resnext101_64x4d", "timm/resnext101_64x4d.tv_in1k", {3, 4, 23, 3}, true, 64, 4},
    {"wide_resnet50_2", "timm/wide_resnet50_2.tv2_in1k", {3, 4, 6, 3}, true, 1, 128},
    {"wide_resnet101_2", "timm/wide_resnet101_2.tv2_in1k", {3, 4, 23, 3}, true, 1, 128},
});

// A convolution and its BatchNorm.
struct Unit {
  int64_t channels;
  int64_t kernel;
  int64_t stride = 1;
  int64_t groups = 1;
};

absl::StatusOr<Features> AddUnit(const std::string& conv, const std::string& norm, Unit unit,
                                 Network& network, Features x) {
  const int64_t padding = unit.kernel / 2;
  const ops::Window window = {
      {unit.kernel, unit.kernel}, {unit.stride, unit.stride}, {padding, padding}};
  ASSIGN_OR_RETURN(x, network.Conv2d(conv, x, unit.channels, window,
                                     {.groups = unit.groups, .he_normal = true}));
  return network.BatchNorm(norm, x, 1e-5, 0.1);
}

absl::StatusOr<Features> AddBlock(const ZooEntry& entry, const std::string& name, int64_t planes,
                                  int64_t stride, Network& network, Features x) {
  const int64_t width = planes * entry.width_per_group / 64 * entry.groups;
  const std::vector<Unit> units =
      entry.bottleneck
          ? std::vector<Unit>{{width, 1}, {width, 3, stride, entry.groups}, {4 * planes, 1}}
          : std::vector<Unit>{{planes, 3, stride}, {planes, 3}};
  Features y = x;
  for (size_t i = 0; i < units.size(); ++i) {
    if (i > 0) {
      ASSIGN_OR_RETURN(y, network.Relu(y));
    }
    ASSIGN_OR_RETURN(y, AddUnit(absl::StrCat(name, ".conv", i + 1),
                                absl::StrCat(name, ".bn", i + 1), units[i], network, y));
  }
  if (stride != 1 || network.Width(x) != network.Width(y)) {
    ASSIGN_OR_RETURN(x, AddUnit(name + ".downsample.0", name + ".downsample.1",
                                {network.Width(y), 1, stride}, network, x));
  }
  network.Enter(name);
  ASSIGN_OR_RETURN(y, network.Add(y, x));
  return network.Relu(y);
}

}  // namespace

std::span<const ZooEntry> Zoo() { return kZoo; }

const ZooEntry& FindInZoo(std::string_view name) {
  const auto* entry = std::ranges::find(kZoo, name, &ZooEntry::name);
  ABSL_CHECK(entry != kZoo.end()) << name;
  return *entry;
}

absl::StatusOr<Features> AddZooModel(const ZooEntry& entry, int64_t classes, Network& network,
                                     Features input) {
  ASSIGN_OR_RETURN(Features x, AddUnit("conv1", "bn1", {64, 7, 2}, network, input));
  ASSIGN_OR_RETURN(x, network.Relu(x));
  network.Enter("maxpool");
  ASSIGN_OR_RETURN(x, network.MaxPool2d(x, {{3, 3}, {2, 2}, {1, 1}}));
  for (int stage = 0; stage < std::ssize(entry.blocks); ++stage) {
    for (int block = 0; block < entry.blocks[stage]; ++block) {
      ASSIGN_OR_RETURN(x, AddBlock(entry, absl::StrCat("layer", stage + 1, ".", block), 64 << stage,
                                   stage > 0 && block == 0 ? 2 : 1, network, x));
    }
  }
  network.Enter("avgpool");
  ASSIGN_OR_RETURN(x, network.GlobalAverage(x));
  return network.Linear(kZooHead, x, classes, /*bias=*/true);
}

}  // namespace lockstep::model
