#include "train/metrics/ranking.h"

#include <algorithm>
#include <functional>

namespace lockstep::train {

Ranking Ranking::Of(std::vector<Sample> samples) {
  std::ranges::sort(samples, std::greater(), &Sample::score);
  double positives = 0;
  double negatives = 0;
  double area = 0;
  double precisions = 0;
  // Equal scores pass a threshold together, so their order does not matter.
  for (auto next = samples.begin(); next != samples.end();) {
    const auto end = std::find_if(next, samples.end(),
                                  [&](const Sample& it) { return it.score != next->score; });
    const auto found =
        static_cast<double>(std::ranges::count(next, end, true, &Sample::is_positive));
    const double others = static_cast<double>(end - next) - found;
    area += others * (positives + found / 2);
    positives += found;
    negatives += others;
    precisions += found * positives / (positives + negatives);
    next = end;
  }
  Ranking ranking;
  if (positives > 0) ranking.average_precision = precisions / positives;
  if (positives > 0 && negatives > 0) ranking.auc = area / positives / negatives;
  return ranking;
}

}  // namespace lockstep::train
