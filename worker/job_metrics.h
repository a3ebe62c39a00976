#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "lockstep/v1/cluster.pb.h"
#include "telemetry/metrics.h"

namespace lockstep::worker {

// The series of the job that a slot is running. They go when it does, so that their number stays
// bounded. One thread may use it, beside those that scrape.
class JobMetrics {
 public:
  JobMetrics(telemetry::Metrics& metrics, const v1::Node& slot);

  // `trainer` is 0 while there is none.
  void Show(const v1::Task& task, const v1::Progress& progress, pid_t trainer);
  void Add(const v1::Task& task, const v1::WorkerStats& worker_stats);
  void Forget();

 private:
  void Sample(telemetry::Samples& samples);
  telemetry::Histogram& Series(telemetry::Histograms& family, const telemetry::Labels& labels,
                               const telemetry::Histogram::BucketBoundaries& buckets);

  telemetry::Labels With(telemetry::Labels labels) const;

  // Empty unless the slot is a GPU.
  const std::string gpu_;
  telemetry::Histograms& steps_;
  telemetry::Histograms& phases_;
  telemetry::Histograms& staleness_;
  std::map<telemetry::Histogram*, telemetry::Histograms*> in_use_;

  std::mutex mutex_;
  // Empty while the worker is idle.
  std::string job_;
  int rank_ = 0;
  pid_t trainer_ = 0;
  v1::Progress progress_;
  // Only its sums.
  v1::WorkerStats totals_;
};

}  // namespace lockstep::worker
