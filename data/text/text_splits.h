#pragma once

#include <vector>

#include "base/file.h"

namespace lockstep::data {

// The files of one folder, by the splits in their names.
struct TextSplits {
  // If none is named for evaluation, all are for training. If none is left for that, the validation
  // or test set is, so that a model can be evaluated on it.
  static TextSplits Of(const std::vector<Path>& files);

  std::vector<Path> train;
  // May be empty.
  std::vector<Path> eval;
  bool eval_is_test = false;
};

}  // namespace lockstep::data
