#include "train/metrics/set_metrics.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/portable_math.h"
#include "data/targets.h"
#include "train/execute/gather.h"
#include "train/metrics/ranking.h"

namespace lockstep::train {
namespace {

using enum job::Task;

// Of the values that are defined, or 0.
class Mean {
 public:
  void Add(std::optional<double> value) {
    sum_ += value.value_or(0);
    count_ += value ? 1 : 0;
  }
  double value() const { return count_ == 0 ? 0 : sum_ / count_; }

 private:
  double sum_ = 0;
  double count_ = 0;
};

double LogSumExp(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += portable::Exp(logit - largest);
  return largest + portable::Log(sum);
}

}  // namespace

SetMetrics::SetMetrics(const Setup& setup, const RankInfo& rank_info, sync::ControlChannel* channel)
    : setup_(setup),
      task_(setup.task()),
      rank_info_(rank_info),
      channel_(channel),
      names_(job::SetMetricsOf(setup.spec)),
      width_(setup.classes()),
      keeps_outputs_(Wants("auc") || Wants("map") || Wants("r2")),
      counts_(Wants("f1") || Wants("miou") ? 3 * width_ : 0) {}

bool SetMetrics::Wants(const char* name) const { return std::ranges::count(names_, name) > 0; }

void SetMetrics::Count(int64_t guess, int64_t truth) {
  if (guess == truth) ++counts_[3 * guess];
  ++counts_[3 * guess + 1];
  ++counts_[3 * truth + 2];
}

void SetMetrics::Add(int64_t index, std::span<const float> outputs) {
  if (names_.empty() || setup_.eval_collator->HasSkipped(index)) return;
  if (task_ == kSegmentation) {
    const size_t pixels = outputs.size() / 2;
    for (size_t i = 0; i < pixels; ++i) {
      // A pixel whose scores are NaN has no class.
      if (outputs[pixels + i] >= 0 && outputs[i] < static_cast<float>(width_))
        Count(static_cast<int64_t>(outputs[i]), static_cast<int64_t>(outputs[pixels + i]));
    }
    return;
  }
  const int64_t label = setup_.EvalLabel(index);
  if (task_ == kMultiLabel) {
    for (int64_t i = 0; i < width_; ++i) counts_[3 * i + 1] += outputs[i] > 0 ? 1 : 0;
    for (const int64_t due : setup_.splits.targets->classes[label]) {
      counts_[3 * due] += outputs[due] > 0 ? 1 : 0;
      ++counts_[3 * due + 2];
    }
  } else if (!counts_.empty()) {
    Count(std::ranges::max_element(outputs) - outputs.begin(), label);
  }
  if (!keeps_outputs_) return;
  labels_.push_back(static_cast<double>(label));
  outputs_.insert(outputs_.end(), outputs.begin(), outputs.end());
  if (task_ == kClassification) offsets_.push_back(LogSumExp(outputs));
}

absl::StatusOr<std::vector<double>> SetMetrics::Joined(std::span<const double> own) const {
  ASSIGN_OR_RETURN(const auto lists, GatherLists(own, rank_info_, channel_));
  std::vector<double> all;
  for (const std::vector<double>& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

absl::Status SetMetrics::ForEachColumn(const Visit& visit) const {
  constexpr int64_t kValuesAtOnce = 1 << 21;
  ASSIGN_OR_RETURN(const std::vector<double> labels, Joined(labels_));
  const int64_t at_once = CeilDiv(kValuesAtOnce, std::max<int64_t>(1, std::ssize(labels)));
  std::vector<double> column(labels.size());
  for (int64_t first = 0; first < width_; first += at_once) {
    const int64_t count = std::min(at_once, width_ - first);
    std::vector<double> own;
    for (size_t row = 0; row < labels_.size(); ++row) {
      for (int64_t i = first; i < first + count; ++i)
        own.push_back(outputs_[row * width_ + i] - (offsets_.empty() ? 0 : offsets_[row]));
    }
    ASSIGN_OR_RETURN(const std::vector<double> all, Joined(own));
    for (int64_t i = 0; i < count; ++i) {
      for (size_t row = 0; row < labels.size(); ++row) column[row] = all[row * count + i];
      visit(first + i, column, labels);
    }
  }
  return absl::OkStatus();
}

absl::Status SetMetrics::AddOverlaps(job::Metrics& metrics) const {
  ASSIGN_OR_RETURN(const std::vector<double> all, Joined(counts_));
  std::vector<double> counts(counts_.size());
  for (size_t i = 0; i < all.size(); ++i) counts[i % counts.size()] += all[i];
  Mean f1;
  Mean iou;
  // Of two classes, the second is the positive one.
  for (int64_t i = task_ == kClassification && width_ == 2 ? 1 : 0; i < width_; ++i) {
    const double right = counts[3 * i];
    const double both = counts[3 * i + 1] + counts[3 * i + 2];
    if (both == 0) continue;
    f1.Add(2 * right / both);
    iou.Add(right / (both - right));
  }
  metrics[task_ == kSegmentation ? "dice" : "f1"] = f1.value();
  if (task_ == kSegmentation) metrics["miou"] = iou.value();
  return absl::OkStatus();
}

absl::Status SetMetrics::AddRankings(job::Metrics& metrics) const {
  Mean auc;
  Mean precision;
  RETURN_IF_ERROR(ForEachColumn([&](int64_t column, auto scores, auto labels) {
    if (task_ == kClassification && width_ == 2 && column == 0) return;
    std::vector<Ranking::Sample> samples;
    for (size_t i = 0; i < scores.size(); ++i) {
      const auto label = static_cast<int64_t>(labels[i]);
      samples.push_back(
          {std::isnan(scores[i]) ? -HUGE_VAL : scores[i],
           task_ == kClassification
               ? label == column
               : std::ranges::binary_search(setup_.splits.targets->classes[label], column)});
    }
    const Ranking ranking = Ranking::Of(std::move(samples));
    auc.Add(ranking.auc);
    precision.Add(ranking.average_precision);
  }));
  if (Wants("auc")) metrics["auc"] = auc.value();
  if (Wants("map")) metrics["map"] = precision.value();
  return absl::OkStatus();
}

absl::Status SetMetrics::AddErrors(job::Metrics& metrics) const {
  const data::Targets& targets = *setup_.splits.targets;
  Mean rmse;
  Mean r2;
  RETURN_IF_ERROR(ForEachColumn([&](int64_t column, auto outputs, auto labels) {
    const auto truth = [&](size_t i) {
      return targets.Number(static_cast<int64_t>(labels[i]), column);
    };
    Mean centre;
    for (size_t i = 0; i < labels.size(); ++i) centre.Add(truth(i));
    Mean error;
    Mean variance;
    for (size_t i = 0; i < labels.size(); ++i) {
      const double miss = targets.InUnits(outputs[i], column) - truth(i);
      error.Add(miss * miss);
      variance.Add((truth(i) - centre.value()) * (truth(i) - centre.value()));
    }
    rmse.Add(std::sqrt(error.value()));
    r2.Add(variance.value() > 0 ? 1 - error.value() / variance.value()
           : error.value() == 0 ? 1
                                : 0);
  }));
  metrics["rmse"] = rmse.value();
  metrics["r2"] = r2.value();
  return absl::OkStatus();
}

absl::Status SetMetrics::Finish(job::Metrics& metrics) const {
  if (task_ == kRegression) return AddErrors(metrics);
  RETURN_IF_ERROR(counts_.empty() ? absl::OkStatus() : AddOverlaps(metrics));
  return keeps_outputs_ ? AddRankings(metrics) : absl::OkStatus();
}

}  // namespace lockstep::train
