#pragma once

#include <string>
#include <vector>

#include "rpc/host.h"

namespace lockstep::worker {

struct Options {
  rpc::HostOptions host;
  std::string coordinator;
  int threads = 1;
  // Jobs may read under these, and under $LOCKSTEP_DATA_DIR.
  std::vector<std::string> data_roots;
};

// Is a worker until the process is asked to stop. It runs one task at a time, each in a trainer
// process of its own. Call it on the main thread, whose end those processes follow.
absl::Status Run(const Options& options);

}  // namespace lockstep::worker
