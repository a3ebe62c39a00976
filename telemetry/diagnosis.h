#pragma once

#include <string>

#include "lockstep/v1/job.pb.h"

namespace lockstep::telemetry {

struct Diagnosis {
  // "input", "straggler", "communication", "update" or "compute". Empty without any times.
  std::string bottleneck;
  // A sentence on what to change.
  std::string advice;
  // Over the workers.
  v1::StepTimes mean;
  // By its time for a sample, and as a multiple of the others' median.
  std::string slowest_worker;
  double slowdown = 1;
};

inline double StepSeconds(const v1::StepTimes& times) {
  return times.data_wait() + times.compute() + times.communication();
}

Diagnosis Diagnose(const v1::Profile& profile);

// As much of a profile as every job has without a trace.
v1::Profile RunningProfile(const v1::Progress& progress);

}  // namespace lockstep::telemetry
