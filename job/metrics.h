#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/job.pb.h"

// Metrics by name, and which of their values is better.
namespace lockstep::job {

// Not counting the loss.
inline constexpr int kMaxMetrics = 32;

using Metrics = google::protobuf::Map<std::string, double>;

// It must serve as a column's heading, a tag and a label.
absl::Status CheckMetricName(std::string_view name);

// The metrics other than the loss, for a job whose model is not captured. Step metrics are sums
// over samples. Set metrics need all samples at once, so only an evaluation has them.
// MetricNamesOf gives both.
std::vector<std::string> StepMetricsOf(const v1::JobSpec& spec);
std::vector<std::string> SetMetricsOf(const v1::JobSpec& spec);
std::vector<std::string> MetricNamesOf(const v1::JobSpec& spec);

// In the order of their names. A job that has none yet has zeros, if their names are known.
std::map<std::string, double> Sorted(const Metrics& metrics);
std::map<std::string, double> SortedOrZeros(const v1::JobSpec& spec, const Metrics& metrics);
// Those to print for people. With five classes or fewer, top-5 accuracy is always 100%, and is left
// out. `classes` is 0 if it is not known.
std::map<std::string, double> ShownMetrics(const Metrics& metrics, int64_t classes);

// "top-1" for top1, and otherwise the name.
std::string TitleOf(std::string_view metric);
// Accuracies are percentages.
std::string FormatMetric(std::string_view metric, double value);

// A metric, and which way is better.
struct Objective {
  // From "min:NAME", "max:NAME", or a name whose usual meaning settles it.
  static absl::StatusOr<Objective> Parse(std::string_view text);

  std::optional<double> ValueIn(const v1::Evaluation& evaluation) const;
  // Higher is better. It is -infinity if the evaluation lacks the metric, or has NaN.
  double ScoreOf(const v1::Evaluation& evaluation) const;
  // Fails unless it is the loss or one of these.
  absl::Status CheckAmong(std::span<const std::string> metrics) const;

  std::string metric;
  bool maximise = false;
};

// What chooses the best checkpoint of a completed job with this evaluation.
Objective BestBy(const v1::JobSpec& spec, const v1::Evaluation& evaluation);

}  // namespace lockstep::job
