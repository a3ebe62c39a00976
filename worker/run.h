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
  // For allreduce. By default, the interface of the advertised address, and any ports.
  std::string interface;
  std::string ports;
};

// Is a worker until the process is asked to stop, and its job has handed over or saved its state.
// It runs one task at a time, each in a trainer process of its own. Call it on the main thread,
// whose end those processes follow.
absl::Status Run(const Options& options);

}  // namespace lockstep::worker
