#pragma once

#include <map>
#include <vector>

#include "lockstep/v1/coordinator.pb.h"
#include "telemetry/metrics.h"

namespace lockstep::coordinator {

// The cluster at the moment of a scrape. Only jobs that are running, or have just ended, have
// series of their own, so that a long queue or history adds none.
struct ClusterMetrics {
  void Count(const v1::Job& job);
  void Report(telemetry::Samples& samples) const;

  // In seconds since 1970.
  double now;
  v1::ListNodesResponse nodes;
  std::map<v1::JobState, int64_t> unfinished = {
      {v1::JOB_STATE_QUEUED, 0}, {v1::JOB_STATE_RUNNING, 0}, {v1::JOB_STATE_PAUSED, 0}};
  double longest_wait = 0;
  std::vector<v1::Job> jobs;
};

}  // namespace lockstep::coordinator
