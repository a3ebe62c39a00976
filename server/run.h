#pragma once

#include <string>

#include "rpc/host.h"

namespace lockstep::server {

struct Options {
  rpc::HostOptions host;
  std::string coordinator;
  // For each job's update.
  int threads = 1;
  int64_t memory_bytes = 0;
};

// Is a parameter server until the process is asked to stop, and its jobs have saved their state.
absl::Status Run(const Options& options);

}  // namespace lockstep::server
