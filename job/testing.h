#pragma once

#include <string>
#include <vector>

#include "base/testing.h"
#include "job/job_file.h"

namespace lockstep::job {

// A completed job with a one-layer model on synthetic data, changed as by --set.
inline v1::JobSpec SmallJob(const std::vector<std::string>& settings = {}) {
  constexpr char kText[] = R"(
    model: {layers: [flatten, linear: 4]}
    data: {synthetic: {shape: [2, 6, 6], classes: 4, samples: 50}}
  )";
  return Must(JobFile::Parse(kText, "small.yaml", settings)).spec();
}

}  // namespace lockstep::job
