#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "lockstep/v1/worker.pb.h"

namespace lockstep::cli {

struct Finding {
  std::string subject;
  // A lack that lockstep can do without is no fault.
  bool fault;
  std::string text;
};

std::vector<Finding> ExamineMachine();

struct PairFinding {
  std::string first;
  std::string second;
  absl::StatusOr<v1::ProbeResponse> result;
};

// Has every pair of workers exchange data as allreduce would, as many pairs at once as there are
// workers for.
std::vector<PairFinding> ExaminePairs(const std::vector<v1::Node>& workers);

}  // namespace lockstep::cli
