#pragma once

#include <functional>
#include <span>
#include <vector>

#include "job/metrics.h"
#include "sync/control_channel.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// The metrics that are no sum over samples: job::SetMetricsOf. Workers exchange counts and outputs,
// and each then computes them from all samples in order, so their number does not matter.
class SetMetrics {
 public:
  // The channel is null for a lone worker.
  SetMetrics(const Setup& setup, const RankInfo& rank_info, sync::ControlChannel* channel);

  // Each of this worker's samples, in order.
  void Add(int64_t index, std::span<const float> outputs);
  // Every worker must call it.
  absl::Status Finish(job::Metrics& metrics) const;

 private:
  // Hears of a column of the outputs, with a value and a label for each sample of any worker.
  using Visit = std::function<void(int64_t column, std::span<const double> values,
                                   std::span<const double> labels)>;

  bool Wants(const char* name) const;
  void Count(int64_t guess, int64_t truth);
  absl::StatusOr<std::vector<double>> Joined(std::span<const double> own) const;
  absl::Status ForEachColumn(const Visit& visit) const;
  absl::Status AddOverlaps(job::Metrics& metrics) const;
  absl::Status AddRankings(job::Metrics& metrics) const;
  absl::Status AddErrors(job::Metrics& metrics) const;

  const Setup& setup_;
  const job::Task task_;
  const RankInfo& rank_info_;
  sync::ControlChannel* const channel_;
  const std::vector<std::string> names_;
  const int64_t width_;
  const bool keeps_outputs_;

  // For each class: how often it was right, how often it was given, and how often it was due.
  std::vector<double> counts_;
  std::vector<double> labels_;
  std::vector<float> outputs_;
  // For a softmax: the logarithm of each sample's divisor.
  std::vector<double> offsets_;
};

}  // namespace lockstep::train
