#include "history/curve.h"

#include <algorithm>
#include <cmath>

namespace lockstep::history {
namespace {

// Of the curve's last point. Points that lack a metric have NaN for it.
void SetLast(v1::Curve& curve, const std::string& metric, float value) {
  auto& values = *(*curve.mutable_metrics())[metric].mutable_values();
  values.resize(curve.steps_size(), NAN);
  *values.rbegin() = value;
}

}  // namespace

void Append(const v1::Curve& from, int64_t after, int64_t last, v1::Curve& to) {
  int size =
      std::min({from.steps_size(), from.times_size(), from.loss_size(), from.learning_rate_size()});
  for (const auto& [name, series] : from.metrics()) size = std::min(size, series.values_size());
  if (!to.steps().empty()) after = std::max(after, *to.steps().rbegin());
  for (int i = 0; i < size; ++i) {
    if (from.steps(i) <= after || from.steps(i) > last) continue;
    after = from.steps(i);
    to.add_steps(from.steps(i));
    to.add_times(from.times(i));
    to.add_loss(from.loss(i));
    for (const auto& [name, series] : from.metrics()) SetLast(to, name, series.values(i));
    to.add_learning_rate(from.learning_rate(i));
  }
}

void Downsampler::Add(const v1::Curve& curve) {
  const bool thinned = !curve.lowest_loss().empty();
  for (int i = 0; i < curve.steps_size(); ++i) {
    const float lowest = thinned ? curve.lowest_loss(i) : curve.loss(i);
    const float highest = thinned ? curve.highest_loss(i) : curve.loss(i);
    int at = curve_.steps_size() - 1;
    if (at < 0 || (curve_.steps(at) - 1) / width_ != (curve.steps(i) - 1) / width_) {
      curve_.add_steps(0);
      curve_.add_times(0);
      curve_.add_loss(0);
      curve_.add_learning_rate(0);
      curve_.add_lowest_loss(lowest);
      curve_.add_highest_loss(highest);
      merged_ = loss_ = 0;
      metrics_.clear();
      ++at;
    }
    ++merged_;
    loss_ += curve.loss(i);
    curve_.set_steps(at, curve.steps(i));
    curve_.set_times(at, curve.times(i));
    curve_.set_loss(at, static_cast<float>(loss_ / merged_));
    for (const auto& [name, series] : curve.metrics()) {
      if (i < series.values_size())
        SetLast(curve_, name, static_cast<float>((metrics_[name] += series.values(i)) / merged_));
    }
    curve_.set_learning_rate(at, curve.learning_rate(i));
    curve_.set_lowest_loss(at, std::min(lowest, curve_.lowest_loss(at)));
    curve_.set_highest_loss(at, std::max(highest, curve_.highest_loss(at)));
  }
}

}  // namespace lockstep::history
