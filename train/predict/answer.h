#pragma once

#include <span>
#include <string>
#include <vector>

#include "train/setup.h"

namespace lockstep::train {

// What a model's outputs for one sample mean. It is not for segmentation.
struct Answer {
  static Answer From(const Setup& setup, std::span<const float> outputs);

  // For people: "cat (97%)", "sea (91%), sky (60%)", or "41.3".
  std::string ToString(const Setup& setup) const;

  // Each class's probability, or each target in its units.
  std::vector<double> values;
  // The classes that it gives, the likeliest first.
  std::vector<int64_t> chosen;
};

// The same for what a validation sample is labelled with.
std::string TruthOf(const Setup& setup, int64_t index);

}  // namespace lockstep::train
