#pragma once

#include <optional>
#include <vector>

namespace lockstep::train {

// How well some scores put one class's samples above the others, as scikit-learn's roc_auc_score
// and average_precision_score have it. Each is absent where it is not defined.
struct Ranking {
  struct Sample {
    double score;
    bool is_positive;
  };

  // No score may be NaN.
  static Ranking Of(std::vector<Sample> samples);

  std::optional<double> auc;
  std::optional<double> average_precision;
};

}  // namespace lockstep::train
